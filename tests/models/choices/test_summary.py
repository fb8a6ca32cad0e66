import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import loglin_core as ll
from tests import choice_data

sm = pytest.importorskip("statsmodels.api")
AGREES = {"rtol": 1e-6, "atol": 1e-9}


def rows(n_classes=2, n=600, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 3))
    scores = X @ random.normal(size=(3, n_classes)) / 2 + random.gumbel(size=(n, n_classes))
    return X * [1, 100, 0.01] + [0, 2000, 0], scores.argmax(axis=1), random.integers(40, size=n)


def people(n=500):
    random = np.random.default_rng(1)
    frame = pd.DataFrame({"age": random.normal(40, 10, n)})
    frame["town"] = random.choice(["Bern", "Aarau", "Chur"], n)
    frame["grade"] = pd.Categorical(random.choice([10, 2, 3], n), [3, 2, 10])
    return frame, frame.age / 20 + (frame.town == "Chur") + random.logistic(size=n) > 2


def free(**parameters):
    return ll.LogisticRegression(C=np.inf, **parameters)


def check(table, peer):
    np.testing.assert_allclose(table.estimates, np.ravel(peer.params, "F"), **AGREES)
    np.testing.assert_allclose(table.standard_errors, np.ravel(peer.bse, "F"), **AGREES)
    np.testing.assert_allclose(table.log_likelihood, peer.llf, **AGREES)


def numerical_covariance(objective, w):
    return np.linalg.pinv([objective.hessian_vector(w, unit) for unit in np.eye(len(w))], 1e-10)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("kind", ["nonrobust", "HC0", "cluster"])
@pytest.mark.parametrize("model", [free(), ll.MaxEnt(l2=0)])
def test_it_agrees_with_statsmodels(model, kind, n_classes):
    X, y, ids = rows(n_classes)
    options = {"groups": ids, "use_correction": False} if kind == "cluster" else None
    family = sm.Logit if n_classes == 2 else sm.MNLogit
    keywords = {"cov_kwds": options} if options else {}
    peer = family(y, sm.add_constant(X)).fit(disp=0, cov_type=kind, **keywords)
    covariance, clusters = "robust" if kind == "HC0" else "hessian", options and ids
    table = model.fit(X, y).summary(X, y, covariance, clusters, confidence=0.9)
    check(table, peer)
    frame = table.to_pandas()
    np.testing.assert_allclose(frame.z, np.ravel(peer.tvalues, "F"), **AGREES)
    np.testing.assert_allclose(frame.p_value, np.ravel(peer.pvalues, "F"), atol=1e-6)
    ends = np.reshape(peer.conf_int(0.1), (-1, 2))
    np.testing.assert_allclose(frame[["lower", "upper"]], ends, rtol=1e-5)
    ours = table.aic, table.bic, table.null_log_likelihood, table.pseudo_r2
    np.testing.assert_allclose(ours, [peer.aic, peer.bic, peer.llnull, peer.prsquared], 1e-6)
    assert table.notes == []
    assert list(table)[-1] == (2 if n_classes == 2 else (2, 3))


def test_categories_are_shown_against_a_reference_level():
    frame, y = people()
    table = free().fit(frame, y).summary(frame, y)
    dummies = sm.add_constant(pd.get_dummies(frame, drop_first=True, dtype=float))
    check(table, sm.Logit(y, dummies).fit(disp=0))
    assert list(table) == ["(intercept)", "age", "town:Bern", "town:Chur", "grade:2", "grade:10"]
    assert (table.references, table.n_parameters) == ({"town": "Aarau", "grade": "3"}, 6)

    dicts = frame.astype({"grade": str}).to_dict("records")
    chosen = {"reference": {"town": "Chur"}, "reference_class": True}
    other = ll.MaxEnt(l2=0).fit(dicts, y).summary(dicts, y, **chosen)
    assert other["town:Aarau"][:2] == pytest.approx(table["town:Chur"][:2])
    assert other.references == {"town": "Chur", "grade": "2"}


def test_without_an_intercept_one_category_keeps_all_its_levels():
    frame, y = people()
    usual, bare = (free(fit_intercept=k).fit(frame, y).summary(frame, y) for k in (True, False))
    assert bare["town:Aarau"][:2] == pytest.approx(usual["(intercept)"][:2])
    assert bare["grade:10"][:2] == pytest.approx(usual["grade:10"][:2])


