"""Files of rows, for the classifiers and the ranker. Output is a prediction a line."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby, pairwise
from typing import TYPE_CHECKING, TypeVar

import numpy as np

import loglin_core as ll
from loglin_core.cli import label_cells
from loglin_core.cli.data_files import DataFile, Examples, Scores, batches, label_scores, located
from loglin_core.cli.label_cells import AnyClassifier
from loglin_core.features.schema import seems_renamed
from loglin_core.formats import libsvm
from loglin_core.formats.cells import NameMatcher
from loglin_core.formats.delimited import line_text
from loglin_core.formats.grid import Key, parse_key
from loglin_core.formats.tables import Table
from loglin_core.formats.weights import given_weights
from loglin_core.models.choices.long_format import LongFormat
from loglin_core.models.choices.multilabel import MultilabelWeights
from loglin_core.support.arrays import split
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.lines import source_name
from loglin_core.support.types import Inputs

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_BATCH = 5000  # rows classified at a time
_MARKS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}  # of a chosen candidate, or another
_Model = TypeVar("_Model", AnyClassifier, ll.Ranker)


def _output(predicted: Iterable[object]) -> str:
    labels = list(map(str, predicted))
    lines = {label: line_text(label) + "\n" for label in set(labels)}
    return "".join(map(lines.__getitem__, labels))


class _ClassifierFile(DataFile[AnyClassifier]):
    def adapt_to(self, model: AnyClassifier) -> None:
        self.settings.multilabel = isinstance(model.state_, MultilabelWeights)

    def scores(self, model: AnyClassifier, examples: Examples) -> Scores:
        if self.settings.multilabel:
            predicted = label_cells.predicted_lists(model, examples.X)
            return label_cells.list_scores(model.classes_, examples.y, predicted)
        return label_scores(model.classes_, examples.y, model.predict(examples.X))

    def _predicted(self, model: AnyClassifier, X: Inputs) -> str:
        if self.settings.multilabel:
            return label_cells.lines_of(label_cells.predicted_lists(model, X))
        return _output(model.predict(X))


class _SparseRows(DataFile[_Model]):
    """LIBSVM's format. Columns that training never saw are ignored."""

    def adapt_to(self, model: _Model) -> None:
        self.settings.multilabel = isinstance(model.state_, MultilabelWeights)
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


class Libsvm(_SparseRows[AnyClassifier], _ClassifierFile):
    """LIBSVM rows, each an example."""

    def read(self) -> Examples:
        rows = list(self._rows())
        weights = given_weights([row.weight for row in rows])
        return Examples(*self._labelled(rows), [[row.number] for row in rows], weights)

    def predictions(self, model: AnyClassifier) -> Iterator[str]:
        for rows in batches(self._rows(), _BATCH):
            with located(self.source, [[row.number] for row in rows]):
                yield self._predicted(model, self._matrix(rows))

    def _rows(self) -> Iterator[libsvm.Row]:
        return libsvm.rows(self.source, self.encoding, bool(self.settings.multilabel))


class Queries(_SparseRows[ll.Ranker]):
    """LIBSVM rows with `qid`. Those of one query are candidates, and the top labels are chosen."""

    def read(self) -> Examples:
        queries = list(self._queries())
        X, y = self._labelled([row for rows in queries for row in rows])
        for rows in queries:
            if len({row.weight for row in rows}) > 1:
                raise self.error("the lines of one qid must have one cost", rows[0].number)
        parts, grades = _slices(queries), np.asarray(y)
        return Examples(
            [X[part] for part in parts],
            [set(np.flatnonzero(grades[part] == grades[part].max()).tolist()) for part in parts],
            [[row.number for row in rows] for rows in queries],
            given_weights([rows[0].weight for rows in queries]),
        )

    def predictions(self, model: ll.Ranker) -> Iterator[str]:
        for queries in batches(self._queries(), _BATCH // 10):
            X = self._matrix([row for rows in queries for row in rows])
            yield _output(model.predict([X[part] for part in _slices(queries)]))

    def scores(self, model: ll.Ranker, examples: Examples) -> Scores:
        # Where all candidates have the same label, as when none is relevant, no choice is wrong.
        X, y, _, _ = examples
        kept = [k for k, chosen in enumerate(y) if len(chosen) < X[k].shape[0]]
        if not kept:
            raise ValueError("in every qid all labels are the same, so there is nothing to score")
        return {"accuracy": model.score([X[k] for k in kept], [y[k] for k in kept])}

    def _queries(self) -> Iterator[list[libsvm.Row]]:
        seen = set()
        for query, rows in groupby(libsvm.rows(self.source, self.encoding), lambda row: row.query):
            candidates = list(rows)
            if query is None or query in seen:
                cause = "each line needs a qid, and the lines of one qid must stand together"
                raise self.error(cause, candidates[0].number)
            seen.add(query)
            yield candidates


def _slices(queries: list[list[libsvm.Row]]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(map(len, queries), initial=0))]


