"""The coarse grammar of a markovised one: the same without ancestors and siblings."""

from typing import NamedTuple

import numpy as np

from loglin_core.features.index import FeatureIndex
from loglin_core.support.arrays import Floats, Ids, Offsets, log, starts_of, sums_by
from loglin_core.trees.grammar import Grammar


class AnnotatedRules(NamedTuple):
    """A grammar's rules, listed by coarse rule. src/refinement_records.hpp describes the fields."""

    sizes: Ids
    starts: Offsets
    rules: Ids
    scores: Floats


class Projection(NamedTuple):
    """A coarse grammar, and how the fine one refines it."""

    grammar: Grammar
    scores: Floats
    examples: Offsets  # for each coarse symbol, one of the fine ones
    annotated: AnnotatedRules


def project(fine: Grammar, scores: Floats, counts: Floats | None) -> Projection | None:
    """Return the projection, or None if there are no annotations to leave out.

    A coarse rule's weight is the sum over its children's annotations, and the mean over its
    parent's. That mean is weighted by the `counts`, or without them by each symbol's number of
    rules. For a counted PCFG, the result is the PCFG that the bare trees would give.
    """
    n, n_rules = len(fine.symbols), len(fine.rules)
    alone = {0, *np.unique(fine.parents[n_rules:]).tolist()}  # so words keep their scores
    keys = [k if k in alone else (s.label, s.role, s.level) for k, s in enumerate(fine.symbols)]
    numbers: dict[object, int] = {}
    groups = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    if len(numbers) == n or not n_rules:
        return None
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups).astype(np.int32)
    firsts, within = starts_of(sizes)[:-1], np.zeros(n + 1, np.int32)
    within[order] = np.arange(n) - np.repeat(firsts, sizes)

    rules, of_rule = np.unique(np.append(groups, -1)[fine.rules], axis=0, return_inverse=True)
    by_rule, parents = np.argsort(of_rule := of_rule.ravel(), kind="stable"), fine.rules[:, 0]
    starts = starts_of(np.bincount(of_rule))
    annotated = AnnotatedRules(sizes, starts, within[fine.rules[by_rule]], scores[by_rule])
    seen = sums_by(fine.parents, np.ones(len(scores)) if counts is None else counts, n) + 1e-9
    shares = log(seen / sums_by(groups, seen)[groups])[parents]
    coarse_scores = np.logaddexp.reduceat((scores[:n_rules] + shares)[by_rule], starts[:-1])

    words, tags = np.divmod(fine.lexicon.keys(), n)
    lexicon = FeatureIndex.of_keys(words * len(sizes) + groups[tags], len(fine.words), len(sizes))
    symbols = [fine.symbols[k] for k in order[firsts]]
    coarse = Grammar(symbols, rules.astype(np.int32), fine.words, lexicon, fine.markov)
    return Projection(coarse, np.append(coarse_scores, scores[n_rules:]), order[firsts], annotated)
