"""Files of rows, for the classifiers. Output is a prediction a line."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, TypeVar

import numpy as np

import loglin_core as ll
from loglin_core.cli import label_cells
from loglin_core.cli.data_files import (
    DataFile,
    Examples,
    Scores,
    extended_rows,
    label_scores,
    located,
    probability_cells,
    probability_names,
    row_line,
)
from loglin_core.cli.label_cells import AnyClassifier
from loglin_core.features.schema import seems_renamed
from loglin_core.formats import libsvm
from loglin_core.formats.cells import NameMatcher
from loglin_core.formats.delimited import line_text
from loglin_core.formats.grid import Key, LineNumbers, parse_key
from loglin_core.formats.tables import Table
from loglin_core.formats.weights import given_weights
from loglin_core.models.choices.multilabel import MultilabelWeights
from loglin_core.support.arrays import Floats
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.lines import source_name
from loglin_core.support.types import Inputs

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

BATCH = 5000  # rows classified at a time
_Model = TypeVar("_Model", AnyClassifier, ll.Ranker)


def label_lines(predicted: Iterable[object]) -> str:
    """Write a label a line."""
    labels = list(map(str, predicted))
    lines = {label: line_text(label) + "\n" for label in set(labels)}
    return "".join(map(lines.__getitem__, labels))


def probability_lines(predicted: Iterable[object], probabilities: Floats) -> str:
    """Write rows of CSV: a label, and then its row's probabilities."""
    rows = zip(predicted, probability_cells(probabilities), strict=True)
    return "".join(row_line([str(label), *shares], ",") for label, shares in rows)


class _ClassifierFile(DataFile[AnyClassifier]):
    flags: ClassVar[tuple[str, ...]] = ("probabilities",)

    def adapt_to(self, model: AnyClassifier) -> None:
        self.settings.multilabel = isinstance(model.state_, MultilabelWeights)
        if self.settings.probabilities and not hasattr(model, "predict_proba"):
            name = type(model).__name__
            raise ValueError(f"a {name} has no probabilities; run loglin calibrate first")

    def predictions(self, model: AnyClassifier) -> Iterator[str]:
        if self.settings.probabilities:
            yield row_line(["predicted", *probability_names(model.classes_)], ",")
        for X, lines in self._inputs():
            with located(self.source, lines):
                yield self._predicted(model, X)

    def labels_for(self, model: AnyClassifier, examples: Examples) -> list[object]:
        classes = NameMatcher(model.state_.classes)

        @functools.cache
        def find(label: object) -> object:
            return None if label is None else classes.get(str(label), label)

        return [list(map(find, k)) if self.settings.multilabel else find(k) for k in examples.y]

    def scores(self, model: AnyClassifier, examples: Examples) -> Scores:
        if self.settings.multilabel:
            predicted = label_cells.predicted_lists(model, examples.X)
            return label_cells.list_scores(model.classes_, examples.y, predicted)
        return label_scores(model.classes_, examples.y, model.predict(examples.X))

    def _inputs(self) -> Iterator[tuple[Inputs, LineNumbers]]:
        """Yield the rows to predict for, a batch at a time."""
        raise NotImplementedError

    def _predicted(self, model: AnyClassifier, X: Inputs) -> str:
        if self.settings.probabilities:
            return probability_lines(self._cells(model, X), model.predict_proba(X))
        if self.settings.multilabel:
            return label_cells.lines_of(label_cells.predicted_lists(model, X))
        return label_lines(model.predict(X))

    def _cells(self, model: AnyClassifier, X: Inputs) -> Iterable[object]:
        """Return each row's prediction as one cell."""
        if self.settings.multilabel:
            return map(",".join, label_cells.predicted_lists(model, X))
        return list(model.predict(X))


class SparseRows(DataFile[_Model]):
    """LIBSVM's format. Columns that training never saw are ignored."""

    def adapt_to(self, model: _Model) -> None:
        if self.settings.width is None:
            self.settings.width = len(model.state_.encoder)

    def _labelled(
        self, rows: list[libsvm.Row]
    ) -> tuple["csr_matrix", list[list[int]] | np.ndarray]:
        lists = [list(row.labels) for row in rows] if self.settings.multilabel else None
        y = lists or libsvm.labels_of(self.source, rows)
        if self.settings.base is None:
            self.settings.base = libsvm.first_index(rows)
        X = self._matrix(rows)
        self.settings.width = X.shape[1]
        return X, y

    def _matrix(self, rows: list[libsvm.Row]) -> "csr_matrix":
        base = 1 if self.settings.base is None else self.settings.base
        return libsvm.matrix_of(self.source, rows, base, self.settings.width)


