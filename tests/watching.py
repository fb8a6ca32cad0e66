"""Checks that a call really ran on several threads, or was interrupted in compiled code."""

import os
import signal
import sys
import time
import traceback
from contextlib import contextmanager

import numpy as np
import pytest

unsanitized = pytest.mark.skipif(
    "san.so" in os.environ.get("LD_PRELOAD", ""), reason="sanitizers change time and memory"
)


def repeated(data, times):
    if isinstance(data, list):
        return data * times
    return data.take(np.tile(np.arange(len(data)), times), axis=0)


def on_threads(call):
    """Return a call's result, and whether other threads worked. Small calls start none."""
    # The process's interval lies within the thread's, so only other threads can make it longer.
    thread, process = time.thread_time(), time.process_time()
    result = call()
    process, thread = time.process_time() - process, time.thread_time() - thread
    return result, process > thread


@contextmanager
def ctrl_c_after(seconds):
    """Interrupt the block, which must end within a second. Both are CPU times."""
    before = signal.signal(signal.SIGPROF, signal.default_int_handler)
    report = sys.unraisablehook

    def press_again(lost):
        # Python drops an exception in a finalizer, such as that of another test's garbage.
        if lost.exc_type is KeyboardInterrupt:
            signal.setitimer(signal.ITIMER_PROF, 0.001)
        else:
            report(lost)

    sys.unraisablehook = press_again
    began = time.thread_time()
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            yield caught
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
        sys.unraisablehook = report
    assert time.thread_time() - began < seconds + 1


def assert_kernel_is_interruptible(call, seconds=0.2):
    """Interrupt a call that is by then in a kernel, and would stay there for seconds.

    A kernel that ignores Ctrl-C raises it too, but on returning, and so from a Python frame.
    """
    with ctrl_c_after(seconds) as caught:
        call()
    innermost = traceback.extract_tb(caught.tb)[-1]
    assert innermost.filename.endswith((".pyx", ".pxi")), innermost
