"""Tables of measurements or counts, a row for each time. Output gains a column of states."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, groupby, pairwise
from typing import ClassVar

import numpy as np

from loglin_core.cli.data_files import (
    DataFile,
    Examples,
    Scores,
    extended_rows,
    label_scores,
    located,
    probability_names,
)
from loglin_core.formats import cells
from loglin_core.formats.cells import NameMatcher
from loglin_core.formats.grid import Key, parse_key
from loglin_core.formats.tables import Table
from loglin_core.models.chains.series_hmm import SeriesHMM
from loglin_core.support.arrays import Floats, starts_of
from loglin_core.support.lines import warn_at
from loglin_core.support.types import Label

_DAY_FORMS = ("%m/%d/", "%d/%m/", "%m-%d-", "%d-%m-", "%d.%m.", "%d-%b-", "%d %b ", "%b %d, ")
_DATE_FORMS = ("%Y/%m/%d", "%Y-%m", *(day + year for day in _DAY_FORMS for year in ("%Y", "%y")))
_TIME = re.compile(" [0-9]+:.*")


@dataclass
class SeriesTable(DataFile[SeriesHMM]):
    """One series, or several that a column tells apart. An empty cell is a missing value."""

    flags: ClassVar[tuple[str, ...]] = (
        "label",
        "columns",
        "sequence",
        "hidden",
        "unlabelled",
        "header",
        "decimal",
        "probabilities",
        "filtered",
    )
    needs_labels = False
    states: Sequence[Label] = ()  # those of the fitted model, like the next two
    names: list[str] | None = None
    width: int | None = None

    def adapt_to(self, model: SeriesHMM) -> None:
        self.states, self.names, self.width = model.state_.layout

    def read(self) -> Examples:
        return self._read()[1]

    def _read(self) -> tuple[Table, Examples]:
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
        starts = self._starts(table, sequence)
        columns = self._numbers(table, positions)
        if settings.log_returns:
            pairs = zip(columns.items(), positions, strict=True)
            columns = {name: _log_returns(table, k, values, starts) for (name, values), k in pairs}
        _warn_of_disordered_time(table, starts, bool(settings.log_returns))
        parts = [slice(*ends) for ends in pairwise(starts)]
        X = [{name: column[part] for name, column in columns.items()} for part in parts]
        y = None
        if label is not None and has_labels and not settings.unlabelled:
            labels = self._labels(table, label)
            y = [labels[part] for part in parts]
        lines = [number for number, _ in table.rows]
        return table, Examples(X, y, [lines[part] for part in parts])

    def predictions(self, model: SeriesHMM) -> Iterator[str]:
        self.settings.unlabelled = True
        table, (X, _, lines, _) = self._read()
        with located(self.source, lines):
            if self.settings.filtered:
                shares = np.vstack(model.filter(X))
                states = [self.states[k] for k in shares.argmax(axis=1).tolist()]
            else:
                shares = np.vstack(model.predict_marginals(X))
                states = list(chain.from_iterable(model.predict(X)))
        if self.settings.probabilities:
            yield extended_rows(table, states, probability_names(self.states), shares)
        else:
            yield extended_rows(table, states, [], None)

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


class MeasurementTable(SeriesTable):
    """The same for real numbers, which may be prices to turn into returns."""

    flags = (*SeriesTable.flags, "log_returns")


def describe(
    model: SeriesHMM, top: int
) -> tuple[dict[str, object], dict[str, list[tuple[str, float]]]]:
    """Return a model's sizes, and each state's moments and likeliest next states, for `inspect`."""
    state = model.state_
    columns = state.columns or [str(k) for k in range(state.emissions.width)]
    if (model.reader_settings or {}).get("log_returns"):
        columns = [f"log return of {name}" for name in columns]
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


def _log_returns(table: Table, k: int, prices: Floats, starts: list[int]) -> Floats:
    """Return the log of each price over the one before. A sequence's first return is missing."""
    for row in np.flatnonzero(prices <= 0):
        cell = table.column(k)[row]
        cause = f"--log-returns needs prices above 0, but column {table.names[k]!r} has {cell:.40}"
        raise table.cell_error(k, cell, cause)
    returns = np.diff(np.log(prices), prepend=np.nan)
    returns[starts[:-1]] = np.nan
    return returns


def _warn_of_disordered_time(table: Table, starts: list[int], has_prices: bool) -> None:
    """Warn if a table has dates, but no reading of any column of them is in order.

    Many downloads of prices have the newest row first, or a row for each date and ticker.
    """
    firsts, found = set(starts), []
    for k in range(table.width):
        column = table.column(k)
        for dates in filter(None, (_dates(column, form) for form in (None, *_DATE_FORMS))):
            steps = (i for i in range(len(dates)) if i not in firsts and dates[i] < dates[i - 1])
            if (row := next(steps, None)) is None:
                repeats = [i for i in range(1, len(column)) if column[i] == column[i - 1]]
                if has_prices and 3 * len(set(repeats) - firsts) > len(column):
                    cause = "the dates repeat; for several series, sort them and set --sequence"
                    table.warn(k, column[repeats[0]], cause)
                return
            found.append((row, k))
    for row, k in sorted(found)[-1:]:
        cause = "the dates run backwards; put the oldest row first, or set --sequence"
        warn_at(table.path, table.rows[row][0], f"in column {table.name(k)!r}, {cause}")


def _dates(column: list[str], form: str | None) -> list[datetime] | None:
    """Read a column in ISO's form if `form` is None, or else its days in that form."""
    try:
        if form is not None:
            return [datetime.strptime(_TIME.sub("", cell), form) for cell in column]
        times = map(datetime.fromisoformat, column)
        return [time if time.tzinfo else time.replace(tzinfo=UTC) for time in times]
    except ValueError:
        return None


def _warn_of_numbering(table: Table, k: int) -> None:
    """Warn of a column that never falls, like a year or an id, and is modelled only by default."""
    column = list(filter(None, table.column(k)))
    numbers = [n for n in map(cells.whole_number, column) if n is not None]
    if len(numbers) == len(column) > 5 and numbers == sorted(numbers) and numbers[0] < numbers[-1]:
        cause = "the numbers never fall, as in a time or an id; set --columns or --sequence if so"
        table.warn(k, column[0], cause)
