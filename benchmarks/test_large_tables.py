"""Jobs whose tables are large beside their data: many classes, long pairs and many states."""

from functools import partial

import numpy as np
import scipy.sparse

import loglin_core as ll
from benchmarks.jobs import hansards
from benchmarks.measuring import measured, running_on, timed
from benchmarks.results import duration

N_CLASSES, N_ATTRIBUTES = 10_000, 20_000


def labelled_rows(n, seed):
    """Return rows with three of their class's five attributes, and three of any class's."""
    typical = np.random.default_rng(0).integers(N_ATTRIBUTES, size=(N_CLASSES, 5))
    random, y = np.random.default_rng(seed), np.arange(n) % N_CLASSES
    telling = random.permuted(typical[y], axis=1)[:, :3]
    ids = np.hstack([telling, random.integers(N_ATTRIBUTES, size=(n, 3))]).ravel()
    parts = np.ones(len(ids)), ids, np.arange(0, len(ids) + 1, 6)
    return scipy.sparse.csr_array(parts, (n, N_ATTRIBUTES)), y


def test_many_classes(note):
    (X, y), (X_test, y_test) = labelled_rows(20_000, 1), labelled_rows(200_000, 2)
    fit = measured(partial(ll.MaxEnt().fit, X, y))
    predict = measured(partial(fit.result.predict, X_test))
    assert fit.result.converged_
    assert (predict.result == y_test).mean() > 0.5
    for job, run, held in (
        ("`MaxEnt()`, 10,000 classes, 20,000 rows and attributes", fit, 0),
        ("Its `predict` on 200,000 rows, with the model", predict, fit.result.weights_.nbytes),
    ):
        peak = run.megabytes + held / 1e6
        note(job, f"{peak:,.0f} MB, {duration(run.seconds)}", peak, at_most=4000, unit="MB")


def test_long_pairs(cliff):
    """The long pairs are the short ones, joined by tens."""
    pairs = ([line.split() for line in pair] for pair in zip(*hansards(), strict=True))
    short = [pair for pair in pairs if all(20 <= len(side) <= 30 for side in pair)][:2000]
    sides = list(zip(*short, strict=True))
    joined = [
        [[word for words in side[k : k + 10] for word in words] for k in range(0, len(side), 10)]
        for side in sides
    ]
    with running_on(1):
        seconds = [timed(partial(ll.Aligner().fit, *text), 3)[0] for text in (joined, sides)]
    cliff("`Aligner()` on pairs of 250 words against 25, the same words in all", *seconds, 15)


def chain_of_variables(n_states):
    """Return 20,000 rows of ten variables, each of which copies the one before half of the time."""
    random = np.random.default_rng(0)
    rows = random.integers(n_states, size=(20_000, 10))
    for v in range(1, 10):
        rows[:, v] = np.where(random.random(len(rows)) < 0.5, rows[:, v - 1], rows[:, v])
    return rows


def test_many_states(cliff):
    with running_on(1):
        many, few = (
            measured(lambda rows=rows: ll.BayesianNetwork().fit(rows), 5)
            for rows in map(chain_of_variables, (900, 100))
        )
    for run in (many, few):
        assert run.result.parents_ == {v: [v - 1][:v] for v in range(10)}
    job = "A Chow-Liu tree of ten variables, with 900 states against 100"
    cliff(job, many.seconds, few.seconds, 10, f"{many.megabytes:.0f} MB")
