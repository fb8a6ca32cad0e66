"""A hidden Markov model whose emissions are log-linear in the features of words."""

from collections.abc import Callable
from dataclasses import KW_ONLY, replace
from typing import Any, Self

from loglin_core._native.features import StringTable
from loglin_core.features.encoder import ReadOptions
from loglin_core.features.index import FeatureIndex
from loglin_core.features.items import ItemEncoder
from loglin_core.features.labels import LabelSequences, accuracy
from loglin_core.features.symbols import SymbolEncoder, read_symbols
from loglin_core.models import linear_methods
from loglin_core.models.chains.feature_hmm_training import (
    DirectGradient,
    FeatureTables,
    attributes_of,
    identity,
)
from loglin_core.models.chains.generative import JointScores, JointTagger
from loglin_core.models.chains.hmm_data import Sequences
from loglin_core.models.training import Loss, Options, check_validation, train
from loglin_core.models.unknown_words import UnknownWords
from loglin_core.sharding.inputs import shards_of
from loglin_core.sharding.shards import Part
from loglin_core.solvers.monitor import Callback
from loglin_core.support import checks
from loglin_core.support.estimator import estimator
from loglin_core.support.normalization import normal_form

# With hidden labels, training by default goes on for the longer of these, and then until an
# iteration lowers the objective by less than a share LEAST_GAIN.
LEAST_ITERATIONS, WORK, LEAST_GAIN = 500, 9e10, 1e-4


@estimator
class FeatureHMM(JointTagger[FeatureTables], kind="feature-hmm"):
    """An HMM in which words that look alike share what they learn.

    A state's score for a word sums weights for the word, its lower-cased form, its shape, its
    length and its last one to three letters. It is trained by the gradient of the likelihood, with
    labels, without them, or with some.

    With hidden labels, the objective creeps on long after the states settle. So if `tol` and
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
    l2: float = 1.0
    solver: str = "auto"
    tol: float = 1e-5
    max_iter: int | None = None
    patience: int | None = None
    warm_start: bool = False
    n_threads: int | None = None
    random_state: Any = 0
    verbose: bool = False
    normalize: str | None = "NFC"

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        validation: tuple[Any, Any] | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Train the model.

        Parameters
        ----------
        X : iterable of sequences of symbols
        y : iterable of sequences, optional
            A label, or a whole sequence, may be None; a label may be a set.
        sample_weight, validation, callback
            As for `CRF.fit`.

        Returns
        -------
        self
        """
        options = Options(self, Loss.likelihood(self), check_validation(validation), callback)
        start, objective = self._prepare(Part(X, y, sample_weight), self._warm_state(), grow=True)
        score = None if validation is None else self._scoring(start, Part(*validation[:2]))
        settle = max(LEAST_ITERATIONS, int(WORK / objective.traits.work)), LEAST_GAIN
        result = train(
            objective, start, options, score, settle=settle if objective.hides_labels else None
        )
        return self.set_state(start.with_weights(result.weights), result)

    weights_ = linear_methods.weights_
    weight_names = linear_methods.weight_names
    top_features = linear_methods.top_features
    objective = linear_methods.objective
    expectations = linear_methods.expectations
    standard_errors = linear_methods.standard_errors

    @property
    def classes_(self) -> list[Any]:
        """The states, in the order of the columns of marginals."""
        return list(self.state_.labels)

    def explain(self, x: Any, label: Any = None) -> list[tuple[Any, float, float, float]]:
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
        state = self.state_
        text = read_symbols([[x]], normal_form(self.normalize))
        if (row := int(state.symbols.rows(text)[0])) < 0:
            raise ValueError(f"the model cannot emit the symbol {x!r}")
        if label is None:
            label = state.labels[state.joint_scores.table[row].argmax()]
        return state.explain(state.corpus, row, label)

    @classmethod
    def _twin_of(
        cls, scores: JointScores, states: list[Any], n_threads: int | None, normalize: str | None
    ) -> Self:
        encoder = ItemEncoder(StringTable(map(identity, scores.encoder.names)))
        options = {"symbols": scores.encoder, "local": False, "ends": scores.ends}
        tables = {"attributes": scores.table[: len(encoder)], "transitions": scores.block}
        state = replace(FeatureTables.of_scores(encoder, states, **tables), **options)
        twin = cls(len(states), "global", warm_start=True, n_threads=n_threads, normalize=normalize)
        return twin.set_state(state, None)

    def _scores(self) -> JointScores:
        return self.state_.joint_scores

    def _scoring(self, state: FeatureTables, data: Part) -> Callable[[FeatureTables], float]:
        text, labelling = read_symbols(data.X, normal_form(self.normalize)), LabelSequences(data.y)
        labelling.check_lengths(text.starts)
        rows = state.symbols.rows(text, warns=True)
        gold = labelling.against(state.labels, strict=False)
        n_threads = checks.threads(self.n_threads)
        return lambda trial: accuracy(
            trial.joint_scores.chains(rows, text.starts, n_threads).best(), gold
        )

    def _prepare(
        self, data: Part, earlier: FeatureTables | None, grow: bool
    ) -> tuple[FeatureTables, DirectGradient]:
        known = earlier.labels if earlier else []
        parts = shards_of(*data, needs_y=False)
        read = Sequences(parts, self.n_hidden, known, normal_form(self.normalize))
        if earlier is not None and not grow:
            if read.states != known:
                raise ValueError(f"the model has no label {read.states[len(known)]!r}")
            state = earlier
        else:
            state = self._grown(read, earlier)
        return state, DirectGradient(state, read, *Loss.likelihood(self)[1:], self.n_threads)

    def _grown(self, data: Sequences, earlier: FeatureTables | None) -> FeatureTables:
        local = checks.choice(self.normalization, "normalization", ("local", "global")) == "local"
        symbols = earlier.symbols.copy() if earlier else SymbolEncoder()
        symbols.grow(data.symbols)
        if earlier is None:
            UnknownWords(symbols, data.totals(symbols), None)
        encoder = earlier.encoder.copy() if earlier else ItemEncoder()
        encoder.read(map(attributes_of, symbols.names), ReadOptions(False, True, 1))
        states, n = data.states, len(data.states)
        state = FeatureTables.zeros(
            encoder,
            states,
            attributes=FeatureIndex(len(encoder), n),
            transitions=FeatureIndex(n + 2, n),
        )
        state = replace(state, symbols=symbols, local=local, ends=local)
        if earlier is not None:
            return state.continuing(earlier)
        # States that no label tells apart would stay alike for ever without some noise.
        unnamed = data.labelled == 0
        noise = checks.generator(self.random_state).normal(0, 0.1, (len(encoder) + n + 2, n))
        return replace(state, weights=(noise * unnamed).ravel())
