"""Reads a training file on a Dask cluster, so that the command never holds it."""

import os
from dataclasses import replace

from loglin_core.cli.data_files import Examples, Settings
from loglin_core.cli.file_formats import AnyFile
from loglin_core.formats.grid import LazyLineNumbers
from loglin_core.formats.sentences import Lines
from loglin_core.sharding.shards import Part
from loglin_core.support.errors import needs
from loglin_core.support.lines import tokens_of

with needs("dask"):
    from distributed import Client, Future


def connect(address: str) -> Client:
    """Make the scheduler's cluster the one that `fit` uses, until the client is closed."""
    try:
        return Client(address)
    except OSError:
        raise OSError(f"no Dask scheduler answers at {address}") from None


def read(client: Client, data: AnyFile) -> tuple[list[Future], Examples]:
    """Return a partition for each worker, and an outline: column names, labels and lines."""
    if not isinstance(data.source, str):
        raise ValueError("with --scheduler a worker reads the file, so it cannot be standard input")
    data.settings.target = data.settings.target and os.path.abspath(data.settings.target)
    whole = client.submit(_read, replace(data, source=os.path.abspath(data.source)), pure=False)
    try:
        names, labels, data.settings, n_lines = client.submit(_outline, whole).result()
    except FileNotFoundError as error:
        raise OSError(f"{error.filename}: the workers must be able to read this file") from None
    n_workers = max(len(client.nthreads()), 1)
    partitions = [client.submit(_partition, whole, k, n_workers) for k in range(n_workers)]
    lines = LazyLineNumbers(n_lines, lambda i: client.submit(_lines, whole, i).result())
    return partitions, Examples(names, labels, lines)


def _read(data: AnyFile) -> tuple[Examples, Settings]:
    X, y, lines, weights = data.read()
    X, y = (list(map(tokens_of, side)) if isinstance(side, Lines) else side for side in (X, y))
    return Examples(X, y, lines, weights), data.settings


def _outline(whole: tuple[Examples, Settings]) -> tuple[object, object, Settings, int]:
    (X, y, lines, _), settings = whole
    labels = {label for label in ([] if y is None else y) if isinstance(label, str | int | float)}
    return list(X) if isinstance(X, dict) else [], labels, settings, len(lines)


def _lines(whole: tuple[Examples, Settings], i: int) -> list[int]:
    return list(whole[0].lines[i])


def _partition(whole: tuple[Examples, Settings], k: int, n: int) -> Part:
    X, y, lines, weights = whole[0]
    size = len(lines) or len(X)
    part = slice(size * k // n, size * (k + 1) // n)
    X = {name: column[part] for name, column in X.items()} if isinstance(X, dict) else X[part]
    return Part(X, None if y is None else y[part], weights and weights[part])
