"""A call on a few examples in lists takes a compiled path. The oracle is the general path."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import loglin_core as ll

pytestmark = pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")

WORDS = ["a", "a b", "É", "E\u0301", "x/y", "", "Straße", *(f"Word{k}" for k in range(60))]


def sentences(n, n_words, seed):
    random = np.random.default_rng(seed)
    rows = [random.integers(n_words, size=random.choice([1, 2, 9, 70])).tolist() for _ in range(n)]
    X = [[(WORDS[k], f"T{k % 4}") for k in row] for row in rows]
    return X, [[f"L{(k + random.geometric(0.7)) % 5}" for k in row] for row in rows]


def word(token):
    return token[0]


def as_dict(token):
    return {"word": token[0], "pos": token[1], "length": len(token[0]) / 3}


def as_row(token):
    return [len(token[0]) / 3, int(token[1][1]), 0.5]


def as_text(token):
    return f"{token[0]} and {token[1]} and so on"


COLUMNS = ["word", "pos"]
LEXICON = ll.Templates(["bias", "word[0].lower.in(x)", "word[1]"], COLUMNS, {"x": ["a é"]})
EDGES = ll.Templates(["word[0]", "bias"], COLUMNS, transitions=["pos[0]"])
WAPITI = ll.Templates.from_lines(["u:%x[-2,0]/%X[0,0]", 'u1:%m[1,0,"^.."]', "b"], "wapiti")
TAGGERS = {
    "chunking": (ll.CRF("chunking", max_iter=5), tuple),
    "words": (ll.CRF("words", max_iter=5), word),
    "as written": (ll.CRF("words", max_iter=5, normalize=None), word),
    "lexicon": (ll.CRF(LEXICON, max_iter=5), tuple),
    "edges": (ll.CRF(EDGES, max_iter=5), tuple),
    "wapiti": (ll.CRF(WAPITI, max_iter=5), tuple),
    "memm": (ll.MEMM("chunking", max_iter=5), tuple),
    "dicts": (ll.CRF(max_iter=5), as_dict),
    "attributes": (ll.CRF(max_iter=5), list),
    "hmm": (ll.HMM(), word),
}
CLASSIFIERS = {
    "dicts": (ll.MaxEnt(), as_dict, 5),
    "two classes": (ll.LogisticRegression(), as_row, 2),
    "rows": (ll.LogisticRegression(), as_row, 5),
    "texts": (ll.MaxEnt(features=ll.TextFeatures(2)), as_text, 5),
    "counts": (ll.NaiveBayes(features=ll.TextFeatures(tfidf=False)), as_text, 5),
    "bayes": (ll.NaiveBayes(), as_dict, 2),
}


@cache
def tagger(name):
    (model, item), (X, y) = TAGGERS[name], sentences(60, 50, 0)
    test = [list(map(item, x)) for x in sentences(30, len(WORDS), 1)[0]]
    return model.fit([list(map(item, x)) for x in X], y), test


@cache
def classifier(name):
    (model, item, n), (X, y) = CLASSIFIERS[name], sentences(12, 50, 0)
    model.fit([item(t) for x in X for t in x], [int(k[1]) % n for labels in y for k in labels])
    return model, [item((text, f"T{k % 4}")) for k, text in enumerate(WORDS)]


def in_general(method, X):
    with mock.patch.object(type(method.__self__), "_short_call", return_value=None):
        return outcome(method, X)


def outcome(method, X):
    """Return what a call returns or raises, and its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = method(X)
        except (TypeError, ValueError) as error:
            result = repr(error)
    return result, [str(warning.message) for warning in caught]


@pytest.mark.parametrize("name", TAGGERS)
def test_sequences_are_tagged_as_in_a_batch(name, monkeypatch):
    model, X = tagger(name)
    calls = [[x] for x in X if len(x) > 2] + [X[:2], [[], *X[:7]]]
    expected = [(model.predict(iter(call)), model.predict_marginals(iter(call))) for call in calls]
    labels, marginals = model.predict(X), model.predict_marginals(X)
    assert [model.predict([x])[0] for x in X] == labels
    for x, rows in zip(X, marginals, strict=True):  # a batch runs its chains in step
        assert_allclose(model.predict_marginals([x])[0], rows, 0, 1e-13)
    monkeypatch.setattr(type(model), "_lattices", None)
    assert_equal([(model.predict(call), model.predict_marginals(call)) for call in calls], expected)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_rows_are_classified_as_in_a_batch(name, monkeypatch):
    model, X = classifier(name)
    methods = model.predict, model.predict_proba, model.decision_function, model.predict_log_proba
    expected = [method(X) for method in methods]
    monkeypatch.setattr(type(model), "_read", None)
    for method, batch in zip(methods, expected, strict=True):
        assert_equal(np.concatenate([method([x]) for x in X]), batch)
        assert_equal(method(X[:7]), batch[:7])
        if name == "rows":
            assert_equal(method(np.array(X, order="F")[:7]), batch[:7])


ODD_ITEMS = [
    *("a", "unseen", "\ud800", 3, 2.5, None, b"a", (), ("a",), ("a", 1), ("a", "T1", "more")),
    *(["a", "T1"], ["no", "such"], ("T1", "a"), ("new", "Q"), {"a"}, {}, {"Word": "a"}),
    *(as_dict(("a", "T1")) | {"length": v} for v in (np.nan, "3", -1.0, 10**400, np.ones(2))),
    *([1.0, value, 0.0] for value in (np.inf, 1e200, -1.0, "1", True, 2**70)),
]


@pytest.mark.parametrize("name", TAGGERS)
def test_odd_sequences_get_the_same_errors_and_warnings(name):
    model, X = tagger(name)
    usual = X[0][0]
    calls = [[], [[]], ["ab"], [("a", "T1")] * 2, [[("new", f"Q{k}") for k in range(60)]]]
    for odd in ODD_ITEMS:
        calls += [[[odd]], [[usual], [usual, odd]], [[odd] * 60], [[odd]] * 5]
    for call in calls:
        assert outcome(model.predict, call) == in_general(model.predict, call)
        assert model.predict([X[1]]) == model.predict(iter([X[1]]))


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_odd_rows_get_the_same_errors_and_warnings(name):
    model, X = classifier(name)
    for odd in ODD_ITEMS:
        for call in ([odd], [X[0], odd], [odd] * 19):
            assert_equal(outcome(model.predict, call), in_general(model.predict, call))


def test_an_item_that_is_an_iterator_is_read_once():
    model, X = tagger("attributes")
    assert model.predict([list(map(iter, X[2]))]) == model.predict([X[2]])


@pytest.mark.parametrize("name", ["words", "edges", "dicts", "hmm"])
def test_threads_share_a_model(name):
    model, X = tagger(name)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda x: model.predict([x])[0], X * 20)) == model.predict(X) * 20
