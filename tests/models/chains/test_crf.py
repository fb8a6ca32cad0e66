import itertools

import numpy as np
import pycrfsuite
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.special import log_softmax, logsumexp

import loglin_core as ll
from loglin_core.support import schemes
from tests import helpers
from tests.helpers import CRFSUITE_MODEL


def test_the_smallest_model():
    crf = ll.CRF(**CRFSUITE_MODEL).fit([[["x"], ["y"]]], [["a", "b"]])
    assert crf.objective_ == pytest.approx(1.166593, abs=1e-6)
    assert dict(crf.state_weights_) == pytest.approx(
        {("x", "a"): 0.20224, ("y", "b"): 0.20224}, abs=1e-5
    )
    assert dict(crf.transition_weights_) == pytest.approx({("a", "b"): 0.31355}, abs=1e-5)
    assert crf.weight_names() == [
        ("attribute", "x", "a"),
        ("attribute", "y", "b"),
        ("transition", "a", "b"),
    ]


@pytest.mark.parametrize("l1", [0, 0.3])
def test_agrees_with_crfsuite(tmp_path, l1):
    words, y = helpers.sentences(60, 5)
    X = [
        [
            {"w": w, "n": {"size": 0.5 + int(w[1]), "tags": [w[0], "t"]}, "odd": w[1] == "1"}
            for w in x
        ]
        for x in words
    ]
    trainer = pycrfsuite.Trainer(verbose=False, params={"c1": l1, "delta": 1e-12, "epsilon": 1e-9})
    for pair in zip(X, y, strict=True):
        trainer.append(*pair)
    trainer.train(str(tmp_path / "model"))
    tagger = pycrfsuite.Tagger()
    tagger.open(str(tmp_path / "model"))
    crf = ll.CRF(**CRFSUITE_MODEL, l1=l1, tol=1e-12).fit(X, y)
    assert len(crf.weights_) == trainer.logparser.featgen_num_features
    assert crf.objective_ == pytest.approx(trainer.logparser.last_iteration["loss"], abs=1e-5)
    for key, weight in tagger.info().state_features.items():
        assert crf.state_weights_[key] == pytest.approx(weight, abs=1e-3)
    assert crf.predict(X) == [tagger.tag(x) for x in X]


@pytest.mark.parametrize("model", [ll.CRF, ll.MEMM])
@pytest.mark.parametrize("n_labels", [2, 5, 11, 38])
@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("hidden", [0, 0.4])
def test_objective_and_its_derivatives(model, n_labels, real, hidden):
    X, y = helpers.sequences(30, n_labels, real=real, longest=max(7, n_labels))
    y = helpers.hide(y, hidden)
    y[0][0] = {"L0", "L1"} if hidden else y[0][0]
    weights = np.arange(30) % 3
    tagger = model(pairs="all" if n_labels == 5 else "observed", l2=0.3, tol=0.1).fit(X, y)
    objective = tagger.objective(X, y, weights)
    helpers.check_derivatives(objective)
    expected = 0.3 * tagger.weights_ @ tagger.weights_ - weights @ tagger.log_probability(X, y)
    assert objective.value_and_gradient(tagger.weights_)[0] == pytest.approx(expected, 1e-11)


def test_threads_and_grouped_attributes_change_nothing():
    X, y = helpers.sequences(3000, 6)
    valued = [[dict.fromkeys(item, 1.0) | {"never": 0.0} for item in x] for x in X]
    crf = ll.CRF(tol=0.1, n_threads=1).fit(X, y)
    w = np.random.default_rng(0).normal(size=len(crf.weights_))
    one = crf.objective(X, y).value_and_gradient(w)
    crf.set_params(n_threads=3)
    for other in (X, valued):
        value, gradient = crf.objective(other, y).value_and_gradient(w)
        assert value == pytest.approx(one[0], 1e-12)
        assert_allclose(gradient, one[1], 0, 1e-9)


