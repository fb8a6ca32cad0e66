"""What the command needs of a kind of data file: to read it, to write predictions, and to score."""

import contextlib
import os
import re
import sys
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar, get_args, get_origin

import click

from loglin_core import metrics
from loglin_core.formats import cells
from loglin_core.formats.cells import NameMatcher
from loglin_core.formats.delimited import cell_text
from loglin_core.formats.grid import LineNumbers
from loglin_core.formats.tables import Table
from loglin_core.metrics.report import Report
from loglin_core.support.arrays import Floats
from loglin_core.support.lines import (
    Line,
    Source,
    problem,
    sentence_lines,
    source_name,
    write_lines,
)
from loglin_core.support.stored import expect
from loglin_core.support.system import has_input, is_live, write_output
from loglin_core.support.text import without_controls

Options = dict[str, Any]  # a command's flags, by the names of the parameters that they set
Scores = dict[str, float | Report]
_Item = TypeVar("_Item")
_Model = TypeVar("_Model")
_EXAMPLE_NUMBER = re.compile(r"(?:sequence|case) (\d+)(?:, item (\d+))?: |item (\d+): ")
_FOR_ONE_COMMAND = ("separator", "unlabelled", "repair", "target", "words", "offsets")


@dataclass
class Settings:
    """How a data file is read. A model keeps those of training, so later files are read alike."""

    # The flags.
    format: str | None = None
    label: str | None = None
    text: str | None = None
    columns: str | None = None
    sentence: str | None = None
    sequence: str | None = None
    log_returns: bool | None = None
    separator: str | None = None
    hidden: str | None = None
    unlabelled: bool | None = None
    repair: bool | None = None
    header: bool | None = None
    decimal: str | None = None
    offsets: str | None = None
    cases: str | None = None
    target: str | None = None
    links: str | None = None
    links_base: int | None = None
    decoder: str | None = None
    symmetrize: str | None = None
    probabilities: bool | None = None
    filtered: bool | None = None
    # What the model or its training file showed.
    words: bool | None = None  # whether a token is its first column alone, as for an HMM
    multilabel: bool | None = None  # whether a row has a list of labels
    width: int | None = None  # the number of columns
    names: list[str] | None = None  # of the columns
    positions: list[Any] | None = None  # the fields of a CoNLL file's `Columns`
    kinds: dict[str, bool] | None = None  # whether each column of a table is numeric
    label_name: str | None = None
    text_name: str | None = None
    base: int | None = None  # the first index of a LIBSVM file

    def to_record(self) -> Options:
        """Return the settings that a model file keeps."""
        return {k: v for k, v in vars(self).items() if v is not None and k not in _FOR_ONE_COMMAND}

    @classmethod
    def checked(cls, record: Mapping[str, object]) -> Options:
        """Return the settings of a model file that apply to later files, if their types fit."""
        types = {field.name: get_args(field.type)[0] for field in fields(cls)}
        kept = {k: v for k, v in record.items() if k in types and k not in _FOR_ONE_COMMAND}
        fits = (isinstance(v, get_origin(types[k]) or types[k]) for k, v in kept.items())
        expect(all(fits), "settings in the model file")
        return kept


class Examples(NamedTuple):
    """The arguments of `fit` that a file holds, and the line of each item of each example."""

    X: Any
    y: Any
    lines: LineNumbers
    weights: list[float] | None = None

    @property
    def weight_argument(self) -> Options:
        """The argument that passes the weights to `fit`, if the file has any."""
        return {} if self.weights is None else {"sample_weight": self.weights}


@dataclass
class DataFile(Generic[_Model]):
    """A file in one format, for one family of models.

    Reading a training file completes `settings` with what it shows, such as its number of columns.
    """

    flags: ClassVar[tuple[str, ...]] = ()  # the settings that the user may set
    needs_labels: ClassVar[bool] = True  # for `scores`
    source: Source
    encoding: str
    settings: Settings

    def adapt_to(self, model: _Model) -> None:
        """Learn from a fitted model what it reads. One saved from Python has no settings."""

    def read(self) -> Examples:
        """Read the whole file, for training or scoring."""
        raise NotImplementedError

    def stream(self) -> Examples:
        """Read the file for a model with a budget of memory: as it goes, if the format allows."""
        return self.read()

    def predictions(self, model: _Model) -> Iterator[str]:
        """Yield the output of `predict`, batch by batch. The file need not have labels."""
        raise ValueError(f"{type(model).__name__} does not predict; try evaluate, score or sample")

    def scores(self, model: _Model, examples: Examples) -> Scores:
        """Return what `evaluate` reports."""
        raise NotImplementedError

    def labels_for(self, model: _Model, examples: Examples) -> Any:
        """Return the file's labels as the model's own classes, which need not be text."""
        return examples.y

    def another(self, path: str) -> Self:
        """Return a file that is read as this one was, such as the validation file."""
        return replace(self, source=source_of(path))

    def lines(self) -> Iterator[Line]:
        """Yield the numbered lines."""
        return sentence_lines(self.source, self.encoding)

    def batches(self, items: Iterable[_Item], size: int) -> Iterator[list[_Item]]:
        """Group items as they are read.

        A batch ends early when a pipe runs dry, since its writer may be waiting for the answer. It
        also ends before a bad item, so the output is complete up to the line that the error names.
        """
        source, batch = self.source, []
        pipe = None if isinstance(source, str | os.PathLike) or not is_live(source) else source
        try:
            for item in items:
                batch.append(item)
                if len(batch) == size or (pipe is not None and not has_input(pipe)):
                    yield batch
                    batch = []
        except ValueError:
            yield from [batch] * bool(batch)
            raise
        yield from [batch] * bool(batch)

    def error(self, cause: str, line: int | None = None) -> ValueError:
        """Make the error for a line, or for the file as a whole."""
        if line is None:
            return ValueError(f"{source_name(self.source)}: {cause}")
        return problem(self.source, line, cause)


