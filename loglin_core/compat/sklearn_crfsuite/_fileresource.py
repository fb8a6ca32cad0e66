"""The file that holds an estimator's model. Pickles know this module by its name."""

import contextlib
import os
import tempfile
from typing import Any

from loglin_core.support.types import Path

_CONTENTS = "__FILE_RESOURCE_DATA__"  # the key under which pickles hold the file


class FileResource:
    """A file that the user named, or else a temporary one whose contents travel in pickles."""

    _owner: int | None = None  # the process that made the file; a forked one must not delete it

    def __init__(
        self,
        filename: Path | None = None,
        keep_tempfiles: bool = False,
        suffix: str = "",
        prefix: str = "",
    ) -> None:
        self.name, self.auto = filename, filename is None
        self.keep_tempfiles, self.suffix, self.prefix = keep_tempfiles, suffix, prefix

    def ensure_name(self) -> Path:
        """Return the file's name, after making a temporary file if there is none."""
        if self.name is None:
            descriptor, self.name = tempfile.mkstemp(self.suffix, self.prefix)
            self._owner = os.getpid()
            os.close(descriptor)
        return self.name

    def cleanup(self) -> None:
        """Delete a temporary file, unless it is to be kept."""
        if self.auto and self.name is not None and not self.keep_tempfiles:
            if self._owner == os.getpid():
                with contextlib.suppress(OSError):
                    os.unlink(self.name)
            self.name = None

    def refresh(self) -> None:
        """Swap a temporary file for an empty one."""
        self.cleanup()
        self.ensure_name()

    def __del__(self) -> None:
        # At exit, the modules that this needs may be gone.
        try:  # noqa: SIM105
            self.cleanup()
        except (AttributeError, TypeError):
            pass

    def __getstate__(self) -> dict[str, object]:
        state = vars(self) | {"_owner": None}
        if self.auto and self.name is not None:
            with open(self.name, "rb") as file:
                state |= {"name": None, _CONTENTS: file.read()}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        FileResource.__init__(self)
        vars(self).update((k, v) for k, v in state.items() if k not in (_CONTENTS, "fd"))
        if _CONTENTS in state:
            with open(self.ensure_name(), "wb") as file:
                file.write(state[_CONTENTS])
