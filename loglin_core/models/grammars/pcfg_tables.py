"""The fitted state of a PCFG, and the probability mass that it puts on finite trees."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import Self

import numpy as np

from loglin_core.features.index import FeatureIndex
from loglin_core.features.symbols import SymbolEncoder
from loglin_core.structures.chart_batch import WeightedGrammar
from loglin_core.structures.chart_latent import LatentGrammar
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, log, sums_by
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field
from loglin_core.trees.binarization import Markovization, Symbol
from loglin_core.trees.grammar import Grammar, RuleName
from loglin_core.trees.sub_symbols import Layout, SubSymbols

MIN_PROBABILITY = 1e-100  # EM drops a rule below this, which changes no likelihood measurably


@dataclass(frozen=True, eq=False)
class PCFGTables(StoredFields, kind="pcfg-tables"):
    """A grammar, with flat vectors over its rules."""

    grammar: Grammar
    probabilities: Floats
    counts: Floats | None = None
    prior: Floats | None = None  # pseudo-counts
    sub_symbols: SubSymbols | None = None  # with these, the rest is the grammar that they refine

    @cached_property
    def weighted(self) -> WeightedGrammar:
        """The grammar with its log probabilities."""
        scores = log(self.probabilities)
        if self.sub_symbols is None:
            return WeightedGrammar(self.grammar, scores, counts=self.counts)
        return LatentGrammar(self.grammar, scores, sub_symbols=self.sub_symbols)

    @property
    def explicit(self) -> "PCFGTables":
        """The same distribution over sentences, with any sub-symbols as ordinary symbols."""
        return self if self.sub_symbols is None else self._expanded

    @cached_property
    def _expanded(self) -> "PCFGTables":
        latent = self.weighted
        assert isinstance(latent, LatentGrammar)
        grammar, probabilities = latent.expansion
        counts = probabilities * latent.sub_symbols.frequencies[grammar.parents]
        return PCFGTables(grammar, probabilities, counts)

    @cached_property
    def named_probabilities(self) -> Mapping[RuleName, float]:
        """The probabilities by rule."""
        return MappingProxyType(self.grammar.named(self.probabilities))

    @cached_property
    def named_counts(self) -> Mapping[RuleName, float]:
        """The counts by rule; 0 if the grammar was not trained."""
        counts = np.zeros_like(self.probabilities) if self.counts is None else self.counts
        return MappingProxyType(self.grammar.named(counts))

    @cached_property
    def log_masses(self) -> Floats:
        """The log of each symbol's probability of deriving a finite tree."""
        return log(_masses(self.grammar, self.probabilities))

    def finite_log_masses(self) -> Floats:
        """Return `log_masses`, unless probabilities that sum to over 1 make them infinite."""
        if (self.log_masses == np.inf).any():
            raise ValueError("the probabilities sum to over 1, and their mass is infinite")
        return self.log_masses

    def renormalized(self) -> WeightedGrammar:
        """Return the grammar whose distribution is this one's, given that the tree is finite."""
        grammar, masses = self.grammar, np.append(self.finite_log_masses(), 0)
        if masses[0] == -np.inf:
            raise ValueError("the grammar has no finite tree")
        scores = self.weighted.scores.copy()
        scores[: len(grammar.rules)] += masses[grammar.rules[:, 1:]].sum(axis=1)
        scores -= np.where(masses > -np.inf, masses, 0)[grammar.parents]
        return WeightedGrammar(grammar, scores)

    def normalized(self, weights: Floats) -> Self:
        """Return the tables whose probabilities are proportional to some weights."""
        totals = sums_by(self.grammar.parents, weights)[self.grammar.parents]
        probabilities = weights / np.where(totals > 0, totals, 1)
        probabilities[probabilities < MIN_PROBABILITY] = 0
        return replace(self, probabilities=probabilities, counts=None)

    def estimated(self, counts: Floats) -> Self:
        """Return the tables of these counts. A symbol that has none keeps its probabilities."""
        parents, smoothed = self.grammar.parents, self._smoothed(counts)
        weights = np.where(sums_by(parents, smoothed)[parents] > 0, smoothed, self.probabilities)
        return replace(self.normalized(weights), counts=counts)

    def randomized(self, random: "np.random.Generator") -> Self:
        """Draw new probabilities for the rules that are possible.

        Where a symbol has both kinds of rules, the lexical ones get 0.6, so that trees are finite.
        """
        grammar = self.grammar
        drawn = random.exponential(size=len(grammar.parents)) * (self.probabilities > 0)
        groups = 2 * grammar.parents + (np.arange(len(drawn)) >= len(grammar.rules))
        drawn *= (2 + groups % 2) / np.maximum(sums_by(groups, drawn)[groups], 1e-300)
        return self.normalized(drawn)

    def log_likelihood(self, counts: Floats) -> float:
        """Return the log-likelihood of some counts together with the pseudo-counts."""
        total = self._smoothed(counts)
        return float(np.einsum("i,i", total[total > 0], self.weighted.scores[total > 0]))

    def _smoothed(self, counts: Floats) -> Floats:
        return counts if self.prior is None else counts + self.prior

    @classmethod
    def from_record(cls, record: Record) -> Self:
        size = len((grammar := field(record, "grammar", Grammar)).parents)
        if record.get("sub_symbols") is not None:
            hidden = field(record, "sub_symbols", SubSymbols)
            expect(len(hidden.sizes) == len(grammar.symbols), "sub-symbols")
            expect(Layout(grammar, hidden.sizes).size == len(hidden.probabilities), "sub-symbols")
        for name, limit in (("probabilities", 2), ("counts", np.inf), ("prior", np.inf)):
            if name == "probabilities" or record[name] is not None:
                values = array_field(record, name, np.float64, size)
                expect(((values >= 0) & (values < limit)).all(), name)
        return cls(**record)


