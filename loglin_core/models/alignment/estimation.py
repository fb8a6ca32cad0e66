"""One direction's tables: where they start, and how counts become them."""

from dataclasses import replace

import numpy as np

from loglin_core._native.alignment import (
    FERTILITIES,
    FERTILITIES_AT,
    HEADS_AT,
    JUMPS_AT,
    LONGEST,
    SPURIOUS_AT,
    STEPS,
    TAILS_AT,
)
from loglin_core.models.alignment.bitext import UNSEEN
from loglin_core.models.alignment.tables import FLOOR, Direction
from loglin_core.models.alignment.texts import Texts
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Offsets, starts_of, sums_by

LARGE = 100_000  # a table with more translations sheds those with under LEAST_COUNT
LEAST_COUNT = 1e-4
LEAST_STEP = 1e-9  # of a table's largest weight
FERTILITY_PULL = 8.0  # a word's fertilities lean on all words' as much as on so many of its own
POSITION_PULL = 4.0  # and Model 3's positions on the uniform distribution
_CHUNK = 1 << 20  # large tables are worked on in parts, so that no temporary is as large


def uniform(text: Texts, null_probability: float, tension: float) -> Direction:
    """Return Model 1 with each target word equally likely."""
    offsets, sources = text.cooccurrences()
    even = 1 / np.count_nonzero(np.diff(offsets))
    floors, own = floors_of(np.full(text.n_source, FLOOR), text), plain_own(text)
    parts = offsets, sources, np.full(len(sources), even), floors, own, np.empty(0, np.int64)
    return Direction("ibm1", *parts, null_probability, tension)


def plain_own(text: Texts) -> Floats:
    """Return the own parameters that favour nothing."""
    own = np.full(FERTILITIES_AT + FERTILITIES * text.n_source, 1 / FERTILITIES)
    own[:SPURIOUS_AT] = 1 / STEPS
    return own


def floors_of(floors: Floats, text: Texts) -> Floats:
    """Let an unseen source word give any word alike."""
    floors[UNSEEN] = 1 / text.n_target
    return floors


def with_positions(tables: Direction, text: Texts, model: str) -> Direction:
    """Add a uniform table of positions for each pair of lengths in the text that has none."""
    grown = replace(tables, shapes=np.union1d(tables.shapes, text.shapes))
    starts, rows = grown.table_starts(model), _row_lengths(grown.shapes, model)
    checks.cells(8 * int(starts[-1]), f"the tables of positions of {model}")
    own = np.append(tables.own[: starts[0]], np.repeat(1 / rows, rows))
    own[starts[0] :][np.repeat(np.isin(grown.shapes, tables.shapes), np.diff(starts))] = tables.own[
        starts[0] :
    ]
    return replace(grown, own=own)


def without_positions(tables: Direction) -> Direction:
    """Drop any tables of positions."""
    return replace(
        tables, own=tables.own[: tables.table_starts("")[0]].copy(), shapes=tables.shapes[:0]
    )


def translations(
    tables: Direction, counts: Floats, alpha: float, text: Texts
) -> tuple[Direction, float]:
    """Return the tables of these counts, written over the old probabilities, and the prior's cost.

    `alpha` is a pseudo-count (Moore, 2004), which keeps rare words from collecting links. For the
    diagonal model it makes variational Bayes, as in fast_align: a weight is exp E[log t] under the
    Dirichlet posterior, and the cost is that posterior's divergence from the prior.
    """
    tables = replace(tables, counts=counts)
    totals = np.zeros(len(tables.floors))
    for part in _parts(len(counts)):
        totals += sums_by(tables.sources[part], counts[part], len(totals))
    if len(counts) > LARGE:
        least = LEAST_COUNT * np.minimum(totals, 1)
        kept = np.concatenate(
            [counts[part] >= least[tables.sources[part]] for part in _parts(len(counts))]
        )
        tables = tables.keeping(kept) if kept.mean() < 0.9 else tables
    assert tables.counts is not None
    counts, sources, probabilities = tables.counts, tables.sources, tables.probabilities
    n_words = text.n_target - UNSEEN - 1
    prior = alpha * n_words
    if not alpha or tables.model != "diagonal":
        totals = np.where(totals + prior > 0, totals + prior, 1)
        floors = alpha / totals
        cost = -prior * float(np.log(floors).sum()) if alpha else 0.0
        for part in _parts(len(counts)):
            probabilities[part] = (counts[part] + alpha) / totals[sources[part]]
            cost -= alpha and alpha * float(np.log1p(counts[part] / alpha).sum())
        return replace(tables, floors=floors_of(floors, text)) if alpha else tables, cost

    from scipy.special import digamma, gammaln

    below = digamma(totals + prior)
    cost = float((gammaln(totals + prior) - gammaln(prior)).sum())
    for part in _parts(len(counts)):
        logs = digamma(counts[part] + alpha) - below[sources[part]]
        cost += float((counts[part] * logs - gammaln(counts[part] + alpha) + gammaln(alpha)).sum())
        probabilities[part] = np.exp(logs)
    return replace(tables, floors=floors_of(np.exp(digamma(alpha) - below), text)), cost


def own_parameters(tables: Direction, counts: Floats, model: str) -> Floats:
    """Return a model's own parameters from their counts, and keep the others."""
    own, first = tables.own.copy(), int(tables.table_starts(model)[0])
    if model in ("ibm2", "ibm3"):
        rows, pull = _row_lengths(tables.shapes, model), POSITION_PULL * (model == "ibm3")
        totals = np.add.reduceat(counts[first:], starts_of(rows)[:-1]) + pull
        own[first:] = (counts[first:] + np.repeat(pull / rows, rows)) / np.repeat(
            np.maximum(totals, 1e-300), rows
        )
    for at in {"hmm": [JUMPS_AT], "ibm4": [HEADS_AT, TAILS_AT], "ibm5": [HEADS_AT, TAILS_AT]}.get(
        model, []
    ):
        steps, offers = counts[at : at + STEPS], np.cumsum(counts[at + STEPS : at + 2 * STEPS])
        if model != "ibm4":
            steps = np.where(offers > 1e-9 * offers.max(), steps, 0) / np.maximum(offers, 1e-300)
        if steps.any():
            steps = np.maximum(steps, LEAST_STEP * steps.max())
            own[at : at + STEPS] = steps / steps.sum()
    if model in ("ibm3", "ibm4", "ibm5"):
        spurious = counts[SPURIOUS_AT:FERTILITIES_AT] + 0.5
        own[SPURIOUS_AT:FERTILITIES_AT] = spurious / spurious.sum()
        own[FERTILITIES_AT:first] = fertilities(counts[FERTILITIES_AT:first], FERTILITY_PULL)
    return np.maximum(own, 1e-100, out=own)


def fertilities(counts: Floats, pull: float) -> Floats:
    """Give each word's distribution of fertilities, drawn towards that of all words."""
    table = counts.reshape(-1, FERTILITIES)
    shared = table.sum(axis=0) + 0.5
    table = table + pull * shared / shared.sum()
    return np.asarray(table / table.sum(axis=1, keepdims=True)).ravel()


def _row_lengths(shapes: Offsets, model: str) -> Offsets:
    widths, heights = np.divmod(shapes, LONGEST + 1)
    return np.repeat(widths + 1, heights) if model == "ibm2" else np.repeat(heights, widths)


def _parts(n: int) -> list[slice]:
    return [slice(first, first + _CHUNK) for first in range(0, n, _CHUNK)]
