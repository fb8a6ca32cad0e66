"""The mistakes among predicted spans, one by one."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from loglin_core.metrics.report import listed
from loglin_core.support import schemes
from loglin_core.support.display import html_table
from loglin_core.support.spans import spans_of_texts
from loglin_core.support.types import Inputs, Targets

_Span = tuple[int, int, object]


class SpanError(NamedTuple):
    """One mistake. `start`, `end` and `text` are those of the gold span, if there is one."""

    item: int
    start: int
    end: int
    text: str
    kind: str  # "missed", "spurious", "wrong label" or "wrong boundary"
    gold: _Span | None
    predicted: _Span | None


class _SpanErrors(list[SpanError]):
    def _repr_html_(self) -> str:
        return html_table(SpanError._fields, self)


def span_errors(
    X: Inputs, gold: Targets, predicted: Targets, scheme: str | None = None, outside: object = None
) -> list[SpanError]:
    """List the mistakes of a `SpanExtractor` or of a tagger.

    A gold span is "missed" if no predicted one overlaps it, and a predicted span is "spurious" if
    no gold one does. Two that overlap have the "wrong boundary" if their ends differ, and else the
    "wrong label".

    Parameters
    ----------
    X : list of texts, or of sequences of tokens
    gold, predicted
        For texts, lists of (start, end, label). For tokens, sequences of labels.
    scheme, outside
        As for `span_report`.

    Returns
    -------
    list of (item, start, end, text, kind, gold, predicted)
        Named tuples, which ``pandas.DataFrame`` takes and a notebook shows as a table.

    Examples
    --------
    >>> span_errors(["Ann met Bo"], [[(0, 3, "PER"), (8, 10, "PER")]], [[(0, 3, "PER")]])[0][:5]
    (0, 8, 10, 'Bo', 'missed')
    """
    items = listed(X, "texts or sequences")
    sides: list[Sequence[Sequence[_Span]]]
    if all(isinstance(item, str) for item in items):
        sides = [spans_of_texts(items, side) for side in (gold, predicted)]
    else:
        items = [
            [t if isinstance(t, str) else str(t[0]) for t in listed(x, "tokens")] for x in items
        ]
        labels = [
            [listed(y, "labels") for y in listed(side, "sequences")] for side in (gold, predicted)
        ]
        if any(list(map(len, side)) != list(map(len, items)) for side in labels):
            raise ValueError("gold and predicted must each have a label for every token of X")
        roles = schemes.roles_of(chain.from_iterable(chain(*labels)), scheme, outside)
        sides = [[schemes.spans(y, roles) for y in side] for side in labels]
    errors = _SpanErrors()
    for i, (item, true, found) in enumerate(zip(items, *sides, strict=True)):
        for (start, end, _), *rest in sorted(_mistakes(true, found), key=lambda row: row[0][:2]):
            text = item[start:end] if isinstance(item, str) else " ".join(item[start:end])
            errors.append(SpanError(i, start, end, text, *rest))  # type: ignore[arg-type]
    return errors


def _mistakes(
    gold: Sequence[_Span], predicted: Sequence[_Span]
) -> Iterator[tuple[_Span, str, _Span | None, _Span | None]]:
    starts, ends = [span[0] for span in predicted], [span[1] for span in predicted]
    unmatched = set(predicted)
    for true in gold:
        overlapping = predicted[bisect_right(ends, true[0]) : bisect_left(starts, true[1])]
        unmatched -= set(overlapping)
        if not overlapping:
            yield true, "missed", true, None
        for found in overlapping:
            if found != true:
                yield (
                    true,
                    "wrong label" if found[:2] == true[:2] else "wrong boundary",
                    true,
                    found,
                )
    yield from ((found, "spurious", None, found) for found in unmatched)
