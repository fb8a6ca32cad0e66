"""Finds labelled spans in raw text: a tokeniser, joined to a tagger."""

import copy
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Literal, Self, overload

import numpy as np

from loglin_core._native.features import TOKENIZERS, TokenizedTexts
from loglin_core.features.adapter import as_texts
from loglin_core.metrics.report import Report, compare_spans
from loglin_core.models.base import Model, Summary
from loglin_core.models.chains import tagger as verbs
from loglin_core.models.chains.crf import CRF
from loglin_core.solvers.monitor import Callback
from loglin_core.support.arrays import starts_of
from loglin_core.support.arrow import ArrowArray, arrow_column, wants_arrow
from loglin_core.support.errors import InputWarning, counting_from, warn
from loglin_core.support.estimator import estimator, parameter_defaults
from loglin_core.support.normalization import normalized
from loglin_core.support.spans import Labelled, Span, SpanLists, Spans, spans_of_texts
from loglin_core.support.stored import Record, StoredFields, expect, field
from loglin_core.support.types import Inputs, SampleWeight, Targets

_BATCH = 2000  # texts that are tokenised at a time


@dataclass(frozen=True, eq=False)
class Extraction(StoredFields, kind="span-extraction"):
    """A tagger of IOB2 labels, and the tokeniser that it was trained with."""

    tagger: Any
    tokenizer: str
    n_cut_spans: int = 0

    @cached_property
    def _compiled(self) -> int | re.Pattern[str]:
        if not isinstance(name := self.tokenizer, str):
            raise TypeError(f"tokenizer must be a name or a regular expression, found {name!r:.60}")
        if name in TOKENIZERS:
            return TOKENIZERS.index(name)
        try:
            if name.isalpha():
                raise re.error("it would match only that word")
            return re.compile(name)
        except (re.error, OverflowError) as error:
            raise ValueError(
                f"tokenizer must be one of {TOKENIZERS} or a regular expression, found "
                f"{name!r:.60} ({error})"
            ) from None

    def tokenized(self, texts: list[str]) -> TokenizedTexts:
        """Split texts into tokens."""
        return TokenizedTexts(texts, self._compiled)

    def spans(self, texts: list[str]) -> list[Spans]:
        """Return the spans of each text."""
        tokens = TokenizedTexts(texts, self._compiled)
        found = verbs.predict_spans(self.tagger, tokens.tokens, None, "prefix")
        if not hasattr(self.tagger, "predict_spans"):
            found = [[(*span[:3], math.nan) for span in spans] for spans in found]
        return tokens.located(found, Span, Spans)

    def labelled(
        self, texts: Inputs, spans: object
    ) -> tuple[list[list[str]], list[list[str]], int]:
        """Return the tokens, their labels, and the number of spans that do not fit the tokens."""
        tokens = self.tokenized(listed := _listed(texts))
        y, cut = [], []
        for i, (text, marked) in enumerate(zip(listed, spans_of_texts(listed, spans), strict=True)):
            labels, misfits = _token_labels(text, marked, tokens.offsets(i))
            y.append(labels)
            cut += [(i, text[start:end]) for start, end in misfits]
        if cut:
            warn(
                f"{len(cut):,} span(s) cut a token or hold none, first {cut[0][1]!r:.60} in item "
                f"{cut[0][0]}. Each is learned as the tokens that it touches and that no earlier "
                "span has; another `tokenizer` may fit them",
                InputWarning,
            )
        return tokens.tokens, y, len(cut)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = cls(
            _checked_tagger(record["tagger"]),
            record["tokenizer"],
            field(record, "n_cut_spans", int),
        )
        self.tokenized([])
        expect(all(isinstance(label, str) for label in self.tagger.classes_), "labels")
        return self


def _listed(X: object) -> list[str]:
    """List some texts. A column's missing cell is an empty one."""
    texts = as_texts(X)
    return list(texts) if arrow_column(texts) is None else [text or "" for text in texts]


def _token_labels(
    text: str, spans: list[Labelled], offsets: np.ndarray
) -> tuple[list[str], list[tuple[int, int]]]:
    """Return a label for each token, and the spans whose ends are not those of tokens."""
    labels, misfits, taken = ["O"] * len(offsets), [], 0
    for start, end, label in spans:
        first = int(offsets[:, 1].searchsorted(start, "right"))
        last = int(offsets[:, 0].searchsorted(end))
        if (
            first >= last
            or text[offsets[first, 0] : offsets[last - 1, 1]] != text[start:end].strip()
        ):
            misfits.append((start, end))
        if (first := max(first, taken)) < last:
            labels[first:last], taken = [f"B-{label}"] + [f"I-{label}"] * (last - first - 1), last
    return labels, misfits


def default_tagger() -> CRF:
    """Return the tagger that an extractor trains unless it is given one."""
    return CRF("rich", span_scheme="iobes", l2=0.2)


def _checked_tagger(tagger: object) -> Any:
    if not isinstance(tagger, Model) or not isinstance(tagger, verbs.Tagger):
        raise TypeError(f"tagger must be a CRF, an HMM or another tagger, found {tagger!r:.60}")
    return tagger


