"""CRF fits that should cost about what a neighbouring fit does. All are on two threads."""

from collections import Counter
from functools import cache, partial
from itertools import chain, pairwise

import numpy as np
import pytest

import loglin_core as ll
from benchmarks import jobs
from benchmarks.jobs import CRF
from benchmarks.measuring import in_turns, measured_on, median_run, on_fresh


def fit(make, X, y):
    run = measured_on(2, on_fresh(make().fit, X, y))
    assert run.result.converged_
    return run


def pair(job, neighbour):
    """Return the Runs of two fits, each given as what makes the model, X and y."""
    turns = in_turns([partial(fit, *job), partial(fit, *neighbour)], 3, enough=10)
    return list(map(median_run, turns))


@cache
def ten_copies():
    X, y = jobs.chunking()
    return fit(partial(CRF, "chunking"), X * 10, y * 10)


def copies():
    turns = in_turns([partial(fit, partial(CRF, "chunking"), *jobs.chunking())], 3)
    weighted = CRF("chunking").fit(*jobs.chunking(), sample_weight=10)
    assert ten_copies().result.objective_ == pytest.approx(weighted.objective_, 2e-5)
    return ten_copies(), median_run(turns[0])


def constraints():
    free, data = partial(ll.CRF, "words", l2=0.1), jobs.citations()
    runs = pair((partial(free, constraints="iob2"), *data), (free, *data))
    assert runs[0].result.objective_ <= runs[1].result.objective_ * (1 + 1e-5)  # fewer paths
    return runs


def one_sequence():
    X, y = jobs.chunking()
    n = np.searchsorted(np.cumsum(list(map(len, y))), 100_000) + 1
    joined = ([list(chain.from_iterable(part[:n]))] for part in (X, y))
    return pair((partial(CRF, "chunking"), *joined), (partial(CRF, "chunking"), X[:n], y[:n]))


def word_counts():
    """The count is of the word in the training set, and is not scaled."""
    X, y = jobs.chunking()
    counts, columns = Counter(word for x in X for word, _ in x), ["word", "pos"]
    lines = [" ".join(f"{columns[k]}[{i}]" for k, i in each) for each in jobs.CHUNKING]
    lines += ["first", "last"]
    vectors = {"count": (list(counts), np.array(list(counts.values()), float)[:, None])}
    plain = ll.Templates(lines, columns)
    counted = ll.Templates([*lines, "word[0].vector(count)"], columns, vectors=vectors)
    runs = pair((partial(CRF, counted), X, y), (partial(CRF, plain), X, y))
    assert runs[0].result.objective_ <= runs[1].result.objective_ * (1 + 1e-5)  # more weights
    return runs


def warm_start():
    """The earlier model saw all but the last twentieth of the sentences."""
    X, y = jobs.chunking()
    n = len(X) * 19 // 20

    def earlier():
        return CRF("chunking", warm_start=True).fit(X[:n], y[:n])

    runs = pair((earlier, X, y), (partial(CRF, "chunking"), X, y))
    assert runs[0].result.objective_ == pytest.approx(runs[1].result.objective_, 2e-5)
    return runs


CLIFFS = {
    cache(copies): ("Ten copies of chunking, against one", 12),
    cache(constraints): ('`constraints="iob2"` on `citations` with `l2=0.1`, against none', 1.3),
    cache(one_sequence): ("100,000 chunking tokens as one sequence, against sentences", 2),
    cache(word_counts): ("Chunking with each word's count as a feature, against without", 2),
    cache(warm_start): ("A warm start from 95% of chunking, against a cold one", 0.7),
}


@pytest.mark.parametrize("runs", CLIFFS, ids=lambda runs: runs.__name__)
def test_cliff(cliff, runs):
    (job, target), (ours, neighbour) = CLIFFS[runs], runs()
    steps = f"{ours.result.n_iter_} iterations against {neighbour.result.n_iter_}"
    cliff(job, ours.seconds, neighbour.seconds, target, steps)


def test_auto_changes_solver_without_a_jump(note):
    """Over the fits above, and one with so little penalty that SDCA is slow."""
    X, y = jobs.citations()
    weak = fit(partial(ll.CRF, "words", l2=1e-3), X[:300], y[:300])
    rises = []
    for run in (weak, *(run for runs in CLIFFS for run in runs())):
        history = run.result.history_
        for k, (before, after) in enumerate(pairwise(history), 1):
            if before["solver"] != after["solver"]:
                rises.append(after["objective"] / min(r["objective"] for r in history[:k]) - 1)
    job = '`"auto"` changing solver: the rise over the lowest objective so far'
    rise = 100 * max(rises, default=0)
    text = f"{rise:+.3f}%, the most in {len(rises)} changes" if rises else "no fit changes solver"
    note(job, text, rise, at_most=0.001, unit="%")  # the default `tol`
