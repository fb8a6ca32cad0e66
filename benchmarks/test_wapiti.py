"""Beside the real Wapiti, with its chpattern.txt on chunking. LOGLIN_WAPITI names its checkout."""

import re
import statistics
import warnings
from functools import partial

import pytest

import loglin_core as ll
from benchmarks import jobs
from benchmarks.measuring import Run, iteration_seconds
from tests import peers

# Ours are many enough for the median to come after the history has been allocated.
THEIR_ITERATIONS, OUR_ITERATIONS = 6, 20


@pytest.fixture(scope="module")
def patterns():
    return peers.checkout("LOGLIN_WAPITI") / "dat" / "chpattern.txt"


@pytest.fixture(scope="module")
def peer(tmp_path_factory, patterns):
    """Return Wapiti's model file and its log. Its rho2 is twice our l2."""
    folder = tmp_path_factory.mktemp("wapiti")
    data, model = peers.write_columns(folder / "train", *jobs.chunking()), folder / "model"
    options = ["--nthread", 1, "--rho1", 0, "--rho2", 2, "--maxiter", THEIR_ITERATIONS]
    # A short development set keeps the tagging after each iteration out of its time.
    X, y = jobs.chunking()
    options += ["--devel", peers.write_columns(folder / "devel", X[:1], y[:1])]
    return model, peers.run("wapiti", "train", *options, "--pattern", patterns, data, model)[1]


# Without l1 both are L-BFGS: the compiled one, which "auto" takes for so many weights, and scipy's.
@pytest.mark.parametrize(("solver", "target"), [("owlqn", 10), ("lbfgs", None)])
def test_an_iteration(race, peer, patterns, solver, target):
    model, log = peer
    X, y = jobs.chunking()
    imported = ll.CRF.from_wapiti(model)
    objective = imported.weights_ @ imported.weights_ - imported.log_probability(X, y).sum()
    assert objective == pytest.approx(float(re.findall(r"obj=(\S+)", log)[-1]), 1e-6, 0.01)
    templates = ll.Templates.from_wapiti(patterns)
    crf = partial(ll.CRF, templates, pairs="all", boundaries=False, solver=solver)

    def fit():
        with warnings.catch_warnings(action="ignore", category=ll.ConvergenceWarning):
            return crf(max_iter=OUR_ITERATIONS).fit(X, y)

    def judge(ours):
        assert len(ours.weights_) == int(re.search(r"nb features: +(\d+)", log)[1])
        same = ours.weights_ @ ours.weights_ - ours.log_probability(X, y).sum()
        assert ours.objective_ == pytest.approx(same, 1e-5)
        return "the same objective function"

    seconds = statistics.median(map(float, re.findall(r"time=([\d.]+)s", log)[1:]))
    race(
        f"Chunking with chpattern.txt, an iteration of `{solver}`",
        ("Wapiti", Run(seconds, float("nan"), None)),
        lambda: fit,
        target,
        judge,
        cores=1,
        rounds=1,
        part=lambda run: iteration_seconds(run.result),
    )


def test_its_model_tags_the_test_file_with_the_same_labels(benchmark, peer, tmp_path):
    X = jobs.chunking("test")[0]
    answers = peers.run(
        "wapiti", "label", "--model", peer[0], peers.write_columns(tmp_path / "test", X)
    )[0]
    crf = benchmark.pedantic(ll.CRF.from_wapiti, (peer[0],))
    assert crf.predict(X) == [
        [label for (label,) in rows] for rows in peers.last_columns(answers, 1)
    ]
