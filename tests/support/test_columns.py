"""Tables of every library and layout are read alike."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from loglin_core.support.arrays import is_frame
from loglin_core.support.columns import Frame, Series, as_table, is_series

COLUMNS = {"word": ["b", None, "a", "b"], "count": [1, None, 2, 1], "size": [0.5, np.nan, None, 2]}


@pytest.mark.parametrize("make", [pd.DataFrame, lambda c: pl.DataFrame(c, strict=False), pa.table])
def test_every_library_has_the_same_cells(make):
    table = make(COLUMNS)
    assert is_frame(table) and is_series(table["word"]) and not is_frame(table["word"])
    frame = Frame(table)
    assert frame.names == list(COLUMNS) and len(frame) == 4
    assert [frame[name].is_numeric for name in COLUMNS] == [False, True, True]
    assert frame["word"].cells() == COLUMNS["word"]
    assert frame["size"].cells() == [0.5, None, None, 2]
    np.testing.assert_array_equal(frame["count"].floats(), [1, np.nan, 2, 1])
    values, codes = frame["word"].factorize()
    assert values == ["b", "a"] and codes.tolist() == [0, -1, 1, 0]
    other = frame.like({"new": list("wxyz")})
    assert type(other) is type(table) and Frame(other)["new"].cells() == list("wxyz")


def test_declared_categories_keep_their_order_and_type():
    assert Series(pd.Series(pd.Categorical([1], [3, 1]))).categories == [3, 1]
    assert Series(pl.Series(["a"], dtype=pl.Enum(["z", "a"]))).categories == ["z", "a"]
    assert Series(pl.Series(["a"], dtype=pl.Categorical)).categories is None
    assert Series(pa.chunked_array([["a"]])).categories is None


def test_a_new_frame_keeps_the_index():
    frame = Frame(pd.DataFrame({0: [1, 2]}, index=["x", "y"]))
    assert frame.like({0: [3, 4]})[0].to_dict() == {"x": 3, "y": 4}


@pytest.mark.parametrize("copies", [1, 200])
@pytest.mark.parametrize("dtype", [object, "str", "string", "category"])
def test_short_and_long_pandas_columns_factorize_alike(dtype, copies):
    values, codes = Series(pd.Series(COLUMNS["word"] * copies, dtype=dtype)).factorize()
    assert values == ["b", "a"] and codes.tolist() == [0, -1, 1, 0] * copies


@pytest.mark.parametrize(
    ("X", "layout"),
    [
        ({"a": [1, 2], "b": pl.Series([None, 3])}, "columns"),
        ([{"a": 1}, {"b": 3, "a": 2}], "dicts"),
        ([(1, None), iter([2, 3])], "rows"),
        (np.array([[1, np.nan], [2, 3]]), "array"),
        (np.ma.masked_equal([[1, 0], [2, 3]], 0), "array"),
    ],
)
def test_every_layout_has_the_same_columns(X, layout):
    table = as_table(X, ["a", "b"])
    assert (table.layout, table.names, len(table)) == (layout, ["a", "b"], 2)
    values, codes = table["b"].factorize()
    assert values == [3] and codes.tolist() == [-1, 0]
    np.testing.assert_array_equal(table.floats(["a", "b"]), [[1, np.nan], [2, 3]])
