"""Wide data in tight clusters, which Gibbs chains cannot move between."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import gammaln, logsumexp

import loglin_core as ll
from loglin_core.structures import factors

ON_OFF = np.array([[1] * 40, [0] * 40]), [0.1, 0.9]
SCATTERED = np.random.default_rng(0).integers(2, size=(4, 48)), [0.05, 0.15, 0.3, 0.5]
THREE_STATES = np.repeat([[0], [1], [2]], 24, axis=1), [0.1, 0.3, 0.6]


def clustered(centres, shares, seed=0):
    random, n_states = np.random.default_rng(seed), centres.max() + 1
    X = centres[random.choice(len(centres), 1000, p=shares)]
    return (X + (random.random(X.shape) < 0.03) * random.integers(1, n_states, X.shape)) % n_states


def shares_of(X, centres):
    """Return the share of the rows near each centre, and of those near none."""
    distances = (X[:, None] != centres).mean(axis=2)
    nearest = np.where(distances.min(axis=1) <= 0.25, distances.argmin(axis=1), len(centres))
    return np.bincount(nearest, minlength=len(centres) + 1) / len(X)


@pytest.mark.parametrize(
    ("model", "clusters"),
    [
        (ll.BoltzmannMachine(), ON_OFF),
        (ll.BoltzmannMachine(random_state=1), SCATTERED),
        (ll.MarkovNetwork(), ON_OFF),
        (ll.MarkovNetwork(random_state=2), THREE_STATES),
        (ll.RBM(), ON_OFF),
        (ll.RBM(32, max_iter=10), SCATTERED),
    ],
    ids=lambda value: str(value) if hasattr(value, "fit") else "",
)
def test_samples_have_the_shares_of_the_clusters(model, clusters):
    X = clustered(*clusters)
    samples = model.fit(X).sample(5000, random_state=0)
    assert_allclose(shares_of(samples, clusters[0]), shares_of(X, clusters[0]), 0, 0.03)


def test_a_saved_network_knows_its_clusters(tmp_path):
    X = clustered(*ON_OFF, seed=1)
    ll.MarkovNetwork().fit(X).save(tmp_path / "net")
    net = ll.load(tmp_path / "net")
    assert net.converged_ is None  # the weights are not the optimum of the pseudo-likelihood
    assert net.marginals()[0][1] == pytest.approx(X[:, 0].mean(), abs=0.03)
    assert net.marginals({1: 1})[0][1] == pytest.approx(X[X[:, 1] == 1, 0].mean(), abs=0.07)
    assert np.exp(net.log_probability([{0: 1}])) == pytest.approx(X[:, 0].mean(), abs=0.03)


def test_weighed_modes_agree_with_a_closed_form():
    """With equal couplings, the score depends only on how many units are on."""
    n, coupling = 60, 0.12
    bias, on = -coupling * (n - 1) / 2 - 0.01, np.arange(n + 1)
    model = ll.BoltzmannMachine().fit(clustered(np.array([[1] * n, [0] * n]), [0.5, 0.5]))
    model.weights_ = np.append(np.full(n, bias), np.full(n * (n - 1) // 2, coupling))
    ways = gammaln(n + 1) - gammaln(on + 1) - gammaln(n - on + 1)
    scores = ways + bias * on + coupling * on * (on - 1) / 2
    log_z = model.log_partition()
    assert log_z.standard_error < 0.01
    assert log_z == pytest.approx(logsumexp(scores), abs=4 * log_z.standard_error)
    share = np.exp(logsumexp(scores[n // 2 :]) - logsumexp(scores))
    assert np.mean(model.sample(5000, 0).mean(axis=1) > 0.5) == pytest.approx(share, abs=0.02)


def test_weighed_modes_agree_with_the_junction_tree(monkeypatch):
    centres = np.repeat([[0], [1], [2]], 8, axis=1)
    net = ll.MarkovNetwork(method="pcd", max_iter=4).fit(clustered(centres, [0.3, 0.3, 0.4]))
    assert net.state_.factors.modes is not None
    for evidence in ({}, {0: 2, 5: 1}):
        exact, log_z = net.marginals(evidence), net.log_partition(evidence, "exact")
        with monkeypatch.context() as patch:
            patch.setattr(factors, "BUDGET", 10)
            found, estimate = net.marginals(evidence), net.log_partition(evidence, n_samples=128)
        assert (found.method, estimate.method) == ("ais", "ais")
        assert_allclose(list(found.values()), list(exact.values()), 0, 5 * found.standard_error)
        assert estimate == pytest.approx(log_z, abs=4 * estimate.standard_error)


def test_data_without_clusters_keeps_the_optimum_of_the_pseudo_likelihood():
    X = np.random.default_rng(0).random((1000, 30)) < 0.3
    auto, plain = (ll.BoltzmannMachine(method=method).fit(X) for method in ("auto", "pseudo"))
    assert auto.converged_
    assert auto.weights_.tolist() == plain.weights_.tolist()
