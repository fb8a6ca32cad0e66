"""Estimates a PCFG by counting the rules of trees, and by inside-outside EM on sentences."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from loglin_core._native.engine import walk
from loglin_core.features.symbols import SymbolEncoder, SymbolSequences
from loglin_core.models.grammars.pcfg_tables import PCFGTables, dense_grammar
from loglin_core.models.unknown_words import UnknownWords
from loglin_core.sharding.shards import Part, Shards
from loglin_core.structures.chart_batch import ChartBatch, WeightedGrammar
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Offsets, starts_of, sums_by
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.normalization import Form
from loglin_core.support.types import Label
from loglin_core.trees.binarization import START, Markovization, Rule
from loglin_core.trees.derivations import Derivations
from loglin_core.trees.grammar import Grammar
from loglin_core.trees.tree import Tree, postorder
from loglin_core.trees.treebank import as_list, as_tree, normalized_words, with_trees

MIN_SHARE = 0.003  # of a word's largest pseudo-count; smaller ones only slow the parser


class Expectation(NamedTuple):
    """The result of an E-step, which is summed over shards."""

    likelihood: float  # of the sentences that have a parse
    counts: Floats | float
    n_unparsed: int
    reasons: list[str]  # why the first such sentence of each shard has no parse


class Examples:
    """One shard's trees, and its sentences whose trees are hidden, each keyed by its index."""

    def __init__(self, part: Part, form: Form) -> None:
        items, self._form = with_trees(part.X, part.y), form
        self._weights = checks.sample_weights(part.sample_weight, len(items))
        self.trees, self.sentences = dict[int, Tree](), dict[int, list[str]]()
        self._brackets: list[list[tuple[int, int]]] = []
        for i in np.flatnonzero(self._weights).tolist():
            if (tree := as_tree(items[i])) is not None:
                self.trees[i] = tree
                continue
            nested = as_list(items[i], f"item {i}: expected a Tree or a list of words")
            try:
                words = [str(word) for word in walk(nested, list) if isinstance(word, str)]
            except TypeError as error:
                raise TypeError(f"item {i}: {error}") from None
            if words:
                spans = {(ends[0], ends[-1]) for _, path, ends in postorder(nested, list) if path}
                self._brackets.append(sorted(span for span in spans if span[1] - span[0] > 1))
                self.sentences[i] = normalized_words(words, form)
        if not self.trees and not self.sentences:
            raise ValueError("there is nothing to train on")

    def count(
        self, markov: Markovization, required: WeightedGrammar | None
    ) -> tuple[dict[Rule, float], dict[Label, float]]:
        """Count the trees' rules, which a `required` grammar must allow, and all the words."""
        gold = Derivations(self.trees.items(), markov, self._form)
        if required is not None:
            gold.check_possible(required.grammar, required.scores)
        text = SymbolSequences([*gold.sentences, *self.sentences.values()])
        weights = np.repeat(self._weights[[*self.trees, *self.sentences]], np.diff(text.starts))
        totals = sums_by(text.ids, weights).tolist()
        return gold.counts(self._weights[list(self.trees)]), dict(
            zip(text.distinct, totals, strict=True)
        )

    def only_trees(self, markov: Markovization) -> tuple[Derivations, Floats]:
        """Return the trees and their weights, where no tree may be hidden."""
        if self.sentences:
            raise ValueError(
                f"item {min(self.sentences)} is a sentence without a tree, but splits are learned "
                "within given trees; leave it out, or set splits=0"
            )
        return Derivations(self.trees.items(), markov, self._form), self._weights[list(self.trees)]

    def hidden(self, weighted: WeightedGrammar, n_threads: int) -> tuple[ChartBatch, Floats]:
        """Return the sentences whose trees are hidden, and their weights."""
        batch = ChartBatch(weighted, list(self.sentences.values()), n_threads)
        spans = np.array([span for spans in self._brackets for span in spans], np.int32)
        batch.brackets = starts_of(list(map(len, self._brackets))), spans
        batch.items = list(self.sentences)
        return batch, self._weights[list(self.sentences)]


def _expect(hidden: tuple[ChartBatch, Floats], scores: Floats, counting: bool) -> Expectation:
    """Run the inside pass, and for `counting` the outside pass too."""
    batch, weights = hidden
    if not len(weights):
        return Expectation(0.0, 0.0, 0, [])
    batch.weighted = WeightedGrammar(batch.weighted.grammar, scores)
    log_z, counts = batch.counts(weights) if counting else (batch.log_partition(), 0.0)
    parsed, unparsed = log_z > -np.inf, np.flatnonzero(log_z == -np.inf)
    reasons = [batch.why_no_parse(int(i)) for i in unparsed[:1]]
    return Expectation(float(weights[parsed] @ log_z[parsed]), counts, len(unparsed), reasons)


