"""The information matrix of a choice model, and the gradients of its examples.

A cell is one alternative of one example: a class of a row, or a candidate of a case. A classifier's
Hessian comes from the engine. The other products over the rows are BLAS's, or scipy's where the
design matrix is large and sparse.
"""

from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from loglin_core.features.corpus import Corpus
from loglin_core.features.index import FeatureIndex
from loglin_core.features.labels import LabelSets
from loglin_core.problems import ChoiceProblem
from loglin_core.solvers.columns import CELLS
from loglin_core.solvers.design_columns import (
    ColumnChange,
    Matrix,
    conditioned,
    dense,
    gram,
    product,
)
from loglin_core.solvers.likelihood import Likelihood
from loglin_core.support.arrays import Flags, Floats, Ids, Offsets, log, starts_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_Scalar = TypeVar("_Scalar", bound=np.generic)


class Evaluation(NamedTuple):
    """What some weights make of the data. The arrays have a value for each cell."""

    log_likelihood: float
    expected: Floats
    observed: Floats  # the targets; for a set of choices, the probabilities given that set


class Design:
    """Examples, with weights that lie label by label. A label's last one is any intercept."""

    matrix: Matrix
    change: ColumnChange  # from the problem's columns to the matrix's
    targets: Floats
    fixed: Floats | float
    n_labels, has_intercepts = 1, False

    def __init__(self, problem: ChoiceProblem) -> None:
        self.weights = problem.sample_weights
        has_sets = problem.any_of is not None and problem.any_of.any()
        self.any_of: Flags | None = problem.any_of if has_sets else None

    @property
    def width(self) -> int:
        """The number of weights that a label has."""
        return int(self.matrix.shape[1]) + self.has_intercepts

    def scores(self, w: Floats) -> Floats:
        """Return each cell's score, without the fixed ones."""
        raise NotImplementedError

    def reduce(self, operation: np.ufunc, cells: Floats) -> Floats:
        """Combine the cells of each example."""
        raise NotImplementedError

    def spread(self, values: NDArray[_Scalar]) -> NDArray[_Scalar]:
        """Return a value of each example in a form that broadcasts over its cells."""
        raise NotImplementedError

    def sums(self, cells: Floats) -> Floats:
        """Return the sum of the cells' features, each times its value."""
        raise NotImplementedError

    def covariance(self, probabilities: Floats) -> Floats:
        """Return the weighted sum over the examples of the covariance of their features."""
        raise NotImplementedError

    def group_sums(self, groups: "csr_array", cells: Floats) -> Matrix:
        """Return `sums` for each row of `groups`, which holds a factor for each example."""
        raise NotImplementedError

    def evaluate(self, w: Floats, floor: float = 0.0) -> Evaluation:
        """Apply some weights. A cell that is not chosen and is less likely than `floor` gets 0."""
        scores = self.scores(w) + self.fixed
        log_z, expected = self._softmax(scores)
        observed, is_chosen = self.targets, self.targets > 0
        gold = self.reduce(np.add, observed * np.where(is_chosen, scores, 0))
        if self.any_of is not None:
            log_z_given, given = self._softmax(np.where(is_chosen, scores, -np.inf))
            gold = np.where(self.any_of, log_z_given, gold)
            given = self._normalized(given * (given >= floor))
            observed = np.where(self.spread(self.any_of), given, observed)
        is_dropped = (expected < floor) & (observed == 0) & (scores > -np.inf)
        if is_dropped.any():
            expected = self._normalized(expected * ~is_dropped)
        return Evaluation(float(self.weights @ (gold - log_z)), expected, observed)

    def gradient(self, at: Evaluation) -> Floats:
        """Return the gradient of the log-likelihood."""
        return self.sums((at.observed - at.expected) * self.spread(self.weights))

    def information(self, at: Evaluation) -> Floats:
        """Return the Hessian of minus the log-likelihood."""
        matrix = self.covariance(at.expected)
        if self.any_of is not None:
            matrix -= self.covariance(at.observed * self.spread(self.any_of))
        return matrix

    def gradient_products(self, at: Evaluation, groups: Ids, factors: Floats) -> Floats:
        """Return the sum of g g' over groups, where g sums their examples' scaled gradients."""
        from scipy.sparse import csr_array

        order = np.argsort(groups, kind="stable")
        members = csr_array((factors[order], order, starts_of(np.bincount(groups))))
        residuals, size = at.observed - at.expected, self.n_labels * self.width
        total, step = np.zeros((size, size)), max(CELLS // max(size, 1), 1)
        for first in range(0, members.shape[0], step):
            total += gram(self.group_sums(members[first : first + step], residuals))
        return total

    def _softmax(self, scores: Floats) -> tuple[Floats, Floats]:
        tops = self.reduce(np.maximum, scores)
        terms = np.exp(scores - self.spread(tops))
        totals = self.reduce(np.add, terms)
        return tops + np.log(totals), terms / self.spread(totals)

    def _normalized(self, cells: Floats) -> Floats:
        return np.asarray(cells / self.spread(self.reduce(np.add, cells)))


class ClassDesign(Design):
    """Rows that choose a class. Cells are (classes, rows), and the first class may score 0."""

    def __init__(self, problem: ChoiceProblem, may_mix: bool, n_threads: int | None) -> None:
        super().__init__(problem)
        self._problem, self._n_threads = problem, n_threads
        self.n_labels, self.has_intercepts = problem.n_labels, len(problem.blocks) > 1
        matrix = _matrix_of(problem.corpus, problem.blocks[0].index.n_attributes)
        self.matrix, self.change = conditioned(matrix, matrix, self.has_intercepts, may_mix)
        self._first = int(self.n_labels == 1)  # the first class that has weights
        self.fixed = 0.0 if problem.fixed_scores is None else self._cells(problem.fixed_scores.T)
        if problem.targets is None:
            assert problem.gold is not None
            classes = np.array([1, 0]) if self._first else np.arange(self.n_labels)
            self.targets = (classes[:, None] == problem.gold.codes).astype(np.float64)
        else:
            self.targets = self._normalized(np.ascontiguousarray(problem.targets.T))

    def scores(self, w: Floats) -> Floats:
        rows, n = w.reshape(self.n_labels, self.width), self.matrix.shape[1]
        scores = np.ascontiguousarray((self.matrix @ rows[:, :n].T).T)
        return self._cells(scores + rows[:, n:] if self.has_intercepts else scores)

    def reduce(self, operation: np.ufunc, cells: Floats) -> Floats:
        return np.asarray(operation.reduce(cells, axis=0))

    def spread(self, values: NDArray[_Scalar]) -> NDArray[_Scalar]:
        return values

    def sums(self, cells: Floats) -> Floats:
        cells = cells[self._first :]
        constants = [cells.sum(axis=1, keepdims=True)] * self.has_intercepts
        return np.hstack([cells @ self.matrix, *constants]).ravel()

    def covariance(self, probabilities: Floats) -> Floats:
        # This is the Hessian at weights of 0, if the fixed scores yield these probabilities.
        is_counted = probabilities.any(axis=0)
        logs = log(np.where(is_counted, probabilities, 1))
        fixed = logs[1:] - logs[0] if self._first else logs
        matrix, problem, n = self.matrix, self._problem, self.n_labels
        corpus = (
            Corpus.of_dense(matrix) if isinstance(matrix, np.ndarray) else Corpus.of_sparse(matrix)
        )
        problem = ChoiceProblem(
            problem.with_attributes(corpus, FeatureIndex(matrix.shape[1], n)).blocks,
            self.weights * is_counted,
            gold=LabelSets.of_codes(np.zeros(corpus.n_rows), len(probabilities)),
            fixed_scores=np.ascontiguousarray(fixed.T),
        )
        size = n * self.width
        hessian = Likelihood(problem, 0, 0, self._n_threads).hessian_matrix(np.zeros(size))
        return (
            hessian.reshape(self.width, n, self.width, n).transpose(1, 0, 3, 2).reshape(size, size)
        )

    def group_sums(self, groups: "csr_array", cells: Floats) -> Matrix:
        from scipy.sparse import csr_array, hstack

        parts: list[Matrix] = []
        for values in cells[self._first :]:
            arrays = groups.data * values[groups.indices], groups.indices, groups.indptr
            parts.append(product(csr_array(arrays, shape=groups.shape), self.matrix))
            parts += [(groups @ values)[:, None]] * self.has_intercepts
        if isinstance(self.matrix, np.ndarray):
            return np.hstack(list(map(dense, parts)))
        return hstack(list(map(csr_array, parts)), format="csr")

    def _cells(self, scores: Floats) -> Floats:
        return np.vstack([np.zeros(scores.shape[1]), scores]) if self._first else scores


class CaseDesign(Design):
    """Cases that choose one of their rows. Each row is a cell."""

    def __init__(self, problem: ChoiceProblem, may_mix: bool) -> None:
        super().__init__(problem)
        assert problem.starts is not None and problem.targets is not None
        self._starts: Offsets = problem.starts
        self.targets = problem.targets
        self.fixed = 0.0 if problem.fixed_scores is None else problem.fixed_scores
        # Only differences within a case matter. Those from a chosen row are exactly 0 in a column
        # that does not vary among the likely candidates.
        chosen = np.flatnonzero(self.targets > 0)
        anchors = self.spread(chosen[np.searchsorted(chosen, self._starts[:-1])])
        matrix = _matrix_of(problem.corpus, problem.blocks[0].index.n_attributes)
        self.matrix, self.change = conditioned(matrix - matrix[anchors], matrix, False, may_mix)

    def scores(self, w: Floats) -> Floats:
        return np.asarray(self.matrix @ w)

    def reduce(self, operation: np.ufunc, cells: Floats) -> Floats:
        return np.asarray(operation.reduceat(cells, self._starts[:-1]))

    def spread(self, values: NDArray[_Scalar]) -> NDArray[_Scalar]:
        return np.repeat(values, np.diff(self._starts))

    def sums(self, cells: Floats) -> Floats:
        return np.asarray(cells @ self.matrix)

    def covariance(self, probabilities: Floats) -> Floats:
        squares = gram(self.matrix, self.spread(self.weights) * probabilities)
        return squares - gram(product(self._by_case(probabilities), self.matrix), self.weights)

    def group_sums(self, groups: "csr_array", cells: Floats) -> Matrix:
        return product(product(groups, self._by_case(cells)), self.matrix)

    def _by_case(self, cells: Floats) -> "csr_array":
        from scipy.sparse import csr_array

        return csr_array((cells, np.arange(len(cells)), self._starts))


def design_of(problem: ChoiceProblem, may_mix: bool, n_threads: int | None) -> Design:
    """Return the design of a problem. With `may_mix`, its columns may combine the problem's."""
    if problem.starts is None:
        return ClassDesign(problem, may_mix, n_threads)
    return CaseDesign(problem, may_mix)


def _matrix_of(corpus: Corpus, n: int) -> Matrix:
    """Return the design matrix, which is dense unless it is large and mostly zeros."""
    if not len(corpus.ids) and np.array_equal(corpus.dense_ids, np.arange(n)):
        return corpus.dense.reshape(corpus.n_rows, n)
    n_cells = corpus.n_rows * n
    if n_cells > max(CELLS / 4, 8 * (len(corpus.ids) + corpus.dense.size)):
        return corpus.to_scipy(n)
    places = corpus.entry_rows() * n + corpus.ids
    matrix = np.bincount(places, corpus.entry_values(), n_cells).astype(np.float64, copy=False)
    matrix = matrix.reshape(corpus.n_rows, n)
    if len(corpus.dense_ids):
        matrix[:, corpus.dense_ids] += corpus.dense
    return matrix
