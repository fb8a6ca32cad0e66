import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from loglin_core.trees.treebank import stripped
from tests.grammars import ENGLISH, enumerate_trees, treebank
from tests.helpers import objectives
from tests.watching import assert_kernel_is_interruptible, unsanitized

# The two kinds of A differ only in what they yield, which bare labels cannot show.
AGREEMENT = ["(S (A (N dog)) (A (V barks)))", "(S (A (N cat)) (A (V purrs)))"] * 10


@pytest.fixture(scope="module")
def trees():
    return ll.PCFG.from_string(ENGLISH).sample(150, 0, max_length=12)[1]


@pytest.fixture(scope="module")
def model(trees):
    return ll.PCFG(splits=3, max_iter=18).fit(trees)


@pytest.fixture(scope="module")
def binary():
    """A model with binary rules alone, a sentence, and all of its trees with their posteriors."""
    rules = {("S", children): 1 for children in itertools.product("AT", "AT")}
    rules |= {("A", children): 1 for children in itertools.product("AT", "AT")}
    rules |= {("T", ("'a'",)): 1, ("T", ("'b'",)): 1}
    parses = enumerate_trees(rules, words := list("abbaab"))
    model = ll.PCFG(splits=2, max_iter=8, prune=0).fit([tree for tree, *_ in parses[::4]])
    trees = [tree for tree, *_ in parses]
    return model, words, trees, np.exp(model.log_probability([words] * len(trees), trees))


def anchored_rules(tree, start=0):
    middle = start + len(tree.children[0].leaves())
    yield start, middle, start + len(tree.leaves())
    for child, at in zip(tree.children, (start, middle), strict=True):
        if child.label != "T":
            yield from anchored_rules(child, at)


def test_splitting_finds_what_the_labels_hide():
    trees = list(map(ll.Tree.from_string, AGREEMENT))
    bare, split = ll.PCFG(1, 0, alpha=0).fit(trees), ll.PCFG(splits=2, alpha=0).fit(trees)
    assert_allclose(np.exp(bare.log_joint(trees)), 1 / 16)
    assert (np.exp(split.log_joint(trees)) > 0.23).all()
    assert objectives(split)[-1] < 0.55 * bare.objective_
    assert split.converged_ is None


def test_the_posteriors_of_all_trees_sum_to_one(binary):
    model, words, trees, posteriors = binary
    assert len(trees) == 42
    assert posteriors.sum() == pytest.approx(1, abs=1e-12)
    spans = model.chart(words).marginals()[1, 3, model.classes_.index("A")]
    has_it = [(1, 2, 3) in set(anchored_rules(tree)) for tree in trees]
    assert spans == pytest.approx(posteriors @ has_it, abs=1e-12)


def test_parses_maximise_the_product_of_rule_posteriors(binary):
    model, words, trees, posteriors = binary
    totals = Counter()
    for tree, posterior in zip(trees, posteriors, strict=True):
        totals.update(dict.fromkeys(anchored_rules(tree), posterior))
    products = [np.prod([totals[rule] for rule in anchored_rules(tree)]) for tree in trees]
    order = np.argsort(products)[::-1]
    assert model.predict([words]) == [model.chart(words).best()] == [trees[order[0]]]
    found, values = zip(*model.predict_top_k([words], 5)[0], strict=True)
    assert list(found) == [trees[k] for k in sorted(order[:5], key=lambda k: -posteriors[k])]
    assert_allclose(np.exp(values), np.sort(posteriors[order[:5]])[::-1], 1e-10)
    assert len(model.predict_top_k([words], 100)[0]) == 42


