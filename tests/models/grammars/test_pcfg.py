import nltk
import numpy as np
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from loglin_core.trees.treebank import stripped
from tests.grammars import ENGLISH, treebank
from tests.helpers import objectives

LEAKY = "S -> S S [{}] | 'a' [{}]"


@pytest.fixture
def english():
    return ll.PCFG.from_string(ENGLISH)


def test_best_parses_agree_with_nltk(english):
    X = english.sample(30, 0, max_length=10)[0]
    peer = nltk.ViterbiParser(nltk.PCFG.fromstring(english.to_string()))
    expected = [np.log(next(peer.parse(words)).prob()) for words in X]
    assert_allclose(english.log_joint(X, english.predict(X)), expected, 1e-12)


@pytest.mark.parametrize(("vertical", "horizontal"), [(1, None), (1, 0), (2, 1), (2, 2), (3, 2)])
def test_counting_agrees_with_nltk(vertical, horizontal):
    model = ll.PCFG(vertical, horizontal, alpha=0).fit(treebank())
    nltk_trees = [nltk.Tree.fromstring(str(stripped(tree))) for tree in treebank()]
    assert ll.PCFG(vertical, horizontal, alpha=0).fit(nltk_trees).counts_ == model.counts_
    for tree in nltk_trees:
        tree.chomsky_normal_form(horzMarkov=horizontal, vertMarkov=vertical - 1)
    uses = [tree.productions() for tree in nltk_trees]
    grammar = nltk.induce_pcfg(nltk.Nonterminal("ROOT"), [use for rules in uses for use in rules])
    p = {(rule.lhs(), rule.rhs()): np.log(rule.prob()) for rule in grammar.productions()}
    expected = [sum(p[use.lhs(), use.rhs()] for use in rules) for rules in uses]
    assert_allclose(model.log_joint(treebank()), expected, 1e-12)
    assert model.objective_ == pytest.approx(-sum(expected))
    assert model.log_partition() == pytest.approx(0, abs=1e-12)


def test_a_treebank_grammar_predicts_plain_trees_and_round_trips_as_text():
    model = ll.PCFG().fit(treebank())
    assert model.predict(treebank()) == [stripped(tree) for tree in treebank()]
    assert model.score(treebank()) == 1
    assert model.counts_["D", "the"] == 3
    X = [["my", "big", "wombat", "snores", "."], ["Paris", "barks"]]
    assert model.predict(X)[0].leaves() == X[0]
    again = ll.PCFG.from_string(model.to_string())
    assert again.probabilities_ == model.probabilities_
    assert again.predict(X) == model.predict(X)
    assert_allclose(again.log_joint(treebank()), model.log_joint(treebank()))
    assert len(nltk.PCFG.fromstring(model.to_string()).productions()) == len(model.probabilities_)


def test_trees_with_different_roots_and_bare_words():
    trees = [
        ll.Tree.from_string(text) for text in ("(S (N a) and (N b))", "(Q (N a) (N a))", "(N b)")
    ]
    for model in (ll.PCFG(), ll.TreeCRF(l2=0.01)):
        assert model.fit(trees).predict(trees) == trees
        assert model.predict(trees, "brackets") == trees


def test_round_brackets_match_their_treebank_escapes():
    trees = [ll.Tree.from_string(f"(S ({a} {a}) ({b} {b}))") for a, b in (("-LRB-", "-RRB-"), "xy")]
    for model in (ll.PCFG(alpha=0), ll.TreeCRF()):
        assert model.fit([*trees, trees[1]]).score([["(", ")"]], trees[:1]) == 1
        assert str(model.predict([["(", ")"]])[0]) == str(trees[0])


def test_rules_are_not_binarised_in_the_output():
    model = ll.PCFG.from_string(
        """# unary chains come in any order
        %start E
        F -> 'x' [0.5] | F [0.25] \\
           | '(' E ')' [.25]
        T → F [1]  # a comment
        E -> E '+' E [3e-1]
           | T [0,7]
        """
    )
    assert str(model.predict([list("(x)+x")])[0]) == (
        "(E (E (T (F -LRB- (E (T (F x))) -RRB-))) + (E (T (F x))))"
    )
    assert model.log_probability([["x"]])[0] == pytest.approx(np.log(0.7 * 0.5 / 0.75))
    assert model.probabilities_["E", ("E", "'+'", "E")] == 0.3
    assert "E -> E '+' E [0.3]\n" in model.to_string()
    assert len(model.probabilities_) == 6


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("S -> A [1.0]\nA -> 'a' [0.5] | 'b' [0.3]", "of A sum to 0.8"),
        ("S -> 'a' [1.0]\n\nA 'b' [1.0]", "line 3.*expected a rule"),
        ("S -> 'a'", "line 1.*no probability"),
        ("S -> 'a [1.0]", "is a quote"),
        ("S -> 'a' [0.5] | [0.5]", "empty"),
        ("S -> 'a' [-1]", "not a probability"),
        ("S -> 'a' [0.5] | 'a' [0.5]", "twice"),
        ("S -> a [1.0]", "in quotes"),
        ("", "no rules"),
    ],
)
def test_bad_grammars(text, cause):
    with pytest.raises(ValueError, match=cause):
        ll.PCFG.from_string(text)


