"""Parsing an annotated grammar within the pruned chart of its projection."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from loglin_core.trees.projection import project
from tests.grammars import ENGLISH

MODELS = {
    "pcfg": lambda trees: ll.PCFG(3, 1).fit(trees),
    "tree-crf": lambda trees: ll.TreeCRF(2, 1, tol=0.1).fit(trees),
    "twin": lambda trees: ll.PCFG(2, None).fit(trees).to_loglinear(),
}


@pytest.fixture(scope="module")
def english():
    X, trees = ll.PCFG.from_string(ENGLISH).sample(160, 0, max_length=14)
    return trees[:100], [*X[100:], ["the"], []]


@pytest.mark.parametrize("name", MODELS)
def test_a_low_threshold_changes_nothing_and_a_high_one_loses_no_sentence(english, name):
    model, X = MODELS[name](english[0]), english[1]
    exact, brackets = model.predict(X), model.predict(X, "brackets")
    parsed = [x for x, tree in zip(X, exact, strict=True) if tree]
    best = model.log_probability(parsed, model.predict(parsed))

    model.set_params(prune=1e-12)
    assert_allclose(model.log_probability(parsed, model.predict(parsed)), best, atol=1e-10)
    assert model.predict(X, "brackets") == brackets
    batch = model._batch(model.state_, parsed)  # none of them needed the full chart
    assert all(model.state_.weighted.pruned_parser.run(batch, 1e-12, "viterbi"))
    for prune in (0.3, 1):
        parses = model.set_params(prune=prune).predict(X)
        assert [tree and tree.leaves() for tree in parses] == [t and t.leaves() for t in exact]
        assert np.isfinite(model.log_probability(parsed, list(filter(None, parses)))).all()


def test_the_projection_of_a_counted_grammar_is_that_of_the_bare_trees(english):
    fine = ll.PCFG(3, 2).fit(english[0]).state_.weighted
    coarse = project(fine.grammar, fine.scores, fine.counts)
    bare = ll.PCFG(1, 0).fit(english[0]).state_.weighted
    assert_allclose(np.sort(coarse.scores), np.sort(bare.scores), atol=1e-8)
    assert project(bare.grammar, bare.scores, bare.counts) is None


def test_pruning_prunes():
    texts = ["(S (X (A (T a) (T a))) (T a))"] * 2 + ["(S (T a) (Y (A (T a) (T a))))"]
    texts += ["(S (T b) (Y (A (T b))))"] * 9  # so only the coarse grammar prefers Y
    model = ll.PCFG(alpha=0).fit(list(map(ll.Tree.from_string, texts)))
    assert "(X" in str(model.predict([["a"] * 3])[0])
    assert "(Y" in str(model.set_params(prune=0.45).predict([["a"] * 3])[0])


def test_unary_cycles_are_broken_at_their_weakest_rule():
    texts = ["(S (A (B (T a))) (T a))"] * 5 + ["(S (B (A (T b))) (T a))", "(S (A (A (T c))) (T a))"]
    model = ll.PCFG(alpha=0, prune=1e-9).fit(trees := list(map(ll.Tree.from_string, texts)))
    assert model.predict(trees[:1]) == trees[:1]
    assert [tree.leaves() for tree in model.predict(trees)] == [tree.leaves() for tree in trees]


def test_a_sentence_that_needs_a_cycle_gets_the_full_chart():
    trees = [ll.Tree.from_string("(S (A (A (T a))) (T a))")]
    assert ll.PCFG(alpha=0, prune=1e-4).fit(trees).predict(trees) == trees
