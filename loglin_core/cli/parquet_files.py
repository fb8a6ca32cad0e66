"""Parquet files, whose columns go to the models as they are, through Arrow."""

import contextlib
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, ClassVar

import loglin_core as ll
from loglin_core.cli.data_files import (
    DataFile,
    Examples,
    Scores,
    label_scores,
    located,
    unused_name,
)
from loglin_core.cli.label_cells import AnyClassifier, list_scores, predicted_lists
from loglin_core.cli.span_files import span_scores
from loglin_core.cli.tagger_files import AnyTagger, tagger_scores
from loglin_core.cli.text_files import language_model_scores
from loglin_core.formats.json_records import json_line
from loglin_core.models.choices.multilabel import MultilabelWeights
from loglin_core.support.errors import counting_from, needs
from loglin_core.support.lines import replacing

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

_BATCH = 20_000  # rows at a time
ParquetModel = AnyTagger | AnyClassifier | ll.SpanExtractor | ll.NGram


def _pyarrow() -> ModuleType:
    with needs("arrow"):
        import pyarrow
        import pyarrow.parquet
    module: ModuleType = pyarrow
    return module


class Parquet(DataFile[ParquetModel]):
    """--text names the column of texts or of tokens. Output has a further column, "predicted"."""

    flags: ClassVar[tuple[str, ...]] = ("label", "text")
    takes_text = True  # whether the model reads one column, rather than all but the label

    def read(self) -> Examples:
        with self._opened() as file:
            table = file.read()
        label = self.settings.label and self._column(table.schema, self.settings.label)
        if label is None and self.needs_labels:
            raise ValueError("say which column holds the labels: --label NAME")
        return Examples(self._inputs(table), label and table[label].to_pylist(), [])

    def batches(self) -> Iterator[tuple["pa.Table", "pa.Table | pa.ChunkedArray", int]]:
        """Yield some rows as a table, the model's input in them, and the number of rows before."""
        first = 0
        with self._opened() as file:
            for batch in file.iter_batches(_BATCH) if file.metadata.num_rows else [file.read()]:
                yield (table := _pyarrow().table(batch)), self._inputs(table), first
                first += len(table)

    def tables(self, model: ParquetModel) -> Iterator["pa.Table"]:
        """Yield the rows with their predictions."""
        if isinstance(model, ll.NGram):
            raise ValueError("NGram does not predict; try evaluate, score or sample")
        for table, X, first in self.batches():
            with located(self.source), counting_from(first):
                yield with_column(table, "predicted", model.predict(X, output="arrow"))

    def predictions(self, model: ParquetModel) -> Iterator[str]:
        return as_json_lines(self.tables(model))

    def scores(self, model: ParquetModel, examples: Examples) -> Scores:
        if isinstance(model, ll.NGram):
            return language_model_scores(model, examples)
        if isinstance(model, ll.SpanExtractor):
            return span_scores(model, examples)
        if not isinstance(model, AnyClassifier):
            return tagger_scores(model, examples)
        if isinstance(model.state_, MultilabelWeights):
            return list_scores(model.classes_, examples.y, predicted_lists(model, examples.X))
        return label_scores(model.classes_, examples.y, model.predict(examples.X))

    @contextlib.contextmanager
    def _opened(self) -> Iterator["pq.ParquetFile"]:
        arrow = _pyarrow()
        if not isinstance(self.source, str):
            raise ValueError("Parquet cannot be read from standard input; name the file")
        with open(self.source, "rb") as file:  # pyarrow would take some names for addresses
            try:
                yield arrow.parquet.ParquetFile(file)
            except (arrow.ArrowException, OSError) as error:
                raise self.error(f"this is not Parquet, or is damaged: {error}") from None

    def _inputs(self, table: "pa.Table") -> "pa.Table | pa.ChunkedArray":
        names, label = table.column_names, (self.settings.label or "").lower()
        others = [name for name in names if name.lower() != label]
        if self.settings.text is not None:
            return table[self._column(table.schema, self.settings.text)]
        if not self.takes_text:
            return table.select(others)
        usual = [name for name in others if name.lower() in ("text", "tokens")] or others
        if len(usual) != 1:
            raise self.error(f"say with --text which of {others!r:.200} holds the text or tokens")
        return table[usual[0]]

    def _column(self, schema: "pa.Schema", wanted: str) -> str:
        names = [name for name in schema.names if name.lower() == wanted.lower()]
        if wanted not in names and len(names) != 1:
            raise self.error(f"there is no column {wanted!r} among {schema.names!r:.200}")
        return wanted if wanted in names else str(names[0])


class ParquetRows(Parquet):
    """For a classifier, which without --text reads all columns but the label."""

    takes_text = False

    def adapt_to(self, model: ParquetModel) -> None:
        if isinstance(model, AnyClassifier) and getattr(model, "features", None) is not None:
            self.takes_text = model.state_.encoder.column_names is None


class ParquetText(Parquet):
    """For a language model."""

    flags = ("text",)
    needs_labels = False


def names_parquet(path: str | None) -> bool:
    """Tell whether an output is to be Parquet."""
    return path is not None and path.lower().endswith((".parquet", ".pq"))


def with_column(table: "pa.Table", name: str, values: object) -> "pa.Table":
    """Append a column, under a name that the table does not have yet."""
    return table.append_column(unused_name(name, table.column_names), _pyarrow().array(values))


def as_json_lines(tables: Iterable["pa.Table"]) -> Iterator[str]:
    """Write rows as JSONL."""
    return ("".join(map(json_line, table.to_pylist())) for table in tables)


def write_parquet(path: str, tables: Iterable["pa.Table"]) -> None:
    """Write tables of one schema. A failure leaves an earlier file whole."""
    with replacing(path) as file, contextlib.ExitStack() as stack:
        writer = None
        for table in tables:
            writer = writer or stack.enter_context(
                _pyarrow().parquet.ParquetWriter(file, table.schema)
            )
            writer.write_table(table)
