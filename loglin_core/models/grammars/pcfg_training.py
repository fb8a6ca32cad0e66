"""A PCFG's tables, and how counting and EM arrive at them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from loglin_core.features.index import FeatureIndex
from loglin_core.features.symbols import SymbolEncoder
from loglin_core.models.grammars.examples import Derived, Examples, Hidden, Outcome
from loglin_core.models.grammars.masses import masses_of
from loglin_core.models.unknown_words import UnknownWords
from loglin_core.sharding.shards import Part, Shards, add
from loglin_core.solvers.em import Steps
from loglin_core.structures.chart_batch import WeightedGrammar
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, SparseCounts, log, sums_by
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.normalization import normal_form
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field
from loglin_core.trees.derivations import first_inventory
from loglin_core.trees.grammar import Grammar, Inventory, Key
from loglin_core.trees.symbols import Markov, Symbol

DEFAULT_HIDDEN = 10
LEAST_SHARE = 0.003  # of a word's pseudo-count; smaller ones only slow the parser
LEAST_PROBABILITY = 1e-100  # below it EM drops a rule, which no likelihood can tell


@dataclass(frozen=True, eq=False)
class PCFGTables(StoredFields, kind="pcfg-tables"):
    """Flat vectors over a grammar's rules."""

    grammar: Grammar
    probabilities: Floats
    counts: Floats | None = None
    prior: Floats | None = None  # pseudo-counts

    @cached_property
    def weighted(self) -> WeightedGrammar:
        """The grammar with its log probabilities."""
        return WeightedGrammar(self.grammar, log(self.probabilities))

    @cached_property
    def masses(self) -> Floats:
        """Each symbol's probability of a finite tree."""
        return masses_of(self.grammar, self.probabilities)

    @cached_property
    def named_probabilities(self) -> Mapping[Key, float]:
        """The probabilities by rule."""
        return MappingProxyType(self.grammar.named(self.probabilities))

    @cached_property
    def named_counts(self) -> Mapping[Key, float]:
        """The counts by rule; 0 if the grammar was not trained."""
        counts = np.zeros_like(self.probabilities) if self.counts is None else self.counts
        return MappingProxyType(self.grammar.named(counts))

    def counted(self, counts: Floats) -> Self:
        """Return the tables of these counts. A symbol that has none keeps its probabilities."""
        parents, smoothed = (
            self.grammar.parents,
            counts if self.prior is None else counts + self.prior,
        )
        used = sums_by(parents, smoothed)[parents] > 0
        shares = np.where(used, smoothed, self.probabilities)
        totals = sums_by(parents, shares)[parents]
        probabilities = shares / np.where(totals > 0, totals, 1)
        probabilities[probabilities < LEAST_PROBABILITY] = 0
        return replace(self, probabilities=probabilities, counts=counts)

    def log_likelihood(self, counts: Floats) -> float:
        """Return that of some counts, together with the pseudo-counts."""
        total = counts if self.prior is None else counts + self.prior
        return float(np.einsum("i,i", total[total > 0], self.weighted.scores[total > 0]))

    @classmethod
    def from_record(cls, record: Record) -> Self:
        size = len(field(record, "grammar", Grammar).parents)
        for name in ("probabilities", "counts", "prior"):
            if name == "probabilities" or record[name] is not None:
                values = array_field(record, name, np.float64, size)
                expect(
                    ((values >= 0) & (values < (2 if name == "probabilities" else np.inf))).all(),
                    name,
                )
        return cls(**record)


def random_grammar(n_hidden: Any, n_tags: Any, words: SymbolEncoder) -> Grammar:
    """Return the grammar with every binary rule. With no tags, every symbol yields words too."""
    n, tags = checks.count(n_hidden, "n_hidden"), checks.count(n_tags, "n_tags", 0)
    size = n + tags
    checks.cells(16 * (n * size * size + size * len(words)), "this grammar")
    names = ["S", *(f"X{k}" for k in range(1, n)), *(f"T{k}" for k in range(tags))]
    rules = np.indices((n, size, size), np.int32).reshape(3, -1).T.copy()
    yields = np.arange(size) >= (n if tags else 0)
    lexicon = FeatureIndex.of_table(np.broadcast_to(yields, (len(words), size)))
    return Grammar([Symbol(name) for name in names], rules, words, lexicon, Markov())


def random_tables(tables: PCFGTables, random: "np.random.Generator") -> PCFGTables:
    """Draw new probabilities for the rules that are possible.

    A symbol that has both rules and words gives 0.6 to the words, so that trees are finite.
    """
    grammar = tables.grammar
    drawn = random.exponential(size=len(grammar.parents)) * (tables.probabilities > 0)
    groups = 2 * grammar.parents + (np.arange(len(drawn)) >= len(grammar.rules))
    drawn *= (2 + groups % 2) / np.maximum(sums_by(groups, drawn)[groups], 1e-300)
    return replace(replace(tables, prior=None).counted(drawn), counts=None, prior=tables.prior)