def test_derivatives_in_log_space():
    X, y = helpers.sequences(10)
    crf = ll.CRF().fit(X, y)
    objective, names = crf.objective(X, y), crf.weight_names()
    w = crf.weights_ + [
        -600 * (kind == "transition" and label == "L1") + 600 * (name == "bias" and label == "L1")
        for kind, name, label in names
    ]
    v = np.random.default_rng(0).normal(size=len(w))
    up, down = (objective.value_and_gradient(w + step * v) for step in (1e-4, -1e-4))
    assert objective.value_and_gradient(w)[1] @ v == pytest.approx((up[0] - down[0]) / 2e-4, 1e-6)
    assert_allclose(objective.hessian_vector(w, v), (up[1] - down[1]) / 2e-4, 0, 1e-5)


def test_verbs_agree_with_enumeration():
    X, y = helpers.sequences()
    crf, x = ll.CRF().fit(X, y), next(x for x in X if len(x) == 4)
    labels, named = crf.classes_, dict(zip(crf.weight_names(), crf.weights_, strict=True))
    scores = np.array(
        [[sum(crf.state_weights_.get((a, k), 0) for a in item) for k in labels] for item in x]
    )
    transitions = np.array([[crf.transition_weights_[a, b] for b in labels] for a in labels])
    ends = ([named[kind, None, k] for k in labels] for kind in ("start", "end"))
    paths, totals = helpers.enumerate_paths(scores, transitions, *map(np.array, ends))
    logs, words = log_softmax(totals), np.array(labels)[paths].tolist()
    assert_allclose(crf.log_probability([x] * len(words), words), logs, 0, 1e-12)
    assert [path for path, _ in crf.predict_top_k([x], 3)[0]] == [
        words[k] for k in np.argsort(-logs)[:3]
    ]
    assert crf.predict_marginals([x])[0][2, 1] == pytest.approx(
        np.exp(logs)[paths[:, 2] == 1].sum()
    )
    assert crf.chain(x).log_partition() == pytest.approx(logsumexp(totals))
    allowed, fits = [["L2", None, {"L0", "L2"}, None]], (paths[:, 0] == 2) & (paths[:, 2] != 1)
    assert crf.predict([x], allowed) == [words[np.where(fits, logs, -np.inf).argmax()]]
    assert crf.log_probability([x], allowed)[0] == pytest.approx(logsumexp(logs[fits]))
    assert sum(row[3] for row in crf.explain(x, "L1", 2)) == pytest.approx(scores[2, 1])
    assert crf.explain(x[2], "L1") == crf.explain(x, "L1", position=2)


def test_matrices_blocks_and_dicts_are_the_same_input():
    random, y = np.random.default_rng(0), helpers.sentences()[1]
    dense = [random.normal(size=(len(labels), 4)) - 1 for labels in y]
    forms = [
        [scipy.sparse.csr_array(x) for x in dense],
        [x.tolist() for x in dense],
        [[{"v": row} for row in x] for x in dense],
        [[dict(enumerate(row)) for row in x] for x in dense],
    ]
    first = ll.CRF(tol=1e-12).fit(dense, y)
    assert len(first.state_weights_) == 12  # features whose values are negative are kept
    for X in forms:
        crf = ll.CRF(tol=1e-12).fit(X, y)
        assert_allclose(crf.weights_, first.weights_, 0, 1e-6)
        assert_allclose(crf.predict_marginals(X)[3], first.predict_marginals(dense)[3], 0, 1e-6)
    with pytest.raises(ValueError, match=r"has 3 features.* expecting 4"):
        first.predict([np.ones((2, 3))])


def test_exact_names_survive_a_file(tmp_path):
    ll.CRF().fit([[["a b "], ["\n"]]], [["B-qué", ("x", 1)]]).save(tmp_path / "model")
    assert set(ll.load(tmp_path / "model").state_weights_) == {("a b ", "B-qué"), ("\n", ("x", 1))}


def test_a_label_absent_from_training_counts_as_an_error():
    crf = ll.CRF().fit([[["x"], ["y"]]], [["a", "b"]])
    assert crf.score([[["x"], ["y"]]], [["a", "new"]]) == 0.5
    assert crf.log_probability([[["x"]]], [["new"]]).tolist() == [-np.inf]
    with pytest.raises(ValueError, match="'new' in allowed"):
        crf.predict([[["x"]]], [["new"]])


