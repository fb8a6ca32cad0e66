import time
from functools import partial

import numpy as np
import pytest
import scipy.sparse
from nltk.classify import maxent
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

import loglin_core as ll
from benchmarks import jobs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True)
def two_threads():
    with threadpool_limits(2):
        yield


def objective_of(peer, X, y):
    """Give our objective at a scikit-learn model's weights."""
    ours = ll.LogisticRegression(peer.C, peer.l1_ratio).objective(X, y)
    return ours.value_and_gradient(np.vstack([peer.coef_.T, peer.intercept_]).ravel())[0]


def fastest(note, X, y, C, solvers, goal, rounds):
    """Give the least time to reach the goal, with each solver at the loosest `tol` that does."""
    times = {}
    for solver in solvers:
        for tol in (1e-2, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 1e-7):
            peer = LogisticRegression(C=C, solver=solver, tol=tol, max_iter=1000, random_state=0)
            seconds, _ = jobs.timed(partial(peer.fit, X, y), rounds)
            if objective_of(peer, X, y) <= goal:
                times[f"{solver}, tol={tol:g}"] = seconds
                break
            if times and seconds > min(times.values()):
                break
    note("  peers that reach it", ", ".join(f"{name}: {s:.3g} s" for name, s in times.items()))
    return min(times.values())


def test_newsgroups(race, note):
    (X, y), test = jobs.newsgroups()
    stops, peer = jobs.timed(partial(LogisticRegression(C=10, max_iter=1000).fit, X, y))
    best = fastest(note, X, y, 10, ["newton-cg", "sag", "saga"], 3916.5, 1)
    fit = partial(ll.MaxEnt(l2=0.05, n_threads=2).fit, X, y)
    ours = race("newsgroups, the fastest solver", best, fit, 4, 5)
    note("newsgroups, until lbfgs stops", jobs.ratio(stops, jobs.timed(fit, 5)[0], 10))
    theirs = objective_of(peer, X, y)
    note(
        "  result", f"{ours.objective_:.3f} (lbfgs {theirs:.2f}), accuracy {ours.score(*test):.4f}"
    )
    assert ours.objective_ <= 3916.5


def test_newsgroups_memory(note, tmp_path):
    X, y = jobs.newsgroups()[0]
    scipy.sparse.save_npz(tmp_path / "X.npz", X)
    np.save(tmp_path / "y.npy", y)
    load = f"""
import numpy, scipy.sparse
X, y = scipy.sparse.load_npz("{tmp_path}/X.npz"), numpy.load("{tmp_path}/y.npy")
"""
    peer = "from sklearn.linear_model import LogisticRegression as L\nL(C=10, solver={!r}, tol={})"
    models = {
        "ours": "import loglin_core\nloglin_core.MaxEnt(l2=0.05)",
        "lbfgs": peer.format("lbfgs", 1e-4),
        "newton-cg": peer.format("newton-cg", 1e-4),
        "sag": peer.format("sag", 1e-2),
    }
    peaks = {name: jobs.peak_megabytes(f"{load}{code}.fit(X, y)") for name, code in models.items()}
    note("newsgroups, peak MB", ", ".join(f"{name} {peak:.0f}" for name, peak in peaks.items()))


def test_a9a(race, note):
    X, y = jobs.a9a()
    best = fastest(
        note, X, y, 1, ["newton-cholesky", "newton-cg", "lbfgs", "liblinear"], 10528.7, 5
    )
    ours = race("a9a", best, partial(ll.LogisticRegression(n_threads=2).fit, X, y), 2, 15)
    assert ours.objective_ <= 10528.7


def test_a9a_with_l1(race, note):
    X, y = jobs.a9a()
    peer = LogisticRegression(l1_ratio=1, solver="liblinear", random_state=0)
    seconds, _ = jobs.timed(partial(peer.fit, X, y))
    fit = partial(ll.LogisticRegression(l1_ratio=1, n_threads=2).fit, X, y)
    ours = race("a9a, l1", seconds, fit, 5, 9)
    note("  result", f"{ours.objective_:.2f} (peer {objective_of(peer, X, y):.2f})")
    assert ours.objective_ <= 10558.7


@pytest.mark.parametrize("solver", ["gis", "iis"])
@pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")
def test_iterative_scaling(note, monkeypatch, solver):
    X, y = jobs.ppattach()
    ends, check = [], maxent.CutoffChecker.check
    monkeypatch.setattr(
        maxent.CutoffChecker,
        "check",
        lambda *each: ends.append(time.perf_counter()) or check(*each),
    )
    peer = maxent.MaxentClassifier.train(list(zip(X, y, strict=True)), solver, trace=0, max_iter=7)
    ours = ll.MaxEnt(
        pairs="observed", fit_intercept=False, l2=0, solver=solver, max_iter=300, n_threads=2
    )
    seconds = jobs.iteration_seconds(ours.fit(X, y))
    note(f"ppattach, an iteration of {solver}", jobs.ratio(np.median(np.diff(ends)), seconds, 200))
    assert len(ours.weights_) == len(peer.weights()) - (solver == "gis")  # NLTK's slack feature


def test_svm(race, note):
    train, test = jobs.newsgroups()
    seconds, peer = jobs.timed(partial(LinearSVC(multi_class="crammer_singer").fit, *train))
    ours = race("newsgroups, SVM", seconds, partial(ll.LinearSVM(n_threads=2).fit, *train), 10)
    note("  result", f"accuracy {ours.score(*test):.4f} (peer {peer.score(*test):.4f})")
    assert ours.score(*test) >= 0.856


def test_text_features(race):
    texts = jobs.posts()[0]
    seconds, theirs = jobs.timed(
        partial(TfidfVectorizer(sublinear_tf=True).fit_transform, texts), 3
    )
    ours = race(
        "TextFeatures", seconds, partial(ll.TextFeatures(n_threads=2).fit_transform, texts), 8, 9
    )
    assert abs(ours - theirs).max() < 1e-14
