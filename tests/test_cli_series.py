"""The command on tables of series."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from loglin_core.cli import main
from tests.series import parameters


def states_in(output):
    lasts = [re.split("[,;\t]", line)[-1] for line in output.splitlines()]
    return lasts[lasts[0] == "predicted" :]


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
    assert states_in(run("predict", "m", stdin=unlabelled)) == table.State.tolist()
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
    assert states_in(run("predict", "m", path)) == [str(k // 5 % 2) for k in range(60)]


def test_one_column_and_a_model_from_python(run, write, table):
    ll.PoissonHMM().fit([table.Calls]).save("m")
    for header in (True, False):
        path = write(table.Calls.to_csv(index=False, header=header), "a.csv")
        flags = [] if header else ["--no-header"]
        assert states_in(run("predict", "m", path, *flags)) == [str(k // 5 % 2) for k in range(60)]


@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}])
def test_prices_become_returns_and_rows_keep_their_dates(run, table, style):
    prices = table.set_index("Day").rename_axis(None)[["Site"]]
    prices = prices.assign(Close=(100 + table.Level.values).round(2), Note='a, "b"')
    prices.to_csv("a.csv", **style)
    run("train", "gaussianhmm", "a.csv", "-o", "m", "--sequence", "site", "--log-returns")
    returns = [np.log(part[["Close"]]).diff() for _, part in prices.groupby("Site")]
    wanted = ll.GaussianHMM().fit(returns)
    assert_allclose(parameters(ll.load("m")), parameters(wanted))
    text = io.StringIO(run("predict", "m", "a.csv"))
    written = pd.read_csv(text, index_col=0, parse_dates=True, **style)
    assert written.pop("predicted").tolist() == np.concatenate(wanted.predict(returns)).tolist()
    pd.testing.assert_frame_equal(written, prices, check_index_type=False)


def test_prices_must_be_positive_and_oldest_first(run, table, capsys):
    table[::-1].to_csv("a.csv", index=False, date_format="%m/%d/%Y")
    train = ("train", "gaussianhmm", "a.csv", "-o", "m", "--log-returns", "--columns")
    assert "needs prices above 0, but column 'Level' has -" in run(*train, "level", status=2)
    table.assign(Calls=table.Calls + 1)[::-1].to_csv("a.csv", date_format="%m/%d/%Y")
    assert main([*train, "calls"]) == 0
    assert "line 3: in column 'Day', the dates run backwards" in capsys.readouterr().err
    assert "try evaluate" in run("score", "m", "a.csv", status=2)
    assert "sample method from Python" in run("sample", "m", status=2)


def test_mistakes_name_their_line(run, table, capsys):
    table.to_csv("a.csv", index=False)
    train = ("train", "poissonhmm", "a.csv", "-o", "m")
    assert "line 2: column 'Level' is 0.13" in run(*train, "--columns", "level", status=2)
    assert "line 12: the rows of" in run(*train, "--sequence", "state", status=2)
    assert "line 2: '2020-01-01' in column 'Day'" in run(*train, "--columns", "day", status=2)
