"""Whatever `fit` takes as a label, state, symbol or name is saved; the rest is refused by `fit`."""

import dataclasses
import datetime as dt
import enum
import subprocess
import sys
import uuid
from collections import namedtuple
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import loglin_core as ll

Shade = enum.Enum("Shade", ["DARK", "LIGHT"])
Rank = enum.IntEnum("Rank", ["LOW", "HIGH"])
Access = enum.Flag("Access", ["READ", "WRITE"])
Word = enum.Enum("Word", {"YES": "yes", "NO": "no"}, type=str)
Point = namedtuple("Point", "x y")
DAYS = pd.date_range("2020-10-24", periods=2)
PAIRS = {
    "intervals": list(pd.cut([0.1, 0.9], 2)),
    "intervals of time": list(pd.interval_range(DAYS[0], periods=2)),
    "timestamps": [pd.Timestamp(1), pd.Timestamp("2020-01-02")],
    "timestamps with a zone": list(DAYS.tz_localize("Europe/Paris")),
    "periods": list(pd.period_range("2020-01", periods=2, freq="Q")),
    "pandas durations": [pd.Timedelta(1), pd.Timedelta("1D")],
    "numpy dates": list(DAYS.to_numpy().astype("datetime64[s]")),
    "numpy nanoseconds": [np.datetime64(1, "ns"), np.datetime64(2, "ns")],
    "numpy numbers": [np.int8(3), np.int8(4)],
    "dates": [dt.date(2020, 1, 1), dt.date(2020, 1, 2)],
    "an hour that occurs twice": [
        dt.datetime(2020, 10, 25, hour, 30, tzinfo=ZoneInfo("Europe/Paris"), fold=1)
        for hour in (2, 4)
    ],
    "times": [dt.time(9, tzinfo=dt.UTC), dt.time(17, 30, tzinfo=dt.UTC)],
    "durations": [dt.timedelta(-1, 5), dt.timedelta(hours=2)],
    "decimals": [Decimal("0.10"), Decimal("2.5")],
    "fractions": [Fraction(1, 3), Fraction(1, 2)],
    "uuids": [uuid.UUID(int=1), uuid.UUID(int=2)],
    "paths": [Path("a/b"), Path("c")],
    "enums": list(Shade),
    "int enums": list(Rank),
    "str enums": list(Word),
    "flags": [Access.READ, Access.READ | Access.WRITE],
    "tuples": [Point(dt.date(2020, 1, 1), np.float32(0.5)), Point(dt.date(2020, 1, 2), 1)],
}


@pytest.fixture
def reloaded(tmp_path):
    def reload(model):
        model.save(tmp_path / "model")
        return ll.load(tmp_path / "model")

    return reload


@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_states_and_names(pair, reloaded):
    frame = pd.DataFrame({"a": pd.Series(pair + pair[:1] * 2), "b": [0, 1, 0, 1]})
    for table in (frame, {pair[0]: [0, 1, 1], pair[1]: [0, 1, 0]}):
        for model in (ll.BayesianNetwork().fit(table), ll.MarkovNetwork().fit(table)):
            again = reloaded(model)
            assert again.states_ == model.states_
            assert again.log_probability(table).tolist() == model.log_probability(table).tolist()
    assert reloaded(ll.BayesianNetwork().fit(frame)).marginals({"a": pair[0]})["b"][0] > 0.6
    assert reloaded(ll.SigmoidBeliefNet().fit(table)).score(table) > -2


@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_labels_and_symbols(pair, reloaded):
    X = [("a",), ("b",)]
    for model in (ll.MaxEnt(), ll.NaiveBayes()):
        again = reloaded(model.fit(X, pd.Series(pair)))
        assert again.predict(X).tolist() == pair
        assert again.score(X, pd.Series(pair)) == 1
    for model in (ll.CRF(), ll.HMM()):
        again = reloaded(model.fit([X], [pair]))
        assert again.predict([X]) == [pair]
        assert again.score([X], [pair]) == 1
    assert reloaded(ll.HMM().fit([pair], [["x", "y"]])).predict([pair]) == [["x", "y"]]


def test_dates_in_an_array_stay_dates():
    y = DAYS.to_numpy().astype("datetime64[ns]")
    assert ll.MaxEnt().fit([["a"], ["b"]], y).classes_.tolist() == list(DAYS)


def test_a_categorical_of_bins_keeps_its_empty_bins(reloaded):
    frame = pd.DataFrame({"age": pd.cut([1, 2, 95, 99], [0, 10, 50, 100]), "b": list("xxyy")})
    assert reloaded(ll.BayesianNetwork().fit(frame)).states_["age"] == [*frame.age.cat.categories]


def test_an_enum_may_be_defined_after_loading(tmp_path):
    ll.BayesianNetwork().fit({"a": [Shade.DARK, Shade.LIGHT, Shade.LIGHT]}).save(tmp_path / "net")
    program = (
        "import enum, sys, loglin_core as ll; net = ll.load(sys.argv[1]); net.save(sys.argv[1]);"
        "Shade = enum.Enum('Shade', ['DARK', 'LIGHT']);"
        "print(net.score({'a': [Shade.LIGHT]}), net.best()['a'] == Shade.LIGHT)"
    )
    found = subprocess.check_output([sys.executable, "-c", program, tmp_path / "net"]).split()
    assert (float(found[0]), found[1]) == (pytest.approx(np.log(2.1 / 3.2)), b"True")
    assert ll.load(tmp_path / "net").states_["a"][0] is Shade.DARK


def test_parameters_in_pandas_containers(reloaded):
    frame = pd.DataFrame({"a": [0, 1], "b": [1, 1]})
    table = pd.Series({"y": 0.2, "n": 0.8})
    for model in (
        ll.BayesianNetwork({"b": frame.columns[:1]}).fit(frame),
        ll.BayesianNetwork(None, {"a": ["n", "y"]}, {"a": table}),
        ll.MarkovNetwork([frame.columns]).fit(frame),
        ll.MarkovNetwork(factors=[(("a", "b"), frame)]),
    ):
        assert reloaded(model).marginals()["a"].tolist() == model.marginals()["a"].tolist()


@dataclasses.dataclass(frozen=True)
class Thing:
    number: int


THINGS = [Thing(0), (1, Thing(1))]


@pytest.mark.parametrize(
    "fit",
    [
        lambda: ll.MaxEnt().fit([["a"], ["b"]], THINGS),
        lambda: ll.NaiveBayes().fit([["a"], ["b"]], THINGS),
        lambda: ll.CRF().fit([[["a"], ["b"]]], [THINGS]),
        lambda: ll.HMM().fit([["a", "b"]], [THINGS]),
        lambda: ll.HMM().fit([THINGS], [["a", "b"]]),
        lambda: ll.BayesianNetwork().fit({"a": THINGS}),
        lambda: ll.MarkovNetwork(states={"a": THINGS}).fit({"a": THINGS}),
        lambda: ll.MarkovNetwork().fit({THINGS[1]: [0, 1]}),
        lambda: ll.RBM(2).fit({THINGS[0]: [0, 1]}),
    ],
)
def test_fit_refuses_what_could_not_be_saved(fit):
    with pytest.raises(TypeError, match=r"Thing.* could not be saved"):
        fit()
