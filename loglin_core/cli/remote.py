"""Reads a training file on a Dask cluster, so that the command never holds it."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

from loglin_core.cli.inputs import Examples, Format, Settings
from loglin_core.formats.sentences import Lines
from loglin_core.sharding.shards import Part
from loglin_core.support.errors import needs
from loglin_core.support.lines import tokens_of

with needs("dask"):
    import distributed

_Read = tuple[Examples, Settings, int]


@contextlib.contextmanager
def connected(address: str) -> Iterator[Any]:
    """Make the scheduler's cluster the one that `fit` uses."""
    try:
        client = distributed.Client(address)
    except OSError:
        raise OSError(f"no Dask scheduler answers at {address}") from None
    with client:
        yield client


def read_on(client: Any, reader: Format, path: str) -> tuple[list[Any], Examples]:
    """Give a partition for each worker, and an outline: any column names, the labels and lines."""
    if path == "-":
        raise ValueError(
            "with --scheduler, a worker reads the file, so it cannot be standard input"
        )
    if "target" in reader.settings:
        reader.settings["target"] = os.path.abspath(reader.settings["target"])
    read = client.submit(_read, reader, os.path.abspath(path), pure=False)
    try:
        names, labels, reader.settings, n_lines = client.submit(_outline, read).result()
    except FileNotFoundError as error:
        raise OSError(f"{error.filename}: the workers must be able to read this file") from None
    n = max(len(client.nthreads()), 1)
    parts = [client.submit(_part, read, k, n) for k in range(n)]
    return parts, Examples(names, labels, _RemoteLines(client, read, n_lines))


class _RemoteLines(Sequence[list[int]]):
    def __init__(self, client: Any, read: Any, size: int) -> None:
        self._client, self._read, self._size = client, read, size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, i: Any) -> Any:
        return self._client.submit(lambda read: read[0].lines[i], self._read).result()


def _read(reader: Format, path: str) -> _Read:
    X, y, lines, weights = reader.read(path)
    X, y = (list(map(tokens_of, each)) if isinstance(each, Lines) else each for each in (X, y))
    return Examples(X, y, lines, weights), reader.settings, len(lines) or len(X)


def _outline(read: _Read) -> tuple[list[Any], set[Any], Settings, int]:
    (X, y, lines, _), settings, _ = read
    labels = {label for label in ([] if y is None else y) if isinstance(label, str | int | float)}
    return list(X) if isinstance(X, dict) else [], labels, settings, len(lines)


def _part(read: _Read, k: int, n: int) -> Part:
    (X, y, _, weights), _, size = read
    own = slice(size * k // n, size * (k + 1) // n)
    cut = {name: column[own] for name, column in X.items()} if isinstance(X, dict) else X[own]
    return Part(cut, None if y is None else y[own], weights and weights[own])
