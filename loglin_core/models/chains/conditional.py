"""The base class of the taggers that see features: CRF, MEMM and the margin taggers."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import Encoder
from loglin_core.features.index import FeatureIndex
from loglin_core.features.labels import accuracy, joined_labels, sorted_labels
from loglin_core.features.templates import TemplateEncoder, Templates, as_templates
from loglin_core.models import linear_methods
from loglin_core.models.base import Model
from loglin_core.models.chains import tagger
from loglin_core.models.chains.constraints import Constraints, constraint_block
from loglin_core.models.chains.examples import Examples
from loglin_core.models.linear import MOST_EDGE_LABELS, Explanation, Linear
from loglin_core.models.mappings import Key, WeightView
from loglin_core.models.training import Loss, Options, check_validation, train, train_one_pass
from loglin_core.sharding.inputs import read_alike, refuse_distributed, shards_of
from loglin_core.sharding.shards import Part, Shards
from loglin_core.solvers.likelihood import ExampleSum
from loglin_core.solvers.monitor import Callback
from loglin_core.solvers.sharded import likelihood_of
from loglin_core.structures.chain_batch import MOST_LABELS, ChainBatch
from loglin_core.support import checks
from loglin_core.support.arrays import Flags
from loglin_core.support.normalization import normal_form
from loglin_core.support.stored import expect
from loglin_core.support.types import Inputs, Label, RandomState, SampleWeight, Targets

PAIRS = ("observed", "all")


class LinearTagger(Model[Linear]):
    """A chain whose scores are linear in the items' attributes. A subclass chooses the loss."""

    _requires_y = True
    _normalization: ClassVar[str] = "global"
    templates: Templates | str | None
    pairs: str
    transition_pairs: str
    boundaries: bool
    min_count: int
    constraints: Constraints
    tol: float
    max_iter: int | None
    patience: int | None
    random_state: RandomState
    verbose: bool
    normalize: str | None

    def fit(
        self,
        X: Inputs,
        y: "Targets | None" = None,
        sample_weight: SampleWeight = None,
        validation: tuple[Inputs, Targets] | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Train the model.

        Parameters
        ----------
        X, y
            The sequences and their labels. Each is read once. `CRF` and `MEMM` also take, as `X`
            alone, a Dask bag of (x, y) pairs or a list of its partitions.
        sample_weight : array, optional
            How many times each sequence counts.
        validation : (X, y), optional
            Its `score` goes into `history_` after each iteration, and `patience` follows it.
        callback : function, optional
            Gets each record of `history_`, and stops training by returning True. See `Checkpoint`.

        Returns
        -------
        self
        """
        options = Options(self, self._loss(), check_validation(validation), callback)
        start, objective = self._prepare(Part(X, y, sample_weight), self._warm_state(), grow=True)
        score = None if validation is None else self._scoring(start, *validation[:2])
        result = train(objective, start, options, score)
        state = start.with_weights(result.weights, seen=objective.n_examples)
        return self.set_state(state.ready(), result)

    def partial_fit(self, X: Inputs, y: Targets, sample_weight: SampleWeight = None) -> Self:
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
        start, objective = self._prepare(Part(X, y, sample_weight), self._state, grow=True)
        return self.set_state(*train_one_pass(objective, start, self._loss(), self.random_state))

    predict = tagger.predict
    score = tagger.score
    chain = tagger.chain
    weights_ = linear_methods.weights_
    weight_names = linear_methods.weight_names
    top_features = linear_methods.top_features

    @property
    def classes_(self) -> list[Any]:
        """The labels, in the order of the columns of scores and marginals. `fit` sorts them."""
        return list(self.state_.labels)

    @property
    def state_weights_(self) -> Mapping[Key, float]:
        """The weights keyed (attribute, label)."""
        state = self.state_
        return WeightView(state, "attributes", state.encoder)

    @property
    def transition_weights_(self) -> Mapping[Key, float]:
        """The weights keyed (from, to)."""
        state = self.state_
        return WeightView(state, "transitions", state.labels)

    @property
    def edge_weights_(self) -> Mapping[Key, float]:
        """The weights of transitions that depend on the input, keyed (attribute, (from, to))."""
        state = self.state_
        if "edges" not in state.blocks:
            return {}
        return WeightView(state, "edges", state.encoder, list(product(state.labels, repeat=2)))

    def explain(self, x: Inputs, label: Label = None, position: int | None = None) -> Explanation:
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
            Largest first. The contributions sum to the token's score for the label. Where
            transitions depend on the input, rows named (attribute, from) add the `edge_weights_`
            after the label that is predicted for the token before.
        """
        state = self.state_
        is_item = position is None and _is_item(x, isinstance(state.encoder, TemplateEncoder))
        corpus = state.encoder.read([[x] if is_item else x], self._reading(nested=True))
        if position is None and corpus.n_rows != 1:
            raise ValueError("say which token to explain: explain(x, position=...)")
        row = checks.count(position or 0, "position", -corpus.n_rows, corpus.n_rows - 1)
        row %= corpus.n_rows
        has_edge = row > 0 and "edges" in state.blocks
        if label is not None and not has_edge:
            return state.explain(corpus, row, label)
        best = self._chains(state, corpus, 1).best()
        label = state.labels[best[row]] if label is None else label
        return state.explain(corpus, row, label, int(best[row - 1]) if has_edge else None)

    def check_state(self) -> None:
        state = self.state_
        expect(list(state.blocks)[1:] in (["transitions"], ["transitions", "edges"]), "blocks")
        expect(state.labels == state.classes, "labels")

    # Prediction.

    def _lattices(self, X: object, state: Linear) -> tagger.Lattices:
        options = self._reading(nested=True)
        chains = self._chains(state, state.encoder.read(X, options), options.n_threads)
        return tagger.Lattices(chains, state.labels)

    def _short_call(self, X: object, state: Linear, marginals: bool) -> list[Any] | None:
        form, n_threads = normal_form(self.normalize), checks.threads(self.n_threads)
        if (calls := state.short_tagging) is None:
            return None
        return calls.run(X, marginals, form, self._normalization, n_threads)

    def _chains(self, state: Linear, corpus: Corpus, n_threads: int) -> ChainBatch:
        return ChainBatch(
            corpus.bounds,
            state.transitions,
            n_threads,
            state.fixed_scores(corpus),
            state.scorer,
            corpus,
            self._normalization,
            edge_scorer=state.edge_scorer,
            edge_corpus=None if state.edge_scorer is None else corpus,
            kernel=state.chain_kernel,
        )

    def _scoring(self, start: Linear, X: object, y: object) -> Callable[[Linear], float]:
        """Read validation data once, and return the function that scores a state on it."""
        options = self._reading(nested=True)
        corpus = start.encoder.read(X, options)
        gold = tagger.label_sets(y, corpus.bounds, start.labels)
        return lambda state: accuracy(self._chains(state, corpus, options.n_threads).best(), gold)

    # Training.

    def _loss(self) -> Loss:
        raise NotImplementedError

    def _prepare(self, data: Part, earlier: Linear | None, grow: bool) -> tuple[Linear, ExampleSum]:
        """Return the state to start from, which without `grow` is `earlier`, and its objective."""
        loss, name = self._loss(), type(self).__name__
        if not loss.is_likelihood:
            refuse_distributed(data.X, name)
        parts = shards_of(*data)
        if data.y is None and not parts.remote:
            raise _unlabelled(name)
        options = self._reading(nested=True)._replace(n_threads=parts.threads(self.n_threads))
        read = partial(Examples.read, options)
        encoder, examples = read_alike(parts, read, self._first_encoder(earlier, grow), grow)
        if earlier is not None and not grow:
            state, kept = earlier, None
        else:
            state = self._new_state(encoder, examples, earlier)
            state, kept = state.continuing(earlier).pruned()
        if not loss.is_likelihood:
            examples.map(Examples.require_labels, state.labels, name)
        problems = examples.map(Examples.problem, state, kept, self._normalization)
        return state, likelihood_of(problems, loss.l1, loss.l2, self.n_threads)

    def _first_encoder(self, earlier: Linear | None, grow: bool) -> Encoder | None:
        """Return the encoder to read with; None if only the data can tell."""
        templates = None if self.templates is None else as_templates(self.templates)
        if earlier is None:
            return None if templates is None else TemplateEncoder(templates)
        if not grow:
            return earlier.encoder
        if templates is None:
            return earlier.encoder.copy()
        if not isinstance(earlier.encoder, TemplateEncoder):
            raise ValueError("a model fitted without templates cannot go on with them")
        return earlier.encoder.with_templates(templates)

    def _new_state(
        self, encoder: Encoder, examples: Shards[Examples], earlier: Linear | None
    ) -> Linear:
        """Choose the labels, and the features that get a weight."""
        if not (named := examples.sum(Examples.named_labels)):
            raise _unlabelled(type(self).__name__)
        labels = sorted_labels(joined_labels(earlier.labels if earlier else [], named))
        n = checks.count(len(labels), "the number of labels", 1, MOST_LABELS)
        constraints = constraint_block(self.constraints, labels)
        pairs = checks.choice(self.pairs, "pairs", PAIRS)
        min_count = checks.count(self.min_count, "min_count")

        transitions = np.ones((n + 2, n), bool)
        if checks.choice(self.transition_pairs, "transition_pairs", PAIRS) == "observed":
            transitions[:-2] = examples.sum(Examples.count_transitions, labels) >= min_count
        transitions[-2:] = checks.flag(self.boundaries, "boundaries")
        if isinstance(encoder, TemplateEncoder) and not encoder.templates.has_transitions:
            transitions[:] = False
        if constraints is not None:
            transitions &= constraints == 0

        size, (unigram, bigram) = len(encoder), _kinds(encoder)
        counts = examples.sum(Examples.count_pairs, labels, pairs, min_count)
        indexes = {
            "attributes": FeatureIndex.choose(pairs, min_count, counts, size, n, unigram),
            "transitions": FeatureIndex.of_table(transitions),
        }
        if bigram.any() or (earlier and "edges" in earlier.blocks):
            checks.count(n, "the number of labels, with bigram attributes,", 1, MOST_EDGE_LABELS)
            counts = examples.sum(Examples.count_edges, labels, pairs, min_count)
            indexes["edges"] = FeatureIndex.choose(pairs, min_count, counts, size, n * n, bigram)
        return replace(Linear.zeros(encoder, labels, **indexes), constraints=constraints)


def _kinds(encoder: Encoder) -> tuple[Flags, Flags]:
    """Return for each attribute whether it scores labels, and whether pairs of labels."""
    if isinstance(encoder, TemplateEncoder) and any(p.bigram for p in encoder.templates.patterns):
        return encoder.kinds()
    return np.ones(len(encoder), bool), np.zeros(len(encoder), bool)


def _is_item(x: object, has_templates: bool) -> bool:
    """Tell one item from a sequence of them."""
    if isinstance(x, Mapping | str):
        return True
    first = next(iter(x), None) if isinstance(x, Collection) else None
    return not has_templates and isinstance(first, str | float | int | np.number)


def _unlabelled(model: str) -> ValueError:
    return ValueError(
        f"{model} models p(y | x), so without a single label it has nothing to learn from; "
        "HMM and FeatureHMM can learn from unlabelled sequences"
    )
