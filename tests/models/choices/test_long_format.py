import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import loglin_core as ll


@pytest.fixture(scope="module")
def trips():
    """Rows of 24 cases in random order, with every column that a method takes."""
    random = np.random.default_rng(0)
    ids = random.permutation(np.repeat(np.arange(24), random.integers(1, 5, 24)))
    frame = pd.DataFrame({"id": [f"trip {k}" for k in ids], "price": random.normal(size=len(ids))})
    frame["mode"] = random.choice(["bus", "car"], len(ids))
    frame["offset"], frame["weight"] = random.normal(size=len(ids)), 1 + ids % 3
    utility = random.gumbel(size=len(ids)) - frame.price
    return frame.assign(chosen=utility == utility.groupby(frame.id).transform("max"))


def nested(trips, columns):
    return [case[columns] for _, case in trips.groupby("id", sort=False)]


FORMS = {
    "pandas": lambda rows: rows[["price", "mode"]],
    "polars": lambda rows: pytest.importorskip("polars").DataFrame(
        rows[["price", "mode"]].to_dict("list")
    ),
    "dicts": lambda rows: rows[["price", "mode"]].to_dict("records"),
    "array": lambda rows: rows[["price"]].to_numpy(),
    "sparse": lambda rows: scipy.sparse.csr_array(rows[["price"]].clip(0).to_numpy()),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_method_agrees_with_a_list_of_cases(trips, form):
    cases = nested(trips, list(trips))
    lists = [form(case) for case in cases], [int(case.chosen.argmax()) for case in cases]
    offsets, weights = [case.offset for case in cases], [case.weight.iloc[0] for case in cases]
    X, y, long = form(trips), trips.chosen, {"offset": trips.offset, "cases": trips.id}
    model = ll.Ranker(tol=1e-12).fit(X, y, sample_weight=trips.weight, **long)
    listed = ll.Ranker(tol=1e-12).fit(*lists, offsets, weights)
    assert model.objective_ == pytest.approx(listed.objective_)
    order = np.concatenate([case.index for case in cases])
    for method in ("decision_function", "predict_proba"):
        expected = np.concatenate(getattr(model, method)(lists[0], offsets))
        np.testing.assert_allclose(getattr(model, method)(X, **long)[order], expected)
    best = [case.index[k] for case, k in zip(cases, model.predict(lists[0], offsets), strict=True)]
    assert np.flatnonzero(model.predict(X, **long)).tolist() == sorted(best)
    for method in ("log_probability", "score", "standard_errors", "expectations"):
        call = getattr(model, method)
        np.testing.assert_allclose(call(X, y, **long), call(*lists, offset=offsets))
    value = model.objective(X, y, weights, **long).value_and_gradient(model.weights_)[0]
    assert value == pytest.approx(model.objective_)
    online = ll.Ranker().partial_fit(X, y, **long), ll.Ranker().partial_fit(*lists, offsets)
    assert online[0].objective_ == pytest.approx(online[1].objective_)


def test_validation_and_the_choice_of_l2(trips):
    X, lists = trips[["price", "mode"]], (nested(trips, ["price", "mode"]), nested(trips, "chosen"))
    tuned = ll.Ranker(l2="auto").fit(X, trips.chosen, cases=trips.id)
    listed = ll.Ranker(l2="auto").fit(*lists)
    assert (tuned.l2_, tuned.objective_) == pytest.approx((listed.l2_, listed.objective_))
    held_out = X, trips.chosen, trips.id
    model = ll.Ranker().fit(X, trips.chosen, validation=held_out, cases=trips.id)
    assert model.history_[-1]["validation"] == model.score(*lists)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cases": None}, "pass the column that tells its case"),
        ({"cases": "id"}, "a column of ids, found the string"),
        ({"cases": [7, 7, 8]}, "4 rows of candidates, but cases has 3"),
        ({"cases": np.array([7, 7, np.nan, 8])}, "item 2: its id in cases is missing"),
        ({"chosen": [0, 1]}, "a number for each of the 4 rows"),
        ({"chosen": [1, 0, 0, 0]}, "no candidate is chosen in the case with the id 7"),
        ({"chosen": [1, 1, -1, 0]}, "item 2: chosen is -1"),
        ({"chosen": pd.Series([1, 1, None, 0])}, "item 2: chosen is nan"),
        ({"offset": [0, -np.inf, 0, 0]}, "item 1 is chosen"),
        ({"sample_weight": [1, 2, 1, 3]}, "differs among the rows of the case with the id 7"),
        ({"validation": ([], [])}, "rows, chosen, cases"),
    ],
)
def test_bad_input_names_its_place(arguments, message):
    usual = {"chosen": [1, 1, 0, 0], "cases": [8, 7, 8, 7]}
    with pytest.raises((ValueError, TypeError), match=message):
        ll.Ranker().fit(pd.DataFrame({"price": [1.0, 2, 3, 5]}), **usual | arguments)


def test_the_command(trips, run, write):
    rows = trips[["id", "price", "mode"]]
    path = write(rows.assign(chosen=trips.chosen).to_csv(index=False), "trips.csv")
    run("train", "ranker", path, "--label", "chosen", "--cases", "id", "--l2", 0, "-o", "model")
    X, y = trips[["price", "mode"]], trips.chosen
    model = ll.Ranker(l2=0).fit(X, y, cases=trips.id)
    predicted = run("predict", "model", write(rows.to_csv(index=False), "new.csv"))
    assert list(map(int, predicted.split())) == model.predict(X, cases=trips.id).tolist()
    assert f"{model.score(X, y, cases=trips.id):.4f}" in run("evaluate", "model", path)
    expected = model.summary(X, y, clusters=trips.id, cases=trips.id)
    assert run("inspect", "model", path, "--clusters", "id") == f"{expected}\n"
    assert "--cases" in run("train", "ranker", path, "--label", "chosen", "-o", "model", status=2)
    path = write("id,x,y\n1,2,1\n1,3,maybe\n", "bad.csv")
    error = run("train", "ranker", path, "--label", "y", "--cases", "id", "-o", "m", status=2)
    assert "line 3" in error
