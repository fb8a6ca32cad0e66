"""Changes of variables that make a likelihood's conditioning independent of the features' units.

A column with a large offset is nearly a multiple of the constant, and two timestamps are nearly
multiples of each other. Either leaves a valley so narrow that a solver takes it for the optimum.
Neither change here alters the objective: the penalties stay on the user's weights.

`centre` subtracts offsets that cost nothing, so it serves every solver. `Basis` replaces the
columns that remain difficult by orthonormal ones, for the solvers that need only gradients.
`whiten` does so in place for the perceptron, which has no penalty to keep.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from loglin_core.features.index import FeatureIndex
from loglin_core.solvers import columns
from loglin_core.solvers.columns import LARGE, Moments
from loglin_core.solvers.likelihood import Summed
from loglin_core.support.arrays import Flags, Floats, Offsets

# Columns are made dense, up to so many cells or as many as the data has already.
CELLS = 4_000_000
# Factorising k columns takes k^3 steps, and k^2 for each row.
FEW_COLUMNS, MOST_COLUMNS = 800, 2000
# A column dwarfs binary features if its values are this far from zero, or spread by its square.
DWARFING = 30.0


class Centred(NamedTuple):
    """An objective on centred columns. `shift(w, 1)` returns the user's weights, -1 the reverse."""

    objective: Summed
    shift: Callable[[Floats, int], Floats]
    centres: Floats | None  # of every attribute


def measured(objective: Summed) -> Moments | None:
    """Return the columns' moments, or None if no column can be difficult."""
    if not objective._profile.valued:
        return None
    if not objective._weakly_penalized and objective._gather(max, columns.largest_value) <= LARGE:
        return None
    return objective._total(columns.moments)


def distant(moments: Moments) -> Flags:
    """Flag the columns whose mean is over twice their spread."""
    return np.asarray((moments.sums / moments.weight) ** 2 > 0.8 * moments.squares / moments.weight)


def centre(objective: Summed, moments: Moments | None) -> Centred:
    """Move distant columns towards zero, where an intercept or a ranking makes that free."""
    ids = np.empty(0, np.int64) if moments is None else np.flatnonzero(distant(moments))
    if moments is None or not len(ids) or not (objective.n_intercepts or objective._ranks):
        return Centred(objective, lambda w, _: w, None)
    centres = np.zeros(len(moments.sums))
    centres[ids] = moments.sums[ids] / moments.weight
    penalty = objective.l1, objective.l2
    if objective._ranks:  # only differences within a case matter
        moved = objective._derived(objective._pairs, penalty, columns.differenced, ids)
        return Centred(moved, lambda w, _: w, centres)
    places = places_of(objective._pairs, ids)

    def shift(w: Floats, direction: int) -> Floats:
        # w . (x - centre) + b = w . x + (b - w . centre)
        shifted = w.copy()
        shifted[objective._n_penalized :] -= direction * centres[ids] @ (w[places] * (places >= 0))
        return shifted

    moved = objective._derived(objective._pairs, penalty, columns.centred, ids, centres[ids])
    return Centred(moved, shift, centres)


def whiten(objective: Summed) -> Centred:
    """Make the large columns of an objective without penalties orthonormal, if some dwarf the rest.

    Pixels and counts are left as they are, since there a column's size says how much it matters.
    """
    unchanged = Centred(objective, lambda w, _: w, None)
    if not objective._profile.valued or objective._gather(max, columns.largest_value) <= DWARFING:
        return unchanged
    moments = objective._total(columns.moments)
    sizes = np.sqrt(moments.squares / moments.weight)
    if not (sizes > np.where(distant(moments), DWARFING, DWARFING**2)).any():
        return unchanged
    ids = np.flatnonzero(sizes > LARGE)
    ids = ids[(places_of(objective._pairs, ids) >= 0).all(axis=1)]
    ids = np.sort(ids[np.argsort(-sizes[ids], kind="stable")[: _most_columns(moments)]])
    if not len(ids):
        return unchanged
    centres = objective._gather(lambda first, _: first, columns.typical_values, ids)[0]
    factor = objective._gather(columns.stacked, columns.triangle, ids, centres)
    factor /= np.sqrt(moments.weight)
    means = moments.sums[ids] / moments.weight * (objective.n_intercepts > 0)
    matrix = factor[:, 1:] + np.outer(factor[:, 0], centres - means)
    q, mixing = orthonormalize(matrix, 1e-14 * sizes[ids])
    places, rank = places_of(objective._pairs, ids), q.shape[1]

    def shift(w: Floats, direction: int) -> Floats:
        shifted = w.copy()
        users = mixing @ w[places[:rank]] if direction > 0 else w[places]
        shifted[places] = users if direction > 0 else 0
        if direction < 0:
            shifted[places[:rank]] = q.T @ matrix @ users
        if objective.n_intercepts:
            shifted[objective._n_penalized :] -= direction * means @ users
        return shifted

    with_constant = np.vstack([(centres - means) @ mixing, mixing])
    arguments = ids, centres, with_constant, objective._pairs, ids[:rank]
    moved = objective._derived(objective._pairs, (0, 0), columns.recombined, *arguments)
    return Centred(moved, shift, None)


