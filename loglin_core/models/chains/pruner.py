"""The first stage of a second-order tagger with many labels: a classifier that prunes them.

It scores each token from its attributes alone, and where labels have parts, through those alone.
The chain's scores add to the classifier's. Without that, a rare label would be a candidate mostly
where it is right, and the chain would learn to choose it whenever it is one.

A classifier is too sure of its own training data, so it would leave the chain nothing to learn.
Hence two are trained, each on half of the tokens, and each prunes the other's half. Their mean then
serves for prediction. The cascade follows Müller, Schmid and Schütze (2013), who train its stages
together.
"""

from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np

from loglin_core._native import engine
from loglin_core.features.corpus import Corpus
from loglin_core.features.index import FeatureIndex, PairCounts
from loglin_core.features.labels import ANY, LabelSets
from loglin_core.models.blocks import Block
from loglin_core.models.linear import new_scorer
from loglin_core.models.narrow import Narrow
from loglin_core.models.training import LinearState
from loglin_core.problems import ChoiceProblem, FeatureBlock, SecondOrderProblem
from loglin_core.sharding.shards import Shards
from loglin_core.solvers import columns
from loglin_core.solvers.monitor import Monitor
from loglin_core.solvers.run import Run, Solution
from loglin_core.solvers.sharded import likelihood_of
from loglin_core.structures.chain_batch import ChainBatch
from loglin_core.structures.second_order import Pruning
from loglin_core.support.arrays import Floats, Offsets, SparseCounts, starts_of
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field

EPOCHS, L2 = 2, 0.3
TRAINING_BEAM = 3.0  # a wider one trains more slowly, to no gain in accuracy
STRETCHES = 16  # the two halves take turns by long stretches, so that few documents lie in both


@dataclass(frozen=True, eq=False)
class Pruner(StoredFields, kind="pruner"):
    """Weights for pairs of an attribute and a label or part, and an intercept for each label."""

    index: FeatureIndex
    weights: Floats | Narrow
    intercepts: Floats

    def pruning(self, label_parts: FeatureIndex | None) -> Pruning:
        """Arrange the weights for the kernel."""
        return Pruning(new_scorer(self.index, self.weights, label_parts), self.intercepts)

    def renumbered(
        self, n: int, places: Offsets, n_columns: int, labels: Offsets, n_labels: int
    ) -> Self:
        """Make room for n attributes and for more columns and labels, given the places of ours."""
        rows, old = np.divmod(self.index.keys(), self.index.n_labels)
        weights = SparseCounts.of(rows * n_columns + places[old], np.asarray(self.weights))
        intercepts = np.full(n_labels, self.intercepts.min())
        intercepts[labels] = self.intercepts
        return type(self)(
            FeatureIndex.of_keys(weights.keys, n, n_columns), weights.sums, intercepts
        )

    @classmethod
    def from_record(cls, record: Record) -> Self:
        index = field(record, "index", FeatureIndex)
        if not isinstance(weights := record["weights"], Narrow):
            weights = array_field(record, "weights", np.float64, index.size)
            expect(-1e150 <= weights.min(initial=0) <= weights.max(initial=0) <= 1e150, "weights")
        intercepts = array_field(record, "intercepts", np.float64, None)
        expect(len(weights) == index.size and (np.abs(intercepts) <= 1e150).all(), "weights")
        return cls(index, weights, intercepts)


