"""Soft evidence and interventions against the joint table, and results that show their names."""

import copy
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import loglin_core as ll

STATES = {"genes": ["a", "b"], "smoke": ["no", "yes"], "ill": [0, 1, 2]}
TABLES = {
    "genes": np.array([0.7, 0.3]),
    "smoke": np.array([[0.8, 0.2], [0.3, 0.7]]),
    "ill": np.random.default_rng(0).dirichlet(np.ones(3), (2, 2)),
}
NET = ll.BayesianNetwork({"smoke": ["genes"], "ill": ["genes", "smoke"]}, STATES, TABLES)
JOINT = np.einsum("g,gs,gsi->gsi", *TABLES.values())


def assert_marginals(found, joint, atol=1e-12):
    for name, axis in zip(STATES, "gsi", strict=True):
        assert_allclose(found[name], np.einsum(f"gsi->{axis}", joint) / joint.sum(), 0, atol)


@pytest.mark.parametrize("net", [NET, NET.to_loglinear()], ids=["bayesian", "markov"])
def test_soft_evidence_multiplies_the_joint_table(net):
    soft, joint = {"smoke": [0.33, 0.67], "ill": {2: 5, 0: 0, 1: 1}}, JOINT * [0, 1, 5]
    joint *= [[0.33], [0.67]]
    assert_marginals(net.marginals(likelihoods=soft), joint)
    assert_marginals(net.marginals(method="gibbs", likelihoods=soft), joint, 0.02)
    assert_marginals(net.marginals({"genes": "b"}, likelihoods=soft), joint * [[[0]], [[1]]])
    assert net.log_partition(likelihoods=soft) == pytest.approx(np.log(joint.sum()))
    best = np.unravel_index(joint.argmax(), joint.shape)
    expected = {name: STATES[name][k] for name, k in zip(STATES, best, strict=True)}
    assert net.best(likelihoods=soft) == expected
    for rows in (net.sample(4000, None, 0, soft), net.gibbs(20, 4000, None, 0, soft)):
        shares = {v: [np.mean(rows[:, k] == s) for s in STATES[v]] for k, v in enumerate(STATES)}
        assert_marginals(shares, joint, 0.03)
    assert_marginals(net.marginals(), JOINT)
    assert net.log_partition() == pytest.approx(0)


def test_a_series_of_likelihoods_goes_by_its_index():
    pandas = pytest.importorskip("pandas")
    for series in (pandas.Series({"yes": 3, "no": 1}), pandas.Series([1, 3])):
        assert_marginals(NET.marginals(likelihoods={"smoke": series}), JOINT * [[1], [3]])


