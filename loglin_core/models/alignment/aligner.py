"""The word aligner."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY
from typing import Literal, Self, overload

import numpy as np

from loglin_core._native.alignment import MODELS, SYMMETRIZATIONS
from loglin_core._native.features import StringTable
from loglin_core.formats.sentences import Sentences
from loglin_core.metrics.links import LinkLists, alignment_error_rate, check_inside, link_sets
from loglin_core.models.alignment.bitext import MARKS, Bitext, read_shards
from loglin_core.models.alignment.estimation import FERTILITY_MODELS
from loglin_core.models.alignment.tables import (
    MAX_TENSION,
    AlignerTables,
    Direction,
    Links,
    TranslationView,
)
from loglin_core.models.alignment.training import EMSteps, GibbsSampling
from loglin_core.models.base import Model
from loglin_core.models.checkpoint import watching
from loglin_core.models.mappings import Key
from loglin_core.models.training import train_em
from loglin_core.sharding.inputs import refuse_distributed, shards_of
from loglin_core.solvers.monitor import Callback, Monitor
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Offsets
from loglin_core.support.arrow import ArrowArray, arrow_column, wants_arrow
from loglin_core.support.estimator import estimator
from loglin_core.support.normalization import normal_form, normalized
from loglin_core.support.types import RandomState

DIRECTIONS = ("forward", "reverse")
_DEFAULT_ALPHAS = {"ibm1": 0.0, "ibm2": 0.0, "diagonal": 0.01}


@estimator
class Aligner(Model[AlignerTables], kind="aligner"):
    """A word aligner: links the words of a sentence to those of its translation.

    It trains in both directions. "forward" links each target word to at most one source word, and
    "reverse" links each source word to at most one target word. Sentences are lists of words, or
    `formats.Lines`, a `pathlib.Path` or an open file with one sentence a line. A pair with an empty
    side, or with over 1,000 words on one side, gets no links.

    Parameters
    ----------
    model : str
        "ibm1" to "ibm5"; "diagonal", Model 2 with a prior that favours the diagonal; "hmm"; or
        "gibbs", the Bayesian HMM with fertility, which is usually the best.
    alpha : float, optional
        The prior count of each translation: 0 for "ibm1" and "ibm2", 0.01 for "diagonal", where it
        makes EM variational Bayes, and else 0.001.
    null_probability : float, optional
        How likely a word is to have no link: 0.16 for "diagonal", else 0.2. IBM models learn it.
    tension : float
        How fast the diagonal prior decays away from the diagonal.
    max_iter : int, optional
        Iterations of the model itself, after those of the simpler ones that it starts from. By
        default 5 of EM, 2 for Models 3 to 5, and for "gibbs" 8 to 200 sweeps, by the corpus's size.
    tol : float
        EM stops sooner if the estimated remaining decrease is below ``tol * max(1, objective)``.
    n_init : int
        The number of restarts of EM, of which the best is kept, or of Gibbs samplers to average.
    warm_start : bool
        Continue training from the fitted tables.
    n_threads, random_state, verbose, normalize
        As for `CRF`.

    Examples
    --------
    >>> source = [["the", "house"], ["the", "book"], ["a", "book"]]
    >>> target = [["das", "Haus"], ["das", "Buch"], ["ein", "Buch"]]
    >>> Aligner("ibm1").fit(source, target).predict([["a", "house"]], [["Haus", "ein"]])
    [[(0, 1), (1, 0)]]
    """

    model: str = "hmm"
    _: KW_ONLY
    alpha: float | None = None
    null_probability: float | None = None
    tension: float = 5.0
    max_iter: int | None = None
    tol: float = 1e-5
    n_init: int = 1
    warm_start: bool = False
    n_threads: int | None = None
    random_state: RandomState = 0
    verbose: bool = False
    normalize: str | None = "NFC"

    def fit(
        self, source: Sentences, target: Sentences | None = None, callback: Callback | None = None
    ) -> Self:
        """Train on parallel sentences. The objective is the sum over both directions.

        `source` alone may be a Dask bag of (source, target) pairs.

        Parameters
        ----------
        source, target : sentences
        callback : function, optional
            Receives each record of `history_`, and stops training by returning True.

        Returns
        -------
        self
        """
        model = checks.choice(self.model, "model", sorted(MODELS))
        priors, state = self._checked_priors(), self._warm_state()
        if state and state.forward.model != model:
            raise ValueError(f"warm_start cannot turn {state.forward.model!r} into {model!r}")
        if model == "gibbs":
            refuse_distributed(source, "the 'gibbs' aligner")
        parts = shards_of(source, target)
        known = (state.source_words, state.target_words) if state else (MARKS, MARKS)
        words = StringTable(known[0]), StringTable(known[1])
        words, text = read_shards(parts, words, normal_form(self.normalize))
        earlier = [state.forward, state.reverse] if state else []
        texts, n_threads = [text, text.map(Bitext.reversed)], parts.threads(self.n_threads)
        setup = words, texts, earlier, model, *priors, n_threads

        def freeze(tables: list[Direction]) -> Callable[[], AlignerTables]:
            frozen = AlignerTables(*words, *map(Direction.copy, tables))
            return lambda: frozen

        if model == "gibbs":
            monitor = Monitor(0, self.max_iter, watching(callback, self, freeze), self.verbose)
            n_init = checks.count(self.n_init, "n_init")
            tables, summary = GibbsSampling(*setup).run(monitor, n_init, self.random_state)
        else:
            n_iterations = 2 if model in FERTILITY_MODELS else 5
            tables, summary = train_em(self, EMSteps(*setup), callback, freeze, n_iterations)
        return self.set_state(AlignerTables(*words, *tables), summary)

    @overload
    def predict(
        self, source: Sentences, target: Sentences, symmetrize: str = ..., output: None = None
    ) -> Links: ...
    @overload
    def predict(
        self,
        source: Sentences,
        target: Sentences,
        symmetrize: str = ...,
        *,
        output: Literal["arrow"],
    ) -> ArrowArray: ...
    def predict(
        self,
        source: Sentences,
        target: Sentences,
        symmetrize: str = "grow-diag-final-and",
        output: str | None = None,
    ) -> Links | ArrowArray:
        """Align pairs, which need not have been seen in training.

        Parameters
        ----------
        source, target : sentences
        symmetrize : {"grow-diag-final-and", "intersection", "union", "forward", "reverse"}
        output : "arrow", optional
            Return an Arrow column of lists of structs (source, target), with a null where either
            side has one.

        Returns
        -------
        list of sorted lists of (source index, target index)
        """
        state, method = self.state_, checks.choice(symmetrize, "symmetrize", SYMMETRIZATIONS)
        n_threads = checks.threads(self.n_threads)
        if not wants_arrow(output):
            return state.align(self._read(state, source, target)[0], method, n_threads)
        # A stream can be imported only once.
        sides = [
            side if (column := arrow_column(side)) is None else column for side in (source, target)
        ]
        text = self._read(state, *sides)[0]
        return state.align_to_arrow(text, method, n_threads).null_where(*sides)

    def predict_proba(
        self, source: Sentences, target: Sentences, direction: str = "forward"
    ) -> list[Floats]:
        """Return the probability of each link.

        Parameters
        ----------
        source, target : sentences
        direction : {"forward", "reverse"}
            With "forward", 1 minus a column's sum is the probability that its word has no link.
            With "reverse", the same holds for the rows.

        Returns
        -------
        list of ndarray, each of shape (source length, target length)
        """
        state, n_threads = self.state_, checks.threads(self.n_threads)
        text, lengths = self._read(state, source, target)
        checks.cells(int((lengths[0] + 1) @ (lengths[1] + 1)), "the probabilities")
        if checks.choice(direction, "direction", DIRECTIONS) == "forward":
            tables = [table.T for table in state.forward.posteriors(text, n_threads)]
        else:
            tables = state.reverse.posteriors(text.reversed(), n_threads)
        pairs = zip(tables, lengths.T, strict=True)
        return [table if table.size else np.zeros(shape) for table, shape in pairs]

    def score(
        self,
        source: Sentences,
        target: Sentences,
        sure: LinkLists,
        possible: LinkLists | None = None,
    ) -> float:
        """Return 1 minus the alignment error rate of `predict`.

        Parameters
        ----------
        source, target : sentences
        sure, possible
            As for `metrics.alignment_error_rate`.

        Returns
        -------
        float
        """
        state = self.state_
        text, lengths = self._read(state, source, target)
        gold = [link_sets(links) for links in (sure, possible) if links is not None]
        for links in gold:
            check_inside(links, lengths)
        predicted = state.align(text, "grow-diag-final-and", checks.threads(self.n_threads))
        return 1 - alignment_error_rate(gold[0], predicted, gold[-1])

    def translation_probability(
        self, word: str, given: str | None, direction: str = "forward"
    ) -> float:
        """Return t(word | given), or 0 if either word is unknown.

        Parameters
        ----------
        word : str
            A target word, or in reverse a source word.
        given : str or None
            A word of the other language, or None for the null word.
        direction : {"forward", "reverse"}

        Returns
        -------
        float
        """
        reverse = checks.choice(direction, "direction", DIRECTIONS) == "reverse"
        given, word = normalized((given, word), normal_form(self.normalize))
        return TranslationView(self.state_, reverse).smoothed(given, word)

    @property
    def probabilities_(self) -> Mapping[Key, float]:
        """The forward translation probabilities, keyed (source word or None, target word)."""
        return TranslationView(self.state_)

    @property
    def counts_(self) -> Mapping[Key, float]:
        """Their expected counts, keyed alike."""
        return TranslationView(self.state_, counts=True)

    def _read(self, state: AlignerTables, source: object, target: object) -> tuple[Bitext, Offsets]:
        words = state.source_words, state.target_words
        return Bitext.read(source, target, words, False, normal_form(self.normalize))

    def _checked_priors(self) -> tuple[float, float, float]:
        """Return `alpha`, `null_probability` and `tension`, with the model's defaults."""
        model, alpha, null = self.model, self.alpha, self.null_probability
        alpha = _DEFAULT_ALPHAS.get(model, 0.001) if alpha is None else alpha
        alpha = checks.number(alpha, "alpha", positive=model == "gibbs", most=1000)
        if 0 < alpha < (least := 0.005 if model == "diagonal" else 1e-8):
            raise ValueError(
                f"with {model!r}, an alpha above 0 must be at least {least}, found {alpha}"
            )
        if null is None:
            null = 0.16 if model == "diagonal" else 0.2
        null = checks.number(null, "null_probability", positive=True, most=0.99)
        return alpha, null, checks.number(self.tension, "tension", most=MAX_TENSION)
