"""CSV files of discrete values, for the networks."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any

from loglin_core.cli.inputs import Examples, Format, Predict, located
from loglin_core.formats.cells import is_fault
from loglin_core.formats.tables import Table
from loglin_core.support.lines import Source, problem

_HIDDEN = {"", "na", "n/a", "#n/a", "nan", "null", "?"}
_BITS = {"false": "0", "true": "1", "no": "0", "yes": "1"}
_WHOLE = re.compile(r"([-+]?(?:0|[1-9][0-9]{0,14}))([.,]0*)?")


class Records(Format):
    """A column for each variable. Output is the table with its hidden cells filled."""

    options = ("header",)
    states: dict[Any, list[Any]] | None = None  # those of the model in use
    binary = False  # whether it is one of binary units

    def read(self, source: Source) -> Examples:  # noqa: D102
        table = Table(
            source,
            self.encoding,
            [],
            self.settings.pop("header", None),
            variables=list(self.states or ()),
        )
        names: list[Any] = [table.names[k] for k in table.used]
        if not table.has_header:
            names = list(self.states or range(len(names)))
            if len(names) != len(table.used):
                cause = f"found {len(table.used)} cells, for {len(names)} variables; add a header"
                raise problem(source, table.rows[0][0], cause)
        names = [spelled(name, self.states or ()) for name in names]
        if len(set(names)) < len(names):
            raise problem(source, table.rows[0][0], "two of the columns above have the same name")
        X = {name: self._column(table, k, name) for name, k in zip(names, table.used, strict=True)}
        return Examples(X, None, [[number] for number, _ in table.rows])

    def predictions(self, source: Source, predict: Predict) -> Iterator[str]:  # noqa: D102
        X, _, lines = self.read(source)
        with located(source, lines):
            filled = predict(X)
        rows = zip(*filled.values(), strict=True) if isinstance(filled, dict) else filled.tolist()
        yield csv_text(self.states or (), rows)

    def _column(self, table: Table, k: int, name: Any) -> list[Any]:
        known = [0, 1] if self.binary else (self.states or {}).get(name, [])
        cells = table.column(k) if known else [cell or "" for cell in table.labels(k)]
        bits = _BITS if self.binary else {}
        values = {cell: spelled(bits.get(cell.lower(), cell), known) for cell in set(cells)}
        values = {
            cell: None if cell.lower() in _HIDDEN and value not in known else value
            for cell, value in values.items()
        }
        if not known and any(map(is_fault, cells)):
            k = next(k for k, cell in enumerate(cells) if is_fault(cell))
            raise problem(table.path, table.rows[k][0], f"{cells[k]!r} is no state; leave it empty")
        if not known and all(
            _WHOLE.fullmatch(value) for value in values.values() if value is not None
        ):
            values = {
                cell: value and int(_WHOLE.sub(r"\1", value)) for cell, value in values.items()
            }
        return [values[cell] for cell in cells]


class Bits(Records):
    """The same for units that are 0 or 1, which may also be spelt no and yes, or false and true."""

    binary = True


def states_of(model: Any) -> dict[Any, list[Any]]:
    """Give the variables and states of a network, or of a model of binary units."""
    if hasattr(model, "states_"):
        return dict(model.states_)
    return {name: [0, 1] for name in model._fitted.variables}


def spelled(text: Any, names: Iterable[Any]) -> Any:
    """Give the name that a text stands for, letter case aside if that is clear; else the text."""
    listed = list(names)
    for key in (str, lambda name: _WHOLE.sub(r"\1", str(name).casefold()).lstrip("+")):
        if len(found := [name for name in listed if key(name) == key(text)]) == 1:
            return found[0]
    return text


def csv_text(variables: Iterable[Any], rows: Iterable[Iterable[Any]]) -> str:
    """Write rows, under a header unless the variables are just numbered."""
    names = list(variables)
    header = [names] * (names != list(range(len(names))))
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows([*header, *rows])
    return text.getvalue()
