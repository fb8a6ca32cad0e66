"""Times us beside a peer, and prints the ratios at the end of the run."""

import pytest

import loglin_core as ll
from benchmarks import jobs

_rows = []


@pytest.fixture
def note():
    """Add a line to the closing table."""
    return lambda job, text: _rows.append(f"{job}: {text}")


@pytest.fixture
def race(benchmark, note):
    """Time `ours`, note its median against the peer's seconds, and give its result."""

    def race(job, peer_seconds, ours, target, rounds=3):
        result = benchmark.pedantic(ours, rounds=rounds)
        seconds = benchmark.stats.stats.median
        benchmark.extra_info.update(peer_seconds=peer_seconds, ratio=peer_seconds / seconds)
        note(job, jobs.ratio(peer_seconds, seconds, target))
        return result

    return race


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section(f"beside the peers: {ll.info()}")
    for row in _rows:
        terminalreporter.write_line(row)
