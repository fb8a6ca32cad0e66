"""hmmlearn's models, with its parameters, its priors and its formulas for the M-step."""

from dataclasses import KW_ONLY
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from loglin_core.compat.hmmlearn._numeric import (
    COVARIANCE_TYPES,
    NumericHMM,
    first_covariances,
    gaussians,
    regular,
)
from loglin_core.compat.hmmlearn.base import BaseHMM, Step, checked_matrix, mode
from loglin_core.features.labels import ANY, LabelSets
from loglin_core.features.series import read_series
from loglin_core.models.chains.emissions import (
    Emissions,
    Floors,
    Gaussians,
    Moments,
    Poissons,
    are_covariances,
    outer,
    ratio,
)
from loglin_core.models.chains.generative import draw_columns, split_table
from loglin_core.models.chains.hmm_data import EStep
from loglin_core.models.chains.series_models import MOST_MIXTURES, flat_gaussians, flat_poissons
from loglin_core.models.chains.series_training import Recipe
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets, as_floats, log
from loglin_core.support.estimator import estimator
from loglin_core.support.types import RandomState

__all__ = ["GMMHMM", "CategoricalHMM", "GaussianHMM", "PoissonHMM"]
_CHAIN = {"s": "startprob_", "t": "transmat_"}


@estimator
class CategoricalHMM(BaseHMM):
    """An HMM over the symbols 0 to ``n_features - 1``, with the table `emissionprob_`."""

    _tables: ClassVar[dict[str, str]] = _CHAIN | {"e": "emissionprob_"}
    n_components: int = 1
    startprob_prior: ArrayLike = 1.0
    transmat_prior: ArrayLike = 1.0
    _: KW_ONLY
    emissionprob_prior: ArrayLike = 1.0
    n_features: int | None = None
    algorithm: str = "viterbi"
    random_state: RandomState = None
    n_iter: int = 10
    tol: float = 1e-2
    verbose: bool = False
    params: str = "ste"
    init_params: str = "ste"
    implementation: str = "log"

    def _prepare(self, values: Floats, starts: Offsets, unset: set[str]) -> Step:
        n = self.n_components
        if self.n_features is None and "e" in unset:
            self.n_features = int(self._symbols(values, 2**31).max()) + 1
        # These are hmmlearn's draws, so that a seed gives the same start.
        random = self._legacy_generator()
        if "s" in unset:
            self.startprob_ = random.dirichlet(np.full(n, 1 / n))
        if "t" in unset:
            self.transmat_ = random.dirichlet(np.full(n, 1 / n), n)
        if "e" in unset:
            size = checks.count(self.n_features, "n_features")
            checks.memory(100.0 * n * size, f"a table of {size:,} symbols", "number them from 0")
            table = self._legacy_generator().rand(n, size)
            self.emissionprob_ = table / table.sum(axis=1, keepdims=True)
        size = self._emissions().shape[1]
        gold, weights = LabelSets.of_codes(np.full(len(values), ANY), n), np.ones(len(starts) - 1)
        e_step = EStep(self._symbols(values, size), starts, gold, weights, size, None)

        def step() -> tuple[float, Floats]:
            scores = np.ascontiguousarray(np.vstack([log(self._emissions()).T, self._block()]))
            loss, counts = e_step.loss_and_counts(scores)
            if loss == np.inf:
                raise ValueError("a sequence is impossible under the present tables")
            emitted, moves = split_table(counts)
            if "e" in self.params:
                prior = self.emissionprob_prior
                self.emissionprob_ = mode(emitted.T, prior, self.emissionprob_, keeps_zeros=False)
            return -loss, moves[:-1]

        return step

    def _legacy_generator(self) -> "np.random.RandomState":
        if isinstance(seed := self.random_state, np.random.Generator):
            return np.random.RandomState(seed.bit_generator)
        return seed if isinstance(seed, np.random.RandomState) else np.random.RandomState(seed)

    def _emissions(self) -> Floats:
        if self.n_features is None:
            self.n_features = np.atleast_2d(self._table("emissionprob_")).shape[1]
        return self._distributions("emissionprob_", self.n_features)

    @staticmethod
    def _symbols(values: Floats, size: int) -> Ids:
        if values.shape[1] != 1:
            raise ValueError(f"X must have one column, of symbols; found {values.shape[1]}")
        bad = (values < 0) | (values >= size) | (np.floor(values) < values)
        read_series([values]).refuse(bad, f"symbols must be integers from 0 to {size - 1}")
        return values[:, 0].astype(np.int32)

    def _compute_log_likelihood(self, X: ArrayLike) -> Floats:
        table = self._emissions()
        return log(table).T[self._symbols(checked_matrix(X), table.shape[1])]

    def _draw(self, states: Offsets, random: "np.random.Generator") -> np.ndarray:
        symbols = draw_columns(self._emissions(), states.astype(np.int32), random)
        return symbols.astype(np.int64)[:, None]

    def _n_parameters(self) -> int:
        return super()._n_parameters() + self._emissions().size - self.n_components


