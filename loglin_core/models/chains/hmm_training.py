"""An HMM's fitted state, and how counting and Baum-Welch estimate it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from loglin_core._native import engine
from loglin_core.features.symbols import SymbolEncoder
from loglin_core.models.chains.generative import JointScores, decision_totals, split_table
from loglin_core.models.chains.hmm_data import EStep, HMMData
from loglin_core.models.unknown_words import UnknownWords
from loglin_core.solvers.em import Steps
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, log
from loglin_core.support.stored import Record, StoredWithScores, array_field, expect, field
from loglin_core.support.types import Label


@dataclass(frozen=True, eq=False)
class HMMTables(StoredWithScores, kind="hmm-tables"):
    """Tables of probabilities and counts, laid out as `generative.py` describes."""

    encoder: SymbolEncoder
    states: list[Label]
    probabilities: Floats
    counts: Floats | None
    ends: bool  # without an end decision, the last row of probabilities is all 1

    @cached_property
    def score_table(self) -> Floats:
        return log(self.probabilities)

    @cached_property
    def joint_scores(self) -> JointScores:
        """The log probabilities."""
        return JointScores(self.encoder, self.states, self.score_table, self.ends, True)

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
        return cls(**cls.fields_in(record)).with_scores_in(record, *shape)


def normalized(counts: Floats, ends: bool, fallback: Floats | None = None) -> Floats:
    """Turn counts into probabilities. A decision with no counts is `fallback`'s, or uniform."""
    (emissions, transitions), (emitted, left) = split_table(counts), decision_totals(counts, ends)
    if not (emitted.all() and left.all()):
        unused = np.vstack([np.tile(emitted == 0, (len(emissions), 1)), left == 0])
        return normalized(counts + unused * (1 if fallback is None else fallback), ends)
    table = np.empty(counts.shape)
    np.divide(emissions, emitted, out=table[: len(emissions)])
    table[len(emissions) :] = transitions / left
    if not ends:
        table[-1] = 1
    return table


class Estimate(NamedTuple):
    """Probabilities, and the counts that they come from."""

    probabilities: Floats
    counts: Floats


