"""pandas, polars and pyarrow are read alike by every model."""

from datetime import date
from itertools import permutations

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import loglin_core as ll
from loglin_core.features.frames import FrameEncoder

FRAMES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}
FRAMES["batch"] = pa.record_batch
SERIES = {"pandas": pd.Series, "polars": pl.Series, "arrow": pa.array}
SERIES["chunked"] = lambda cells: pa.chunked_array([cells])
frames = pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
series = pytest.mark.parametrize("make", SERIES.values(), ids=SERIES)

COLUMNS = {
    "a": [0.5, 2.0, 0.0, 3.0] * 3,
    "b": [3, 0, 2, 1] * 3,
    "on": [True, False, False] * 4,
    "maybe": [True, None, False] * 4,
    "colour": ["red", None, "blue"] * 4,
    "note": ["a fine warm film", "a dull cold film", None, "dull all the way"] * 3,
}
Y = ["x", "y"] * 6


def reverse(columns):
    return dict(reversed(columns.items()))


@frames
@pytest.mark.parametrize("features", [None, ll.TextFeatures()], ids=["plain", "text"])
@pytest.mark.parametrize("kind", [ll.MaxEnt, ll.NaiveBayes])
def test_columns_go_by_name(make, kind, features):
    expected = kind(features=features).fit(pd.DataFrame(COLUMNS), Y)
    model = kind(features=features).fit(make(COLUMNS), Y)
    assert model.feature_names_in_.tolist() == list(COLUMNS) and model.n_features_in_ == 6
    rows = pl.DataFrame(COLUMNS).to_dicts()
    for X in (rows, *(other(reverse(COLUMNS)) for other in FRAMES.values())):
        assert_array_equal(model.predict_proba(X), expected.predict_proba(pd.DataFrame(COLUMNS)))


@frames
def test_numeric_columns_go_by_name(make):
    a, b = np.random.default_rng(0).normal(size=(2, 200))
    model = ll.LogisticRegression().fit(make({"a": a, "b": b}), a > 0)
    assert model.score(make({"b": b, "a": a}), a > 0) > 0.95
    with pytest.raises(ValueError, match="lacks the column 'b'"):
        model.predict(make({"a": a}))
    with pytest.raises(ValueError, match="item 1: feature 'b' is NaN"):
        model.predict(make({"a": [1, 2], "b": [1, None]}))
    with pytest.raises(ValueError, match="'b' held numbers in training"):
        model.predict(make({"a": [1], "b": ["1"]}))


def test_categorical_types_agree():
    cells = ["red", None, "blue"] * 4
    expected = ll.MaxEnt().fit(X := pd.DataFrame({"c": cells}), list("xyz") * 4).predict_proba(X)
    for X in (
        pd.DataFrame({"c": pd.Categorical(cells)}),
        pl.DataFrame({"c": pl.Series(cells, dtype=pl.Categorical)}),
        pl.DataFrame({"c": pl.Series(cells, dtype=pl.Enum(["green", "blue", "red"]))}),
        pa.table({"c": pa.array(cells).dictionary_encode()}),
    ):
        assert_array_equal(ll.MaxEnt().fit(X, list("xyz") * 4).predict_proba(X), expected)


def test_a_whole_float_is_the_same_category_as_the_integer():
    whole = pd.DataFrame({"c": pd.Categorical([1, 2] * 50)})
    floats = pd.DataFrame({"c": pd.Series([1, 2, None]).astype("category")})
    model = ll.MaxEnt().fit(whole, ["x", "y"] * 50)
    expected = model.predict_proba(whole[:2])
    assert expected[0, 0] > 0.9
    arrow = pa.table({"c": pa.array([1, 2, None]).dictionary_encode()})
    for X in (floats, arrow, pd.DataFrame({"c": [1.0, 2.0]}), [{"c": 1}, {"c": 2.0}]):
        assert_array_equal(model.predict_proba(X)[:2], expected)
    model = ll.MaxEnt().fit(floats, ["x", "y", "z"])
    assert model.predict(whole[:2]).tolist() == ["x", "y"]


