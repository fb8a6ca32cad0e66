"""Objectives that the compiled problems compute."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from loglin_core._native import training
from loglin_core.features.centring import Centres
from loglin_core.features.corpus import Corpus
from loglin_core.features.labels import LabelSets
from loglin_core.features.pairs import Pairs
from loglin_core.solvers.objective import Objective
from loglin_core.support.arrays import Flags, Floats, Offsets


@dataclass(frozen=True)
class Task:
    """Training examples for a compiled problem; src/records.hpp describes each field.

    With `trees` it is a grammar, with `constraints` a chain, and otherwise a choice.
    """

    corpus: Corpus
    pairs: Pairs
    weights: Floats
    gold: LabelSets | None = None
    starts: Offsets | None = None
    offsets: Floats | None = None
    constraints: Floats | None = None
    normalization: str = "global"
    intercept: bool = False
    targets: Floats | None = None
    any_of: Flags | None = None
    trees: tuple[Any, ...] | None = None  # the rest of a TreeTask
    centres: Centres = field(default_factory=dict)


class Profile(NamedTuple):
    """Totals over some examples."""

    n_examples: int
    weight: float
    work: int
    hidden: int  # 0 if every label is known
    valued: int  # 0 if every value is 1


class Summed(Objective):
    """A weighted negative log-likelihood with its penalties, wherever the examples are."""

    def __init__(
        self, pairs: Pairs, intercept: bool, centres: Centres, l1: float, l2: float, n_threads: Any
    ) -> None:
        super().__init__(pairs.size, l1, l2, intercept * pairs.n_labels, n_threads)
        self._pairs, self._centres = pairs, centres

    def loss_and_gradient(self, w: Floats) -> tuple[float, Floats]:  # noqa: D102
        w = self._checked(w, "w")
        value, gradient = self._sum(w, 1, -1)
        return value - self._penalty(w), gradient

    def _describe(self, profile: Profile) -> None:
        self._profile, self._work, self._convex = profile, profile.work, not profile.hidden

    def _sum(
        self,
        w: Floats,
        expected: float,
        observed: float,
        values: str = "signed",
        bounds: Floats | None = None,
    ) -> tuple[float, Floats]:
        """With `bounds`, give sums for each level of the examples' masses, end to end."""
        raise NotImplementedError

    def _outward(self, w: Floats, direction: int = 1) -> Floats:
        # w . (x - centre) + b = w . x + (b - w . centre)
        moved = w.copy() if self._centres else w
        for attribute, centre in self._centres.items():
            row = self._pairs.table(w, attribute, attribute + 1)[0]
            moved[self._n_penalized :] -= direction * centre * row
        return moved

    def _scales(self) -> Floats:
        # The inverse square root of the Hessian's diagonal over-corrects, because frequent
        # attributes are also the most correlated; the fourth root of their count does better. The
        # size of an attribute's values is corrected in full, by the second factor.
        zero, profile = np.zeros(self.n_weights), self._profile
        squares = self._sum(zero, 0.05, 0.05, "squared")[1]
        ridge = 2 * self.l2 + 0.02 * profile.weight / profile.n_examples
        curvature = ridge + squares
        if profile.valued:
            sizes = squares / np.maximum(self._sum(zero, 0.05, 0.05, "absolute")[1], 1e-300)
            return np.asarray(curvature**-0.25 * (ridge + 0.1 * sizes**2) ** -0.25)
        return np.asarray(1 / np.sqrt(np.sqrt(curvature)))


class Likelihood(Summed):
    """That of a Task in this process."""

    def __init__(self, task: Task, l1: float, l2: float, n_threads: int | None) -> None:
        super().__init__(task.pairs, task.intercept, task.centres, l1, l2, n_threads)
        self._task = task
        self._compiled = native = training.Likelihood(task, self.l1, self.l2)
        valued = task.corpus.values is not None or len(task.corpus.dense_ids) > 0
        totals = len(task.weights), float(task.weights.sum()), native.work
        self._describe(Profile(*totals, not native.fully_observed, valued))

    def __reduce__(self) -> tuple[Any, ...]:
        return Likelihood, (self._task, self.l1, self.l2, self.n_threads)

    @property
    def _native(self) -> training.Likelihood:
        if self._lock.abandoned:  # the process forked while another thread was using the buffers
            self._compiled = training.Likelihood(self._task, self.l1, self.l2)
            self._lock.abandoned = False
        return self._compiled

    def _sum(
        self,
        w: Floats,
        expected: float,
        observed: float,
        values: str = "signed",
        bounds: Floats | None = None,
    ) -> tuple[float, Floats]:
        with self._lock:
            return self._native.sum(w, expected, observed, values, bounds, self.n_threads)

    def _evaluate(self, w: Floats) -> tuple[float, Floats]:
        gradient = np.empty(self.n_weights)
        with self._lock:
            return self._native.evaluate(w, gradient, self.n_threads), gradient

    def _use_single(self, wanted: bool) -> bool:
        return self._native.use_single(wanted)

    def _value(self, w: Floats) -> float:
        with self._lock:
            return self._native.evaluate(w, None, self.n_threads)

    def _hessian_vector(self, w: Floats, v: Floats) -> Floats:
        with self._lock:
            return self._native.hessian_vector(w, v, self.n_threads)

    def _hessian(self, w: Floats) -> Floats:
        with self._lock:
            direct = self._native.hessian(w, self.n_threads)
        return super()._hessian(w) if direct is None else direct

    def _hessian_passes(self) -> float:
        task = self._task
        if task.starts is not None or task.pairs.offsets is not None:
            return super()._hessian_passes()
        # Each value of a row adds that row once more for each label; dense rows do so from cache.
        row = len(task.corpus.ids) / task.corpus.n_rows / 2 + len(task.corpus.dense_ids) / 4
        return 1 + (row + 1) * task.pairs.n_labels

    def _suits_batches(self) -> bool:
        """Tell short rows of two classes, whose passes cost a seventh of visiting each alone."""
        task, n = self._task, self._task.corpus.n_rows
        short = len(task.corpus.ids) + n * len(task.corpus.dense_ids) <= 16 * n
        return task.starts is None and task.pairs.n_labels == 1 and short and self.n_weights < n

    def _solver(self, method: str, w: Floats, seed: int, seen: float) -> training.Solver:
        scales = self._scales() if method == "owlqn" else None
        return training.Solver(method, self._native, w, scales, seed, seen)
