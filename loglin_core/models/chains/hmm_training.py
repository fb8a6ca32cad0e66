"""An HMM's tables, and how counting and Baum-Welch arrive at them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from loglin_core.features.symbols import SymbolEncoder
from loglin_core.models.chains.generative import JointScores, condition_totals
from loglin_core.models.chains.hmm_data import Expectation, Sequences
from loglin_core.models.unknown_words import UnknownWords
from loglin_core.solvers.em import Steps
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, log
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field

Tables = tuple[Floats, Floats]  # probabilities, and the counts that they come from


@dataclass(frozen=True, eq=False)
class HMMTables(StoredFields, kind="hmm-tables"):
    """A row of p(symbol | state) for each symbol, then a transition block of probabilities."""

    encoder: SymbolEncoder
    states: list[Any]
    probabilities: Floats
    counts: Floats | None
    ends: bool  # without an end decision, the block's last row is all 1

    @cached_property
    def scores(self) -> JointScores:
        """The logarithms."""
        return JointScores(self.encoder, log(self.probabilities), self.ends, local=True)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        n = len(set(field(record, "states", list)))
        expect(0 < n == len(record["states"]), "states")
        shape = len(field(record, "encoder", SymbolEncoder)) + n + 2, n
        table = array_field(record, "probabilities", np.float64, *shape)
        expect(((table >= 0) & (table <= 1 + 1e-6)).all(), "probabilities")
        if record["counts"] is not None:
            array_field(record, "counts", np.float64, *shape)
        field(record, "ends", bool)
        return cls(**record)


def normalized(counts: Floats, ends: bool, fallback: Floats | None = None) -> Floats:
    """Turn counts into probabilities. A condition that has none is `fallback`'s, or uniform."""
    n = counts.shape[1]
    emitted, left = condition_totals(counts, ends)
    if not (emitted.all() and left.all()):
        unused = np.vstack([np.tile(emitted == 0, (len(counts) - n - 2, 1)), left == 0])
        return normalized(counts + unused * (1 if fallback is None else fallback), ends)
    table = np.empty(counts.shape)
    np.divide(counts[: -n - 2], emitted, out=table[: -n - 2])
    table[-n - 2 :] = counts[-n - 2 :] / left
    if not ends:
        table[-1] = 1
    return table


class BaumWelch(Steps[Tables]):
    """The steps of EM. The prior adds fixed pseudo-counts, so the objective never rises.

    The transitions that are impossible in the tables that the user has `given` are not smoothed.
    """

    def __init__(
        self,
        data: Sequences,
        alpha: float,
        earlier: HMMTables | None,
        given: HMMTables | None,
        n_threads: Any,
    ) -> None:
        self._data, self._alpha = data, alpha
        self.ends = earlier.ends if earlier else True
        self.encoder = earlier.encoder.copy() if earlier else SymbolEncoder()
        self.encoder.grow(data.symbols)
        self._totals, n = data.totals(self.encoder), len(data.states)
        self._unknown, self._prior = None, None
        if alpha:
            labelled = data.known_counts(self.encoder)[: -n - 2] if data.labelled.any() else None
            self._unknown = UnknownWords(self.encoder, self._totals, labelled)
        checks.cells(len(self.encoder) * n, "the emission table")
        self._known = data.known_counts(self.encoder)
        if self._unknown is not None:
            emissions = self._unknown.prior(self._known[: -n - 2], alpha)
            moves = np.full((n + 2, n), alpha)
            if given is not None and given.states == data.states:
                moves *= given.probabilities[-n - 2 :] > 0
            self._prior = np.vstack([emissions, moves])
        self._warm = None if earlier is None else self._carried(earlier)
        self._expectation = data.expectations(self.encoder, n_threads)

    def counted(self) -> Tables:
        """Return the tables of the labels that are known."""
        return self._maximize(self._known)

    def start(self, random: "np.random.Generator", attempt: int) -> Tables:
        n = len(self._data.states)
        if self._warm is not None and attempt == 0:
            return self._warm, self._known
        # Every state starts near the overall frequencies; the noise lets them part.
        guess = random.gamma(4, 0.25, self._known.shape)
        guess[: len(self._totals)] *= self._totals[:, None] / n
        guess[len(self._totals) : -n - 2] = 0
        guess[-1] *= n / max(self._data.mean_length, 1)
        guess[-n - 2 :] *= self._totals.sum() / n**2
        # Where a state has labelled tokens, they say much more than the guess.
        guided = self._known[: -n - 2].any(axis=0)
        if guided.any():
            share = 0.01 * self._known[: -n - 2].sum() / self._totals.sum()
            guess[: -n - 2] *= np.where(guided, share, 1)
            guess[-n - 2 :] *= share * (1 if guided.all() else 100)
        if self._warm is not None:
            guess *= self._warm > 0  # zeros are the model's structure, which a restart keeps
        return self._maximize(self._known + guess)[0], self._known

    def step(self, tables: Tables) -> tuple[float, Tables]:
        scores = log(tables[0])
        value, counts = self._expectation.sum(Expectation.counts, scores)
        return self._with_prior(value, scores), self._maximize(counts)

    def value(self, tables: Tables) -> float:
        scores = log(tables[0])
        return self._with_prior(self._expectation.sum(Expectation.value, scores), scores)

    def finished(self, tables: Tables) -> HMMTables:
        """Return the model. What EM found about rare words is passed on to unseen ones.

        That only moves probability among the classes, so the data's likelihood stays as it is.
        """
        table, counts = tables[0].copy(), tables[1]
        if self._unknown is not None and counts is not self._known:
            classes = self._unknown.classes[~counts[self._unknown.classes].any(axis=1)]
            better = self._unknown.prior(counts[: len(self.encoder)], self._alpha)[classes]
            if len(classes):
                table[classes] = better * table[classes].sum(axis=0) / better.sum(axis=0)
        return HMMTables(self.encoder, self._data.states, table, counts, self.ends)

    def _maximize(self, counts: Floats) -> Tables:
        smoothed = counts if self._prior is None else counts + self._prior
        return normalized(smoothed, self.ends, self._warm), counts

    def _with_prior(self, value: float, scores: Floats) -> float:
        if value == np.inf:
            self._expectation.sum(Expectation.refuse_impossible, scores)
        if self._prior is None:
            return value
        n = scores.shape[1] + 2
        emitted = np.einsum("ij,ij", self._prior[:-n], scores[:-n])
        smoothed = self._prior[-n:] > 0
        return value - float(emitted + self._prior[-n:][smoothed] @ scores[-n:][smoothed])

    def _carried(self, earlier: HMMTables) -> Floats:
        """Return the earlier tables, with a little room made for new symbols and states."""
        old, n, size = earlier.probabilities, len(earlier.states), len(earlier.encoder)
        if old.shape == self._known.shape and self._prior is None:
            return old
        table = np.full(self._known.shape, 1e-2 / len(self._data.states))
        table[: len(self.encoder)] = 1e-2 / len(self.encoder)
        table[:size, :n], table[-2:, :n] = old[:size], old[-2:]
        table[len(self.encoder) : len(self.encoder) + n, :n] = old[size:-2]
        # Under a prior, a probability of 0 would make the objective infinite.
        if self._prior is not None:
            least = np.full(table.shape, 1e-12)
            least[len(self.encoder) :] *= self._prior[len(self.encoder) :] > 0
            table = np.maximum(table, least)
        return normalized(table, self.ends)
