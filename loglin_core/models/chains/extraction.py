"""The fitted state of a span extractor, which maps between characters and tokens."""

import copy
import math
import re
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, pairwise
from typing import NamedTuple, Self, TypeAlias, cast

import numpy as np

from loglin_core._native.features import TOKENIZERS, TokenizedTexts
from loglin_core.features.adapter import as_texts
from loglin_core.models.chains import tagger as verbs
from loglin_core.models.chains.conditional import LinearTagger
from loglin_core.models.chains.feature_hmm import FeatureHMM
from loglin_core.models.chains.hmm import HMM
from loglin_core.support import checks
from loglin_core.support.arrays import Offsets
from loglin_core.support.arrow import arrow_column
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.spans import Labelled, Span, Spans, spans_of_texts
from loglin_core.support.stored import Record, StoredFields, expect, field
from loglin_core.support.types import Inputs

WordTagger: TypeAlias = LinearTagger | HMM | FeatureHMM


class LabelledTexts(NamedTuple):
    """Texts as sequences of tokens with IOB2 labels. A text may make several sequences."""

    tokens: list[list[str]]
    labels: list[list[str]]
    firsts: Offsets  # of each text's sequences
    n_cut_spans: int

    @property
    def has_divided_span(self) -> bool:
        """Whether a span goes on from one sequence into the next."""
        return any(labels[0].startswith("I-") for labels in self.labels if labels)

    def joined(self) -> "LabelledTexts":
        """Return one sequence for each text."""
        tokens, labels = (
            [list(chain.from_iterable(side[a:b])) for a, b in pairwise(self.firsts.tolist())]
            for side in (self.tokens, self.labels)
        )
        return LabelledTexts(tokens, labels, np.arange(len(self.firsts)), self.n_cut_spans)


@dataclass(frozen=True, eq=False)
class Extraction(StoredFields, kind="span-extraction"):
    """A tagger of IOB2 labels, and the tokeniser that it was trained with.

    Tokens do not show the white space between them. So each paragraph is tagged by itself, lest a
    title run on into the text below it, unless a span of training held a blank line.
    """

    tagger: WordTagger
    tokenizer: str
    by_paragraph: bool = True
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
        return TokenizedTexts(texts, self._compiled, self.by_paragraph)

    @property
    def prefers_deflating(self) -> bool:
        """Whether `save` deflates the file by default."""
        return getattr(self.tagger.state_, "prefers_deflating", False)

    @cached_property
    def _taggers(self) -> dict[int, WordTagger]:
        return {}

    def tagger_on(self, n_threads: int | None) -> WordTagger:
        """Return the tagger, or a copy that uses so many threads. Short calls reuse the copy."""
        if n_threads is None:
            return self.tagger
        if (n_threads := checks.threads(n_threads)) not in self._taggers:
            self._taggers[n_threads] = copy.copy(self.tagger).set_params(n_threads=n_threads)
        return self._taggers[n_threads]

    def spans(self, texts: list[str], n_threads: int | None) -> list[Spans]:
        """Return the spans of each text."""
        tokens = self.tokenized(texts)
        tagger = cast("verbs.FittedTagger[object]", self.tagger_on(n_threads))
        found = verbs.predict_spans(tagger, tokens.tokens, None, "prefix")
        if not hasattr(self.tagger, "predict_spans"):
            found = [[(*span[:3], math.nan) for span in spans] for spans in found]
        return tokens.located(found, Span, Spans)

    def labelled(self, texts: Inputs, spans: object) -> LabelledTexts:
        """Label the tokens, and warn of spans that do not fit them."""
        tokens = self.tokenized(listed := listed_texts(texts))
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
        rest = chain.from_iterable(y)
        y = [list(islice(rest, len(sequence))) for sequence in tokens.tokens]
        return LabelledTexts(tokens.tokens, y, tokens.first_sequences(), len(cut))

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = cls(
            checked_tagger(record["tagger"]),
            record["tokenizer"],
            record.get("by_paragraph") is True,
            field(record, "n_cut_spans", int),
        )
        self.tokenized([])
        expect(all(isinstance(label, str) for label in self.tagger.classes_), "labels")
        return self


def listed_texts(X: object) -> list[str]:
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


def checked_tagger(tagger: object) -> WordTagger:
    """Return a model if it can tag words."""
    if not isinstance(tagger, WordTagger):
        raise TypeError(
            f"tagger must be a CRF, an HMM or another tagger of words, found {tagger!r:.60}"
        )
    return tagger
