"""Locks that stay usable in a forked process.

Only the thread that forks lives on in the child, so a lock that another thread held is never
released there.
"""

import sys
import threading
from functools import cached_property

from loglin_core.support.system import after_fork


class ForkSafeLock:
    """A reentrant lock that is free in a forked child, and in a copy or a pickle.

    `abandoned` becomes True in a child if another thread held the lock at the fork. What the lock
    guards may then be half written.
    """

    # A weak set of all locks would be simpler, but Python drops a Ctrl-C that arrives while the
    # callback of a weak reference runs.
    _n_forks = 0
    _renewing = threading.Lock()

    def __init__(self) -> None:
        self._lock, self.abandoned = threading.RLock(), False
        self._renewed_after = self._n_forks

    def __enter__(self) -> None:
        if self._renewed_after != self._n_forks:
            self._renew()
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ForkSafeLock, ()

    def _renew(self) -> None:
        with self._renewing:
            if self._renewed_after == self._n_forks:
                return
            if self._lock.acquire(blocking=False):
                self._lock.release()
            else:
                self._lock, self.abandoned = threading.RLock(), True
            self._renewed_after = self._n_forks


def _renew_locks() -> None:
    ForkSafeLock._n_forks += 1
    ForkSafeLock._renewing = threading.Lock()
    if sys.version_info < (3, 12):
        _renew_cache_locks()


def _renew_cache_locks() -> None:
    """Replace the one lock that a `cached_property` has for all instances before Python 3.12."""
    package = __name__.partition(".")[0] + "."
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(package)]
    kinds = {cls for module in modules for cls in vars(module).values() if isinstance(cls, type)}
    for kind in kinds:
        for member in vars(kind).values():
            if isinstance(member, cached_property):
                vars(member)["lock"] = threading.RLock()


after_fork(_renew_locks)
