"""Text for the models that only ever need its words: streamed, and split natively."""

import io
import os
from collections.abc import Iterable, Iterator, Sized
from typing import NamedTuple

from loglin_core._native.features import Batch, batch_of_texts
from loglin_core.support.arrays import Offsets
from loglin_core.support.arrow import arrow_column
from loglin_core.support.columns import as_collection
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.lines import Source, line_blocks, sentence_lines
from loglin_core.support.normalization import Form

# Lists of words, or `Lines`, a `pathlib.Path` or an open file with a sentence a line.
Sentences = Iterable[object] | os.PathLike[str]
_BATCH_WORDS = 700_000


class Lines:
    """Lines of text, each a sentence, for `NGram` and `Aligner` to split natively.

    Words lie between ASCII spaces and tabs. Those models also take a `pathlib.Path` or an open file
    as its lines. `NGram` takes a string of several lines as a document, and scores it as a whole.

    Parameters
    ----------
    source : path, open file, or iterable of str
        A path is read afresh on each use, and gunzipped if it ends in ``.gz``.
    encoding : str
    """

    def __init__(self, source: Source | Iterable[str], encoding: str = "utf-8-sig") -> None:
        self.source, self.encoding = source, encoding

    def __iter__(self) -> Iterator[str]:
        if isinstance(self.source, str | os.PathLike | io.BufferedIOBase | io.RawIOBase):
            return (line for _, line in sentence_lines(self.source, self.encoding))
        if isinstance(self.source, io.TextIOBase):
            return (line.rstrip("\r\n").lstrip("\ufeff") for line in self.source)
        return iter(as_collection(self.source, "lines"))


class Blocks(NamedTuple):
    """Texts of whole lines, each line ending in a line feed."""

    texts: Iterable[str]


def _has_null_type(column: object) -> bool:
    """Tell the type that pyarrow and polars give a column whose cells are all null."""
    return any(str(getattr(column, name, "")).lower() == "null" for name in ("type", "dtype"))


def text_batches(
    X: object, form: Form, characters: bool = False, splits: bool = True
) -> Iterator[Batch]:
    """Read sentences once, a few megabytes at a time.

    With `splits`, each line of a cell of a column, or of a string of `Lines`, is a sentence.
    """
    return (batch for batch, _ in document_batches(X, form, characters, splits))


def document_batches(
    X: object, form: Form, characters: bool = False, splits: bool = True
) -> Iterator[tuple[Batch, Offsets | None]]:
    """Yield the `text_batches`, each with where its texts start, if they may have several lines."""
    if isinstance(X, str):
        raise TypeError(f"expected a list of sentences, found {X!r:.60}; pass a file as a Path")
    if isinstance(X, os.PathLike | io.IOBase):
        X = Lines(X)  # type: ignore[arg-type]
    if isinstance(X, Lines) and isinstance(X.source, str | os.PathLike):
        X = Blocks(line_blocks(X.source, X.encoding))
    if isinstance(X, Blocks):
        yield from ((Batch(text, 0, True, characters, form), None) for text in X.texts)
        return
    source = X.source if isinstance(X, Lines) else X
    if isinstance(source, Sized) and _has_null_type(source):
        X = Lines([""] * len(source))
    column = arrow_column(source)
    if column is not None and not column.names and not (characters and column.is_nested):
        for piece in column.pieces(_BATCH_WORDS):
            if splits and not column.is_nested:
                yield batch_of_texts(piece, 0, characters, form)
            else:
                yield Batch(piece, 0, True, characters, form), None
        return
    rest, number = iter(as_collection(X, "sentences")), 0
    if splits and isinstance(X, Lines):
        while (texts := batch_of_texts(rest, number, characters, form))[0]:
            yield texts
            number += len(texts[1])
        return
    while batch := Batch(rest, number, isinstance(X, Lines), characters, form):
        if number == 0 and batch.n_long > len(batch):
            warn(
                "this is a model of characters, but the sentences are lists of longer strings, "
                "each of which counts as one character; pass each sentence as one string",
                InputWarning,
            )
        yield batch, None
        number += len(batch)