def source_of(path: str) -> Source:
    """Return a file's path, or else the open pipe or device. That of - is standard input."""
    if os.path.isdir(path):
        raise ValueError(f"{path} is a folder; run the command on each of its files")
    if path == "-":
        return sys.stdin.buffer
    if os.path.isfile(path) or not os.path.exists(path) or path.lower().endswith(".gz"):
        return path
    return click.get_current_context().with_resource(open(path, "rb"))


def unused_name(name: str, taken: Container[str]) -> str:
    """Return the name for a further column, with underscores after it if it is taken."""
    while name in taken:
        name += "_"
    return name


def row_line(row: list[str], delimiter: str) -> str:
    """Write a row with the input's delimiter. Numbers stay as they were written."""
    texts = (
        cell
        if not cell or (delimiter not in cell and cells.number_values(cell))
        else cell_text(cell)
        for cell in row
    )
    return delimiter.join(texts) + "\n"


def extended_rows(
    table: Table, predicted: Iterable[object], names: list[str], probabilities: Floats | None
) -> str:
    """Write a table as it was, with a column of predictions and any named probabilities."""
    delimiter = table.delimiter if table.width > 1 else ","
    decimal = "," if "," in table.decimal_marks else "."
    added = [[str(label)] for label in predicted]
    if probabilities is not None:
        pairs = zip(added, probability_cells(probabilities, decimal), strict=True)
        added = [label + shares for label, shares in pairs]
    rows = [[*row[: table.width], *more] for (_, row), more in zip(table.rows, added, strict=True)]
    if table.has_header:  # pandas leaves its index without a name
        header = [table.names[k] if k in table.used else "" for k in range(table.width)]
        rows.insert(0, [*header, *(unused_name(name, header) for name in ("predicted", *names))])
    return "".join(row_line(row, delimiter) for row in rows)


def probability_names(classes: Iterable[object]) -> list[str]:
    """Return the names of the columns that --probabilities adds."""
    return [f"p({name})" for name in classes]


def probability_cells(probabilities: Floats, decimal: str = ".") -> Iterator[list[str]]:
    """Yield the cells of those columns for each row."""
    return ([f"{p:.6g}".replace(".", decimal) for p in row] for row in probabilities.tolist())


@contextlib.contextmanager
def located(source: Source, lines: LineNumbers = ()) -> Iterator[None]:
    """Reword a model's error about an example as one about a line of the file."""
    try:
        yield
    except (ValueError, TypeError) as error:
        name = source_name(source)
        message = str(error).replace("read_conll(repair=True)", "--repair")
        if message.startswith(f"{name}, line "):  # the model streams the file itself
            raise
        found = _EXAMPLE_NUMBER.match(message)
        if found and (example := int(found[1] or found[3])) < len(lines):
            line = lines[example][: int(found[2] or 0) + 1][-1]
            raise problem(source, line, message[found.end() :]) from error
        raise ValueError(f"{name}: {message}") from error


def label_scores(
    classes: Iterable[object], gold: Sequence[object], predicted: Iterable[object]
) -> Scores:
    """Score labels as text. A file's 1.0 is the model's 1, and its Spam is the model's spam."""
    known = list(map(str, classes))
    matcher = NameMatcher(known)
    names = {label: matcher.get(str(label), str(label)) for label in set(gold) - {None}}
    if not names:
        raise ValueError("there are no labels to score against")
    if set(known).isdisjoint(names.values()):
        raise ValueError(f"no label is one of the model's, which are {known!r:.200}")
    report = metrics.label_report(list(map(names.get, gold)), list(map(str, predicted)))
    return {"accuracy": report.micro["f1"], "macro_f1": report.macro["f1"], "labels": report}


def write_all(path: str | None, texts: Iterable[str]) -> None:
    """Write to a file, or as the texts come to standard output."""
    if path not in (None, "-"):
        write_lines(str(path), texts)
        return
    for text in texts:
        write(text)
        sys.stdout.flush()


def write(text: str) -> None:
    """Write to standard output, with no control characters if that is a terminal."""
    write_output(without_controls(text) if sys.stdout.isatty() else text)