@estimator
class GaussianHMM(NumericHMM):
    """An HMM with a Gaussian for each state, in the tables `means_` and `covars_`."""

    _tables: ClassVar[dict[str, str]] = _CHAIN | {"m": "means_", "c": "_covars_"}
    n_components: int = 1
    covariance_type: str = "diag"
    min_covar: float = 1e-3
    startprob_prior: ArrayLike = 1.0
    transmat_prior: ArrayLike = 1.0
    means_prior: ArrayLike = 0
    means_weight: ArrayLike = 0
    covars_prior: ArrayLike = 1e-2
    covars_weight: float = 1
    algorithm: str = "viterbi"
    random_state: RandomState = None
    n_iter: int = 10
    tol: float = 1e-2
    verbose: bool = False
    params: str = "stmc"
    init_params: str = "stmc"
    implementation: str = "log"

    @property
    def covars_(self) -> Floats:
        """A whole matrix for each state. It is assigned in the shape of `covariance_type`."""
        table = self._covariances(self._table("_covars_"))[:, 0]
        width = np.shape(self.means_)[-1] if hasattr(self, "means_") else table.shape[-1]
        table = table if table.ndim == 3 else table[:, :, None] * np.eye(width)
        return np.broadcast_to(table, (self.n_components, *table.shape[1:])).copy()

    @covars_.setter
    def covars_(self, covars: ArrayLike) -> None:
        table = as_floats(covars, "covars_").copy()
        if not are_covariances(self._covariances(table)).all():
            raise ValueError("covars_ must be positive, or symmetric and positive-definite")
        self._covars_ = table

    def _covariances(self, table: Floats) -> Floats:
        """Give the covariances an axis for the states and one for the components."""
        kind, n = _kind(self.covariance_type), self.n_components
        table = table[:, None] if kind == "spherical" and table.ndim == 1 else table
        is_square = kind in ("diagonal", "spherical") or table.shape[-2:-1] == table.shape[-1:]
        if (
            table.ndim != 2 + (kind == "full")
            or not is_square
            or (kind != "tied" and len(table) != n)
        ):
            shapes = {"diagonal": "(L, D)", "full": "(L, D, D)", "spherical": "(L,)"}
            raise ValueError(
                f"{kind} covars must have the shape {shapes.get(kind, '(D, D)')}, "
                f"for L = {n} states and D features; found {table.shape}"
            )
        return table[None, None] if kind == "tied" else table[:, None]

    def _set_covariances(self, table: Floats) -> None:
        self._covars_ = (table[0, 0] if self.covariance_type == "tied" else table[:, 0]).copy()

    def _recipe(self) -> Recipe:
        kind = _kind(self.covariance_type)
        return Recipe(partial(flat_gaussians, kind, 1), 1, False, is_tied=kind == "tied")

    def _emissions(self) -> Gaussians:
        means, table = self._means("means_")[:, None], self._covariances(self._table("_covars_"))
        return gaussians(np.ones((len(means), 1)), means, _kind(self.covariance_type), table)

    def _set_start(self, found: Emissions, values: Floats, unset: set[str]) -> None:
        if "m" in unset:
            self.means_ = found.means[:, 0]
        if "c" in unset:
            self._set_covariances(first_covariances(found, values, unset, self.min_covar))

    def _update(self, old: Emissions, moments: Moments, floors: Floors) -> None:
        weight, prior = (
            np.broadcast_to(each, old.means[:, 0].shape)[:, None]
            for each in (self.means_weight, self.means_prior)
        )
        shift = np.zeros_like(old.means)
        if "m" in self.params:
            shift = ratio(moments.sums + weight * (prior - old.means), moments.observed + weight, 0)
            self.means_ = (old.means + shift)[:, 0]
        if "c" not in self.params:
            return
        pull, mass = np.sqrt(weight) * (old.means + shift - prior), moments.observed
        scatter = moments.scatter(shift) + (outer(pull, pull) if old.is_full else pull**2)
        if self.covariance_type == "tied":
            scatter, mass = scatter.sum(axis=0, keepdims=True), mass.sum(axis=0, keepdims=True)
        scatter = (scatter[:, 0] + as_floats(self.covars_prior, "covars_prior"))[:, None]
        if old.is_full:
            mass = mass[..., None] + max(self.covars_weight - old.width, 0)
        else:
            mass = np.maximum(mass + max(self.covars_weight - 1, 0), 1e-5)
        if self.covariance_type == "spherical":
            scatter = scatter.mean(axis=2, keepdims=True)
        self._set_covariances(regular(old, scatter, mass, floors))

    def _n_parameters(self) -> int:
        return super()._n_parameters() + self._emissions().n_parameters