def test_bad_likelihoods():
    for soft, message in [
        ({"smoke": [1, 2, 3]}, "for each of its states, 'no', 'yes'"),
        ({"smoke": [1, -1]}, "not negative"),
        ({"smoke": [1, np.nan]}, "finite"),
        ({"smoke": [0, 0]}, "all 0"),
        ({"smoke": {"yes": 1}}, "name each of its states once"),
        ({"smoking": [1, 1]}, "no variable 'smoking'"),
        ([0.3, 0.7], "likelihoods must be a dict"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            NET.marginals(likelihoods=soft)
    assert NET.log_partition({"smoke": "no"}, likelihoods={"smoke": [0, 1]}) == -np.inf


def test_an_intervention_is_the_truncated_product(tmp_path):
    NET.intervene({"smoke": "yes"}).save(tmp_path / "net")
    after = ll.load(tmp_path / "net")
    joint = np.einsum("g,s,gsi->gsi", TABLES["genes"], [0, 1], TABLES["ill"])
    assert_marginals(after.marginals(), joint)
    assert_marginals(after.marginals({"ill": 2}), joint * [0, 0, 1])
    assert after.parents_ == {"genes": [], "smoke": [], "ill": ["genes", "smoke"]}
    assert set(after.sample(20)[:, 1]) == {"yes"}
    assert_marginals(NET.marginals(), JOINT)
    with pytest.raises(ValueError, match="has no state 'never'"):
        NET.intervene({"smoke": "never"})


def test_results_print_their_names():
    found = NET.marginals({"genes": "a"}, ["smoke", "genes"])
    assert str(found) == "Marginals (exact)\nsmoke  no: 0.8  yes: 0.2\ngenes  a: 1  b: 0"
    assert "(gibbs, standard error" in repr(NET.marginals(method="gibbs", n_samples=10**4))
    rows = NET.sample(11, {"genes": "b", "smoke": "no", "ill": 2})
    assert str(rows[:1]) == "genes  smoke  ill\nb      no     2\n[1 sample of 3 variables]"
    assert repr(rows).endswith("2\n...\n[11 samples of 3 variables]")
    odd = ll.BayesianNetwork(states={"a\nb": ["\x1b[0m"]}, tables={"a\nb": [1]})
    assert "a\\nb  \\x1b[0m: 1" in repr(odd.marginals()) and "\x1b" not in repr(odd.sample(1))
    for result in (found, rows):
        for other in (pickle.loads(pickle.dumps(result)), copy.deepcopy(result), copy.copy(result)):
            assert repr(other) == repr(result)


def test_samples_keep_their_names_only_while_they_are_true():
    rows = ll.MarkovNetwork(factors=[(("a", "b"), np.eye(2))]).sample(2, random_state=0)
    plain = np.asarray(rows)
    assert all("a  b" in repr(kept) for kept in (rows.copy(), rows[[1, 0]], rows[rows[:, 0] >= 0]))
    for change in (
        *(lambda x: x.T, lambda x: x[:, ::-1], lambda x: x[0], lambda x: 1 - x, lambda x: x.mean()),
        *(lambda x: x.sum(axis=0), lambda x: np.roll(x, 1, 1), lambda x: x[x >= 0], np.unique),
    ):
        assert repr(change(rows)) == repr(change(plain))
    with pytest.raises(ValueError, match="lost its variables' names"):
        rows.T.to_pandas()


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_frames(library):
    pytest.importorskip(library)
    rows, found = NET.sample(50, {"genes": "b"}, 0), NET.marginals()
    table, long = (getattr(result, f"to_{library}")() for result in (rows, found))
    assert list(table.columns) == list(STATES)
    assert_array_equal(NET.log_probability(table), NET.log_probability(rows))
    assert ll.BayesianNetwork().fit(table).states_["genes"] == ["a", "b"]
    assert list(long["variable"]) == ["genes"] * 2 + ["smoke"] * 2 + ["ill"] * 3
    assert list(map(str, long["state"])) == ["a", "b", "no", "yes", "0", "1", "2"]
    assert_array_equal(long["probability"], np.concatenate(list(found.values())))


def test_the_command(run):
    NET.save("net")
    flags = "--do", "smoke=yes", "--likelihood", "ILL=0,1,5"
    found = json.loads(run("query", "net", *flags, "--json"))["marginals"]
    joint = np.einsum("g,s,gsi->gsi", TABLES["genes"], [0, 1], TABLES["ill"]) * [0, 1, 5]
    assert_marginals({name: list(found[name].values()) for name in found}, joint)
    assert {line[2:] for line in run("sample", "net", *flags).split()[1:]} <= {"yes,1", "yes,2"}
    assert "a number for each state" in run("query", "net", "--likelihood", "ill=high", status=2)
    NET.to_loglinear().save("markov")
    assert "--do is for Bayesian" in run("query", "markov", *flags, status=2)


def test_the_picture():
    pytest.importorskip("matplotlib")
    from matplotlib.figure import Figure

    from loglin_core.integrations import plot

    for net in (NET, NET.to_loglinear()):
        ax = plot.network(net, Figure().subplots())
        places = {text.get_text(): text.get_position() for text in ax.texts}
        assert list(places) == list(STATES) and len(set(places.values())) == len(ax.patches) == 3
        assert net is not NET or places["genes"][1] < places["smoke"][1] < places["ill"][1]
    ax = plot.network(ll.BayesianNetwork(tables={r"$\x$": [1]}), Figure().subplots())
    ax.figure.draw_without_rendering()
    with pytest.raises(TypeError, match=r"network draws .* found CRF"):
        plot.network(ll.CRF())
