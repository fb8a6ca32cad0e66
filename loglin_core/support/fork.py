"""What a forked process must put right before it uses a model."""

import sys
import threading
from functools import cached_property


def renew_cache_locks() -> None:
    """Give each `cached_property` of the package a fresh lock.

    Before Python 3.12 it holds one lock, for all instances, while it computes. If another thread
    had that lock at the fork, nobody in the child would ever release it.
    """
    package = __name__.partition(".")[0] + "."
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(package)]
    kinds = {each for module in modules for each in vars(module).values() if isinstance(each, type)}
    for kind in kinds:
        for member in vars(kind).values():
            if isinstance(member, cached_property):
                vars(member)["lock"] = threading.RLock()
