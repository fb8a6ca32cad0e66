"""Training data that is read a piece at a time, so that Python never holds much of it."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from itertools import chain, zip_longest
from typing import IO, TypeVar, cast

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import Encoder, ReadOptions
from loglin_core.features.text import TextEncoder
from loglin_core.support.arrays import is_frame, is_sparse
from loglin_core.support.columns import as_collection
from loglin_core.support.errors import counting_from

_Labels = TypeVar("_Labels")
Piece = tuple[object, list[object]]  # some examples, and their labels
_ENDED = object()
# A generous guess at the bytes of a raw token, and of an item that names its attributes.
_TOKEN_BYTES, _ITEM_BYTES = 1000, 8000


class Stream:
    """The arguments X and y of `fit`. Without y, X holds pairs (x, y).

    A classifier's x may also be a matrix or a frame of many rows, whose y is their labels.
    """

    def __init__(self, X: object, y: object, nested: bool, n_bytes: int) -> None:
        self._pairs, self._nested = _pairs(X, y), nested
        self._piece_bytes = max(n_bytes // 3, 4_000_000)
        self._spool: IO[bytes] | None = None

    @staticmethod
    def suits(X: object) -> bool:
        """Tell whether X may be too large to read at once, unlike a table that is in memory."""
        return not (is_frame(X) or is_sparse(X) or isinstance(X, np.ndarray))

    def __del__(self) -> None:
        if spool := getattr(self, "_spool", None):
            spool.close()

    def preview(self, pieces: Iterable[Piece] | None = None) -> Iterator[Piece]:
        """Yield the pieces, and keep them in a temporary file for `read`."""
        import tempfile

        self._spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        for piece in pieces or self._pieces():
            data = memoryview(pickle.dumps(piece, pickle.HIGHEST_PROTOCOL))
            try:
                while data:
                    data = data[self._spool.write(data) :]
            except OSError as error:
                raise OSError(error.errno, error.strerror, tempfile.gettempdir()) from None
            yield piece

    def read(
        self,
        encoder: Encoder | None,
        new_encoder: Callable[[object], tuple[Encoder, object]],
        options: ReadOptions,
        read_labels: Callable[[Iterable[object]], _Labels],
    ) -> tuple[Encoder, Corpus, _Labels]:
        """Return the encoder, which grows if `options` say so, the corpus, and the labels."""
        pieces = self._pieces() if self._spool is None else self._replayed()
        if encoder is None:
            X, y = next(pieces)
            encoder, X = new_encoder(X)
            pieces = chain([(X if isinstance(X, Sized) else list(X), y)], pieces)  # type: ignore
        if isinstance(encoder, TextEncoder) and options.grow:  # its idf needs all the texts
            encoder.learn(_counted(self.preview(pieces)), options)
            pieces, options = self._replayed(), options._replace(grow=False, warns=False)
        corpora = []

        def labels() -> Iterator[object]:
            first = 0
            for X, y in pieces:
                with counting_from(first):
                    corpora.append(encoder.read(X, options))
                first += len(y)
                yield from y

        targets = read_labels(labels())
        return encoder, Corpus.joined(corpora), targets

    def _pieces(self) -> Iterator[Piece]:
        X, y, size, is_empty = list[object](), list[object](), 0, True
        for x, label in self._pairs:
            if not self._nested and (is_frame(x) or is_sparse(x) or getattr(x, "ndim", 0) == 2):
                labels = list(as_collection(label, "labels, one for each row"))
                if len(labels) != (n_rows := np.shape(cast("np.ndarray", x))[0]):
                    raise ValueError(f"a batch of X has {n_rows} rows, but {len(labels)} labels")
                yield from [(X, y)] * bool(X)
                yield x, labels
                X, y, size, is_empty = [], [], 0, False
                continue
            X.append(x := list(x) if isinstance(x, Iterator) else x)
            y.append(list(label) if isinstance(label, Iterator) else label)
            if (size := size + self._size_of(x)) > self._piece_bytes:
                yield X, y
                X, y, size, is_empty = [], [], 0, False
        if X or is_empty:
            yield X, y

    def _size_of(self, x: object) -> int:
        if not self._nested:
            return _TOKEN_BYTES + (100 * len(x) if isinstance(x, Sized) else 0)
        if not isinstance(x, list | tuple) or not x:
            return _ITEM_BYTES * (len(x) + 1 if isinstance(x, Sized) and not is_sparse(x) else 50)
        return len(x) * (_ITEM_BYTES if isinstance(x[0], Mapping | list) else _TOKEN_BYTES)

    def _replayed(self) -> Iterator[Piece]:
        assert self._spool is not None
        self._spool.seek(0)
        with open(self._spool.fileno(), "rb", closefd=False) as file:
            while file.peek(1):
                yield pickle.load(file)


def _counted(pieces: Iterable[Piece]) -> Iterator[tuple[int, object]]:
    """Yield the examples of each piece, after the number of those before."""
    first = 0
    for X, y in pieces:
        yield first, X
        first += len(y)


def _pairs(X: object, y: object) -> Iterator[tuple[object, object]]:
    examples = as_collection(X, "examples")
    if y is None:
        for i, pair in enumerate(examples):
            if not isinstance(pair, tuple) or len(pair) != 2:
                raise TypeError(
                    f"item {i}: without y, X must hold tuples (x, y); found {pair!r:.60}"
                )
            yield pair
        return
    for i, (x, label) in enumerate(
        zip_longest(examples, as_collection(y, "labels"), fillvalue=_ENDED)
    ):
        if x is _ENDED or label is _ENDED:
            ended, other = "Xy" if x is _ENDED else "yX"
            raise ValueError(f"{ended} ends after {i} examples, but {other} has more")
        yield x, label