class InsideOutside:
    """The steps of EM. The trees contribute the same counts to every step."""

    def __init__(
        self,
        data: Shards[Examples],
        earlier: PCFGTables | None,
        markov: Markovization,
        alpha: float,
        n_hidden: int,
        n_threads: int,
    ) -> None:
        self.n_sentences = data.sum(lambda shard: len(shard.sentences))
        earlier = earlier if self.n_sentences else None  # counting has no use for a start
        if earlier and earlier.sub_symbols:
            raise ValueError(
                "a grammar with splits cannot go on training on sentences without trees; set "
                "warm_start=False to train anew"
            )
        markov = earlier.grammar.markov if earlier else markov
        rules, words = data.sum(Examples.count, markov, earlier.weighted if earlier else None)
        if earlier:
            first = replace(earlier, prior=earlier.prior if alpha else None)
        elif rules:
            first = treebank_tables(rules, words, markov, alpha)[0]
        else:
            first = _dense_tables(words, n_hidden, alpha)
        self._observed = first.grammar.vector(rules)
        self._has_trees, self._is_random = bool(rules), not (earlier or rules)
        if earlier or not rules:
            self.first = first.normalized(first.probabilities)  # written ones may be rounded
        else:
            self.first = first.estimated(self._observed)
        self._hidden = data.map(Examples.hidden, self.first.weighted, n_threads)
        self._has_warned = False

    def start(self, random: "np.random.Generator", attempt: int) -> PCFGTables:
        """Return the first tables of one attempt."""
        return self.first.randomized(random) if attempt or self._is_random else self.first

    def step(self, tables: PCFGTables) -> tuple[float, PCFGTables]:
        """Return the objective of the tables, and their update."""
        value, counts = self._expect(tables, True)
        return value, tables.estimated(self._observed + counts)

    def value(self, tables: PCFGTables) -> float:
        """Return the objective alone."""
        return self._expect(tables, False)[0]

    def _expect(self, tables: PCFGTables, counting: bool) -> tuple[float, Floats | float]:
        found = self._hidden.sum(_expect, tables.weighted.scores, counting)
        if found.n_unparsed and not self._has_warned:
            self._has_warned, reason = True, found.reasons[0]
            if found.n_unparsed == self.n_sentences and not self._has_trees:
                raise ValueError(f"{reason}, nor has any other sentence a parse")
            warn(f"{reason}; EM leaves out {found.n_unparsed:,} such sentence(s)", InputWarning)
        return -tables.log_likelihood(self._observed) - found.likelihood, found.counts


def _dense_tables(totals: dict[Label, float], n_hidden: int, alpha: float) -> PCFGTables:
    """Return the grammar with every rule over the given words, and its pseudo-counts."""
    words, prior, _ = _word_prior(totals, np.zeros((len(totals), 1)), alpha)
    grammar = dense_grammar(n_hidden, 0, words)
    flat = np.append(np.zeros(len(grammar.rules)), np.repeat(prior / n_hidden, n_hidden))
    return PCFGTables(grammar, np.ones(len(flat)), prior=flat if alpha else None)


def treebank_tables(
    rules: dict[Rule, float],
    totals: dict[Label, float],
    markov: Markovization,
    alpha: float,
    lone_start: bool = False,
) -> tuple[PCFGTables, Offsets]:
    """Return the grammar of the trees, with the further tags that smoothing allows each word.

    Also return each word's next wider class. With `lone_start`, the start is no rule's child.
    """
    roots = [below[0] for parent, below in rules if parent == START and isinstance(below, tuple)]
    start = roots[0] if len(roots) == 1 else START
    if lone_start and any(p != START and not isinstance(b, str) and start in b for p, b in rules):
        start = START
    grammar = Grammar.from_rules(
        start, (r for r in rules if r[0] != START or start == START), markov
    )
    n_symbols, n_rules = len(grammar.symbols), len(grammar.rules)
    rows, tags = np.divmod(grammar.lexicon.keys(), n_symbols)
    rows = np.array(list(map(SymbolEncoder(totals).number, grammar.words.names)))[rows]
    is_tag = grammar.label_ids[tags] >= 0  # and not a word among a longer rule's children
    tag_ids, columns = np.unique(tags[is_tag], return_inverse=True)
    counts = np.zeros((len(totals), max(len(tag_ids), 1)))
    counts[rows[is_tag], columns] = grammar.vector(rules)[n_rules:][is_tag]

    words, prior, wider = _word_prior(totals, counts, alpha)
    prior = prior[:, : len(tag_ids)]
    prior[prior < MIN_SHARE * prior.max(axis=1, keepdims=True, initial=0)] = 0
    smoothed, columns = np.nonzero(prior)
    added = smoothed * n_symbols + tag_ids[columns]
    keys = np.union1d(rows * n_symbols + tags, added)
    flat = np.zeros(n_rules + len(keys))
    flat[n_rules + np.searchsorted(keys, added)] = prior[smoothed, columns]
    grammar = grammar.with_lexicon(words, keys)
    return PCFGTables(grammar, np.ones(len(flat)), prior=flat if alpha else None), wider


def _word_prior(
    totals: dict[Label, float], counts: Floats, alpha: float
) -> tuple[SymbolEncoder, Floats, Offsets]:
    """Return the words and the classes of unknown words, their pseudo-counts, and their classes."""
    words = SymbolEncoder(totals)
    if not alpha:
        return words, np.zeros_like(counts), np.full(len(words), -1)
    classes = UnknownWords(words, np.array(list(totals.values())), None)
    return words, classes.prior(counts, alpha), classes.wider()
