"""Chooses the encoder for training data by looking at its first items."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loglin_core.features.encoder import Encoder
from loglin_core.features.frames import FrameEncoder
from loglin_core.features.items import ItemEncoder
from loglin_core.features.matrices import MatrixEncoder
from loglin_core.support.arrays import is_frame, is_sparse, refuse_masked
from loglin_core.support.columns import as_collection, cells_of


def encoder_for(X: Any, nested: bool) -> tuple[Encoder, Any]:
    """Return an empty encoder, and X with whatever was read of it put back."""
    if not nested and is_frame(X):
        return FrameEncoder(), X
    if not nested:
        numeric, X = _holds_numbers(X)
        if not numeric and isinstance(X, np.ndarray) and X.ndim == 2:
            _refuse_shared_values(X)
        return MatrixEncoder() if numeric else ItemEncoder(), X
    sequences, seen, numeric = iter(as_collection(X, "sequences")), list[Any](), None
    for sequence in sequences:
        if is_frame(sequence):
            return FrameEncoder(), chain(seen, [sequence], sequences)
        numeric, sequence = _holds_numbers(sequence)
        seen.append(sequence)
        if numeric is not None:
            break
    return MatrixEncoder() if numeric else ItemEncoder(), chain(seen, sequences)


def _refuse_shared_values(table: NDArray[Any]) -> None:
    """Refuse an array of strings whose columns would be confused if rows were attribute lists."""
    seen: set[str] = set()
    for column in table.T.tolist():
        values = set(map(str, column))
        if shared := values & seen:
            raise ValueError(
                f"X is an array of strings with {min(shared)!r:.60} in several columns; give a "
                "DataFrame if each column is a variable, or X.tolist() if each row is a list of "
                "attributes"
            )
        seen |= values


def _holds_numbers(rows: Any) -> tuple[bool | None, Any]:
    """Tell whether rows are a matrix; None if they are all empty."""
    if is_sparse(rows):
        return True, rows
    if hasattr(type(rows), "columns"):  # reading it as an array would lose its names
        raise TypeError(f"X is a lazy {type(rows).__name__}; collect or compute it first")
    if hasattr(rows := cells_of(rows), "__array__"):
        refuse_masked(rows, "X")
        rows = np.asarray(rows)
        if rows.dtype.kind not in "OUS":
            return (None if rows.shape == (0,) else True), rows
    if isinstance(rows, str | bytes | Mapping) or not isinstance(rows, Iterable):
        return False, rows
    rest, seen, numeric = iter(rows), [], None
    for row in rest:
        seen.append(list(row) if isinstance(row, Iterator) else row)
        if not isinstance(seen[-1], list | tuple | np.ndarray):
            numeric = isinstance(row, Number)
        elif len(seen[-1]):
            numeric = any(isinstance(cell, Number | np.bool_) for cell in seen[-1])
        if numeric is not None:
            break
    return numeric, rows if isinstance(rows, np.ndarray) else chain(seen, rest)
