import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import loglin_core as ll
from tests import helpers


def test_a_candidate_for_each_class_is_maxent():
    X, y = helpers.rows()
    cases = [[{f"{k}/{j}": value for j, value in enumerate(row)} for k in range(3)] for row in X]
    maxent = ll.MaxEnt(fit_intercept=False).fit(X, y)
    ranker = ll.Ranker().fit(cases, y)
    assert_allclose(ranker.predict_proba(cases), maxent.predict_proba(X), 0, 1e-3)
    assert ranker.score(cases, y) == maxent.score(X, y)


def test_offsets_sets_and_weights():
    X, chosen = helpers.cases()
    random = np.random.default_rng(1)
    offset = [random.normal(size=len(x)) for x in X]
    chosen[:20] = [{0, len(x) - 1} for x in X[:10]] + [
        random.dirichlet(np.ones(len(x))) for x in X[10:20]
    ]
    ranker = ll.Ranker(l2=0.5).fit(X, chosen, offset)
    helpers.check_derivatives(ranker.objective(X, chosen, offset=offset))
    logs = ranker.log_probability(X, chosen, offset)
    assert ranker.objective_ == pytest.approx(0.5 * ranker.coef_ @ ranker.coef_ - logs.sum())
    assert_allclose(ranker.predict_proba(X, offset)[0], softmax(X[0] @ ranker.coef_ + offset[0]))
    assert sum(row[3] for row in ranker.explain(X[0], 1)) == pytest.approx(X[0][1] @ ranker.coef_)
    assert ranker.predict([np.ones((2, 3))], [[-np.inf, 0]]).tolist() == [1]


@pytest.mark.parametrize(
    ("cases", "chosen", "message"),
    [
        ([[["a"]], []], [0, 0], "case 1 has no candidates"),
        ([[["a"], ["b"]]], [2], "in case 0, the index must be at most 1"),
        ([[["a"], ["b"]]], [[1, 0, 0]], "or 2 weights"),
        ([[["a"], ["b"]]], [set()], "no candidate is chosen"),
    ],
)
def test_bad_input(cases, chosen, message):
    with pytest.raises(ValueError, match=message):
        ll.Ranker().fit(cases, chosen)


def test_frames_are_read_by_column_name():
    X, chosen = helpers.cases()
    frames = [pd.DataFrame(x, columns=["a", "b", "c"]) for x in X]
    ranker = ll.Ranker().fit(frames, chosen)
    assert_allclose(ranker.coef_, ll.Ranker().fit(X, chosen).coef_)
    assert ranker.top_features(n=1)[0][0] == "a"
    assert_allclose(*ranker.predict_proba([frames[0], frames[0][["c", "b", "a"]]]))
    with pytest.raises(ValueError, match=r"read the columns \['word'\], found \['a'"):
        ll.CRF("words").fit(frames[:1], [["x"] * 3])
