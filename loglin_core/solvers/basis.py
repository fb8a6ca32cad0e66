"""Finds the ill-conditioned columns of a problem, and an orthonormal basis for them."""

from functools import cached_property

import numpy as np

from loglin_core.features.index import FeatureIndex
from loglin_core.solvers import columns
from loglin_core.solvers.columns import ORDINARY, ColumnMoments, weight_positions
from loglin_core.solvers.likelihood import ColumnRates, ExampleSum
from loglin_core.support.arrays import Floats, Offsets

OUTLYING = 100  # spreads from the median
MAX_RESCALED = 32  # large columns that SDCA scales one by one


class ColumnAnalysis:
    """Whether an objective's columns need whitening. They are factorised only if that is asked.

    `moments` are from `columns.measure`, and `offsets` are what centring subtracted.
    """

    def __init__(
        self, objective: ExampleSum, moments: ColumnMoments | None, offsets: Floats | None = None
    ) -> None:
        self.objective, self._moments, self._offsets = objective, moments, offsets
        self.suspects = np.empty(0, np.int64) if moments is None else _suspects(objective, moments)

    @cached_property
    def basis(self) -> "Basis":
        """The basis for the suspect columns."""
        moments = self._moments or self.objective.problems.sum(columns.moments)
        return Basis(self.objective, moments, self.suspects, self._offsets)

    @property
    def needs_whitening(self) -> bool:
        """Whether any columns are nearly dependent, or very large."""
        return len(self.suspects) > 0 and self.basis.is_needed

    @property
    def has_outliers(self) -> bool:
        """Whether a few rows dominate any column."""
        return len(self.suspects) > 0 and self.basis.has_outliers

    @property
    def rates(self) -> ColumnRates:
        """How SDCA can allow for the large columns."""
        moments, ids = self._moments, self.suspects
        if moments is None or not len(ids) or self.objective.traits.remote:
            return ColumnRates()
        rates, mean_squares = (
            np.ones(len(moments.squares)),
            moments.squares[ids] / moments.present[ids],
        )
        # Where most columns are large, as pixels are, slowing them only slows everything.
        are_few = len(ids) <= min(MAX_RESCALED, np.count_nonzero(moments.squares) / 4)
        if not are_few or mean_squares.max() <= ORDINARY**2 or self.basis.inflation == np.inf:
            return ColumnRates()
        rates[ids] = 1 / np.maximum(mean_squares, 1)
        # The factor allows for binary attributes that can stand in for much of a column.
        return ColumnRates(rates, 30 * self.basis.inflation)


def _suspects(objective: ExampleSum, moments: ColumnMoments) -> Offsets:
    """Return the columns that may be ill-conditioned, the largest first.

    A penalty bounds the harm that a column of ordinary size can do. Without one, any dense
    column may be nearly a combination of others.
    """
    present, squares, is_sparse = moments.present, moments.squares, moments.is_wide_and_sparse
    suspect = squares > ORDINARY**2 * present
    if is_sparse:  # rare large values, as of word counts, do no harm
        suspect &= (present > moments.weight / 4) | (squares > 1e4 * present)
    if objective.is_weakly_penalized:
        suspect |= (squares > 0) & (present > (moments.weight / 2 if is_sparse else 0))
    ids = np.flatnonzero(suspect)
    return ids[np.argsort(-squares[ids], kind="stable")]


