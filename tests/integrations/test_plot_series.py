"""The bands of a series' picture cover just the rows of their states."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll

Figure = pytest.importorskip("matplotlib.figure").Figure
plot = pytest.importorskip("loglin_core.integrations.plot")

CHAIN = [0.5, 0.5], [[0.8, 0.2], [0.2, 0.8]]
MODEL = ll.GaussianHMM.from_tables(*CHAIN, [0, 9], [1, 1], states=["_low", r"$\high$"])
X = [0, 0, 9, 9, np.nan, 9, 0]


def spans(ax):
    paths = (bands.get_paths() for bands in ax.collections)
    return [[path.get_extents().intervalx.tolist() for path in each] for each in paths]


@pytest.mark.parametrize("states", ["best", "smoothed", "filtered"])
def test_bands_and_names(states):
    ax = plot.series(MODEL, X, Figure().subplots(), states=states)
    assert spans(ax) == [[[-0.5, 1.5], [5.5, 6.5]], [[1.5, 5.5]]]
    assert [text.get_text() for text in ax.get_legend().texts] == ["state _low", r"state $\high$"]
    ax.figure.draw_without_rendering()


def test_dates_and_other_values():
    x = pd.Series(X, pd.date_range("1970-01-11", periods=7))
    ax = plot.series(MODEL, x, Figure().subplots(), values=np.arange(7))
    assert spans(ax)[1] == [[11.5, 15.5]]
    assert_allclose(ax.lines[0].get_ydata(), np.arange(7))
    with pytest.raises(ValueError, match="7 rows, but values has 2"):
        plot.series(MODEL, x, values=[1, 2])
    with pytest.raises(ValueError, match="another index than x"):
        plot.series(MODEL, x, values=x.shift(1, "D"))
