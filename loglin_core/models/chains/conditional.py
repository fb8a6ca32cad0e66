"""The base class of the taggers that see features: CRF, MEMM and the margin taggers."""

import copy
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, ClassVar, Self, cast

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.features.labels import accuracy
from loglin_core.features.stream import Stream
from loglin_core.features.templates import TemplateEncoder, Templates
from loglin_core.models import compression, linear_methods
from loglin_core.models.base import Fitted, Model, Summary
from loglin_core.models.chains import tagger
from loglin_core.models.chains.constraints import Constraints
from loglin_core.models.chains.examples import Examples
from loglin_core.models.chains.preparation import new_encoder, new_state, unlabelled
from loglin_core.models.chains.pruner import Cascade, without_certain_rows
from loglin_core.models.chains.weights import ChainWeights
from loglin_core.models.chains.word_clusters import WordClusters
from loglin_core.models.linear import Explanation, Linear
from loglin_core.models.mappings import Key, WeightView
from loglin_core.models.training import Loss, Options, check_validation, fit_linear, train_one_pass
from loglin_core.models.tuning import (
    Metric,
    check_metric,
    fit_with_auto_l2,
    is_auto,
    validation_score,
)
from loglin_core.problems import SecondOrderProblem
from loglin_core.sharding.inputs import read_alike, refuse_distributed, shards_of
from loglin_core.sharding.shards import Part, Shards
from loglin_core.solvers import Result
from loglin_core.solvers.likelihood import ExampleSum
from loglin_core.solvers.monitor import Callback
from loglin_core.solvers.sharded import likelihood_of
from loglin_core.structures.chain_batch import ChainBatch, MergedBatch
from loglin_core.support import checks
from loglin_core.support.normalization import normal_form
from loglin_core.support.stored import Record, field
from loglin_core.support.types import Inputs, Label, RandomState, SampleWeight, Targets