def _most_columns(moments: Moments) -> int:
    """Return how many columns may be made dense and factorised."""
    dense = max(8, max(CELLS, moments.n_entries) // moments.n_rows)
    return int(min(np.clip(moments.n_rows, FEW_COLUMNS, MOST_COLUMNS), dense))


def places_of(pairs: FeatureIndex, attributes: Offsets) -> Offsets:
    """Return the index of the weight for each of some attributes and each label, or -1."""
    wanted = attributes[:, None] * pairs.n_labels + np.arange(pairs.n_labels)
    if pairs.offsets is None:
        return wanted
    keys = np.append(pairs.keys(), np.iinfo(np.int64).max)
    found = np.searchsorted(keys, wanted)
    return np.where(keys[found] == wanted, found, -1)


def difficult_columns(objective: Summed, moments: Moments) -> Offsets:
    """Return the columns that need a `Basis`, the most difficult first.

    A penalty bounds the harm that a column of ordinary size can do. Without one, any dense
    column may be nearly a combination of others.
    """
    large = moments.squares > LARGE**2 * moments.present
    if _is_wide_and_sparse(moments):  # as word counts are, whose rare large values do no harm
        large &= (moments.present > moments.weight / 4) | (moments.squares > 1e4 * moments.present)
    if objective._weakly_penalized:
        least = moments.weight / 2 if _is_wide_and_sparse(moments) else 0
        large |= (moments.squares > 0) & (moments.present > least)
    ids = np.flatnonzero(large)
    return ids[np.argsort(-moments.squares[ids], kind="stable")]


def _is_wide_and_sparse(moments: Moments) -> bool:
    cells = moments.n_rows * int(np.count_nonzero(moments.squares))
    return cells > max(CELLS / 20, 4 * moments.n_entries)


class Basis:
    """Orthonormal columns Q that span the constant and some difficult columns.

    The loss is computed on Q, so that no digits are lost to cancellation. Its weights there are
    laid out as the user's, with a row for each column of Q before the model's own rows.

    Attributes
    ----------
    places : (1 + columns, labels)
        The weights of the intercept and of the columns, or -1.
    coordinates : (rank, 1 + columns)
        The constant and the columns in terms of Q.
    rounding : (1 + columns,)
        The root mean square of each column's rounding errors.
    is_needed
        False if the columns turn out to be independent and of moderate size.
    spiky
        The ids, medians and usual spreads of the columns that outliers dominate.
    independent
        The places of columns that were found to need only scaling.
    others, other_centres
        The same places, and the means, of further distant columns, which are only centred.
    """

    def __init__(
        self, objective: Summed, moments: Moments, ids: Offsets, subtracted: Floats | None
    ) -> None:
        self.objective, self.moments, pairs = objective, moments, objective._pairs
        most: float = _most_columns(moments)
        if pairs.offsets is not None:  # each label may need a factorisation of its own
            most = min(most, MOST_COLUMNS / pairs.n_labels ** (1 / 3))
        is_ordinary = len(ids) <= most and (moments.squares <= 1e6 * moments.weight).all()
        ids = np.sort(ids[: int(most)])
        centres, spreads = objective._gather(lambda first, _: first, columns.typical_values, ids)
        factor = objective._gather(columns.stacked, columns.triangle, ids, centres)
        factor /= np.sqrt(moments.weight)
        is_spiky = (np.linalg.norm(factor[:, 1:], axis=0) > 100 * spreads) & (spreads > 0)
        self.spiky = ids[is_spiky], centres[is_spiky], spreads[is_spiky]
        kept = np.ones(len(ids), bool)
        if objective.l1 or _is_wide_and_sparse(moments):
            # Mixing columns hides the kinks of l1 and fills in zeros, so it is kept to a few.
            kept = _nearly_dependent(factor, centres, 0 if objective._weakly_penalized else 0.1)
        self.independent = places_of(pairs, ids[~kept])
        ids, centres, factor = ids[kept], centres[kept], factor[:, np.append(True, kept)]
        self._ids, self._centres = ids, centres
        self.is_needed = not is_ordinary or len(ids) > 0
        self._other_ids = np.setdiff1d(np.flatnonzero(distant(moments)), ids)
        self.others = places_of(pairs, self._other_ids)
        self.other_centres = moments.sums[self._other_ids] / moments.weight

        self._first_own = pairs.n_attributes
        intercepts = np.arange(objective._n_penalized, objective.n_weights)
        constant = intercepts if len(intercepts) else np.full(pairs.n_labels, -1)
        self.places = np.vstack([constant, places_of(pairs, ids)])

        sizes = np.sqrt(moments.squares[ids] / moments.weight)
        sizes += 0 if subtracted is None else np.abs(subtracted[ids])
        noise = np.maximum(1e-13 * np.linalg.norm(factor[:, 1:], axis=0), 3e-16 * sizes)
        self.rounding = np.append(1e-30, np.maximum(noise, 1e-250))
        q, self._mixing = orthonormalize(factor, self.rounding)
        self.coordinates = q.T @ factor
        self.coordinates[1:, 0] = 0
        self.coordinates[0, 1:] += self.coordinates[0, 0] * self._centres
        rank = len(self.coordinates)
        self.first_new, self.n_new = pairs.first(self._first_own), rank * pairs.n_labels

    @cached_property
    def constant_places(self) -> list[Offsets]:
        """For each label of a chain, the weights that together add a constant to its scores."""
        objective, n = self.objective, self.objective._pairs.n_labels
        if not objective.layout.biases or objective.l1 or not objective._weakly_penalized:
            return [np.empty(0, np.int64)] * n
        return list(objective.layout.biases)

    def clipped(self, n_spreads: float) -> Summed:
        """Return the objective with outliers brought within so many of their columns' spreads."""
        objective, (ids, medians, spreads) = self.objective, self.spiky
        penalty, arguments = (objective.l1, objective.l2), (ids, medians, n_spreads * spreads)
        return objective._derived(objective._pairs, penalty, columns.clipped, *arguments)

    def loss_weights(self, w: Floats) -> Floats:
        """Return the weights for `loss` that give the same scores as the user's."""
        rows = self.coordinates @ (w[self.places] * (self.places >= 0))
        rows[0] += self.others_constant(w)
        ordinary = w.copy()
        ordinary[self.places[self.places >= 0]] = 0
        return np.insert(ordinary, self.first_new, rows.ravel())

    def others_constant(self, w: Floats) -> Floats:
        """Return what centring the other distant columns took from each label's scores."""
        return self.other_centres @ (w[self.others] * (self.others >= 0))

    def loss(self, objective: Summed) -> Summed:
        """Return the loss on the new columns, of the objective or of one with other offsets."""
        pairs, first = objective._pairs, self._first_own
        new = np.full(len(self.coordinates), pairs.n_labels)
        if pairs.offsets is None or pairs.labels is None:
            wider = FeatureIndex(pairs.n_attributes + len(new), pairs.n_labels)
        else:
            every = np.tile(np.arange(pairs.n_labels, dtype=np.int32), len(new))
            offsets = np.append(0, np.insert(pairs.counts(), first, new).cumsum())
            labels = np.insert(pairs.labels, self.first_new, every)
            wider = FeatureIndex(pairs.n_attributes + len(new), pairs.n_labels, offsets, labels)
        others = self._other_ids, self.other_centres
        arguments = self._ids, self._centres, self._mixing, wider, first + np.arange(len(new))
        return objective._derived(
            wider,
            (0, 0),
            lambda task: columns.recombined(columns.centred(task, *others), *arguments),
        )


def _nearly_dependent(factor: Floats, centres: Floats, negligible: float) -> Flags:
    """Flag the columns that the others and the constant match to 1%, given `columns.triangle`."""
    raw = factor + np.outer(factor[:, 0], np.append(0, centres))
    sizes = np.maximum(np.linalg.norm(raw, axis=0), 1e-300)
    raw /= sizes
    gram = raw.T @ raw + np.diag(1e-12 + np.append(0, negligible / (negligible + sizes[1:])) ** 2)
    return np.asarray(np.linalg.inv(gram).diagonal()[1:] > 1e4)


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
