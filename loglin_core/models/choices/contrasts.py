"""The rows of a summary, as linear functions of a label's weights.

A model has a weight for every level of a category, of which only differences can be estimated. So
each level is shown against a reference level, and the intercept is that of the references.
"""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from loglin_core.features.corpus import Corpus
from loglin_core.features.encoder import Encoder
from loglin_core.support.arrays import Flags, Floats, is_frame
from loglin_core.support.columns import Frame, Series
from loglin_core.support.normalization import normalized

INTERCEPT = "(intercept)"


class Category(NamedTuple):
    """A column in which each row has at most one level."""

    levels: dict[str, int]  # their attributes; those that occur come first, in their usual order
    has_gaps: bool  # whether any row has none


class Terms(NamedTuple):
    """Named rows of factors for the attributes' weights, and then for any intercept."""

    names: list[Hashable]
    matrix: Floats
    references: dict[str, str]  # the level for each category


def categories_of(
    encoder: Encoder, corpus: Corpus, counted: Flags, X: object
) -> dict[str, Category]:
    """Find the categories among the attributes, which are named ``column:level``."""
    types = encoder.schema.types
    columns = [name for name, kind in types.items() if kind in ("category", "code")]
    members: dict[str, dict[str, int]] = {column: {} for column in columns}
    for k in range(len(encoder) if columns else 0):
        if (name := str(encoder.name(k))) not in types:
            column = max((c for c in types if name.startswith(f"{c}:")), key=len, default=None)
            if column in members:
                members[column][name[len(column) + 1 :]] = k
    found, rows, values = {}, corpus.entry_rows(), corpus.entry_values()
    occurs = np.bincount(corpus.ids[counted[rows]], minlength=len(encoder)) > 0
    for column, levels in members.items():
        entries = np.isin(corpus.ids, list(levels.values()))
        counts = np.bincount(rows[entries], minlength=corpus.n_rows)[counted]
        has_gaps = bool(counts.min() == 0)
        # One level among gaps is a plain flag.
        if counts.max() == 1 and (values[entries] == 1).all() and len(levels) > has_gaps:
            order = sorted(_in_order(list(levels), X, column), key=lambda k: not occurs[levels[k]])
            found[column] = Category({level: levels[level] for level in order}, has_gaps)
    return found


def terms_of(
    encoder: Encoder,
    categories: Mapping[str, Category],
    reference: object,
    has_intercept: bool,
    is_ranking: bool,
) -> Terms:
    """Return the rows for one label, given the user's choice of `reference` levels."""
    n = len(encoder)
    unit, chosen = np.eye(n + has_intercept), _chosen_levels(categories, reference)
    # With no intercept, the first complete category keeps all its levels, and stands for one.
    complete = [k for k, category in categories.items() if not category.has_gaps]
    kept = [k for k in complete if k not in chosen][: not (has_intercept or is_ranking)]
    references = {}
    if has_intercept or is_ranking or kept:
        references = {k: chosen.get(k, next(iter(v.levels))) for k, v in categories.items()}
        references = {k: level for k, level in references.items() if k not in kept}
    elif chosen:
        raise ValueError(
            "reference levels need an intercept, or another category to stand for one; "
            "fit with fit_intercept=True"
        )
    baseline = unit[[categories[k].levels[level] for k, level in references.items()]].sum(axis=0)
    rows: list[tuple[Hashable, Floats]] = [(INTERCEPT, unit[n] + baseline)] if has_intercept else []
    column_of = {
        k: column for column in (*references, *kept) for k in categories[column].levels.values()
    }
    done = set()
    for k in range(n):
        if (column := column_of.get(k)) is None:
            rows.append((encoder.name(k), unit[k]))
        elif column not in done:
            done.add(column)
            levels, level = categories[column].levels, references.get(column)
            shift = baseline if level is None else -unit[levels[level]]
            shown = [j for name, j in levels.items() if name != level]
            rows += [(encoder.name(j), unit[j] + shift) for j in shown]
            if categories[column].has_gaps:
                rows.append((f"{column}:(missing)", shift))
    if len(names := dict(rows)) < len(rows):
        raise ValueError(f"an attribute is named {INTERCEPT!r} or ends in ':(missing)'; rename it")
    return Terms(list(names), np.reshape(list(names.values()), (len(rows), len(unit))), references)


def _chosen_levels(categories: Mapping[str, Category], reference: object) -> dict[str, str]:
    if reference is None:
        return {}
    if not isinstance(reference, Mapping):
        raise TypeError(
            f"reference must be a dict from a column to a level, found {reference!r:.60}"
        )
    chosen = {}
    for key, value in reference.items():
        if (column := _among(key, categories)) is None:
            raise ValueError(
                f"reference names {key!r}, but the categories are {list(categories)!r:.200}"
            )
        if (level := _among(value, levels := categories[column].levels)) is None:
            raise ValueError(f"{column!r} has no level {value!r}; it has {list(levels)!r:.200}")
        chosen[column] = level
    return chosen


def _among(value: object, names: Mapping[str, object]) -> str | None:
    """Return the name that is written for a value, as the encoder of frames writes it."""
    text = str(value)
    forms = text, normalized(text, "NFC"), text.removesuffix(".0"), text.removesuffix(" 00:00:00")
    return next((form for form in forms if form in names), None)


def _in_order(levels: list[str], X: object, column: str) -> list[str]:
    """Order levels as a frame's categorical type does, or else as numbers or as strings."""
    try:
        levels = sorted(levels, key=float)
    except ValueError:
        levels = sorted(levels)
    if is_frame(X):
        frame, known = Frame(X), dict.fromkeys(levels)
        for key in frame.names:
            if str(key) == column and isinstance(series := frame[key], Series):
                declared = [_among(value, known) for value in series.categories or ()]
                return list(dict.fromkeys([*(k for k in declared if k is not None), *levels]))
    return levels
