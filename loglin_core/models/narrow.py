"""Weights in 8, 16 or 32 bits each."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from loglin_core.support.arrays import Flags, Floats
from loglin_core.support.stored import Record, StoredFields, array_field, expect, field


@dataclass(frozen=True, eq=False)
class Narrow(StoredFields, kind="narrow-weights"):
    """The weights ``levels[codes]``; or, if the codes are floats, those themselves."""

    codes: np.ndarray
    levels: Floats

    @classmethod
    def of(cls, weights: Floats, bits: int, is_exact: Flags | None = None) -> Self:
        """Round weights to so many bits. If the exact ones need more levels, take more bits."""
        is_exact = np.zeros(len(weights), bool) if is_exact is None else is_exact
        is_exact = is_exact | (weights == 0)
        exact = np.unique(weights[is_exact])
        while bits < 32 and 2 * len(exact) > 2**bits:
            bits *= 2
        if bits == 32:
            if np.abs(weights).max(initial=0) > np.finfo(np.float32).max:
                raise ValueError("the weights are too large for 32 bits")
            return cls(weights.astype(np.float32), np.zeros(0))
        # The table of levels must stay small beside the codes.
        n_levels = min(2**bits - len(exact), max(len(weights) // 16, 8192))
        rounded = weights.copy()
        rounded[~is_exact] = _rounded(weights[~is_exact], n_levels, is_coarse=bits == 8)
        levels, codes = np.unique(rounded, return_inverse=True)
        return cls(codes.astype(f"uint{bits}"), levels)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, k: int) -> float:
        return float(
            self.codes[k] if self.codes.dtype == np.float32 else self.levels[self.codes[k]]
        )

    def __array__(self, dtype: object = None, copy: object = None) -> Floats:
        is_float = self.codes.dtype == np.float32
        return self.codes.astype(np.float64) if is_float else np.asarray(self.levels[self.codes])

    @classmethod
    def from_record(cls, record: Record) -> Self:
        codes, levels = (
            field(record, "codes", np.ndarray),
            array_field(record, "levels", np.float64, None),
        )
        expect(codes.ndim == 1 and codes.dtype in (np.uint8, np.uint16, np.float32), "weights")
        values = codes if codes.dtype == np.float32 else levels
        expect(values is codes or not len(codes) or codes.max() < len(levels), "weights")
        expect(
            -1e150 <= float(values.min(initial=0)) <= float(values.max(initial=0)) <= 1e150,
            "weights",
        )
        return cls(codes, levels)


def _rounded(weights: Floats, n_levels: int, is_coarse: bool) -> Floats:
    """Replace each weight by the mean of its bin. The bins are equally wide in asinh(w / scale).

    So they are alike below the scale, and grow in proportion to the weights above it. Few levels
    are best spent on the usual weights. Many can give the smallest weights their own digits too.
    """
    if len(weights) <= n_levels:
        return weights
    sizes = np.abs(weights)
    scale = max(2 * np.median(sizes) if is_coarse else sizes.min(), 1e-9 * sizes.max())
    places = np.arcsinh(weights / scale)
    places -= places.min()
    bins = (places * ((n_levels - 0.5) / (places.max() or 1))).astype(np.int64)
    return np.asarray((np.bincount(bins, weights) / np.maximum(np.bincount(bins), 1))[bins])