class Basis:
    """Orthonormal columns Q that span the constant and some ill-conditioned columns.

    The loss is computed on Q, so that no digits are lost to cancellation. Its weights there are
    laid out as the user's, but the first block ends with a new row for each column of Q.

    Attributes
    ----------
    positions : (1 + columns, labels)
        Where the weights of the intercept and of the columns are, or -1.
    coordinates : (rank, 1 + columns)
        The constant and the columns in terms of Q.
    rounding : (1 + columns,)
        The root mean square of each column's rounding errors.
    new_weights
        Where the weights of Q are among those of the loss.
    is_needed
        False if the columns turn out to be independent and of moderate size.
    inflation
        By how much, at most, a column's mean square overstates the curvature that it alone has,
        through outliers and dependence on the others. Infinite if that is not known.
    has_outliers, outlier_digits
        Whether a few rows dominate any column, and by at most how many powers of ten.
    independent
        The positions for the columns that were found to need only scaling.
    centred, centred_means
        The positions for further off-centre columns, which are only centred, and their means.
    """

    def __init__(
        self, objective: ExampleSum, moments: ColumnMoments, ids: Offsets, offsets: Floats | None
    ) -> None:
        self.objective, self.moments, index = objective, moments, objective.layout.indexes[0]
        limit: float = moments.max_dense_columns
        if index.offsets is not None:  # each label may need a separate factorisation
            limit = min(limit, columns.MAX_COLUMNS / index.n_labels ** (1 / 3))
        is_moderate = len(ids) <= limit and (moments.squares <= 1e6 * moments.weight).all()
        is_complete, ids = len(ids) <= limit, np.sort(ids[: int(limit)])
        medians, spreads, factor = columns.factorize(objective.problems, ids, moments.weight)
        deviations = np.linalg.norm(factor[:, 1:], axis=0)
        spiky = (deviations > OUTLYING * spreads) & (spreads > 0)
        self._spiky = ids[spiky], medians[spiky], spreads[spiky]
        self.has_outliers = bool(spiky.any())
        excess = (deviations[spiky] / spreads[spiky]).max(initial=1) / OUTLYING
        self.outlier_digits = int(np.ceil(np.log10(excess * np.sqrt(moments.n_rows))))

        spikiness = np.divide(deviations, spreads, out=np.ones(len(ids)), where=spreads > 0) ** 2
        inflations = _variance_inflation(factor, medians, 0) * np.maximum(spikiness, 1)
        self.inflation = float(inflations.max(initial=1)) if is_complete else np.inf

        mixed = np.ones(len(ids), bool)
        if objective.l1 or moments.is_wide_and_sparse:
            # Mixing columns hides the kinks of l1 and fills in zeros, so it is kept to a few.
            negligible = 0 if objective.is_weakly_penalized else 0.1
            mixed = _variance_inflation(factor, medians, negligible) > 1e4  # matched to 1%
        self.independent = weight_positions(index, ids[~mixed])
        ids, medians, factor = ids[mixed], medians[mixed], factor[:, np.append(True, mixed)]
        self._ids, self._medians = ids, medians
        self.is_needed = not is_moderate or len(ids) > 0
        self._centred_ids = np.setdiff1d(np.flatnonzero(moments.off_centre), ids)
        self.centred = weight_positions(index, self._centred_ids)
        self.centred_means = moments.means[self._centred_ids]
        intercepts = np.arange(objective.n_penalized, objective.n_weights)
        constant = intercepts if len(intercepts) else np.full(index.n_labels, -1)
        self.positions = np.vstack([constant, weight_positions(index, ids)])

        sizes = moments.sizes[ids] + (0 if offsets is None else np.abs(offsets[ids]))
        noise = np.maximum(1e-13 * np.linalg.norm(factor[:, 1:], axis=0), 3e-16 * sizes)
        self.rounding = np.append(1e-30, np.maximum(noise, 1e-250))
        q, self._mixing = orthonormalize(factor, self.rounding)
        self.coordinates = q.T @ factor
        self.coordinates[1:, 0] = 0
        self.coordinates[0, 1:] += self.coordinates[0, 0] * medians
        self.new_weights = slice(index.size, index.size + q.shape[1] * index.n_labels)

    def loss(self, objective: ExampleSum) -> ExampleSum:
        """Return the loss on Q, of this objective or of one that differs in its fixed scores."""
        index, rank = objective.layout.indexes[0], len(self.coordinates)
        wider = index.followed_by(FeatureIndex(rank, index.n_labels))
        centring = self._centred_ids, self.centred_means
        mixing = self._ids, self._medians, self._mixing, wider, index.n_attributes + np.arange(rank)
        problems = objective.problems.map(
            lambda problem: columns.recombined(columns.centred(problem, *centring), *mixing)
        )
        return objective.with_problems(problems, 0, 0)

    def loss_weights(self, w: Floats) -> Floats:
        """Return the weights for `loss` that yield the same scores as the user's."""
        rows = self.coordinates @ (w[self.positions] * (self.positions >= 0))
        rows[0] += self.centring_shift(w)
        others = w.copy()
        others[self.positions[self.positions >= 0]] = 0
        return np.insert(others, self.new_weights.start, rows.ravel())

    def centring_shift(self, w: Floats) -> Floats:
        """Return what centring the `centred` columns took from each label's scores."""
        return self.centred_means @ (w[self.centred] * (self.centred >= 0))

    def shrink_outliers(self, share: float) -> ExampleSum:
        """Return the objective in which outliers keep only a `share` of their excess."""
        objective, (ids, medians, spreads) = self.objective, self._spiky
        low, high = medians - OUTLYING * spreads, medians + OUTLYING * spreads
        problems = objective.problems.map(columns.shrunk, ids, low, high, share)
        return objective.with_problems(problems, objective.l1, objective.l2)


def _variance_inflation(factor: Floats, medians: Floats, negligible: float) -> Floats:
    """Return each column's square over that of the part which the others and the constant miss."""
    raw = factor + np.outer(factor[:, 0], np.append(0, medians))
    sizes = np.maximum(np.linalg.norm(raw, axis=0), 1e-300)
    raw /= sizes
    gram = raw.T @ raw + np.diag(1e-12 + np.append(0, negligible / (negligible + sizes[1:])) ** 2)
    inflation = np.linalg.inv(gram).diagonal()[1:]
    return np.where(inflation < 1e11, inflation, np.inf)  # the ridge caps it near 1e12


def orthonormalize(matrix: Floats, rounding: Floats) -> tuple[Floats, Floats]:
    """Return Q and P such that ``matrix @ P = Q`` has orthonormal columns with the same span.

    Directions in which the matrix is no larger than its columns' rounding errors are left out.
    """
    from scipy.linalg import qr, solve_triangular

    if not matrix.size:
        return np.empty((len(matrix), 0)), np.empty((matrix.shape[1], 0))
    q, r, order = qr(matrix / rounding, mode="economic", pivoting=True, check_finite=False)
    rank = int(np.count_nonzero(np.abs(r.diagonal()) > 1))
    signs = np.sign(r.diagonal()[:rank])
    mixing = np.zeros((matrix.shape[1], rank))
    mixing[order[:rank]] = solve_triangular(r[:rank, :rank], np.diag(signs), check_finite=False)
    return np.asarray(q[:, :rank] * signs, np.float64), mixing / rounding[:, None]
