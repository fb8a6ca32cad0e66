import numpy as np
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from tests import helpers


@pytest.mark.parametrize("model", [ll.LogisticRegression(C=np.inf), ll.MaxEnt(l2=0)])
def test_weights_that_are_not_identified_have_infinite_errors(model):
    rows = [{"g": g, "x": float(k % 3)} for k, g in enumerate(["a", "b"] * 500)]
    y = [1] * 700 + [0] * 300
    errors = model.fit(rows, y).standard_errors(rows, y)
    assert_allclose(np.isfinite(errors), [name == "x" for _, name, _ in model.weight_names()])


def test_without_its_first_level_a_category_has_the_errors_of_contrasts():
    X, y = [[0.0], [1.0]] * 500, [1] * 700 + [0] * 300
    model = ll.LogisticRegression(C=np.inf).fit(X, y)
    assert model.standard_errors(X, y)[0] == pytest.approx(np.sqrt(2 / 350 + 2 / 150), 1e-5)


def test_a_ranker_does_not_identify_what_all_candidates_share():
    cases, chosen = helpers.cases()
    cases = [np.column_stack([x, np.full(len(x), 1000.0 * k)]) for k, x in enumerate(cases)]
    errors = ll.Ranker(l2=0).fit(cases, chosen).standard_errors(cases, chosen)
    assert np.isfinite(errors[:-1]).all()
    assert errors[-1] == np.inf


@pytest.mark.parametrize("model", [ll.LogisticRegression(C=np.inf), ll.MaxEnt(l2=0)])
def test_errors_follow_the_units_of_the_features(model):
    X, y = helpers.rows(300, n_classes=2)
    plain = model.fit(X, y).standard_errors(X, y).reshape(6, -1)
    moved = X * [1, 1, 1e-6, 1e9, 1]
    moved[:, 0] = 1.7e9 + 1e4 * X[:, 0]
    moved[:, 1] += moved[:, 0]  # the end of an interval, whose length is the feature
    errors = model.fit(moved, y).standard_errors(moved, y).reshape(6, -1)
    assert_allclose(errors[1:5], plain[1:5] / [[1], [1e-6], [1e9], [1]], 1e-4)
