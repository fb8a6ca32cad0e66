"""The sums over hidden sub-symbols, beside enumeration and finite differences."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from loglin_core.models.grammars.split_merge import GivenTrees
from loglin_core.trees.derivations import Derivations
from loglin_core.trees.sub_symbols import Layout, SubSymbols
from tests.grammars import treebank


def random_tables(trees, choices, seed=0):
    """Return the trees for the kernel, a layout with sizes among `choices`, and random tables."""
    random, grammar = np.random.default_rng(seed), ll.PCFG(1, 0, alpha=0).fit(trees).state_.grammar
    sizes = np.append(1, random.choice(choices, len(grammar.symbols) - 1)).astype(np.int32)
    layout = Layout(grammar, sizes)
    paths = np.concatenate([np.arange(n, dtype=np.int32) for n in sizes])
    values = layout.normalize(random.uniform(0.1, 1, layout.size))
    tables = SubSymbols(sizes, paths, random.uniform(1, 5, len(paths)), values, 10)
    gold = Derivations(enumerate(trees), grammar.markov, None), 1.0 + np.arange(len(trees))
    return GivenTrees(gold, grammar, 2), layout, tables


def with_tables(trees, tables):
    model = ll.PCFG(1, 0, alpha=0).fit(trees)
    return model.set_state(replace(model.state_, sub_symbols=tables))


def test_a_tree_is_the_sum_of_its_derivations():
    tree = ll.Tree.from_string("(R (S (A (B a)) (B b) (A a)))")
    model = with_tables([tree], random_tables([tree], [2, 3])[2])
    p, symbols = model.probabilities_, model.chart(["a"]).symbols
    labels = "S", "A", "B", "S|<>", "B", "A"
    choices = [[s for s in symbols if s.partition("^")[0] == label] for label in labels]
    total = sum(
        p["R", (s,)] * p[s, (a, rest)] * p[a, (b,)] * p[b, "a"]
        * p[rest, (c, d)] * p[c, "b"] * p[d, "a"]
        for s, a, b, rest, c, d in itertools.product(*choices)
    )  # fmt: skip
    assert min(map(len, choices)) > 1
    assert model.log_joint([tree]) == pytest.approx([np.log(total)], abs=1e-12)


@pytest.mark.parametrize("choices", [[1, 2, 3], [5, 8, 9], [2, 16, 21]])
def test_counts_are_the_gradient(choices):
    trees, layout, tables = random_tables(treebank(), choices)
    likelihood, counts = trees.expect(tables, layout)

    def exact(change):
        moved = replace(tables, probabilities=tables.probabilities * np.exp(change))
        return with_tables(treebank(), moved).log_joint(treebank()) @ np.arange(1, 7)

    assert likelihood == pytest.approx(exact(0), 1e-6)  # training runs in single precision
    for step in 1e-5 * np.random.default_rng(1).normal(size=(2, layout.size)):
        assert (exact(step) - exact(-step)) / 2 == pytest.approx(counts @ step, abs=1e-9)


def test_a_split_keeps_the_probabilities_and_a_merge_undoes_it():
    trees, layout, tables = random_tables(treebank(), [1, 2, 3])
    fine, halves = tables.split(layout, np.arange(len(layout.sizes)) % 3 > 0)
    assert fine.size > 2 * layout.size
    assert_allclose(fine.totals(halves.probabilities), 1)
    assert trees.log_likelihood(halves, fine) == pytest.approx(trees.log_likelihood(tables, layout))
    again = halves.merged(fine, halves.continues(tables.n_splits))[1]
    assert_allclose(again.probabilities, tables.probabilities)
    assert_allclose(again.frequencies, tables.frequencies)


def test_the_loss_of_a_merge_is_exact_for_a_symbol_that_occurs_once():
    tree = ll.Tree.from_string("(R (S (A (B a) (C b)) (D c) (E d)))")
    trees, layout, tables = random_tables([tree], [2, 3])
    tables.probabilities[:] = np.random.default_rng(0).random(layout.size)  # so that words differ
    losses, before = trees.merge_losses(tables, layout), trees.log_likelihood(tables, layout)
    assert abs(losses).max() > 1e-3
    for k in np.flatnonzero(tables.continues(0)):
        coarse, merged = tables.merged(layout, np.arange(len(losses)) == k)
        after = trees.log_likelihood(merged, coarse)
        assert losses[k - 1] == pytest.approx(before - after, abs=2e-6)


def test_the_kernel_refuses_what_does_not_match():
    _, layout, tables = random_tables(treebank(), [2])
    parser = with_tables(treebank(), tables).state_.weighted.parser
    starts, entries = np.array([0, 1]), np.zeros(1, np.int32)
    with pytest.raises(ValueError, match="trees do not match"):
        parser.sum_trees(layout, tables.probabilities, starts, entries, 1)
    with pytest.raises(ValueError, match="weights do not match"):
        parser.sum_trees(layout, tables.probabilities[:-1], starts, entries, 1)
