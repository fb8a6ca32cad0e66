"""The Hopfield network."""

from dataclasses import KW_ONLY

import numpy as np

from loglin_core.models.networks.binary_units import BinaryModel, Units, sigmoid, softplus_sums
from loglin_core.models.networks.likelihood import Correction, RowLikelihood, Settings, WeightedRows
from loglin_core.solvers.monitor import Monitor, Result
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids
from loglin_core.support.estimator import estimator
from loglin_core.support.types import Inputs, RandomState


@estimator
class Hopfield(BinaryModel, kind="hopfield"):
    """A memory of binary patterns, which are the minima of an energy.

    With spins ``s = 2 x - 1`` and symmetric couplings J, the energy is ``-s J s / 2``. As a
    distribution, a row's probability goes with ``exp(-energy)``.

    Parameters
    ----------
    method : {"hebbian", "likelihood"}
        "hebbian" sums the patterns' outer products over the number of units, and holds about 0.14
        patterns a unit. "likelihood" makes each unit as likely as it can given the others, and
        holds several times as many.
    l1, l2, solver, tol, max_iter, patience, warm_start, n_threads, random_state, verbose
        As for `CRF`, for "likelihood".

    Examples
    --------
    >>> Hopfield().fit([[1, 1, 1, 0, 0, 0]]).recall([[1, 0, 1, 0, 0, 0]])
    array([[1, 1, 1, 0, 0, 0]], dtype=int32)
    """

    _wiring = "spins"

    method: str = "hebbian"
    _: KW_ONLY
    l1: float = 0.0
    l2: float | str = 1.0
    solver: str = "auto"
    tol: float = 1e-5
    max_iter: int | None = None
    patience: int | None = None
    warm_start: bool = False
    n_threads: int | None = None
    random_state: RandomState = 0
    verbose: bool = False

    def energy(self, X: Inputs) -> Floats:
        """Return the energy of each row."""
        state = self.state_
        return -state.factors.scores(self._read(state, X), checks.threads(self.n_threads))

    def recall(self, X: Inputs) -> Ids:
        """Flip each row's units one at a time, in order, for as long as that lowers its energy.

        Parameters
        ----------
        X : rows of 0 and 1

        Returns
        -------
        ndarray of 0 and 1
        """
        matrix = (state := self.state_).matrix(state.weights)
        spins, couplings = 2.0 * self._read(state, X) - 1, matrix[:-1] + matrix[:-1].T
        fields, tolerance = spins @ couplings + matrix[-1], 1e-9 * np.abs(couplings).max()
        while (spins * fields < -tolerance).any():
            for unit in range(spins.shape[1]):
                flipped = np.flatnonzero(spins[:, unit] * fields[:, unit] < -tolerance)
                spins[flipped, unit] *= -1
                fields[flipped] += 2 * spins[flipped, unit, None] * couplings[unit]
        return (spins > 0).astype(np.int32)

    def _layers(self) -> list[int]:
        return []

    def _likelihood(self, state: Units, data: WeightedRows) -> RowLikelihood:
        return _SpinPseudoLikelihood(state, data, self)


class _SpinPseudoLikelihood(RowLikelihood):
    """The pseudo-likelihood of spins, with the biases left as they are."""

    def __init__(self, state: Units, data: WeightedRows, settings: Settings) -> None:
        super().__init__(len(state.weights), data, settings)
        self.method = checks.choice(settings.method, "method", ("hebbian", "likelihood"))
        self._state, self._spins = state, 2.0 * data.rows - 1

    def loss_and_counts(self, w: Floats) -> tuple[float, Floats, Floats]:
        spins, upper = self._spins, self._state.matrix(w)[:-1]
        fields = spins @ (upper + upper.T)
        loss = self.data.weights @ softplus_sums(-2 * spins * fields)[0]
        return float(loss), self._counts(spins), self._counts(2 * sigmoid(2 * fields) - 1)

    def minimize(
        self, start: Floats, monitor: Monitor, correct: Correction | None = None
    ) -> Result:
        if self.method == "likelihood":
            return super().minimize(start, monitor)
        # The observed counts are the outer products, once from each end of an edge.
        weights = start + self._counts(self._spins) / (2 * self._state.size)
        return Result(weights, self.value_at(weights), "hebbian", True, [])

    def _counts(self, means: Floats) -> Floats:
        """Sum the features, with each spin in turn replaced by its value in `means`."""
        products = self._spins.T @ (means * self.data.weights[:, None])
        return np.append(np.zeros(self._state.size), (products + products.T)[self._state.edges])