@estimator
class GMMHMM(NumericHMM):
    """An HMM with `n_mix` Gaussians for each state, in `weights_`, `means_` and `covars_`."""

    _tables: ClassVar[dict[str, str]] = _CHAIN | {"m": "means_", "c": "covars_", "w": "weights_"}
    n_components: int = 1
    n_mix: int = 1
    min_covar: float = 1e-3
    startprob_prior: ArrayLike = 1.0
    transmat_prior: ArrayLike = 1.0
    weights_prior: ArrayLike = 1.0
    means_prior: ArrayLike = 0.0
    means_weight: ArrayLike = 0.0
    covars_prior: ArrayLike | None = None
    covars_weight: ArrayLike | None = None
    algorithm: str = "viterbi"
    covariance_type: str = "diag"
    random_state: RandomState = None
    n_iter: int = 10
    tol: float = 1e-2
    verbose: bool = False
    params: str = "stmcw"
    init_params: str = "stmcw"
    implementation: str = "log"

    def _set_covariances(self, table: Floats) -> None:
        kind = self.covariance_type
        table = table[:, 0] if kind == "tied" else table[..., 0] if kind == "spherical" else table
        self.covars_ = table.copy()

    def _recipe(self) -> Recipe:
        kind = _kind(self.covariance_type)
        size = checks.count(self.n_mix, "n_mix", 1, MOST_MIXTURES)
        return Recipe(partial(flat_gaussians, kind, size), size, False, is_tied=kind == "tied")

    def _emissions(self) -> Gaussians:
        kind, table = _kind(self.covariance_type), self._table("covars_")
        weights = self._distributions("weights_", self.n_mix)
        means = self._means("means_", self.n_mix)
        n, size, d = means.shape
        shapes = {"diagonal": (n, size, d), "full": (n, size, d, d), "tied": (n, d, d)}
        if table.shape != (shape := shapes.get(kind, (n, size))):
            raise ValueError(f"covars_ must have the shape {shape}, found {table.shape}")
        table = table[:, None] if kind == "tied" else table[..., None] if table.ndim == 2 else table
        return gaussians(weights, means, kind, table)

    def _set_start(self, found: Emissions, values: Floats, unset: set[str]) -> None:
        if "w" in unset:
            self.weights_ = found.weights if "m" in unset else 0 * found.weights + 1 / self.n_mix
        if "m" in unset:
            self.means_ = found.means
        if "c" in unset:
            self._set_covariances(first_covariances(found, values, unset, self.min_covar))

    def _update(self, old: Emissions, moments: Moments, floors: Floors) -> None:
        weight = np.broadcast_to(self.means_weight, old.weights.shape)[..., None]
        prior, means = np.broadcast_to(self.means_prior, old.means.shape), old.means
        if "w" in self.params:
            self.weights_ = mode(moments.mass, self.weights_prior, old.weights, keeps_zeros=False)
        if "m" in self.params:
            shift = ratio(moments.sums + weight * (prior - means), moments.observed + weight, 0)
            self.means_ = means = means + shift
        if "c" in self.params:
            # hmmlearn takes the squares about the means from before this step.
            pull = np.sqrt(weight) * (means - prior)
            scatter = moments.squares + (outer(pull, pull) if old.is_full else pull**2)
            self._set_covariances(regular(old, *self._with_prior(scatter, moments), floors))

    def _with_prior(self, scatter: Floats, moments: Moments) -> tuple[Floats, Floats]:
        """Add an inverse Wishart or inverse gamma prior to sums of squares and to their mass."""
        kind, mass, size, d = self.covariance_type, moments.mass, self.n_mix, scatter.shape[2]
        defaults = {"full": (0, -d - 2), "tied": (0, -size - d - 1), "diag": (-1.5, 0)}
        first, second = (
            np.asarray(default if given is None else given, np.float64)
            for given, default in zip(
                (self.covars_prior, self.covars_weight),
                defaults.get(kind, (-size / 2 - 1, 0)),
                strict=True,
            )
        )
        if kind == "full":
            return scatter + first, (mass + (second + d + 2))[..., None, None]
        if kind == "tied":
            mass = mass.sum(axis=1) + (second + size + d + 1)
            return (scatter.sum(axis=1) + first)[:, None], mass[:, None, None, None]
        if kind == "diag":
            return scatter + 2 * second, mass[..., None] + (2 * first + 3)
        mass = d * mass + (2 * first + d + 2)
        return (scatter.sum(axis=2) + 2 * second)[..., None], mass[..., None]

    def _n_parameters(self) -> int:
        """Count as hmmlearn does, which takes the mixture weights of one state only."""
        n, emissions = self.n_components, self._emissions()
        pairs = emissions.width * (emissions.width + 1) // 2 * (self.covariance_type == "tied")
        return super()._n_parameters() + emissions.n_parameters + (n - 1) * (pairs + 1 - self.n_mix)


