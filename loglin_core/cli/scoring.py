"""`loglin score`: the perplexity of each record of a text, or the records within some bounds."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress
from typing import Any, TypeVar

import click
import numpy as np

import loglin_core as ll
from loglin_core.cli import parquet_files as parquet
from loglin_core.cli.convert import check_output, open_model
from loglin_core.cli.data_files import Settings, batches, located, source_of, write_all
from loglin_core.cli.file_formats import encoding_flag, named_format
from loglin_core.cli.span_files import Annotations
from loglin_core.cli.text_files import SURELY_A_TREE
from loglin_core.formats.json_records import json_line
from loglin_core.formats.sentences import Blocks
from loglin_core.support.arrays import Flags, Floats, starts_of
from loglin_core.support.lines import Source, line_blocks, problem, tokens_of

_Input, _Output = TypeVar("_Input"), TypeVar("_Output")
_Columns = dict[str, Floats]


@dataclass
class _Judge:
    """Scores texts, and tells which to keep."""

    model: Any
    source: Source
    least: float | None
    most: float | None
    most_unknown: float | None
    shows_unknown: bool

    @property
    def filters(self) -> bool:
        return (self.least, self.most, self.most_unknown) != (None, None, None)

    def of_lines(self, block: str, first: int = 0) -> tuple[_Columns, Flags]:
        """Judge each line of a block, which `first` lines come before."""
        return self._judged(*self._sums(block, first))

    def of_documents(self, texts: list[str]) -> tuple[_Columns, Flags]:
        """Judge texts whose lines are sentences. Blank lines do not count."""
        lines = [[line for line in text.split("\n") if line.strip()] or [""] for text in texts]
        starts = starts_of(list(map(len, lines)))[:-1]
        block = "".join(line.rstrip("\r") + "\n" for each in lines for line in each)
        sums = self._sums(block.encode("utf-8", "replace").decode(), None)
        return self._judged(*(np.add.reduceat(values, starts) for values in sums))

    def _sums(self, block: str, first: int | None) -> tuple[Any, Any, Any]:
        """Return each line's log probability, its number of words, and of unknown words."""
        if isinstance(model := self.model, ll.NGram):
            scores = model.state_.score(Blocks([block]), model.normalize, None, warns=not first)
            return scores.totals, np.c_[scores.lengths, scores.lengths - 1], scores.unknown
        lines = block.split("\n")[:-1]
        numbers = [[] if first is None else [first + k + 1] for k in range(len(lines))]
        for number, text in zip(numbers, lines, strict=True):
            if number and SURELY_A_TREE.match(text):
                cause = "this is a tree; score takes a sentence a line"
                raise problem(self.source, number[0], cause)
        X = list(map(tokens_of, lines))
        with located(self.source, numbers if first is not None else []):
            sizes = np.array(list(map(len, X)))
            return model.log_probability(X), np.c_[sizes + 1, sizes], 0 * sizes

    def _judged(self, totals: Floats, sizes: Floats, unknown: Floats) -> tuple[_Columns, Flags]:
        with np.errstate(over="ignore"):
            perplexities = np.exp(-totals / sizes[:, 0])
        shares = unknown / np.maximum(sizes[:, 1], 1)
        kept = perplexities >= (self.least or 0)
        kept &= perplexities <= (math.inf if self.most is None else self.most)
        kept &= shares <= (1 if self.most_unknown is None else self.most_unknown)
        more = {"unknown_share": shares} if self.shows_unknown else {}
        return {"perplexity": perplexities} | more, kept


