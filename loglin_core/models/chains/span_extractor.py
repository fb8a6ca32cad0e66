"""Finds labelled spans in raw text: a tokeniser, joined to a tagger."""

import copy
from collections.abc import Iterable
from dataclasses import KW_ONLY, replace
from itertools import chain
from typing import Literal, Self, overload

import numpy as np

from loglin_core.metrics.report import Report, compare_spans
from loglin_core.models.base import Model, Summary
from loglin_core.models.chains.conditional import LinearTagger
from loglin_core.models.chains.crf import CRF
from loglin_core.models.chains.extraction import (
    Extraction,
    WordTagger,
    checked_tagger,
    listed_texts,
)
from loglin_core.models.checkpoint import enclosing
from loglin_core.models.training import check_validation
from loglin_core.solvers.monitor import Callback
from loglin_core.support import checks
from loglin_core.support.arrays import starts_of
from loglin_core.support.arrow import ArrowArray, arrow_column, wants_arrow
from loglin_core.support.errors import counting_from
from loglin_core.support.estimator import Estimator, estimator
from loglin_core.support.normalization import normalized
from loglin_core.support.spans import Labelled, Span, SpanLists, Spans, spans_of_texts
from loglin_core.support.stored import Record, class_of, expect, field, kind_of
from loglin_core.support.types import Inputs, SampleWeight, Targets

_BATCH = 2000  # texts that are tokenised at a time


def default_tagger() -> CRF:
    """Return the tagger that an extractor trains unless it is given one."""
    return CRF("rich", span_scheme="iobes", l2=0.2)