def test_span_scores_reach_every_verb_of_a_chart(binary):
    model, words, trees, posteriors = binary
    spans = {(rule[0], rule[2]) for rule in anchored_rules(model.predict([words])[0])}
    start, end = next((k, k + 2) for k in range(5) if (k, k + 2) not in spans)
    chart = model.chart(words, {(start, end, "A"): 20.0})
    has_it = np.array([(start, start + 1, end) in set(anchored_rules(tree)) for tree in trees])
    expected = posteriors * np.exp(20 * has_it)
    assert_allclose(np.exp(list(map(chart.log_probability, trees))), expected / expected.sum())
    for tree in (chart.best(), *chart.sample(3, 0)):
        assert has_it[trees.index(tree)]
    assert f"(A (T {words[start]}) (T {words[start + 1]}))" in str(chart.best("brackets"))


def test_the_verbs_agree_with_the_grammar_as_text(model, trees):
    X, written = [tree.leaves() for tree in trees[:5]], ll.PCFG.from_string(model.to_string())
    assert_allclose(written.log_probability(X), model.log_probability(X), 1e-12)
    assert_allclose([-s.sum() for s in model.surprisal(X)], model.log_probability(X), 1e-9)
    assert model.predict(X, "brackets") == written.predict(X, "brackets")
    assert -0.01 < model.log_partition() < 1e-9
    assert model.classes_ == ll.PCFG().fit(trees).classes_
    assert np.isfinite(model.log_joint(*model.sample(20, 0))).all()
    totals = Counter()
    for (parent, _), count in model.counts_.items():
        totals[parent.partition("^")[0]] += count
    assert totals["PP"] == pytest.approx(sum(str(tree).count("(PP ") for tree in trees), 1e-5)
    assert sum(model.chart(X[0]).rule_counts().values()) > len(X[0])


@pytest.mark.parametrize("decoder", ["viterbi", "brackets"])
def test_no_threshold_loses_a_sentence(model, trees, decoder):
    X = [tree.leaves() for tree in trees[:40]] + [["the", "wombat", "saw", "men"], []]
    unpruned = ll.PCFG(prune=0, n_threads=1).set_state(model.state_).predict(X, decoder)
    assert model.predict(X, decoder) == unpruned
    for prune in (0.4, 1):
        parses = ll.PCFG(prune=prune).set_state(model.state_).predict(X, decoder)
        assert [tree and tree.leaves() for tree in parses] == [*X[:-1], None]


def test_a_long_sentence_does_not_underflow(model):
    words = ["men", "saw", *["the", "dog", "in"] * 50, "a", "park"]
    (parse,) = model.predict([words])
    assert parse.leaves() == words
    assert -np.inf < model.log_joint([parse])[0] < -150


def test_unseen_words_and_rules():
    model = ll.PCFG(splits=1, alpha=0, max_iter=4).fit(treebank())
    assert model.predict([["wombat"], ["the"]]) == [None, None]
    assert model.predict_top_k([["wombat"]], 2) == [[]]
    assert model.log_joint([ll.Tree.from_string("(ROOT (N dog))")]) == [-np.inf]


@pytest.mark.parametrize(
    "texts",
    [
        ["(N a)"],
        ["(S (S (N a) (N b)) (N a))", "(S (N b) (N b))"],
        ["(S (N a) and (N b))", "(Q (N a) (N a) (N a))", "(N b)"],
    ],
)
def test_odd_treebanks(texts):
    trees = list(map(ll.Tree.from_string, texts))
    model = ll.PCFG(splits=2, max_iter=10, alpha=0).fit(trees)
    assert model.predict(trees) == trees
    assert np.isfinite(model.log_joint(trees)).all()


def test_weights_count_as_repeats():
    trees, weights = treebank(), [2, 1, 3, 1, 1, 0]
    repeated = [tree for tree, n in zip(trees, weights, strict=True) for _ in range(n)]
    first = ll.PCFG(splits=1, max_iter=6).fit(trees, sample_weight=weights)
    second = ll.PCFG(splits=1, max_iter=6).fit(repeated)
    assert_allclose(first.log_joint(trees[:5]), second.log_joint(trees[:5]), 1e-5)


