"""Records each benchmark's rows in .benchmarks/, and fails it if it misses a target.

A row is known by its file, its kind of table and its first cell. `benchmarks.tables` puts it there.
"""

import json
import os
import time
from functools import cache
from itertools import groupby
from pathlib import Path

import pytest

from benchmarks.measuring import THREADS, VARIANTS, first_calls, running_on
from benchmarks.results import MISSED, conditions, duration, markdown, times

_RESULTS = Path(".benchmarks", f"run-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.json")
_ROWS = pytest.StashKey[list]()
_recorded = []


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Save the rows after each benchmark. Those of one that raised an error are not published."""
    rows, sound = item.stash.setdefault(_ROWS, []), False
    try:
        result = yield
        sound = True
    finally:
        if rows:
            _recorded.extend(row | {"file": item.path.name, "sound": sound} for row in rows)
            _RESULTS.parent.mkdir(exist_ok=True)
            _RESULTS.write_text(json.dumps({"conditions": conditions(), "rows": _recorded}))
    if missed := [" | ".join(row["cells"].values()) for row in rows if row["missed"]]:
        pytest.fail("missed the target: " + "\n".join(missed), pytrace=False)
    return result


@pytest.fixture
def row(request):
    """Add a row, given as a dict of its cells, to this file's table of some kind."""

    def row(kind, cells, missed=False):
        rows = request.node.stash.setdefault(_ROWS, [])
        rows.append({"kind": kind, "cells": cells, "missed": bool(missed)})

    return row


@pytest.fixture
def note(row):
    """Record a figure in words. If it has a target, pass its value and the bound too."""

    def note(job, text, value=None, at_most=None, at_least=None, unit=""):
        target, missed = "", False
        if at_most is not None:
            target, missed = f"≤ {at_most:,g} {unit}", not value <= at_most
        elif at_least is not None:
            target, missed = f"≥ {at_least:,g} {unit}", not value >= at_least
        cells = {"Job": job, "Result": text + MISSED * missed, "Target": target.strip()}
        row("Figures", cells, missed)

    return note


@pytest.fixture
def cliff(note):
    """Record how many times a job's seconds are those of a neighbouring job."""

    def cliff(job, seconds, neighbour, at_most, detail=""):
        ratio = seconds / neighbour
        text = f"{ratio:.2f} times: {duration(seconds)} against {duration(neighbour)}"
        note(job, text + f"; {detail}" * bool(detail), ratio, at_most)

    return cliff


@pytest.fixture
def compare(row):
    """Record our Runs beside a peer's. Each side has one for one thread, and may have one for two.

    The target is the least ratio on `cores` threads. `narrow` is our Run there with AVX2, if that
    is not the default variant.
    """

    def compare(job, peer, ours, target, quality, cores=2, narrow=None):
        name, *theirs = peer
        cells = {"Job": job, "Peer": name}
        cells["Its time"] = "; ".join(duration(run.seconds) for run in theirs)
        rival, missed = theirs[:cores][-1], False
        for n, (heading, ratio_heading) in enumerate(
            (("One thread", "Ratio"), ("Two", "With two"))
        ):
            cells[heading] = cells[ratio_heading] = ""
            if n < len(ours):
                ratio = float(theirs[: n + 1][-1].seconds / ours[n].seconds)
                short = n + 1 == cores and ratio < (target or 0)
                cells[heading] = duration(ours[n].seconds)
                cells[ratio_heading], missed = times(ratio) + MISSED * short, missed or short
        results = [quality] if quality else []
        if narrow:
            ratio = float(rival.seconds / narrow.seconds)
            short = ratio < (target or 0)
            results.append(f"ratio {times(ratio)}{MISSED * short} with AVX2")
            missed = missed or short
        cells["Target"] = f"{target:,}{' with two' * (cores == 2)}" if target else ""
        sizes = rival.megabytes, ours[cores - 1].megabytes
        cells["MB"] = "; ".join(f"{size:.0f}" for size in sizes).replace("nan", "-")
        row("Peers", cells | {"Result": ". ".join(results)}, missed)

    return compare


@pytest.fixture
def race(compare):
    """Time the call that `prepare` returns, on one thread and on two, beside a peer.

    `peer` is a name and a Run, and a second Run if the peer can use two threads. `prepare` is
    called before every round, unless `again` is false. `judge` checks that each of our results is
    the peer's, and may describe its quality. `part` extracts the seconds to count from a Run, if
    they are not the whole call's. The target is for `cores` threads, and that Run is returned.
    """

    def race(
        job, peer, prepare, target, judge, cores=2, rounds=3, part=None, clock=None, again=True
    ):
        def run(n_cores, variant=VARIANTS[0]):
            with running_on(n_cores, variant):
                make = prepare if again else cache(prepare)
                done = first_calls(make, rounds, clock or time.perf_counter)
                return done._replace(seconds=part(done)) if part else done

        runs = {n: run(n) for n in dict.fromkeys((cores, *THREADS))}
        narrow = [run(cores, variant) for variant in VARIANTS[1:]]
        qualities = [judge(done.result) for done in (*runs.values(), *narrow)]
        compare(job, peer, [runs[n] for n in THREADS], target, qualities[0], cores, *narrow)
        return runs[cores]

    return race


def pytest_terminal_summary(terminalreporter):
    def kind(row):
        return row["kind"]

    for title, group in groupby(sorted(_recorded, key=kind), kind):
        rows = [row["cells"] for row in group]
        terminalreporter.write(f"\n## {title}\n\n{markdown(list(rows[0]), rows)}")
    if _recorded:
        terminalreporter.write(f"\nSaved in {_RESULTS}, for `python -m benchmarks.tables`.\n")
