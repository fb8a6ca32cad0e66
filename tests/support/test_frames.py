"""The adapter that reads pandas, polars and pyarrow alike."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from loglin_core.support.arrays import is_frame
from loglin_core.support.columns import Frame, Series, is_series

COLUMNS = {"word": ["b", None, "a", "b"], "count": [1, None, 2, 1], "size": [0.5, np.nan, None, 2]}


@pytest.mark.parametrize("make", [pd.DataFrame, lambda c: pl.DataFrame(c, strict=False), pa.table])
def test_every_library_gives_the_same_cells(make):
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
