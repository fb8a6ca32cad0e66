"""A pass and peak memory on ten copies of some data, against one copy, on one thread."""

from functools import cache, partial

import numpy as np
import pytest

import loglin_core as ll
from benchmarks import jobs
from benchmarks.measuring import iteration_seconds, measured, running_on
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
    "NGram": (partial(ll.NGram, 3, "witten-bell"), words),
    "MaxEnt": (partial(ll.MaxEnt, **BATCH), texts),
    "LogisticRegression": (partial(ll.LogisticRegression, **BATCH), texts),
    "Perceptron": (ll.Perceptron, texts),
    "LinearSVM": (partial(ll.LinearSVM, max_iter=4), texts),
    "NaiveBayes": (ll.NaiveBayes, texts),
    "Ranker": (partial(ll.Ranker, **BATCH), cases),
    "PCFG": (ll.PCFG, partial(trees, 40)),
    "TreeCRF": (partial(ll.TreeCRF, **BATCH), partial(trees, 6)),
    "Aligner, diagonal": (partial(ll.Aligner, "diagonal"), pairs),
    "Aligner, hmm": (partial(ll.Aligner, "hmm"), pairs),
    "BayesianNetwork": (ll.BayesianNetwork, bits),
    "MarkovNetwork": (partial(ll.MarkovNetwork, **SHORT), bits),
    "BoltzmannMachine": (partial(ll.BoltzmannMachine, max_iter=4), bits),
    "RBM": (partial(ll.RBM, max_iter=4), bits),
    "SigmoidBeliefNet": (partial(ll.SigmoidBeliefNet, **SHORT), bits),
    "Hopfield": (ll.Hopfield, bits),
    "JointMaxEnt": (lambda: ll.JointMaxEnt(ones, sorted(set(*rows())), **SHORT), rows),
}


@pytest.mark.parametrize("name", MODELS)
def test_ten_copies(row, name):
    """A model that only counts has its whole `fit` as a pass."""
    make, data = MODELS[name]
    once = data()
    tenfold = [np.tile(c, (10, 1)) if isinstance(c, np.ndarray) else c * 10 for c in once]
    figures = []
    with running_on(1):
        make().fit(*once)
        for columns in (once, tenfold) * 2:
            run = measured(partial(make().fit, *columns))
            steps = len(run.result.history_) > 1
            figures.append((iteration_seconds(run.result) if steps else run.seconds, run.megabytes))
    small, large = np.reshape(figures, (2, 2, 2)).mean(axis=0)
    time, memory = large / np.maximum(small, [0, 1])
    cells = {"Model": f"`{name}`".replace(", ", "`, `"), "Time": f"{time:.1f}"}
    row("Growth", cells | {"Memory": f"{memory:.1f}" + MISSED * bool(memory > 11)}, memory > 11)
