"""Sequences of raw tokens, read into columns, and the word lists that they are looked up in."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from loglin_core._native.features import Lexicon, StringTable, TokenColumn, read_columns
from loglin_core.features import patterns
from loglin_core.support.arrays import Floats, Offsets, is_frame
from loglin_core.support.columns import Frame, as_collection, cells_of
from loglin_core.support.normalization import Form, normalized_table


class WordLists(NamedTuple):
    """What templates look tokens up in."""

    lexicons: dict[Any, Lexicon]  # by the functions that lead to each
    vectors: dict[str, tuple[StringTable, Floats]]


class Tokens(dict[patterns.View, TokenColumn]):
    """Sequences that have been read. Views of their columns are made when first asked for.

    `names` are those of the columns to read: a frame gives them by name, and a tuple by position.
    """

    def __init__(self, X: Any, names: Sequence[str], word_lists: WordLists, form: Form) -> None:
        self.word_lists, self._names, self._by_name = word_lists, names, False
        self._tuple_lengths: list[int] = []
        self.starts, columns, widths = read_columns(
            (x if type(x) is list else self._listed(x) for x in as_collection(X, "sequences")),
            len(names),
            lambda table: normalized_table(table, form),
        )
        for k, column in enumerate(columns):
            self[k, ()] = column
        # The fewest and the most columns of a token, where they go by position.
        self.widths = widths if widths[1] and not self._by_name else None

    def __missing__(self, view: patterns.View) -> TokenColumn:
        base, (function, argument) = self[view[0], view[1][:-1]], view[1][-1]
        if isinstance(argument, int):
            return self.setdefault(view, base.view(function, argument))
        return self.setdefault(view, self.word_lists.lexicons[view[1]].tag(base, self.starts))

    @property
    def tuple_length(self) -> int | None:
        """The length of the sequences, if there are several and all are like tuples of strings."""
        lengths = self._tuple_lengths
        alike = 1 < len(lengths) == len(self.starts) - 1 and len(set(lengths)) == 1
        return lengths[0] if alike else None

    def _listed(self, sequence: Any) -> Any:
        if type(sequence) is tuple and sequence and isinstance(sequence[0], str):
            self._tuple_lengths.append(len(sequence))
        if not is_frame(sequence):
            return cells_of(sequence)
        self._by_name, frame, names = True, Frame(sequence), list(self._names)
        keys = {str(key): key for key in frame.names}
        if not set(names) <= set(keys):
            raise ValueError(f"the templates read the columns {names}, found {list(keys)!r:.200}")
        return list(zip(*(frame[keys[name]].cells() for name in names), strict=True))


def normalized_vectors(
    words: StringTable, matrix: Floats, form: Form
) -> tuple[StringTable, Floats]:
    """Normalise the words of vectors. Where two become one, the first keeps its vector."""
    if (merged := normalized_table(words, form)) is None:
        return words, matrix
    table, numbers = merged
    return table, matrix if len(table) == len(words) else matrix[np.unique(numbers, True)[1]]


def look_up(
    column: TokenColumn, offset: int, starts: Offsets, words: StringTable, matrix: Floats
) -> Floats:
    """Return, for each token, the vector of the word `offset` places on."""
    lengths = np.diff(starts)
    source = np.arange(starts[-1]) + offset
    inside = (source >= np.repeat(starts[:-1], lengths)) & (source < np.repeat(starts[1:], lengths))
    rows = np.full(len(source), -1)
    rows[inside] = np.append(words.find(column.values), -1)[column.ids[source[inside]]]
    block = matrix[rows] if len(matrix) else np.empty((len(rows), matrix.shape[1]))
    block[rows < 0] = 0
    return block