class Csv(_ClassifierFile):
    """A table. It is read whole, since a column's type and decimal mark show only in all of it."""

    flags = ("label", "text", "columns", "header", "decimal")
    _attributes: Sequence[str] = ()  # those of the fitted model, such as colour:red
    _table: Table  # as `read` found it

    def adapt_to(self, model: AnyClassifier) -> None:
        super().adapt_to(model)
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
        return _ids(self._table, parse_key(column))

    def predictions(self, model: AnyClassifier) -> Iterator[str]:
        table, X = self._unlabelled()
        with located(self.source, table.line_numbers):
            yield self._predicted(model, X)

    def _labels(self, table: Table, label: Key, is_training: bool) -> Sequence[object]:
        if self.settings.multilabel:
            return label_cells.label_lists(table, label, is_training)
        return table.labels(label)

    def _other_keys(self) -> list[Key]:
        """Return the columns that are needed, though they hold neither features nor the label."""
        return []

    def _feature_columns(self, table: Table, label: Key) -> dict[str, bool]:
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
        numeric = self.settings.kinds or table.numeric_columns(without=None)
        others = list(map(table.name, self._other_keys()))
        numeric = {name: is_numeric for name, is_numeric in numeric.items() if name not in others}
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


class Choices(Csv):
    """A table in long format: a row for each candidate, of which the label marks the chosen."""

    flags = ("label", "cases", "columns", "header", "decimal")

    def read(self) -> Examples:
        rows, marks, lines, _ = super().read()
        self._layout = layout = self._layout_of(self._table)
        cases = [part.tolist() for part in split(layout.rows, layout.starts)]
        with located(self.source, lines):
            chosen = split(layout.chosen(marks), layout.starts)
        X = [[rows[k] for k in case] for case in cases]
        return Examples(X, chosen, [[lines[k][0] for k in case] for case in cases])

    def ids_in(self, column: str) -> list[str]:
        with located(self.source):
            ids = self._layout.by_case(np.array(super().ids_in(column), object), repr(column))
        return list(ids)

    def predictions(self, model: AnyClassifier | ll.Ranker) -> Iterator[str]:
        assert isinstance(model, ll.Ranker)
        table, X = self._unlabelled()
        with located(self.source, table.line_numbers):
            yield _output(model.predict(X, cases=_ids(table, self._other_keys()[0])))

    def scores(self, model: AnyClassifier | ll.Ranker, examples: Examples) -> Scores:
        return {"accuracy": model.score(examples.X, examples.y)}

    def _layout_of(self, table: Table) -> LongFormat:
        if table.has_header:  # so that a file without the label's column can be read
            self.settings.cases = table.name(self._other_keys()[0])
        return LongFormat.of(_ids(table, self._other_keys()[0]))

    def _labels(self, table: Table, label: Key, is_training: bool) -> Sequence[object]:
        column = table.column(label)
        values = table.numbers({label: [k for k in column if k.lower() not in _MARKS]})[label]
        for cell in (k for k in column if k not in values and k.lower() not in _MARKS):
            raise table.cell_error(label, cell, f"expected 1 if it is chosen or 0, found {cell!r}")
        return [values[k] if k in values else _MARKS[k.lower()] for k in column]

    def _other_keys(self) -> list[Key]:
        if self.settings.cases is None:
            raise ValueError("say which column tells the cases apart: --cases NAME, or its number")
        return [parse_key(self.settings.cases)]


def _ids(table: Table, key: Key) -> list[str]:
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

    def predictions(self, model: AnyClassifier) -> Iterator[str]:
        for lines in batches(self.lines(), _BATCH // 10):
            yield self._predicted(model, [text for _, text in lines])
