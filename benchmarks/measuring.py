"""Times a call and measures its peak memory, on chosen cores and CPU variants. It needs Linux."""

import ctypes
import gc
import os
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from loglin_core import _native

# Where a wider variant is the default, the targets must hold for AVX2 too.
VARIANTS = [_native.ISA, "avx2"] if _native.ISA == "avx512" else [_native.ISA]


class Run(NamedTuple):
    seconds: float
    megabytes: float  # the most that the call added to the process
    result: Any


def cpu_seconds():
    """A clock over all threads and finished child processes."""
    return time.process_time() + sum(os.times()[2:4])


def _megabytes(key):
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[key].split()[0]) * 1024 / 1e6


def timed(call, rounds=1, clock=time.perf_counter):
    """Return the median seconds of a call, and its result."""
    seconds = []
    for _ in range(rounds):
        began = clock()
        result = call()
        seconds.append(clock() - began)
    return statistics.median(seconds), result


def measured(call, rounds=1, clock=time.perf_counter):
    """Return a Run. The first round measures memory, and is timed only if it is the only one."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _megabytes("VmRSS")
    seconds, result = timed(call, 1, clock)
    megabytes = _megabytes("VmHWM") - before
    if rounds > 1:
        seconds, result = timed(call, rounds, clock)
    return Run(seconds, megabytes, result)


def iteration_seconds(model):
    return statistics.median(np.diff([record["seconds"] for record in model.history_]))


def peak_megabytes(code):
    """Return the peak resident memory of a new process that runs some code."""
    report = "\nprint(next(s for s in open('/proc/self/status') if 'VmHWM' in s).split()[1])"
    done = subprocess.run([sys.executable, "-c", code + report], capture_output=True, check=True)
    return int(done.stdout.split()[-1]) * 1024 / 1e6


@contextmanager
def running_on(n_cores, variant=_native.ISA):
    """Objects keep the variant that they were made with, so make them within."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:n_cores])
    _native.engine.open_variant(_native._LIBRARIES[variant])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
        _native.engine.open_variant(_native._LIBRARIES[_native.ISA])
