import gzip
import warnings
from functools import partial

import numpy as np
import pytest
from scipy.sparse import coo_array

import loglin_core as ll
from benchmarks import jobs
from tests import real_data
from tests.models.test_real_networks import BIF, UAI, bif, density, uai


def peer_network(name, tmp_path):
    gum = pytest.importorskip("pyagrum")
    with gzip.open(real_data.folder() / "bif" / f"{name}.bif.gz") as file:
        (tmp_path / "net.bif").write_bytes(file.read())
    return gum, gum.loadBN(str(tmp_path / "net.bif"))


@pytest.mark.parametrize("name", BIF)
def test_exact_marginals(race, name, tmp_path):
    (net, evidence), (gum, peer) = bif(name), peer_network(name, tmp_path)

    def theirs():
        engine = gum.LazyPropagation(peer)
        engine.setEvidence(evidence)
        engine.makeInference()
        return engine, {v: engine.posterior(v) for v in net.variables_}

    seconds, (engine, expected) = jobs.timed(theirs, 201)
    found = race(f"marginals of {name}", seconds, partial(net.marginals, evidence), 3, 1001)
    assert max(np.abs(found[v] - expected[v].toarray()).max() for v in found) < 1e-6
    assert net.log_partition(evidence) == pytest.approx(
        np.log(engine.evidenceProbability()), abs=1e-5
    )


def test_gibbs_on_alarm(note, tmp_path):
    (net, evidence), (gum, peer) = bif("alarm"), peer_network("alarm", tmp_path)
    sampler = gum.GibbsSampling(peer)
    sampler.setEvidence(evidence)
    sampler.setNbrDrawnVar(len(net.variables_) - len(evidence))
    sampler.setDrawnAtRandom(False)
    sampler.setBurnIn(0)
    for stop in (sampler.setEpsilon, sampler.setMinEpsilonRate):
        stop(1e-300)
    sampler.setMaxIter(10_000)
    theirs = jobs.timed(sampler.makeInference)[0] / sampler.nbrIterations()
    run = partial(net.set_params(n_threads=1).marginals, evidence, None, "gibbs", 10**6, 0, False)
    note(
        "a Gibbs sweep of alarm, burn-in aside",
        jobs.ratio(theirs, jobs.timed(run, 5)[0] / 10**6, 200),
    )


@pytest.mark.parametrize(("n_chains", "target"), [(32, 15), (1, 1.5)])
def test_ising(race, note, n_chains, target):
    samplers, dimod = pytest.importorskip("dwave.samplers"), pytest.importorskip("dimod")
    site, n_sweeps = np.arange(10_000), 2000
    ends = np.tile(site, 2), np.append((site + 100) % 10_000, site // 100 * 100 + (site + 1) % 100)
    model = dimod.BinaryQuadraticModel.from_numpy_vectors(
        np.zeros(10_000), (*ends, np.full(20_000, -0.4)), 0, "SPIN"
    )
    options = {
        "beta_schedule_type": "custom",
        "beta_schedule": np.ones(n_sweeps),
        "proposal_acceptance_criteria": "Gibbs",
    }
    seconds, theirs = jobs.timed(
        partial(samplers.SimulatedAnnealingSampler().sample, model, num_reads=n_chains, **options)
    )
    couplings = coo_array((np.full(20_000, 0.4), ends))
    net = ll.MarkovNetwork.from_ising(np.zeros(10_000), couplings + couplings.T).set_params(
        n_threads=1
    )
    ours = race(
        f"Ising, {n_chains} chain(s)",
        seconds,
        partial(net.gibbs, n_sweeps, n_chains, None, 0),
        target,
        7,
    )
    products = [(s[:, ends[0]] * s[:, ends[1]]).mean() for s in (ours, theirs.record.sample)]
    note("mean product of neighbours", f"{products[0]:.4f}; the peer's is {products[1]:.4f}")
    assert products[0] == pytest.approx(0.5530, abs=0.04 / n_chains**0.5)


@pytest.mark.parametrize("name", BIF + UAI)
def test_default_effort(note, name):
    net, evidence = (bif if name in BIF else uai)(name)[:2]
    exact, log_z = net.marginals(evidence), net.log_partition(evidence)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        seconds, found = jobs.timed(partial(net.marginals, evidence, method="gibbs"))
    error, estimate = (
        max(np.abs(found[v] - exact[v]).max() for v in exact),
        net.log_partition(evidence, "ais"),
    )
    note(
        name,
        f"{found.method} is off by {error:.4f} in {seconds:.1f} s, {len(caught)} warnings; "
        f"AIS by {abs(estimate / log_z - 1):.3%}",
    )
    assert error < (0.02 if name in BIF else 0.05) or (caught and name in UAI)


@pytest.mark.parametrize(
    ("name", "model", "least"),
    [
        ("nltcs", ll.BayesianNetwork(), -6.76),
        ("nltcs", ll.BoltzmannMachine(l2=0), -6.029),
        ("nltcs", ll.BoltzmannMachine(), -6.029),
        ("nltcs", ll.BoltzmannMachine(method="pcd"), -6.05),
        ("nltcs", ll.MarkovNetwork(), -6.029),
        ("nltcs", ll.RBM(20), -6.05),
        ("plants", ll.MarkovNetwork(), -14.524),
        ("plants", ll.SigmoidBeliefNet(), -14.524),
        ("baudio", ll.MarkovNetwork(), -42.375),
        ("baudio", ll.SigmoidBeliefNet(), -42.375),
    ],
    ids=str,
)
def test_density(note, name, model, least):
    seconds, _ = jobs.timed(partial(model.fit, density(name, "train")))
    score, error = model.score(density(name, "test")), model.log_partition().standard_error
    note(f"{name}, {model}", f"{score:.4f} ± {error:.3f} after {seconds:.1f} s")
    assert score >= least
