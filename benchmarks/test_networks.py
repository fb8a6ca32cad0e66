import gzip
import warnings
from functools import partial

import numpy as np
import pytest

import loglin_core as ll
from benchmarks import jobs
from benchmarks.measuring import measured, timed
from tests import real_data
from tests.models.networks.test_structure_search import family_score, random_network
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

    def judge(found):
        assert max(np.abs(found[v] - expected[v].toarray()).max() for v in found) < 1e-6

    run, job = measured(theirs, 201), f"Exact marginals of `{name}`"
    engine, expected = run.result
    race(job, ("pyAgrum", run), lambda: partial(net.marginals, evidence), 3, judge, 1, 1001)
    assert net.log_partition(evidence) == pytest.approx(
        np.log(engine.evidenceProbability()), abs=1e-5
    )


@pytest.mark.parametrize("name", ["alarm", "insurance", "hepar2"])
def test_structure_search(race, note, name, tmp_path):
    """pyAgrum gets the better score and the shorter time of two searches, without its reading."""
    gum, net = pytest.importorskip("pyagrum"), bif(name)[0]
    table = net.sample(20_000, random_state=0).to_pandas()
    numbers = table.apply(lambda column: column.cat.codes)
    numbers.to_csv(tmp_path / "rows.csv", index=False)
    rows, sizes, names = numbers.to_numpy(), [*map(len, net.states_.values())], net.variables_

    def bic(parents):
        graph = [[names.index(u) for u in parents[v]] for v in names]
        return sum(family_score(rows, sizes, v, graph[v]) for v in range(len(names)))

    def theirs(method):
        learner = gum.BNLearner(str(tmp_path / "rows.csv"))
        learner.setNumberOfThreads(1)
        learner.useScoreBIC(), learner.useNoPrior(), getattr(learner, method)()
        run = measured(learner.learnDAG)
        found = {v: [names[u] for u in run.result.parents(k)] for k, v in enumerate(names)}
        return run._replace(result=bic(found))

    runs = [theirs("useGreedyHillClimbing"), theirs("useLocalSearchWithTabuList")]
    peer, true = max(run.result for run in runs), bic(net.parents_)

    def judge(model):
        assert -model.objective_ == pytest.approx(bic(model.parents_), 1e-10)
        return f"BIC {peer:,.0f}; {-model.objective_:,.0f}"

    fastest, job = min(runs, key=lambda run: run.seconds), f"Structure search on `{name}`"
    fit = partial(ll.BayesianNetwork("search").fit, table)
    ours = -race(job, ("pyAgrum", fastest), lambda: fit, 1, judge, cores=1).result.objective_
    text = f"BIC {ours:,.0f}; the true graph has {true:,.0f}, and pyAgrum's {peer:,.0f}"
    note(job, text, ours, at_least=round(1.0005 * max(peer, true)))


def test_structure_search_over_500_variables(note):
    net = random_network(500, 0)
    table = net.sample(20_000, random_state=0).to_pandas()
    seconds, model = timed(partial(ll.BayesianNetwork("search").fit, table))
    true = net.structure_score(table)
    assert -model.objective_ >= 1.0005 * true
    text = f"{seconds:.1f} s; BIC {-model.objective_:,.0f}, and the true graph has {true:,.0f}"
    note("Structure search, 500 variables by 20,000 rows", text, seconds, at_most=60, unit="s")


def test_gibbs_on_alarm(race, tmp_path):
    (net, evidence), (gum, peer) = bif("alarm"), peer_network("alarm", tmp_path)
    sampler = gum.GibbsSampling(peer)
    sampler.setEvidence(evidence)
    sampler.setNbrDrawnVar(len(net.variables_) - len(evidence))
    sampler.setDrawnAtRandom(False)
    sampler.setBurnIn(0)
    for stop in (sampler.setEpsilon, sampler.setMinEpsilonRate):
        stop(1e-300)
    sampler.setMaxIter(10_000)
    run, exact = measured(sampler.makeInference), net.marginals(evidence)

    def judge(found):
        error = max(np.abs(found[v] - exact[v]).max() for v in exact)
        assert error < 0.02
        return f"marginals within {error:.3f}"

    race(
        "A Gibbs sweep of `alarm`",
        ("pyAgrum", run._replace(seconds=run.seconds / sampler.nbrIterations())),
        lambda: partial(net.marginals, evidence, None, "gibbs", 10**6, 0, False),
        200,
        judge,
        cores=1,
        part=lambda done: done.seconds / 10**6,  # our burn-in counts against us
    )


@pytest.mark.parametrize(("n_chains", "target"), [(32, 15), (1, 1.5)])
def test_ising(race, n_chains, target):
    samplers, dimod = pytest.importorskip("dwave.samplers"), pytest.importorskip("dimod")
    ends, n_sweeps = jobs.grid(), 2000
    model = dimod.BinaryQuadraticModel.from_numpy_vectors(
        np.zeros(10_000), (*ends, np.full(20_000, -0.4)), 0, "SPIN"
    )
    options = {
        "beta_schedule_type": "custom",
        "beta_schedule": np.ones(n_sweeps),
        "proposal_acceptance_criteria": "Gibbs",
    }
    run = measured(
        partial(samplers.SimulatedAnnealingSampler().sample, model, num_reads=n_chains, **options)
    )

    def judge(states):
        theirs, ours = (
            (s[:, ends[0]] * s[:, ends[1]]).mean() for s in (run.result.record.sample, states)
        )
        assert ours == pytest.approx(0.5530, abs=0.04 / n_chains**0.5)
        return f"neighbours' product {theirs:.3f}; {ours:.3f}"

    job = f"Ising grid, {n_chains} chain{'s' * (n_chains > 1)}"
    call = partial(jobs.ising().gibbs, n_sweeps, n_chains, None, 0)
    race(job, ("dwave-samplers", run), lambda: call, target, judge, cores=1, rounds=5)


def at_the_default_effort(name):
    """Return the largest error of a Gibbs marginal, its seconds, and the error of log Z."""
    net, evidence = (bif if name in BIF else uai)(name)[:2]
    exact, log_z = net.marginals(evidence), net.log_partition(evidence)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        seconds, found = timed(partial(net.marginals, evidence, method="gibbs"))
    error = max(np.abs(found[v] - exact[v]).max() for v in exact)
    assert error < (0.02 if name in BIF else 0.05) or (caught and name in UAI), name
    return error, seconds, abs(net.log_partition(evidence, "ais") / log_z - 1)


@pytest.mark.parametrize(("kind", "names"), [("bif", BIF), ("uai", UAI)], ids=["bif", "uai"])
def test_quality_at_the_default_effort(note, kind, names):
    error, seconds, log_z = np.max(list(map(at_the_default_effort, names)), axis=0)
    note(
        f"Sampling the `{kind}` networks at the default effort",
        f"Gibbs marginals within {error:.4f}, in at most {seconds:.1f} s; "
        f"annealed log Z within {log_z:.2%}",
    )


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
def test_quality_of_densities(note, name, model, least):
    seconds, _ = timed(partial(model.fit, density(name, "train")))
    score, error = model.score(density(name, "test")), model.log_partition().standard_error
    text = f"{score:.4f} ± {error:.3f} after {seconds:.1f} s"
    note(f"`{model}` on `{name}`", text, score, at_least=least)
