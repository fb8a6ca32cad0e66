"""Tables of discrete values, for the networks and the models of binary units."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from loglin_core.cli.data_files import DataFile, Examples, Scores, located, row_line
from loglin_core.formats import cells
from loglin_core.formats.cells import NameMatcher
from loglin_core.formats.delimited import cell_text
from loglin_core.formats.grid import parse_key
from loglin_core.formats.tables import Table
from loglin_core.models.networks.binary_units import BinaryModel
from loglin_core.models.networks.network import NamedGraph, Network
from loglin_core.support.text import unescaped
from loglin_core.support.types import Label

States = Mapping[Label, Sequence[Label]]
_Model = Network[NamedGraph] | BinaryModel
_HIDDEN = {"", "na", "n/a", "#n/a", "nan", "null", "?"}
# Numbers that must stay as written: codes with leading zeros, long ones, and those with a unit.
_KEPT_AS_TEXT = re.compile(r"^[-+]?(0[0-9]|[0-9]{16})|[$€£¥%(]")
_REMARK = re.compile("[a-z] [-0-9]|^-$")  # such as "about 2"
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")


@dataclass
class StateTable(DataFile[_Model]):
    """A column for each variable. Output is the table with its hidden cells filled."""

    flags = ("columns", "hidden", "header", "decimal")
    needs_labels = False
    states: States = field(default_factory=dict)  # those of the fitted model

    def adapt_to(self, model: _Model) -> None:
        self.states = states_of(model)

    def read(self) -> Examples:
        return self._read()[0]

    def _read(self) -> tuple[Examples, list[list[str]]]:
        """Also return the columns that are no variables, each under its name."""
        settings = self.settings
        variables = list(map(str, self.states))
        table = Table(self.source, self.encoding, [], settings.header, settings.decimal, variables)
        settings.header = settings.decimal = None  # they say nothing of later files
        used, matcher = self._variable_columns(table), NameMatcher(self.states)
        if table.has_header:
            names = [matcher.get(name, name) for name in map(table.name, used)]
        else:
            names = list(self.states or range(len(used)))
        if len(names) != len(used):
            cause = f"found {len(used)} cells, for {len(names)} variables; add a header"
            raise table.error(cause)
        if len(set(names)) < len(names):
            raise table.error("two of the columns above have the same name")
        X = {name: self._column(table, k, name) for name, k in zip(names, used, strict=True)}
        self.states = self.states or dict.fromkeys(names, ())  # a validation file may lack a header
        others = [[table.name(k), *table.column(k)] for k in table.used if k not in used]
        return Examples(X, None, table.line_numbers), others

    def predictions(self, model: _Model) -> Iterator[str]:
        fill = getattr(model, "impute", None) or getattr(model, "recall", None)
        if fill is None:
            return super().predictions(model)
        (X, _, lines, _), others = self._read()
        with located(self.source, lines):
            filled = fill(X)
        rows = zip(*filled.values(), strict=True) if isinstance(filled, dict) else filled.tolist()
        if not others:
            return csv_lines(self.states, rows)
        pairs = zip(zip(*others, strict=True), csv_lines(self.states, rows), strict=True)
        return (f"{row_line(list(kept), ',')[:-1]},{line}" for kept, line in pairs)

    def scores(self, model: _Model, examples: Examples) -> Scores:
        error = model.log_partition().standard_error
        return {"mean_log_likelihood": model.score(examples.X), "standard_error_of_log_z": error}

    def _variable_columns(self, table: Table) -> list[int]:
        """Return the columns that --columns names, or in later files those of the variables."""
        if self.settings.columns is None:
            return table.used
        if not table.has_header:
            raise table.error("a table needs a header if --columns is used; add one")
        if not self.states:
            return [table.position(parse_key(key)) for key in self.settings.columns.split(",")]
        matcher = NameMatcher(self.states)
        if used := [k for k in table.used if matcher.get(table.name(k), None) is not None]:
            return used
        raise table.error(f"no column is one of the variables, {list(self.states)!r:.200}")

    def _column(self, table: Table, k: int, name: Label) -> list[Label]:
        """Return each row's state, or None where it is hidden."""
        column, known = table.column(k), self._known(name)
        texts = set(map(str, known.values()))  # "NA" may be one of the model's states
        stated = self.settings.hidden
        marks = _HIDDEN if stated is None else {"", stated.lower()}
        filled = [c for c in dict.fromkeys(column) if c in texts or c.lower() not in marks]
        if not known:
            if stated is None:
                _warn_of_hidden_words(table, k)
            return list(map(_new_states(table, k, filled).get, column))
        matcher = NameMatcher(known)
        numbers = _numbers(table, k, [cell for cell in filled if matcher.get(cell, None) is None])
        names = {cell: matcher.get(str(numbers.get(cell, cell)), cell) for cell in filled}
        states = {cell: known.get(name, name) for cell, name in names.items()}
        return list(map(states.get, column))  # the model will refuse a state that it lacks

    def _known(self, name: Label) -> Mapping[Label, Label]:
        """Map each way to write one of a variable's states to that state."""
        return {state: state for state in self.states.get(name, ())}


