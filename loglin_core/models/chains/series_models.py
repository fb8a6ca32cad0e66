"""Hidden Markov models over real numbers, and over counts."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Self, cast

import numpy as np
from numpy.typing import ArrayLike

from loglin_core.features.series import LARGEST, LARGEST_COUNT
from loglin_core.models.chains.emissions import (
    COVARIANCES,
    LEAST_RATE,
    Emissions,
    Gaussians,
    Poissons,
    are_covariances,
)
from loglin_core.models.chains.series_hmm import SeriesHMM, given_distributions, given_tables
from loglin_core.models.chains.series_training import Recipe
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, as_floats, read_only
from loglin_core.support.estimator import estimator
from loglin_core.support.stored import expect
from loglin_core.support.types import Label, RandomState

MOST_MIXTURES = 10_000


@estimator
class GaussianHMM(SeriesHMM, kind="gaussian-hmm"):
    """A hidden Markov model over real numbers, in which each state emits from a Gaussian.

    It learns from labels, from none or from any mix, and sums over missing values. The start of EM,
    its end and the least variance follow the data's scale, so units do not affect the result.

    Parameters
    ----------
    n_hidden : int
        The number of states, or that of the labels if those are more. States after the labels are
        numbers. Without any labels, they are in the order of their means.
    covariance : {"diagonal", "full", "spherical", "tied"}
        A variance for each column, a matrix, one variance for all columns, or one matrix that all
        states share.
    n_mixtures : int
        The number of Gaussians that each state mixes.
    alpha : float
        The pseudo-count of each transition and of each first state.
    min_variance : float
        The least variance, as a share of the square of a column's median change between rows.
    min_eigenvalue : float, optional
        The least eigenvalue of a full or tied matrix, once that is scaled to correlations. By
        default ``(5 (D - 1) / n)^2``, up to 0.4, with n rows for each matrix. 0 turns it off.
    max_iter : int, optional
        The most iterations of EM; 500 by default.
    tol : float
        EM stops when the estimated remaining gain in log-likelihood is below `tol` for each row.
    n_init : int
        Search for a start and run EM so many times, and keep the best.
    warm_start : bool
        Start EM from the present tables. `from_tables` sets it.
    n_threads, random_state, verbose
        As for `CRF`.

    Examples
    --------
    >>> hmm = GaussianHMM(2).fit([[0.1, -0.2, 0.0, 5.2, 4.9, 5.1, 0.1]])
    >>> hmm.predict([[5.0, 5.1, 0.0]])
    [[1, 1, 0]]
    """

    n_hidden: int | None = 2
    covariance: str = "diagonal"
    n_mixtures: int = 1
    _: KW_ONLY
    alpha: float = 0.0
    min_variance: float = 1e-6
    min_eigenvalue: float | None = None
    max_iter: int | None = None
    tol: float = 1e-5
    n_init: int = 1
    warm_start: bool = False
    n_threads: int | None = None
    random_state: RandomState = 0
    verbose: bool = False

    @classmethod
    def from_tables(
        cls,
        start: ArrayLike,
        transitions: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance: str | None = None,
        mixture_weights: ArrayLike | None = None,
        states: Sequence[Label] | None = None,
        columns: Sequence[str] | None = None,
    ) -> Self:
        """Build a model from its parameters, with ``min_eigenvalue=0`` and ``warm_start=True``.

        So `fit` starts EM from these tables, and keeps their states and their zeros.

        Parameters
        ----------
        start : array, shape (L,)
        transitions : array, shape (L, L)
        means, covariances : arrays
            Shaped as `means_` and `covariances_` are. With one column, its axes may be left out.
        covariance : str, optional
            The kind of covariances. It is needed only where their shape does not show it.
        mixture_weights : array, shape (L, M), optional
        states, columns : list, optional
            Their names. With `columns`, frames are read by name.

        Returns
        -------
        GaussianHMM
        """
        weights, centres = _mixtures(means, "means", mixture_weights)
        leading = weights.shape[: 1 + (mixture_weights is not None)]
        kind, table = _covariances(
            as_floats(covariances, "covariances"), covariance, leading, centres
        )
        emissions = Gaussians(weights, centres, kind, table)
        tables = given_tables(start, transitions, emissions, states, columns)
        model = cls(len(weights), kind, weights.shape[1], min_eigenvalue=0.0, warm_start=True)
        return model.set_state(tables)

    @property
    def means_(self) -> Floats:
        """The means, of shape (L, D), or with mixtures (L, M, D)."""
        return _shown(self.state_.emissions.means)

    @property
    def covariances_(self) -> Floats:
        """Of shape (L, D) if diagonal, (L, D, D) if full, (L,) if spherical, and (D, D) if tied.

        With mixtures, the axis L is followed by one for the M components.
        """
        emissions = cast("Gaussians", self.state_.emissions)
        table = emissions.covariances
        if emissions.covariance == "tied":
            return read_only(table[0, 0, ...])
        return _shown(table[..., 0] if emissions.covariance == "spherical" else table)

    def check_state(self) -> None:
        expect(isinstance(self.state_.emissions, Gaussians), "emissions")

    def _recipe(self) -> Recipe:
        kind = checks.choice(self.covariance, "covariance", COVARIANCES)
        size = checks.count(self.n_mixtures, "n_mixtures", 1, MOST_MIXTURES)
        floor = checks.number(self.min_variance, "min_variance", positive=True, most=1)
        flat = partial(flat_gaussians, kind, size)
        if (least := self.min_eigenvalue) is not None:
            least = checks.number(least, "min_eigenvalue", most=1)
        alpha = checks.number(self.alpha, "alpha")
        return Recipe(flat, size, False, alpha, floor, least, kind == "tied")

    def _check_continues(self, emissions: Emissions) -> None:
        super()._check_continues(emissions)
        if (kind := cast("Gaussians", emissions).covariance) != self.covariance:
            raise ValueError(
                f"the tables have {kind} covariances, but covariance is {self.covariance!r}; "
                "set warm_start=False to start anew"
            )


@estimator
class PoissonHMM(SeriesHMM, kind="poisson-hmm"):
    """A hidden Markov model over counts, in which each state has a Poisson rate for each column.

    It learns from labels, from none or from any mix, and sums over missing values.

    Parameters
    ----------
    n_hidden, n_mixtures, alpha, max_iter, tol, n_init, warm_start, n_threads, random_state, verbose
        As for `GaussianHMM`.

    Examples
    --------
    >>> hmm = PoissonHMM(2).fit([[1, 0, 2, 1, 19, 22, 19, 1]])
    >>> hmm.rates_.round(1).tolist()
    [[1.0], [20.0]]
    """

    n_hidden: int | None = 2
    n_mixtures: int = 1
    _: KW_ONLY
    alpha: float = 0.0
    max_iter: int | None = None
    tol: float = 1e-5
    n_init: int = 1
    warm_start: bool = False
    n_threads: int | None = None
    random_state: RandomState = 0
    verbose: bool = False

    @classmethod
    def from_tables(
        cls,
        start: ArrayLike,
        transitions: ArrayLike,
        rates: ArrayLike,
        mixture_weights: ArrayLike | None = None,
        states: Sequence[Label] | None = None,
        columns: Sequence[str] | None = None,
    ) -> Self:
        """Build a model from its parameters, with ``warm_start=True``.

        Parameters
        ----------
        start, transitions, mixture_weights, states, columns
            As for `GaussianHMM.from_tables`.
        rates : array
            Shaped as `rates_` is. With one column, its axis may be left out.

        Returns
        -------
        PoissonHMM
        """
        weights, means = _mixtures(rates, "rates", mixture_weights)
        if not ((means >= 0) & (means <= LARGEST_COUNT)).all():
            raise ValueError("rates must be at least 0 and at most 2**53")
        tables = given_tables(start, transitions, Poissons(weights, means), states, columns)
        return cls(*weights.shape, warm_start=True).set_state(tables)

    @property
    def rates_(self) -> Floats:
        """The mean counts, of shape (L, D), or with mixtures (L, M, D)."""
        return _shown(self.state_.emissions.means)

    def check_state(self) -> None:
        expect(isinstance(self.state_.emissions, Poissons), "emissions")

    def _recipe(self) -> Recipe:
        size = checks.count(self.n_mixtures, "n_mixtures", 1, MOST_MIXTURES)
        return Recipe(partial(flat_poissons, size), size, True, checks.number(self.alpha, "alpha"))


def flat_gaussians(kind: str, size: int, means: Floats, variances: Floats) -> Gaussians:
    """Return one state whose `size` components all have these means and variances."""
    table = np.full_like(variances, variances.mean()) if kind == "spherical" else variances
    table = np.diag(table) if kind in ("full", "tied") else table
    repeated = [np.broadcast_to(each, (1, size, *each.shape)) for each in (means, table)]
    return Gaussians(np.full((1, size), 1 / size), repeated[0], kind, repeated[1])


def flat_poissons(size: int, means: Floats, variances: Floats) -> Poissons:
    """Return one state whose `size` components all have these means."""
    rates = np.tile(np.maximum(means, LEAST_RATE), (1, size, 1))
    return Poissons(np.full((1, size), 1 / size), rates)


def _shown(table: Floats) -> Floats:
    return read_only(table[:, 0] if table.shape[1] == 1 else table)


def _mixtures(values: ArrayLike, name: str, weights: ArrayLike | None) -> tuple[Floats, Floats]:
    """Return the weights of the components, and their means with all three axes."""
    means, n_axes = as_floats(values, name), 2 if weights is None else 3
    if means.ndim not in (n_axes - 1, n_axes) or not means.size:
        raise ValueError(
            f"{name} must have the shape (L, D), or with mixture_weights (L, M, D); "
            f"found {means.shape}"
        )
    if not (np.abs(means) <= LARGEST).all():
        raise ValueError(f"{name} must be finite, and within ±{LARGEST:g}")
    shape = len(means), 1 if weights is None else means.shape[1]
    shares = np.ones(shape) if weights is None else weights
    return given_distributions(shares, "mixture_weights", *shape), means.reshape(*shape, -1).copy()


def _covariances(
    given: Floats, kind: str | None, leading: tuple[int, ...], means: Floats
) -> tuple[str, Floats]:
    """Return the kind of some covariances, and their table for each component."""
    n, size, width = means.shape
    shapes = {
        "diagonal": (*leading, width),
        "full": (*leading, width, width),
        "spherical": leading,
        "tied": (width, width),
    }
    if kind is not None:
        shapes = {kind: shapes[checks.choice(kind, "covariance", COVARIANCES)]}
    if width == 1 and given.shape == (() if kind == "tied" else leading):
        given = given.reshape(next(iter(shapes.values())))
    tables = {}
    for name in (name for name, shape in shapes.items() if given.shape == shape):
        table = given if name == "tied" else given.reshape(n, size, *given.shape[len(leading) :])
        table = table[..., None] if name == "spherical" else table
        shape = means.shape + (width,) * (name in ("full", "tied"))
        tables[name] = np.broadcast_to(table, shape).copy()
    if not tables:
        wanted = ", ".join(f"{shape} if {name}" for name, shape in shapes.items())
        raise ValueError(f"covariances must have the shape {wanted}; found {given.shape}")
    sound = [name for name, table in tables.items() if are_covariances(table).all()]
    if not sound:
        name, table = next(iter(tables.items()))
        state = int(are_covariances(table).all(axis=1).argmin())
        wanted = "symmetric and positive definite" if table.ndim == 4 else "finite and above 0"
        which = "" if name == "tied" else f" of state {state}"
        raise ValueError(f"the covariances{which} must be {wanted}")
    if len(sound) > 1 and means.size > 1:
        raise ValueError(f"these covariances may be {' or '.join(sound)}; set `covariance` to say")
    table = tables[sound[0]]
    return sound[0], (table + table.swapaxes(2, 3)) / 2 if table.ndim == 4 else table
