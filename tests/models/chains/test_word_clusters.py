"""WordClusters, against its likelihood counted in plain Python."""

import math
from collections import Counter
from itertools import pairwise, product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import loglin_core as ll


def text(n=400, n_classes=6, n_words=8, seed=0):
    """Return sentences of a class-based bigram model. A word's first letter is its class."""
    random, sentences = np.random.default_rng(seed), []
    for _ in range(n):
        classes = np.cumsum(random.choice(3, random.integers(1, 12), p=[0.1, 0.8, 0.1])) % n_classes
        sentences.append([f"{chr(97 + c)}{random.integers(n_words)}" for c in classes])
    return sentences


def log_likelihood(sentences, classes):
    paths = [[None, *map(classes.get, words), None] for words in sentences]
    pairs = Counter(pair for path in paths for pair in pairwise(path))
    sizes = Counter(c for path in paths for c in path[1:])
    words = Counter(word for words in sentences for word in words)
    emissions = sum(n * math.log(n / sizes[classes[word]]) for word, n in words.items())
    return emissions + sum(n * math.log(n / sizes[a]) for (a, _), n in pairs.items())


@pytest.mark.parametrize("size", [1, 2, 4, 30, 1000])
def test_the_objective_is_the_likelihood_and_never_rises(size):
    model = ll.WordClusters(size).fit(sentences := text())
    assert_allclose(model.objective_, -log_likelihood(sentences, model.clusters_[size]), 1e-10)
    assert (np.diff([record["objective"] for record in model.history_]) <= 1e-6).all()
    assert model.converged_ and len(set(model.clusters_[size].values())) <= size


def test_no_single_move_is_left_that_would_raise_the_likelihood():
    classes = ll.WordClusters(4, tol=0).fit(sentences := text(60)).clusters_[4]
    best = log_likelihood(sentences, classes)
    assert all(
        log_likelihood(sentences, classes | {w: c}) < best + 1e-5
        for w, c in product(classes, range(4))
    )


def test_it_finds_the_classes_that_made_the_text():
    clusters = ll.WordClusters((3, 6)).fit(iter(text(2000))).clusters_
    assert list(clusters) == [3, 6] and len({(word[0], c) for word, c in clusters[6].items()}) == 6


def test_threads_do_not_change_the_clusters():
    sentences = text(8000, 20, 300)
    one, three = (ll.WordClusters(200, tol=1e-2, n_threads=n).fit(sentences) for n in (1, 3))
    assert one.clusters_ == three.clusters_


@pytest.mark.parametrize("min_count", [1, 2])
def test_the_probabilities_of_all_sentences_sum_to_one(min_count):
    model = ll.WordClusters(2, min_count=min_count).fit(
        [["a"], ["b"], [], ["a"], ["rare"]] + [["b"]] * 50
    )
    words = [*model.clusters_[2], "unknown"]
    sentences = [list(s) for n in range(7) for s in product(words, repeat=n)]
    assert ("rare" in words) == (min_count == 1)
    assert_allclose(np.exp(model.log_probability(sentences)).sum(), 1, 1e-4)
    assert_allclose(model.perplexity([["a"]]), np.exp(-model.log_probability([["a"]])[0] / 2))


@pytest.mark.parametrize("templates", ["rich", ["word[0]"]])
def test_a_tagger_labels_words_that_only_the_clusters_have_seen(templates, tmp_path):
    random = np.random.default_rng(0)
    names = {
        f"{c}{k}": "".join(random.choice(list("klmnop"), 9)) for c in "abcdef" for k in range(40)
    }
    sentences = text(3000, n_words=40)
    X, y = [[names[w] for w in s] for s in sentences], [[w[0] for w in s] for s in sentences]
    clusters = ll.WordClusters(6).fit(X)
    model = clone(ll.CRF(templates, clusters=clusters)).fit(X[:20], y[:20])
    assert model.score(X, y) > 0.97 > 0.9 > ll.CRF(templates).fit(X[:20], y[:20]).score(X, y)
    model.save(tmp_path / "model")
    assert ll.load(tmp_path / "model").predict(X[:50]) == [model.predict([x])[0] for x in X[:50]]


@pytest.mark.parametrize(
    "content",
    ["001\tcat\t5\n0011\tdog\t3\n1\tthe\t9\n", "\ufeff001 cat\r\n\r\n0011  dog\r\n1 the \r\n"],
)
def test_a_paths_file_gives_a_clustering_for_each_length(write, content):
    model = ll.WordClusters.from_brown(write(content), (2, 4))
    assert model.clusters_ == {
        2: {"cat": "00", "dog": "00", "the": "1"},
        4: {"cat": "001", "dog": "0011", "the": "1"},
    }
    with pytest.raises(ValueError, match="cannot score"):
        model.score([["cat"]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cat\t001\n", "line 1.*expected a path"),
        ("0\ta\n1\ta\n", "line 2.*another path"),
        ("\n", "no clusters"),
    ],
)
def test_a_file_of_another_kind_is_refused(write, content, message):
    with pytest.raises(ValueError, match=message):
        ll.WordClusters.from_brown(write(content))


def test_bad_input_is_refused():
    for parameters, X, message in [
        ({}, [[], []], "nothing to train on"),
        ({"n_clusters": 0}, [["a"]], "n_clusters"),
        ({"n_clusters": []}, [["a"]], "empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            ll.WordClusters(**parameters).fit(X)
    with pytest.raises(ValueError, match="need raw tokens"):
        ll.CRF(clusters=ll.WordClusters(2).fit(text(5))).fit([[["a"]]], [["A"]])
    with pytest.raises(ll.NotFittedError):
        ll.CRF("words", clusters=ll.WordClusters()).fit([["a"]], [["A"]])
