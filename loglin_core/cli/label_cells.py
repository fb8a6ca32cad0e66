"""Several labels a row, as the cells of a table hold them and as the command writes them."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

import loglin_core as ll
from loglin_core import metrics
from loglin_core.cli.data_files import Scores
from loglin_core.formats import cells
from loglin_core.formats.delimited import line_text
from loglin_core.formats.grid import Key
from loglin_core.formats.tables import Table
from loglin_core.support.types import Inputs

AnyClassifier = ll.MaxEnt | ll.LogisticRegression | ll.Perceptron | ll.LinearSVM | ll.NaiveBayes
_SEPARATOR = re.compile(r"[,;|\n]")
_BRACKETS = {"[]", "()", "{}"}  # as pandas writes a list, a tuple or a set
_QUOTED_OR_BARE = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,;|]+)""")


def label_lists(table: Table, key: Key, is_training: bool) -> list[list[str]]:
    """Read a column whose cells have commas, semicolons or bars between their labels."""
    column = table.column(key)
    lists = {cell: _labels_in(cell) for cell in dict.fromkeys(column)}
    first = {label: cell for cell in reversed(lists) for label in lists[cell]}
    for label, cell in first.items():
        if label.startswith("#") and cells.is_failed_calculation(label):
            raise table.cell_error(key, cell, f"{label!r} is a failed calculation, not a label")
        if label.lower() in ("#n/a", "n/a", "nan"):
            table.warn(key, cell, f"{label!r} becomes a label; for none, leave the cell empty")
    if is_training:
        for label, other in list(cells.look_alikes(first))[:1]:
            table.warn(key, first[label], f"{label!r:.60} and {other!r:.60} stay two labels")
        spaced = [label for label in first if " " in label]
        if spaced and max(map(len, lists.values())) == 1:
            cause = "is read as one label; put commas, semicolons or bars between labels"
            table.warn(key, first[spaced[0]], f"{spaced[0]!r:.60} {cause}")
    return [lists[cell] for cell in column]


def _labels_in(cell: str) -> list[str]:
    cell = "" if cell == "set()" else cells.tidied(cell).strip()
    parts: Iterable[str] = _SEPARATOR.split(cell)
    if cell[:1] + cell[-1:] in _BRACKETS:
        inner = cell[1:-1]
        is_spaced = inner[:1] in "'\"" or not re.search(r"[^\d\s,]", inner)  # numpy has no commas
        found = map("".join, _QUOTED_OR_BARE.findall(inner))
        parts = found if is_spaced else _SEPARATOR.split(inner)
    return list(dict.fromkeys(filter(None, map(str.strip, parts))))


def predicted_lists(model: AnyClassifier, X: Inputs) -> list[list[str]]:
    """Return each row's labels as text, whichever form the model was trained on."""
    names = np.array(list(map(str, model.classes_)), object)
    return [names[row].tolist() for row in model.decision_function(X) > 0]


def lines_of(lists: Iterable[Sequence[str]]) -> str:
    """Write a line for each row, with commas between its labels."""
    return "".join(",".join(map(line_text, labels)) + "\n" for labels in lists)


def list_scores(
    classes: Iterable[object], gold: Sequence[Sequence[object]], predicted: list[list[str]]
) -> Scores:
    """Score lists of labels as text, as `label_scores` does single ones."""
    for i in (i for i, row in enumerate(gold) if not isinstance(row, list)):
        raise ValueError(f"item {i}: expected a list of labels, found {gold[i]!r:.60}")
    matcher = cells.NameMatcher(known := list(map(str, classes)))
    names = {label: matcher.get(str(label), str(label)) for row in gold for label in row}
    if not names:
        raise ValueError("there are no labels to score against")
    if set(known).isdisjoint(names.values()):
        raise ValueError(f"no label is one of the model's, which are {known!r:.200}")
    true = [{names[label] for label in row} for row in gold]
    report = metrics.label_report(true, predicted, multilabel=True)
    exact = sum(a == set(b) for a, b in zip(true, predicted, strict=True)) / len(true)
    figures = {"micro_f1": report.micro["f1"], "macro_f1": report.macro["f1"]}
    return {"accuracy": exact, **figures, "labels": report}
