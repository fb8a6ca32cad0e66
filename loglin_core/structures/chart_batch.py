"""A weighted grammar, and the chart kernel's answers for a batch of sentences under it."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from loglin_core._native import engine
from loglin_core.features import spans
from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import Encoder, ReadOptions
from loglin_core.features.index import FeatureIndex
from loglin_core.features.symbols import SymbolSequences
from loglin_core.support.arrays import Floats, Ids, Offsets, is_frame
from loglin_core.support.columns import as_collection
from loglin_core.support.normalization import Form
from loglin_core.trees.derivations import Derivations
from loglin_core.trees.grammar import Grammar
from loglin_core.trees.tree import Tree, assemble
from loglin_core.trees.treebank import as_tree, normalized_words, stripped

MOST_CHART_BYTES = 2**32  # on each thread
_SPELT = {"(": "-LRB-", ")": "-RRB-"}
MOST_WORDS = 5000  # a chart's time grows with the cube of the length


class Columns(NamedTuple):
    """NodeColumns of src/grammar_records.hpp."""

    n_tags: int
    n_phrases: int
    tags: Ids
    phrases: Ids
    type_scores: Floats


class Rules(NamedTuple):
    """Rules of src/grammar_records.hpp."""

    rules: Ids
    scores: Floats
    lexicon: FeatureIndex
    word_scores: Floats
    labels: Ids
    n_labels: int
    columns: Columns | None


@dataclass(frozen=True, eq=False)
class WeightedGrammar:
    """A grammar with a flat vector of scores. A TreeCRF's also scores nodes by their words."""

    grammar: Grammar
    scores: Floats
    columns: Columns | None = None
    features: tuple[Encoder, Callable[[], engine.Scorer]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "parser"}

    @property
    def rules(self) -> Rules:
        """The record that the kernel takes."""
        grammar, (own, lexical) = self.grammar, np.split(self.scores, [len(self.grammar.rules)])
        labels = grammar.shown, len(grammar.labels)
        return Rules(grammar.rules, own, grammar.lexicon, lexical, *labels, self.columns)

    @cached_property
    def parser(self) -> engine.Parser:
        """The grammar, arranged for the kernel."""
        return engine.Parser(self.rules)


def sentences_of(X: Any) -> list[list[str]]:
    """Read sentences once. A tree stands for its words, less its empty elements."""
    sentences = []
    for i, item in enumerate(as_collection(X, "sentences")):
        if (tree := as_tree(item)) is not None:
            item = stripped(tree).leaves()
        sentences.append(words_of(item, f"sequence {i} should be a list of words"))
    return sentences


def words_of(item: Any, complaint: str) -> list[Any]:
    """Return a list, array or frame's column as a new list. A set has no order, and is refused."""
    if type(item) is not list:
        if (
            isinstance(item, str | bytes | dict | Set)
            or not isinstance(item, Iterable)
            or is_frame(item)
        ):
            raise TypeError(f"{complaint}, found {item!r:.60}")
        item = item.tolist() if isinstance(item, np.ndarray) else as_collection(item, "words")
    return list(item)


def spelt(sentences: list[list[str]]) -> list[list[str]]:
    """Write round brackets as treebanks do."""
    return [[_SPELT.get(word, word) for word in words] for words in sentences]


def text_of(sentences: list[list[str]], form: Form = None) -> SymbolSequences:
    """Return numbers to the words, which must be strings."""
    if not all(isinstance(word, str) for words in sentences for word in words):
        i, t = next(
            (i, t)
            for i, x in enumerate(sentences)
            for t, w in enumerate(x)
            if not isinstance(w, str)
        )
        raise TypeError(
            f"sequence {i}, item {t}: a word must be a string, found {sentences[i][t]!r:.60}"
        )
    return SymbolSequences(sentences, form)


