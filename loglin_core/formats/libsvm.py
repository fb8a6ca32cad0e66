"""The LIBSVM and SVMlight format: `label [qid:n] [cost:x] index:value ...`."""

import math
import re
from array import array
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from loglin_core.formats.weights import with_weights
from loglin_core.support import checks
from loglin_core.support.lines import Source, numbered_lines, problem, source_name

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

MOST_COLUMNS = 2**30
_SEVERAL_LABELS = re.compile(r"\s*([-+]?\d++(?:(?:, *| +)[-+]?\d++)+)(?:\s+\d+:|\s*$)")


class Row(NamedTuple):
    """One line. A line may lack its label and its query."""

    number: int
    label: float | None
    query: str | None
    indices: list[int]
    values: list[float]
    weight: float
    zero_based: bool  # whether it has index 0, or a comment above says that indices count from 0
    labels: tuple[int, ...] = ()  # in place of `label`, in a multi-label file


def read_libsvm(
    path: Source,
    n_features: int | None = None,
    zero_based: bool | None = None,
    encoding: str = "utf-8-sig",
    return_weights: bool = False,
) -> tuple[Any, ...]:
    """Read a LIBSVM or SVMlight file. Comments after ``#``, ``qid`` and ``sid`` are passed over.

    Parameters
    ----------
    path : path
    n_features : int, optional
        The number of columns; by default just enough. For a test file, pass that of training.
    zero_based : bool, optional
        Whether indices count from 0. By default they count from 1, unless the file has a 0 or
        scikit-learn's comment that they are zero-based.
    encoding : str
    return_weights : bool
        Also return each row's ``cost``, which is 1 by default. Otherwise a file that has costs
        gets a warning.

    Returns
    -------
    X : scipy.sparse.csr_matrix
    y : ndarray
        Integers if all labels are whole numbers.
    sample_weight : ndarray
        Only with `return_weights`.
    """
    read = list(rows(path, encoding))
    base = first_index(read) if zero_based is None else int(not zero_based)
    if n_features is not None:
        checks.count(n_features, "n_features", 1, MOST_COLUMNS)
        for row in read:
            if (last := max(row.indices, default=0)) - base >= n_features:
                raise problem(path, row.number, f"index {last} is beyond n_features={n_features}")
    data = matrix_of(path, read, base, n_features), labels_of(path, read)
    return with_weights(path, data, [row.weight for row in read], return_weights)


def rows(path: Source, encoding: str, multilabel: bool = False) -> Iterator[Row]:
    """Yield the lines that hold data, as they are read."""
    says_zero_based = False
    for number, text in numbered_lines(path, encoding):
        data, _, comment = text.partition("#")
        if not (cells := data.split()):
            says_zero_based |= comment.strip() == "Column indices are zero-based"
            continue
        cell, label, query, weight, indices, values = cells[0], None, None, 1.0, [], []
        several: list[int] = []
        try:
            while multilabel and cells and ":" not in (cell := cells[0]):
                several += map(int, filter(None, cells.pop(0).split(",")))
            if ":" not in cell and not multilabel:
                label = _finite(cells.pop(0))
            for cell in cells:
                index, value = cell.split(":")
                if index[-1:] <= "9" or index.lower() not in ("qid", "cost", "sid"):
                    indices.append(int(index))
                    values.append(_finite(value))
                elif index.lower() == "qid":
                    query = value
                elif index.lower() == "cost":
                    weight = _finite(value)
        except ValueError:
            cause = f"expected a numeric label, then index:value with a finite value: {cell!r:.60}"
            if not multilabel and (labels := _SEVERAL_LABELS.match(data)):
                cause = f"found the labels {labels[1]!r:.60}, but a multi-label file needs"
                cause += " the command's --multilabel; else a row has one label,"
                cause += " in which the decimal mark is a point"
            raise problem(path, number, cause) from None
        if weight < 0:
            raise problem(path, number, "a cost cannot be negative")
        if indices and not 0 <= min(indices) <= max(indices) < MOST_COLUMNS:
            raise problem(path, number, f"indices must be from 0 to {MOST_COLUMNS - 1}")
        if len(set(indices)) < len(indices):
            raise problem(path, number, "an index stands twice")
        zero_based = says_zero_based or 0 in indices
        yield Row(number, label, query, indices, values, weight, zero_based, tuple(several))


def first_index(read: Iterable[Row]) -> int:
    """Tell whether indices count from 0 or from 1."""
    return int(not any(row.zero_based for row in read))


def matrix_of(path: Source, read: list[Row], base: int, n_features: int | None) -> "csr_matrix":
    """Build the matrix. Columns past `n_features` are dropped."""
    from scipy.sparse import csr_matrix

    offsets, indices, values = [0], array("i"), array("d")
    for row in read:
        if base and 0 in row.indices:
            raise problem(path, row.number, "found index 0, but indices count from 1 here")
        indices.extend(row.indices)
        values.extend(row.values)
        offsets.append(len(indices))
    columns = np.array(indices, np.int32) - base
    shape = len(read), max(int(columns.max(initial=0)) + 1, n_features or 0)
    matrix = csr_matrix((np.array(values), columns, np.array(offsets)), shape=shape)
    matrix.sort_indices()
    return matrix if n_features in (None, shape[1]) else matrix[:, :n_features]


def labels_of(path: Source, read: list[Row]) -> np.ndarray:
    """Return the labels, which every line must have."""
    if not read:
        raise ValueError(f"{source_name(path)} holds no rows")
    for row in read:
        if row.label is None:
            raise problem(path, row.number, "the line does not start with a label")
    labels = np.array([row.label for row in read])
    whole = (labels == labels.round()).all() and np.abs(labels).max() < 2**53
    return labels.astype(np.int64) if whole else labels


def _finite(text: str) -> float:
    value = float(text)
    if not math.isfinite(value) or "_" in text:
        raise ValueError(text)
    return value
