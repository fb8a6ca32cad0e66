"""How figures and the conditions of a run are written."""

import os
import platform
import re
import subprocess
from functools import cache
from pathlib import Path

import loglin_core as ll

MISSED = " ▾"
EARLIER_BUILD = "Beside an earlier build"  # a kind of row that the docs do not hold


def duration(seconds):
    unit = int(seconds < 1) + int(seconds < 1e-3)
    return f"{float(f'{seconds * 1000**unit:.3g}'):g} {('s', 'ms', 'µs')[unit]}"


def times(ratio):
    return f"{ratio:,.{2 if ratio < 2 else 1 if ratio < 100 else 0}f}"


def markdown(headings, rows):
    """Return a table of rows that are dicts. A cell that a row lacks is empty."""
    lines = [headings, *([row.get(name, "") for name in headings] for row in rows)]
    lines = [
        "|" + "|".join(f" {cell} " if cell else " " for cell in line) + "|\n" for line in lines
    ]
    return lines[0] + "|---" * len(headings) + "|\n" + "".join(lines[1:])


@cache
def conditions():
    """Return the machine and the build of this run, as the cells of its row."""
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    command = ["git", "-C", Path(__file__).parent, "rev-parse", "--short", "HEAD"]
    commit = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    variant = ll.info()["isa"].upper().replace("AVX512", "AVX-512")
    return {
        "Machine": f"{model[1].strip() if model else platform.machine()}, {variant}",
        "Cores": f"{len(os.sched_getaffinity(0))} of {os.cpu_count()}",
        "Build": commit or ll.__version__,
    }
