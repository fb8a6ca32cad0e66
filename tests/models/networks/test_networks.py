import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from tests.helpers import objectives

BIF = """// rain and grass
network "the garden" { property author = nobody ; }
variable rain { type discrete [ 2 ] { yes, no }; }
variable grass {
  property position = (1, 2);
  type discrete[3] { "very wet" wet <1 };
}
probability ( rain ) { table 0.2, 0.8; }
probability ( grass | rain ) { /* by
  rows */
  (yes) 0.5, 0.4, 0.1;
  (no) 0.0, 0.1, 0.9;
}
"""
UAI = "MARKOV\n2\n2 3\n2\n1 0\n2 0 1\n\n2\n1 2\n\n6\n1 0 2\n3 1 1\n"


def burglary():
    return ll.BayesianNetwork(
        {"alarm": ["burglary", "quake"], "john": ["alarm"], "mary": ["alarm"]},
        dict.fromkeys(["burglary", "quake", "alarm", "john", "mary"], ("yes", "no")),
        {
            "burglary": [0.001, 0.999],
            "quake": [0.002, 0.998],
            "alarm": [[[0.95, 0.05], [0.94, 0.06]], [[0.29, 0.71], [0.001, 0.999]]],
            "john": {"yes": [0.9, 0.1], "no": [0.05, 0.95]},
            "mary": [[0.7, 0.3], [0.01, 0.99]],
        },
    )


def tree():
    random = np.random.default_rng(0)
    tables = {name: random.dirichlet([1] * 3, 3) * 0.3 + 0.7 * np.eye(3) for name in "bcd"}
    return ll.BayesianNetwork(
        {"b": ["a"], "c": ["b"], "d": ["b"]}, None, {"a": [0.2, 0.3, 0.5], **tables}
    )


def table(n=2000, hidden=0.0):
    frame = pd.DataFrame(tree().sample(n, random_state=0), columns=list("abcd"))
    return frame.mask(np.random.default_rng(1).random(frame.shape) < hidden)


@pytest.mark.parametrize("method", ["exact", "gibbs"])
def test_the_burglary(method):
    calls = {"john": "yes", "mary": "yes"}
    for net in (burglary(), burglary().to_loglinear()):
        found = net.marginals(calls, ["burglary"], method)
        assert found == {
            "burglary": pytest.approx([0.284172, 0.715828], abs=1e-6 + 5 * found.standard_error)
        }
        assert net.log_partition() == pytest.approx(0, abs=1e-15)
        assert net.best(calls) == {"burglary": "no", "quake": "no", "alarm": "yes", **calls}
        assert np.mean(net.sample(5000, calls, 0)[:, 0] == "yes") == pytest.approx(0.284, abs=0.025)
        assert net.log_probability([calls])[0] == pytest.approx(net.log_partition(calls))


def test_counting_finds_the_tree_and_a_markov_network_matches_it():
    net = ll.BayesianNetwork(alpha=0).fit(table())
    assert net.parents_ == tree().parents_
    assert net.counts_[("b", (0,)), 1] == ((table().a == 0) & (table().b == 1)).sum()
    assert_allclose(net.tables_["c"], tree().tables_["c"], 0, 0.06)
    edges = [("a", "b"), ("b", "c"), ("d", "b")]
    markov = ll.MarkovNetwork(edges, l2=0, tol=1e-10).fit(table())
    assert markov.score(table()) == pytest.approx(net.score(table()), abs=1e-7)
    assert_allclose(*markov.expectations(table()), 0, 0.02)


def test_em_with_hidden_cells_and_a_hidden_variable():
    net = ll.BayesianNetwork(alpha=0, tol=1e-9).fit(table(hidden=0.3))
    assert net.parents_ == tree().parents_
    assert net.objective_ == pytest.approx(-net.log_probability(table(hidden=0.3)).sum())
    latent = ll.BayesianNetwork(tree().parents, {"b": 3}, n_init=2).fit(table().drop(columns="b"))
    for each in (net, latent):
        assert (np.diff(objectives(each)) < 1e-9).all()
    assert latent.score(table()[["a", "c", "d"]]) > tree().score(table()[["a", "c", "d"]])


def test_a_markov_network_learns_a_hidden_variable():
    seen = table()[["a", "c", "d"]]
    net = ll.MarkovNetwork(((name, "b") for name in seen), {"b": 3})
    assert net.fit(seen).fit(seen).score(seen) > tree().score(seen) - 0.005