def test_a_date_is_the_same_category_in_every_library():
    frame = pl.DataFrame({"day": [date(2020, 1, 1), date(2020, 1, 2)]})
    for X, other in permutations([frame, frame.to_pandas()]):
        assert ll.MaxEnt().fit(X, [0, 1]).predict(other).tolist() == [0, 1]


def test_a_column_of_missing_cells_suits_any_category():
    model = ll.MaxEnt().fit(pd.DataFrame({"c": ["a", "b"]}), [0, 1])
    assert_allclose(model.predict_proba([{"c": None}]), 0.5)
    for fitted in (model, ll.MaxEnt().fit([{"c": "a"}, {"c": "b"}], [0, 1])):
        for X in (pd.DataFrame({"c": [np.nan]}), pl.DataFrame({"c": [None]})):
            assert_allclose(fitted.predict_proba(X), 0.5)


def test_a_version_1_encoder_keeps_its_float_categories():
    model = ll.MaxEnt().fit(pd.DataFrame({"c": ["1.0", "2.0"]}), ["x", "y"])
    record = {"table": model._state.encoder.table, "numeric": {"c": False}}
    vars(model._state)["encoder"] = FrameEncoder.from_record(record)
    for cells in (pd.Categorical([1.0, 2.0]), pd.Categorical([1, 2]), [1, 2]):
        assert model.predict(pd.DataFrame({"c": cells})).tolist() == ["x", "y"]


@frames
def test_a_frame_for_each_sequence_or_case(make):
    parts = [
        {"word": ["a", "b"], "size": [1, 2], "tag": [None, None]},
        {"tag": ["p", "q"], "size": [0.5, 3.0], "word": ["b", "c"]},
    ]
    rows = [
        [{"word": "a", "size": 1}, {"word": "b", "size": 2}],
        [{"word": "b", "size": 0.5, "tag": "p"}, {"word": "c", "size": 3, "tag": "q"}],
    ]
    X, y = [make(part) for part in parts], [["N", "V"], ["V", "N"]]
    from_rows = ll.Ranker().fit(rows, [0, 1])
    expected = from_rows.predict_proba(rows)
    assert_allclose(ll.Ranker().fit(X, [0, 1]).predict_proba(X), expected, atol=1e-4)
    assert_allclose(from_rows.predict_proba(X), expected)
    words = [["a", "b"], ["b", "c"]]
    assert ll.CRF("words").fit(X, y).objective_ == ll.CRF("words").fit(words, y).objective_


def test_numbered_categories_stay_categories_when_frames_are_joined():
    X = [pd.DataFrame({"c": pd.Categorical(codes)}) for codes in ([1, 2], [2, 3])]
    assert [name for _, name, _ in ll.Ranker().fit(X, [0, 0]).weight_names()] == [
        "c:1",
        "c:2",
        "c:3",
    ]


def test_a_later_batch_may_bring_a_column():
    model = ll.MaxEnt().fit(pd.DataFrame({"a": [0, 1]}), ["x", "y"])
    earlier = model._state
    model.partial_fit(pd.DataFrame({"c": ["p", "q"], "a": [0, 1]}), ["x", "y"])
    assert model.feature_names_in_.tolist() == ["a", "c"]
    assert list(earlier.encoder.schema.types) == ["a"]


@series
def test_series_of_examples_labels_and_weights(make):
    texts, y, weights = (
        ["good film", "bad film", None, "good"],
        ["up", "down", None, "up"],
        [1, 2, 3, 4],
    )
    model = ll.NaiveBayes(features=ll.TextFeatures())
    expected = model.fit([text or "" for text in texts], y, weights).predict_proba(["good"])
    model.fit(make(texts), make(y), make(weights))
    assert_array_equal(model.predict_proba(make(["good"])), expected)
    assert model.classes_.tolist() == ["down", "up"] and model.score(make(texts), make(y)) == 1
    assert model.fit(make(texts), make([1, 0, None, 1])).classes_.tolist() == [0, 1]
    model = ll.MaxEnt().partial_fit([["a"]], make(["x"]), classes=make(["x", "y"]))
    assert model.classes_.tolist() == ["x", "y"]
    cases = [[{"p": 1}, {"p": 2}], [{"p": 2}, {"p": 1}]]
    assert ll.Ranker().fit(cases, make([0, 1])).score(cases, make([0.0, 1.0])) == 1


