"""The limit on BLAS's threads that our own threaded work runs under."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from loglin_core.support.system import after_fork

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController


class _OneBlasThread:
    """Holds BLAS to one thread, whose idle threads would otherwise spin on our cores.

    The limit is process-wide, so it is lifted only when its last user leaves.
    """

    def __init__(self) -> None:
        self._forget()
        after_fork(self._forget)

    def _forget(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    @functools.cached_property
    def _controller(self) -> "ThreadpoolController":
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController()

    @contextlib.contextmanager
    def held(self, change: int = 1) -> Iterator[None]:
        """Hold the limit for a while. A `change` of -1 lets go of a hold, and 0 does nothing."""
        self._count(change)
        try:
            yield
        finally:
            self._count(-change)

    def _count(self, change: int) -> None:
        with self._lock:
            before, self._users = self._users, self._users + change
            if before <= 0 < self._users:
                self._limit = self._controller.limit(limits=1, user_api="blas")
            elif self._users <= 0 < before:
                self._limit.restore_original_limits()


# numpy and scipy may each bring a BLAS, and a controller knows only those loaded before it.
numpy_blas, scipy_blas = _OneBlasThread(), _OneBlasThread()