def test_pandas_dtypes_and_labels_are_respected(tmp_path):
    frame = pd.DataFrame(
        {"a": pd.array([1, None, 2], "Int64"), "b": pd.Categorical(list("lhl"), list("lmh"))}
    )
    assert ll.BayesianNetwork().fit(frame).states_ == {"a": [1, 2], "b": list("lmh")}
    ll.BayesianNetwork(states={"b": frame.b.unique()}).fit(dict(frame)).save(tmp_path / "net")
    assert ll.load(tmp_path / "net").states_["a"] == [1, 2]
    net = ll.BayesianNetwork(None, {"a": ["n", "y"]}, {"a": pd.Series({"y": 0.2, "n": 0.8})})
    assert net.marginals({"a": pd.NA})["a"] == pytest.approx([0.8, 0.2])


def test_imputing_keeps_the_form_of_the_table():
    net, rows = tree(), [[2, None, 2, np.nan], [0, 1, 1, 0]]
    filled = [[2, 2, 2, 2], [0, 1, 1, 0]]
    assert net.impute(rows) == net.impute(np.array(rows, float)).tolist() == filled
    assert net.impute([{"c": 2, "a": 2}]) == [dict.fromkeys("abcd", 2)]
    frame = pd.DataFrame(rows, [5, 7], list("abcd"))[list("dcba")]
    assert net.impute(frame).equals(pd.DataFrame(filled, [5, 7], list("abcd"))[list("dcba")])


@pytest.mark.parametrize("edges", ["all", [("a", "b", "c"), ("d", "b")]])
@pytest.mark.parametrize("method", ["exact", "pseudo"])
def test_gradients_agree_with_finite_differences(method, edges):
    objective = ll.MarkovNetwork(edges, method=method).objective(table(100, 0.2))
    w, v = np.random.default_rng(0).normal(size=(2, objective.n_weights))
    up, down = (objective.value_and_gradient(w + h * v)[0] for h in (1e-6, -1e-6))
    assert objective.value_and_gradient(w)[1] @ v == pytest.approx((up - down) / 2e-6, 1e-6)


def test_pseudo_likelihood_is_the_product_of_conditionals():
    net, rows = ll.MarkovNetwork(method="pseudo").fit(table(20)), table(20).to_dict("records")
    given = [net.marginals(row | {v: None})[v][row[v]] for row in rows for v in row]
    assert net.objective_ == pytest.approx(net.weights_ @ net.weights_ - np.log(given).sum())


@pytest.mark.parametrize("score", [0.5, 1e4, -np.inf])
def test_pseudo_likelihood_with_hidden_cells_and_extreme_scores(score):
    """The kernel subtracts the scores of each variable's commonest state, unless they are huge."""
    random, pairs = np.random.default_rng(0), [("a", "b"), ("b", "c"), ("c", "d"), ("a", "c")]
    factors = [(pair, random.normal(size=(3, 3))) for pair in pairs]
    factors[0][1][2, 0] = score
    net, frame = ll.MarkovNetwork(factors=factors, method="pseudo"), table(80, 0.15)
    frame, logs = frame[(frame.a != 2) | (frame.b != 0)], []
    for row in frame.to_dict("records"):
        for v in row:
            if not any(np.isnan(row[u]) for pair in pairs if v in pair for u in pair):
                states = [net.log_partition(row | {v: state}) for state in range(3)]
                logs.append(states[int(row[v])] - np.logaddexp.reduce(states))
    objective, w = net.objective(frame), net.weights_
    loss, gradient = objective.loss_and_gradient(w)
    assert loss == pytest.approx(-sum(logs), 1e-10)
    v = random.normal(size=len(w))
    up, down = (objective.loss_and_gradient(w + h * v)[0] for h in (1e-4, -1e-4))
    assert gradient @ v == pytest.approx((up - down) / 2e-4, 1e-5)


@pytest.mark.parametrize(
    ("method", "hidden"), [("pseudo", 0), ("pseudo", 0.1), ("pcd", 0), ("pcd", 0.3)]
)
def test_the_other_methods_come_near_the_exact_one(method, hidden):
    exact, other = (ll.MarkovNetwork(method=m).fit(table(hidden=hidden)) for m in ("auto", method))
    assert (exact.method_, other.method_) == ("exact", method)
    assert other.score(table()) == pytest.approx(exact.score(table()), abs=0.015)


@pytest.mark.parametrize("method", ["exact", "pseudo"])
def test_l1_selects_edges(method):
    chain = ll.MarkovNetwork.from_ising(np.zeros(5), 0.4 * (np.eye(5, k=1) + np.eye(5, k=-1)))
    net = ll.MarkovNetwork(method=method, l1=150, l2=0).fit(chain.sample(4000, random_state=0))
    assert net.edges_ == chain.edges_


