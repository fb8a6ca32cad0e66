"""A hidden Markov model whose emissions are log-linear in the features of words."""

from collections.abc import Callable
from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Self

from loglin_core.features.encoder import ReadOptions
from loglin_core.features.index import FeatureIndex
from loglin_core.features.items import ItemEncoder
from loglin_core.features.labels import accuracy
from loglin_core.features.symbols import SymbolEncoder, read_symbols
from loglin_core.models import linear_methods, tuning
from loglin_core.models.base import Fitted
from loglin_core.models.chains import tagger
from loglin_core.models.chains.feature_hmm_training import (
    DirectGradient,
    FeatureTables,
    attributes_of,
)
from loglin_core.models.chains.generative import JointTagger
from loglin_core.models.chains.hmm_data import HMMData
from loglin_core.models.linear import Explanation
from loglin_core.models.training import Loss, Options, check_validation, train
from loglin_core.models.tuning import (
    Metric,
    check_metric,
    fit_with_auto_l2,
    is_auto,
    validation_score,
)
from loglin_core.models.unknown_words import UnknownWords
from loglin_core.sharding.shards import Part
from loglin_core.solvers.monitor import Callback
from loglin_core.support import checks
from loglin_core.support.estimator import estimator
from loglin_core.support.normalization import normal_form
from loglin_core.support.types import Inputs, Label, RandomState, SampleWeight, Targets

# With hidden labels, training by default runs for MIN_ITERATIONS or for MIN_WORK multiply-adds,
# whichever is longer, and then until an iteration lowers the objective by under a share MIN_GAIN.
MIN_ITERATIONS, MIN_WORK, MIN_GAIN = 500, 9e10, 1e-4


@estimator
class FeatureHMM(JointTagger[FeatureTables], kind="feature-hmm"):
    """An HMM in which words that look alike share what they learn.

    A state's score for a word sums weights for the word, its lower-cased form, its shape, its
    length and its last one to three letters. It is trained by the gradient of the likelihood, with
    labels, without them, or with some.

    With hidden labels, the objective still falls long after the states settle. So if `tol` and
    `max_iter` have their defaults, training also stops once 500 iterations are done, or more on
    small data, and an iteration gains less than 0.01%. `converged_` is then None.

    Parameters
    ----------
    n_hidden : int, optional
        The number of states, which is needed without labels.
    normalization : {"local", "global"}
        "local" normalises each decision, the end included. "global" normalises once, exactly, over
        all sequences of the same length.
    solver : str
        "auto", "lbfgs", "owlqn", "cg", "newton-cg" or "gd".
    l1, l2, tol, max_iter, patience, warm_start, n_threads, random_state, verbose, normalize
        As for `CRF`.
    """

    n_hidden: int | None = None
    normalization: str = "local"
    _: KW_ONLY
    l1: float = 0.0
    l2: float | str = 1.0
    solver: str = "auto"
    tol: float = 1e-5
    max_iter: int | None = None
    patience: int | None = None
    warm_start: bool = False
    n_threads: int | None = None
    random_state: RandomState = 0
    verbose: bool = False
    normalize: str | None = "NFC"

    weights_ = linear_methods.weights_
    weight_names = linear_methods.weight_names
    top_features = linear_methods.top_features
    objective = linear_methods.objective
    expectations = linear_methods.expectations
    standard_errors = linear_methods.standard_errors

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
        X : iterable of sequences of symbols
        y : iterable of sequences, optional
            A label, or a whole sequence, may be None; a label may be a set.
        sample_weight, validation, callback, metric
            As for `CRF.fit`. Without any labels, ``l2="auto"`` follows the likelihood.

        Returns
        -------
        self
        """
        check_metric(self, metric, validation := check_validation(validation))
        if is_auto(self):
            data = {"X": X, "y": y, "sample_weight": sample_weight}
            metric = metric or ("log_likelihood" if y is None and validation is None else None)
            return fit_with_auto_l2(self, data, validation, "Xy", callback=callback, metric=metric)
        options = Options(self, Loss.likelihood(self), validation, callback)
        start, objective = self._prepare(Part(X, y, sample_weight), self._warm_state(), grow=True)
        iterations = max(MIN_ITERATIONS, int(MIN_WORK / objective.traits.work))
        settle = (iterations, MIN_GAIN) if objective.hides_labels else None
        score = validation_score(self, metric, validation, partial(self._validation_score, start))
        result = train(objective, start, options, score, settle=settle)
        return self.set_state(start.with_weights(result.weights), result)

    l2_ = tuning.l2_

    def explain(self, x: Label, label: Label = None) -> Explanation:
        """Show how a symbol's attributes make up a state's score for it.

        Parameters
        ----------
        x : symbol
        label : optional
            By default the state that is most likely to emit it.

        Returns
        -------
        list of (attribute, value, weight, contribution)
        """
        state, text = self.state_, read_symbols([[x]], normal_form(self.normalize))
        if (row := int(state.symbols.rows(text)[0])) < 0:
            raise ValueError(f"the model cannot emit the symbol {x!r}")
        if label is None:
            label = state.labels[state.joint_scores.table[row].argmax()]
        return state.explain(state.corpus, row, label)

    def _n_parameters(self, fitted: Fitted[FeatureTables]) -> int:
        return int((fitted.state.weights != 0).sum())

    def _prepare(
        self, data: Part, earlier: FeatureTables | None, grow: bool
    ) -> tuple[FeatureTables, DirectGradient]:
        """Return a state and its objective. Without `grow`, the state is `earlier` itself."""
        loss, known = Loss.likelihood(self), earlier.labels if earlier else []
        sequences = HMMData(data, known, self.n_hidden, self.normalize)
        state = self._initial_state(sequences, earlier) if grow or not earlier else earlier
        if state.labels != sequences.states:
            raise ValueError(f"the model has no label {sequences.states[len(known)]!r}")
        return state, DirectGradient(state, sequences, loss.l1, loss.l2, self.n_threads)

    def _initial_state(self, data: HMMData, earlier: FeatureTables | None) -> FeatureTables:
        local = checks.choice(self.normalization, "normalization", ("local", "global")) == "local"
        symbols = earlier.symbols.copy() if earlier else SymbolEncoder()
        symbols.grow(data.symbols)
        if earlier is None:  # add the classes of unknown words to the symbols
            UnknownWords(symbols, data.symbol_counts(symbols), None)
        encoder, n = earlier.encoder.copy() if earlier else ItemEncoder(), len(data.states)
        rows = map(attributes_of, symbols.names)
        encoder.read(rows, ReadOptions(nested=False, grow=True, n_threads=1))
        blocks = {
            "attributes": FeatureIndex(len(encoder), n),
            "transitions": FeatureIndex(n + 2, n),
        }
        state = FeatureTables.zeros(encoder, data.states, **blocks)
        state = replace(state, symbols=symbols, local=local, ends=local)
        if earlier is not None:
            return state.continuing(earlier)
        # States that no label tells apart would stay alike for ever without some noise.
        noise = checks.generator(self.random_state).normal(0, 0.1, (len(encoder) + n + 2, n))
        return state.with_weights((noise * (data.n_labelled == 0)).ravel())

    def _validation_score(
        self, start: FeatureTables, X: object, y: object
    ) -> Callable[[FeatureTables], float]:
        """Read validation data once, and return the function that scores any weights on it."""
        chains, states = self._lattices(X, start)
        gold = tagger.label_sets(y, chains.starts, states)
        return lambda state: accuracy(state.joint_scores.rescored(chains).best(), gold)
