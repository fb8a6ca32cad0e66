"""What the states of an HMM over numbers emit: mixtures of Gaussians, or of Poisson counts.

Arrays have an axis for the L states, one for the M components of each, and then any for the D
columns. src/series_records.hpp describes the forms that the kernel takes and returns.
"""

import contextlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from loglin_core._native import engine
from loglin_core.features.series import LARGEST, Names, SeriesEncoder, SeriesRows
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, Offsets, log
from loglin_core.support.stored import Record, StoredFields, array_field, expect

COVARIANCES = ("diagonal", "full", "spherical", "tied")
LEAST_VARIANCE = 1e-180  # so that a precision times a value stays finite
LEAST_RATE = 1e-12  # so that a count stays possible where training saw only zeros
LEAST_MASS = 1e-250  # a component with a smaller expected count keeps its parameters
# Of a correlation matrix. Nearer to singular, rounding would decide the likelihood.
LEAST_EIGENVALUE = 1e-10


class KernelTables(NamedTuple):
    """Emissions as the kernel reads them."""

    family: str
    log_weights: Floats
    offsets: Floats
    means: Floats
    factors: Floats


class Floors(NamedTuple):
    """What keeps a Gaussian from collapsing onto a few rows."""

    variances: Floats  # the least of each column
    eigenvalue: float  # the least of a correlation matrix


class Moments(NamedTuple):
    """Expected sums for each component, of the deviations from its present mean."""

    mass: Floats  # (L, M)
    observed: Floats  # (L, M, D): the mass of the rows that inform each column
    sums: Floats  # (L, M, D)
    squares: Floats  # (L, M, D), or (L, M, D, D) for full covariances

    @classmethod
    def of_kernel(cls, table: Floats, width: int, is_full: bool) -> Self:
        """Split the kernel's table."""
        observed, sums = table[..., 1 : 1 + width], table[..., 1 + width : 1 + 2 * width]
        squares = table[..., 1 + 2 * width :]
        if is_full:
            lower = squares.reshape(*sums.shape, width)
            squares = np.where(np.tri(width, dtype=bool), lower, lower.swapaxes(2, 3))
        return cls(table[..., 0], observed, sums, squares)

    def scatter(self, shift: Floats) -> Floats:
        """Return the sums of squares or products about the means plus `shift`."""
        if self.squares.ndim == 3:
            return self.squares - shift * (2 * self.sums - self.observed * shift)
        cross = outer(shift, self.sums - self.observed * shift / 2)
        return self.squares - (cross + cross.swapaxes(2, 3))


def outer(first: Floats, second: Floats) -> Floats:
    """Return the outer products along the last axis."""
    return first[..., :, None] * second[..., None, :]


def ratio(sums: Floats, mass: Floats, fallback: Floats | float) -> Floats:
    """Divide sums by their mass, and return `fallback` where there is next to none."""
    return np.where(mass > LEAST_MASS, sums / np.maximum(mass, LEAST_MASS), fallback)


@dataclass(frozen=True, eq=False)
class Emissions(StoredFields):
    """The mixture that each state emits from."""

    takes_counts: ClassVar[bool] = False
    weights: Floats  # (L, M)
    means: Floats  # (L, M, D)

    @property
    def width(self) -> int:
        """The number of columns."""
        return int(self.means.shape[2])

    @property
    def is_full(self) -> bool:
        """Whether the columns depend on each other within a component."""
        return False

    @cached_property
    def tables(self) -> KernelTables:
        """The form that the kernel reads."""
        family, *arrays = self._tables()
        return KernelTables(family, *map(np.ascontiguousarray, (log(self.weights), *arrays)))

    @property
    def variances(self) -> Floats:
        """Each component's variance in each column."""
        raise NotImplementedError

    @property
    def n_parameters(self) -> int:
        """The number of free parameters."""
        return self.weights.size - len(self.weights) + self.means.size

    def state_moments(self) -> tuple[Floats, Floats]:
        """Return each state's mean and variance in each column, over all its components."""
        weights = self.weights[..., None]
        means = (weights * self.means).sum(axis=1)
        return means, (weights * (self.variances + (self.means - means[:, None]) ** 2)).sum(axis=1)

    def scores(self, rows: SeriesRows, n_threads: int) -> Floats:
        """Return the log density of each row in each state."""
        checks.cells(len(rows.values) * len(self.means), "the scores of these sequences")
        return engine.score_series(self.tables, rows, n_threads)

    def updated(self, moments: Moments, floors: Floors) -> Self:
        """Return the M-step's estimate."""
        raise NotImplementedError

    def take(self, states: Offsets) -> Self:
        """Return the emissions of some states, in that order."""
        return replace(self, weights=self.weights[states], means=self.means[states])

    def draw(self, states: Offsets, components: Offsets, random: "np.random.Generator") -> Floats:
        """Draw a row from each of some components."""
        raise NotImplementedError

    def loglinear(self, columns: Names) -> tuple[SeriesEncoder, Floats]:
        """Return attributes, and their (L, M, attributes) weights, that give the same odds."""
        raise NotImplementedError

    def _tables(self) -> tuple[str, Floats, Floats, Floats]:
        raise NotImplementedError

    def _new_weights(self, moments: Moments) -> Floats:
        return ratio(moments.mass, moments.mass.sum(axis=1, keepdims=True), self.weights)

    @staticmethod
    def _checked_mixtures(record: Record) -> tuple[Floats, Floats]:
        weights = array_field(record, "weights", np.float64, None, None)
        means = array_field(record, "means", np.float64, *weights.shape, None)
        expect(means.size and (np.abs(means) <= 2 * LARGEST).all(), "means")
        expect((weights >= 0).all() and np.allclose(weights.sum(axis=1), 1), "mixture weights")
        return weights, means


