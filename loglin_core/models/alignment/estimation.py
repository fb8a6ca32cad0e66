"""The parameters of one direction: their initial values, and the M-step that updates them."""

from dataclasses import replace

import numpy as np

from loglin_core._native import alignment
from loglin_core._native.alignment import FERTILITIES, FERTILITIES_AT, SPURIOUS_AT, STEPS
from loglin_core.models.alignment.bitext import MARKS, UNSEEN
from loglin_core.models.alignment.tables import Direction
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Offsets, find_sorted, starts_of

FERTILITY_MODELS = ("ibm3", "ibm4", "ibm5")
MIN_DISTORTION = 1e-9  # relative to the largest weight of its table
# Pseudo-counts. Fertilities are smoothed towards those of all words, and positions towards uniform.
FERTILITY_PRIOR, MODEL_3_POSITION_PRIOR = 8.0, 4.0
_DISTORTION_TABLES = {
    "hmm": [alignment.JUMPS_AT],
    "ibm4": [alignment.HEADS_AT, alignment.TAILS_AT],
    "ibm5": [alignment.HEADS_AT, alignment.TAILS_AT],
}


def uniform_parameters(n_source_words: int) -> Floats:
    """Return uniform distortion and fertility parameters."""
    parameters = np.full(FERTILITIES_AT + FERTILITIES * n_source_words, 1 / FERTILITIES)
    parameters[:SPURIOUS_AT] = 1 / STEPS
    return parameters


def with_positions(tables: Direction, shapes: Offsets, model: str) -> Direction:
    """Add a uniform table of positions for each pair of lengths that has none."""
    grown = replace(tables, shapes=np.union1d(tables.shapes, shapes))
    starts, rows = grown.table_starts(model), _row_lengths(grown.shapes, model)
    checks.cells(8 * int(starts[-1]), f"the tables of positions of {model}")
    parameters = np.append(tables.parameters[: starts[0]], np.repeat(1 / rows, rows))
    known = np.repeat(np.isin(grown.shapes, tables.shapes), np.diff(starts))
    parameters[starts[0] :][known] = tables.parameters[starts[0] :]
    return replace(grown, parameters=parameters)


def with_words(tables: Direction, n_source: int, n_target: int) -> Direction:
    """Extend the tables to larger vocabularies. New words start as the unseen word."""
    n_new = n_source - len(tables.floors)
    unseen = tables.parameters[FERTILITIES_AT + UNSEEN * FERTILITIES :][:FERTILITIES]
    return replace(
        tables,
        offsets=np.pad(tables.offsets, (0, n_target + 1 - len(tables.offsets)), "edge"),
        floors=np.append(tables.floors, np.full(n_new, 1 / n_target)),
        parameters=np.insert(tables.parameters, tables.positions_at, np.tile(unseen, n_new)),
    )


def warm_started(uniform: Direction, earlier: Direction) -> Direction:
    """Copy an earlier model's values to a new text's pairs of words. New pairs start small."""
    earlier = with_words(earlier, len(uniform.floors), len(uniform.offsets) - 1)
    places = find_sorted(earlier.keys(), uniform.keys())
    values = np.append(earlier.probabilities, 1e-3 * uniform.probabilities[0])[places]
    tables = replace(uniform, model=earlier.model, probabilities=values)
    return replace(tables, parameters=earlier.parameters, shapes=earlier.shapes)


def update_translations(tables: Direction, alpha: float) -> tuple[Direction, float]:
    """Overwrite the probabilities with their estimates from the counts, and prune a large table.

    Return the tables and the prior's term of the objective; see translation_update.hpp.
    """
    floors, n_target = tables.floors.copy(), len(tables.offsets) - 1
    penalty, is_kept = alignment.update_translations(tables, alpha, n_target - len(MARKS), floors)
    floors[UNSEEN] = 1 / n_target
    if len(is_kept):
        kept = np.flatnonzero(is_kept)
        tables = replace(
            tables,
            offsets=np.searchsorted(kept, tables.offsets),
            sources=tables.sources[kept],
            probabilities=tables.probabilities[kept],
            counts=tables.counts[kept],
        )
    return replace(tables, floors=floors), penalty


def update_parameters(tables: Direction, counts: Floats, model: str) -> Floats:
    """Estimate the distortion and fertility parameters that `model` has, and keep the others."""
    parameters, first = tables.parameters.copy(), tables.positions_at
    if model in ("ibm2", "ibm3"):
        rows, prior = _row_lengths(tables.shapes, model), MODEL_3_POSITION_PRIOR * (model == "ibm3")
        totals = np.maximum(np.add.reduceat(counts[first:], starts_of(rows)[:-1]) + prior, 1e-300)
        # In place, since these tables can be as large as that of translations.
        np.add(counts[first:], np.repeat(prior / rows, rows), out=parameters[first:])
        parameters[first:] /= np.repeat(totals, rows)
    for at in _DISTORTION_TABLES.get(model, []):
        weights, norms = counts[at : at + STEPS], np.cumsum(counts[at + STEPS : at + 2 * STEPS])
        if model != "ibm4":  # the others normalise over the distances that are possible
            weights = np.where(norms > 1e-9 * norms.max(), weights, 0) / np.maximum(norms, 1e-300)
        if weights.any():
            weights = np.maximum(weights, MIN_DISTORTION * weights.max())
            parameters[at : at + STEPS] = weights / weights.sum()
    if model in FERTILITY_MODELS:
        spurious = counts[SPURIOUS_AT:FERTILITIES_AT] + 0.5
        parameters[SPURIOUS_AT:FERTILITIES_AT] = spurious / spurious.sum()
        parameters[FERTILITIES_AT:first] = fertilities(counts[FERTILITIES_AT:first])
    return np.maximum(parameters, 1e-100, out=parameters)


def fertilities(counts: Floats, prior: float = FERTILITY_PRIOR) -> Floats:
    """Estimate each word's distribution of fertilities, smoothed towards that of all words."""
    table = counts.reshape(-1, FERTILITIES)
    shared = table.sum(axis=0) + 0.5
    table = table + prior * shared / shared.sum()
    return np.asarray(table / table.sum(axis=1, keepdims=True)).ravel()


def _row_lengths(shapes: Offsets, model: str) -> Offsets:
    widths, heights = np.divmod(shapes, alignment.LONGEST + 1)
    return np.repeat(widths + 1, heights) if model == "ibm2" else np.repeat(heights, widths)
