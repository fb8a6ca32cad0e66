"""Tables of measurements or counts, a row for each time. Output is a state a line."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from loglin_core.cli.data_files import DataFile, Examples, Scores, label_scores, located
from loglin_core.formats import cells
from loglin_core.formats.cells import NameMatcher
from loglin_core.formats.delimited import line_text
from loglin_core.formats.grid import Key, parse_key
from loglin_core.formats.tables import Table
from loglin_core.models.chains.series_hmm import SeriesHMM
from loglin_core.support.arrays import Floats, starts_of
from loglin_core.support.lines import warn_at
from loglin_core.support.types import Label


@dataclass
class SeriesTable(DataFile[SeriesHMM]):
    """One series, or several that a column tells apart. An empty cell is a missing value."""

    flags = ("label", "columns", "sequence", "hidden", "unlabelled", "header", "decimal")
    needs_labels = False
    states: Sequence[Label] = ()  # those of the fitted model, like the next two
    names: list[str] | None = None
    width: int | None = None

    def adapt_to(self, model: SeriesHMM) -> None:
        self.states, self.names, self.width = model.state_.layout

    def read(self) -> Examples:
        settings = self.settings
        listed = settings.columns and [parse_key(key) for key in settings.columns.split(",")]
        label, sequence = (key and parse_key(key) for key in (settings.label, settings.sequence))
        needed = [key for key in (*(listed or ()), sequence) if key is not None]
        # A file to predict for need not have the labels.
        needed += [label] if label is not None and not self.states else []
        table = Table(self.source, self.encoding, needed, settings.header, settings.decimal)
        settings.header = settings.decimal = None  # they say nothing of later files
        apart = [table.position(sequence)] if sequence is not None else []
        has_labels = label is not None and (not self.states or self._has(table, label, len(apart)))
        apart += [table.position(label)] if label is not None and has_labels else []
        positions = self._positions(table, listed or None, apart)
        columns = self._numbers(table, positions)
        starts = self._starts(table, sequence)
        parts = [slice(*ends) for ends in pairwise(starts)]
        X = [{name: column[part] for name, column in columns.items()} for part in parts]
        y = None
        if label is not None and has_labels and not settings.unlabelled:
            labels = self._labels(table, label)
            y = [labels[part] for part in parts]
        lines = [number for number, _ in table.rows]
        return Examples(X, y, [lines[part] for part in parts])

    def predictions(self, model: SeriesHMM) -> Iterator[str]:
        self.settings.unlabelled = True
        X, _, lines, _ = self.read()
        texts = {state: line_text(str(state)) + "\n" for state in model.classes_}
        with located(self.source, lines):
            paths = model.predict(X)
        yield "".join(texts[state] for path in paths for state in path)

    def scores(self, model: SeriesHMM, examples: Examples) -> Scores:
        X, y, _, _ = examples
        log_likelihood = float(model.log_probability(X).sum())
        scores: Scores = {
            "log_likelihood": log_likelihood,
            "aic": model.aic(X),
            "bic": model.bic(X),
        }
        gold = [label for labels in y or () for label in labels]
        if any(label is not None for label in gold):
            predicted = [state for path in model.predict(X) for state in path]
            scores |= label_scores(model.classes_, gold, predicted)
        return scores

    def _has(self, table: Table, label: Key, n_others: int) -> bool:
        if isinstance(label, str):
            return cells.folded_name(label) in map(cells.folded_name, table.names)
        return len(table.used) > (self.width or 0) + n_others

    def _positions(self, table: Table, listed: list[Key] | None, apart: list[int]) -> list[int]:
        """Return the columns of values: those that are listed, the model's, or the numeric ones."""
        if listed is not None:
            positions = list(map(table.position, listed))
        elif (
            self.names is not None and table.has_header and not all(map(str.isdecimal, self.names))
        ):
            positions = list(map(table.position, self.names))
        else:
            numeric = table.numeric_columns(None)
            positions = [k for k in table.used if numeric[table.names[k]] and k not in apart]
            if not positions:
                raise table.error("no column holds numbers; name the columns with --columns")
            for k in positions if not self.states and len(positions) > 1 else ():
                _warn_of_numbering(table, k)
        if len(set(positions) - set(apart)) < len(positions):
            raise table.error("--columns names a column twice, or that of the labels or sequences")
        if self.width not in (None, len(positions)):
            raise table.error(
                f"found {len(positions)} columns of numbers, but the model has {self.width}; "
                "name them with --columns"
            )
        return positions

    def _numbers(self, table: Table, positions: list[int]) -> dict[str, Floats]:
        values = table.numbers({k: table.column(k) for k in positions})
        names = self.names or [table.names[k] for k in positions]
        # Listed columns that have the model's names go by those, in any order.
        by_name = [NameMatcher(names).get(table.names[k], "") for k in positions]
        names = by_name if table.has_header and sorted(by_name) == sorted(names) else names
        lines = [number for number, _ in table.rows]
        gaps = [first + 1 for first, second in pairwise(lines) if second > first + 1]
        if len(table.used) == 1 and 0 < len(gaps) < len(lines) - 1:
            cause = "empty lines are passed over; write NA where a value is missing"
            warn_at(self.source, gaps[0], cause)
        return {
            name: np.array([values[k].get(cell, np.nan) for cell in table.column(k)])
            for name, k in zip(names, positions, strict=True)
        }

    def _labels(self, table: Table, key: Key) -> list[Label]:
        matcher, hidden = NameMatcher(self.states), (None, self.settings.hidden)
        return [None if cell in hidden else matcher.get(cell, cell) for cell in table.labels(key)]

    def _starts(self, table: Table, key: Key | None) -> list[int]:
        """Return the rows at which sequences begin. An empty cell continues a sequence."""
        if key is None:
            return [0, len(table.rows)]
        names = table.categories(key)
        for row in range(1, len(names)):
            names[row] = names[row] or names[row - 1]
        seen, lengths = set(), list[int]()
        for name, rows in groupby(names):
            if name in seen:
                cause = f"the rows of the sequence {name!r:.60} must stand together; sort the table"
                raise self.error(cause, table.rows[sum(lengths)][0])
            seen.add(name)
            lengths.append(len(list(rows)))
        starts: list[int] = starts_of(lengths).tolist()
        return starts