def test_missing_cells_are_a_level():
    frame, y = people()
    gaps, filled = (frame.replace({"town": {"Chur": k}}) for k in (None, "Chur"))
    table, whole = (free().fit(X, y).summary(X, y) for X in (gaps, filled))
    assert table["town:(missing)"][:2] == pytest.approx(whole["town:Chur"][:2])


@pytest.mark.parametrize("C", [np.inf, 1])
def test_it_names_weights_that_are_not_identified(C):
    frame, y = people()
    wider = frame.assign(months=12 * frame.age, never=0.0)
    table = ll.LogisticRegression(C).fit(wider, y).summary(wider, y)
    assert (table.unidentified, table.separating) == (["age", "months", "never"], [])
    assert table.n_parameters == 6 and "Not identified: 'age', 'months'" in str(table)
    if np.isinf(C):
        plain = free().fit(frame, y).summary(frame, y)
        assert table["town:Chur"][:2] == pytest.approx(plain["town:Chur"][:2])
        assert table["age"].standard_error == np.inf and np.isnan(table["age"].p_value)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("C", [np.inf, 1])
def test_it_names_weights_that_separate(C, n_classes):
    X, y, _ = rows(n_classes)
    flag = (y == n_classes - 1) & (np.arange(len(y)) < 30)
    wider = np.column_stack([X, flag])
    table = ll.LogisticRegression(C).fit(wider, y).summary(wider, y)
    assert table.separating == ([3] if n_classes == 2 else [(3, 1), (3, 2)])
    assert not table.unidentified and "separates" in str(table)
    if np.isinf(C):  # the others are as if the rows that it explains were not there
        rest = free().fit(X[~flag], y[~flag]).summary(X[~flag], y[~flag])
        for name in rest:
            assert table[name][:2] == pytest.approx(rest[name][:2], rel=1e-5)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_nearly_dependent_columns_are_identified(is_sparse, monkeypatch):
    X, y, ids = rows()
    powers, centred = (np.vander(ids + start, 4, True) * 1.0 for start in (1980, -20))
    expected = sm.Logit(y, np.column_stack([centred, X[:, 0]])).fit(disp=0)
    wide = np.column_stack([powers[:, 1:], X[:, 0], 3 * X[:, 0], np.zeros((len(y), 60))])
    monkeypatch.setattr("loglin_core.solvers.information.CELLS", 1000)
    table = free().fit(wide, y).summary(scipy.sparse.csr_array(wide) if is_sparse else wide, y)
    assert table[2][:2] == pytest.approx((expected.params[3], expected.bse[3]), 1e-6)
    assert table.unidentified == list(range(3, 65))


@pytest.mark.parametrize("C", [np.inf, 1])
def test_one_class_that_separates_leaves_the_others_their_errors(C):
    X, y = pytest.importorskip("sklearn.datasets").load_iris(return_X_y=True)
    table = ll.LogisticRegression(C).fit(X, y).summary(X, y, reference_class=1)
    assert table.separating == list(table)[:5]
    if np.isinf(C):
        peer = sm.Logit(y[50:] - 1, sm.add_constant(X[50:])).fit(disp=0)
        np.testing.assert_allclose(table.standard_errors[5:], peer.bse, **AGREES)


def test_complete_separation():
    X = rows()[0]
    with pytest.warns(ll.ConvergenceWarning, match="separable"):
        model = free().fit(X, y := X[:, 0] > 0)
    table = model.summary(X, y)
    assert 0 in table.separating and table.log_likelihood > -1e-5
    assert table[0].interval == (-np.inf, np.inf)


def test_a_penalty_counts_as_a_prior_and_is_pointed_out():
    X, y, _ = rows()
    model = ll.LogisticRegression(C=0.1, tol=1e-10).fit(X := X - X.mean(axis=0), y)
    table = model.summary(X, y)
    np.testing.assert_allclose(
        np.roll(table.standard_errors, -1), model.standard_errors(X, y), 1e-6
    )
    assert "penalty (l2=5)" in table.notes[0] and "C=inf" in table.notes[0]
    sparse = ll.LogisticRegression(C=0.1, l1_ratio=1).fit(X, y).summary(X, y)
    assert sparse[2].estimate == 0 and np.isnan(sparse[2].standard_error)
    assert sparse[1].standard_error > 0 and sparse.n_parameters == 3 and "l1" in sparse.notes[1]


