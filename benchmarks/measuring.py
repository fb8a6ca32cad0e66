"""Times a call and measures its peak memory, on chosen cores and CPU variants. It needs Linux."""

import ctypes
import gc
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import loglin_core as ll
from loglin_core import _native

# Where a wider variant is the default, the targets must hold for AVX2 too.
VARIANTS = [_native.ISA, "avx2"] if _native.ISA == "avx512" else [_native.ISA]
# Under `taskset` with one core, the figures for two threads are left out.
THREADS = (1, 2)[: len(os.sched_getaffinity(0))]


class Run(NamedTuple):
    seconds: float
    megabytes: float  # the most that the call added to the process
    result: Any


def cpu_seconds():
    """A clock over all threads and finished child processes."""
    return time.process_time() + sum(os.times()[2:4])


def _megabytes(key, process="self"):
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    status = dict(line.split(":", 1) for line in lines)
    return int(status[key].split()[0]) * 1024 / 1e6


def timed(call, rounds=1, clock=time.perf_counter):
    """Return the median seconds of a call, and its result."""
    seconds = []
    for _ in range(rounds):
        began = clock()
        result = call()
        seconds.append(clock() - began)
    return statistics.median(seconds), result


def first_calls(prepare, rounds=1, clock=time.perf_counter):
    """Return a Run with the median seconds of the calls that `prepare` returns, one in each round.

    `prepare` is not timed. Where it makes a new model and new input, every call is a first call.
    No round is left out as a warm-up, and the first one also measures memory.
    """
    call = prepare()
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _megabytes("VmRSS")
    took, result = timed(call, 1, clock)
    megabytes = _megabytes("VmHWM") - before
    seconds = [took]
    for _ in range(rounds - 1):
        del call, result  # so that freeing them is not timed
        call = prepare()
        took, result = timed(call, 1, clock)
        seconds.append(took)
    return Run(statistics.median(seconds), megabytes, result)


def measured(call, rounds=1, clock=time.perf_counter):
    """Return the Run of one call that is repeated."""
    return first_calls(lambda: call, rounds, clock)


def measured_on(n_cores, call):
    with running_on(n_cores):
        return measured(call)


def in_turns(sides, rounds, enough=math.inf):
    """Let functions that return a Run take turns, so that a slowdown of the machine hits them all.

    Return each one's Runs. No further round begins after `enough` seconds.
    """
    turns, began = [], time.perf_counter()
    while len(turns) < rounds and time.perf_counter() - began < enough:
        turns.append([side() for side in sides])
    return list(zip(*turns, strict=True))


def median_run(runs):
    return runs[0]._replace(seconds=statistics.median(run.seconds for run in runs))


def program(command, patience=math.inf):
    """Return a program's CPU seconds, its peak memory, and whether it ended within `patience`."""
    before, began, peak = sum(os.times()[2:4]), time.perf_counter(), 0
    with subprocess.Popen(list(map(str, command))) as child:
        try:
            while child.poll() is None and time.perf_counter() - began < patience:
                with suppress(KeyError):  # it has just ended
                    peak = _megabytes("VmHWM", child.pid)  # getrusage would count our own memory
                time.sleep(0.02)
            ended = child.poll() is not None
        finally:
            child.kill()
    if ended and child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    return Run(sum(os.times()[2:4]) - before, peak, ended)


def on_one_and_two(measure):
    """Return what `measure` does with one thread and with two, for a peer on BLAS or OpenMP."""
    results = []
    for n in THREADS:
        with running_on(n), threadpool_limits(n):
            results.append(measure())
    return results


def fresh(value):
    """Copy nested lists, tuples and dicts, with a new object for every string.

    Text from a file or a request is like that. A string that has been used before carries its hash,
    and equal strings that share one object stay in the cache.
    """
    if isinstance(value, str):
        return value.encode().decode()
    if isinstance(value, dict):
        return {fresh(key): fresh(item) for key, item in value.items()}
    return type(value)(map(fresh, value)) if isinstance(value, list | tuple) else value


def on_fresh(function, *arguments):
    """Return the call of a function on fresh copies of its arguments."""
    return partial(function, *fresh(arguments))


def iteration_seconds(model):
    return statistics.median(np.diff([record["seconds"] for record in model.history_]))


def peak_megabytes(code):
    """Return the peak resident memory of a new process that runs some code."""
    return in_new_process(code).megabytes


def in_new_process(code, python=sys.executable, folder=None):
    """Return the Run of some code, which may print a result, with the process's whole peak."""
    lines = ["import time, loglin_core as ll", "began = time.perf_counter()", code]
    lines.append("status = dict(line.split(':', 1) for line in open('/proc/self/status'))")
    lines.append("print(time.perf_counter() - began, status['VmHWM'].split()[0])")
    command = [python, "-c", "\n".join(lines)]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, cwd=folder)
    *printed, seconds, peak = done.stdout.split()
    return Run(float(seconds), int(peak) * 1024 / 1e6, printed)


def private_megabytes(path, data, method, n_processes=4, mmap=True):
    """Return what each of some spawned processes holds privately for a model that it has used."""
    context = multiprocessing.get_context("spawn")
    barrier, results = context.Barrier(n_processes), context.SimpleQueue()
    arguments = path, data, method, mmap, barrier, results
    workers = [context.Process(target=_serve, args=arguments) for _ in range(n_processes)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(120)
        assert worker.exitcode == 0
    return [results.get() for _ in workers]


def _serve(path, data, method, mmap, barrier, results):
    def private():
        barrier.wait(100)
        lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
        return sum(int(line.split()[1]) for line in lines if line.startswith("Private_")) * 1024e-6

    before = private()
    call = getattr(ll.load(path, mmap=mmap), method)
    for example in data:
        call([example])
    results.put(private() - before)
    barrier.wait(100)


def _use_cores(cores):
    """Move every thread, or a peer's pool that began on one core would stay there."""
    for thread in os.listdir("/proc/self/task"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)
    ll.info()  # renews the number of cores that the package remembers for a moment


@contextmanager
def running_on(n_cores, variant=_native.ISA):
    """Objects keep the variant that they were made with, so make them within."""
    cores = os.sched_getaffinity(0)
    if len(cores) < n_cores:
        pytest.skip(f"needs {n_cores} cores")
    _use_cores(sorted(cores)[:n_cores])
    _native.engine.open_variant(_native._LIBRARIES[variant])
    try:
        yield
    finally:
        _use_cores(cores)
        _native.engine.open_variant(_native._LIBRARIES[_native.ISA])