@click.command()
@click.argument("model")
@click.argument("file", default="-")
@click.option("-o", "--output", help="A file to write. It may be Parquet if the input is.")
@click.option(
    "--format", type=click.Choice(["text", "jsonl", "parquet"]), help="By default, as named."
)
@click.option("--text", help="The JSON field or the column of the text.")
@encoding_flag
@click.option("--unknown", is_flag=True, help="For n-grams: add the share of unknown words.")
@click.option("--min", "least", type=float, help="Keep only records of at least this perplexity.")
@click.option("--max", "most", type=float, help="Keep only records of at most this perplexity.")
@click.option("--max-unknown", type=click.FloatRange(0, 1), help="Likewise for that share.")
def score(
    model: str,
    file: str,
    output: str | None,
    format: str | None,
    text: str | None,
    encoding: str,
    unknown: bool,
    least: float | None,
    most: float | None,
    max_unknown: float | None,
) -> None:
    """Write the perplexity of each line or record, counting a line's end as a word.

    With a bound, write just the lines or records within it.
    """
    loaded, source = open_model(model, mmap=True), source_of(file)
    if not isinstance(loaded, ll.NGram | ll.PCFG | ll.HMM | ll.FeatureHMM):
        raise ValueError(f"{model} holds a {type(loaded).__name__}, which is no model of sentences")
    if (unknown or max_unknown is not None) and not isinstance(loaded, ll.NGram):
        raise ValueError("--unknown is for n-gram models")
    for path in (model, file) if output else ():
        check_output(str(output), path)
    judge, settings = _Judge(loaded, source, least, most, max_unknown, unknown), Settings(text=text)
    format = format or named_format(file)
    if format == "parquet":
        tables = _of_tables(judge, parquet.ParquetText(source, encoding, settings))
        if parquet.names_parquet(output):
            parquet.write_parquet(str(output), tables)
        else:
            write_all(output, parquet.as_json_lines(tables))
    elif parquet.names_parquet(output):
        raise ValueError("the output can be Parquet only if the input is")
    elif format == "jsonl" or text is not None:
        write_all(output, _of_records(judge, Annotations(source, encoding, settings)))
    else:
        write_all(output, _of_lines(judge, source, encoding))


def _of_lines(judge: _Judge, source: Source, encoding: str) -> Iterator[str]:
    def numbered() -> Iterator[tuple[str, int]]:
        first = 0
        for block in line_blocks(source, encoding):
            yield block, first
            first += block.count("\n")

    for (block, _), (columns, kept) in _ahead(lambda item: judge.of_lines(*item), numbered()):
        if judge.filters:
            yield "".join(f"{line}\n" for line in compress(block.split("\n"), kept))
        else:
            template = "\t".join(["{:.4f}"] * len(columns)) + "\n"
            yield "".join(map(template.format, *(each.tolist() for each in columns.values())))


def _of_records(judge: _Judge, file: Annotations) -> Iterator[str]:
    judged = _ahead(
        lambda batch: judge.of_documents([t for _, t in batch]), batches(file.texts(), 2000)
    )
    for batch, (columns, kept) in judged:
        for name, values in columns.items():
            for (record, _), value in zip(batch, values.round(4).tolist(), strict=True):
                record[name] = value if value < math.inf else None
        yield "".join(json_line(record) for record, _ in compress(batch, kept))


def _of_tables(judge: _Judge, file: parquet.Parquet) -> Iterator[Any]:
    for table, column, _ in file.batches():
        texts = column.to_pylist()
        if not all(text is None or isinstance(text, str) for text in texts):
            raise file.error(f"expected a column of texts, found one of {column.type}")
        columns, kept = judge.of_documents([text or "" for text in texts] or [""])
        for name, values in columns.items():
            table = parquet.with_column(table, name, values[: len(texts)])
        yield table.filter(kept[: len(texts)])


def _ahead(
    function: Callable[[_Input], _Output], items: Iterable[_Input]
) -> Iterator[tuple[_Input, _Output]]:
    """Yield each item with its result, which is computed while the next is read."""
    with ThreadPoolExecutor(1) as pool:
        pending = None
        for item in items:
            earlier, pending = pending, (item, pool.submit(function, item))
            if earlier:
                yield earlier[0], earlier[1].result()
        if pending:
            yield pending[0], pending[1].result()
