"""What the taggers that see features share: CRF, MEMM and the margin models."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.features.detect import encoder_for
from loglin_core.features.encoder import Encoder
from loglin_core.features.index import FeatureIndex
from loglin_core.features.labels import (
    ANY,
    LabelSequences,
    LabelSets,
    accuracy,
    joined_labels,
    sorted_labels,
)
from loglin_core.features.templates import TemplateEncoder, Templates
from loglin_core.models.chains import constraints
from loglin_core.models.chains.tagger import Tagger
from loglin_core.models.linear import Linear
from loglin_core.models.mappings import Key, Names, WeightView
from loglin_core.models.trained import Data, Explanation, Trained
from loglin_core.problems import ChainProblem, split_blocks
from loglin_core.sharding.inputs import read_alike
from loglin_core.sharding.shards import Part
from loglin_core.solvers.objective import Objective
from loglin_core.solvers.sharded import likelihood_of
from loglin_core.structures.chain_batch import MOST_LABELS, ChainBatch
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, SparseCounts, position
from loglin_core.support.stored import expect

PAIRS = ("observed", "all")
MANY_TOKENS = 2000  # a smaller call is not worth arranging the weights by token for


class _Examples(NamedTuple):
    encoder: Encoder
    corpus: Corpus
    labelling: LabelSequences
    weights: Floats


class ConditionalTagger(Tagger, Trained):
    """A chain whose label scores are linear in the items' attributes."""

    _own = ("chain",)
    _normalization: ClassVar[str] = "global"
    _takes_hidden_labels: ClassVar[bool] = True
    templates: Any
    pairs: str
    transition_pairs: str
    boundaries: bool
    min_count: int
    constraints: Any

    def partial_fit(self, X: Iterable[Any], y: Iterable[Any], sample_weight: Any = None) -> Self:
        """Go on training with one stochastic pass over a batch.

        New labels and attributes join the model at zero.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        self
        """
        return self._partial_fit(Data(X, y, sample_weight))

    @property
    def classes_(self) -> list[Any]:
        """The labels, in the order of the columns of scores and marginals. `fit` sorts them."""
        return list(self.state_.labels)

    @property
    def state_weights_(self) -> Mapping[Key, float]:
        """The weights keyed (attribute, label)."""
        return WeightView(self.state_, 0, Names.of(self.state_.encoder))

    @property
    def transition_weights_(self) -> Mapping[Key, float]:
        """The weights keyed (from, to)."""
        return WeightView(self.state_, self.state_.n_attributes, Names.of(self.state_.labels))

    def explain(self, x: Any, label: Any = None, position: int | None = None) -> Explanation:
        """Show how one token's attributes vote for a label.

        Parameters
        ----------
        x : sequence
            Or, without `position`, one item.
        label : optional
            By default the one that is predicted there.
        position : int, optional
            The token's index in `x`.

        Returns
        -------
        list of (attribute, value, weight, contribution)
            Largest first. The contributions sum to the token's score for the label.
        """
        state = self.state_
        if position is None:
            raw = isinstance(state.encoder, TemplateEncoder)
            is_item = isinstance(x, Mapping | str) or (
                len(x) > 0 and not raw and isinstance(next(iter(x)), str | float | int | np.number)
            )
            x = [x] if is_item else x
        corpus = state.encoder.read([x], self._reading(nested=True))
        if position is None and corpus.n_rows != 1:
            raise ValueError("say which token to explain: explain(x, position=...)")
        row = checks.count(position or 0, "position", -corpus.n_rows, corpus.n_rows - 1)
        row %= corpus.n_rows
        if label is None:
            label = state.labels[self._chains_of(state, corpus).best()[row]]
        return self._explain(corpus, row, label)

    def _penalty(self) -> tuple[float, float]:
        raise NotImplementedError

    def _chains(self, X: Any) -> ChainBatch:
        state, options = self.state_, self._reading(nested=True)
        if not isinstance(encoder := state.encoder, TemplateEncoder):
            return self._chains_of(state, encoder.read(X, options), options.n_threads)
        read = encoder.read_tokens(X, options)
        if read.starts[-1] < MANY_TOKENS or (scorer := state.token_scorer) is None:
            return self._chains_of(state, encoder.expand(read, options), options.n_threads)
        rows = Corpus(*scorer.rows(read, read.starts))
        return ChainBatch(
            read.starts,
            state.own_scores,
            options.n_threads,
            None,
            scorer,
            rows,
            self._normalization,
        )

    def _chains_of(self, state: Linear, corpus: Corpus, n_threads: int | None = None) -> ChainBatch:
        return ChainBatch(
            corpus.bounds,
            state.own_scores,
            n_threads or checks.threads(self.n_threads),
            state.fixed_scores(corpus),
            state.scorer,
            corpus,
            self._normalization,
        )

    def _scoring(self, state: Linear, data: Data) -> Callable[[Linear], float]:
        corpus, labelling = (
            state.encoder.read(data.X, self._reading(nested=True)),
            LabelSequences(data.y),
        )
        labelling.check_lengths(corpus.bounds)
        gold = labelling.against(state.labels, strict=False)
        return lambda trial: accuracy(self._chains_of(trial, corpus).best(), gold)

    def _prepare(self, data: Data, earlier: Linear | None, grow: bool) -> tuple[Linear, Objective]:
        penalty, parts = self._penalty(), self._parts(data)
        if data.y is None and not parts.remote:
            raise self._unlabelled()
        own = parts.delegate(self)
        encoder, shards = read_alike(parts, own._examples, self._first_encoder(earlier, grow), grow)
        labels, kept = earlier.labels if earlier else [], None
        if grow:
            if not (named := shards.sum(lambda shard: set(shard.labelling.labels()))):
                raise self._unlabelled()
            labels = sorted_labels(joined_labels(labels, named))
        checks.count(len(labels), "the number of labels", 1, MOST_LABELS)
        if earlier is not None and not grow:
            state = earlier
        else:
            block = constraints.constraint_block(self.constraints, labels)
            state = Linear(
                encoder, labels, "chain", FeatureIndex(0, 0), np.empty(0), labels, None, block
            )
            pairs = self._choose_pairs(state, *shards.sum(own._count_pairs, labels))
            state = replace(state, pairs=pairs, weights=np.zeros(pairs.size))
            state, kept = (state.continuing(earlier) if earlier else state).pruned()
        tasks = shards.map(own._task, state, kept)
        return state, likelihood_of(tasks, *penalty, self.n_threads)

    def _unlabelled(self) -> ValueError:
        return ValueError(
            f"{type(self).__name__} models p(y | x), so without a single label it has nothing to "
            "learn from; HMM and FeatureHMM can learn from unlabelled sequences"
        )

    def _first_encoder(self, earlier: Linear | None, grow: bool) -> Encoder | None:
        """Return the encoder to read with; None if only the data can tell."""
        templates = None if self.templates is None else Templates._resolve(self.templates)
        if earlier is None:
            return None if templates is None else TemplateEncoder(templates)
        encoder = earlier.encoder.copy() if grow else earlier.encoder
        if grow and templates is not None:
            if not isinstance(encoder, TemplateEncoder):
                raise ValueError("a model fitted without templates cannot go on with them")
            encoder.templates = templates
        return encoder

    def _examples(self, part: Part, encoder: Encoder | None, grow: bool) -> _Examples:
        X = part.X
        if encoder is None:
            encoder, X = encoder_for(X, nested=True)
        corpus, labelling = encoder.read(X, self._reading(True, grow)), LabelSequences(part.y)
        labelling.check_lengths(corpus.bounds)
        lengths = np.diff(corpus.bounds)
        if not corpus.n_rows:
            raise ValueError(
                f"there is nothing to train on: X has {len(lengths)} sequences, no items"
            )
        weights = checks.sample_weights(part.sample_weight, len(lengths))
        if not weights[lengths > 0].any():
            raise ValueError("every sequence that has items has a sample_weight of zero")
        return _Examples(encoder, corpus, labelling, weights)

    def _count_pairs(self, shard: _Examples, labels: list[Any]) -> tuple[SparseCounts | None, Any]:
        corpus, gold = shard.corpus, shard.labelling.against(labels)
        counted = np.repeat(shard.weights > 0, np.diff(corpus.bounds))
        kind = checks.choice(self.pairs, "pairs", PAIRS)
        min_count = checks.count(self.min_count, "min_count")
        attributes = FeatureIndex.count(kind, min_count, corpus, len(shard.encoder), gold, counted)
        if checks.choice(self.transition_pairs, "transition_pairs", PAIRS) == "all":
            return attributes, None
        return attributes, _observed_transitions(gold, corpus, counted)

    def _choose_pairs(
        self, state: Linear, counts: SparseCounts | None, moves: Floats | None
    ) -> FeatureIndex:
        n = len(state.labels)
        own = np.ones((n + 2, n), bool)
        if moves is not None:
            own[:-2] = moves >= self.min_count
        if isinstance(state.encoder, TemplateEncoder) and not state.encoder.templates._transitions:
            own[:] = False
        own[-2:] &= checks.flag(self.boundaries, "boundaries")
        if state.constraints is not None:
            own &= state.constraints == 0
        attributes = FeatureIndex.choose(self.pairs, self.min_count, counts, state.n_attributes, n)
        return attributes.followed_by(FeatureIndex.of_table(own))

    def _task(self, shard: _Examples, state: Linear, kept: Flags | None) -> ChainProblem:
        corpus = shard.corpus if kept is None else shard.corpus.keeping(kept)
        gold = shard.labelling.against(state.labels)
        if not self._takes_hidden_labels and (gold.codes < 0).any():
            raise ValueError(
                f"{position(int(np.argmax(gold.codes < 0)), corpus.starts)}: "
                f"{type(self).__name__} needs every label; CRF and MEMM take hidden ones"
            )
        fixed = ChainBatch(corpus.bounds, state.own_fixed, 1, state.fixed_scores(corpus))
        constraints.check_gold(fixed, gold, state.labels)
        return ChainProblem(
            split_blocks(state.pairs, corpus, len(state.labels) + 2),
            shard.weights[np.diff(corpus.bounds) > 0],
            np.unique(corpus.bounds),
            gold=gold,
            fixed_scores=fixed.scores,
            constraints=fixed.transitions,
            normalization=self._normalization,
        )

    def check_state(self) -> None:
        super().check_state()
        expect(self.state_.labels == self.state_.classes, "labels")


def _observed_transitions(gold: LabelSets, corpus: Corpus, counted: Flags) -> Floats:
    """Count the pairs of labels that stand side by side, alone or in sets."""
    n = gold.sets.shape[1]
    follows = counted & (gold.codes != ANY) & (np.roll(gold.codes, 1) != ANY)
    follows[corpus.bounds[corpus.bounds < corpus.n_rows]] = False
    rows = np.flatnonzero(follows)
    before, after = gold.codes[rows - 1], gold.codes[rows]
    plain = (before >= 0) & (after >= 0)
    counts = np.bincount(before[plain] * n + after[plain], minlength=n * n).reshape(n, n)
    sets = [replace(gold, codes=codes[~plain]).members() * 1.0 for codes in (before, after)]
    return np.asarray(counts + sets[0].T @ sets[1])
