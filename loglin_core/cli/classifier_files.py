"""Files of rows, for the classifiers and the ranker. Output is a prediction a line."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby, pairwise
from typing import TYPE_CHECKING, TypeVar

import numpy as np

import loglin_core as ll
from loglin_core.cli.data_files import DataFile, Examples, Scores, batches, label_scores, located
from loglin_core.formats import libsvm
from loglin_core.formats.cells import NameMatcher
from loglin_core.formats.delimited import line_text
from loglin_core.formats.grid import Key, parse_key
from loglin_core.formats.tables import Table
from loglin_core.formats.weights import given_weights
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.lines import source_name

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_BATCH = 5000  # rows classified at a time
_Classifier = ll.MaxEnt | ll.Perceptron | ll.LinearSVM | ll.NaiveBayes
_Model = TypeVar("_Model", _Classifier, ll.Ranker)


def _output(predicted: Iterable[object]) -> str:
    labels = list(map(str, predicted))
    lines = {label: line_text(label) + "\n" for label in set(labels)}
    return "".join(map(lines.__getitem__, labels))


class _ClassifierFile(DataFile[_Classifier]):
    def scores(self, model: _Classifier, examples: Examples) -> Scores:
        return label_scores(model.classes_, examples.y, model.predict(examples.X))


class _SparseRows(DataFile[_Model]):
    """LIBSVM's format. Columns that training never saw are ignored."""

    def adapt_to(self, model: _Model) -> None:
        if self.settings.width is None:
            self.settings.width = len(model.state_.encoder)

    def _labelled(self, rows: list[libsvm.Row]) -> tuple["csr_matrix", np.ndarray]:
        y = libsvm.labels_of(self.source, rows)
        if self.settings.base is None:
            self.settings.base = libsvm.first_index(rows)
        X = self._matrix(rows)
        self.settings.width = X.shape[1]
        return X, y

    def _matrix(self, rows: list[libsvm.Row]) -> "csr_matrix":
        base = 1 if self.settings.base is None else self.settings.base
        return libsvm.matrix_of(self.source, rows, base, self.settings.width)


class Libsvm(_SparseRows[_Classifier], _ClassifierFile):
    """LIBSVM rows, each an example."""

    def read(self) -> Examples:
        rows = list(libsvm.rows(self.source, self.encoding))
        weights = given_weights([row.weight for row in rows])
        return Examples(*self._labelled(rows), [[row.number] for row in rows], weights)

    def predictions(self, model: _Classifier) -> Iterator[str]:
        for rows in batches(libsvm.rows(self.source, self.encoding), _BATCH):
            with located(self.source, [[row.number] for row in rows]):
                yield _output(model.predict(self._matrix(rows)))


class Queries(_SparseRows[ll.Ranker]):
    """LIBSVM rows with `qid`. Those of one query are candidates, and the top labels are chosen."""

    def read(self) -> Examples:
        queries = list(self._queries())
        X, y = self._labelled([row for rows in queries for row in rows])
        for rows in queries:
            if len({row.weight for row in rows}) > 1:
                raise self.error("the lines of one qid must have one cost", rows[0].number)
        parts = _slices(queries)
        return Examples(
            [X[part] for part in parts],
            [set(np.flatnonzero(y[part] == y[part].max()).tolist()) for part in parts],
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

    flags = ("label", "text", "header", "decimal")
    _attributes: Sequence[str] = ()  # those of the fitted model, such as colour:red

    def adapt_to(self, model: _Classifier) -> None:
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
        keys = [label] if text is None else [label, text]
        table = Table(self.source, self.encoding, keys, settings.header, settings.decimal)
        settings.header, settings.names = table.has_header, settings.names or table.names
        settings.label_name, y = settings.label_name or table.name(label), table.labels(label)
        if text is not None:
            settings.text_name = settings.text_name or table.name(text)
        elif settings.kinds is None:
            settings.kinds = table.numeric_columns(without=label)
            for name, is_numeric in settings.kinds.items():
                if not is_numeric and _is_free_text(table.column(name)):
                    self._warn(
                        f"column {name!r} looks like free text, but each whole cell is read as a "
                        f"category; to use its words, pass --text {name!r}"
                    )
        X = self._features(table) if text is None else table.column(text)
        return Examples(X, y, table.line_numbers)

    def predictions(self, model: _Classifier) -> Iterator[str]:
        settings = self.settings
        text = settings.text_name or self._key(settings.text, None)
        header = settings.header is not False
        needed = list[Key](settings.kinds or ()) if text is None else [text]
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
        X = self._features(table) if text is None else table.column(text)
        with located(self.source, table.line_numbers):
            yield _output(model.predict(X))

    def _key(self, flag: str | None, name: str | None) -> Key | None:
        """Return a flagged column. Under a header, its name in training outranks its number."""
        if flag is None:
            return None
        return name if name and self.settings.header else parse_key(flag)

    def _features(self, table: Table) -> Sequence[Mapping[str, object]]:
        """Return the rows as feature dicts, with categories written as the model knows them."""
        numeric = self.settings.kinds or table.numeric_columns(without=None)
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
        return rows

    def _categories(self, column: str) -> list[str]:
        prefix = f"{column}:"
        return [name[len(prefix) :] for name in self._attributes if name.startswith(prefix)]

    def _warn(self, cause: str) -> None:
        warn(f"{source_name(self.source)}: {cause}", InputWarning)


def _is_free_text(column: list[str]) -> bool:
    """Tell whether most filled cells are phrases that occur in no other row."""
    counts = Counter(filter(None, column))
    phrases = sum(count == 1 and len(cell.split(None, 2)) > 2 for cell, count in counts.items())
    return 2 * phrases > counts.total()


class Texts(_ClassifierFile):
    """A text a line, without labels."""

    def read(self) -> Examples:
        raise self.error("plain text has no labels; use a CSV or TSV file")

    def predictions(self, model: _Classifier) -> Iterator[str]:
        for lines in batches(self.lines(), _BATCH // 10):
            yield _output(model.predict([text for _, text in lines]))
