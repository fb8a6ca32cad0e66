"""The fitted state of a span extractor, which maps between characters and tokens."""

import copy
import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias, cast

import numpy as np

from loglin_core._native.features import TOKENIZERS, TokenizedTexts
from loglin_core.features.adapter import as_texts
from loglin_core.models.chains import tagger as verbs
from loglin_core.models.chains.conditional import LinearTagger
from loglin_core.models.chains.feature_hmm import FeatureHMM
from loglin_core.models.chains.hmm import HMM
from loglin_core.support import checks
from loglin_core.support.arrow import arrow_column
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.spans import Labelled, Span, Spans, spans_of_texts
from loglin_core.support.stored import Record, StoredFields, expect, field
from loglin_core.support.types import Inputs

WordTagger: TypeAlias = LinearTagger | HMM | FeatureHMM


@dataclass(frozen=True, eq=False)
class Extraction(StoredFields, kind="span-extraction"):
    """A tagger of IOB2 labels, and the tokeniser that it was trained with."""

    tagger: WordTagger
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
        tokens = TokenizedTexts(texts, self._compiled)
        tagger = cast("verbs.FittedTagger[object]", self.tagger_on(n_threads))
        found = verbs.predict_spans(tagger, tokens.tokens, None, "prefix")
        if not hasattr(self.tagger, "predict_spans"):
            found = [[(*span[:3], math.nan) for span in spans] for spans in found]
        return tokens.located(found, Span, Spans)

    def labelled(
        self, texts: Inputs, spans: object
    ) -> tuple[list[list[str]], list[list[str]], int]:
        """Return the tokens, their labels, and the number of spans that do not fit the tokens."""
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
        return tokens.tokens, y, len(cut)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        self = cls(
            checked_tagger(record["tagger"]),
            record["tokenizer"],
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