class ChartBatch:
    """Sentences under a weighted grammar: the kernel's Sentences and NodeScores."""

    span_scores: Floats | None = None
    brackets: tuple[Offsets, Ids] | None = None

    def __init__(
        self,
        weighted: WeightedGrammar,
        sentences: list[list[str]],
        n_threads: int,
        form: Form = None,
    ) -> None:
        self.weighted, self.sentences, self.n_threads = weighted, sentences, n_threads
        self._form = form  # in which words are looked up; trees show them as they were given
        text = text_of(sentences, form)
        known = weighted.grammar.words
        text.distinct = [w if known.number(w) >= 0 else _SPELT.get(w, w) for w in text.distinct]
        self.starts, self.words = text.starts, known.rows(text, warns=weighted.features is None)
        self.numbers: Sequence[int] = range(len(sentences))  # among the user's items
        self.kinds: Ids | None = None
        self.corpus: Corpus | None = None
        if weighted.features is not None:
            self.kinds = np.array([spans.kind_of(word) for word in text.distinct], np.int32)[
                text.ids
            ]

    @property
    def scorer(self) -> engine.Scorer | None:
        """The weights of the words' attributes, which are read when first needed."""
        if self.weighted.features is None:
            return None
        encoder, scorer = self.weighted.features
        if self.corpus is None:
            reading = ReadOptions(True, False, self.n_threads, self._form, warns=True)
            self.corpus = encoder.read(spelt(self.sentences), reading)
        return scorer()

    def check_size(self) -> None:
        """Refuse the batch before any work if a chart would be too large."""
        lengths = np.diff(self.starts)
        n = int(lengths.max(initial=0))
        size = self.weighted.parser.chart_bytes(n)
        if n > MOST_WORDS or size > MOST_CHART_BYTES:
            raise ValueError(
                f"sequence {self.numbers[int(lengths.argmax())]}: the chart of its {n:,} words "
                f"would take {size / 2**30:,.1f} GiB of memory; the limits are "
                f"{MOST_CHART_BYTES >> 30} GiB and {MOST_WORDS:,} words, so split it"
            )

    def run(self, **wanted: Any) -> list[tuple[Ids, list[int], list[float]]]:
        """Fill the wanted ChartOutputs."""
        self.check_size()
        return self.weighted.parser.run(self, **wanted)

    def log_partition(self, **wanted: Any) -> Floats:
        """Give each sentence's log Z, and fill any other outputs on the way."""
        self.run(log_z=(log_z := np.empty(len(self.sentences))), **wanted)
        return log_z

    def counts(self, weights: Floats) -> tuple[Floats, Floats]:
        """Give each log Z, and the flat expected counts over the sentences that have a parse."""
        counts = np.zeros(len(self.weighted.scores))
        return self.log_partition(weights=weights, counts=counts), counts

    def trees(self, decoding: str, n: int = 1, seed: int = 0) -> list[list[Tree]]:
        """Give each sentence's trees; none if it has no parse."""
        log_z = None if decoding == "best" else np.empty(len(self.sentences))
        forests = self.run(log_z=log_z, decoding=decoding, n_trees=n, seed=seed)
        return [self._built(i, nodes, ends) for i, (nodes, ends, _) in enumerate(forests)]

    def top_k(self, k: int) -> list[list[tuple[Tree, float]]]:
        """Give each sentence's best trees with their log probabilities."""
        log_z = np.empty(len(self.sentences))
        forests = self.run(log_z=log_z, decoding="best", n_trees=k)
        return [
            [
                (tree, min(score - z, 0.0))
                for tree, score in zip(self._built(i, nodes, ends), scores, strict=True)
            ]
            for i, ((nodes, ends, scores), z) in enumerate(
                zip(forests, log_z.tolist(), strict=True)
            )
        ]

    def scores(self, trees: list[Tree]) -> Floats:
        """Return the score of a tree for each sentence; -inf if the grammar cannot make it."""
        grammar = self.weighted.grammar
        if len(trees) != len(self.sentences):
            raise ValueError(f"there are {len(self.sentences)} sentences, but {len(trees)} trees")
        gold = Derivations(enumerate(trees), grammar.markov, grammar, False, self._form)
        for i, (ours, theirs) in enumerate(zip(self.sentences, gold.sentences, strict=True)):
            if normalized_words(ours, self._form) != theirs:
                raise ValueError(f"item {i}: the tree's words are not the sentence's")
        if self.weighted.features is not None or self.span_scores is not None:
            self.check_size()
        scores = np.full(len(trees), -np.inf)
        self.weighted.parser.run(self, given=(gold.starts, gold.nodes), given_scores=scores)
        return scores

    def why_no_parse(self, i: int) -> str:
        """Say what is known of why a sentence has no parse."""
        unknown = np.flatnonzero(self.words[self.starts[i] : self.starts[i + 1]] < 0)
        if not len(unknown):
            return f"sequence {self.numbers[i]}: the grammar has no parse for it"
        place = f"sequence {self.numbers[i]}, item {unknown[0]}"
        return f"{place}: no parse, as the grammar lacks {self.sentences[i][unknown[0]]!r:.60}"

    def _built(self, i: int, nodes: Ids, ends: list[int]) -> list[Tree]:
        labels, flat = self.weighted.grammar.labels, nodes.tolist()
        bounds = zip([0, *ends], ends, strict=False)
        return [assemble(flat[first:end], labels, self.sentences[i]) for first, end in bounds]
