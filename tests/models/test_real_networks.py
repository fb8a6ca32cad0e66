"""Inference and learning on public networks and tables."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from loglin_core.formats import Lines
from tests.real_data import folder

BIF = ["asia", "alarm", "insurance", "hepar2"]
UAI = ["Promedus_24", "CSP_12", "Grids_12", "Segmentation_11", "DBN_11", "Grids_11"]


def bif(name):
    """Return a network, with its first three leaves observed in their first states."""
    net = ll.BayesianNetwork.from_bif(folder() / "bif" / f"{name}.bif.gz")
    leaves = set(net.variables_).difference(*net.parents_.values())
    return net, {v: net.states_[v][0] for v in sorted(leaves)[:3]}


def uai(name):
    paths = [folder() / "uai" / f"{name}.uai{end}.gz" for end in ("", ".evid", ".PR", ".MAR")]
    answers = [np.array(" ".join(Lines(path)).split()[1:], float) for path in paths[2:]]
    return ll.MarkovNetwork.from_uai(paths[0]), ll.formats.read_uai_evidence(paths[1]), *answers


def density(name, split):
    return np.loadtxt(folder() / "density" / f"{name}.{split}.data.gz", int, delimiter=",")


@pytest.mark.parametrize("name", UAI)
def test_real_data_exact_answers(name):
    net, evidence, log_z, marginals = uai(name)
    assert net.log_partition(evidence, "exact") / np.log(10) == pytest.approx(log_z[-1], 1e-5)
    found = [[len(p), *p] for p in net.marginals(evidence, method="exact").values()]
    assert_allclose(np.concatenate(found), marginals[1:], 0, 2e-6)


@pytest.mark.parametrize("name", BIF)
def test_real_data_gibbs(name):
    net, evidence = bif(name)
    found, exact = (net.marginals(evidence, method=method) for method in ("gibbs", "exact"))
    assert max(np.abs(found[v] - exact[v]).max() for v in exact) < 0.02


def test_real_data_density():
    train, test = density("nltcs", "train"), density("nltcs", "test")
    assert ll.BayesianNetwork().fit(train).score(test) == pytest.approx(-6.759, abs=1e-3)
    assert ll.BoltzmannMachine(l2=0).fit(train).score(test) == pytest.approx(-6.0284, abs=2e-4)


def test_real_data_a_markov_tree_reaches_the_counted_likelihood():
    train = density("nltcs", "train")
    counted = ll.BayesianNetwork(alpha=0).fit(train)
    edges = [(child, *parents) for child, parents in counted.parents_.items() if parents]
    trained = ll.MarkovNetwork(edges, l2=0).fit(train)
    assert trained.score(train) == pytest.approx(counted.score(train), abs=1e-5)


def test_real_data_a_whole_sentence_model_matches_its_means():
    def features(words):
        return {
            "length": len(words),
            "repeats": len(set(words)) < len(words),
            "short": len(words) < 6,
        }

    def values(sentences):
        return np.array([list(features(words).values()) for words in sentences], float)

    X = [line.split() for line in Lines(folder() / "ptb-lm" / "ptb.train.txt.gz")]
    base, means = ll.NGram(3).fit(X), values(X).mean(axis=0)
    for model, matches in ((base, False), (ll.JointMaxEnt(features, base=base).fit(X), True)):
        drawn = values(model.sample(20_000, 1))
        errors = np.abs(drawn.mean(axis=0) - means) / drawn.std(axis=0) * len(drawn) ** 0.5
        assert (errors < 5).tolist() == [matches] * 3
