"""The Boltzmann machine."""

from dataclasses import KW_ONLY

from loglin_core.models.networks.binary_units import BinaryModel, Units
from loglin_core.models.networks.graph_likelihoods import graph_likelihood
from loglin_core.models.networks.likelihood import RowLikelihood, WeightedRows
from loglin_core.structures.factor_graph import best_completions
from loglin_core.support import checks
from loglin_core.support.arrays import Ids
from loglin_core.support.estimator import estimator
from loglin_core.support.types import Inputs, RandomState


@estimator
class BoltzmannMachine(BinaryModel, kind="boltzmann-machine"):
    """Binary units that are all coupled to one another, some of them hidden.

    Rows hold 0 and 1. A cell that is None or NaN is hidden too.

    Parameters
    ----------
    n_hidden : int
    method : {"auto", "exact", "pseudo", "pcd"}
        As for `MarkovNetwork`.
    l1, l2, solver, tol, max_iter, patience, warm_start, n_threads, random_state, verbose
        As for `CRF`.
    """

    _wiring = "full"
    _allows_missing = True

    n_hidden: int = 0
    _: KW_ONLY
    method: str = "auto"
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

    def impute(self, X: Inputs) -> Ids:
        """Return the rows with their hidden cells filled, in the likeliest state of all units."""
        state, n_threads = self.state_, checks.threads(self.n_threads)
        rows = state.padded(self._read(state, X))
        return best_completions(state.factors, rows, n_threads)[:, state.n_hidden :]

    def _layers(self) -> list[int]:
        return [n] if (n := checks.count(self.n_hidden, "n_hidden", 0)) else []

    def _likelihood(self, state: Units, data: WeightedRows) -> RowLikelihood:
        return graph_likelihood(state.trainable, data, self)
