"""The time and peak memory of a whole fit on ten copies of some data, against one, on a thread."""

import re
from functools import cache, partial

import numpy as np
import pytest

import loglin_core as ll
from benchmarks import jobs
from benchmarks.measuring import measured, running_on
from benchmarks.results import MISSED
from tests.models.test_real_networks import density

pytestmark = pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")


def first(n, *columns):
    return [column[:n] for column in columns]


def chunks():
    return first(4000, *jobs.chunking())


def words():
    return [jobs.english()[0][:6000]]


def cases():
    return [list(np.random.default_rng(0).normal(size=(20_000, 8, 20))), [0, 1] * 10_000]


def texts():
    return first(None, *jobs.ppattach())


def pairs():
    return [[line.split() for line in side[:1500]] for side in jobs.hansards()]


def bits():
    return [np.asarray(density("baudio", "train"))[:, :30]]


@cache
def trees(longest):
    found = jobs.gum("train", longest)[:1500]
    return [[tree.leaves() for tree in found], found]


def rows():
    return [[tuple(row) for row in np.asarray(density("nltcs", "train")).tolist()]]


def marked_texts():
    texts, spans = [], []
    for words in jobs.spanish()[0][:2000]:
        texts.append(text := " ".join(words))
        spans.append([(*name.span(), "NAME") for name in re.finditer(r"(?<= )[A-Z]\w+(?= )", text)])
    return texts, spans


def counts():
    random = np.random.default_rng(0)
    rates = np.repeat(random.choice([2, 5, 9], (500, 10, 1)), 20, axis=1)
    return [list(random.poisson(rates * [1, 2, 3]).astype(float))]


def topics():
    X, y = texts()
    return X, [[label, row["preposition"].lower()[0]] for row, label in zip(X, y, strict=True)]


def ones(row):
    return {f"unit {k}": value for k, value in enumerate(row)}


SHORT = {"max_iter": 6, "tol": 0}
BATCH = {"solver": "owlqn", **SHORT}
MODELS = {
    "CRF": (partial(ll.CRF, "chunking", **SHORT), chunks),
    "CRF, owlqn": (partial(ll.CRF, "chunking", **BATCH), chunks),
    "MEMM": (partial(ll.MEMM, "chunking", **BATCH), chunks),
    "StructuredPerceptron": (partial(ll.StructuredPerceptron, "chunking", max_iter=4), chunks),
    "StructuredSVM": (partial(ll.StructuredSVM, "chunking", max_iter=4), chunks),
    "HMM": (partial(ll.HMM, 17, **SHORT), words),
    "FeatureHMM": (partial(ll.FeatureHMM, 17, **SHORT), words),
    "GaussianHMM": (partial(ll.GaussianHMM, 3, **SHORT), counts),
    "PoissonHMM": (partial(ll.PoissonHMM, 3, **SHORT), counts),
    "SpanExtractor": (lambda: ll.SpanExtractor(ll.CRF("words", **SHORT)), marked_texts),
    "WordClusters": (partial(ll.WordClusters, 50), words),
    "NGram": (partial(ll.NGram, 3, "witten-bell"), words),
    "MaxEnt": (partial(ll.MaxEnt, **BATCH), texts),
    "LogisticRegression": (partial(ll.LogisticRegression, **BATCH), texts),
    "LogisticRegression, multilabel": (
        partial(ll.LogisticRegression, multilabel=True, **SHORT),
        topics,
    ),
    "Perceptron": (ll.Perceptron, texts),
    "LinearSVM": (partial(ll.LinearSVM, max_iter=4), texts),
    "NaiveBayes": (ll.NaiveBayes, texts),
    "Ranker": (partial(ll.Ranker, **BATCH), cases),
    "PCFG": (ll.PCFG, partial(trees, 40)),
    "PCFG, splits": (partial(ll.PCFG, splits=1, **SHORT), partial(trees, 40)),
    "TreeCRF": (partial(ll.TreeCRF, **BATCH), partial(trees, 6)),
    "Aligner, diagonal": (partial(ll.Aligner, "diagonal"), pairs),
    "Aligner, hmm": (partial(ll.Aligner, "hmm"), pairs),
    "BayesianNetwork": (ll.BayesianNetwork, bits),
    "BayesianNetwork, search": (partial(ll.BayesianNetwork, "search", max_parents=3), bits),
    "MarkovNetwork": (partial(ll.MarkovNetwork, **SHORT), bits),
    "BoltzmannMachine": (partial(ll.BoltzmannMachine, max_iter=4), bits),
    "RBM": (partial(ll.RBM, max_iter=4), bits),
    "SigmoidBeliefNet": (partial(ll.SigmoidBeliefNet, **SHORT), bits),
    "Hopfield": (ll.Hopfield, bits),
    "JointMaxEnt": (lambda: ll.JointMaxEnt(ones, sorted(set(*rows())), **SHORT), rows),
}


@pytest.mark.parametrize("name", MODELS)
def test_ten_copies(row, name):
    make, data = MODELS[name]
    once = data()
    tenfold = [np.tile(c, (10, 1)) if isinstance(c, np.ndarray) else c * 10 for c in once]
    figures = []
    with running_on(1):
        make().fit(*once)
        for columns in (once, tenfold) * 2:
            run = measured(partial(make().fit, *columns))
            figures.append((run.seconds, run.megabytes))
    small, large = np.reshape(figures, (2, 2, 2)).mean(axis=0)
    time, memory = large / np.maximum(small, [0, 1])
    cells = {"Model": f"`{name}`".replace(", ", "`, `"), "Time": f"{time:.1f}"}
    row("Growth", cells | {"Memory": f"{memory:.1f}" + MISSED * bool(memory > 11)}, memory > 11)