class BaumWelch(Steps[Estimate]):
    """The steps of EM. The prior adds fixed pseudo-counts, so the objective never rises.

    EM starts from the `earlier` tables, if there are any. Transitions that are impossible in the
    tables that the user has `given` are not smoothed.
    """

    def __init__(
        self,
        data: HMMData,
        alpha: float,
        earlier: HMMTables | None,
        given: HMMTables | None,
        n_threads: int | None,
    ) -> None:
        self._data, self._alpha, self._ends = data, alpha, earlier.ends if earlier else True
        self._encoder = encoder = earlier.encoder.copy() if earlier else SymbolEncoder()
        encoder.grow(data.symbols)
        self._totals, n = data.symbol_counts(encoder), len(data.states)
        self._unknown, self._prior = None, None
        if alpha:  # this adds the classes of unknown words to the encoder
            words = split_table(data.labelled_counts(encoder))[0] if data.n_labelled.any() else None
            self._unknown = UnknownWords(encoder, self._totals, words)
        checks.cells(len(encoder) * n, "the emission table")
        self._labelled = data.labelled_counts(encoder)
        if self._unknown is not None:
            emissions = self._unknown.prior(split_table(self._labelled)[0], alpha)
            transitions = np.full((n + 2, n), alpha)
            if given is not None and given.states == data.states:
                transitions *= split_table(given.probabilities)[1] > 0
            self._prior = np.vstack([emissions, transitions])
        self._warm = None if earlier is None else self._extended(earlier)
        self._e_steps = data.e_steps(encoder, n_threads)

    def counted(self) -> Estimate:
        """Return the estimate from the known labels alone."""
        return self._m_step(self._labelled)

    def start(self, random: "np.random.Generator", attempt: int) -> Estimate:
        if self._warm is not None and attempt == 0:
            return Estimate(self._warm, self._labelled)
        # Every state starts near the overall frequencies; the noise breaks their symmetry.
        guess, totals = random.gamma(4, 0.25, self._labelled.shape), self._totals
        (emissions, transitions), n = split_table(guess), guess.shape[1]
        emissions[: len(totals)] *= totals[:, None] / n
        emissions[len(totals) :] = 0  # the classes of unknown words
        transitions[-1] *= n / max(self._data.mean_length, 1)
        transitions *= totals.sum() / n**2
        # Where a state has labelled tokens, they say much more than the guess.
        labelled = split_table(self._labelled)[0]
        if (has_labels := labelled.any(axis=0)).any():
            share = 0.01 * labelled.sum() / totals.sum()
            emissions *= np.where(has_labels, share, 1)
            transitions *= share * (1 if has_labels.all() else 100)
        if self._warm is not None:
            guess *= self._warm > 0  # zeros are the model's structure, which a restart keeps
        return Estimate(self._m_step(self._labelled + guess).probabilities, self._labelled)

    def step(self, tables: Estimate) -> tuple[float, Estimate]:
        scores = engine.take_logs(tables.probabilities, 1)
        loss, counts = self._e_steps.sum(EStep.loss_and_counts, scores)
        return self._with_prior(loss, scores), self._m_step(counts)

    def value(self, tables: Estimate) -> float:
        scores = engine.take_logs(tables.probabilities, 1)
        return self._with_prior(self._e_steps.sum(EStep.loss, scores), scores)

    def state(self, estimate: Estimate) -> HMMTables:
        """Return the fitted state. What EM found about rare words is passed on to unseen ones.

        That only moves probability among the classes, so the data's likelihood stays as it is.
        """
        table, counts = estimate.probabilities.copy(), estimate.counts
        if self._unknown is not None and counts is not self._labelled:
            classes = self._unknown.classes[~counts[self._unknown.classes].any(axis=1)]
            better = self._unknown.prior(split_table(counts)[0], self._alpha)[classes]
            if len(classes):
                table[classes] = better * table[classes].sum(axis=0) / better.sum(axis=0)
        return HMMTables(self._encoder, self._data.states, table, counts, self._ends)

    def _m_step(self, counts: Floats) -> Estimate:
        smoothed = counts if self._prior is None else counts + self._prior
        return Estimate(normalized(smoothed, self._ends, self._warm), counts)

    def _with_prior(self, loss: float, scores: Floats) -> float:
        if loss == np.inf:
            self._e_steps.sum(EStep.refuse_impossible, scores)
        if self._prior is None:
            return loss
        emissions, transitions = split_table(scores)
        emission_prior, transition_prior = split_table(self._prior)
        smoothed = transition_prior > 0  # elsewhere a score may be -inf
        log_prior = transition_prior[smoothed] @ transitions[smoothed]
        return loss - float(np.einsum("ij,ij", emission_prior, emissions) + log_prior)

    def _extended(self, earlier: HMMTables) -> Floats:
        """Return the earlier probabilities, with a little mass for new symbols and states."""
        if earlier.probabilities.shape == self._labelled.shape and self._prior is None:
            return earlier.probabilities
        table, n = np.empty(self._labelled.shape), len(earlier.states)
        emissions, transitions = split_table(table)
        old_emissions, old_transitions = split_table(earlier.probabilities)
        emissions[:], transitions[:] = 1e-2 / len(emissions), 1e-2 / len(self._data.states)
        emissions[: len(old_emissions), :n] = old_emissions
        transitions[:n, :n], transitions[-2:, :n] = old_transitions[:n], old_transitions[-2:]
        if self._prior is not None:  # under which a probability of 0 makes the objective infinite
            np.maximum(emissions, 1e-12, out=emissions)
            np.maximum(transitions, 1e-12 * (split_table(self._prior)[1] > 0), out=transitions)
        return normalized(table, self._ends)
