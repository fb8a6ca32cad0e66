"""Precision, recall and F1, by label and over all."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

from loglin_core.features.labels import sorted_labels
from loglin_core.support.columns import as_collection
from loglin_core.support.display import html_table
from loglin_core.support.text import printable
from loglin_core.support.types import Label

Scores = dict[str, float]
Span = tuple[Label, ...]  # numbers that locate it, and last its label


class Report(Mapping[Label, Scores]):
    """Maps each label to its ``precision``, ``recall``, ``f1`` and ``support``; prints as a table.

    A score whose denominator is 0 is 0.

    Attributes
    ----------
    micro : dict
        The same scores over all items together.
    macro : dict
        Their plain means over the labels.
    """

    def __init__(
        self, gold: Counter[Label], predicted: Counter[Label], right: Counter[Label]
    ) -> None:
        labels = sorted_labels({*gold, *predicted})
        self._rows = {k: _scores(gold[k], predicted[k], right[k]) for k in labels}
        self.micro = _scores(gold.total(), predicted.total(), right.total())
        self.macro = {
            name: sum(row[name] for row in self._rows.values()) / max(len(labels), 1)
            for name in self.micro
        } | {"support": gold.total()}

    def __getitem__(self, label: Label) -> Scores:
        return self._rows[label]

    def __iter__(self) -> Iterator[Label]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        rows = [(printable(label), row) for label, row in self._rows.items()]
        rows += [("(micro)", self.micro), ("(macro)", self.macro)]
        width = max(len(name) for name, _ in rows)
        line = "{:<{}}  {precision:9.4f}  {recall:6.4f}  {f1:6.4f}  {support:7}"
        head = f"{'':{width}}  precision  recall      f1  support"
        return "\n".join([head, *(line.format(name, width, **row) for name, row in rows)])

    def _repr_html_(self) -> str:
        rows = [*self._rows.items(), ("(micro)", self.micro), ("(macro)", self.macro)]
        return html_table(["", *self.micro], [[name, *row.values()] for name, row in rows])


def compare_spans(sentences: Iterable[tuple[Set[Span], Set[Span]]]) -> Report:
    """Score each sentence's gold and predicted spans by their labels."""
    labels: list[list[Label]] = [[], [], []]
    for gold, predicted in sentences:
        for found, spans in zip(labels, (gold, predicted, gold & predicted), strict=True):
            found += [span[-1] for span in spans]
    return Report(*map(Counter, labels))


def listed(values: object, what: str) -> list[Any]:
    """Return the items of a collection, array, tensor or frame's column as Python values."""
    items = as_collection(values, what)
    # Iterating over a tensor yields tensors, which are equal but hash differently.
    return list(
        items.tolist() if hasattr(items, "tolist") and getattr(items, "ndim", None) else items
    )


def _scores(gold: int, predicted: int, right: int) -> Scores:
    return {
        "precision": right / max(predicted, 1),
        "recall": right / max(gold, 1),
        "f1": 2 * right / max(gold + predicted, 1),
        "support": gold,
    }