@dataclass(frozen=True, eq=False)
class Gaussians(Emissions, kind="gaussians"):
    """Gaussian components. Spherical and tied covariances are written out for each."""

    covariance: str
    covariances: Floats  # (L, M, D), or if they are full or tied (L, M, D, D)

    @property
    def is_full(self) -> bool:
        return self.covariance in ("full", "tied")

    @property
    def variances(self) -> Floats:
        return self.covariances.diagonal(0, 2, 3) if self.is_full else self.covariances

    @property
    def n_parameters(self) -> int:
        n, pairs = self.weights.size, self.width * (self.width + 1) // 2
        sizes = {"diagonal": n * self.width, "full": n * pairs, "spherical": n, "tied": pairs}
        return super().n_parameters + sizes[self.covariance]

    def _tables(self) -> tuple[str, Floats, Floats, Floats]:
        if not self.is_full:
            variances = self.covariances
            return "diagonal", -np.log(2 * np.pi * variances) / 2, self.means, 0.5 / variances
        # On the correlations, the columns' units cannot affect the pivoting.
        deviations = np.sqrt(self.variances)
        roots = np.linalg.cholesky(self.covariances / outer(deviations, deviations))
        factors = np.tril(np.linalg.inv(roots)) / deviations[..., None, :]
        offsets = np.log(factors.diagonal(0, 2, 3)) - np.log(2 * np.pi) / 2
        return "full", offsets, self.means, factors

    def updated(self, moments: Moments, floors: Floors) -> Self:
        shift = ratio(moments.sums, moments.observed, 0)
        scatter, mass, old = moments.scatter(shift), moments.observed, self.covariances
        # Where a mean has moved far, less scatter than this is lost in rounding.
        rounding, least = 1e-14 * mass * shift**2, floors.variances
        if self.covariance in ("spherical", "tied"):
            axes = (0, 1) if self.is_full else (2,)
            scatter, mass, rounding = (
                a.sum(axes, keepdims=True) for a in (scatter, mass, rounding)
            )
            old, least = (old[:1, :1], least) if self.is_full else (old, least.min(keepdims=True))
        floors = floors._replace(variances=np.maximum(least, ratio(rounding, mass, 0)))
        if self.is_full:
            covariances = floored(ratio(scatter, mass[..., None], old), floors, old)
        else:
            covariances = np.maximum(ratio(scatter, mass, old), floors.variances)
        covariances = np.broadcast_to(covariances, self.covariances.shape).copy()
        weights, means = self._new_weights(moments), self.means + shift
        return type(self)(weights, means, self.covariance, covariances)

    def take(self, states: Offsets) -> Self:
        return replace(super().take(states), covariances=self.covariances[states])

    def draw(self, states: Offsets, components: Offsets, random: "np.random.Generator") -> Floats:
        noise = random.standard_normal((len(states), self.width))
        if not self.is_full:
            noise *= np.sqrt(self.covariances)[states, components]
        else:
            roots = np.linalg.cholesky(self.covariances).reshape(-1, self.width, self.width)
            numbers = states * self.weights.shape[1] + components
            for k in np.unique(numbers):
                noise[numbers == k] = noise[numbers == k] @ roots[k].T
        return self.means[states, components] + noise

    def loglinear(self, columns: Names) -> tuple[SeriesEncoder, Floats]:
        family, log_weights, offsets, _, factors = self.tables
        centres = self.means.mean(axis=(0, 1))
        scales = np.sqrt(self.variances.mean(axis=(0, 1)) + self.means.var(axis=(0, 1)))
        means, bias = (self.means - centres) / scales, log_weights[..., None]
        if self.is_full:
            precisions = (factors * scales).swapaxes(2, 3) @ (factors * scales)
            slopes = (precisions @ means[..., None])[..., 0]
            bias = bias + (offsets - means * slopes / 2).sum(axis=2, keepdims=True)
            first, second = np.tril_indices(self.width)
            parts = [slopes, -precisions[..., first, second] / (1 + (first == second))]
        else:
            halves = factors * scales**2
            parts = [2 * halves * means, offsets - halves * means**2, -halves]
        return SeriesEncoder(family, columns, centres, scales), np.concatenate([bias, *parts], 2)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        weights, means = cls._checked_mixtures(record)
        kind = checks.choice(record["covariance"], "covariance", COVARIANCES)
        shape = means.shape + means.shape[2:] * (kind in ("full", "tied"))
        covariances = array_field(record, "covariances", np.float64, *shape)
        expect(are_covariances(covariances).all(), "covariances")
        return cls(weights, means, kind, covariances)


