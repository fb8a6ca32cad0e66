"""This build beside an earlier one, whose built checkout LOGLIN_EARLIER names. They take turns."""

import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmarks.timed_jobs import JOBS

ROOT = Path(__file__).parents[1]
EARLIER = os.environ.get("LOGLIN_EARLIER")
LEAST_ROUNDS, LEAST_SECONDS, MOST_RATIO = 4, 4, 1.05

pytestmark = pytest.mark.skipif(not EARLIER, reason="needs LOGLIN_EARLIER")


@pytest.fixture(scope="module")
def builds():
    """A process for each build, the earlier first. Both find the jobs in this checkout."""
    with ExitStack() as stack:
        yield [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-m", "benchmarks.timed_jobs"],
                    cwd=folder,
                    env=os.environ | {"PYTHONPATH": str(ROOT)},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for folder in (EARLIER, ROOT)
        ]


def run(build, job=""):
    """Return the seconds and the result of a job, or of the last job again."""
    print(job, file=build.stdin, flush=True)
    return [float(word) for word in build.stdout.readline().split()]


@pytest.mark.parametrize("job", JOBS)
def test_it_is_no_slower(benchmark, row, builds, job):
    before, now = (run(build, job)[1] for build in builds)
    assert now == pytest.approx(before, 1e-3)

    def take_turns():
        rounds, began = [], time.perf_counter()
        while len(rounds) < LEAST_ROUNDS or time.perf_counter() - began < LEAST_SECONDS:
            order = -1 if len(rounds) % 2 else 1
            rounds.append([run(build)[0] for build in builds[::order]][::order])
        return rounds

    rounds = benchmark.pedantic(take_turns)
    ratio = statistics.median(now / before for before, now in rounds)
    before, now = (
        f"{1000 * statistics.median(times):.1f} ms" for times in zip(*rounds, strict=True)
    )
    row(
        "Beside an earlier build", {"Job": job, "Then": before, "Now": now, "Ratio": f"{ratio:.3f}"}
    )
    assert ratio <= MOST_RATIO
