"""CSV files of discrete values, for the networks."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from loglin_core.cli.inputs import Examples, Format, Predict, located
from loglin_core.formats import cells
from loglin_core.formats.cells import Spellings
from loglin_core.formats.delimited import cell_text
from loglin_core.formats.tables import Table
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.lines import Source, problem
from loglin_core.support.text import unescaped

_HIDDEN = {"", "na", "n/a", "#n/a", "nan", "null", "?"}
_BITS = {"false": 0, "true": 1, "no": 0, "yes": 1}
# Numbers whose spelling matters: codes with leading zeros, long ones, and those with a unit.
_KEPT_AS_TEXT = re.compile(r"^[-+]?(0[0-9]|[0-9]{16})|[$€£¥%(]")
_REMARK = re.compile("[a-z] [-0-9]|^-$")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")


class Records(Format):
    """A column for each variable. Output is the table with its hidden cells filled."""

    options = ("header", "decimal")
    states: dict[Any, list[Any]] | None = None  # those of the model in use
    binary = False  # whether it is one of binary units

    def read(self, source: Source) -> Examples:
        table = Table(
            source,
            self.encoding,
            [],
            self.settings.pop("header", None),
            self.settings.pop("decimal", None),
            list(self.states or ()),
        )
        names: list[Any] = [table.names[k] for k in table.used]
        if not table.has_header:
            names = list(self.states or range(len(names)))
            if len(names) != len(table.used):
                cause = f"found {len(table.used)} cells, for {len(names)} variables; add a header"
                raise problem(source, table.rows[0][0], cause)
        variables = Spellings(self.states or ())
        names = [variables.get(str(name), name) for name in names]
        if len(set(names)) < len(names):
            raise problem(source, table.rows[0][0], "two of the columns above have the same name")
        X = {name: self._column(table, k, name) for name, k in zip(names, table.used, strict=True)}
        return Examples(X, None, [[number] for number, _ in table.rows])

    def predictions(self, source: Source, predict: Predict) -> Iterator[str]:
        X, _, lines, _ = self.read(source)
        with located(source, lines):
            filled = predict(X)
        rows = zip(*filled.values(), strict=True) if isinstance(filled, dict) else filled.tolist()
        yield csv_text(self.states or {}, rows)

    def _column(self, table: Table, k: int, name: Any) -> list[Any]:
        known = [0, 1] if self.binary else (self.states or {}).get(name, [])
        column, states = table.column(k), Spellings(known)
        # "NA" may be one of the model's states.
        texts = set(map(str, known))
        filled = [c for c in dict.fromkeys(column) if c in texts or c.lower() not in _HIDDEN]
        if known:
            values = {cell: states.get(cell) for cell in filled}
            values |= {c: _BITS[c.lower()] for c in filled if self.binary and c.lower() in _BITS}
            rest = [cell for cell, value in values.items() if value is None]
            numbers = _numbers(table, k, rest)
            values |= {cell: states.get(str(numbers.get(cell, cell)), cell) for cell in rest}
        else:
            values = _new_states(table, k, filled)
        return [values.get(cell) for cell in column]


def _new_states(table: Table, k: int, filled: list[str]) -> dict[str, Any]:
    """Return the state that each cell of a training file's column stands for."""
    for cell in filter(cells.is_fault, filled):
        raise problem(table.path, table.line_of(k, cell), f"{cell!r} is no state; leave it empty")
    spelt = dict(zip(table.column(k), table.categories(k), strict=True))
    if not (numbers := _numbers(table, k, filled)):
        words = [cell for cell in filled if not cells.readings(cell)]
        is_remark = len(words) == 1 < len(filled) - 1 and _REMARK.search(words[0])
        if is_remark and table.column(k).count(words[0]) == 1:
            cause = f"{words[0]!r:.40} stands among numbers, and becomes a state of its own"
            warn(str(problem(table.path, table.line_of(k, words[0]), cause)), InputWarning)
        return {cell: spelt[cell] for cell in filled}
    if all(isinstance(value, int) for value in numbers.values()):
        return numbers
    # Between commas, "1,2" may well be a list.
    kept = [c for c in filled if _DECIMAL.fullmatch(c) or table.delimiter == "," in c]
    return {cell: spelt[cell] if cell in kept else str(numbers[spelt[cell]]) for cell in filled}


def _numbers(table: Table, k: int, filled: list[str]) -> dict[str, Any]:
    """Return the values of some cells of a column, if all of them are plain numbers."""
    if any(_KEPT_AS_TEXT.search(cell) or not cells.readings(cell) for cell in filled):
        return {}
    values = table.numbers({k: filled})[k]
    return {c: int(v) if v.is_integer() and abs(v) < 1e15 else v for c, v in values.items()}


class Bits(Records):
    """The same for units that are 0 or 1, which may also be spelt no and yes, or false and true."""

    binary = True


def states_of(model: Any) -> dict[Any, list[Any]]:
    """Return the variables and states of a network, or of a model of binary units."""
    if hasattr(model, "states_"):
        return dict(model.states_)
    return {name: [0, 1] for name in model.state_.variables}


def spelled(text: str, names: Iterable[Any]) -> Any:
    """Return the name that a flag's text stands for, if that is clear; else the text."""
    return Spellings(names).get(unescaped(text), text)


def csv_text(states: Mapping[Any, list[Any]], rows: Iterable[Iterable[Any]]) -> str:
    """Write rows of states, under a header unless the variables are just numbered."""
    written = []
    for own in states.values():
        texts = set(map(str, own))
        written.append({state: cell_text(state, texts) for state in own})
    lines = [
        ",".join([own.get(cell) or cell_text(cell) for own, cell in zip(written, row, strict=True)])
        for row in rows
    ]
    if list(states) != list(range(len(states))):
        lines.insert(0, ",".join(map(cell_text, states)))
    return "".join(f"{line}\n" for line in lines)
