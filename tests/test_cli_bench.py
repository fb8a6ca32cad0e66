import json

import pytest

import loglin_core as ll
from loglin_core.cli import bench

KERNELS = ["sparse dot", "log-sum-exp", "forward-backward", "inside-outside", "Gibbs"]


@pytest.fixture
def only_logsumexp(monkeypatch):
    monkeypatch.setattr(bench, "_KERNELS", {"log-sum-exp": bench._KERNELS["log-sum-exp"]})


def test_every_kernel_is_timed_and_agrees_with_its_peer(run):
    found = json.loads(run("bench", "--json", "--seconds", 0))
    assert ll.info().items() <= found.items()
    assert [row["kernel"] for row in found["kernels"]] == KERNELS
    assert [row["peer"] for row in found["kernels"]] == ["scipy", "numpy", "numpy", None, None]
    for row in found["kernels"]:
        assert row["one_thread"] > 0 and row["all_threads"] > 0
        assert bool(row["peer_seconds"]) == bool(row["peer"])


def test_the_table_names_the_variant(run, only_logsumexp):
    title, _, headings, row = run("bench", "--seconds", 0).splitlines()
    assert title.endswith(ll.info()["isa"]) and f"all ({ll.info()['threads']})" in headings
    assert row.startswith("log-sum-exp") and "numpy" in row


def test_a_wrong_result_is_an_error(run, only_logsumexp, monkeypatch):
    monkeypatch.setattr(ll.kernels, "logsumexp", lambda scores, *_: scores.max(axis=1))
    assert "log-sum-exp disagrees with numpy" in run("bench", "--seconds", 0, status=2)


@pytest.mark.parametrize("seconds", ["-1", "nan", "inf"])
def test_a_time_that_would_never_end_is_refused(run, seconds):
    assert "between 0 and 60" in run("bench", "--seconds", seconds, status=2)