def describe(
    model: SeriesHMM, top: int
) -> tuple[dict[str, object], dict[str, list[tuple[str, float]]]]:
    """Return a model's sizes, and each state's moments and likeliest next states, for `inspect`."""
    state = model.state_
    columns = state.columns or [str(k) for k in range(state.emissions.width)]
    means, variances = state.emissions.state_moments()
    tables = {}
    for k, label in enumerate(state.states):
        rows = [(f"mean of {name}", means[k, j]) for j, name in enumerate(columns)]
        rows += [(f"sd of {name}", variances[k, j] ** 0.5) for j, name in enumerate(columns)]
        onward = state.probabilities[k]
        rows += [(f"next {state.states[j]}", onward[j]) for j in np.argsort(-onward)[:top]]
        tables[str(label)] = [(name, float(value)) for name, value in rows]
    sizes = {"labels": list(map(str, state.states)), "columns": columns}
    return {**sizes, "parameters": model.n_parameters_}, tables


def _warn_of_numbering(table: Table, k: int) -> None:
    """Warn of a column that never falls, like a year or an id, and is modelled only by default."""
    column = list(filter(None, table.column(k)))
    numbers = [n for n in map(cells.whole_number, column) if n is not None]
    if len(numbers) == len(column) > 5 and numbers == sorted(numbers) and numbers[0] < numbers[-1]:
        cause = "the numbers never fall, as in a time or an id; set --columns or --sequence if so"
        table.warn(k, column[0], cause)
