"""Times this package against its peers, prints the tables, and saves them in .benchmarks/."""

import time
from collections import defaultdict
from pathlib import Path

import pytest

import loglin_core as ll
from benchmarks.measuring import VARIANTS, measured, running_on

_tables = defaultdict(list)


def _time(seconds):
    unit = int(seconds < 1) + int(seconds < 1e-3)
    return f"{float(f'{seconds * 1000**unit:.3g}'):g} {('s', 'ms', 'µs')[unit]}"


def _ratio(ratio, target):
    return f"{ratio:,.{1 if ratio < 100 else 0}f}" + (" (short)" if ratio < (target or 0) else "")


@pytest.fixture
def row():
    """Add a row, given as a dict of its cells, to the table of that title."""
    return lambda title, cells: _tables[title].append(cells)


@pytest.fixture
def note(row):
    return lambda job, text: row("Other figures", {"Job": job, "Result": text})


@pytest.fixture
def race(benchmark, row):
    """Time the call that `prepare` returns, on one core and on two, against a peer's Run.

    The ratio is for `cores`. `judge` checks each of our results, and may describe its quality.
    `part` extracts the seconds to count from a Run, if they are not the whole call's.
    """

    def race(job, peer, prepare, target, judge, cores=2, rounds=3, part=None, clock=None):
        def run(n_cores, variant):
            with running_on(n_cores, variant):
                call = prepare()
                if rounds == 1 and (n_cores, variant) == (cores, VARIANTS[0]):
                    done = benchmark.pedantic(measured, (call, 1, clock or time.perf_counter))
                else:
                    done = measured(call, rounds, clock or time.perf_counter)
                    if (n_cores, variant) == (cores, VARIANTS[0]):
                        benchmark.pedantic(call, rounds=max(1, rounds // 3))
                return done._replace(seconds=part(done)) if part else done

        name, theirs = peer
        runs = {(cores, variant): run(cores, variant) for variant in VARIANTS}
        runs[3 - cores, VARIANTS[0]] = run(3 - cores, VARIANTS[0])
        ours, qualities = runs[cores, VARIANTS[0]], [judge(done.result) for done in runs.values()]
        ratios = {variant: theirs.seconds / runs[cores, variant].seconds for variant in VARIANTS}
        benchmark.extra_info.update(peer_seconds=theirs.seconds, ratios=ratios)
        cells = {"Job": job + ", on one thread" * (cores == 1), "Peer": name}
        cells["Its time"] = _time(theirs.seconds)
        cells["One thread"], cells["Two"] = (_time(runs[n, VARIANTS[0]].seconds) for n in (1, 2))
        cells |= {f"Ratio, {variant}": _ratio(ratio, target) for variant, ratio in ratios.items()}
        cells["Target"] = f"{target:,}" if target else ""
        cells["MB: its; ours"] = f"{theirs.megabytes:.0f}; {ours.megabytes:.0f}"
        row("Beside the peers", cells | {"Quality: its; ours": qualities[0] or "the same"})
        return ours

    return race


def pytest_terminal_summary(terminalreporter):
    text = f"{ll.info()}\n"
    for title, rows in _tables.items():
        lines = [list(rows[0]), ["---"] * len(rows[0]), *(cells.values() for cells in rows)]
        text += f"\n## {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)
    terminalreporter.write(text)
    Path(".benchmarks").mkdir(exist_ok=True)
    Path(".benchmarks/tables.md").write_text(text, encoding="utf-8")