@estimator
class PoissonHMM(NumericHMM):
    """An HMM over counts, with each state's rates in `lambdas_`."""

    _tables: ClassVar[dict[str, str]] = _CHAIN | {"l": "lambdas_"}
    _takes_counts: ClassVar[bool] = True
    n_components: int = 1
    startprob_prior: ArrayLike = 1.0
    transmat_prior: ArrayLike = 1.0
    lambdas_prior: ArrayLike = 0.0
    lambdas_weight: ArrayLike = 0.0
    algorithm: str = "viterbi"
    random_state: RandomState = None
    n_iter: int = 10
    tol: float = 1e-2
    verbose: bool = False
    params: str = "stl"
    init_params: str = "stl"
    implementation: str = "log"

    def _recipe(self) -> Recipe:
        return Recipe(partial(flat_poissons, 1), 1, True)

    def _emissions(self) -> Poissons:
        if ((rates := self._means("lambdas_")) < 0).any():
            raise ValueError("lambdas_ must not be negative")
        return Poissons(np.ones((len(rates), 1)), rates[:, None])

    def _set_start(self, found: Emissions, values: Floats, unset: set[str]) -> None:
        self.lambdas_ = found.means[:, 0]

    def _update(self, old: Emissions, moments: Moments, floors: Floors) -> None:
        if "l" in self.params:  # hmmlearn weighs the prior against all rows, not the state's own
            rates, n = old.updated(moments, floors).means[:, 0], moments.mass.sum()
            self.lambdas_ = (n * rates + self.lambdas_prior) / (n + np.asarray(self.lambdas_weight))

    def _n_parameters(self) -> int:
        return super()._n_parameters() + self._emissions().n_parameters


def _kind(covariance_type: str) -> str:
    return COVARIANCE_TYPES[checks.choice(covariance_type, "covariance_type", COVARIANCE_TYPES)]
