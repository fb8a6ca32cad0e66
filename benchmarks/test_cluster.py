"""Two Dask workers against two threads and against one worker, and the cost of the messages."""

import os
import signal
import statistics
import time

import dask
import distributed
import numpy as np
import psutil
import pytest

import loglin_core as ll
from benchmarks import jobs, test_chain_cliffs
from benchmarks.measuring import iteration_seconds, running_on, timed
from benchmarks.results import duration
from tests.helpers import CRFSUITE_MODEL
from tests.real_data import folder

COPIES, KILL_AT = 10, 8


def workers(n):
    return distributed.Client(
        n_workers=n, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=60
    )


def read(path):
    return list(zip(*ll.formats.read_conll(path), strict=True))


def copies(n):
    path = folder() / "conll2000" / "train.txt.gz"
    return [dask.delayed(read, pure=False)(path) for _ in range(n)]


def crf(**parameters):
    return ll.CRF("chunking", **CRFSUITE_MODEL, **parameters)


def test_two_workers_against_two_threads(cliff):
    """Both start with the tokens in memory, and the cluster is running."""
    threads = test_chain_cliffs.ten_copies()
    with running_on(2), workers(2) as client:
        distributed.wait(shards := client.persist(copies(COPIES)))
        seconds, model = timed(lambda: crf().fit(shards))
    assert model.converged_
    assert model.objective_ == pytest.approx(threads.result.objective_, 2e-5)
    steps = f"{model.n_iter_} iterations against {threads.result.n_iter_}"
    job = "Ten copies of chunking, two workers against two threads"
    cliff(job, seconds, threads.seconds, 1.5, steps)


def test_two_workers_against_one(note):
    runs, before = {}, psutil.Process().memory_info().rss
    for n in (1, 2):
        with workers(n):
            runs[n] = timed(lambda: crf().fit(copies(COPIES)))
    grown = (psutil.Process().memory_info().rss - before) / 1e6
    (one, _), (two, _) = runs.values()
    steps = [iteration_seconds(model) for _, model in runs.values()]
    note(
        "Ten copies of chunking, two workers against one",
        f"{one / two:.2f} times as fast: {duration(two)} against {duration(one)}; "
        f"{steps[0] / steps[1]:.2f} for an iteration; the client grows by {grown:.0f} MB",
        one / two,
        at_least=1.6,
    )
    alone = crf(tol=1e-6).fit(*jobs.chunking(), sample_weight=COPIES).objective_
    assert [model.objective_ for _, model in runs.values()] == pytest.approx([alone] * 2, rel=1e-5)


def test_a_worker_is_killed_midway(note):
    with workers(2) as client:
        victim, seen = min(client.run(os.getpid).values()), []

        def kill(record):
            seen.append(record)
            if len(seen) == KILL_AT:
                os.kill(victim, signal.SIGKILL)

        model = crf().fit(copies(2), callback=kill)
    pause = np.diff([record["seconds"] for record in seen]).max()
    assert len(seen) > KILL_AT
    note("Two copies of chunking, with a worker killed midway", f"{pause:.1f} s lost")
    alone = crf(tol=1e-6).fit(*jobs.chunking(), sample_weight=2).objective_
    assert model.objective_ == pytest.approx(alone, rel=1e-5)


@pytest.mark.parametrize("n_workers", [2, 8])
def test_the_cost_of_an_evaluation(note, n_workers):
    """Shards of two rows leave only the messages."""
    with workers(n_workers):
        for size in (1_000, 1_000_000):
            rows = [(np.ones(size // 2), label) for label in (0, 1)]
            objective = ll.MaxEnt().objective([dask.delayed(list)(rows) for _ in range(n_workers)])
            w, seconds = np.zeros(objective.n_weights), []
            for _ in range(21):
                began = time.perf_counter()
                value, _ = objective.value_and_gradient(w)
                seconds.append(time.perf_counter() - began)
            job = f"An evaluation of {size:,} weights on {n_workers} workers"
            note(job, f"{1000 * statistics.median(seconds):.0f} ms")
            assert value == pytest.approx(2 * n_workers * np.log(2))