class InsideOutside(Steps[PCFGTables]):
    """The steps of EM. Trees give the same counts in every step."""

    def __init__(self, parts: Shards[Part], model: Any, markov: Markov, fitted: PCFGTables | None):
        self._alpha = checks.number(model.alpha, "alpha")
        data = parts.map(Examples.read, normal_form(model.normalize))
        roots, self.n_sentences = data.sum(Examples.census, markov)
        earlier, self._has_trees = fitted if self.n_sentences else None, bool(roots)
        self._is_random = earlier is None and not roots
        if earlier is not None:
            derived = data.map(Derived, earlier.grammar.markov, earlier.grammar, False)
            first = replace(earlier, prior=earlier.prior if self._alpha else None)
        else:
            derived = data.map(Derived, markov, first_inventory(roots, markov), True)
            inventory = derived.reduce(Inventory.joined, lambda shard: shard.gold.inventory)
            if len(data) > 1:
                derived = data.map(Derived, markov, inventory, False)
            counted = derived.sum(Derived.word_totals)
            words, totals = SymbolEncoder(counted), np.array(list(counted.values()))
            if roots:
                tagged = derived.sum(Derived.tagged, words)
                first = self._of_treebank(inventory, words, totals, tagged, markov)
            else:
                first = self._of_words(words, totals, model.n_hidden)
        self._fixed = derived.sum(Derived.counts, first.weighted)
        # Normalised, since written probabilities may be rounded.
        self.first = replace(
            replace(first, prior=None).counted(first.probabilities), prior=first.prior
        )
        if earlier is None and roots:
            self.first = first.counted(self._fixed)
        self._hidden = data.map(Hidden, self.first.weighted, parts.threads(model.n_threads))
        self._warned = False

    def start(self, random: "np.random.Generator", attempt: int) -> PCFGTables:
        return random_tables(self.first, random) if attempt or self._is_random else self.first

    def step(self, tables: PCFGTables) -> tuple[float, PCFGTables]:
        outcome = self._hidden.sum(Hidden.expect, tables.weighted.scores, True)
        return self._objective(tables, outcome), tables.counted(add(self._fixed, outcome.counts))

    def value(self, tables: PCFGTables) -> float:
        outcome = self._hidden.sum(Hidden.expect, tables.weighted.scores, False)
        return self._objective(tables, outcome)

    def _objective(self, tables: PCFGTables, outcome: Outcome) -> float:
        if outcome.n_unparsed and not self._warned:
            self._warned, reason = True, outcome.reasons[0]
            if outcome.n_unparsed == self.n_sentences and not self._has_trees:
                raise ValueError(f"{reason}, nor has any other sentence a parse")
            warn(f"{reason}; EM leaves out {outcome.n_unparsed:,} such sentence(s)", InputWarning)
        return -tables.log_likelihood(self._fixed) - outcome.likelihood

    def _of_words(self, words: SymbolEncoder, totals: Floats, n_hidden: Any) -> PCFGTables:
        """Return the grammar of every rule."""
        prior = self._word_prior(words, totals, np.zeros((len(words), 1)))
        n = DEFAULT_HIDDEN if n_hidden is None else n_hidden
        grammar = random_grammar(n, 0, words)
        flat = np.append(np.zeros(len(grammar.rules)), np.repeat(prior / n, n))
        return PCFGTables(grammar, np.ones(len(flat)), None, flat if self._alpha else None)

    def _of_treebank(
        self,
        inventory: Inventory,
        words: SymbolEncoder,
        totals: Floats,
        tagged: SparseCounts,
        markov: Markov,
    ) -> PCFGTables:
        """Return the grammar of the trees. Words of the other sentences may have any tag."""
        symbols = list(inventory.symbols)
        rows, tags = np.divmod(tagged.keys, len(symbols))
        is_tag = np.array([symbol.role != "word" for symbol in symbols])[tags]
        real, columns = np.unique(tags[is_tag], return_inverse=True)
        counts = np.zeros((len(words), max(len(real), 1)))
        counts[rows[is_tag], columns] = tagged.sums[is_tag]
        prior = self._word_prior(words, totals, counts)[:, : len(real)]
        prior[prior < LEAST_SHARE * prior.max(axis=1, keepdims=True, initial=0)] = 0
        smoothed, tag = np.nonzero(prior)
        extra = smoothed * len(symbols) + real[tag]
        grammar = inventory.grammar(words, keys := np.union1d(tagged.keys, extra), markov)
        flat = np.zeros(len(grammar.parents))
        flat[len(grammar.rules) + np.searchsorted(keys, extra)] = prior[smoothed, tag]
        return PCFGTables(grammar, np.ones(len(flat)), None, flat if self._alpha else None)

    def _word_prior(self, words: SymbolEncoder, totals: Floats, counts: Floats) -> Floats:
        """Add the classes of unknown words, and return the pseudo-counts of all."""
        if not self._alpha:
            return np.zeros_like(counts)
        return UnknownWords(words, totals, None).prior(counts, self._alpha)
