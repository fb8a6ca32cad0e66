"""Tables as networks and binary units read them."""

import unicodedata

import numpy as np
import pandas as pd
import pytest

import loglin_core as ll

COLUMNS = {
    "a": ["x", "y", None, "x", "x"],
    "b": [1, 2, 2, None, 1],
    "c": [True, False] * 2 + [True],
}
BITS = {"p": [1, 1, 1, 0, 1], "q": [0, 0, 1, 0, 0], "r": [True, False, True, False, True]}
NFC, NFD = (unicodedata.normalize(form, "été") for form in ("NFC", "NFD"))


@pytest.fixture(params=["pandas", "polars", "pyarrow"])
def frame_of(request):
    library = pytest.importorskip(request.param)
    return library.table if request.param == "pyarrow" else library.DataFrame


def reversed_(columns):
    return dict(reversed(columns.items()))


@pytest.mark.parametrize("kind", [ll.BayesianNetwork, ll.MarkovNetwork])
def test_networks_read_every_library_alike(kind, frame_of):
    net, expected = kind().fit(frame_of(COLUMNS)), kind().fit(COLUMNS)
    assert net.states_ == {"a": ["x", "y"], "b": [1, 2], "c": [False, True]}
    turned = frame_of(reversed_(COLUMNS))
    assert net.log_probability(turned).tolist() == expected.log_probability(COLUMNS).tolist()
    assert net.impute(turned).equals(frame_of(reversed_(expected.impute(COLUMNS))))


@pytest.mark.parametrize(
    "model", [ll.BoltzmannMachine(), ll.RBM(2), ll.SigmoidBeliefNet()], ids=str
)
def test_binary_units_match_columns_by_name(model, frame_of):
    expected = model.fit(np.array([*BITS.values()]).T).score(np.array([*BITS.values()]).T)
    with pytest.warns(ll.InputWarning, match="read by position"):
        assert model.score(frame_of(BITS)) == expected
    assert model.fit(frame_of(BITS)).score(frame_of(reversed_(BITS))) == expected
    assert model.variables_ == list(BITS)
    with pytest.raises(ValueError, match="no variable 's'"):
        model.score(frame_of({"p": [1], "q": [1], "s": [1]}))


def test_transforming_an_array_after_a_frame_warns(frame_of):
    model = ll.RBM(2).fit(frame_of(BITS))
    with pytest.warns(ll.InputWarning, match="no column names"):
        model.transform(np.ones((1, 3)))


def test_declared_categories_and_tables_of_polars():
    polars = pytest.importorskip("polars")
    column = polars.Series(["high", "low"], dtype=polars.Enum(["low", "mid", "high"]))
    assert ll.BayesianNetwork().fit({"a": column}).states_["a"] == ["low", "mid", "high"]
    table = polars.DataFrame({"y": [0.2], "n": [0.8]})
    net = ll.BayesianNetwork(None, {"a": ["n", "y"]}, {"a": table})
    assert net.marginals()["a"] == pytest.approx([0.8, 0.2])


@pytest.mark.parametrize("kind", [ll.BayesianNetwork, ll.MarkovNetwork])
def test_equivalent_unicode_forms_are_one_state(kind):
    net = kind(warm_start=True).fit({NFC: [NFC, NFD, "hiver"], "b": [0, 0, 1]})
    assert net.states_[NFC] == ["hiver", NFC]
    assert net.score({NFD: [NFD]}) == net.score({NFC: [NFC]})
    assert net.marginals({NFD: NFD})["b"].tolist() == net.marginals({NFC: NFC})["b"].tolist()
    assert net.fit({NFD: [NFD, "hiver"], "b": [0, 1]}).states_ == {NFC: ["hiver", NFC], "b": [0, 1]}


def test_unicode_forms_that_a_network_tells_apart_stay_apart():
    net = ll.BayesianNetwork(None, {"a": [NFD, NFC]}, {"a": [0.1, 0.9]})
    assert np.exp(net.log_probability({"a": [NFD, NFC]})) == pytest.approx([0.1, 0.9])


def test_an_array_needs_a_stated_order_of_variables():
    rows = np.array([[0, 5], [1, 6], [1, 7]])
    net = ll.BayesianNetwork({"c": [], "b": ["a"], "a": []}).fit(np.c_[[8, 9, 9], rows])
    assert net.states_ == {"c": [8, 9], "b": [0, 1], "a": [5, 6, 7]}
    net = ll.BayesianNetwork({"c": ["a"], "b": [], "a": []}).fit(np.c_[[8, 9, 9], rows])
    assert net.states_ == {"c": [8, 9], "b": [0, 1], "a": [5, 6, 7]}
    with pytest.raises(ValueError, match="does not say which is which"):
        ll.BayesianNetwork({"wet": ["rain"]}).fit(rows)


@pytest.mark.parametrize("kind", [ll.BayesianNetwork, ll.MarkovNetwork])
def test_measurements_are_refused_and_lookalikes_noticed(kind):
    heights = np.random.default_rng(0).normal(size=30)
    with pytest.raises(ValueError, match=r"30 different real numbers.*bins"):
        kind().fit({"height": heights})
    assert len(kind().fit(pd.DataFrame({"h": pd.Categorical(heights)})).states_["h"]) == 30
    with pytest.warns(ll.InputWarning, match="look the same"):
        kind().fit({"a": [1, "1", 2]})
