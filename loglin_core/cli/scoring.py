"""`loglin score`: the perplexity of each record of a text, or the records within some bounds."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, compress
from typing import TYPE_CHECKING, TypeVar

import click
import numpy as np

import loglin_core as ll
from loglin_core.cli import parquet_files as parquet
from loglin_core.cli.convert import check_output, open_model
from loglin_core.cli.data_files import Settings, located, source_of, unused_name, write_all
from loglin_core.cli.file_formats import encoding_flag, named_format, refuse_records
from loglin_core.cli.inference import SentenceModel
from loglin_core.cli.span_files import Annotations
from loglin_core.cli.text_files import SURELY_A_TREE
from loglin_core.formats.json_records import json_line
from loglin_core.formats.sentences import Blocks, Lines
from loglin_core.models.chains.ngram_tables import Scores
from loglin_core.support.arrays import Flags, Floats, starts_of
from loglin_core.support.errors import counting_from
from loglin_core.support.lines import Source, line_blocks, problem, tokens_of
from loglin_core.support.stored import Record

if TYPE_CHECKING:
    import pyarrow as pa

_Input = TypeVar("_Input")
_Output = TypeVar("_Output")
_Verdict = tuple[dict[str, Floats], Flags]  # the figures by name, and which texts to keep
_BATCH = 2000  # JSON records at a time


@dataclass
class _Scorer:
    """Scores texts, and tells which to keep."""

    model: SentenceModel
    source: Source
    least: float | None
    most: float | None
    most_unknown: float | None
    least_words: int | None
    shows_unknown: bool
    is_first_batch: bool = True  # only that one warns of text whose words are unknown

    @property
    def has_bounds(self) -> bool:
        return (self.least, self.most, self.most_unknown, self.least_words) != (None,) * 4

    def of_lines(self, block: str, first: int) -> _Verdict:
        """Score each line of a block, which `first` lines come before."""
        if isinstance(self.model, ll.NGram):
            return self._verdict(self._ngram_scores(self.model, Blocks([block])))
        lines = block.split("\n")[:-1]
        for number, text in enumerate(lines, first + 1):
            if SURELY_A_TREE.match(text):
                raise problem(self.source, number, "this is a tree; score takes a sentence a line")
        with located(self.source, [[first + k + 1] for k in range(len(lines))]):
            return self._verdict(self._sentence_scores(list(map(tokens_of, lines))))

    def of_documents(self, texts: list[str]) -> _Verdict:
        """Score texts whose lines are sentences. Blank lines do not count."""
        if isinstance(self.model, ll.NGram):
            return self._verdict(self._ngram_scores(self.model, Lines(texts)))
        documents = [list(filter(None, map(tokens_of, t.split("\n")))) or [[]] for t in texts]
        with located(self.source):
            scores = self._sentence_scores(list(chain.from_iterable(documents)))
        return self._verdict(scores.pooled(starts_of(list(map(len, documents)))[:-1]))

    def of_column(self, column: "pa.ChunkedArray") -> _Verdict:
        """Score a column of texts, or of lists of words."""
        if isinstance(self.model, ll.NGram):
            with located(self.source):
                return self._verdict(self._ngram_scores(self.model, column))
        rows = column.to_pylist()
        if all(row is None or isinstance(row, str) for row in rows):
            return self.of_documents([text or "" for text in rows])
        with located(self.source):
            return self._verdict(self._sentence_scores([words or [] for words in rows]))

    def _ngram_scores(self, model: ll.NGram, X: object) -> Scores:
        warns, self.is_first_batch = self.is_first_batch, False
        return model.state_.score(X, model.normalize, None, warns=warns)

    def _sentence_scores(self, X: list[list[str]]) -> Scores:
        totals, ones = self.model.log_probability(X), np.ones(len(X), np.int64)
        lengths = np.array([len(words) + 1 for words in X], np.int64)
        return Scores(totals, lengths, 0 * ones, ones, np.empty(0))

    def _verdict(self, scores: Scores) -> _Verdict:
        perplexities, shares = scores.perplexities(), scores.unknown_shares()
        kept = perplexities >= (self.least or 0)
        kept &= perplexities <= (math.inf if self.most is None else self.most)
        kept &= shares <= (1 if self.most_unknown is None else self.most_unknown)
        kept &= scores.lengths - scores.sentences >= (self.least_words or 0)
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
@click.option("--min-words", type=click.IntRange(0), help="Keep only records of so many words.")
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
    min_words: int | None,
) -> None:
    """Write the perplexity of each line or record.

    A line's end counts as a word. With a bound, write just the lines or records within it.
    """
    loaded, source = open_model(model, mmap=True), source_of(file)
    if not isinstance(loaded, SentenceModel):
        raise ValueError(
            f"{model} holds a {type(loaded).__name__}, but score takes a model of sentences: an "
            "NGram, a PCFG, an HMM or a FeatureHMM; try evaluate"
        )
    if any(bound is not None and math.isnan(bound) for bound in (least, most, max_unknown)):
        raise ValueError("a bound must be a number, found nan")
    if least is not None and most is not None and least > most:
        raise ValueError(f"--min {least:g} is above --max {most:g}, so nothing would be kept")
    if (unknown or max_unknown is not None) and not isinstance(loaded, ll.NGram):
        raise ValueError("--unknown is for n-gram models")
    for path in (model, file) if output else ():
        check_output(str(output), path)
    scorer, settings = (
        _Scorer(loaded, source, least, most, max_unknown, min_words, unknown),
        Settings(text=text),
    )
    is_stated, format = format is not None, format or named_format(file)
    if format == "parquet":
        tables = _of_tables(scorer, parquet.ParquetText(source, encoding, settings))
        if parquet.names_parquet(output):
            parquet.write_parquet(str(output), tables)
        else:
            write_all(output, parquet.as_json_lines(tables))
    elif parquet.names_parquet(output):
        raise ValueError("the output can be Parquet only if the input is")
    elif format == "jsonl" or text is not None:
        write_all(output, _of_records(scorer, Annotations(source, encoding, settings)))
    else:
        if not is_stated:
            refuse_records(ll.NGram, file, encoding)
        write_all(output, _of_lines(scorer, source, encoding))


def _of_lines(scorer: _Scorer, source: Source, encoding: str) -> Iterator[str]:
    def numbered() -> Iterator[tuple[str, int]]:
        first = 0
        for block in line_blocks(source, encoding):
            yield block, first
            first += block.count("\n")

    for (block, _), (columns, kept) in _ahead(lambda item: scorer.of_lines(*item), numbered()):
        if scorer.has_bounds:
            yield "".join(f"{line}\n" for line in compress(block.split("\n"), kept))
        else:
            template = "\t".join(["{:.4f}"] * len(columns)) + "\n"
            yield "".join(map(template.format, *(each.tolist() for each in columns.values())))


def _of_records(scorer: _Scorer, file: Annotations) -> Iterator[str]:
    def scored(batch: list[tuple[Record, str]]) -> _Verdict:
        # JSON can hold half of a surrogate pair, and UTF-8 cannot.
        return scorer.of_documents([text.encode("utf-8", "replace").decode() for _, text in batch])

    for batch, (columns, kept) in _ahead(scored, file.batches(file.texts(), _BATCH)):
        for name, values in columns.items():
            for (record, _), value in zip(batch, values.round(4).tolist(), strict=True):
                record[unused_name(name, record)] = value if value < math.inf else None
        yield "".join(json_line(record) for record, _ in compress(batch, kept))


def _of_tables(scorer: _Scorer, file: parquet.Parquet) -> Iterator["pa.Table"]:
    for table, column, first in file.row_batches():
        with counting_from(first):
            columns, kept = scorer.of_column(column)
        for name, values in columns.items():
            table = parquet.with_column(table, name, values)
        yield parquet.filtered(table, kept, first) if scorer.has_bounds else table


def _ahead(
    function: Callable[[_Input], _Output], items: Iterable[_Input]
) -> Iterator[tuple[_Input, _Output]]:
    """Yield each item with its result, which is computed while the next is read."""
    with ThreadPoolExecutor(1) as pool:
        pending = None
        rest = iter(items)
        while True:
            try:
                item = next(rest)
            except StopIteration:
                break
            except ValueError:  # the items before a bad one still get their results
                if pending:
                    yield pending[0], pending[1].result()
                raise
            earlier, pending = pending, (item, pool.submit(function, item))
            if earlier:
                yield earlier[0], earlier[1].result()
        if pending:
            yield pending[0], pending[1].result()
