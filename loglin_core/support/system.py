"""What depends on the operating system: cores, memory, forks, files, signals and the console."""

import contextlib
import errno
import functools
import io
import math
import os
import select
import signal
import stat
import sys
import time
from collections.abc import Callable, Iterator
from typing import IO

_REMEMBERED = 0.01  # seconds
_latest = (1, -math.inf)  # the number of cores, and when it expires


def recent_usable_cores() -> int:
    """Return `usable_cores` as it was a moment ago, since asking takes much of a short call."""
    cores, expiry = _latest
    return cores if time.monotonic() < expiry else usable_cores()


def usable_cores() -> int:
    """Return the least of the CPU affinity, a container's CPU quota and ``OMP_NUM_THREADS``.

    joblib sets that variable in its worker processes, to each one's share of the cores.
    """
    global _latest
    cores = min(_scheduled_cores(), _quota())
    # The variable may list a number for each level of nesting. OpenMP ignores any other text.
    if limit := os.environ.get("OMP_NUM_THREADS"):
        outermost = limit.partition(",")[0].strip()
        if outermost.isdecimal() and len(outermost) < 10:
            cores = min(cores, int(outermost) or cores)
    _latest = cores, time.monotonic() + _REMEMBERED
    return cores


def _scheduled_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@functools.cache
def _quota() -> int:
    return (cgroup_quota() if sys.platform == "linux" else None) or sys.maxsize


def cgroup_quota(process: str = "/proc/self") -> int | None:
    """Return the tightest CPU quota of a Linux process's control groups, in cores rounded up."""
    quotas = []
    for folder in _cgroup_folders(process, "cpu"):
        # Version 2 has "150000 100000" or "max 100000". Version 1 has two files, and -1 for none.
        fields = _read(f"{folder}/cpu.max").split() or [
            _read(f"{folder}/cpu.cfs_{name}_us").strip() for name in ("quota", "period")
        ]
        if len(fields) == 2 and all(field.isdecimal() and int(field) for field in fields):
            quotas.append(math.ceil(int(fields[0]) / int(fields[1])))
    return min(quotas, default=None)


def usable_memory(process: str = "/proc/self") -> float:
    """Return the most bytes that a Linux process could hold, with swap; elsewhere, infinity.

    Other systems refuse an allocation or grow their swap, where Linux ends the process.
    """
    if sys.platform != "linux":
        return math.inf
    import resource

    fields = dict(line.split()[:2] for line in _read("/proc/meminfo").splitlines())
    limits = [1024 * float(fields.get("MemTotal:", "inf"))]
    for folder in _cgroup_folders(process, "memory"):
        limit = (_read(f"{folder}/memory.max") or _read(f"{folder}/memory.limit_in_bytes")).strip()
        limits.append(int(limit) if limit.isdecimal() else math.inf)
    addresses = resource.getrlimit(resource.RLIMIT_AS)[0]
    held = min(limits) + 1024 * float(fields.get("SwapTotal:", 0))
    return held if addresses == resource.RLIM_INFINITY else min(held, addresses)


def _cgroup_folders(process: str, controller: str) -> Iterator[str]:
    """Yield the folders of the process's groups for a controller, and their visible ancestors."""
    groups = {}
    for line in _read(f"{process}/cgroup").splitlines():  # "4:cpu,cpuacct:/path", or "0::/path"
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = path
    for line in _read(f"{process}/mountinfo").splitlines():
        mount, _, system = (part.split() for part in line.partition(" - "))
        if len(mount) < 5 or not system or system[0] not in groups:
            continue
        if system[0] == "cgroup" and controller not in system[-1].split(","):
            continue
        # A container mounts only its part of the hierarchy, which starts at `root`.
        root, folder, path = mount[3].rstrip("/") + "/", mount[4], groups[system[0]] + "/"
        yield folder
        for name in path.removeprefix(root).split("/") if path.startswith(root) else ():
            if name:
                yield (folder := f"{folder}/{name}")


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def after_fork(repair: Callable[[], object]) -> None:
    """Call a function in every forked child. Windows has no fork."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=repair)


def replace_file(source: str, target: str) -> None:
    """Rename a file over another, in one step.

    Windows refuses while the target is open, as it is for a moment when another process loads it
    or a virus scanner reads it. So there this keeps trying for five seconds.
    """
    deadline = time.monotonic() + 5
    while True:
        try:
            return os.replace(source, target)
        except PermissionError as error:
            if sys.platform != "win32":
                raise
            if time.monotonic() > deadline:
                cause = "the file is read-only, or is open in this or another program; close it"
                raise PermissionError(error.errno, cause, source) from None
        time.sleep(0.02)


def copy_access(earlier: os.stat_result, path: str) -> None:
    """Copy to a file the owner, group and mode of the one that it replaces, as far as allowed."""
    mode = stat.S_IMODE(earlier.st_mode)
    for owner in (earlier.st_uid, -1) if hasattr(os, "chown") else ():
        with contextlib.suppress(OSError):
            os.chown(path, owner, earlier.st_gid)
            break
    if os.stat(path).st_gid != earlier.st_gid:  # another group gets only what everyone had
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    os.chmod(path, mode)


def termination_signals() -> list[signal.Signals]:
    """Return the signals, besides Ctrl-C's, that ask a process to end and can be caught."""
    return [kind for kind in signal.Signals if kind.name in ("SIGTERM", "SIGHUP", "SIGBREAK")]


def write_output(text: str) -> None:
    """Write to standard output in UTF-8, whatever the locale, and with line ends as they are.

    Windows would use its code page for a pipe or a file, and change the line ends within a cell.
    """
    if isinstance(sys.stdout, io.TextIOWrapper) and (
        sys.stdout.encoding != "utf-8" or sys.platform == "win32"
    ):
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")
    sys.stdout.write(text)


def is_live(file: IO[bytes]) -> bool:
    """Tell whether a file is a pipe, a socket or a terminal, whose reader may have to wait."""
    try:
        return not stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    except io.UnsupportedOperation:  # it is in memory
        return False


def has_input(file: IO[bytes]) -> bool:
    """Tell whether a live file can surely be read without waiting. Windows does not say."""
    return sys.platform != "win32" and bool(select.select([file], [], [], 0)[0])


def is_closed_pipe(error: OSError) -> bool:
    """Tell whether an error means that the reader of the output, such as ``head``, has ended."""
    unnamed_on_windows = sys.platform == "win32" and error.filename is None
    return error.errno == errno.EPIPE or (unnamed_on_windows and error.errno == errno.EINVAL)