@pytest.mark.parametrize("covariance", ["hessian", "robust"])
def test_sample_weights_are_repeats(covariance):
    X, y, ids = rows(3)
    weighted = free().fit(X, y, counts := ids % 3).summary(X, y, covariance, sample_weight=counts)
    X, y = X.repeat(counts, axis=0), y.repeat(counts)
    repeated = free().fit(X, y).summary(X, y, covariance)
    np.testing.assert_allclose(weighted.to_pandas(), repeated.to_pandas(), 1e-5, 1e-9)
    assert weighted.bic == pytest.approx(repeated.bic)


def test_class_weights_leave_robust_errors_free_of_their_scale():
    X, y, _ = rows()
    models = [free(class_weight={0: k, 1: 3 * k}).fit(X, y) for k in (1, 10)]
    np.testing.assert_allclose(*(m.summary(X, y, "robust").standard_errors for m in models), 1e-5)
    assert "class_weight" in models[0].summary(X, y).notes[0]


@pytest.mark.parametrize("n_classes", [2, 3])
def test_large_sparse_tables_give_the_same(n_classes, monkeypatch):
    X, y, ids = rows(n_classes)
    X = np.column_stack([X, np.eye(40)[np.arange(len(y)) % 40, 1:]])
    model = free().fit(X, y)
    dense = model.summary(X, y, clusters=ids)
    monkeypatch.setattr("loglin_core.solvers.information.CELLS", 2000)
    sparse = model.summary(scipy.sparse.csr_array(X), y, clusters=ids)
    np.testing.assert_allclose(sparse.covariance, dense.covariance, 1e-6, 1e-9)


def test_sets_and_distributions():
    X, y, _ = rows(3)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    sets = [{k, (k + 1) % 3} if i % 4 == 0 else k for i, k in enumerate(y.tolist())]
    for targets in sets, np.eye(3)[y] * 0.7 + 0.1:
        model = ll.MaxEnt(l2=0, tol=1e-12).fit(X, targets)
        table = model.summary(X, targets)
        covariance = numerical_covariance(model.objective(X, targets), model.weights_)
        contrast = np.eye(12)[2] - np.eye(12)[0]
        assert table[0, 2].standard_error ** 2 == pytest.approx(contrast @ covariance @ contrast)
        constant = ll.MaxEnt(tol=1e-12).fit(0 * X, targets)
        assert table.null_log_likelihood == pytest.approx(-constant.objective_)


def test_other_data_is_pointed_out():
    X, y, _ = rows()
    model = free().fit(X[:300], y[:300])
    with pytest.warns(ll.InputWarning, match="not at the optimum"):
        table = model.summary(X[300:], y[300:])
    assert table[0].estimate == pytest.approx(model.coef_[0, 0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"covariance": "sandwich"}, "covariance"),
        ({"clusters": [1, 2]}, "2 ids, but there are 500"),
        ({"clusters": [1] * 500}, "one cluster"),
        ({"clusters": [1, None] * 250}, "item 1: its id in clusters is missing"),
        ({"reference": {"age": 1}}, "the categories are"),
        ({"reference": {"town": "Zug"}}, "no level 'Zug'"),
        ({"reference_class": "no"}, "the classes are"),
        ({"confidence": 95}, "between 0 and 1"),
    ],
)
def test_bad_arguments(arguments, message):
    frame, y = people()
    with pytest.raises(ValueError, match=message):
        free().fit(frame, y).summary(frame, y, **arguments)


def test_large_models_are_refused_at_once():
    model = ll.MaxEnt.from_weights({(3000, "a"): 1, (0, "b"): 1})
    with pytest.raises(ValueError, match="up to 5,000 weights"):
        model.summary(None, None)


@pytest.mark.parametrize("model", [ll.MaxEnt(), ll.LogisticRegression()])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_column_may_be_dense_in_some_rows_and_sparse_in_others(model, n_classes):
    random, y = np.random.default_rng(0), np.arange(30) % n_classes
    dense = [{"v": row, "other": random.normal()} for row in random.normal(size=(30, 3))]
    mixed = [x | {"v": x["v"].astype(object)} if k % 4 == 1 else x for k, x in enumerate(dense)]
    mixed[0] = dense[0] | {"v": dense[0]["v"] - [1, 0, 0], "v:0": 1.0}  # both in one row
    model.fit(dense, y)
    expected = model.objective(dense, y).hessian_matrix(model.weights_)
    assert model.objective(mixed, y).hessian_matrix(model.weights_) == pytest.approx(expected)
    assert model.standard_errors(mixed, y) == pytest.approx(model.standard_errors(dense, y))


