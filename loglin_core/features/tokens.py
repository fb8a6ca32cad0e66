"""Reads sequences of raw tokens into columns, and applies the functions of templates to those."""

from collections.abc import Iterable, Sequence

import numpy as np

from loglin_core._native.features import TokenColumn, read_columns
from loglin_core.features.patterns import View
from loglin_core.features.word_lists import WordLists
from loglin_core.support.arrays import Floats, is_frame
from loglin_core.support.arrow import arrow_column
from loglin_core.support.columns import Frame, as_collection, cells_of
from loglin_core.support.normalization import Form


class Tokens(dict[View, TokenColumn]):
    """Sequences that have been read once. Each view of a column is computed when first used.

    `names` are the columns to read: from a frame by name, and from a tuple by position. Arrow's
    structs go by name if they have those names.
    """

    def __init__(self, X: object, names: Sequence[str], word_lists: WordLists, form: Form) -> None:
        self._word_lists, self._names, self._by_name = word_lists, list(names), False
        self._form: Form = form
        self._tuple_lengths: list[int] = []
        self.starts, columns, widths, dicts = read_columns(self._sequences(X), len(names), form)
        for k, column in enumerate(columns):
            self[k, ()] = column
        # None, or for each token the dict of attributes that it ends in, or ().
        self.dicts = dicts and dicts + [()] * (int(self.starts[-1]) - len(dicts))
        # The fewest and the most columns of a token, where they go by position.
        self.widths = widths if widths[1] and not self._by_name else None

    def __missing__(self, view: View) -> TokenColumn:
        number, steps = view
        source, argument = self[number, steps[:-1]], self._word_lists.argument(steps, self._form)
        column = source.derived(steps[-1][0], argument, self.starts)
        return self.setdefault(view, column)

    def vectors(self, view: View, offset: int) -> Floats:
        """Return for each token the vector of the word `offset` places on, or zeros.

        The last step of the view names the vectors.
        """
        (number, steps), starts = view, self.starts
        column, lengths = self[number, steps[:-1]], np.diff(starts)
        words, matrix = self._word_lists.vectors(steps, self._form)
        at = np.arange(starts[-1]) + offset
        inside = (at >= np.repeat(starts[:-1], lengths)) & (at < np.repeat(starts[1:], lengths))
        rows = np.full(len(at), -1)
        rows[inside] = np.append(words.find(column.values), [-1])[column.ids[at[inside]]]
        block = matrix[rows] if len(matrix) else np.empty((len(rows), matrix.shape[1]))
        block[rows < 0] = 0
        return block

    @property
    def tuple_length(self) -> int | None:
        """The length of the sequences, if there are several and all are like tuples of strings."""
        lengths = self._tuple_lengths
        alike = 1 < len(lengths) == len(self.starts) - 1 and len(set(lengths)) == 1
        return lengths[0] if alike else None

    def _sequences(self, X: object) -> Iterable[object]:
        if (column := arrow_column(X)) is not None:
            if set(self._names) <= set(column.names):
                self._by_name = True
                return column.selecting([column.names.index(name) for name in self._names])
            if column.is_nested and len(column.fields) >= len(self._names):
                return column
        sequences = as_collection(X, "sequences") if column is None else column
        return (x if type(x) is list else self._listed(x) for x in sequences)

    def _listed(self, sequence: object) -> object:
        if type(sequence) is tuple and sequence and isinstance(sequence[0], str):
            self._tuple_lengths.append(len(sequence))
        if not is_frame(sequence):
            return cells_of(sequence)
        self._by_name, frame, names = True, Frame(sequence), self._names
        keys = {str(key): key for key in frame.names}
        if not set(names) <= set(keys):
            raise ValueError(f"the templates read the columns {names}, found {list(keys)!r:.200}")
        return list(zip(*(frame[keys[name]].cells() for name in names), strict=True))
