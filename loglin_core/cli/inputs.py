"""What the command needs of a file format."""

import contextlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, ClassVar, NamedTuple, TypeVar

from loglin_core.support.lines import Source, source_name
from loglin_core.support.system import write_output
from loglin_core.support.text import without_controls

Predict = Callable[..., Any]
Settings = dict[str, Any]
_T = TypeVar("_T")
_PLACE = re.compile(r"(?:sequence|case) (\d+)(?:, item (\d+))?: |item (\d+): ")


class Examples(NamedTuple):
    """A file's examples, with the line of each item of each."""

    X: Any
    y: Any
    lines: Sequence[list[int]]
    weights: list[float] | None = None  # if the file gives any

    @property
    def weighting(self) -> dict[str, list[float]]:
        """The argument that passes the weights to `fit`, if there are any."""
        return {} if self.weights is None else {"sample_weight": self.weights}


@dataclass
class Format:
    """Reads one format. `settings` go into the model file, so later files are read alike.

    Reading the training file completes them with what it shows, such as its number of columns.
    """

    options: ClassVar[tuple[str, ...]] = ()  # the flags that apply
    encoding: str = "utf-8-sig"
    settings: Settings = field(default_factory=dict)

    def read(self, source: Source) -> Examples:
        """Read a labelled file."""
        raise NotImplementedError

    def predictions(self, source: Source, predict: Predict) -> Iterator[str]:
        """Yield the output for a file that may or may not have labels, batch by batch."""
        raise NotImplementedError


def key_of(text: str) -> int | str:
    """Read a flag that gives a column by its name or its number."""
    return int(text) if text.strip().removeprefix("-").isdecimal() else text.strip()


def batches(items: Iterable[_T], size: int) -> Iterator[list[_T]]:
    """Group items as they come."""
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


@contextlib.contextmanager
def located(source: Source, lines: Sequence[list[int]]) -> Iterator[None]:
    """Reword a model's complaint about an item as one about a line of the file."""
    try:
        yield
    except (ValueError, TypeError) as error:
        message = str(error).replace("read_conll(repair=True)", "--repair")
        if message.startswith(
            f"{source_name(source)}, line "
        ):  # from a file that the model streams
            raise
        if (place := _PLACE.match(message)) and int(place[1] or place[3]) < len(lines):
            own = lines[int(place[1] or place[3])]
            line = own[min(int(place[2] or 0), len(own) - 1)]
            raise ValueError(
                f"{source_name(source)}, line {line}: {message[place.end() :]}"
            ) from error
        raise ValueError(f"{source_name(source)}: {message}") from error


def write(text: str) -> None:
    """Write to standard output, and never steer a terminal."""
    write_output(without_controls(text) if sys.stdout.isatty() else text)