def test_a_column_whose_variance_would_overflow_is_refused():
    X, y, _ = rows(n=50)
    X[:, 2] *= 1e-170
    with pytest.raises(ValueError, match=r"attribute number 2 .* multiply them"):
        ll.MaxEnt().fit(X, y).summary(X, y)


def test_names_stay_text():
    X, y, _ = rows()
    frame = pd.DataFrame(X, columns=["<b>", "a\nb", "\x1b[0m"]).assign(**{"<i>": 0.0})
    table = free().fit(frame, y).summary(frame, y)
    page = table._repr_html_()
    assert "&lt;b&gt;" in page and "<b>" not in page and "<i>" not in page
    assert "\x1b" not in str(table) and "a\\nb" in str(table)


def test_a_ranker_of_two_candidates_is_a_logit_of_their_difference():
    X, y, ids = rows()
    X[:, 1] -= 2000
    base = np.random.default_rng(2).normal(size=X.shape)
    pairs, offsets = list(np.stack([base, base + X], axis=1)), np.outer(ids / 40, [0, 1])
    model = ll.Ranker(l2=0).fit(pairs, y, offsets)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": ids, "use_correction": False}}
    peer = sm.Logit(y, X, offset=ids / 40)
    check(model.summary(pairs, y, offset=offsets), peer.fit(disp=0))
    check(model.summary(pairs, y, clusters=ids, offset=offsets), peer.fit(disp=0, **options))


def test_a_ranker_names_what_it_cannot_estimate():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"price": random.normal(size=900), "mode": ["bus", "car", "air"] * 300})
    cases = np.arange(900) // 3
    chosen = np.eye(3)[random.integers(3, size=300)].ravel()
    frame = frame.assign(income=cases / 7, coupon=chosen * (cases < 5))
    table = ll.Ranker(l2=0).fit(frame, chosen, cases=cases).summary(frame, chosen, cases=cases)
    assert (table.unidentified, table.separating) == (["income"], ["coupon"])
    assert table.references == {"mode": "air"} and 0 < table["mode:bus"].standard_error < 1


def test_swissmetro(data):
    trips = choice_data.swissmetro()
    X, chosen, cases = trips[["mode", "time", "cost"]], trips.chosen, trips.case
    model = ll.Ranker(l2=0).fit(X, chosen, cases=cases)
    errors = [
        ({}, [0.05487, 0.04324, 0.05688, 0.05183]),
        ({"covariance": "robust"}, [0.08256, 0.05816, 0.10425, 0.06823]),
        ({"clusters": trips.person}, [0.18347, 0.12891, 0.23773, 0.16117]),
    ]
    for arguments, expected in errors:
        table = model.summary(X, chosen, cases=cases, reference={"mode": "metro"}, **arguments)
        found = table.to_pandas().loc[["mode:train", "mode:car", "time", "cost"]]
        assert list(found.estimate) == pytest.approx(
            [-0.70119, -0.15463, -1.27786, -1.08379], abs=6e-6
        )
        assert list(found.standard_error) == pytest.approx(expected, abs=6e-6)
        assert (round(table.log_likelihood, 3), table.n_observations) == (-5331.252, 6768)


def test_the_command(run, write):
    frame, y = people()
    frame = frame.drop(columns="grade")
    ids = np.arange(len(y)) // 5
    path = write(frame.assign(y=y * 1, id=ids).to_csv(index=False), "people.csv")
    flags = "--label", "y", "--columns", "age,TOWN", "--C", "inf"
    run("train", "logisticregression", path, *flags, "-o", "model")
    model = free().fit(frame, y * 1)
    model.save("from-python")
    expected = model.summary(frame, y * 1, clusters=ids, reference={"town": "Bern"})
    flags = "--clusters", "id", "--reference", "town=Bern"
    assert run("inspect", "model", path, *flags) == f"{expected}\n"
    record = json.loads(run("inspect", "from-python", path, *flags, "--label", "y", "--json"))
    assert [row["z"] for row in record["terms"]] == pytest.approx(list(expected.to_pandas().z))
    assert "needs the training file" in run("inspect", "model", "--clusters", "id", status=2)
    run("train", "perceptron", path, "--label", "y", "-o", "other")
    assert "no table of estimates" in run("inspect", "other", path, status=2)
