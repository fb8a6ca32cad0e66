from functools import partial

import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM
from threadpoolctl import threadpool_limits

import loglin_core as ll
from benchmarks import jobs
from tests.helpers import objectives


@pytest.mark.parametrize("n", [17, 45])
def test_baum_welch_and_viterbi(race, note, n):
    numbers = {}
    X = [[numbers.setdefault(word, len(numbers)) for word in x] for x in jobs.english()[0]]
    flat, lengths = np.concatenate(X)[:, None], [len(x) for x in X]
    random = np.random.default_rng(0)
    tables = [
        random.dirichlet(np.ones(size), rows)
        for size, rows in ((n, None), (n, n), (len(numbers), n))
    ]
    peer = CategoricalHMM(n, n_iter=1, init_params="", implementation="scaling")
    peer.startprob_, peer.transmat_, peer.emissionprob_ = tables
    ours = ll.HMM.from_tables(*tables).set_params(warm_start=True, max_iter=1, n_threads=1)
    rounds = []
    with threadpool_limits(1):
        for _ in range(6):  # in turns, so that both sides meet the same load
            theirs, _ = jobs.timed(partial(peer.fit, flat, lengths))
            apart = ll.HMM.from_tables(*tables).set_params(warm_start=True, max_iter=6, n_threads=1)
            rounds.append((theirs, jobs.iteration_seconds(apart.fit(X))))
            assert -objectives(ours.fit(X))[0] == pytest.approx(peer.monitor_.history[-1], 1e-8)
        note(f"Baum-Welch, {n} states", jobs.ratio(*np.median(rounds, axis=0), 20))
        seconds, path = jobs.timed(partial(peer.predict, flat, lengths), 5)
        best = race(f"Viterbi, {n} states", seconds, partial(ours.predict, X), 8, 11)
    assert (np.concatenate(best) == path).mean() > 0.9999


def test_counted_tagger(note):
    accuracy = ll.HMM().fit(*jobs.english()).score(*jobs.english("test"))
    note("HMM, English UPOS", f"{accuracy:.4f}")
    assert accuracy >= 0.92


@pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")
def test_without_labels(note):
    X, y = jobs.english()
    means = []
    for kind in (ll.HMM, ll.FeatureHMM):
        runs = [jobs.timed(partial(kind(17, random_state=seed).fit, X)) for seed in range(5)]
        scores = [ll.metrics.many_to_one(y, model.predict(X)) for _, model in runs]
        means.append(np.mean(scores))
        seconds = np.mean([each for each, _ in runs])
        note(
            f"{kind.__name__}(17), many-to-one",
            f"{means[-1]:.4f} of {np.round(scores, 3)}, {seconds:.0f} s each",
        )
    assert means[1] >= means[0] + 0.08
