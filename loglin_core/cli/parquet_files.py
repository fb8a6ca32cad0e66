"""Parquet files, whose columns go to the models as they are, through Arrow."""

import base64
import contextlib
import json
import math
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, ClassVar

import numpy as np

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
from loglin_core.support.arrays import Flags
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

    def row_batches(self) -> Iterator[tuple["pa.Table", "pa.Table | pa.ChunkedArray", int]]:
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
        for table, X, first in self.row_batches():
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


def filtered(table: "pa.Table", kept: Flags, first: int) -> "pa.Table":
    """Keep some rows of a table, which `first` rows of its file come before."""
    table = _with_range_index(table, first)
    if "_view" not in str(table.schema.types):
        return table.filter(kept)
    # pyarrow can slice a column of views, but cannot filter it.
    runs = np.flatnonzero(np.diff(kept, prepend=False, append=False)).reshape(-1, 2).tolist()
    return _pyarrow().concat_tables([table[:0], *(table[a:b] for a, b in runs)]).combine_chunks()


def _with_range_index(table: "pa.Table", first: int) -> "pa.Table":
    """Make a column of an index that pandas stored as a range, unless it only counts the rows."""
    described = table.schema.pandas_metadata or {}
    match described.get("index_columns"):
        case [{"start": int(start), "step": int(step), "name": name}] if name or start or step != 1:
            field = unused_name(name or "__index_level_0__", table.column_names)
            types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
            described["index_columns"] = [field]
            described["columns"].append({"name": name, "field_name": field} | types)
            table = with_column(table, field, start + step * np.arange(first, first + len(table)))
            metadata = table.schema.metadata | {b"pandas": json.dumps(described)}
            return table.replace_schema_metadata(metadata)
    return table


def as_json_lines(tables: Iterable["pa.Table"]) -> Iterator[str]:
    """Write rows as JSONL."""
    return ("".join(map(json_line, map(_for_json, table.to_pylist()))) for table in tables)


def _for_json(value: object) -> object:
    """Turn NaN and the infinities into null, and bytes into Base64."""
    if isinstance(value, dict):
        return {key: _for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_for_json, value))
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_parquet(path: str, tables: Iterable["pa.Table"]) -> None:
    """Write tables of one schema. A failure leaves an earlier file whole."""
    with replacing(path) as file, contextlib.ExitStack() as stack:
        writer = None
        for table in tables:
            writer = writer or stack.enter_context(
                _pyarrow().parquet.ParquetWriter(file, table.schema)
            )
            writer.write_table(table)
