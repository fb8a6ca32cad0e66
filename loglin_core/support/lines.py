"""Lines of text from a file, with their numbers, and to a file."""

import codecs
import contextlib
import gzip
import io
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO

from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.system import copy_access, replace_file
from loglin_core.support.types import Path
from loglin_core.support.unpacking import GzipError, gunzipped

Source = Path | IO[bytes]
Line = tuple[int, str]
LONGEST_LINE = LONGEST_TEXT = 2**27
_PIECE = 2**20
BLANKS = " \t\r\n\f\v"
_TOKEN = re.compile(f"[^{BLANKS}]+")
_NOT_TEXT = {
    ".xlsx .xls .ods .numbers": "a spreadsheet; save it as CSV",
    ".parquet .feather .arrow .pkl .npy .npz": "a binary table; save it as CSV",
    ".zip .bz2 .xz .zst .7z .tar": "an archive; unpack it first",
}


def source_name(source: Source) -> str:
    """Name a file for a message."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return str(getattr(source, "name", "") or "the input")


def problem(source: Source, number: int, cause: str) -> ValueError:
    """Make the error for a line."""
    return ValueError(f"{source_name(source)}, line {number}: {cause}")


def warn_at(source: Source, number: int, cause: str) -> None:
    """Warn of a line that can be read, but is probably not what was meant."""
    warn(str(problem(source, number, cause)), InputWarning)


def numbered_lines(
    source: Source, encoding: str, newline: str = "", ends: bool = False
) -> Iterator[Line]:
    """Yield each line, counted from 1, with its end only if `ends`. `newline` is as for `open`."""
    number, ended, stripped = 0, "", "" if ends else "\r\n"
    try:
        with _opened(source, encoding, newline) as text:
            while line := text.readline(LONGEST_LINE):
                # Windows programs that translate line ends twice write CR CR LF.
                doubled, ended = ended == "\r" and line == "\r\n", line[-1]
                if doubled:
                    continue
                number += 1
                if "\0" in line:
                    cause = f"found a NUL, so this is not {encoding} text; set `encoding`"
                    raise _not_text(source, number, cause)
                if len(line) == LONGEST_LINE:
                    raise problem(source, number, f"longer than {LONGEST_LINE:,} characters")
                # Files joined end to end keep their byte order marks.
                yield number, line.rstrip(stripped).lstrip("\ufeff")
    except UnicodeError as error:
        before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
        cause = f"this is not {encoding} text; set `encoding` to the right one, such as 'cp1252'"
        if before == b"\x1f":  # and the next byte is not text
            cause = "this is gzip data; unpack it, or read a file whose name ends in .gz"
        raise _not_text(source, number + 1 + before.count(b"\n"), cause) from None
    except GzipError as error:
        raise ValueError(f"{source_name(source)}: {error}") from None


def _not_text(source: Source, number: int, cause: str) -> ValueError:
    """Make the error for bytes that are not text. Where the name says why, no encoding helps."""
    name = source_name(source)
    for suffixes, what in _NOT_TEXT.items():
        if name.lower().removesuffix(".gz").endswith(tuple(suffixes.split())):
            return ValueError(f"{name} is not text but {what}")
    return problem(source, number, cause)


def whole_text(source: Source, encoding: str) -> str | None:
    """Return a file's text with LF for its line ends; None if it must be read line by line."""
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):
        return None  # it can be read only once
    try:
        with _opened(source, encoding, "") as file:
            # In pieces, since a read allocates the whole size that it is passed.
            pieces = iter(lambda: file.read(_PIECE), "")
            text = "".join(islice(pieces, LONGEST_TEXT // _PIECE))
    except (UnicodeError, GzipError):
        return None
    if len(text) >= LONGEST_TEXT:
        return None
    text = text.replace("\r\n", "\n") if "\r" in text else text
    return None if any(odd in text for odd in "\0\r\ufeff") else text


def sentence_lines(source: Source, encoding: str) -> Iterator[Line]:
    """Yield lines as other tools count them: a stray CR ends none, unless no LF does."""
    lines = numbered_lines(source, encoding, "\n")
    first = list(islice(lines, 1))
    if first and "\r" in first[0][1]:  # only then, since a live pipe would have to wait
        first += islice(lines, 1)
    yield from enumerate(first[0][1].split("\r"), 1) if len(first) == 1 else first
    yield from lines


def line_blocks(source: Source, encoding: str) -> Iterator[str]:
    """Yield the `sentence_lines` a few megabytes at a time, with a line feed after each."""
    n_done = 0
    # A file is read in bulk as far as it is plain. From anything odd on, it is read line by line.
    if isinstance(source, str | os.PathLike) and os.path.isfile(source):
        with contextlib.suppress(UnicodeError, GzipError), _opened(source, encoding, "\n") as file:
            while block := file.read(_PIECE):
                block += file.readline(LONGEST_LINE - len(block) - 1)
                block = block.replace("\r\n", "\n") if "\r" in block else block
                if block[-1] != "\n" and not file.read(1):
                    block += "\n"
                if block[-1] != "\n" or any(odd in block for odd in "\0\r\ufeff"):
                    break
                n_done += block.count("\n")
                yield block
            else:
                return
    pending, size = [], 0
    for _, line in islice(sentence_lines(source, encoding), n_done, None):
        pending.append(line + "\n")
        if (size := size + len(line) + 1) > _PIECE:
            yield "".join(pending)
            pending, size = [], 0
    yield from ["".join(pending)] * bool(pending)


def blocks(lines: Iterable[Line]) -> Iterator[list[Line]]:
    """Group lines that have no blank line between them."""
    block: list[Line] = []
    for line in lines:
        if line[1].strip(BLANKS):
            block.append(line)
        elif block:
            yield block
            block = []
    if block:
        yield block


def tokens_of(line: str) -> list[str]:
    """Split at ASCII white space only, so that a no-break space stays within its word."""
    return _TOKEN.findall(line)


def codec_name(encoding: str) -> str:
    """Return an encoding's standard name, for text that has no byte order mark."""
    try:
        return codecs.lookup(encoding).name.removesuffix("-sig")
    except LookupError:
        raise ValueError(f"there is no text encoding named {encoding!r}") from None


@contextlib.contextmanager
def open_bytes(path: Path, what: str) -> Iterator[IO[bytes]]:
    """Open a file, and unzip it if it begins as gzip data does. `what` it holds is for errors."""
    try:
        with open(path, "rb") as raw:
            yield gunzipped(raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
    except GzipError as error:
        raise ValueError(f"{os.fspath(path)} is not a usable {what}: {error}") from None


def write_lines(path: Path, parts: Iterable[str | bytes]) -> None:
    """Write text in UTF-8, gzipped if the name ends in `.gz`."""
    is_gzipped = os.fspath(path).lower().endswith(".gz")
    with replacing(path) as raw, contextlib.ExitStack() as stack:
        file = stack.enter_context(gzip.GzipFile("", "wb", 6, raw, 0)) if is_gzipped else raw
        file.writelines(part.encode() if isinstance(part, str) else part for part in parts)


def check_writable(path: Path) -> None:
    """Refuse now a path to which saving would fail only after the work."""
    target = os.path.realpath(path)
    folder, is_other = os.path.dirname(target), os.path.exists(path) and not os.path.isfile(path)
    if not os.path.isdir(folder) or is_other or not os.access(folder, os.W_OK):
        raise OSError(f"cannot save to {path}: it must be a file in a folder that can be written")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a new file beside `path`, which takes that name only once it is whole."""
    target = os.path.realpath(path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(f"cannot save to {os.fspath(path)}: it is not a regular file")
    earlier = os.stat(target) if os.path.exists(target) else None
    # A killed process leaves the new file behind, so it is never more open than the earlier one.
    mode = 0o666 if earlier is None else earlier.st_mode & 0o600
    temporary = os.path.join(os.path.dirname(target), f".loglin-{os.urandom(8).hex()}")
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if earlier is not None:
            copy_access(earlier, temporary)
        replace_file(temporary, target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, temporary):
            raise  # it is about something else, such as the file that is being copied
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


@contextlib.contextmanager
def _opened(source: Source, encoding: str, newline: str) -> Iterator[IO[str]]:
    with contextlib.ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            raw: IO[bytes] = stack.enter_context(open(source, "rb"))
            if os.fspath(source).lower().endswith(".gz"):
                raw = stack.enter_context(gunzipped(raw))
        elif isinstance(source, io.BufferedIOBase | io.RawIOBase):
            raw = source
        else:
            raise TypeError(f"expected a path or a binary file, found {source!r:.60}")
        try:
            text = io.TextIOWrapper(raw, encoding, newline=newline)
        except LookupError:
            raise ValueError(f"there is no text encoding named {encoding!r}") from None
        stack.callback(text.detach)  # the caller's file stays open
        yield text