class BitTable(StateTable):
    """The same for units that are 0 or 1, which may be written no and yes, or false and true."""

    def _known(self, name: Label) -> Mapping[Label, Label]:
        return {0: 0, 1: 1, "no": 0, "yes": 1, "false": 0, "true": 1}


def _warn_of_hidden_words(table: Table, k: int) -> None:
    """Warn of a word such as NA that may be a state: it is common, or stands beside empty cells."""
    counts = Counter(table.column(k))
    for word in (cell for cell in counts if cell.lower() in _HIDDEN - {"", "?"}):
        if counts[""] or 2 * counts[word] > counts.total():
            table.warn(k, word, f"{word!r} is read as hidden; if it is a state, pass --hidden ''")


def _new_states(table: Table, k: int, filled: list[str]) -> Mapping[str, Label]:
    """Return the state that each cell of a training file's column stands for."""
    for cell in filter(cells.is_failed_calculation, filled):
        raise table.cell_error(k, cell, f"{cell!r} is no state; leave it empty")
    categories = dict(zip(table.column(k), table.categories(k), strict=True))
    states = {cell: categories[cell] for cell in filled}
    if numbers := _numbers(table, k, filled):
        if all(isinstance(value, int) for value in numbers.values()):
            return numbers
        # Between commas, "1,2" may well be a list.
        kept = {c for c in filled if _DECIMAL.fullmatch(c) or (table.delimiter == "," and "," in c)}
        return {c: state if c in kept else str(numbers[c]) for c, state in states.items()}
    words = [cell for cell in filled if not cells.number_values(cell)]
    is_remark = len(words) == 1 and len(filled) > 2 and _REMARK.search(words[0])
    if is_remark and table.column(k).count(words[0]) == 1:
        table.warn(k, words[0], f"{words[0]!r:.40} stands among numbers, and becomes a state")
    return states


def _numbers(table: Table, k: int, filled: list[str]) -> Mapping[str, float]:
    """Return the values of some cells of a column, if all of them are plain numbers."""
    if any(_KEPT_AS_TEXT.search(cell) or not cells.number_values(cell) for cell in filled):
        return {}
    values = table.numbers({k: filled})[k]
    return {c: int(v) if v.is_integer() and abs(v) < 1e15 else v for c, v in values.items()}


def states_of(model: _Model) -> States:
    """Return the states of each variable."""
    return model.states_ if isinstance(model, Network) else dict.fromkeys(model.variables_, (0, 1))


def name_in(text: str, names: Iterable[Label]) -> Label:
    """Return the variable or state that a flag's text clearly stands for, or else the text."""
    return NameMatcher(names).get(unescaped(text), text)


def csv_lines(states: States, rows: Iterable[Iterable[Label]]) -> Iterator[str]:
    """Yield rows of states as CSV, under a header unless the variables are just numbered."""
    written = []
    for names in states.values():
        texts = set(map(str, names))
        written.append({state: cell_text(state, texts) for state in names})
    if list(states) != list(range(len(states))):
        yield ",".join(map(cell_text, states)) + "\n"
    for row in rows:
        pairs = zip(written, row, strict=True)
        yield ",".join([known.get(state) or cell_text(state) for known, state in pairs]) + "\n"
