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
from loglin_core.models.checkpoint import watching
from loglin_core.models.choices import classifier
from loglin_core.models.choices.examples import check_classes, classes_of
from loglin_core.models.choices.maxent import MaxEnt
from loglin_core.models.choices.naive_bayes_training import BayesCounts, BayesSteps
from loglin_core.models.choices.targets import ClassTargets
from loglin_core.models.linear import Linear
from loglin_core.models.mappings import Key, Names, TableView
from loglin_core.sharding.inputs import shards_of
from loglin_core.sharding.shards import Part, Shards
from loglin_core.solvers.em import em
from loglin_core.solvers.monitor import Callback
from loglin_core.support import checks
from loglin_core.support.arrays import Floats
from loglin_core.support.estimator import estimator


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
    random_state: Any = 0
    verbose: bool = False
    normalize: str | None = "NFC"

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, callback: Callback | None = None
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
        earlier = self._state if checks.flag(self.warm_start, "warm_start") else None
        steps = self._steps(shards_of(X, y, sample_weight), (), earlier, adding=False)
        if not steps.hidden:
            return self._counted(steps)
        callback = watching(callback, self, lambda counts: lambda: counts)
        counts, value, converged, history = em(
            steps,
            n_init=self.n_init,
            max_iter=self.max_iter,
            tol=self.tol,
            random_state=self.random_state,
            verbose=self.verbose,
            callback=callback,
        )
        return self.set_state(counts, Summary(value, "em", converged, history))

    def partial_fit(
        self, X: Any, y: Any, classes: Iterable[Any] | None = None, sample_weight: Any = None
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
        declared = () if classes is None else classes
        steps = self._steps(shards_of(X, y, sample_weight), declared, self._state, adding=True)
        if steps.hidden:
            raise ValueError("partial_fit needs every label; fit runs EM over hidden ones")
        return self._counted(steps)

    predict_proba = classifier.predict_proba
    predict_log_proba = classifier.predict_log_proba

    def log_joint(self, X: Any, y: Any) -> Floats:
        """Return log p(x, y) for each row.

        A multinomial row is its words in one order, given their number.

        Parameters
        ----------
        X, y

        Returns
        -------
        ndarray
        """
        logs = self._scores(state := self._linear, X)
        return ClassTargets(y, len(logs)).log_probability(logs, state.classes, self.n_threads)

    def log_probability(self, X: Any, y: Any = None) -> Floats:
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
        self, n: int, random_state: Any = None, length: int | None = None
    ) -> tuple[Any, Any]:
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
        source, width = getattr(state.encoder, "source", state.encoder), len(state.encoder)
        dense = isinstance(source, MatrixEncoder)
        X: Any = np.zeros((n, width), np.int64) if dense else np.empty(n, object)
        for j in np.unique(labels):
            own, members = state.probabilities[:-1, j], np.flatnonzero(labels == j)
            if not state.bernoulli:
                mean = max(1, round(state.counts[:-1, j].sum() / (state.counts[-1, j] or 1)))
                words = checks.count(mean if length is None else length, "length", 0, 2**31)
            # Small blocks keep a wide vocabulary within memory, and let Ctrl-C be heard.
            for block in np.array_split(members, 1 + len(members) * width // 2**21):
                if state.bernoulli or not width:
                    rows = random.random((len(block), width)) < own
                else:
                    rows = random.multinomial(words, own, len(block))  # type: ignore[assignment]
                X[block] = rows if dense else _written(rows, source)
        return X if dense else X.tolist(), self.classes_[labels]

    @property
    def probabilities_(self) -> Mapping[Key, float]:
        """The probabilities, keyed ``(None, class)`` and ``(class, attribute)``.

        In the Bernoulli model the latter is the probability that the attribute is present.
        """
        return self._view(self.state_.probabilities)

    @property
    def counts_(self) -> Mapping[Key, float]:
        """The counts, expected where labels are hidden, keyed as `probabilities_` is."""
        return self._view(self.state_.counts)

    @property
    def n_iter_(self) -> int:
        """The number of iterations of EM; counting is one."""
        return max(1, len(self.history_))

    def to_loglinear(self) -> MaxEnt:
        """Give the `MaxEnt` with the same p(y | x), whose weights come from the log probabilities.

        It has ``warm_start=True``, so `fit` goes on from there. Zero probabilities stay zero.

        Returns
        -------
        MaxEnt
        """
        twin = MaxEnt(
            features=self.features,
            warm_start=True,
            n_threads=self.n_threads,
            normalize=self.normalize,
        )
        return twin.set_state(self._linear, None)

    def top_features(self, label: Any, n: int = 10) -> list[tuple[Any, float]]:
        """Return a class's likeliest attributes, as `MaxEnt.top_features` does."""
        return self._linear.top_features(label, n)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self.kind == "multinomial"
        tags.classifier_tags.poor_score = True  # its checks use data that is not counts
        return tags

    @property
    def _linear(self) -> Linear:
        return self.state_.linear

    def _read(self, encoder: Encoder, X: Any, grow: bool = False) -> Corpus:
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
        self, parts: Shards[Part], declared: Any, earlier: BayesCounts | None, adding: bool
    ) -> BayesSteps:
        bernoulli = checks.choice(self.kind, "kind", ("multinomial", "bernoulli")) == "bernoulli"
        alpha = checks.number(self.alpha, "alpha", positive=bernoulli)
        if earlier is not None and earlier.bernoulli != bernoulli:
            raise ValueError("a fitted model cannot go on as another kind; fit it afresh")
        first = None if earlier is None else earlier.encoder.copy()
        encoder, rows = self._read_shards(parts, first, grow=True)
        classes = classes_of(rows, earlier.classes if earlier else [], declared)
        check_classes(classes)
        checks.cells(len(encoder) * len(classes), "the counts")
        counts = np.zeros((len(encoder) + 1, len(classes)))
        carried = earlier and BayesCounts(
            encoder, classes, earlier.aligned(encoder, classes), alpha
        )
        blank = carried if carried and adding else BayesCounts(encoder, classes, counts, alpha)
        steps = BayesSteps(blank, rows, parts.threads(self.n_threads))
        steps.warm = carried if earlier and earlier.classes == classes else None
        return steps

    def _new_encoder(self, X: Any) -> tuple[Encoder, Any]:
        encoder, X = super()._new_encoder(X)
        return PresenceEncoder(encoder) if self.kind == "bernoulli" else encoder, X

    def _counted(self, steps: BayesSteps) -> Self:
        value, counts = steps.counted()
        return self.set_state(counts, Summary(value, "counting", True, []))

    def _view(self, table: Floats) -> TableView:
        classes, attributes = Names.of(self.state_.classes), Names.of(self.state_.encoder)
        return TableView(
            (Names.of([None]), classes, table[-1:]), (classes, attributes, table[:-1].T)
        )


def _written(rows: Any, encoder: Encoder) -> Any:
    """Put counts of attributes into the texts or dicts that an encoder reads."""
    items = [{encoder.name(int(k)): int(row[k]) for k in np.flatnonzero(row)} for row in rows]
    if isinstance(encoder, TextEncoder):
        return [" ".join(term for term in item for _ in range(item[term])) for item in items]
    if isinstance(encoder, FrameEncoder):
        zeros = {name: 0 for name, kind in encoder.schema.types.items() if kind == "number"}
        return [zeros | item for item in items]
    return items