@dataclass(frozen=True, eq=False)
class Poissons(Emissions, kind="poissons"):
    """Components whose columns are independent Poisson counts. The means are their rates."""

    takes_counts = True

    @property
    def variances(self) -> Floats:
        return self.means

    def _tables(self) -> tuple[str, Floats, Floats, Floats]:
        return "poisson", -self.means, self.means, log(self.means)

    def updated(self, moments: Moments, floors: Floors) -> Self:
        rates = self.means + ratio(moments.sums, moments.observed, 0)
        rates = np.maximum(rates, LEAST_RATE * (self.means > 0))  # a given rate of 0 stays
        return type(self)(self._new_weights(moments), rates)

    def draw(self, states: Offsets, components: Offsets, random: "np.random.Generator") -> Floats:
        return np.asarray(random.poisson(self.means[states, components]), np.float64)

    def loglinear(self, columns: Names) -> tuple[SeriesEncoder, Floats]:
        encoder = SeriesEncoder("poisson", columns, np.zeros(self.width), np.ones(self.width))
        log_rates = np.log(np.maximum(self.means, 1e-300))
        return encoder, np.concatenate([log(self.weights)[..., None], log_rates, -self.means], 2)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        weights, rates = cls._checked_mixtures(record)
        expect((rates >= 0).all(), "rates")
        return cls(weights, rates)


def floored(matrices: Floats, floors: Floors, old: Floats) -> Floats:
    """Raise the eigenvalues of some sample covariances to the floors.

    Those move with the variances, so where the `old` matrix is the likelier, it is kept. EM's
    objective then never rises.
    """
    least = np.maximum(floors.variances, floors.eigenvalue * matrices.diagonal(0, 2, 3))
    units = outer(np.sqrt(least), np.sqrt(least))
    scaled = matrices / units
    with contextlib.suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(scaled - np.eye(least.shape[2]))
        return matrices
    values, vectors = np.linalg.eigh(scaled)
    added = (vectors * np.maximum(1 - values, 0)[..., None, :]) @ vectors.swapaxes(2, 3)
    raised = matrices + (added + added.swapaxes(2, 3)) / 2 * units

    def loss(covariances: Floats) -> Floats:
        variances = covariances.diagonal(0, 2, 3)
        scales = outer(np.sqrt(variances), np.sqrt(variances))
        with np.errstate(over="ignore", invalid="ignore"):
            fit = np.linalg.solve(covariances / scales, matrices / scales).trace(0, 2, 3)
        return np.asarray(
            np.linalg.slogdet(covariances / scales)[1] + np.log(variances).sum(2) + fit
        )

    keeps = (values[..., 0] < 1) & (loss(old) < loss(raised))
    return np.where(keeps[..., None, None], old, raised)


def are_covariances(covariances: Floats) -> Flags:
    """Tell, for each component, whether it has positive variances or a positive definite matrix."""
    variances = covariances if covariances.ndim == 3 else covariances.diagonal(0, 2, 3)
    in_range = (variances >= LEAST_VARIANCE / 2) & (variances <= 8 * LARGEST**2)
    sound = np.asarray(in_range.all(axis=2))
    if covariances.ndim == 4:
        sound &= (np.abs(covariances) <= 8 * LARGEST**2).all(axis=(2, 3))
        deviations = np.sqrt(variances[sound])
        with np.errstate(over="ignore"):
            correlations = (covariances[sound] / outer(deviations, deviations)).clip(-2, 2)
        is_symmetric = np.abs(correlations - correlations.swapaxes(1, 2)).max(axis=(1, 2)) < 1e-6
        sound[sound.copy()] = is_symmetric & (np.linalg.eigvalsh(correlations)[:, 0] > 1e-13)
    return np.asarray(sound)