class Cascade(NamedTuple):
    """Prunes the labels of the shards' problems, and trains the pruner as it does so."""

    problems: Shards[SecondOrderProblem]
    label_parts: FeatureIndex | None
    n_threads: int | None
    seed: int

    def from_scratch(self) -> tuple[Pruner, Shards[SecondOrderProblem]]:
        """Return a new pruner, and the problems with their candidates."""
        halves = self.problems.map(_in_halves)
        index = self._observed(halves)
        both = self._train(
            halves,
            Pruner(
                index, np.zeros(index.size), np.zeros(self.problems.first(attrgetter("n_labels")))
            ),
            "dual",
            EPOCHS,
        )
        n, n_columns = index.n_attributes // 2, index.n_labels
        mean = SparseCounts.of(index.keys() % (n * n_columns), np.asarray(both.weights) / 2)
        pruner = Pruner(FeatureIndex.of_keys(mean.keys, n, n_columns), mean.sums, both.intercepts)
        return pruner, self._pruned(both, crosses=True)

    def going_on(self, earlier: Pruner, seen: float) -> tuple[Pruner, Shards[SecondOrderProblem]]:
        """Prune a batch that `earlier` has not seen, and then train that on it."""
        keys = self._observed(self.problems).keys()
        start = SparseCounts(keys, np.zeros(len(keys))) + SparseCounts(
            earlier.index.keys(), np.asarray(earlier.weights)
        )
        index = FeatureIndex.of_keys(start.keys, earlier.index.n_attributes, earlier.index.n_labels)
        pruner = self._train(
            self.problems, Pruner(index, start.sums, earlier.intercepts), "sgd", EPOCHS, seen
        )
        return pruner, self._pruned(earlier, crosses=False)

    def _observed(self, problems: Shards[SecondOrderProblem]) -> FeatureIndex:
        counts = problems.sum(_count_pairs, self.label_parts, problems.threads(self.n_threads))
        return FeatureIndex.choose(
            "observed", 1, counts, counts.index.n_attributes, counts.index.n_labels
        )

    def _train(
        self,
        problems: Shards[SecondOrderProblem],
        start: Pruner,
        solver: str,
        n_epochs: int,
        seen: float = 0.0,
    ) -> Pruner:
        # So few epochs need values of ordinary size. The penalty is then on the scaled weights.
        scales = None
        if problems.reduce(max, columns.largest_value) > columns.ORDINARY:
            moments = problems.sum(columns.moments)
            scales = np.sqrt(np.maximum(moments.squares / np.maximum(moments.present, 1e-300), 1))
        choices = problems.map(_choices, start.index, self.label_parts, scales)
        l2 = L2 * problems.first(_usual_weight)
        objective = likelihood_of(choices, 0, l2, self.n_threads)
        factors = 1.0 if scales is None else np.repeat(scales, start.index.counts())
        weights = np.append(np.asarray(start.weights) * factors, start.intercepts)
        run = Run(objective, Monitor(1e-4, n_epochs), self.seed, seen, is_rough=True)
        weights, intercepts = np.split(
            run.solve(solver, Solution(weights)).weights, [start.index.size]
        )
        return Pruner(start.index, weights / factors, intercepts)

    def _pruned(self, pruner: Pruner, crosses: bool) -> Shards[SecondOrderProblem]:
        n_threads = self.problems.threads(self.n_threads)
        return self.problems.map(_with_candidates, pruner, self.label_parts, crosses, n_threads)


def _with_candidates(
    problem: SecondOrderProblem,
    pruner: Pruner,
    label_parts: FeatureIndex | None,
    crosses: bool,
    n_threads: int,
) -> SecondOrderProblem:
    """Prune a problem's labels. With `crosses`, each half is read as if it were the other."""
    assert problem.starts is not None
    pruning = pruner.pruning(label_parts)._replace(beam=TRAINING_BEAM)
    corpus = _in_halves(problem, first=1).corpus if crosses else problem.corpus
    chains = ChainBatch(
        problem.starts, problem.constraints, n_threads, None, pruning.scorer, corpus
    )
    return replace(problem, candidates=engine.select_candidates(chains, pruning, problem.gold))


def without_certain_rows(
    state: LinearState, problems: Shards[SecondOrderProblem]
) -> tuple[LinearState, Shards[SecondOrderProblem]]:
    """Drop the attributes of tokens with one candidate, and the weights that only those use.

    Most tokens have one. They do not change the loss, so those weights are 0 at the optimum.
    """
    problems, index = problems.map(_uncertain_rows), state.blocks["attributes"].index
    is_kept = np.repeat(problems.sum(_uses) > 0, index.counts())
    index = FeatureIndex.of_keys(index.keys()[is_kept], index.n_attributes, index.n_labels)
    weights = np.append(state.weights_of("attributes")[is_kept], state.weights[len(is_kept) :])
    state = replace(state, blocks=state.blocks | {"attributes": Block(index)}, weights=weights)
    return state, problems.map(lambda problem: problem.with_attributes(problem.corpus, index))


