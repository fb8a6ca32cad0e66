"""Checks of scipy's sparse matrices, whose conversions trust the indices and can crash."""

from typing import Any

import numpy as np

from loglin_core.support.types import Sparse


def checked_sparse(matrix: Any, name: str, *, columns: bool = True) -> "Sparse":
    """Return a sparse matrix that is safe to convert, as CSR, CSC, BSR or COO.

    `columns=False` saves a pass over a CSR matrix's column numbers, if the caller checks them.
    """
    try:
        if matrix.format == "lil":
            lengths = [[len(row) for row in part] for part in (matrix.rows, matrix.data)]
            if lengths[0] != lengths[1] or len(lengths[0]) != matrix.shape[0]:
                raise ValueError("its rows and its data differ in length")
            matrix = matrix.tocsr()
        elif matrix.format == "dia":  # its constructor makes all the checks
            matrix = type(matrix)((matrix.data, matrix.offsets), shape=matrix.shape).tocoo()
        elif matrix.format == "dok":
            matrix = matrix.tocoo()
        if matrix.format == "coo":
            _check_coordinates(matrix)
        else:
            _check_compressed(matrix, columns or matrix.format != "csr")
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}; build it again") from None
    if matrix.dtype.kind not in "biuf":
        kind = ValueError if matrix.dtype.kind == "c" else TypeError
        raise kind(f"{name} must hold real numbers, found {matrix.dtype} values")
    checked: Sparse = matrix
    return checked


def _check_coordinates(matrix: Any) -> None:
    for indices, size in zip(matrix.coords, matrix.shape, strict=True):
        if _integers(indices).shape != matrix.data.shape:
            raise ValueError("its coordinates and its data differ in length")
        _check_range(indices, size)


def _check_compressed(matrix: Any, with_indices: bool) -> None:
    starts, indices = _integers(matrix.indptr), _integers(matrix.indices)
    n, size = (1, *matrix.shape)[-2:][:: -1 if matrix.format == "csc" else 1]
    if matrix.data.ndim != (3 if matrix.format == "bsr" else 1) or len(matrix.data) != len(indices):
        raise ValueError("its indices and its data differ in shape")
    if matrix.format == "bsr":
        height, width = matrix.blocksize
        if not height * width or n % height or size % width:
            raise ValueError("its blocks do not divide its shape")
        n, size = n // height, size // width
    rises = len(starts) == n + 1 and not (starts[1:] < starts[:-1]).any()
    if not rises or starts[0] or starts[-1] > len(indices):
        raise ValueError(f"indptr must be {n + 1} numbers that rise from 0 to {len(indices)}")
    if with_indices:
        _check_range(indices[: starts[-1]], size)


def _integers(indices: object) -> np.ndarray:
    if not isinstance(indices, np.ndarray) or indices.ndim != 1 or indices.dtype.kind not in "iu":
        raise ValueError("its indices must be flat arrays of integers")
    return indices


def _check_range(indices: np.ndarray, size: int) -> None:
    for index in (indices.min(), indices.max()) if len(indices) else ():
        if not 0 <= index < size:
            raise ValueError(f"the index {index} is out of range for a size of {size}")
