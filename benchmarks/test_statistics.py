from functools import partial

import numpy as np
import pytest
from joblib import parallel_config
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer
from threadpoolctl import threadpool_limits

import loglin_core as ll
from benchmarks.measuring import measured, on_one_and_two, running_on
from benchmarks.results import duration
from tests import choice_data

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("n_classes", [2, 4])
def test_summary(race, n_classes):
    """Each side fits the model, and writes its table."""
    sm = pytest.importorskip("statsmodels.api")
    random = np.random.default_rng(0)
    X = random.normal(size=(100_000, 50)) * random.uniform(0.5, 20, 50)
    scores = X @ (random.normal(size=(50, n_classes)) / X.std(axis=0)[:, None]) / 7
    y, with_constant = (
        (scores + random.gumbel(size=scores.shape)).argmax(axis=1),
        sm.add_constant(X),
    )
    family = sm.Logit if n_classes == 2 else sm.MNLogit

    def theirs():
        fit = family(y, with_constant).fit(disp=0)
        return fit, str(fit.summary())

    def ours():
        # BLAS's threads are not told of the cores that the run is held to.
        with threadpool_limits(ll.info()["threads"]):
            table = ll.LogisticRegression(C=np.inf).fit(X, y).summary(X, y)
        return table, str(table)

    runs = on_one_and_two(partial(measured, theirs, 3))
    fit = runs[0].result[0]

    def judge(result):
        table = result[0]
        pairs = (table.estimates, fit.params), (table.standard_errors, fit.bse)
        worst = max(np.abs((a - np.ravel(b, "F")) / table.standard_errors).max() for a, b in pairs)
        assert worst < 1e-6 and table.log_likelihood == pytest.approx(fit.llf, 1e-10)
        return f"estimates and errors agree to {worst:.0e} standard errors"

    job = f"Fit and summary, 100,000 rows by 50, {n_classes} classes"
    race(job, (f"statsmodels' `{family.__name__}`", *runs), lambda: ours, 5, judge, rounds=5)


def test_swissmetro(note):
    trips = choice_data.swissmetro()
    X, chosen, cases = trips[["mode", "time", "cost"]], trips.chosen, trips.case

    def table():
        model = ll.Ranker(l2=0).fit(X, chosen, cases=cases)
        return model.summary(X, chosen, clusters=trips.person, cases=cases)

    run = measured(table, 5)
    assert run.result.log_likelihood == pytest.approx(-5331.252, abs=5e-4)
    job = "Swissmetro in long format: the fit, and a summary with clustered errors"
    note(job, f"{duration(run.seconds)}; log-likelihood {run.result.log_likelihood:.3f}")


def test_reuters(race):
    (texts, topics), (test_texts, test_topics) = map(choice_data.reuters, ("train", "test"))
    terms, labels = TfidfVectorizer(sublinear_tf=True), MultiLabelBinarizer()
    X, Y = terms.fit_transform(texts), labels.fit_transform(topics)
    test = terms.transform(test_texts), labels.transform(test_topics)

    def peer(n_cores, solver, **others):
        each = LogisticRegression(C=100, solver=solver, max_iter=1000, **others)
        with running_on(n_cores), threadpool_limits(1), parallel_config(backend="threading"):
            return measured(partial(OneVsRestClassifier(each, n_jobs=n_cores).fit, X, Y))

    def objectives(weights, intercepts):
        losses = np.logaddexp(0, (1 - 2 * Y) * (X @ weights.T + intercepts))
        return losses.sum(axis=0) + (weights**2).sum(axis=1) / 200

    def micro_f1(model):
        return f1_score(test[1], model.predict(test[0]), average="micro")

    # Each solver has its default tolerance, though none then comes as near the optimum as we must.
    runs = {solver: peer(1, solver) for solver in ("liblinear", "newton-cg", "lbfgs")}
    exact = peer(2, "newton-cg", tol=1e-9).result
    weights = np.vstack([each.coef_ for each in exact.estimators_])
    optima = objectives(weights, np.ravel([each.intercept_ for each in exact.estimators_]))
    solver = min(runs, key=lambda name: runs[name].seconds)

    def judge(model):
        excess = (objectives(model.coef_, model.intercept_) / optima - 1).max()
        assert excess < 1e-5
        f1 = f"micro-F1 {micro_f1(runs[solver].result):.4f}; {micro_f1(model):.4f}"
        return f"{f1}. Every topic is within {excess:.0e} of its optimum"

    fit = partial(ll.LogisticRegression(100, multilabel=True).fit, X, Y)
    theirs = f"scikit-learn's fastest, `{solver}`", runs[solver], peer(2, solver)
    race("Reuters, 90 topics", theirs, lambda: fit, 10, judge, rounds=5)
