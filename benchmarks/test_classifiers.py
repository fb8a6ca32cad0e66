import time
from functools import partial
from itertools import combinations

import numpy as np
import pytest
import scipy.sparse
from nltk.classify import maxent
from sklearn import datasets
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Perceptron
from sklearn.naive_bayes import MultinomialNB
from sklearn.preprocessing import scale
from sklearn.svm import LinearSVC

import loglin_core as ll
from benchmarks import jobs
from benchmarks.measuring import (
    first_calls,
    iteration_seconds,
    measured,
    on_fresh,
    on_one_and_two,
    peak_megabytes,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SMALL = ["newton-cholesky", "newton-cg", "lbfgs", "liblinear"]


def objective_of(peer, X, y):
    """Return our objective at a scikit-learn model's weights."""
    ours = ll.LogisticRegression(peer.C, peer.l1_ratio).objective(X, y)
    return ours.value_and_gradient(np.vstack([peer.coef_.T, peer.intercept_]).ravel())[0]


def fastest(X, y, C, solvers, goal, rounds):
    """Return a name, and the Runs of the solvers that reach the goal soonest, at any `tol`."""

    def search():
        runs = {}
        for solver in solvers:
            for tol in (1e-2, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 1e-7):
                peer = LogisticRegression(
                    C=C, solver=solver, tol=tol, max_iter=1000, random_state=0
                )
                run = measured(partial(peer.fit, X, y), rounds)
                if objective_of(peer, X, y) <= goal:
                    runs[solver] = run
                    break
                if runs and run.seconds > min(other.seconds for other in runs.values()):
                    break
        return min(runs.values(), key=lambda run: run.seconds)

    runs = on_one_and_two(search)
    names = "; ".join(dict.fromkeys(f"`{run.result.solver}`" for run in runs))
    return f"scikit-learn's fastest, {names}", *runs


def reaches(goal, peer, X, y):
    def judge(model):
        assert model.objective_ <= goal
        return f"objective {objective_of(peer[1].result, X, y):.2f}; {model.objective_:.2f}"

    return judge


def accuracy_beside(run, test, least):
    def judge(model):
        assert model.score(*test) >= least
        return f"accuracy {run.result.score(*test):.4f}; {model.score(*test):.4f}"

    return judge


@pytest.mark.parametrize("against", ["fastest", "lbfgs"])
def test_newsgroups(race, against):
    (X, y), _ = jobs.newsgroups()
    if against == "fastest":
        peer, target = fastest(X, y, 10, ["sag", "saga", "newton-cg"], 3916.5, 1), 8
    else:
        theirs = partial(LogisticRegression(C=10, max_iter=1000).fit, X, y)
        peer, target = ("scikit-learn's `lbfgs`", *on_one_and_two(partial(measured, theirs))), 10
    fit = partial(ll.MaxEnt(l2=0.05).fit, X, y)
    job = "Newsgroups" + ", beside the default solver" * (against == "lbfgs")
    race(job, peer, lambda: fit, target, reaches(3916.5, peer, X, y), rounds=5)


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
        "sag": peer.format("sag", 1e-2),
    }
    peaks = {name: peak_megabytes(f"{load}{code}.fit(X, y)") for name, code in models.items()}
    ours, sag = map(round, peaks.values())
    job = "The peak memory of a process that loads newsgroups and trains"
    note(job, f"{ours} MB, against {sag} MB with `sag`", ours, at_most=sag, unit="MB")


def test_a9a(race):
    X, y = jobs.a9a()
    peer, fit = fastest(X, y, 1, SMALL, 10528.7, 5), partial(ll.LogisticRegression().fit, X, y)
    race("a9a", peer, lambda: fit, 2, reaches(10528.7, peer, X, y), rounds=15)


def test_a9a_with_l1(race):
    X, y = jobs.a9a()
    model = LogisticRegression(l1_ratio=1, solver="liblinear", random_state=0)
    peer = "liblinear", measured(partial(model.fit, X, y))
    fit = partial(ll.LogisticRegression(l1_ratio=1).fit, X, y)
    race("a9a with `l1`", peer, lambda: fit, 5, reaches(10558.7, peer, X, y), rounds=9)


