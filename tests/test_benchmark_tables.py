"""The benchmarks' recording, and the command that writes their tables, on made-up results."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
if not (ROOT / "benchmarks").is_dir():
    pytest.skip("needs the benchmarks", allow_module_level=True)

from benchmarks.tables import Page, write  # noqa: E402

PAGES = ["README.md", "docs/performance.md"]
CONDITIONS = {"Machine": "An abacus", "Cores": "2 of 2", "Build": "0000000"}
TAGGING = {"Job": "Tagging raw tokens", "Peer": "A clerk", "Its time": "9 s"} | {
    "One thread": "3 s",
    "Ratio": "3.0",
    "Two": "2 s",
    "With two": "4.5 ▾",
    "Result": "",
}


@pytest.fixture
def root(tmp_path):
    (tmp_path / "docs").mkdir()
    for name in PAGES:
        shutil.copyfile(ROOT / name, tmp_path / name)
    return tmp_path


def results(root, cells, name="run", conditions=CONDITIONS, **changes):
    row = {"kind": "Peers", "file": "test_prediction.py", "cells": cells, "sound": True} | changes
    (root / name).write_text(json.dumps({"conditions": conditions, "rows": [row]}))
    return root / name


def new_lines(root):
    """Return the lines of each page that the repository's lacks."""

    def lines(path):
        return path.read_text(encoding="utf-8").splitlines()

    return [sorted(set(lines(root / name)) - set(lines(ROOT / name))) for name in PAGES]


def test_the_readme_agrees_with_the_page_and_no_row_is_there_twice(root):
    assert write(root, []) == []
    assert new_lines(root) == [[], []]
    page = Page(root / PAGES[1])
    for kind in ("Peers", "Figures"):
        jobs = [row["Job"] for row in page.rows(kind)]
        assert len(set(jobs)) == len(jobs) > 10


def test_a_result_replaces_its_row_and_no_other(root):
    before = Page(root / PAGES[1]).rows("Peers")
    earlier = results(root, TAGGING | {"Ratio": "1.0"}, "earlier", CONDITIONS | {"Build": "1"})
    write(root, [earlier, results(root, TAGGING)])
    page = Page(root / PAGES[1])
    (changed,) = (new for old, new in zip(before, page.rows("Peers"), strict=True) if new != old)
    assert changed.items() >= TAGGING.items() and changed["MB"] == ""
    (run,) = (run for run in page.rows("Runs") if run["Machine"] == "An abacus")
    assert run.items() >= (CONDITIONS | {"Run": changed["Run"]}).items()
    (headline,), others = new_lines(root)
    assert headline.endswith("| A clerk: 9 s | 3 s, **3.0×** | 2 s, **4.5×** | the same |")
    assert len(others) == 3
    (summary,) = (row for row in page.rows("Summary") if "[Prediction]" in row["Section"])
    assert summary["Lowest"] == "3.0"


def test_a_new_job_is_added_to_its_table_once(root):
    path = results(root, {"Job": "Counting", "Result": "7"}, kind="Figures", file="test_hmm.py")
    for _ in range(2):
        write(root, [path])
    rows = Page(root / PAGES[1]).table("Figures", "test_hmm.py").rows
    assert [row["Job"] for row in rows].index("Counting") == len(rows) - 1


def test_the_figures_of_a_wrong_result_are_not_published(root):
    assert write(root, [results(root, TAGGING, sound=False)]) == ["Tagging raw tokens"]
    assert new_lines(root) == [[], []]


@pytest.mark.parametrize(
    ("cells", "changes", "message"),
    [
        (TAGGING, {"file": "test_new.py"}, "needs a table under <!-- Peers: test_new.py -->"),
        (TAGGING | {"Colour": "red"}, {}, "no column Colour"),
        (TAGGING | {"Result": "a | b"}, {}, "cannot hold a bar"),
    ],
)
def test_a_row_that_does_not_fit_changes_nothing(root, cells, changes, message):
    with pytest.raises(ValueError, match=message):
        write(root, [results(root, TAGGING, "good"), results(root, cells, **changes)])
    assert new_lines(root) == [[], []]


BENCHMARKS = """
from benchmarks.measuring import Run

def test_met(cliff):
    cliff("Met", 2, 1, at_most=2)

def test_missed(compare, note):
    compare("Missed", ("A clerk", Run(4, 0, None)), [Run(2, 0, None)] * 2, 3, "")
    note("Later", "still recorded")

def test_wrong(note):
    note("Wrong", "never published")
    assert False
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")
def test_a_missed_target_fails_after_its_figures_are_recorded(root):
    (root / "test_hmm.py").write_text(BENCHMARKS)
    options = ["-p", "benchmarks.conftest", "-o", f"pythonpath={ROOT}", "--rootdir", root]
    command = [sys.executable, "-m", "pytest", *options]
    printed = subprocess.run(command, cwd=root, capture_output=True, encoding="utf-8").stdout
    assert "2 failed, 1 passed" in printed and "missed the target: Missed" in printed
    assert write(root, list(root.glob(".benchmarks/run-*.json"))) == ["Wrong"]
    added = "\n".join(new_lines(root)[1])
    assert "| Missed | A clerk | 4 s | 2 s | 2.0 | 2 s | 2.0 ▾ | 3 with two |" in added
    assert "| Met | 2.00 times: 2 s against 1 s | ≤ 2 |" in added and "| Later |" in added
