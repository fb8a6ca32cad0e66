"""Runs the chart kernel on a batch of sentences under a weighted grammar."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from types import SimpleNamespace
from typing import Protocol, TypedDict, Unpack, cast

import numpy as np

from loglin_core._native import engine
from loglin_core.features import spans
from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import Encoder, ReadOptions
from loglin_core.features.symbols import SymbolSequences
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets
from loglin_core.support.normalization import Form
from loglin_core.trees.derivations import Derivations
from loglin_core.trees.grammar import Grammar
from loglin_core.trees.projection import project
from loglin_core.trees.tree import BRACKET_ESCAPES, Tree
from loglin_core.trees.treebank import normalized_words

MAX_CHART_BYTES = 2**32  # on each thread
MAX_WORDS = 5000  # a chart's time grows with the cube of the length
MAX_TREES = 10**7
DECODERS = ("viterbi", "brackets")


class NodeColumns(Protocol):
    """For each symbol, its column as a tag and as a phrase, or -1."""

    tags: Ids
    phrases: Ids


class NodeFeatures(Protocol):
    """How a TreeCRF scores nodes."""

    @property
    def encoder(self) -> Encoder:
        """The encoder of the words' attributes."""

    @property
    def scorer(self) -> engine.Scorer:
        """The weights of those attributes."""

    @property
    def columns(self) -> NodeColumns:
        """Which of the scorer's columns score each symbol."""

    @property
    def type_scores(self) -> Floats:
        """The scores of each type of span, for each phrase."""


class ChartOutputs(TypedDict, total=False):
    """What the kernel is asked for, as src/grammar_records.hpp describes it."""

    log_z: Floats
    entropy: Floats
    weights: Floats
    counts: Floats
    marginals: Floats
    inside: Floats
    outside: Floats
    log_masses: Floats
    prefixes: Floats
    decoding: str
    n_trees: int
    seed: int
    given: tuple[Offsets, Ids]
    given_scores: Floats


@dataclass(frozen=True, eq=False)
class WeightedGrammar:
    """A grammar with a flat vector of log weights."""

    grammar: Grammar
    scores: Floats
    features: NodeFeatures | None = None
    counts: Floats | None = None  # of the rules in training, which make pruning more accurate

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def parser(self) -> "engine.Parser[Tree]":
        """The grammar, arranged for the kernel."""
        return engine.Parser(self, Tree)

    @cached_property
    def pruned_parser(self) -> "engine.PrunedParser[Tree] | None":
        """The parser that prunes by the grammar without its annotations, if it has any."""
        if (coarse := project(self.grammar, self.scores, self.counts)) is None:
            return None
        if (
            features := self.features
        ) is not None:  # all the annotations of a symbol share its columns
            columns = copy.copy(features.columns)
            columns.tags = columns.tags[coarse.examples]
            columns.phrases = columns.phrases[coarse.examples]
            shared = {"scorer": features.scorer, "type_scores": features.type_scores}
            features = cast(NodeFeatures, SimpleNamespace(columns=columns, **shared))
        parser = WeightedGrammar(coarse.grammar, coarse.scores, features).parser
        return engine.PrunedParser(parser, annotated=coarse.annotated)


def escaped(sentences: list[list[str]]) -> list[list[str]]:
    """Write round brackets as treebanks do."""
    return [[BRACKET_ESCAPES.get(word, word) for word in words] for words in sentences]


