"""Large calls score tokens from a table. Small ones spell out attributes, and are the oracle."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from loglin_core._native.features import TokenScorer
from loglin_core.models.chains.conditional import MANY_TOKENS

# Values that hold the text between references, or that look like what stands past the ends.
ODD = ["a ", "a", "b a", "b", " ", "/", "a/b", "=", "_B-1", "_B+1", "_B-2", "É", "a b", ""]
CRFPP = "U0:%x[-2,0]\nU1:%x[0,0]/%x[1,0]\nU1:%x[0,1]\nU2:%x[-1,0]%x[2,1]x\nU3:\nB\n"


def corpus(n, n_words, n_labels, seed):
    random = np.random.default_rng(seed)
    words = [*ODD, *(f"W{k}" for k in range(n_words))]
    often = random.random((n, 12)) < 0.5
    ids = np.where(often, random.integers(20, size=(n, 12)), random.integers(n_words, size=(n, 12)))
    rows = [row[: random.integers(13)] for row in ids.tolist()]
    X = [[(words[k], f"T{k % 7}") for k in row] for row in rows]
    return X, [[(k + random.geometric(0.4)) % n_labels for k in row] for row in rows]


def templates(name, write):
    if name == "crfpp":
        return ll.Templates.from_crfpp(write(CRFPP))
    own = ["word[0].in(city)", "word[-1].lower.in(city) pos[0]", "word[-1] word[0] word[1]"]
    lexicons = {"city": ["a", "a b", "W1 W2 W3"]}
    return ll.Templates(own, ["word", "pos"], lexicons) if name == "lexicons" else name


def uses_table(model, X):
    return isinstance(model._chains(X).scorer, TokenScorer)


def check(model, X, has_table=True):
    assert sum(map(len, X)) >= MANY_TOKENS
    assert uses_table(model, X) == has_table
    assert not any(uses_table(model, X[k : k + 100]) for k in range(0, len(X), 100))
    together = np.concatenate(model.predict_marginals(X))
    apart = [
        each for k in range(0, len(X), 100) for each in model.predict_marginals(X[k : k + 100])
    ]
    assert_allclose(together, np.concatenate(apart), 0, 1e-12)


@pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")
@pytest.mark.parametrize("name", ["words", "chunking", "lexicons", "crfpp"])
@pytest.mark.parametrize(
    ("kind", "n_labels", "n_words", "l1"),
    [(ll.CRF, 3, 30, 0), (ll.CRF, 21, 2000, 0.05), (ll.MEMM, 40, 900, 0)],
)
def test_the_table_gives_the_scores_of_the_attributes(write, name, kind, n_labels, n_words, l1):
    model = kind(templates(name, write), l1=l1, max_iter=3, solver="owlqn")
    X, y = corpus(400, n_words, n_labels, 0)
    check(model.fit(X, y), X[:200] + corpus(250, 2 * n_words, n_labels, 1)[0])


@pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")
def test_a_large_vocabulary():
    X, y = corpus(6000, 30_000, 20, 0)
    check(ll.CRF(ll.Templates(["word[0]", "word[1]"]), max_iter=2).fit(X, y), X[:500])


def test_names_with_too_many_readings_are_spelled_out():
    X = [[" " * 60, " " * 61, " " * 62, "a"]]
    crf = ll.CRF(ll.Templates(["word[-1] word[0] word[1] word[2]"])).fit(X, [list("abcb")])
    check(crf, X * 600, has_table=False)