@estimator
class SpanExtractor(Model[Extraction], kind="span-extractor"):
    """Finds labelled spans, such as named entities, in raw text.

    The tokeniser is saved with the model, so serving splits text as training did. Offsets count the
    characters of the strings that you pass. No span crosses a blank line, unless one in
    training did.

    Parameters
    ----------
    tagger : model, optional
        Any tagger of words; a copy of it is trained. By default,
        ``CRF("rich", span_scheme="iobes", l2=0.2)``. One without templates gets "rich".
    tokenizer : "words", "whitespace", "characters" or a regular expression
        "words" makes a token of each run of letters and digits, and of each other character. In
        scripts without spaces, such as Chinese, Japanese and Thai, each character is a token. A
        character includes its combining marks. With a regular expression, each match is a token.
    warm_start : bool
        Start from the fitted tagger, keeping its labels and attributes and adding new ones.
    n_threads : int, optional
        By default, the tagger's own `n_threads`.

    Examples
    --------
    >>> texts, spans = ["Ann met Bo.", "Eve saw Al."], [[(0, 3, "PER"), (8, 10, "PER")]] * 2
    >>> [span[:3] for span in SpanExtractor().fit(texts, spans).predict(["Ida met Jo."])[0]]
    [(0, 3, 'PER'), (8, 10, 'PER')]
    """

    tagger: WordTagger | None = None
    tokenizer: str = "words"
    _: KW_ONLY
    warm_start: bool = False
    n_threads: int | None = None

    _requires_y = True

    def fit(
        self,
        X: Inputs,
        y: Targets,
        sample_weight: SampleWeight = None,
        validation: tuple[Inputs, Targets] | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Train the tagger.

        Parameters
        ----------
        X : iterable of str
        y : iterable of lists of (start, end, label)
            Spans must not overlap. One that cuts a token is widened, and counted in `n_cut_spans_`.
        sample_weight, validation, callback
            As for the tagger's `fit`. A `Checkpoint` saves the whole extractor.

        Returns
        -------
        self
        """
        tagger = self._new_tagger()
        own_threads = tagger.n_threads
        if (earlier := self._warm_state()) is not None:
            tagger = _continuing(earlier.tagger, tagger)
        state = Extraction(tagger, self.tokenizer, earlier is None or earlier.by_paragraph)
        if (labelled := state.labelled(X, y)).has_divided_span:
            state, labelled = replace(state, by_paragraph=False), labelled.joined()
        tagger = state.tagger_on(self.n_threads)
        tokens, labels, firsts, n_cut = labelled
        if tokens and all(label == "O" for label in chain.from_iterable(labels)):
            raise ValueError("there is nothing to train on: no text has a span")

        def finished(trained: object) -> Extraction:
            trained = checked_tagger(trained).set_params(n_threads=own_threads)
            return replace(state, tagger=trained, n_cut_spans=n_cut)

        options: Record = {}
        if sample_weight is not None:
            weights = checks.sample_weights(sample_weight, len(firsts) - 1)
            options["sample_weight"] = np.repeat(weights, np.diff(firsts))
        options["callback"] = enclosing(
            callback, lambda trained, summary: copy.copy(self).set_state(finished(trained), summary)
        )
        if (held_out := check_validation(validation)) is not None:
            options |= {"validation": state.labelled(*held_out)[:2], "metric": "span_f1"}
        tagger.fit(tokens, labels, **options)
        summary = Summary(tagger.objective_, tagger.solver_, tagger.converged_, tagger.history_)
        return self.set_state(finished(tagger), summary)

    @overload
    def predict(self, X: Inputs, output: None = None) -> list[Spans]: ...
    @overload
    def predict(self, X: Inputs, output: Literal["arrow"]) -> ArrowArray: ...
    def predict(self, X: Inputs, output: str | None = None) -> list[Spans] | ArrowArray:
        """Find the spans of each text.

        Parameters
        ----------
        X : iterable of str
        output : "arrow", optional
            Return an Arrow column of lists of structs.

        Returns
        -------
        list of list of Span
            Each is (start, end, label, probability). A perceptron or an SVM has the probability
            NaN until it is calibrated. A notebook shows the texts with their spans highlighted.
        """
        state = self.state_
        if output is None and type(X) is list and len(X) <= _BATCH:
            return SpanLists(state.spans(X, self.n_threads))
        column = arrow_column(X)
        is_arrow, found = wants_arrow(output), SpanLists()
        texts = listed_texts(X if column is None else column)
        for first in range(0, len(texts), _BATCH):
            with counting_from(first):
                found += state.spans(texts[first : first + _BATCH], self.n_threads)
        if not is_arrow:
            return found
        starts, ends, labels, shares = list(zip(*chain(*found), strict=True)) or [()] * 4
        numbers = {label: k for k, label in enumerate(_labels_of(state))}
        return (
            ArrowArray.of_structs(
                start=np.array(starts, np.int64),
                end=np.array(ends, np.int64),
                label=ArrowArray.of_labels(
                    np.array([numbers[k] for k in labels], int), list(numbers)
                ),
                probability=np.array(shares, np.float64),
            )
            .in_lists(starts_of(list(map(len, found))))
            .null_where(column)
        )

    def report(self, X: Inputs, y: Targets) -> Report:
        """Score the spans by label. A span is right if its label and both of its ends are.

        Parameters
        ----------
        X, y
            As for `fit`. Spaces at the ends of a gold span do not count.

        Returns
        -------
        metrics.Report
        """
        texts = listed_texts(X)
        predicted, gold = self.predict(texts), spans_of_texts(texts, y)
        return compare_spans(
            (_comparable(text, true), _comparable(text, found))
            for text, true, found in zip(texts, gold, predicted, strict=True)
        )

    def score(self, X: Inputs, y: Targets) -> float:
        """Return the F1 of all spans together.

        Parameters
        ----------
        X, y
            As for `report`.

        Returns
        -------
        float
        """
        return self.report(X, y).micro["f1"]

    def calibrate(self, X: Inputs, y: Targets) -> Self:
        """Calibrate the tagger, so that a span of probability 0.8 is right four times in five.

        Parameters
        ----------
        X, y
            As for `fit`, but not the training data.

        Returns
        -------
        self
        """
        state = (fitted := self._require_fitted()).state
        tagger = copy.copy(state.tagger_on(self.n_threads))
        tagger.calibrate(*state.labelled(X, y)[:2]).set_params(n_threads=state.tagger.n_threads)
        changed = fitted._replace(state=replace(state, tagger=tagger))
        return self._set_temperature(changed, tagger.temperature_)

    def compress(self, max_weights: int | None = None, bits: int = 16) -> Self:
        """Return a copy with a compressed tagger.

        Parameters
        ----------
        max_weights, bits
            As for `CRF.compress`.

        Returns
        -------
        SpanExtractor
        """

        def compressed(state: Extraction) -> Extraction:
            if not isinstance(state.tagger, LinearTagger):
                raise ValueError(f"a {type(state.tagger).__name__} cannot be compressed; use a CRF")
            return replace(state, tagger=state.tagger.compress(max_weights, bits))

        return self._changed_copy(compressed)

    def tokenize(self, text: str) -> list[tuple[int, int]]:
        """Show how a text is split.

        Parameters
        ----------
        text : str

        Returns
        -------
        list of (start, end)
        """
        tokens = (self._state or Extraction(self._new_tagger(), self.tokenizer)).tokenized([text])
        return list(map(tuple, tokens.offsets(0).tolist()))

    @property
    def tagger_(self) -> WordTagger:
        """The fitted tagger, whose labels are in IOB2."""
        return self.state_.tagger

    @property
    def classes_(self) -> list[str]:
        """The labels of spans."""
        return _labels_of(self.state_)

    @property
    def n_cut_spans_(self) -> int:
        """How many training spans did not start and end where tokens do."""
        return self.state_.n_cut_spans

    def to_record(self) -> Record:
        record = super().to_record()
        if self.tagger is not None:  # which is not fitted, or whose fit is no part of this model
            tagger = checked_tagger(self.tagger)
            record["parameters"]["tagger"] = Estimator.to_record(tagger) | {"kind": kind_of(tagger)}
        return record

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = super().from_record(record)
        if (tagger := record["parameters"].get("tagger")) is not None:
            kind = class_of(tagger["kind"])
            expect(issubclass(kind, WordTagger), "tagger")
            self.tagger = checked_tagger(kind(**field(tagger, "parameters", dict)))
        return self

    def _new_tagger(self) -> WordTagger:
        if self.tagger is None:
            return default_tagger()
        tagger = copy.copy(checked_tagger(self.tagger))
        needs_templates = isinstance(tagger, LinearTagger) and tagger.templates is None
        return tagger.set_params(templates="rich") if needs_templates else tagger


def _continuing(fitted: WordTagger, new: WordTagger) -> WordTagger:
    """Return a tagger with the parameters of a new one, whose fit starts from a fitted one."""
    if type(fitted) is not type(new):
        raise ValueError(
            f"warm_start cannot turn the fitted {type(fitted).__name__} into a "
            f"{type(new).__name__}; set warm_start=False"
        )
    return copy.copy(fitted).set_params(**new.get_params(deep=False) | {"warm_start": True})


def _labels_of(state: Extraction) -> list[str]:
    tags = map(str, state.tagger.classes_[::-1])
    forms = {normalized(tag[2:], "NFC"): tag[2:] for tag in tags if tag[1:2] == "-"}
    return sorted(forms.values())


def _comparable(text: str, spans: Iterable[Labelled | Span]) -> set[Labelled]:
    found = set()
    for start, end, label, *_ in spans:
        stretch = text[start:end]
        start = end - len(stretch.lstrip())
        found.add((start, start + len(stretch.strip()), normalized(label, "NFC")))
    return found
