"""A classifier's `y`: labels, sets of labels, or a distribution for each row."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from loglin_core import kernels
from loglin_core.features.labels import LabelSequences, LabelSets, sorted_labels
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, as_floats, is_frame, is_sparse, refuse_masked
from loglin_core.support.columns import Frame, Series, is_series
from loglin_core.support.errors import warn
from loglin_core.support.types import Label
from loglin_core.support.values import to_python

ClassWeight = Mapping[Any, float] | str | None  # "balanced", or a weight for each label
_ONE_LABEL = (
    "A row has one class: for multi-label data use multilabel=True with MaxEnt, LogisticRegression "
    "or LinearSVM, and for 'one of these' pass a set"
)


class ClassTargets:
    """Reads `y` once. Either `labelling` is set, or `soft`, whose columns are `names`."""

    def __init__(self, y: Any, n_rows: int) -> None:
        if y is None:
            raise ValueError("this model requires y to be passed, but the target y is None")
        if isinstance(y, str | bytes | Mapping) or is_sparse(y):
            raise TypeError(f"y should be a list of labels, found {y!r:.60}")
        self.names: list[Label] = []
        self.labelling: LabelSequences | None = None
        self.soft: Floats | None = None
        self._which: np.ndarray | None = None  # for an array: each label among the distinct ones
        if is_frame(y):
            self.names = (frame := Frame(y)).names
            y = [list(row) for row in zip(*(frame[k].cells() for k in self.names), strict=True)]
        elif is_series(y):
            column = Series(y)
            filled = column.is_numeric and not np.isnan(column.floats()).any()
            y = column.to_numpy() if filled else column.cells()
        refuse_masked(y, "y")
        y = np.asarray(y) if hasattr(y, "__array__") else y
        if not isinstance(y, Iterable) or getattr(y, "ndim", 1) == 0:
            raise TypeError(f"y should be a list of labels, found {y!r:.60}")
        y = y if isinstance(y, np.ndarray) else list(y)
        if len(y) != n_rows:
            raise ValueError(f"X has {n_rows} items, but y has {len(y)}")
        if len(y) and isinstance(y[0], Mapping):
            self.names = sorted_labels({to_python(label) for row in y for label in row})
            self._read_soft([[row.get(label, 0) for label in self.names] for row in y])
        elif len(y) and isinstance(y[0], list | np.ndarray) and _row_length(y) != 1:
            self._read_soft(y)
        else:
            self._read_labels(y)

    def classes(self) -> set[Label]:
        """Return the labels that are named."""
        return set(self.names if self.labelling is None else self.labelling.labels())

    def sets(self, classes: list[Label], strict: bool = True) -> LabelSets:
        """Return the labels by number; for distributions, the likeliest."""
        if self.labelling is None:
            return LabelSets.of_codes(self.table(classes).argmax(axis=1), len(classes))
        known = self.labelling.against(classes, strict)
        return known if self._which is None else LabelSets(known.codes[self._which], known.sets)

    def table(self, classes: list[Label]) -> Floats:
        """Return a (rows, classes) table: the distributions, or 1 for each allowed label."""
        if self.soft is None:
            return self.sets(classes).members().astype(np.float64)
        if unknown := [name for name in self.names if name not in classes]:
            raise ValueError(f"the label {unknown[0]!r} in y is not one of {classes!r:.300}")
        table = np.zeros((len(self.soft), len(classes)))
        table[:, [classes.index(name) for name in self.names]] = self.soft
        return table

    def log_probability(self, logs: Floats, classes: list[Label], n_threads: int | None) -> Floats:
        """Return each row's log probability of its labels, given that of each class.

        A set is summed over, and a distribution weights the logarithms.
        """
        if self.soft is not None:
            table = self.table(classes)
            return np.asarray((table * np.where(table > 0, logs, 0)).sum(axis=1))
        allowed = np.where(self.sets(classes, strict=False).members(), logs, -np.inf)
        return np.asarray(kernels.logsumexp(allowed, n_threads=n_threads))

    def _read_soft(self, rows: object) -> None:
        self.soft = as_floats(rows, "y")
        if self.soft.ndim != 2:
            raise ValueError(f"y must hold labels or distributions, found shape {self.soft.shape}")
        self.names = self.names or list(range(self.soft.shape[1]))
        proper = (self.soft >= 0).all(axis=1) & (np.abs(self.soft.sum(axis=1) - 1) < 1e-3)
        for row in np.flatnonzero(~proper)[:1]:
            raise ValueError(
                f"item {row}: a row of y must be a distribution over the classes, which sums to 1; "
                f"found {self.soft[row].tolist()!r:.80}. {_ONE_LABEL}"
            )
        self.soft = self.soft / self.soft.sum(axis=1, keepdims=True)

    def _read_labels(self, y: Any) -> None:
        if len(y) and isinstance(y[0], list | np.ndarray):
            theirs = sys.modules.get("sklearn.exceptions")
            message = "A column-vector y was passed when a 1d array was expected; it is flattened"
            warn(message, theirs.DataConversionWarning if theirs else UserWarning)
            y = [row[0] for row in y]
        if isinstance(y, np.ndarray) and y.dtype.kind in "biuf" and not np.isnan(y).any():
            distinct = np.unique(y)
            y, self._which = distinct, np.searchsorted(distinct, y)
        self.labelling = LabelSequences([y], nested=False)
        for label in self.labelling.distinct:
            if isinstance(label, complex) or (isinstance(label, float) and not label.is_integer()):
                raise ValueError(
                    f"Unknown label type: y holds {label!r}, which looks continuous; classes are "
                    "strings or whole numbers, and soft targets are a distribution for each row"
                )


def _row_length(y: Any) -> int:
    """Return the length of the rows of y, refusing lists of several labels."""
    if isinstance(y, np.ndarray) and y.ndim > 1 and y.dtype.kind in "biuf":
        return int(y.shape[1])
    length = len(y[0])
    for i, row in enumerate(y):
        if not isinstance(row, list | tuple | np.ndarray) or len(row) != length:
            raise ValueError(f"item {i}: y holds {row!r:.60} after {y[0]!r:.60}. {_ONE_LABEL}")
    if length != 1 and any(isinstance(cell, str) for cell in y[0]):
        raise ValueError(f"item 0: y holds {y[0]!r:.60}. {_ONE_LABEL}")
    return length


def class_weights(setting: ClassWeight, classes: list[Label], totals: Floats) -> Floats:
    """Return each class's weight, given `class_weight` and the classes' total sample weights."""
    if isinstance(setting, str):
        checks.choice(setting, "class_weight", ["balanced"])
        return np.asarray(totals.sum() / np.count_nonzero(totals) / np.where(totals, totals, 1))
    if not isinstance(setting, Mapping):
        raise TypeError(f"class_weight must be None, 'balanced' or a dict, found {setting!r:.60}")
    # A name that matches nothing is harmless only if every class is named.
    if (unknown := set(setting) - set(classes)) and set(classes) - set(setting):
        raise ValueError(f"class_weight names {unknown!r}, but the classes are {classes!r:.300}")
    return np.array([checks.number(setting.get(label, 1), "a class_weight") for label in classes])