def head_words(longest):
    X, y = jobs.ppattach()
    groups = [group for n in range(longest) for group in combinations(X[0], n + 1)]
    rows = [{" ".join(group): " ".join(map(x.get, group)) for group in groups} for x in X]
    matrix = DictVectorizer().fit_transform(rows)
    places = (part.astype(np.int32) for part in (matrix.indices, matrix.indptr))
    return scipy.sparse.csr_array((matrix.data, *places)), np.array(y)


def standardised(load):
    X, y = load(return_X_y=True)
    return scale(X), y


def blobs():
    return datasets.make_classification(20_000, 200, n_informative=60, n_classes=10, random_state=0)


OTHERS = {
    "ppattach, head words": (partial(head_words, 1), 1, ["newton-cg", "lbfgs", "liblinear"]),
    "ppattach, all conjunctions": (partial(head_words, 4), 1, ["newton-cg", "lbfgs", "liblinear"]),
    "Iris, 150 rows": (partial(standardised, datasets.load_iris), 1, SMALL[:3]),
    "Digits, dense, `C=0.1`": (partial(standardised, datasets.load_digits), 0.1, SMALL[:3]),
    "20,000 dense rows of 200, 10 classes": (blobs, 1, SMALL[1:3]),
}


@pytest.mark.parametrize("job", OTHERS)
def test_other_classifiers(race, job):
    data, C, solvers = OTHERS[job]
    X, y = data()
    goal = ll.LogisticRegression(C, tol=1e-9).fit(X, y).objective_ * (1 + 2e-5)
    peer, fit = fastest(X, y, C, solvers, goal, 3), partial(ll.LogisticRegression(C).fit, X, y)
    race(job, peer, lambda: fit, 1, reaches(goal, peer, X, y), rounds=7)


@pytest.mark.parametrize("solver", ["gis", "iis"])
@pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")
def test_iterative_scaling(race, monkeypatch, solver):
    X, y = jobs.ppattach()
    ends, check = [], maxent.CutoffChecker.check
    monkeypatch.setattr(
        maxent.CutoffChecker,
        "check",
        lambda *given: ends.append(time.perf_counter()) or check(*given),
    )
    pairs = list(zip(X, y, strict=True))
    run = measured(partial(maxent.MaxentClassifier.train, pairs, solver, trace=0, max_iter=7))
    ours = ll.MaxEnt(pairs="observed", fit_intercept=False, l2=0, solver=solver, max_iter=300)

    def judge(model):
        assert len(model.weights_) == len(run.result.weights()) - (solver == "gis")  # its slack
        return "the same features"

    race(
        f"ppattach, an iteration of `{solver}`",
        ("NLTK", run._replace(seconds=np.median(np.diff(ends)))),
        lambda: partial(ours.fit, X, y),
        200,
        judge,
        rounds=1,
        part=lambda done: iteration_seconds(done.result),
    )


@pytest.mark.parametrize(
    ("ours", "peer", "target", "least"),
    [
        (ll.LinearSVM, LinearSVC(multi_class="crammer_singer"), 10, 0.856),
        (ll.Perceptron, Perceptron(), 1, 0.8157),
    ],
    ids=["svm", "perceptron"],
)
def test_margins(race, ours, peer, target, least):
    train, test = jobs.newsgroups()
    run = measured(partial(peer.fit, *train))
    job, judge = f"Newsgroups, `{ours.__name__}`", accuracy_beside(run, test, least)
    race(job, ("scikit-learn", run), lambda: partial(ours().fit, *train), target, judge)


def test_naive_bayes(race):
    words = CountVectorizer().fit(jobs.posts()[0])
    train, test = ((words.transform(X), np.array(y)) for X, y in map(jobs.posts, ("train", "test")))
    run = measured(partial(MultinomialNB(alpha=0.01).fit, *train), 5)
    fit, judge = partial(ll.NaiveBayes(0.01).fit, *train), accuracy_beside(run, test, 0.8038)
    race("Newsgroups, `NaiveBayes`", ("scikit-learn", run), lambda: fit, 1, judge, rounds=5)


def test_text_features(race):
    texts = jobs.posts()[0]
    run = first_calls(lambda: on_fresh(TfidfVectorizer(sublinear_tf=True).fit_transform, texts), 3)

    def judge(matrix):
        assert abs(matrix - run.result).max() < 1e-14

    def prepare():
        return on_fresh(ll.TextFeatures().fit_transform, texts)

    race("Newsgroups, `TextFeatures`", ("scikit-learn", run), prepare, 8, judge, rounds=9)
