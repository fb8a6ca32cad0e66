"""Two Dask workers against one, and the communication cost of an evaluation."""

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
from benchmarks import jobs
from benchmarks.measuring import iteration_seconds, timed
from tests.helpers import CRFSUITE_MODEL
from tests.real_data import folder

COPIES = 10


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


def test_two_workers_against_one(note):
    runs, before = {}, psutil.Process().memory_info().rss
    for n in (1, 2):
        with workers(n):
            runs[n] = timed(lambda: crf().fit(copies(COPIES)))
    grown = (psutil.Process().memory_info().rss - before) / 1e6
    note(
        "ten copies of chunking, one worker; two",
        f"{runs[1][0]:.1f} s; {runs[2][0]:.1f} s, {runs[1][0] / runs[2][0]:.2f}x (target 1.6)",
    )
    steps = [iteration_seconds(model) for _, model in runs.values()]
    note("  an iteration", f"{steps[0]:.3f} s; {steps[1]:.3f} s, {steps[0] / steps[1]:.2f}x")
    note("  result", f"{[m.n_iter_ for _, m in runs.values()]} steps; client grew {grown:.0f} MB")
    alone = crf(tol=1e-6).fit(*jobs.chunking(), sample_weight=COPIES).objective_
    assert [model.objective_ for _, model in runs.values()] == pytest.approx([alone] * 2, rel=1e-5)


def test_a_worker_is_killed_midway(note):
    with workers(2) as client:
        victim, seen = min(client.run(os.getpid).values()), []

        def kill(record):
            seen.append(record)
            if len(seen) == 50:
                os.kill(victim, signal.SIGKILL)

        model = crf().fit(copies(2), callback=kill)
    pause = np.diff([record["seconds"] for record in seen]).max()
    note("a worker is killed", f"{pause:.1f} s lost, objective {model.objective_:.2f}")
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
            job = f"an evaluation of {size:,} weights on {n_workers} workers"
            note(job, f"{1000 * statistics.median(seconds):.0f} ms")
            assert value == pytest.approx(2 * n_workers * np.log(2))