def _uncertain_rows(problem: SecondOrderProblem) -> SecondOrderProblem:
    assert problem.candidates is not None
    corpus, sizes = problem.corpus, np.diff(problem.corpus.offsets)
    is_uncertain = np.diff(problem.candidates[0]) > 1
    kept = np.repeat(is_uncertain, sizes)
    values = None if corpus.values is None else corpus.values[kept]
    offsets = starts_of(sizes * is_uncertain)
    return problem.with_attributes(
        replace(corpus, offsets=offsets, ids=corpus.ids[kept], values=values)
    )


def _uses(problem: SecondOrderProblem) -> Offsets:
    ids = np.append(problem.corpus.ids, problem.corpus.dense_ids)
    return np.bincount(ids, minlength=problem.blocks[0].index.n_attributes)


def _in_halves(problem: SecondOrderProblem, first: int = 0) -> SecondOrderProblem:
    """Give the rows of one half attributes of their own, so that one problem trains two models."""
    corpus, n = problem.corpus, problem.blocks[0].index.n_attributes
    half = ((np.arange(corpus.n_rows) * STRETCHES // corpus.n_rows + first) % 2).astype(np.int32)
    ids = corpus.ids + np.repeat(half * np.int32(n), np.diff(corpus.offsets))
    doubled = Corpus(corpus.offsets, ids, corpus.values, starts=corpus.starts)
    for k in range(2 * bool(len(corpus.dense_ids))):
        doubled = doubled.with_dense(corpus.dense_ids + k * n, corpus.dense * (half == k)[:, None])
    return problem.with_attributes(doubled, FeatureIndex.of_keys(np.zeros(0, np.int64), 2 * n, 1))


def _targets(problem: SecondOrderProblem) -> tuple[LabelSets, Floats]:
    """Return one label and a weight for each row. The members of a set take turns."""
    assert problem.gold is not None
    codes, sets = problem.gold.codes.copy(), problem.gold.sets == 0
    weights, rows = problem.row_weights() * (codes != ANY), np.flatnonzero(codes < ANY)
    sizes, which = sets.sum(axis=1), -2 - codes[rows]
    firsts = np.cumsum(sizes) - sizes
    codes[rows] = np.nonzero(sets)[1][firsts[which] + rows % sizes[which]]
    return LabelSets.of_codes(np.maximum(codes, 0), sets.shape[1]), weights


def _count_pairs(
    problem: SecondOrderProblem, label_parts: FeatureIndex | None, n_threads: int
) -> PairCounts:
    (gold, weights), n = _targets(problem), problem.blocks[0].index.n_attributes
    counts = FeatureIndex.count(
        "observed", 1, problem.corpus, n, gold, weights > 0, n_threads, label_parts
    )
    assert counts is not None
    return counts


def _choices(
    problem: SecondOrderProblem,
    index: FeatureIndex,
    label_parts: FeatureIndex | None,
    scales: Floats | None,
) -> ChoiceProblem:
    (gold, weights), corpus = _targets(problem), problem.corpus
    if scales is not None:
        values, dense = (
            corpus.entry_values() / scales[corpus.ids],
            corpus.dense / scales[corpus.dense_ids],
        )
        corpus = replace(corpus, values=values, dense=dense)
    blocks = FeatureBlock(index, corpus), FeatureBlock(FeatureIndex(1, gold.sets.shape[1]))
    return ChoiceProblem(blocks, weights, gold=gold, label_columns=label_parts)


def _usual_weight(problem: SecondOrderProblem) -> float:
    return float(problem.sample_weights[problem.sample_weights > 0].mean())