@estimator
class SpanExtractor(Model[Extraction], kind="span-extractor"):
    """Finds labelled spans, such as named entities, in raw text.

    The tokeniser is saved with the model, so serving splits text as training did. Offsets count the
    characters of the strings that you pass.

    Parameters
    ----------
    tagger : model, optional
        Any tagger of words; a copy of it is trained. By default,
        ``CRF("rich", span_scheme="iobes", l2=0.2)``. One without templates gets "rich".
    tokenizer : "words", "whitespace", "characters" or a regular expression
        "words" makes a token of each run of letters and digits, and of each other character. In
        scripts without spaces, such as Chinese, Japanese and Thai, each character is a token. A
        character includes its combining marks. With a regular expression, each match is a token.

    Examples
    --------
    >>> texts, spans = ["Ann met Bo.", "Eve saw Al."], [[(0, 3, "PER"), (8, 10, "PER")]] * 2
    >>> [span[:3] for span in SpanExtractor().fit(texts, spans).predict(["Ida met Jo."])[0]]
    [(0, 3, 'PER'), (8, 10, 'PER')]
    """

    tagger: Any = None
    tokenizer: str = "words"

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
            As for the tagger's `fit`.

        Returns
        -------
        self
        """
        state = Extraction(self._new_tagger(), self.tokenizer)
        tokens, labels, n_cut = state.labelled(X, y)
        if tokens and all(label == "O" for label in chain.from_iterable(labels)):
            raise ValueError("there is nothing to train on: no text has a span")
        options: dict[str, object] = {"sample_weight": sample_weight, "callback": callback}
        if validation is not None:
            options |= {"validation": state.labelled(*validation)[:2], "metric": "span_f1"}
        model = state.tagger.fit(tokens, labels, **options)
        summary = Summary(model.objective_, model.solver_, model.converged_, model.history_)
        return self.set_state(Extraction(model, self.tokenizer, n_cut), summary)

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
            return SpanLists(state.spans(X))
        X = arrow_column(X) or X
        is_arrow, found = wants_arrow(output), SpanLists()
        texts = _listed(X)
        for first in range(0, len(texts), _BATCH):
            with counting_from(first):
                found += state.spans(texts[first : first + _BATCH])
        if not is_arrow:
            return found
        starts, ends, labels, shares = list(zip(*chain(*found), strict=True)) or [()] * 4
        numbers = {label: k for k, label in enumerate(_labels_of(state))}
        return ArrowArray.of_structs(
            start=np.array(starts, np.int64),
            end=np.array(ends, np.int64),
            label=ArrowArray.of_labels(np.array([numbers[k] for k in labels], int), list(numbers)),
            probability=np.array(shares, np.float64),
        ).in_lists(starts_of(list(map(len, found))), X)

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
        texts = _listed(X)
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
        state = self.state_
        model = copy.copy(state.tagger).calibrate(*state.labelled(X, y)[:2])
        changed = Extraction(model, state.tokenizer, state.n_cut_spans)
        self._fitted = self._require_fitted()._replace(state=changed)
        return self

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
        if not hasattr((state := self.state_).tagger, "compress"):
            raise ValueError(f"a {type(state.tagger).__name__} cannot be compressed; use a CRF")
        small = state.tagger.compress(max_weights, bits)
        return self._changed_copy(lambda _: Extraction(small, state.tokenizer, state.n_cut_spans))

    def tokenize(self, text: str) -> list[tuple[int, int]]:
        """Show how a text is split.

        Parameters
        ----------
        text : str

        Returns
        -------
        list of (start, end)
        """
        tokens = (self._state or Extraction(None, self.tokenizer)).tokenized([text])
        return list(map(tuple, tokens.offsets(0).tolist()))

    @property
    def tagger_(self) -> Any:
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

    @property
    def prefers_deflating(self) -> bool:
        return bool(self.state_.tagger.prefers_deflating)

    def to_record(self) -> Record:
        record = super().to_record()
        if self.tagger is not None:  # which is not fitted, or whose fit is no part of this model
            record["parameters"]["tagger"] = self.tagger.to_unfitted_record()
        return record

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = super().from_record(record)
        if self.tagger is not None:
            self.tagger = _checked_tagger(Model.from_unfitted_record(self.tagger))
        return self

    def _new_tagger(self) -> Any:
        if self.tagger is None:
            return default_tagger()
        model = copy.copy(_checked_tagger(self.tagger))
        needs_templates = "pairs" in parameter_defaults(type(model)) and model.templates is None
        return model.set_params(templates="rich") if needs_templates else model


def _labels_of(state: Extraction) -> list[str]:
    forms = {normalized(k[2:], "NFC"): k[2:] for k in state.tagger.classes_[::-1] if k[1:2] == "-"}
    return sorted(forms.values())


def _comparable(text: str, spans: Iterable[Labelled | Span]) -> set[tuple[Any, ...]]:
    found = set()
    for start, end, label, *_ in spans:
        stretch = text[start:end]
        start = end - len(stretch.lstrip())
        found.add((start, start + len(stretch.strip()), normalized(label, "NFC")))
    return found