def test_warm_start_keeps_zeros_and_matches_weights_by_name(write):
    markov = ll.BayesianNetwork.from_bif(write(BIF)).to_loglinear()
    assert markov.fit(markov.sample(50, random_state=0)).marginals({"rain": "no"})["grass"][0] == 0
    with pytest.raises(ValueError, match=r"item 1: .*impossible"):
        markov.fit([["no", "wet"], ["no", "very wet"]])
    net = ll.MarkovNetwork(warm_start=True).fit(table(50)[["b", "a"]].clip(0, 1))
    before = net.log_probability([{"a": 0, "b": 1}, {"a": 1, "b": 1}])
    with pytest.warns(ll.ConvergenceWarning):
        net.set_params(max_iter=0).fit(table(50))
    assert np.diff(net.log_probability([{"a": 0, "b": 1}, {"a": 1, "b": 1}])) == pytest.approx(
        np.diff(before)
    )


def test_an_ising_model():
    couplings = np.array([[0, 0.5, 0], [0.5, 0, -1], [0, -1, 0]])
    net, spins = (
        ll.MarkovNetwork.from_ising([0.1, 0, 0.3], couplings),
        np.array([*itertools.product((-1, 1), repeat=3)]),
    )
    scores = spins @ [0.1, 0, 0.3] + ((spins @ couplings) * spins).sum(axis=1) / 2
    assert_allclose(net.log_probability(spins) + net.log_partition(), scores, 0, 1e-14)
    assert set(net.gibbs(5, 50, random_state=0).ravel()) == {-1, 1}
    with pytest.raises(ValueError, match="symmetric"):
        ll.MarkovNetwork.from_ising(np.zeros(3), np.triu(couplings))


@pytest.mark.parametrize(
    "text",
    [
        BIF,
        "\ufeff" + BIF.replace("\n", "\r\n").replace("probability", "PROBABILITY"),
        BIF.replace("(no)", "default"),
        BIF.replace("(yes) 0.5, 0.4, 0.1;\n  (no) 0.0, 0.1, 0.9", "table .5 0 .4 .1 .1 .9"),
    ],
)
def test_bif_files(write, text, tmp_path):
    ll.BayesianNetwork.from_bif(write(text)).to_bif(tmp_path / "again.bif.gz")
    net = ll.BayesianNetwork.from_bif(tmp_path / "again.bif.gz")
    assert net.states_ == {"rain": ["yes", "no"], "grass": ["very wet", "wet", "<1"]}
    assert_allclose(net.tables_["grass"], [[0.5, 0.4, 0.1], [0, 0.1, 0.9]])


def test_uai_files(write, tmp_path):
    ll.MarkovNetwork.from_uai(write(UAI)).to_uai(tmp_path / "again")
    assert np.exp(
        ll.MarkovNetwork.from_uai(tmp_path / "again").log_partition({1: 0})
    ) == pytest.approx(7)
    for text in ("2 0 1 5 0", "1\n2 0 1 5 0\n"):
        assert ll.formats.read_uai_evidence(write(text)) == {0: 1, 5: 0}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BIF.replace("0.4", "0.3"), "line 11: the probabilities of 'grass' sum to 0.9"),
        (BIF.replace("(no)", "(maybe)"), "line 12: .*not states of"),
        (BIF.replace("(no)", "(yes)"), "line 12: .*twice"),
        (BIF.replace("| rain", "| snow"), "line 9: there is no variable 'snow'"),
        (BIF.replace("[3]", "[4]"), "line 6: .*4 different states"),
        (BIF[:-3], "line 12: the file ends"),
        (BIF.replace("rain ) { table 0.2, 0.8", "rain | grass ) { default 0.2, 0.8"), "cycle"),
        (UAI.replace("6", "5"), "line 11: .*6 numbers"),
        (UAI.replace("3 1 1", "3 -1 1"), "line 13: expected a number"),
        (UAI.replace("2 0 1", "2 0 2"), "line 6: expected a variable"),
        (UAI + "7", "line 14: found '7'"),
    ],
)
def test_bad_files_name_the_line(write, text, cause):
    with pytest.raises(ValueError, match=cause):
        (ll.MarkovNetwork.from_uai if "MARKOV" in text else ll.BayesianNetwork.from_bif)(
            write(text)
        )


def test_bad_input():
    with pytest.raises(
        ValueError, match="no variable 'jon'; the variables are 'burglary', 'quake'"
    ):
        burglary().marginals({"jon": "yes"})
    with pytest.raises(ValueError, match="no state True; its states are 'yes', 'no'"):
        burglary().marginals({"john": True})
    with pytest.raises(ValueError, match="cycle: 'a' -> 'b' -> 'a'"):
        ll.BayesianNetwork({"a": ["b"], "b": ["a"]}).fit(table(10))
    with pytest.raises(ValueError, match=r"of 'a' sum to 0\.9"):
        ll.BayesianNetwork(tables={"a": [0.5, 0.4]}).marginals()
    with pytest.raises(ValueError, match="'q' is never observed"):
        ll.BayesianNetwork({"a": ["q"]}).fit(table(10))
    with pytest.raises(ValueError, match="nothing to train on"):
        ll.MarkovNetwork().fit([])
