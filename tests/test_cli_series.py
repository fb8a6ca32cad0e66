"""The command on tables of series."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from tests.series import parameters


@pytest.fixture
def table():
    random, busy = np.random.default_rng(0), np.arange(60) // 5 % 2
    level = (6 * busy + random.normal(size=60)).round(2)
    level[7] = np.nan
    columns = {"Day": pd.date_range("2020-01-01", periods=60), "Site": np.arange(60) // 20}
    columns |= {"Level": level, "Calls": random.poisson(2 + 15 * busy)}
    return pd.DataFrame(columns | {"State": np.where(busy, "busy", "calm")})


def test_train_predict_evaluate_and_inspect(run, table):
    table.to_csv("a.csv", index=False)
    run("train", "gaussian-hmm", "a.csv", "-o", "m", "--sequence", "site", "--label", "state")
    model, parts = ll.load("m"), [part for _, part in table.groupby("Site")]
    wanted = ll.GaussianHMM().fit([p[["Level", "Calls"]] for p in parts], [p.State for p in parts])
    assert_allclose(parameters(model), parameters(wanted))
    unlabelled = table[["Calls", "Site", "Level"]].to_csv(index=False)
    assert run("predict", "m", stdin=unlabelled).split() == table.State.tolist()
    scores = json.loads(run("evaluate", "m", "a.csv", "--json"))
    assert_allclose([scores["accuracy"], scores["bic"]], [1, model.bic(parts)])
    assert "mean of Level" in run("inspect", "m")
    run("train", "gaussianhmm", "a.csv", "-o", "n", "--resume", "m", "--unlabelled")
    assert ll.load("n").solver_ == "em"


@pytest.mark.parametrize(
    "save",
    [
        lambda t: t.to_csv(),
        lambda t: "\ufeffRiver gauge\r\n\r\n" + t.to_csv(index=False, sep=";", decimal=","),
        lambda t: t.to_csv(index=False, header=False, sep="\t", na_rep="NA"),
        lambda t: t[["Level", "Calls"]].to_csv(index=False, header=False),
    ],
)
def test_a_table_as_people_save_it(run, write, table, save):
    path = write(save(table[["Day", "Level", "Calls"]]), "a.csv")
    run("train", "gaussianhmm", path, "-o", "m", "--covariance", "full", "--min-eigenvalue", 0)
    wanted = ll.GaussianHMM(2, "full", min_eigenvalue=0).fit([table[["Level", "Calls"]]])
    assert_allclose(parameters(ll.load("m")), parameters(wanted))
    assert run("predict", "m", path).split() == [str(k // 5 % 2) for k in range(60)]


def test_one_column_and_a_model_from_python(run, write, table):
    ll.PoissonHMM().fit([table.Calls]).save("m")
    for header in (True, False):
        path = write(table.Calls.to_csv(index=False, header=header), "a.csv")
        flags = [] if header else ["--no-header"]
        assert run("predict", "m", path, *flags).split() == [str(k // 5 % 2) for k in range(60)]


def test_mistakes_name_their_line(run, table, capsys):
    table.to_csv("a.csv", index=False)
    train = ("train", "poissonhmm", "a.csv", "-o", "m")
    assert "line 2: column 'Level' is 0.13" in run(*train, "--columns", "level", status=2)
    assert "line 12: the rows of" in run(*train, "--sequence", "state", status=2)
    assert "line 2: '2020-01-01' in column 'Day'" in run(*train, "--columns", "day", status=2)
