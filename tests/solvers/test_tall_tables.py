import numpy as np
import pytest

import loglin_core as ll
from loglin_core.solvers import columns


@pytest.mark.parametrize(
    "case", ["plain", "three classes", "labels", "soft", "dependent", "outlier", "rare class"]
)
def test_only_tables_that_need_it_are_whitened(case, monkeypatch):
    random, n = np.random.default_rng(0), 5000
    monkeypatch.setattr("loglin_core.solvers.tall_tables.FEWEST_ROWS", n)
    X = random.normal(size=(n, 4))
    scores = X @ random.normal(size=(4, 3)) + random.gumbel(size=(n, 3))
    X = X * [1, 1e4, 1e-3, 1] + [0, 1e9, 0, 0]
    y = scores.argmax(axis=1) if case == "three classes" else scores[:, 0] > 1
    if case in ("labels", "soft"):
        y = scores > 1 if case == "labels" else ll.kernels.softmax(scores)
    elif case == "dependent":
        X[:, 3] = X[:, 0] + 1e-7 * X[:, 3]
    elif case == "outlier":
        X[5, 0] = 1e6
    elif case == "rare class":  # which the sample lacks
        y = np.isin(np.arange(n), [3, 5, 7, 11, 13, 17])
    model = ll.MaxEnt(l2=0, multilabel=case == "labels")
    factorized, factorize = [], columns.factorize
    monkeypatch.setattr(columns, "factorize", lambda *a: factorized.append(a) or factorize(*a))
    found = model.fit(X, y).objective_
    assert bool(factorized) == (case in ("dependent", "outlier")) and model.converged_
    monkeypatch.setattr("loglin_core.solvers.tall_tables.FEWEST_ROWS", n + 1)
    assert found == pytest.approx(model.fit(X, y).objective_, 1e-5)
