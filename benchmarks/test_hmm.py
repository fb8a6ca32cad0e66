from functools import partial

import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

import loglin_core as ll
from benchmarks import jobs
from benchmarks.measuring import iteration_seconds, measured, timed
from tests.helpers import objectives


def start(n):
    """Return the sentences as numbers, random tables, and hmmlearn's model with its arguments."""
    numbers = {}
    X = [[numbers.setdefault(word, len(numbers)) for word in x] for x in jobs.english()[0]]
    random = np.random.default_rng(0)
    tables = [
        random.dirichlet(np.ones(size), rows)
        for size, rows in ((n, None), (n, n), (len(numbers), n))
    ]
    peer = CategoricalHMM(n, n_iter=6, tol=0, init_params="", implementation="scaling")
    peer.startprob_, peer.transmat_, peer.emissionprob_ = tables
    return X, tables, peer, (np.concatenate(X)[:, None], [len(x) for x in X])


@pytest.mark.parametrize("n", [17, 45])
def test_baum_welch(race, n):
    X, tables, peer, flat = start(n)
    with threadpool_limits(1):
        run = measured(partial(peer.fit, *flat))

    race(
        f"A Baum-Welch iteration, {n} states",
        ("hmmlearn", run._replace(seconds=run.seconds / 6)),
        lambda: partial(
            ll.HMM.from_tables(*tables).set_params(warm_start=True, max_iter=15, tol=0).fit, X
        ),
        25,
        lambda ours: assert_allclose(-objectives(ours)[:6], peer.monitor_.history, 1e-8),
        cores=1,
        rounds=1,
        part=lambda done: iteration_seconds(done.result),
    )


@pytest.mark.parametrize("n", [17, 45])
def test_viterbi(race, n):
    X, tables, peer, flat = start(n)
    run = measured(partial(peer.predict, *flat), 5)

    def judge(best):
        assert (np.concatenate(best) == run.result).mean() > 0.9999

    def prepare():
        return partial(ll.HMM.from_tables(*tables).predict, X)

    race(f"Viterbi, {n} states", ("hmmlearn", run), prepare, 8, judge, cores=1, rounds=11)


def test_quality_by_counting(note):
    accuracy = ll.HMM().fit(*jobs.english()).score(*jobs.english("test"))
    note("HMM, English UPOS", f"{accuracy:.4f}")
    assert accuracy >= 0.92


@pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")
def test_quality_without_labels(note):
    X, y = jobs.english()
    means = []
    for kind in (ll.HMM, ll.FeatureHMM):
        runs = [timed(partial(kind(17, random_state=seed).fit, X)) for seed in range(5)]
        scores = [ll.metrics.many_to_one(y, model.predict(X)) for _, model in runs]
        means.append(np.mean(scores))
        seconds = np.mean([took for took, _ in runs])
        note(
            f"{kind.__name__}(17), many-to-one",
            f"{means[-1]:.4f} of {np.round(scores, 3)}, {seconds:.0f} s each",
        )
    gain = means[1] - means[0]
    note("What the features gain", f"{gain:.4f}", gain, at_least=0.08)
