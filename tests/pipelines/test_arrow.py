"""Arrow columns give what lists do."""

import ctypes
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import loglin_core as ll
from loglin_core.support import arrow
from tests import helpers

X, Y = helpers.sentences(40)
X = [[*x[:-1], "une\u0301 longue chaîne"] if k % 3 else x for k, x in enumerate(X)]
STRINGS = [pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int16(), pa.string())]
LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]


class Foreign:
    """A column of a library that we have never heard of."""

    def __init__(self, array):
        self.array = array

    def __arrow_c_array__(self, requested_schema=None):
        return self.array.__arrow_c_array__()


@pytest.fixture(scope="module")
def crf():
    return ll.CRF("words").fit(X, Y)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(arrow, "_PIECE", 30)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("strings", STRINGS, ids=str)
@pytest.mark.parametrize("lists", LISTS)
def test_every_form_chunked_sliced_and_with_nulls(crf, strings, lists):
    rows = [None if k % 7 == 3 else x for k, x in enumerate(X)]
    whole = pa.array(rows, lists(strings))
    column = pa.chunked_array([whole[2:11], whole[:0], whole[11:]])
    expected = [x and crf.predict([x])[0] for x in rows[2:]]
    result = crf.predict(column, output="arrow")
    pa.array(result).validate(full=True)
    assert pa.array(result).to_pylist() == result.to_pylist() == expected
    assert crf.predict(Foreign(whole[2:])) == [labels or [] for labels in expected]


def test_other_libraries_take_the_result(crf):
    expected = crf.predict(X)
    for column in (pl.Series(X), pd.Series(X, dtype=pd.ArrowDtype(pa.list_(pa.string())))):
        result = pickle.loads(pickle.dumps(crf.predict(column, output="arrow")))
        assert pl.Series(result).to_list() == pa.chunked_array(result).to_pylist() == expected
    assert len(pa.array(crf.predict(pa.array([], pa.list_(pa.string())), output="arrow"))) == 0
    pairs = [x[:1] * 2 for x in X]
    assert crf.predict(pa.array(pairs, pa.list_(pa.string(), 2))[3:]) == crf.predict(pairs[3:])


@pytest.mark.parametrize("model", [ll.CRF("words"), ll.CRF("rich"), ll.HMM()], ids=repr)
def test_training_with_hidden_labels(model):
    y = [[None, *labels[1:]] if k == 5 else labels for k, labels in enumerate(Y)]
    assert model.fit(pl.Series(X), pa.array(y)).objective_ == model.fit(X, y).objective_


def test_structs_are_columns_by_name_and_dicts_without_templates():
    tokens = [[(word, word[0]) for word in x] for x in X]
    dicts = [[{"pos": pos, "word": word} for word, pos in x] for x in tokens]
    model = ll.CRF("chunking").fit(tokens, Y)
    assert model.predict(pa.array(dicts)) == model.predict(tokens)
    model = ll.CRF().fit(dicts, Y)
    assert model.predict(pl.Series(dicts)) == model.predict(dicts)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("strings", STRINGS, ids=str)
def test_texts(strings):
    texts = [" ".join(x).upper() for x in X]
    column = pa.array([*texts, None], strings)
    texts, y = [*texts, ""], [*(labels[0] for labels in Y), "L0"]
    assert (
        ll.TextFeatures().fit_transform(column) != ll.TextFeatures().fit_transform(texts)
    ).nnz == 0
    for labels in (y, [int(label[1]) for label in y], [label == "L0" for label in y]):
        model = ll.MaxEnt(features=ll.TextFeatures()).fit(column, labels)
        expected = model.predict(texts).tolist()
        assert model.predict(column).tolist() == expected
        found = pickle.loads(pickle.dumps(model.predict(column, output="arrow")))
        assert pa.array(found).to_pylist() == found.to_pylist() == [*expected[:-1], None]
    lm = ll.NGram(2, "witten-bell").fit(column)
    assert_array_equal(lm.log_probability(column), lm.log_probability([t.split() for t in texts]))


def test_a_null_row_gives_null_links_and_null_lists_of_labels():
    source, target = pa.array([X[0], None, X[2]]), pl.Series([Y[0], Y[1], None])
    found = ll.Aligner("ibm1").fit(X, Y).predict(source, target, output="arrow")
    assert pa.array(found).is_null().to_pylist() == [False, True, True]
    model = ll.MaxEnt(features=ll.TextFeatures(), multilabel=True).fit(["aa", "bb"], [["a"], ["b"]])
    found = model.predict(pa.array([None, "aa"]), output="arrow")
    assert pl.Series(found).to_list() == [None, ["a"]]


def test_language_models_and_aligners_take_lists():
    lm = ll.NGram(2, "witten-bell").fit(pl.Series(X))
    assert_array_equal(lm.log_probability(pa.array(X)), lm.fit(X).log_probability(X))
    aligner = ll.Aligner().fit(pa.array(X), pl.Series(Y))
    links = pa.array(aligner.predict(pa.array(X), pa.array(Y), output="arrow")).to_pylist()
    assert [[(k["source"], k["target"]) for k in row] for row in links] == aligner.predict(X, Y)


def damaged(array, buffer, values, dtype):
    data = np.array(values, dtype).tobytes()
    ctypes.memmove(array.buffers()[buffer].address, data, len(data))
    return Foreign(array)


@pytest.mark.parametrize(
    ("strings", "buffer", "values", "dtype", "cause"),
    [
        (pa.string(), 1, [0, 9, 3], np.int32, "row 0 .* list's offsets"),
        (pa.string(), 1, [0, 2, 1], np.int32, "row 1 .* list's offsets"),
        (pa.string(), 3, [0, 10**6], np.int32, "row 0 .* string's offsets"),
        (pa.string(), 3, [-4], np.int32, "row 0 .* string's offsets"),
        (pa.string(), 3, [0, 1], np.int32, "row 0 .* not UTF-8"),
        (pa.string(), 4, [0xED, 0xA0, 0x80], np.uint8, "row 0 .* not UTF-8"),
        (pa.string_view(), 3, [50, 0, 7, 0], np.int32, "row 0 .* string's offsets"),
        (pa.string_view(), 3, [10**6, 0, 0, 0], np.int32, "row 0 .* string's offsets"),
        (STRINGS[3], 3, [0, 0, 3], np.int16, "row 1 .* outside its dictionary"),
    ],
)
def test_damaged_arrays_are_refused(crf, strings, buffer, values, dtype, cause):
    array = pa.array([["€", "a string of some length"], ["c"]], pa.list_(strings))
    with pytest.raises(ValueError, match=cause):
        crf.predict(damaged(array, buffer, values, dtype))


def test_mistakes_are_named(crf):
    with pytest.raises(ValueError, match=r"row 1 .* item 2 is null"):
        crf.predict(pa.array([["a"], ["a", "b", None]]))
    with pytest.raises(TypeError, match="should be a list of tokens"):
        crf.predict(pa.array(["a b"]))
    with pytest.raises(ValueError, match="output must be"):
        crf.predict(X, output="polars")