@series
@pytest.mark.parametrize("model", [ll.CRF("words"), ll.HMM()], ids=["crf", "hmm"])
def test_missing_labels_in_a_series_are_hidden(make, model):
    X, y = [["a", "b", "c"], ["b", "a"]], [["X", None, "Y"], ["Y", "X"]]
    expected = np.vstack(model.fit(X, y).predict_marginals(X))
    for tokens, labels in [(list(map(make, X)), list(map(make, y))), (make(X), make(y))]:
        assert_array_equal(np.vstack(model.fit(tokens, labels).predict_marginals(tokens)), expected)
        assert model.classes_ == ["X", "Y"]


@frames
def test_a_frame_of_soft_targets_names_the_classes(make):
    model = ll.MaxEnt().fit([["a"], ["b"]], make({"yes": [0.9, 0.2], "no": [0.1, 0.8]}))
    assert model.predict([["a"], ["b"]]).tolist() == ["yes", "no"]


def test_a_lazy_frame_is_refused():
    with pytest.raises(TypeError, match="collect"):
        ll.MaxEnt().fit(pl.LazyFrame({"a": [1, 2]}), [0, 1])


def test_numbered_categories_may_come_as_an_array():
    frame = pd.DataFrame({"c": pd.Categorical([1, 2])})
    model = ll.MaxEnt().fit(frame, [0, 1])
    for dtype in (np.int64, np.float32):
        with pytest.warns(ll.InputWarning, match="no column names"):
            found = model.predict_proba(np.array([[1], [2]], dtype))
        assert_allclose(found, model.predict_proba(frame))


def test_lists_of_attributes_need_not_start_with_a_known_one():
    frame = pd.DataFrame({"c": ["p", "q"]})
    model = ll.MaxEnt().fit(frame, [0, 1])
    expected = model.predict_proba(pd.DataFrame({"c": [None, "q"]}))
    for first in ([], ["c:new"]):
        assert_allclose(model.predict_proba([first, ["c:q"]]), expected)


@frames
def test_a_missing_boolean_is_a_missing_number(make):
    model = ll.MaxEnt().fit(make({"b": [True, False]}), [0, 1])
    with pytest.raises(ValueError, match="item 1: feature 'b' is NaN"):
        model.predict(make({"b": [True, None]}))


def test_nullable_and_sparse_pandas_columns_are_numbers():
    frame = pd.DataFrame({"a": [0, 1, 2], "c": list("pqp"), "b": [0.0, 2.5, 0.0]})
    model = ll.MaxEnt().fit(frame, [0, 1, 1])
    sparse = frame.astype({"b": pd.SparseDtype(float, 0.0)})
    for X in (frame.convert_dtypes(), frame.convert_dtypes(dtype_backend="pyarrow"), sparse):
        assert_allclose(model.predict_proba(X), model.predict_proba(frame))
    with pytest.raises(ValueError, match="item 1: feature 'a' is NaN"):
        model.predict(frame.assign(a=pd.array([0, None, 2])))


@frames
def test_the_columns_of_a_frame_are_not_label_sequences(make):
    X, y = [["a", "b"], ["a", "b"]], make({"first": ["A", "A"], "second": ["B", "B"]})
    model = ll.CRF("words").fit(X, [["A", "B"]] * 2)
    for call in (model.score, model.fit, ll.HMM().fit):
        with pytest.raises(TypeError, match=r"label sequences.*found a DataFrame"):
            call(X, y)
