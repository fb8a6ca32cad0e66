"""This build beside an earlier one, whose built checkout LOGLIN_EARLIER names. They take turns."""

import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from benchmarks import jobs
from benchmarks.results import EARLIER_BUILD
from benchmarks.timed_jobs import JOBS

ROOT = Path(__file__).parents[1]
EARLIER = os.environ.get("LOGLIN_EARLIER")
LEAST_ROUNDS, LEAST_SECONDS, MOST_RATIO = 4, 4, 1.05
# A job that is clearly faster is settled by two rounds, or by one if it is long.
CLEAR_RATIO, LONG_SECONDS = 0.8, 5

pytestmark = pytest.mark.skipif(not EARLIER, reason="needs LOGLIN_EARLIER")


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """A process for each build, the earlier first. Both find the jobs in this checkout."""
    folders = [tmp_path_factory.mktemp("build") for _ in range(2)]
    for folder, build in zip(folders, (Path(EARLIER).resolve(), ROOT), strict=True):
        for name, source in (("loglin_core", build), ("benchmarks", ROOT), ("tests", ROOT)):
            (folder / name).symlink_to(source / name)
    with ExitStack() as stack:
        yield [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-m", "benchmarks.timed_jobs"],
                    cwd=folder,
                    env=os.environ
                    | {"PYTHONPATH": str(folder), "LOGLIN_DATA": str(jobs.folder().resolve())},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for folder in folders
        ]


def run(build, job=""):
    """Return the seconds and the result of a job, or of the last job again."""
    print(job, file=build.stdin, flush=True)
    return [float(word) for word in build.stdout.readline().split()]


@pytest.mark.parametrize("job", JOBS)
def test_it_is_no_slower(row, builds, job):
    (before, expected), (now, found) = (run(build, job) for build in builds)
    assert found == pytest.approx(expected, 1e-3)
    rounds = [(before, now)]

    def is_settled():
        seconds = time.perf_counter() - began
        if all(now < CLEAR_RATIO * before for before, now in rounds):
            return len(rounds) > 1 or rounds[0][0] > LONG_SECONDS
        return len(rounds) >= LEAST_ROUNDS and seconds >= LEAST_SECONDS

    began = time.perf_counter()
    while not is_settled():
        order = -1 if len(rounds) % 2 else 1
        rounds.append([run(build)[0] for build in builds[::order]][::order])
    ratio = statistics.median(now / before for before, now in rounds)
    before, now = (
        f"{1000 * statistics.median(times):.1f} ms" for times in zip(*rounds, strict=True)
    )
    cells = {"Job": job, "Then": before, "Now": now, "Ratio": f"{ratio:.3f}"}
    row(EARLIER_BUILD, cells | {"Rounds": str(len(rounds))}, missed=ratio > MOST_RATIO)
