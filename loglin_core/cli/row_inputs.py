"""Files of rows, for the classifiers and the ranker. Output is a prediction a line."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from loglin_core.cli.inputs import Examples, Format, Predict, batches, key_of, located
from loglin_core.formats import libsvm
from loglin_core.formats.cells import Spellings
from loglin_core.formats.delimited import line_text
from loglin_core.formats.tables import Table
from loglin_core.formats.weights import given_weights
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.lines import Source, numbered_lines, problem, source_name

_BATCH = 5000  # rows classified at a time


def _output(predicted: Iterable[Any]) -> str:
    labels = list(map(str, predicted))
    lines = {label: line_text(label) + "\n" for label in set(labels)}
    return "".join(map(lines.__getitem__, labels))


class Libsvm(Format):
    """LIBSVM rows. Columns that training never saw are ignored."""

    def read(self, source: Source) -> Examples:
        rows = list(libsvm.rows(source, self.encoding))
        y = libsvm.labels_of(source, rows)
        self.settings.setdefault("base", libsvm.first_index(rows))
        X = self._matrix(source, rows)
        self.settings.setdefault("width", X.shape[1])
        weights = given_weights([row.weight for row in rows])
        return Examples(X, y, [[row.number] for row in rows], weights)

    def predictions(self, source: Source, predict: Predict) -> Iterator[str]:
        for rows in batches(libsvm.rows(source, self.encoding), _BATCH):
            X = self._matrix(source, rows)
            with located(source, [[row.number] for row in rows]):
                yield _output(predict(X))

    def _matrix(self, source: Source, rows: list[libsvm.Row]) -> Any:
        return libsvm.matrix_of(
            source, rows, self.settings.get("base", 1), self.settings.get("width")
        )


class Queries(Libsvm):
    """LIBSVM rows with `qid`: those that share one are a case, whose top labels are chosen."""

    def read(self, source: Source) -> Examples:
        cases = list(self._cases(source))
        rows = [row for case in cases for row in case]
        libsvm.labels_of(source, rows)
        self.settings.setdefault("base", libsvm.first_index(rows))
        X = self._matrices(source, cases)
        self.settings.setdefault("width", X[0].shape[1])
        labels = [np.array([row.label for row in case]) for case in cases]
        chosen = [set(np.flatnonzero(each == each.max()).tolist()) for each in labels]
        for case in cases:
            if len({row.weight for row in case}) > 1:
                raise problem(source, case[0].number, "the lines of one qid must have one cost")
        weights = given_weights([case[0].weight for case in cases])
        return Examples(X, chosen, [[row.number for row in case] for case in cases], weights)

    def predictions(self, source: Source, predict: Predict) -> Iterator[str]:
        for cases in batches(self._cases(source), _BATCH // 10):
            yield _output(predict(self._matrices(source, cases)))

    def _cases(self, source: Source) -> Iterator[list[libsvm.Row]]:
        seen = set()
        for query, rows in groupby(libsvm.rows(source, self.encoding), lambda row: row.query):
            case = list(rows)
            if query is None or query in seen:
                cause = "each line needs a qid, and the lines of one qid must stand together"
                raise problem(source, case[0].number, cause)
            seen.add(query)
            yield case

    def _matrices(self, source: Source, cases: list[list[libsvm.Row]]) -> list[Any]:
        matrix = self._matrix(source, [row for case in cases for row in case])
        ends = np.cumsum([len(case) for case in cases])
        return [matrix[end - len(case) : end] for case, end in zip(cases, ends, strict=True)]


class Csv(Format):
    """A table. It is read whole, since a column's kind and decimal mark show only in all of it."""

    options = ("label", "text", "header", "decimal")
    attributes: Sequence[str] = ()  # those of the model in use, such as colour:red

    def read(self, source: Source) -> Examples:
        settings = self.settings
        if "label" not in settings:
            raise ValueError("say which column holds the label: --label NAME, or its number from 0")
        keys = [key_of(settings[name]) for name in ("label", "text") if name in settings]
        if settings.get("header"):  # then names, not positions, say which column is which
            keys = [
                settings.get(f"{name}_name", key)
                for name, key in zip(("label", "text"), keys, strict=False)
            ]
        table = Table(source, self.encoding, keys, settings.get("header"), settings.get("decimal"))
        settings.setdefault("names", table.names)
        settings.setdefault("header", table.has_header)
        settings.setdefault("label_name", table.names[table.index(keys[0])])
        if "text" in settings:
            settings.setdefault("text_name", table.names[table.index(keys[1])])
        elif "kinds" not in settings:
            settings["kinds"] = table.kinds(without=keys[0])
            for name, numeric in settings["kinds"].items():
                if not numeric and _is_free_text(table.column(name)):
                    warn(
                        f"{source_name(source)}: column {name!r} looks like free text, but each "
                        f"whole cell is read as a category; to use its words, give --text {name!r}",
                        InputWarning,
                    )
        return Examples(self._items(table), table.labels(keys[0]), [[n] for n, _ in table.rows])

    def predictions(self, source: Source, predict: Predict) -> Iterator[str]:
        settings = self.settings
        if "text" in settings:
            settings.setdefault("text_name", key_of(settings["text"]))
        named = settings.get("header", True)
        needed = (
            [settings["text_name"]] if "text_name" in settings else list(settings.get("kinds", ()))
        )
        try:
            table = Table(
                source, self.encoding, needed if named else [], named, settings.get("decimal")
            )
        except ValueError as error:
            hint = "; for a text a line, use --format text" * ("text_name" in settings)
            raise ValueError(f"{error}{hint}") from None
        if not named and "names" in settings:
            # Without a header, only the number of columns tells whether the label is there.
            others = [name for name in settings["names"] if name != settings["label_name"]]
            if len(table.names) not in (len(others), len(others) + 1):
                cause = f"found {len(table.names)} columns, but training had {len(others) + 1}"
                raise problem(source, table.rows[0][0], cause)
            table.names = others if len(table.names) == len(others) else settings["names"]
        X = self._items(table)
        with located(source, [[number] for number, _ in table.rows]):
            yield _output(predict(X))

    def _items(self, table: Table) -> list[Any]:
        if "text_name" in self.settings:
            return table.column(self.settings["text_name"])
        kinds = self.settings.get("kinds") or table.kinds(without=None)
        if not (names := self.attributes):
            return table.items(kinds)
        categories = {
            column: [name[len(column) + 1 :] for name in names if name.startswith(f"{column}:")]
            for column, is_numeric in kinds.items()
            if not is_numeric or "names" not in self.settings
        }
        if "names" not in self.settings:  # a model from Python, whose categories may be numbers
            codes = {column for column, own in categories.items() if set(own) - {"missing"}}
            kinds = kinds | dict.fromkeys(codes - set(names), False)
        known = {column: Spellings(own) for column, own in categories.items() if own}
        items = table.items(kinds, known)
        for column in (column for column in known if not kinds[column]):
            found = Counter(item[column] for item in items if item[column] != "missing")
            if 0 < 2 * len(found) <= found.total() and found.keys().isdisjoint(categories[column]):
                warn(
                    f"{source_name(table.path)}: column {column!r} has values such as "
                    f"{min(found)!r:.40}, and none of those that training had, such as "
                    f"{categories[column][0]!r:.40}",
                    InputWarning,
                )
        return items


class Texts(Format):
    """A text a line, without labels."""

    def read(self, source: Source) -> Examples:
        raise ValueError(f"{source_name(source)}: plain text has no labels; use a CSV or TSV file")

    def predictions(self, source: Source, predict: Predict) -> Iterator[str]:
        for lines in batches(numbered_lines(source, self.encoding), _BATCH // 10):
            yield _output(predict([text for _, text in lines]))


def _is_free_text(column: list[str]) -> bool:
    """Tell whether most filled cells are phrases that occur in no other row."""
    counts = Counter(filter(None, column))
    phrases = sum(count == 1 and len(cell.split(None, 2)) > 2 for cell, count in counts.items())
    return 2 * phrases > counts.total()