class Libsvm(SparseRows[AnyClassifier], _ClassifierFile):
    """LIBSVM rows, each an example."""

    def adapt_to(self, model: AnyClassifier) -> None:
        _ClassifierFile.adapt_to(self, model)
        SparseRows.adapt_to(self, model)

    def read(self) -> Examples:
        rows = list(self._rows())
        weights = given_weights([row.weight for row in rows])
        return Examples(*self._labelled(rows), [[row.number] for row in rows], weights)

    def _inputs(self) -> Iterator[tuple[Inputs, LineNumbers]]:
        for rows in self.batches(self._rows(), BATCH):
            yield self._matrix(rows), [[row.number] for row in rows]

    def _rows(self) -> Iterator[libsvm.Row]:
        return libsvm.rows(self.source, self.encoding, bool(self.settings.multilabel))


class Csv(_ClassifierFile):
    """A table. It is read whole, since a column's type and decimal mark show only in all of it."""

    flags = ("label", "text", "columns", "header", "decimal", "probabilities")
    _attributes: Sequence[str] = ()  # those of the fitted model, such as colour:red
    _table: Table  # as `read` found it

    def adapt_to(self, model: AnyClassifier) -> None:
        super().adapt_to(model)
        kinds, listed = self.settings.kinds, self.settings.columns
        if kinds and listed and listed != (model.reader_settings or {}).get("columns"):
            matcher = NameMatcher(kinds)
            if {matcher.get(name.strip(), "") for name in listed.split(",")} != kinds.keys():
                raise ValueError(
                    f"the model finds its columns {list(kinds)!r:.200} by those names, which "
                    "--columns cannot change; rename them in the file"
                )
        if getattr(model, "features", None) is None:
            encoder = model.state_.encoder
            self._attributes = [str(encoder.name(k)) for k in range(len(encoder))]
        elif self.settings.text is None:
            raise ValueError("say which column holds the text with --text, or use --format text")

    def read(self) -> Examples:
        settings = self.settings
        if (label := self._key(settings.label, settings.label_name)) is None:
            raise ValueError("say which column holds the label: --label NAME, or its number from 0")
        text = self._key(settings.text, settings.text_name)
        keys = [label, *self._other_keys()] if text is None else [label, text]
        self._table = table = Table(
            self.source, self.encoding, keys, settings.header, settings.decimal
        )
        settings.header, settings.names = table.has_header, settings.names or table.names
        is_training = settings.label_name is None and not self._attributes
        settings.label_name = settings.label_name or table.name(label)
        y = self._labels(table, label, is_training)
        if text is not None:
            if settings.columns is not None:
                raise ValueError("--columns does not apply with --text, which names the only one")
            settings.text_name = settings.text_name or table.name(text)
        elif settings.kinds is None:
            settings.kinds = self._feature_columns(table, label)
            for name, is_numeric in settings.kinds.items():
                if not is_numeric and _is_free_text(table.column(name)):
                    self._warn(
                        f"column {name!r} looks like free text, but each whole cell is read as a "
                        f"category; to use its words, pass --text {name!r}"
                    )
        X = self._features(table) if text is None else table.column(text)
        return Examples(X, y, table.line_numbers)

    def ids_in(self, column: str) -> list[str]:
        """Return a column's cell for each example that `read` found. None may be empty."""
        return ids_of(self._table, parse_key(column))

    def predictions(self, model: AnyClassifier) -> Iterator[str]:
        table, X = self._unlabelled()
        with located(self.source, table.line_numbers):
            if self.settings.probabilities:
                names = probability_names(model.classes_)
                yield extended_rows(table, self._cells(model, X), names, model.predict_proba(X))
            else:
                yield self._predicted(model, X)

    def _labels(self, table: Table, label: Key, is_training: bool) -> Sequence[object]:
        if self.settings.multilabel:
            return label_cells.label_lists(table, label, is_training)
        return table.labels(label)

    def _other_keys(self) -> list[Key]:
        """Return the columns that are needed, though they hold neither features nor the label."""
        return []

    def _feature_columns(self, table: Table, label: Key | None) -> dict[str, bool]:
        """Tell whether each column of features is numeric."""
        kinds, others = table.numeric_columns(label), list(map(table.name, self._other_keys()))
        names = [name for name in kinds if name not in others]
        if self.settings.columns is not None:
            wanted = [table.name(parse_key(key)) for key in self.settings.columns.split(",")]
            for name in (name for name in wanted if name not in names):
                raise self.error(f"--columns names {name!r}, which holds no features")
            names = wanted
        # Numbers come before categories, as among the attributes of a data frame.
        return {name: kinds[name] for name in sorted(names, key=lambda name: not kinds[name])}

    def _unlabelled(self) -> tuple[Table, Sequence[str] | Sequence[Mapping[str, object]]]:
        """Read a table that need not have labels, and return its X too."""
        settings = self.settings
        text = settings.text_name or self._key(settings.text, None)
        header = settings.header is not False
        needed = list[Key](settings.kinds or ()) + self._other_keys() if text is None else [text]
        try:
            table = Table(self.source, self.encoding, needed * header, header, settings.decimal)
        except ValueError as error:
            hint = "" if text is None else "; for a text a line, use --format text"
            raise ValueError(f"{error}{hint}") from None
        if not header and settings.names:
            # Without a header, only the number of columns tells whether the label is there.
            unlabelled = [name for name in settings.names if name != settings.label_name]
            if (width := len(table.names)) - len(unlabelled) not in (0, 1):
                cause = f"found {width} columns, but training had {len(unlabelled) + 1}"
                raise table.error(cause)
            table.rename(unlabelled if width == len(unlabelled) else settings.names)
        return table, self._features(table) if text is None else table.column(text)

    def _key(self, flag: str | None, name: str | None) -> Key | None:
        """Return a flagged column. Under a header, its name in training outranks its number."""
        if flag is None:
            return None
        return name if name and self.settings.header else parse_key(flag)

    def _features(self, table: Table) -> Sequence[Mapping[str, object]]:
        """Return the rows as feature dicts, with categories written as the model knows them."""
        numeric = self.settings.kinds or self._feature_columns(table, None)
        from_python = self.settings.names is None
        known = {k: self._categories(k) for k in numeric if from_python or not numeric[k]}
        if from_python:  # whose categories may look like numbers
            coded = {column for column, names in known.items() if set(names) - {"missing"}}
            numeric = numeric | dict.fromkeys(coded.difference(self._attributes), False)
        matchers = {k: NameMatcher(names) for k, names in known.items() if names and not numeric[k]}
        rows = table.features(numeric, matchers)
        for column in matchers:
            found = Counter(str(row[column]) for row in rows if row[column] != "missing")
            if 0 < 2 * len(found) <= found.total() and found.keys().isdisjoint(known[column]):
                self._warn(
                    f"column {column!r} has values such as {min(found)!r:.40}, and none of those "
                    f"that training had, such as {known[column][0]!r:.40}"
                )
            new = Counter({value: n for value, n in found.items() if value not in known[column]})
            trained = [value for value in known[column] if value != "missing"]
            if seems_renamed(len(trained), [found[value] for value in trained], [*new.values()]):
                self._warn(
                    f"column {column!r} has the new value {new.most_common(1)[0][0]!r:.40}, which "
                    f"has no weight; training had {trained!r:.200}"
                )
        for column in (k for k in numeric if numeric[k] and k in self._attributes):
            if f"{column}:missing" not in self._attributes:
                for k in [k for k, row in enumerate(rows) if row[column] == "missing"][:1]:
                    cause = "a missing number counts as 0, since training had none"
                    table.warn(column, table.column(column)[k], cause)
        return rows

    def _categories(self, column: str) -> list[str]:
        prefix = f"{column}:"
        return [name[len(prefix) :] for name in self._attributes if name.startswith(prefix)]

    def _warn(self, cause: str) -> None:
        warn(f"{source_name(self.source)}: {cause}", InputWarning)


def ids_of(table: Table, key: Key) -> list[str]:
    """Return a column of ids, none of which may be empty."""
    if "" in (ids := table.categories(key)):
        raise table.cell_error(key, "", f"the id in column {table.name(key)!r} is missing")
    return ids


def _is_free_text(column: list[str]) -> bool:
    """Tell whether most filled cells are phrases that occur in no other row."""
    counts = Counter(filter(None, column))
    phrases = sum(count == 1 and len(cell.split(None, 2)) > 2 for cell, count in counts.items())
    return 2 * phrases > counts.total()


class Texts(_ClassifierFile):
    """A text a line, without labels."""

    def read(self) -> Examples:
        raise self.error("plain text has no labels; use a CSV or TSV file")

    def _inputs(self) -> Iterator[tuple[Inputs, LineNumbers]]:
        for lines in self.batches(self.lines(), BATCH // 10):
            yield [text for _, text in lines], [[number] for number, _ in lines]
