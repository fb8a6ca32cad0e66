import copy
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from hmmlearn.hmm import GaussianHMM
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

import loglin_core as ll
from benchmarks.measuring import THREADS, iteration_seconds, measured, running_on, timed
from tests.helpers import objectives
from tests.real_data import folder
from tests.series import random_model

JOBS = [(3, 1, "diagonal"), (8, 12, "diagonal"), (8, 12, "full")]
PEER_ITERATIONS = 4


def job(n, width, kind, n_sequences):
    """Return 200,000 rows from one random model, and a call that makes another to start from."""
    X = random_model(kind, n, width, seed=1).sample(n_sequences, 0, 200_000 // n_sequences)[0]
    return X, lambda: random_model(kind, n, width).set_params(max_iter=20, tol=0)


def peer_of(model):
    options = {"n_iter": PEER_ITERATIONS, "tol": -np.inf, "init_params": "", "covars_prior": 0}
    kind = model.covariance.removesuffix("onal")
    peer = GaussianHMM(model.n_hidden, kind, implementation="scaling", **options)
    peer.startprob_, peer.transmat_ = model.start_, model.transitions_
    peer.means_, peer.covars_ = model.means_, model.covariances_
    return peer


@pytest.mark.parametrize("n_sequences", [1000, 1])
@pytest.mark.parametrize(("n", "width", "kind"), JOBS)
def test_an_iteration(race, n, width, kind, n_sequences):
    X, make = job(n, width, kind, n_sequences)
    flat, peer = (np.concatenate(X), [len(x) for x in X]), peer_of(make())
    posteriors = peer.predict_proba(*flat)
    with threadpool_limits(1):
        run = measured(partial(peer.fit, *flat))

    def judge(ours):
        assert_allclose(-objectives(ours)[:PEER_ITERATIONS], peer.monitor_.history, 1e-8)

    assert_allclose(np.concatenate(make().predict_marginals(X)), posteriors, 0, 1e-8)
    same = copy.copy(make()).set_params(max_iter=PEER_ITERATIONS).fit(X)
    assert_allclose(same.means_, peer.means_, 0, 1e-8)
    shape = "1,000 sequences of 200" if n_sequences > 1 else "one of 200,000"
    race(
        f"An EM iteration, {n} states, D = {width}, {kind}, {shape}",
        ("hmmlearn", run._replace(seconds=run.seconds / PEER_ITERATIONS)),
        lambda: partial(make().fit, X),
        8 if n_sequences > 1 else None,
        judge,
        cores=1,
        rounds=1,
        part=lambda done: iteration_seconds(done.result),
    )


@pytest.mark.skipif(len(THREADS) < 2, reason="it needs two cores")
def test_one_series_on_two_cores(note):
    X, make = job(8, 12, "full", 1)
    seconds = []
    for n in THREADS:
        with running_on(n):
            seconds.append(iteration_seconds(make().fit(X)))
    gain = seconds[0] / seconds[1]
    note("What a second core gains on one series", f"{gain:.2f} times", gain, at_least=1.5)


@pytest.mark.parametrize(("n", "best", "most"), [(2, 16032.35, 0.1), (3, 16263.27, 2.5)])
def test_the_stock_index(note, n, best, most):
    prices = pd.read_csv(folder() / "series" / "sp500.csv.gz")["Adj Close"]
    returns, gaps, seconds = np.diff(np.log(prices)), [], []
    for seed in range(10):
        for scale in (1e-3, 1, 100):
            took, model = timed(
                partial(ll.GaussianHMM(n, random_state=seed).fit, [returns * scale])
            )
            gaps.append(best - model.log_probability([returns * scale])[0] - 5030 * np.log(scale))
            seconds.append(took)
    rows = returns[:, None]
    peers = [best - GaussianHMM(n, random_state=seed).fit(rows).score(rows) for seed in range(4)]
    text = f"{max(gaps):.3f} at most, {1000 * np.median(seconds):.0f} ms a fit; "
    text += f"hmmlearn {min(peers):.0f} to {max(peers):.0f}"
    note(f"S&P 500, {n} states: short of the best log-likelihood", text, max(gaps), most)


@cache
def vowels(part):
    table = pd.read_csv(folder() / "series" / f"vowels.{part}.csv.gz")
    utterances = [rows for _, rows in table.groupby("utterance")]
    speakers = np.array([rows["speaker"].iloc[0] for rows in utterances])
    return [rows.iloc[:, 2:].to_numpy() for rows in utterances], speakers


@pytest.mark.parametrize(("kind", "least"), [("diagonal", None), ("full", 0.978)])
def test_vowels(note, kind, least):
    (X, y), (tests, gold), scores = vowels("train"), vowels("test"), []
    speakers = np.unique(y)
    own = [[X[i] for i in np.flatnonzero(y == speaker)] for speaker in speakers]
    for seed in range(5):
        models = [ll.GaussianHMM(3, kind, random_state=seed).fit(each) for each in own]
        likeliest = np.argmax([model.log_probability(tests) for model in models], axis=0)
        scores.append((speakers[likeliest] == gold).mean())
    text = f"{min(scores):.4f} to {max(scores):.4f} over five seeds"
    note(f"Japanese vowels, {kind}: accuracy", text, min(scores), at_least=least)