def test_empty_and_very_long_sequences():
    X, y = helpers.sequences()
    crf = ll.CRF().fit([[], *X], [[], *y])
    assert crf.objective_ == ll.CRF().fit(X, y).objective_
    assert crf.predict([[], X[0], []]) == [[], crf.predict(X)[0], []]
    assert crf.predict([]) == []
    empty, long = crf.predict_marginals([[], X[0][:1] * 100_000])
    assert empty.shape == (0, 3)
    assert_allclose(long.sum(axis=1), 1, 1e-9)


@pytest.mark.parametrize(
    ("X", "y", "error", "message"),
    [
        ([[], []], [[], []], ValueError, "2 sequences, no items"),
        (
            [[["x"]], [["x"], ["y"]]],
            [["a"], ["a"]],
            ValueError,
            "sequence 1 has 2 items in X, but 1",
        ),
        (
            [[{"x": 1}, {"f": np.nan}]],
            [["a", "b"]],
            ValueError,
            "sequence 0, item 1: feature 'f' is nan",
        ),
        ([[{"v": np.array([0, np.inf])}]], [["a"]], ValueError, "item 0: feature 'v:1' is inf"),
        ([np.array([[0, np.nan]])], [["a"]], ValueError, "item 0: feature 1 is NaN"),
        ([["a", "word"]], [["a", "b"]], TypeError, "templates='words'"),
        (["a sentence"], [["a", "b"]], TypeError, "expected a list of items"),
        ([[["x"], ["y"]]], ["ab"], TypeError, "should be a list of labels"),
        ([[["x"]]], None, ValueError, "without a single label"),
        ([[["x"]]], [[None]], ValueError, "without a single label"),
    ],
)
def test_bad_input(X, y, error, message):
    with pytest.raises(error, match=message):
        ll.CRF().fit(X, y)


def test_min_count_drops_rare_pairs_and_their_attributes():
    X, y = [[["x", "rare"], ["x"], ["x"]]], [["a", "a", "b"]]
    assert list(ll.CRF(min_count=2).fit(X, y).state_weights_) == [("x", "a")]
    assert list(ll.CRF(min_count=2, pairs="all").fit(X, y).state_weights_) == [
        ("x", "a"),
        ("x", "b"),
    ]


def entity_data(scheme):
    y = [["B-PER", "I-PER", "I-PER", "O", "B-LOC"], ["B-LOC", "I-LOC", "I-LOC", "B-PER", "O"]]
    if scheme == "iobes":
        y = schemes.repair([*y, ["S-PER"]])
    return [[[label] for label in labels] for labels in y], y


@pytest.mark.parametrize("model", [ll.CRF, ll.MEMM, ll.StructuredPerceptron, ll.StructuredSVM])
@pytest.mark.parametrize("scheme", ["iob2", "iobes"])
def test_constraints_give_the_best_legal_path(model, scheme):
    tagger = model(constraints=scheme).fit(*entity_data(scheme))
    x = [["B-PER"] * 9, ["I-LOC"] * 9, ["O"]]
    paths = list(itertools.product(tagger.classes_, repeat=3))
    logs = np.array(
        [tagger.chain(x).log_probability([tagger.classes_.index(k) for k in p]) for p in paths]
    )
    legal = [
        schemes.repair([path, ["S-X" if scheme == "iobes" else "O"]])[0] == list(path)
        for path in paths
    ]
    assert np.isfinite(logs).tolist() == legal
    assert logs[paths.index(tuple(tagger.predict([x])[0]))] == pytest.approx(logs.max())


@pytest.mark.parametrize("model", [ll.CRF, ll.MEMM])
def test_constraints_enter_the_objective(model):
    X, y = entity_data("iob2")
    y[0][1:3] = None, None
    helpers.check_derivatives(model(constraints="iob2").objective(X, y))
    pairs = model(constraints=[("a", "b"), ("b", "a"), (None, "b")]).fit(
        [[["x"]] * 2], [["b", "a"]]
    )
    assert pairs.predict([[["x"]] * 3]) == [["b", "a", "b"]]
    assert pairs.objective_ == pytest.approx(0, abs=1e-12)