class ChartBatch:
    """Sentences under a weighted grammar. The bindings read its Sentences and NodeScores."""

    span_scores: Floats | None = None
    brackets: tuple[Offsets, Ids] | None = None
    kinds: Ids | None = None
    prune: float | None = None  # the threshold of `best`

    def __init__(
        self,
        weighted: WeightedGrammar,
        sentences: list[list[str]],
        n_threads: int,
        form: Form = None,
        warns: bool = True,
    ) -> None:
        self.weighted, self.sentences, self.n_threads = weighted, sentences, n_threads
        self.items: Sequence[int] = range(len(sentences))  # their indices, for error messages
        self.form = form  # in which words are looked up; trees show them as they were given
        self._warns = warns  # of text that is nearly all unseen
        text = SymbolSequences(sentences, form)
        distinct = [weighted.grammar.escaped(str(word)) for word in text.distinct]
        text.distinct[:] = distinct
        self.starts = text.starts
        self.words = weighted.grammar.words.rows(text, warns and weighted.features is None)
        if weighted.features is not None:
            self.kinds = np.array(list(map(spans.kind_of, distinct)), np.int32)[text.ids]

    @cached_property
    def corpus(self) -> Corpus:
        """The words' attributes, if the grammar has features."""
        assert self.weighted.features is not None
        options = ReadOptions(True, False, self.n_threads, self.form, warns=self._warns)
        return self.weighted.features.encoder.read(escaped(self.sentences), options)

    @property
    def grammar(self) -> Grammar:
        """The grammar whose symbols and rules the outputs are for."""
        return self.weighted.grammar

    def under(self, weighted: WeightedGrammar) -> "ChartBatch":
        """Return these sentences under another grammar with the same words."""
        other = object.__new__(ChartBatch)
        vars(other).update(vars(self), weighted=weighted)
        return other

    def check_size(self) -> None:
        """Refuse the batch before any work if a chart would be too large."""
        lengths = np.diff(self.starts)
        n = int(lengths.max(initial=0))
        size = self.weighted.parser.chart_bytes(n)
        if n > MAX_WORDS or size > MAX_CHART_BYTES:
            raise ValueError(
                f"sequence {self.items[int(lengths.argmax())]}: the chart of its {n:,} words "
                f"would take {size / 2**30:,.1f} GiB of memory; the limits are "
                f"{MAX_CHART_BYTES >> 30} GiB and {MAX_WORDS:,} words, so split it"
            )

    def run(self, **outputs: Unpack[ChartOutputs]) -> list[tuple[list[Tree], list[float]]]:
        """Fill the named ChartOutputs. With a `decoding`, return the trees and any scores."""
        self.check_size()
        return self.weighted.parser.run(self, **outputs)

    def log_partition(self, **outputs: Unpack[ChartOutputs]) -> Floats:
        """Return each sentence's log Z, and fill any other outputs on the way."""
        outputs["log_z"] = log_z = np.empty(len(self.sentences))
        self.run(**outputs)
        return log_z

    def counts(self, weights: Floats) -> tuple[Floats, Floats]:
        """Return each log Z, and the expected rule counts over the sentences that have a parse."""
        counts = np.zeros(len(self.grammar.parents))
        return self.log_partition(weights=weights, counts=counts), counts

    def best(self, decoder: str = "viterbi") -> list[Tree | None]:
        """Return each sentence's best tree, or None if it has no parse."""
        checks.choice(decoder, "decoder", DECODERS)
        if not self.prune or (parser := self.weighted.pruned_parser) is None:
            return [trees[0] if trees else None for trees, _ in self.run(decoding=decoder)]
        self.check_size()
        found = parser.run(self, self.prune, decoder)
        lost = [words for words, trees in zip(self.sentences, found, strict=True) if not trees]
        again = iter(
            ChartBatch(self.weighted, lost, self.n_threads, self.form, False).best(decoder)
        )
        return [trees[0] if trees else next(again) for trees in found]

    def top_k(self, k: int) -> list[list[tuple[Tree, float]]]:
        """Return each sentence's best trees with their log probabilities."""
        log_z, k = np.empty(len(self.sentences)), checks.count(k, "k", 1, MAX_TREES)
        forests = self.run(log_z=log_z, decoding="viterbi", n_trees=k)
        return [
            [(tree, min(score - z, 0.0)) for tree, score in zip(*forest, strict=True)]
            for forest, z in zip(forests, log_z.tolist(), strict=True)
        ]

    def derivations(self, trees: list[Tree]) -> Derivations:
        """Read a tree for each sentence."""
        if len(trees) != len(self.sentences):
            raise ValueError(f"there are {len(self.sentences)} sentences, but {len(trees)} trees")
        gold = Derivations(enumerate(trees), self.weighted.grammar.markov, self.form)
        for i, (words, leaves) in enumerate(zip(self.sentences, gold.sentences, strict=True)):
            if normalized_words(words, self.form) != leaves:
                raise ValueError(f"item {i}: the tree's words are not the sentence's")
        return gold

    def scores(self, trees: list[Tree]) -> Floats:
        """Return the score of a tree for each sentence; -inf if the grammar cannot derive it."""
        gold = self.derivations(trees)
        if self.weighted.features is not None or self.span_scores is not None:
            self.check_size()
        scores = np.full(len(trees), -np.inf)
        self.weighted.parser.run(self, given=gold.nodes(self.grammar), given_scores=scores)
        return scores

    def log_probability(self, trees: list[Tree]) -> Floats:
        """Return log p(tree | sentence) for each sentence; -inf if it has no parse."""
        scores, log_z = self.scores(trees), self.log_partition()
        return np.minimum(scores - np.where(log_z > -np.inf, log_z, 0), 0)

    def why_no_parse(self, i: int) -> str:
        """Explain, as far as is known, why a sentence has no parse."""
        unknown = np.flatnonzero(self.words[self.starts[i] : self.starts[i + 1]] < 0)
        if not len(unknown):
            return f"sequence {self.items[i]}: the grammar has no parse for it"
        place = f"sequence {self.items[i]}, item {unknown[0]}"
        return f"{place}: no parse, as the grammar lacks {self.sentences[i][unknown[0]]!r:.60}"