def dense_grammar(n_hidden: int, n_tags: int, words: SymbolEncoder) -> Grammar:
    """Return the grammar with every binary rule. With no tags, every symbol yields words too."""
    n, tags = checks.count(n_hidden, "n_hidden"), checks.count(n_tags, "n_tags", 0)
    size = n + tags
    checks.cells(16 * (n * size * size + size * len(words)), "this grammar")
    names = ["S", *(f"X{k}" for k in range(1, n)), *(f"T{k}" for k in range(tags))]
    rules = np.indices((n, size, size), np.int32).reshape(3, -1).T.copy()
    is_lexical = np.arange(size) >= (n if tags else 0)
    lexicon = FeatureIndex.of_table(np.broadcast_to(is_lexical, (len(words), size)))
    return Grammar([Symbol(name) for name in names], rules, words, lexicon, Markovization())


def _masses(grammar: Grammar, probabilities: Floats) -> Floats:
    """Return the least solution of ``z[A] = sum over A -> B C of p z[B] z[C] + ...``, or inf.

    Fixed-point iteration barely moves on a nearly critical grammar, so this uses Newton's method
    from 0, which rises to that solution (Etessami and Yannakakis, 2009).
    """
    from scipy.sparse import coo_array, eye_array
    from scipy.sparse.linalg import splu

    n, n_rules = len(grammar.symbols), len(grammar.rules)
    lexical = sums_by(grammar.parents[n_rules:], probabilities[n_rules:], n)
    excess = sums_by(grammar.parents, probabilities, n) - 1
    used = _productive(grammar, probabilities[:n_rules] > 0, lexical > 0)
    excess = np.where(np.abs(excess) < 1e-11, 0, excess)
    excess -= sums_by(grammar.rules[~used, 0], probabilities[:n_rules][~used], n)
    (parent, left, right), p = grammar.rules[used].T, probabilities[:n_rules][used]
    z = np.append(np.zeros(n), 1)  # a missing right child is the last, with a mass of 1
    cells = np.append(parent, parent), np.append(left, right % (n + 1))
    for _ in range(200):
        residual = lexical + sums_by(parent, p * z[left] * z[right], n) - z[:n]
        # Near 1, the same residual in terms of 1 - z suffers no cancellation.
        u = 1 - z
        near = excess + u[:n] - sums_by(parent, p * (u[left] + u[right] * z[left]), n)
        residual = np.where(z[:n] > 0.5, near, residual)
        if not residual.any():
            break
        slopes = coo_array((np.append(p * z[right], p * z[left]), cells), (n, n + 1)).tocsc()
        try:
            step = splu((eye_array(n) - slopes[:, :n]).tocsc()).solve(residual)
        except RuntimeError:  # singular: either at a critical solution, or there is none
            step = np.where(np.abs(residual) < 1e-14, 0, -1.0)
        if (step < -1e-6).any():
            return np.full(n, np.inf)
        z[:n] += step
        if (np.abs(step) <= 1e-13 * z[:n] + 1e-300).all():
            break
    return np.asarray(np.maximum(z[:n], 0))


def _productive(grammar: Grammar, positive: Flags, yields: Flags) -> Flags:
    """Find the rules whose children all derive words."""
    parent, left, right = grammar.rules.T
    reached = np.append(yields, True)
    while True:
        usable: Flags = positive & reached[left] & reached[right]
        if reached[parent[usable]].all():
            return usable
        reached[parent[usable]] = True
