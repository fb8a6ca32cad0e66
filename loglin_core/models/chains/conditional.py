"""What the taggers that see features share: CRF, MEMM and the margin models."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.features.detect import encoder_for
from loglin_core.features.labels import ANY, Labelling, LabelSets, accuracy
from loglin_core.features.pairs import Pairs
from loglin_core.features.templates import TemplateEncoder, Templates
from loglin_core.models.chains import constraints
from loglin_core.models.chains.tagger import Tagger
from loglin_core.models.linear import Linear
from loglin_core.models.mappings import Key, Names, WeightView
from loglin_core.models.trained import Data, Explanation, Trained
from loglin_core.solvers.likelihood import Likelihood, Task
from loglin_core.solvers.objective import Objective
from loglin_core.structures.chain_batch import MOST_LABELS, ChainBatch
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, position
from loglin_core.support.stored import expect

PAIRS = ("observed", "all")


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
        """The labels, sorted, as the columns of scores and marginals are."""
        return list(self._fitted.labels)

    @property
    def state_weights_(self) -> Mapping[Key, float]:
        """The weights keyed (attribute, label)."""
        return WeightView(self._fitted, 0, Names.of(self._fitted.encoder))

    @property
    def transition_weights_(self) -> Mapping[Key, float]:
        """The weights keyed (from, to)."""
        return WeightView(self._fitted, self._fitted.n_attributes, Names.of(self._fitted.labels))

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
        state = self._fitted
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
        state = self._fitted
        return self._chains_of(state, state.encoder.read(X, self._reading(nested=True)))

    def _chains_of(self, state: Linear, corpus: Corpus) -> ChainBatch:
        return ChainBatch(
            corpus.bounds,
            state.own_scores,
            checks.threads(self.n_threads),
            state.fixed_scores(corpus),
            state.scorer,
            corpus,
            self._normalization,
        )

    def _scoring(self, state: Linear, data: Data) -> Callable[[Linear], float]:
        corpus, labelling = (
            state.encoder.read(data.X, self._reading(nested=True)),
            Labelling(data.y),
        )
        labelling.check_lengths(corpus.bounds)
        gold = labelling.against(state.labels, strict=False)
        return lambda trial: accuracy(self._chains_of(trial, corpus).best(), gold)

    def _prepare(self, data: Data, earlier: Linear | None, grow: bool) -> tuple[Linear, Objective]:
        penalty, name, X = self._penalty(), type(self).__name__, data.X
        unlabelled = ValueError(
            f"{name} models p(y | x), so without a single label it has nothing to learn from; "
            "HMM and FeatureHMM can learn from unlabelled sequences"
        )
        if data.y is None:
            raise unlabelled
        if earlier is not None:
            encoder = earlier.encoder.copy() if grow else earlier.encoder
            if grow and self.templates is not None:
                if not isinstance(encoder, TemplateEncoder):
                    raise ValueError("a model fitted without templates cannot go on with them")
                encoder.templates = Templates._resolve(self.templates)
        elif self.templates is not None:
            encoder = TemplateEncoder(Templates._resolve(self.templates))
        else:
            encoder, X = encoder_for(X, nested=True)
        corpus, labelling = encoder.read(X, self._reading(True, grow)), Labelling(data.y)
        labelling.check_lengths(corpus.bounds)
        lengths = np.diff(corpus.bounds)
        if not corpus.n_rows:
            raise ValueError(
                f"there is nothing to train on: X has {len(lengths)} sequences, no items"
            )
        if grow and not labelling.labels():
            raise unlabelled
        weights = checks.sample_weights(data.sample_weight, len(lengths))
        if not weights[lengths > 0].any():
            raise ValueError("every sequence that has items has a sample_weight of zero")

        known = earlier.labels if earlier else []
        labels = labelling.labels(known) if grow else known
        checks.count(len(labels), "the number of labels", 1, MOST_LABELS)
        gold = labelling.against(labels)
        if not self._takes_hidden_labels and (gold.codes < 0).any():
            where = position(int(np.argmax(gold.codes < 0)), corpus.starts)
            raise ValueError(f"{where}: {name} needs every label; CRF and MEMM take hidden ones")
        if earlier is not None and not grow:
            state = earlier
        else:
            block = constraints.constraint_block(self.constraints, labels)
            state = Linear(encoder, labels, "chain", Pairs(0, 0), np.empty(0), labels, None, block)
            pairs = self._choose_pairs(state, corpus, gold, np.repeat(weights > 0, lengths))
            state = replace(state, pairs=pairs, weights=np.zeros(pairs.size))
            state, corpus = (state.continuing(earlier) if earlier else state).pruned(corpus)

        fixed = ChainBatch(corpus.bounds, state.own_fixed, 1, state.fixed_scores(corpus))
        constraints.check_gold(fixed, gold, labels)
        task = Task(
            corpus,
            state.pairs,
            weights[lengths > 0],
            gold,
            np.unique(corpus.bounds),
            fixed.scores,
            fixed.transitions,
            self._normalization,
        )
        return state, Likelihood(task, *penalty, self.n_threads)

    def _choose_pairs(
        self, state: Linear, corpus: Corpus, gold: LabelSets, counted: Flags
    ) -> Pairs:
        kind = checks.choice(self.pairs, "pairs", PAIRS)
        min_count = checks.count(self.min_count, "min_count")
        own = np.ones((len(state.labels) + 2, len(state.labels)), bool)
        if checks.choice(self.transition_pairs, "transition_pairs", PAIRS) == "observed":
            own[:-2] = _observed_transitions(gold, corpus, counted) >= min_count
        if isinstance(state.encoder, TemplateEncoder) and not state.encoder.templates._transitions:
            own[:] = False
        own[-2:] &= checks.flag(self.boundaries, "boundaries")
        if state.constraints is not None:
            own &= state.constraints == 0
        attributes = Pairs.choose(kind, min_count, corpus, state.n_attributes, gold, counted)
        return attributes.followed_by(Pairs.of_table(own))

    def _check_state(self) -> None:
        super()._check_state()
        expect(self._fitted.labels == self._fitted.classes, "labels")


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
