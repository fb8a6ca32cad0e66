"""Reads gzip data, up to a limit on how far it may expand."""

import gzip
import io
import zlib
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# Corpora expand 3 to 15 times, and deflate itself can reach about 1,030.
MOST_EXPANSION = 250
_ALWAYS_ALLOWED = 2**23


class GzipError(ValueError):
    """Gzip data is damaged, or expands further than any real corpus does."""


def gunzipped(packed: IO[bytes]) -> IO[bytes]:
    """Return the unpacked contents of an open file, which may be a pipe."""
    file = io.BufferedReader(_Unpacked(packed), _ALWAYS_ALLOWED + 1)
    file.peek()  # fills the buffer, so that a file past the limit is refused before any parsing
    return file


class _Counted(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.n_bytes = file, 0

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(size)
        self.n_bytes += len(data)
        return data


class _Unpacked(io.RawIOBase):
    def __init__(self, packed: IO[bytes]) -> None:
        self._packed, self._n_bytes = _Counted(packed), 0
        self._file = gzip.GzipFile(fileobj=self._packed, mode="rb")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        try:
            n = self._file.readinto(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise GzipError(f"the gzip data is damaged ({error})") from None
        self._n_bytes += n
        if self._n_bytes > max(_ALWAYS_ALLOWED, MOST_EXPANSION * self._packed.n_bytes):
            raise GzipError(
                f"the gzip data expands more than {MOST_EXPANSION} times, which is the limit; "
                "if the file is sound, unpack it first"
            )
        return n