def test_the_batch_continues_past_a_sentence_without_a_parse(english):
    X = [["men", "park"], ["the"], [], ["cats"], ["park"]]
    for decoder in ("viterbi", "brackets"):
        assert [tree is None for tree in english.predict(X, decoder)] == [0, 1, 1, 1, 0]
    assert np.isinf(english.log_probability(X)).tolist() == [0, 1, 1, 1, 0]
    assert [len(trees) for trees in english.predict_top_k(X, 1)] == [1, 0, 0, 0, 1]
    with pytest.warns(UserWarning, match="sequence 1.*leaves out 2"):
        english.fit(X)
    with pytest.raises(ValueError, match="sequence 1: the chart of its 9,000 words"):
        english.predict([["men"], ["men"] * 9000])


@pytest.mark.parametrize("p", [0.1, 0.5, 0.5001, 0.9, 0.999999])
def test_the_mass_on_finite_trees(p):
    model = ll.PCFG.from_string(LEAKY.format(p, 1 - p))
    assert model.log_partition() == pytest.approx(np.log(min(1, (1 - p) / p)), abs=1e-9)


def test_samples_of_a_leaky_grammar_are_its_finite_trees():
    model = ll.PCFG.from_string(LEAKY.format(0.9, 0.1))
    X, trees = model.sample(4000, 0)
    assert [tree.leaves() for tree in trees] == X
    assert np.mean([len(x) == 1 for x in X]) == pytest.approx(0.9, abs=0.02)
    assert model.surprisal([["a"]])[0] == pytest.approx(-np.log([1 / 9, 0.9]))


@pytest.mark.parametrize("text", [ENGLISH, ENGLISH.replace("N [0.2] |", "N [0.1] | S [0.1] |")])
def test_surprisals_are_next_word_distributions(text):
    model, words = ll.PCFG.from_string(text), ["the", "dog", "saw", "men", "and", "a", "park", "in"]
    vocabulary = [*{word for _, word in model.probabilities_ if isinstance(word, str)}, "and"]
    for n in range(1, len(words) + 1):
        *others, prefix = model.surprisal([*([*words[:n], w] for w in vocabulary), words[:n]])
        assert sum(np.exp(-values[n]) for values in (*others, prefix)) == pytest.approx(1, 1e-10)
        assert prefix.sum() == pytest.approx(-model.log_probability([words[:n]])[0])
    assert np.isinf(model.surprisal([["the", "the", "dog"]])[0]).tolist() == [0, 1, 1, 1]


def test_surprisal_where_scaling_fails():
    model = ll.PCFG.from_string("S -> 'a' S [1e-30] | 'b' [1]\nB -> B B [0.5] | 'a' [0.5]")
    assert_allclose(model.surprisal([["a"] * 30 + ["b"]])[0], [np.log(1e30)] * 30 + [0, 0], 0, 1e-9)


@pytest.mark.parametrize("start", ["given", "random", "nothing", "some trees"])
def test_em_never_loses_likelihood(english, start):
    X, trees = english.sample(60, 0, max_length=12)
    model = {
        "given": english,
        "random": ll.PCFG.random(4, {word for x in X for word in x}),
        "nothing": ll.PCFG(n_hidden=3, n_init=2),
        "some trees": ll.PCFG(1, 0),
    }[start].set_params(max_iter=60, tol=0)
    model.fit(trees[:40] + X[40:] if start == "some trees" else X)
    values = [*objectives(model), model.objective_]
    assert (np.diff(values) <= 1e-9).all()
    assert values[-1] < values[0] - 0.1
    if start in ("given", "random"):
        assert model.objective_ == pytest.approx(-model.log_probability(X).sum())


def test_brackets_guide_em_and_may_cut_a_long_rule():
    text = "S -> L 'c' [0.3] | 'a' R [0.5] | 'a' 'b' 'c' [0.2]\nL -> 'a' 'b' [1]\nR -> 'b' 'c' [1]"
    model = ll.PCFG.from_string(text).set_params(max_iter=1, tol=0).fit([[["a", "b"], "c"]])
    shares = [p for (parent, _), p in model.probabilities_.items() if parent == "S"]
    assert shares == pytest.approx([0.6, 0, 0.4])
    assert objectives(model)[0] == pytest.approx(-np.log(0.5))


def test_threads_do_not_change_the_results():
    model = ll.PCFG.random(8, list("ab"))
    X = [list("abbab" * (k % 5 + 1)) for k in range(60)]
    one, two = (
        (model.set_params(n_threads=n).predict(X), model.log_probability(X).tolist())
        for n in (1, 2)
    )
    assert one == two


def test_a_tree_nested_5000_deep():
    deep = ll.Tree.from_string("(A (B b) " * 5000 + "(B b)" + ")" * 5000)
    chain = ll.Tree.from_string("".join(f"(A{k} " for k in range(5000)) + "b" + ")" * 5000)
    assert np.isfinite(ll.PCFG().fit([deep]).log_joint([deep])).all()
    assert ll.PCFG().fit([chain]).predict([["b"]]) == [chain]
