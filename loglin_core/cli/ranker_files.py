"""Files of cases and their candidates, for the ranker."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise

import numpy as np

import loglin_core as ll
from loglin_core.cli.classifier_files import (
    BATCH,
    Csv,
    SparseRows,
    ids_of,
    label_lines,
    probability_lines,
)
from loglin_core.cli.data_files import Examples, Scores, extended_rows, located
from loglin_core.cli.label_cells import AnyClassifier
from loglin_core.formats import libsvm
from loglin_core.formats.grid import Key, parse_key
from loglin_core.formats.tables import Table
from loglin_core.formats.weights import given_weights
from loglin_core.models.choices.long_format import LongFormat
from loglin_core.support.arrays import split

_MARKS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}  # of a chosen candidate, or another


class Queries(SparseRows[ll.Ranker]):
    """LIBSVM rows with `qid`. Those of one query are candidates, and the top labels are chosen."""

    flags = ("probabilities",)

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
        if self.settings.probabilities:
            yield "predicted,probability\n"
        for queries in self.batches(self._queries(), BATCH // 10):
            X = self._matrix([row for rows in queries for row in rows])
            if self.settings.probabilities:
                cases = [row.query for rows in queries for row in rows]
                shares = model.predict_proba(X, cases=cases)[:, None]
                yield probability_lines(model.predict(X, cases=cases), shares)
            else:
                yield label_lines(model.predict([X[part] for part in _slices(queries)]))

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


class Choices(Csv):
    """A table in long format: a row for each candidate, of which the label marks the chosen."""

    flags = ("label", "cases", "columns", "header", "decimal", "probabilities")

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
            cases = ids_of(table, self._other_keys()[0])
            if self.settings.probabilities:
                shares = model.predict_proba(X, cases=cases)[:, None]
                yield extended_rows(table, model.predict(X, cases=cases), ["probability"], shares)
            else:
                yield label_lines(model.predict(X, cases=cases))

    def scores(self, model: AnyClassifier | ll.Ranker, examples: Examples) -> Scores:
        return {"accuracy": model.score(examples.X, examples.y)}

    def _layout_of(self, table: Table) -> LongFormat:
        if table.has_header:  # so that a file without the label's column can be read
            self.settings.cases = table.name(self._other_keys()[0])
        return LongFormat.of(ids_of(table, self._other_keys()[0]))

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
