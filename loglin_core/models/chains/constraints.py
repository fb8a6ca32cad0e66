"""Transitions that may never occur."""

from collections.abc import Iterable, Sequence

import numpy as np

from loglin_core.features.labels import LabelSets
from loglin_core.structures.chain_batch import ChainBatch
from loglin_core.support import checks, schemes
from loglin_core.support.arrays import Floats, Offsets, position
from loglin_core.support.types import Label

SCHEMES = ("iob2", "iobes")
Constraints = str | Iterable[Sequence[Label]] | None  # a scheme, or the allowed (from, to) pairs


def constraint_block(constraints: Constraints, labels: list[Label]) -> Floats | None:
    """Return a transition block of 0 and -inf for a model's `constraints` parameter."""
    if constraints is None:
        return None
    # The block's rows: after each label, then the first label, then the last.
    cells = [[(a, b) for b in labels] for a in [*labels, None]] + [[(a, None) for a in labels]]
    if isinstance(constraints, str):
        name = checks.choice(constraints.lower(), "constraints", SCHEMES)
        scheme = schemes.scheme_of(labels)
        if len(labels) > 1 and scheme == "plain":
            raise ValueError(f"constraints={name!r} needs labels such as B-PER, not {labels!r:.80}")
        legal = [[schemes.is_legal(a, b, name, scheme) for a, b in row] for row in cells]
    else:
        allowed = _pairs(constraints)
        legal = [[cell in allowed for cell in row] for row in cells]
        for row, side in ((-2, 0), (-1, 1)):
            if all(pair[side] is not None for pair in allowed):
                legal[row] = [True] * len(labels)
    return np.where(legal, 0.0, -np.inf)


def _pairs(constraints: Iterable[Sequence[Label]]) -> set[tuple[Label, ...]]:
    if not isinstance(constraints, Iterable) or iter(constraints) is constraints:
        raise TypeError(
            f"constraints must be one of {SCHEMES} or a list of allowed (from, to) pairs"
        )
    for pair in constraints:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"a constraint is a pair (from, to), found {pair!r:.60}")
    return set(map(tuple, constraints))


def steps(codes: np.ndarray, starts: Offsets, n_labels: int) -> tuple[np.ndarray, ...]:
    """Return (block row, label, position) for each transition, start and end of known labels."""
    before = np.roll(codes, 1)
    nonempty = np.diff(starts) > 0
    firsts, lasts = starts[:-1][nonempty], starts[1:][nonempty] - 1
    before[firsts] = n_labels
    rows = np.append(before, np.full(len(lasts), n_labels + 1))
    places = np.append(np.arange(len(codes)), lasts)
    known = (rows >= 0) & (codes[places] >= 0)
    return rows[known], codes[places[known]], places[known]


def check_gold(fixed: ChainBatch, gold: LabelSets, labels: list[Label]) -> None:
    """Refuse labels that the fixed scores rule out, naming the first place."""
    if not fixed.transitions.any() and fixed.scores is None:
        return
    n = len(labels)
    rows, columns, places = steps(gold.codes, fixed.starts, n)
    for k in np.flatnonzero(fixed.transitions[rows, columns])[:1]:
        what = [*(f"follow {label!r}" for label in labels), "come first", "come last"][rows[k]]
        raise ValueError(
            f"{position(places[k], fixed.starts)}: the constraints do not let "
            f"{labels[columns[k]]!r} {what}; correct the labels, which read_conll(repair=True) "
            "does for IOB2 and IOBES, or drop the constraints"
        )
    if fixed.scores is not None or (gold.codes < 0).any():
        for i in np.flatnonzero(fixed.log_weights(gold)[0] == -np.inf)[:1]:
            raise ValueError(
                f"sequence {i}: no labelling both agrees with y and obeys the constraints; "
                "correct the labels or drop the constraints"
            )