def test_training_goes_on_from_a_checkpoint_and_to_more_splits(trees, tmp_path):
    model, calls = ll.PCFG(splits=2, max_iter=12), itertools.count(1)
    model.fit(trees, callback=lambda record: next(calls) == 4).save(tmp_path / "a")
    again = ll.load(tmp_path / "a").set_params(warm_start=True).fit(trees)
    assert (model.n_iter_, again.n_iter_, again.state_.sub_symbols.n_stages) == (4, 8, 4)
    assert objectives(again)[0] == pytest.approx(model.objective_, 0.01)
    again.set_params(splits=3, max_iter=18).fit(trees, callback=ll.Checkpoint(tmp_path / "b", 0))
    assert (again.n_iter_, ll.load(tmp_path / "b").state_.sub_symbols.n_splits) == (6, 3)
    with pytest.raises(ValueError, match="other rules or words"):
        again.fit(treebank())
    with pytest.raises(ValueError, match="has had 3 splits"):
        again.set_params(splits=2).fit(trees)
    with pytest.raises(ValueError, match="cannot go on training on sentences"):
        again.set_params(splits=0).fit([["men", "saw"]])


def test_what_cannot_be_done_says_why(model):
    with pytest.raises(ValueError, match="no TreeCRF can express"):
        model.to_loglinear()
    with pytest.raises(ValueError, match="entropy of the trees"):
        model.chart(["men", "saw"]).entropy()
    with pytest.raises(ValueError, match="item 6 is a sentence without a tree"):
        ll.PCFG(splits=1).fit([*treebank(), ["a", "dog"]])
    with pytest.warns(ll.InputWarning, match="vertical and horizontal are not used"):
        ll.PCFG(3, splits=1, max_iter=2).fit(treebank())
    for name, value in [("splits", 50), ("splits", -1), ("max_iter", 3), ("prune", 2)]:
        with pytest.raises(ValueError, match=f"{name} must be"):
            ll.PCFG(**{"splits": 2, name: value}).fit(treebank())


@pytest.mark.parametrize("name", ["sizes", "paths", "frequencies", "probabilities"])
def test_bad_tensors_under_a_valid_checksum_are_refused(model, name, tmp_path):
    hidden = model.state_.sub_symbols
    sound = getattr(hidden, name)
    changes = [sound[:-1], sound[None], -1 - sound, np.append(sound, sound[-1:])]
    changes += [sound * np.nan] if sound.dtype.kind == "f" else [sound * 0, sound * 2]
    for bad in changes:
        state = replace(model.state_, sub_symbols=replace(hidden, **{name: bad}))
        ll.PCFG().set_state(state).save(tmp_path / "model")
        with pytest.raises(ValueError, match=f"sub-symbols|paths|{name}"):
            ll.load(tmp_path / "model")


@unsanitized
def test_ctrl_c_stops_a_long_parse(binary):
    assert_kernel_is_interruptible(lambda: binary[0].predict([["a"] * 300]), 0.1)


def test_the_command(run, write):
    path = write("".join(f"{tree}\n" for tree in treebank()), "train.trees")
    run("train", "pcfg", path, "--splits", 2, "--max-iter", 20, "--prune", "1e-3", "-o", "model")
    assert (ll.load("model").prune, ll.load("model").state_.sub_symbols.n_splits) == (1e-3, 2)
    parse = run("predict", "model", "--prune", 0, stdin="my big old dog barks .\n")
    assert parse == f"{stripped(treebank()[4])}\n"
    assert "bracket f1" in run("evaluate", "model", path)
    assert "^<1>" in run("inspect", "model")
    assert "prune must be" in run("predict", "model", "--prune", 2, stdin="dog\n", status=2)


def test_splits_beat_parent_annotation_on_a_treebank(data):
    trees = ll.formats.read_trees(data / "gum" / "dev.trees.gz")
    trees = [tree for tree in trees if len(tree.leaves()) <= 20]
    train, held_out = [tree for k, tree in enumerate(trees) if k % 5], trees[::5]
    split, annotated = ll.PCFG(splits=2, max_iter=30).fit(train), ll.PCFG().fit(train)
    assert split.score(held_out) > annotated.score(held_out) + 0.02
