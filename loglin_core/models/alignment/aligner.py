"""The word aligner."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, replace
from typing import Any, Self

import numpy as np

from loglin_core._native import alignment
from loglin_core._native.alignment import LONGEST, MODELS, SYMMETRIZATIONS
from loglin_core._native.features import StringTable, decode_symbols
from loglin_core.metrics.links import alignment_error_rate, check_inside, link_sets
from loglin_core.models.alignment.bitext import MARKS, Bitext
from loglin_core.models.alignment.tables import MOST_TENSION, AlignerTables, TranslationView
from loglin_core.models.alignment.texts import read_texts
from loglin_core.models.alignment.training import Both, Expectation, Settings, run_gibbs
from loglin_core.models.base import Model, Summary
from loglin_core.models.checkpoint import watching
from loglin_core.models.mappings import Key
from loglin_core.sharding.inputs import refuse_distributed, shards_of
from loglin_core.solvers.em import run_em
from loglin_core.solvers.monitor import Callback
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Offsets, split, starts_of
from loglin_core.support.estimator import estimator
from loglin_core.support.normalization import normal_form, normalized

DIRECTIONS = ("forward", "reverse")
_ALPHAS = {"ibm1": 0.0, "ibm2": 0.0, "diagonal": 0.01}
Links = list[list[tuple[int, int]]]


@estimator
class Aligner(Model[AlignerTables], kind="aligner"):
    """Finds which words of a sentence and of its translation belong together.

    It trains in both directions. "forward" gives each target word one source word or none, and
    "reverse" gives each source word one target word or none. Sentences are lists of words, or
    `formats.Lines`, a `pathlib.Path` or an open file with one a line. A pair with an empty side, or
    over 1,000 words on one, gets no links.

    Parameters
    ----------
    model : str
        "ibm1" to "ibm5"; "diagonal", Model 2 with a prior that falls from the diagonal; "hmm"; or
        "gibbs", the Bayesian HMM with fertility, which is usually the best.
    alpha : float, optional
        The prior count of each translation: 0 for "ibm1" and "ibm2", 0.01 for "diagonal", where it
        makes EM variational Bayes, and else 0.001.
    null_probability : float, optional
        How likely a word is to have no link: 0.16 for "diagonal", else 0.2. IBM models learn it.
    tension : float
        How fast the diagonal prior falls.
    max_iter : int, optional
        Iterations of the model itself, after those of the simpler ones that it starts from. By
        default 5 of EM, 2 for Models 3 to 5, and for "gibbs" 8 to 200 sweeps, by the corpus's size.
    tol : float
        EM stops sooner if the estimated remaining decrease is below ``tol * max(1, objective)``.
    n_init : int
        For EM, starts of which the best is kept. For "gibbs", samplers that are averaged.
    warm_start : bool
        Go on from the present tables.
    n_threads, random_state, verbose, normalize
        As for `CRF`.

    Examples
    --------
    >>> source = [["the", "house"], ["the", "book"], ["a", "book"]]
    >>> target = [["das", "Haus"], ["das", "Buch"], ["ein", "Buch"]]
    >>> Aligner("ibm1").fit(source, target).predict([["a", "house"]], [["Haus", "ein"]])
    [[(0, 1), (1, 0)]]
    """

    _state_type = AlignerTables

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
    random_state: Any = 0
    verbose: bool = False
    normalize: str | None = "NFC"

    def fit(self, source: Any, target: Any = None, callback: Callback | None = None) -> Self:
        """Train on parallel sentences. The objective is the sum over both directions.

        `source` alone may be a Dask bag of (source, target) pairs.

        Parameters
        ----------
        source, target : sentences
        callback : function, optional
            Gets each record of `history_`, and stops training by returning True.

        Returns
        -------
        self
        """
        settings = self._settings()
        state = self._state if checks.flag(self.warm_start, "warm_start") else None
        if state and state.forward.model != settings.model:
            raise ValueError(
                f"warm_start cannot turn {state.forward.model!r} into {settings.model!r}"
            )
        known = (state.source_words, state.target_words) if state else (MARKS, MARKS)
        if settings.model == "gibbs":
            refuse_distributed(source, "the 'gibbs' aligner")
        parts, first = shards_of(source, target), (StringTable(known[0]), StringTable(known[1]))
        form = normal_form(self.normalize)
        words, texts = read_texts(parts, first, parts.threads(self.n_threads), form)

        def freeze(point: Both) -> Callable[[], AlignerTables]:
            copies = [
                replace(t, probabilities=t.probabilities.copy(), counts=np.copy(t.counts))  # type: ignore[arg-type]
                for t in point[0]
            ]
            return lambda: AlignerTables(*words, copies[0], copies[1])

        callback = watching(callback, self, freeze)
        earlier = [state.forward, state.reverse] if state else None
        if settings.model == "gibbs":
            both, summary = run_gibbs(texts, settings, earlier, self, callback)
        else:
            usual = 2 if settings.model in ("ibm3", "ibm4", "ibm5") else 5
            fit = run_em(Expectation(texts, settings, earlier), self, callback, usual)
            both = [
                replace(t, counts=0 * t.probabilities) if t.counts is None else t
                for t in fit.tables[0]
            ]
            summary = Summary(fit.objective, "em", fit.converged, fit.history)
        return self.set_state(AlignerTables(*words, both[0], both[1]), summary)

    def predict(self, source: Any, target: Any, symmetrize: str = "grow-diag-final-and") -> Links:
        """Align pairs, which need not have been seen in training.

        Parameters
        ----------
        source, target : sentences
        symmetrize : {"grow-diag-final-and", "intersection", "union", "forward", "reverse"}

        Returns
        -------
        list of sorted lists of (source index, target index)
        """
        how = checks.choice(symmetrize, "symmetrize", SYMMETRIZATIONS)
        return self._links(self._read(source, target)[0], how)

    def predict_proba(self, source: Any, target: Any, direction: str = "forward") -> list[Floats]:
        """Return the probability of each link.

        Parameters
        ----------
        source, target : sentences
        direction : {"forward", "reverse"}
            Forward, what a column lacks of 1 is the probability that its word has no link. In
            reverse, the same holds for the rows.

        Returns
        -------
        list of ndarray, each of shape (source length, target length)
        """
        reverse = checks.choice(direction, "direction", DIRECTIONS) == "reverse"
        text, lengths = self._read(source, target)
        tables, text = (
            self.state_.reverse if reverse else self.state_.forward,
            text.directions[reverse],
        )
        widths, heights = np.diff([side.starts for side in text])
        checks.cells(int((lengths[0] + 1) @ (lengths[1] + 1)), "the probabilities")
        starts = starts_of((widths + 1) * heights)
        tables.run(text, checks.threads(self.n_threads), posteriors=(cells := np.zeros(starts[-1])))
        result = []
        for own, height, shape in zip(
            split(cells.clip(0, 1), starts), heights, lengths.T, strict=True
        ):
            table = (
                own.reshape(height, -1)[:, 1:]
                if height
                else np.zeros(shape if reverse else shape[::-1])
            )
            result.append(table if reverse else table.T)
        return result

    def score(self, source: Any, target: Any, sure: Iterable[Any], possible: Any = None) -> float:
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
        text, lengths = self._read(source, target)
        gold = [link_sets(links) for links in (sure, possible) if links is not None]
        for links in gold:
            check_inside(links, lengths)
        return 1 - alignment_error_rate(gold[0], self._links(text), gold[-1])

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
        return TranslationView(self.state_, reverse, counts=False).smoothed(given, word)

    @property
    def probabilities_(self) -> Mapping[Key, float]:
        """The forward translation probabilities, keyed (source word or None, target word)."""
        return TranslationView(self.state_, reverse=False, counts=False)

    @property
    def counts_(self) -> Mapping[Key, float]:
        """Their expected counts, keyed alike."""
        return TranslationView(self.state_, reverse=False, counts=True)

    def _links(self, text: Bitext, how: str = "grow-diag-final-and") -> Links:
        state, n_threads = self.state_, checks.threads(self.n_threads)
        forward, reverse = (
            np.zeros(len(own.target.ids), np.int32)
            if how == other
            else tables.links(own, n_threads)
            for tables, own, other in zip(
                (state.forward, state.reverse), text.directions, DIRECTIONS[::-1], strict=True
            )
        )
        codes, starts = alignment.symmetrize(text, forward, reverse, how)
        distinct, places = np.unique(codes, return_inverse=True)  # equal links share one tuple
        return decode_symbols(
            places.astype(np.int32), starts, [divmod(k, LONGEST) for k in distinct.tolist()]
        )

    def _read(self, source: Any, target: Any) -> tuple[Bitext, Offsets]:
        words = self.state_.source_words, self.state_.target_words
        return Bitext.read(source, target, words, False, normal_form(self.normalize))

    def _settings(self) -> Settings:
        model = checks.choice(self.model, "model", sorted(MODELS))
        alpha = _ALPHAS.get(model, 0.001) if self.alpha is None else self.alpha
        alpha = checks.number(alpha, "alpha", positive=model == "gibbs", most=1000)
        if 0 < alpha < (least := 0.005 if model == "diagonal" else 1e-8):
            raise ValueError(
                f"with {model!r}, an alpha above 0 must be at least {least}, found {alpha}"
            )
        null = (
            (0.16 if model == "diagonal" else 0.2)
            if self.null_probability is None
            else self.null_probability
        )
        return Settings(
            model,
            alpha,
            checks.number(null, "null_probability", positive=True, most=0.99),
            checks.number(self.tension, "tension", most=MOST_TENSION),
            checks.threads(self.n_threads),
        )