class LinearTagger(Model[ChainWeights]):
    """A chain whose scores are linear in the items' attributes. A subclass chooses the loss."""

    _requires_y = True
    _normalization: ClassVar[str] = "global"
    templates: Templates | str | None
    clusters: WordClusters | dict[int, dict[str, int]] | None
    order: int
    label_parts: str | None
    span_scheme: str | None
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
        metric: Metric = None,
    ) -> Self:
        """Train the model.

        Parameters
        ----------
        X, y
            The sequences and their labels. Each is read once. `CRF` and `MEMM` also take, as `X`
            alone, a Dask bag of (x, y) pairs or a list of its partitions. With `memory`, `X` alone
            may be any iterable of such pairs.
        sample_weight : array, optional
            How many times each sequence counts.
        validation : (X, y), optional
            Its `score` goes into `history_` after each iteration, and `patience` follows it.
        callback : function, optional
            Gets each record of `history_`, and stops training by returning True. See `Checkpoint`.
        metric : "accuracy", "span_f1", "log_likelihood" or function, optional
            What `validation` and ``l2="auto"`` are scored by, in place of `score`. A function takes
            the true labels and the predicted ones, and returns more for better predictions.

        Returns
        -------
        self
        """
        check_metric(self, metric, validation := check_validation(validation))
        if is_auto(self):
            data = {"X": X, "y": y, "sample_weight": sample_weight}
            return fit_with_auto_l2(self, data, validation, "Xy", callback=callback, metric=metric)
        options = Options(self, self._loss(), validation, callback)
        state, result = fit_linear(
            Part(X, y, sample_weight),
            partial(self._prepare, earlier=self._warm_state(), grow=True),
            lambda start: validation_score(self, metric, validation, partial(self._scoring, start)),
            options,
            nested=True,
        )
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
        start, objective = self._prepare(
            Part(X, y, sample_weight), self._state, True, is_batch=True
        )
        return self.set_state(*train_one_pass(objective, start, self._loss(), self.random_state))

    predict = tagger.predict
    score = tagger.score
    chain = tagger.chain
    calibrate = tagger.calibrate
    compress = compression.compress
    weights_ = linear_methods.weights_
    weight_names = linear_methods.weight_names
    top_features = linear_methods.top_features

    @property
    def classes_(self) -> list[Any]:
        """The labels, in the order of the columns of scores and marginals. `fit` sorts them."""
        return list(self.state_.user_labels)

    @property
    def state_weights_(self) -> Mapping[Key, float]:
        """The weights keyed (attribute, label)."""
        state = self.state_.with_pruner
        return WeightView(state, "attributes", state.encoder, state.column_names)

    @property
    def transition_weights_(self) -> Mapping[Key, float]:
        """The weights keyed (from, to)."""
        state = self.state_
        return WeightView(state, "transitions", state.labels)

    @property
    def trigram_weights_(self) -> Mapping[tuple[Label, ...], float]:
        """With ``order=2``, the weights keyed by three labels in a row. None is either end."""
        state = self.state_
        if "trigrams" not in state.blocks:
            return {}
        triples = cast("list[tuple[Label, ...]]", state.axes("trigrams")[1])
        return dict(zip(triples, state.weights_of("trigrams").tolist(), strict=True))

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
        if label is not None and not has_edge and state.spans is None:
            return state.explain(corpus, row, label)
        best = ChainBatch.best(self._chains(state, corpus, 1))  # in the chain's own labels
        if label is None or label == state.printed_labels[best[row]]:
            label = state.labels[best[row]]
        return state.explain(corpus, row, label, int(best[row - 1]) if has_edge else None)

    def set_state(self, state: Linear, summary: Result | Summary | None = None) -> Self:
        upgraded = ChainWeights.of(state) if isinstance(state, Linear) else state
        return super().set_state(upgraded, summary)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        # A file of version 1 holds a plain Linear.
        state = ChainWeights.of(field(record, "state", Linear))
        state.check_blocks()
        return super().from_record(record | {"state": state.ready()})

    def __sklearn_clone__(self) -> Self:
        # The clusters are given, like a lexicon, so they stay fitted.
        bare = copy.copy(self).set_params(clusters=None)
        return super(LinearTagger, bare).__sklearn_clone__().set_params(clusters=self.clusters)

    # Prediction.

    def _lattices(self, X: object, state: ChainWeights) -> tagger.Lattices:
        options = self._reading(nested=True)
        chains = self._chains(state, state.encoder.read(X, options), options.n_threads)
        return tagger.Lattices(chains, state.user_labels)

    def _short_call(self, X: object, state: ChainWeights, marginals: bool) -> list[Any] | None:
        form, n_threads = normal_form(self.normalize), checks.threads(self.n_threads)
        if (calls := state.short_tagging) is None or (marginals and state.spans is not None):
            return None
        return calls.run(X, marginals, form, self._normalization, n_threads)

    def _short_spans(
        self, X: object, fitted: Fitted[ChainWeights], scheme: str | None
    ) -> list[Any] | None:
        state, form = fitted.state, normal_form(self.normalize)
        if (calls := state.short_tagging) is None:
            return None
        if (roles := state.span_roles.get(scheme)) is None:
            roles = state.span_roles[scheme] = tagger.span_roles(state.printed_labels, scheme)
        n_threads, temperature = checks.threads(self.n_threads), fitted.temperature or 1.0
        return calls.run(X, False, form, self._normalization, n_threads, temperature, roles)

    def _chains(self, state: ChainWeights, corpus: Corpus, n_threads: int) -> ChainBatch:
        numbers = state.user_numbers
        return (ChainBatch if numbers is None else partial(MergedBatch, numbers=numbers))(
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

    def _scoring(
        self, start: ChainWeights, X: object, y: object
    ) -> Callable[[ChainWeights], float]:
        """Read validation data once, and return the function that scores a state on it."""
        options = self._reading(nested=True)
        corpus = start.encoder.read(X, options)
        gold = tagger.label_sets(y, corpus.bounds, start.user_labels)
        return lambda state: accuracy(self._chains(state, corpus, options.n_threads).best(), gold)

    # Training.

    def _loss(self) -> Loss:
        raise NotImplementedError

    def _prepare(
        self, data: Part, earlier: ChainWeights | None, grow: bool, is_batch: bool = False
    ) -> tuple[ChainWeights, ExampleSum]:
        """Return the state to start from, which without `grow` is `earlier`, and its objective."""
        loss, name = self._loss(), type(self).__name__
        if not loss.is_likelihood:
            refuse_distributed(data.X, name)
        parts = shards_of(*data)
        if data.y is None and not parts.remote and not isinstance(data.X, Stream):
            raise unlabelled(name)
        options = self._reading(nested=True)._replace(n_threads=parts.threads(self.n_threads))
        read = partial(Examples.read, options)
        if earlier is not None and not grow:
            state, kept, examples = (
                earlier,
                None,
                read_alike(parts, read, earlier.encoder, False)[1],
            )
            if state.spans is not None:
                examples = examples.map(Examples.recoded, state.spans)
        else:
            first, parts = new_encoder(self, parts, earlier, options.normalize, is_batch)
            state, examples = new_state(self, *read_alike(parts, read, first, True), earlier)
            if is_batch and earlier is not None and state.is_pruned:
                state = replace(state, pruner=state.pruner_of(earlier))
            state, kept = state.pruned() if state.pruner is None else (state, None)
        if not loss.is_likelihood:
            examples.map(Examples.require_labels, state.labels, name)
        problems = examples.map(Examples.problem, state, kept, self._normalization)
        if state.is_pruned:
            pruned = cast("Shards[SecondOrderProblem]", problems)
            state, pruned = self._pruned(state, pruned, is_batch)
            if grow and not is_batch:
                state, pruned = without_certain_rows(state, pruned)
            problems = pruned
        return state, likelihood_of(problems, loss.l1, loss.l2, self.n_threads)

    def _pruned(
        self, state: ChainWeights, problems: Shards[SecondOrderProblem], is_batch: bool
    ) -> tuple[ChainWeights, Shards[SecondOrderProblem]]:
        """Give each token its candidates. A state that is being trained also gets a pruner."""
        label_parts = None if state.parts is None else state.parts.label_parts
        cascade = Cascade(problems, label_parts, self.n_threads, checks.seed(self.random_state))
        if is_batch and state.pruner is not None:
            pruner, problems = cascade.going_on(state.pruner, state.seen)
            return replace(state, pruner=pruner), problems
        pruner, problems = cascade.from_scratch()
        return replace(state, pruner=state.pruner or pruner), problems


def _is_item(x: object, has_templates: bool) -> bool:
    """Tell one item from a sequence of them."""
    if isinstance(x, Mapping | str):
        return True
    first = next(iter(x), None) if isinstance(x, Collection) else None
    return not has_templates and isinstance(first, str | float | int | np.number)