def test_gold_labels_that_break_the_constraints(write):
    path = write("a O\nb B-X\n\nc O\nd I-X\n")
    crf = ll.CRF("words", constraints="iob2")
    with pytest.raises(ValueError, match=r"sequence 1, item 1: .*'I-X' follow 'O'.*repair=True"):
        crf.fit(*ll.formats.read_conll(path))
    assert crf.fit(*ll.formats.read_conll(path, repair=True)).classes_ == ["B-X", "O"]
    with pytest.raises(ValueError, match="sequence 0: no labelling"):
        crf.fit([["a", "b"], ["a"]], [["O", {"I-X", "I-Y"}], ["B-X"]])


@pytest.mark.parametrize("scheme", ["iob2", "iobes"])
@pytest.mark.parametrize("seed", range(4))
def test_span_probabilities_agree_with_enumeration(scheme, seed):
    X, y = entity_data(scheme)
    crf = ll.CRF().fit(X, y)
    crf.weights_ = crf.weights_ + np.random.default_rng(seed).normal(0, 0.4, len(crf.weights_))
    x = X[seed % 2][:4]
    paths = [list(path) for path in itertools.product(crf.classes_, repeat=4)]
    p = np.exp(crf.log_probability([x] * len(paths), paths))
    found = crf.predict_spans([x])[0]
    assert found
    assert [span[:3] for span in found] == schemes.spans(crf.predict([x])[0])
    for *span, probability in found:
        assert probability == pytest.approx(
            p @ [tuple(span) in schemes.spans(path) for path in paths], abs=1e-12
        )


def test_warm_start_matches_weights_by_name():
    X, y = helpers.sequences()
    crf = ll.CRF(warm_start=True).fit(X, y)
    before = dict(zip(crf.weight_names(), crf.weights_, strict=True))
    X, y = [[["new"], ["bias"]], *X], [["A", "L0"], *y]
    with pytest.warns(ll.ConvergenceWarning):
        crf.set_params(max_iter=0).fit(X, y)
    after = dict(zip(crf.weight_names(), crf.weights_, strict=True))
    assert {name: weight for name, weight in after.items() if weight} == before
    assert ("attribute", "new", "A") in after
    crf.set_params(max_iter=None).fit(X, y)
    assert crf.objective_ == pytest.approx(ll.CRF().fit(X, y).objective_, 1e-5)


@pytest.mark.parametrize("model", [ll.CRF, ll.MEMM, ll.StructuredPerceptron, ll.StructuredSVM])
def test_partial_fit_takes_new_labels_and_attributes(model):
    (X, y), tagger = helpers.sentences(200), model("words")
    for first in range(0, 200, 20):
        tagger.partial_fit(X[first : first + 20], y[first : first + 20])
    for _ in range(10):
        tagger.partial_fit([["Zed", "Zed"]], [["A", "A"]])
    assert tagger.predict([["Zed"]]) == [["A"]]
    assert tagger.score(X, y) > 0.7


def test_validation_patience_callback_and_progress(capsys):
    (X, y), held_out = helpers.sentences(15), helpers.sentences(50, seed=1)
    crf = ll.CRF("words", l2=0.01, solver="lbfgs", patience=3, verbose=True).fit(
        X, y, validation=held_out
    )
    scores = [record["validation"] for record in crf.history_]
    assert crf.n_iter_ == np.argmax(scores) + 4
    assert crf.score(*held_out) == max(scores)
    assert crf.objective(X, y).value_and_gradient(crf.weights_)[0] == pytest.approx(crf.objective_)
    assert "objective" in capsys.readouterr().err
    with pytest.raises(ValueError, match="patience needs validation"):
        crf.fit(X, y)
    seen = []
    stopped = ll.CRF("words").fit(
        X, y, callback=lambda record: seen.append(record) or len(seen) == 2
    )
    assert (stopped.history_, stopped.converged_) == (seen, False)


def test_warm_start_follows_changed_templates():
    X, y = helpers.sentences()
    crf = ll.CRF(["word[0]"], warm_start=True).fit(X, y)
    crf.set_params(templates=["word[0].prefix1"]).fit(X, y)
    assert crf.objective_ == pytest.approx(ll.CRF(["word[0].prefix1"]).fit(X, y).objective_, 1e-5)
