"""Naive Bayes."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np

from loglin_core import kernels
from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import Encoder, PresenceEncoder
from loglin_core.features.frames import FrameEncoder
from loglin_core.features.matrices import MatrixEncoder
from loglin_core.features.text import TextEncoder, TextFeatures
from loglin_core.models.base import Summary
from loglin_core.models.choices import classifier
from loglin_core.models.choices.examples import check_classes, classes_of
from loglin_core.models.choices.maxent import MaxEnt
from loglin_core.models.choices.naive_bayes_training import BayesCounts, BayesSteps
from loglin_core.models.choices.targets import ClassTargets
from loglin_core.models.linear import Linear
from loglin_core.models.mappings import Key, Names, TableView
from loglin_core.models.training import train_em
from loglin_core.sharding.inputs import shards_of
from loglin_core.sharding.shards import Part
from loglin_core.solvers.monitor import Callback
from loglin_core.support import checks
from loglin_core.support.arrays import Floats
from loglin_core.support.estimator import estimator
from loglin_core.support.types import Inputs, Label, RandomState, SampleWeight, Targets


@estimator
class NaiveBayes(classifier.Classifier[BayesCounts], kind="naive-bayes"):
    """Naive Bayes, counted from labelled rows, with EM over rows whose label is None or a set.

    `X` is as for `MaxEnt`. Attributes first seen at prediction are ignored.

    Parameters
    ----------
    alpha : float
        The pseudo-count of each attribute in each class.
    kind : {"multinomial", "bernoulli"}
        Values are counts of words, or only say whether an attribute is present (above 0).
    features : TextFeatures, optional
        Makes the model take raw strings.
    max_iter, tol, n_init, warm_start, n_threads, random_state, verbose, normalize
        As for `HMM`.
    """

    alpha: float = 1.0
    kind: str = "multinomial"
    _: KW_ONLY
    features: TextFeatures | None = None
    max_iter: int | None = None
    tol: float = 1e-5
    n_init: int = 1
    warm_start: bool = False
    n_threads: int | None = None
    random_state: RandomState = 0
    verbose: bool = False
    normalize: str | None = "NFC"

    _takes_negatives = False

    predict_proba = classifier.predict_proba
    predict_log_proba = classifier.predict_log_proba

    def fit(
        self,
        X: Inputs,
        y: "Targets | None" = None,
        sample_weight: SampleWeight = None,
        callback: Callback | None = None,
    ) -> Self:
        """Count, and run EM if any label is hidden.

        `X` alone may be a Dask bag of (x, y) pairs.

        Parameters
        ----------
        X, y, sample_weight, callback
            As for `MaxEnt.fit`; a label may also be None.

        Returns
        -------
        self
        """
        steps = self._steps(Part(X, y, sample_weight), None, self._warm_state(), adds=False)
        if steps.n_hidden:
            return self.set_state(*train_em(self, steps, callback))
        return self._set_counted(steps)

    def partial_fit(
        self,
        X: Inputs,
        y: Targets,
        classes: Iterable[Label] | None = None,
        sample_weight: SampleWeight = None,
    ) -> Self:
        """Add a labelled batch to the counts, with any new classes and attributes.

        Parameters
        ----------
        X, y, classes, sample_weight
            As for `MaxEnt.partial_fit`.

        Returns
        -------
        self
        """
        steps = self._steps(Part(X, y, sample_weight), classes, self._state, adds=True)
        if steps.n_hidden:
            raise ValueError("partial_fit needs every label; fit runs EM over hidden ones")
        return self._set_counted(steps)

    def log_joint(self, X: Inputs, y: Targets) -> Floats:
        """Return log p(x, y) for each row.

        A multinomial row is its words in one order, given their number.

        Parameters
        ----------
        X, y

        Returns
        -------
        ndarray
        """
        scores = self._scores(state := self._linear, X)
        return ClassTargets(y, len(scores)).log_probability(scores, state.classes, self.n_threads)

    def log_probability(self, X: Inputs, y: "Targets | None" = None) -> Floats:
        """Return log p(x) for each row, or with `y` log p(y | x).

        Parameters
        ----------
        X
        y : optional

        Returns
        -------
        ndarray
        """
        if y is not None:
            return classifier.log_probability(self, X, y)
        scores = self._scores(self._linear, X)
        return np.asarray(kernels.logsumexp(scores, n_threads=self.n_threads))

    def sample(
        self, n: int, random_state: RandomState = None, length: int | None = None
    ) -> tuple[Any, np.ndarray]:
        """Draw rows with their classes.

        Parameters
        ----------
        n : int
        random_state : int or numpy Generator, optional
        length : int, optional
            The number of words in a multinomial row; by default its class's mean.

        Returns
        -------
        X, y
            X is a matrix, or texts, or dicts, like the training data.
        """
        state, random = self.state_, checks.generator(random_state)
        checks.cells(checks.count(n, "n", 0) * len(state.counts), "the samples")
        labels = random.choice(len(state.classes), n, p=state.probabilities[-1])
        encoder, width = getattr(state.encoder, "source", state.encoder), len(state.encoder)
        is_matrix = isinstance(encoder, MatrixEncoder)
        X: np.ndarray = np.zeros((n, width), np.int64) if is_matrix else np.empty(n, object)
        for j in np.unique(labels):
            p, members = state.probabilities[:-1, j], np.flatnonzero(labels == j)
            if not state.bernoulli:
                mean = max(1, round(state.counts[:-1, j].sum() / (state.counts[-1, j] or 1)))
                words = checks.count(mean if length is None else length, "length", 0, 2**31)
            # Small blocks keep a wide vocabulary within memory, and let Ctrl-C interrupt.
            for block in np.array_split(members, 1 + len(members) * width // 2**21):
                rows = (
                    random.random((len(block), width)) < p
                    if state.bernoulli or not width
                    else random.multinomial(words, p, len(block))
                )
                X[block] = rows if is_matrix else [_item_of(row, encoder) for row in rows]
        return X if is_matrix else X.tolist(), state.linear.class_array[labels]

    @property
    def probabilities_(self) -> Mapping[Key, float]:
        """The probabilities, keyed ``(None, class)`` and ``(class, attribute)``.

        In the Bernoulli model the latter is the probability that the attribute is present.
        """
        return _view(state := self.state_, state.probabilities)

    @property
    def counts_(self) -> Mapping[Key, float]:
        """The counts, expected where labels are hidden, keyed as `probabilities_` is."""
        return _view(state := self.state_, state.counts)

    @property
    def n_iter_(self) -> int:
        """The number of iterations of EM; counting is one."""
        return max(1, len(self.history_))

    def to_loglinear(self) -> MaxEnt:
        """Return the `MaxEnt` with the same p(y | x), whose weights come from log probabilities.

        It has ``warm_start=True``, so `fit` continues from there. Zero probabilities stay zero.

        Returns
        -------
        MaxEnt
        """
        model = MaxEnt(features=self.features, n_threads=self.n_threads, normalize=self.normalize)
        return model.set_params(warm_start=True).set_state(self._linear)

    def top_features(self, label: Label, n: int = 10) -> list[tuple[Label, float]]:
        """Return a class's likeliest attributes, as `MaxEnt.top_features` does."""
        return self._linear.top_features(label, n)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.kind == "multinomial"
        tags.classifier_tags.poor_score = True  # its checks use data that is not counts
        return tags

    def _linear_of(self, state: BayesCounts) -> Linear:
        return state.linear

    def _new_encoder(self, X: object) -> tuple[Encoder, object]:
        encoder, X = super()._new_encoder(X)
        return PresenceEncoder(encoder) if self.kind == "bernoulli" else encoder, X

    def _read(self, encoder: Encoder, X: object, grow: bool = False) -> Corpus:
        corpus = super()._read(encoder, X, grow)
        if min(corpus.entry_values().min(initial=0), corpus.dense.min(initial=0)) < 0:
            rows, columns = (corpus.to_scipy(len(encoder)) < 0).nonzero()
            for row, column in zip(rows[:1], columns[:1], strict=True):
                raise ValueError(
                    f"Negative values in data cannot be counts: item {row}, feature "
                    f"{encoder.name(int(column))!r}; MaxEnt takes any values"
                )
        return corpus

    def _steps(
        self, data: Part, declared: object, earlier: BayesCounts | None, adds: bool
    ) -> BayesSteps:
        """Read training data. It `adds` to the earlier counts, or else EM starts from those."""
        bernoulli = checks.choice(self.kind, "kind", ("multinomial", "bernoulli")) == "bernoulli"
        alpha = checks.number(self.alpha, "alpha", positive=bernoulli)
        if earlier is not None and earlier.bernoulli != bernoulli:
            raise ValueError("a fitted model cannot go on as another kind; fit it afresh")
        parts = shards_of(*data)
        encoder, rows = self._read_shards(parts, earlier.encoder.copy() if earlier else None, True)
        classes = classes_of(rows, earlier.classes if earlier else [], declared)
        check_classes(classes)
        n_cells = checks.cells(len(encoder) * len(classes), "the counts")
        what = f"Naive Bayes on {len(encoder):,} attributes and {len(classes):,} classes"
        checks.memory(16 * n_cells, what, "use fewer attributes, or MaxEnt(pairs='observed')")
        base = BayesCounts(encoder, classes, np.zeros((len(encoder) + 1, len(classes))), alpha)
        warm = None
        if earlier is not None and adds:
            base = base.plus(earlier)
        elif earlier is not None and earlier.classes == classes:
            warm = base.plus(earlier)
        return BayesSteps(rows, base, warm, parts.threads(self.n_threads))

    def _set_counted(self, steps: BayesSteps) -> Self:
        value, counts = steps.counted()
        return self.set_state(counts, Summary(value, "counting", True, []))


def _view(state: BayesCounts, table: Floats) -> TableView:
    classes, attributes = Names.of(state.classes), Names.of(state.encoder)
    return TableView((Names.of([None]), classes, table[-1:]), (classes, attributes, table[:-1].T))


def _item_of(counts: np.ndarray, encoder: Encoder) -> object:
    """Return the text or dict in which an encoder would find these counts of its attributes."""
    item = {encoder.name(int(k)): int(counts[k]) for k in np.flatnonzero(counts)}
    if isinstance(encoder, TextEncoder):
        return " ".join(str(term) for term in item for _ in range(item[term]))
    if isinstance(encoder, FrameEncoder):
        return {name: 0 for name, kind in encoder.schema.types.items() if kind == "number"} | item
    return item
