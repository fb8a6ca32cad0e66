"""`compress`: a smaller copy of a linear model, for prediction."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from loglin_core.features.index import FeatureIndex
from loglin_core.models.base import Model
from loglin_core.models.linear import Linear
from loglin_core.models.narrow import Narrow
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, Ids
from loglin_core.support.errors import warn

_Model = TypeVar("_Model", bound=Model[Any])
_Table = tuple[FeatureIndex, Floats]


def compress(self: _Model, max_weights: int | None = None, bits: int = 16) -> _Model:
    """Return a smaller copy of the model, for prediction.

    It drops the attributes' weights that are nearest to zero, and the attributes that are left
    without any, and rounds the other weights. Transitions and intercepts stay as they are. So do
    the weights of attributes whose values exceeded 100 in training, such as a year or a price.
    Those count towards `max_weights`.

    Parameters
    ----------
    max_weights : int, optional
        How many of the attributes' weights to keep. By default, all that are not zero.
    bits : {8, 16, 32}
        The size of a weight, in the file and in memory.

    Returns
    -------
    model
    """
    most = None if max_weights is None else checks.count(max_weights, "max_weights")
    if checks.count(bits, "bits") not in (8, 16, 32):
        raise ValueError(f"bits must be 8, 16 or 32, found {bits}")
    return self._changed_copy(lambda state: _compressed(state, most, bits))


def _compressed(state: Linear, most: int | None, bits: int) -> Linear:
    tables = state.attribute_tables()
    is_large = np.zeros(len(state.encoder), bool)
    is_large[state.large_attributes] = True
    importances = [
        np.where(np.repeat(is_large, index.counts()) & (weights != 0), np.inf, np.abs(weights))
        for index, weights in tables.values()
    ]
    ends = np.cumsum(list(map(len, importances)))[:-1]
    chosen = np.split(_largest(np.concatenate(importances), most), ends)
    tables = {k: _subset(*tables[k], flags) for k, flags in zip(tables, chosen, strict=True)}

    kept: Flags = np.any([index.counts() for index, _ in tables.values()], axis=0)
    has_forbidden = any(block.forbidden for block in state.blocks.values())
    encoder = None if kept.all() or not kept.any() or has_forbidden else state.encoder.pruned(kept)
    if encoder is not None:
        tables = {k: (index.keeping(kept), weights) for k, (index, weights) in tables.items()}
        state, is_large = replace(state, encoder=encoder), is_large[kept]
    narrow = {k: _narrowed(*table, bits, is_large) for k, table in tables.items()}
    large: Ids = np.flatnonzero(is_large).astype(np.int32)
    return replace(state.with_narrow_tables(narrow), large_attributes=large).ready()


def _largest(importances: Floats, most: int | None) -> Flags:
    """Mark the largest values that are not zero. Infinite ones are always marked."""
    chosen: Flags = importances > 0
    if most is not None and most < len(importances):
        if 2 * (n_fixed := np.count_nonzero(importances == np.inf)) > most:
            warn(
                f"{n_fixed:,} weights are always kept, since their attributes had large values, "
                f"and they count towards max_weights={most:,}; raise it, or rescale those columns",
                UserWarning,
            )
        dropped = np.argpartition(-importances, most)[most:]
        chosen[dropped] = importances[dropped] == np.inf
    return chosen


def _subset(index: FeatureIndex, weights: Floats, chosen: Flags) -> _Table:
    keys = np.flatnonzero(chosen) if index.offsets is None else index.keys()[chosen]
    return FeatureIndex.of_keys(keys, index.n_attributes, index.n_labels), weights[chosen]


def _narrowed(
    index: FeatureIndex, weights: Floats, bits: int, is_large: Flags
) -> tuple[FeatureIndex, Narrow]:
    """Narrow a table. It gets its zeros back if those take less room than listing the others."""
    full = index.n_attributes * index.n_labels
    if index.offsets is not None and full * bits <= index.size * (bits + 32) + 64 * len(is_large):
        weights = index.table(weights, 0, index.n_attributes).ravel()
        index = FeatureIndex(index.n_attributes, index.n_labels)
    return index, Narrow.of(weights, bits, np.repeat(is_large, index.counts()))
