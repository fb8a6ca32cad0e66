"""Input that differs from what training saw is refused or warned about, and no other is."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import loglin_core as ll

CLASSIFIERS = [ll.MaxEnt, ll.LogisticRegression, ll.Perceptron, ll.LinearSVM, ll.NaiveBayes]
TAGGERS = [ll.CRF, ll.MEMM, ll.StructuredPerceptron, ll.StructuredSVM]
TOKENS = [[("the", "DT"), ("dog", "NN"), ("runs", "VB")], [("cats", "NN"), ("sleep", "VB")]] * 15
TAGS = [["B", "I", "O"], ["B", "O"]] * 15
WORDS = [[word for word, _ in x] for x in TOKENS]
Y = [tag for tags in TAGS for tag in tags]


def each_token(function):
    return [[function(*token) for token in x] for x in TOKENS]


def flat(X):
    return [item for x in X for item in x]


def warns(text):
    return pytest.warns(ll.InputWarning, match=text)


def reloaded(model, tmp_path):
    model.save(tmp_path / "model")
    return ll.load(tmp_path / "model")


@pytest.mark.parametrize("kind", [*CLASSIFIERS, *TAGGERS, ll.Ranker])
def test_renamed_keys(kind, tmp_path):
    shape = flat if kind in CLASSIFIERS else list
    y = Y if kind in CLASSIFIERS else TAGS if kind in TAGGERS else [0] * len(TAGS)
    model = kind().fit(shape(each_token(lambda w, p: {"bias": 1.0, "w": w, "p": p})), y)
    model = reloaded(model, tmp_path)
    for make in (lambda w, p: {"word": w, "pos": p}, lambda w, p: {"bias": 1, "w": w, "pos": p}):
        X = shape(each_token(make))
        with warns(r"keys \[.*'p'\].* has \[.*'pos'\]"):
            model.predict(iter(X[:1]))
    with warns("'pos'"):
        model.partial_fit(X, y)


def test_a_key_that_is_left_out():
    model = ll.CRF().fit(each_token(lambda w, p: {"w": w, "p": p}), TAGS)
    with warns(r"keys \['p'\], but X lacks"):
        model.predict(each_token(lambda w, p: {"w": w}))
    model = ll.MaxEnt().fit(pd.DataFrame({"age": [20, 60], "c": ["a", "b"]}), [0, 1])
    with warns(r"no row has the numeric columns \['age'\]"):
        model.predict([{"c": "a"}])


def test_shards_agree_on_one_schema():
    first, second = (
        ll.MaxEnt().fit([{"w": "a", "n": 1, key: 1}, {"w": "b", "n": 2, key: 1}], [0, 1])
        for key in "xy"
    )
    joined = first._state.encoder.copy()
    joined.absorb(second._state.encoder)
    assert joined.schema.types == {"w": "category", "n": "number"}
    assert joined.schema.optional == ["x", "y"]


def test_validation_data_is_checked():
    X, other = (each_token(lambda w, p, key=key: {key: w}) for key in ("w", "word"))
    with warns("'word'|almost nothing"):
        ll.CRF().fit(X, TAGS, validation=(other, TAGS))


def test_a_key_that_changes_type():
    strings, numbers = ([{"zip": kind(k), "age": 1} for k in (10, 20)] * 5 for kind in (str, int))
    with warns("'zip' held strings in training, but is now 10"):
        ll.MaxEnt().fit(strings, [0, 1] * 5).predict(numbers[:1])
    with warns("'zip' held numbers in training, but is now '10'"):
        ll.MaxEnt().fit(numbers, [0, 1] * 5).predict(strings[:1])
    with warns("'zip' held strings"):
        ll.MaxEnt().fit(strings, [0, 1] * 5).predict(pl.DataFrame(numbers))


def test_a_batch_with_almost_nothing_known():
    lists, other = (each_token(lambda w, p, s=s: ["bias", f"w{s}{w}", f"p{s}{p}"]) for s in "=:")
    texts, foreign = ["good film", "bad film"] * 15, ["buena cinta", "mala cinta"] * 15
    upper = [[word.upper() for word in x] for x in WORDS]
    for model, X in [
        (ll.CRF().fit(lists, TAGS), other),
        (ll.NaiveBayes(kind="bernoulli").fit(flat(lists), Y), flat(other)),
        (ll.MaxEnt(features=ll.TextFeatures()).fit(texts, [0, 1] * 15), foreign),
        (ll.CRF(["word[0]"]).fit(WORDS, TAGS), upper),
        (ll.HMM().fit(WORDS, TAGS), upper),
        (ll.FeatureHMM().fit(WORDS, TAGS), upper),
        (ll.MaxEnt().fit(pd.DataFrame({"c": ["a", "b"]}), [0, 1]), pd.DataFrame({"c": ["A"] * 30})),
    ]:
        with warns("knows almost nothing"):
            model.predict(X)
        assert len(model.predict(X[:2])) == 2  # too few to judge
    with warns("knows almost nothing"):
        ll.TextFeatures().fit(texts).transform(foreign)


def test_ordinary_novelty_is_not_warned_about():
    new = [["z" * k for k in range(j, j + 30)] for j in range(1, 41)]
    assert len(ll.CRF("words").fit(WORDS, TAGS).predict(new)) == 40
    assert len(ll.HMM().fit(WORDS, TAGS).predict(new[:1])) == 1
    model = ll.CRF().fit(each_token(lambda w, p: {"w": w, "p": p, "odd": w == "the" and p}), TAGS)
    for item in (
        {"w": "new", "p": "NEW", "odd": "new"},
        {"w": "a"},
        {"w": "a", "p": "b", "odd": 0, "x": 1},
    ):
        assert len(model.predict([[item]])) == 1
    bags = [{"the": 1, f"w{k}": 2} for k in range(30)]
    assert len(ll.MaxEnt().fit(bags, [0, 1] * 15).predict([{"new": 1}])) == 1
    frame = pd.DataFrame({"id": [f"a{k}" for k in range(120)], "c": ["p", "q"] * 60})
    assert ll.MaxEnt().fit(frame[:60], [0, 1] * 30).score(frame[60:], [0, 1] * 30) == 1


def test_a_column_whose_categories_are_written_otherwise():
    frame = pd.DataFrame({"size": np.arange(60) % 7, "colour": ["red", "blue"] * 30})
    model = ll.MaxEnt().fit(frame, [0, 1] * 30)
    with warns(r"'colour' held values such as \['blue', 'red'\].*'RED'"):
        model.predict(frame.assign(colour=frame["colour"].str.upper()))


def test_an_array_in_a_dict_keeps_its_length():
    model = ll.MaxEnt().fit([{"v": np.array(v)} for v in ([1.0, 0], [0, 1.0])], [0, 1])
    for length in (1, 3):
        with pytest.raises(ValueError, match="'v' held arrays of 2 values"):
            model.predict([{"v": np.ones(length)}])


@pytest.mark.parametrize("kind", TAGGERS)
def test_tokens_with_other_columns(kind, tmp_path):
    model = reloaded(kind("chunking").fit(TOKENS, TAGS), tmp_path)
    wider = each_token(lambda w, p: ("1", w, p))
    with warns("tokens of 2 column.* has tokens of 3"):
        model.predict(wider[:1])
    with warns("column 'pos' held values such as"):
        model.predict(each_token(lambda w, p: (p, w)) * 30)
    with warns("has tokens of 3"):
        model.partial_fit(wider, TAGS)


def test_the_word_alone_is_enough_where_templates_read_only_that():
    model = ll.CRF("words").fit(TOKENS, TAGS)
    assert model.predict(WORDS) == model.predict([pd.DataFrame({"word": x}) for x in WORDS]) == TAGS
    with warns(r"pass \[X\]"):
        model.predict(TOKENS[0])


@pytest.mark.parametrize("kind", [ll.HMM, ll.FeatureHMM])
def test_symbols_with_other_columns_or_of_another_type(kind):
    model = kind(warm_start=True).fit(TOKENS, TAGS)
    for call in (model.score, model.fit):
        with pytest.raises(ValueError, match="a tuple of 2 columns"):
            call(WORDS, TAGS)
    model = kind(warm_start=True).fit([[0, 1, 1]], [["a", "b", "b"]])
    assert model.predict([[0.0, 1.0]]) == [["a", "b"]]
    for call in (model.score, model.fit):
        for x in (["0", "1"], [0.2, 0.7]):
            with pytest.raises(ValueError, match=r"another type|real numbers"):
                call([x], [["a", "b"]])


@pytest.mark.parametrize("kind", [ll.HMM, ll.FeatureHMM])
def test_measurements_are_not_symbols(kind):
    values = np.random.default_rng(0).normal(size=2000)
    for x in (values, values.round(1), values[:, None], list(zip(values, values, strict=True))):
        with pytest.raises(ValueError, match="put them in bins"):
            kind(n_hidden=2).fit([x])
    assert kind().fit([[0.5, 1.5] * 5], [["a", "b"] * 5]).predict([[1.5, 0.5]]) == [["b", "a"]]


def test_a_column_of_symbols_is_not_many_sequences():
    model = ll.HMM.from_tables([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [[0.7, 0.3], [0.3, 0.7]])
    X = np.array([[0], [0], [1], [0], [0]])
    for call in (model.predict, model.log_probability, ll.HMM(2).fit, model.to_loglinear().predict):
        with pytest.raises(ValueError, match="hmmlearn"):
            call(X)
    with warns("5 sequences of one symbol"):
        model.predict(X.tolist())
    assert model.predict([np.ravel(X)]) == model.predict([X]) == [[0] * 5]
    assert model.predict(list(X)) == X.tolist()


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_arrays_against_named_frames(make):
    array, y = np.array([[0.0, 1], [1, 0], [2, 1]]), [0, 1, 1]
    frame = make({"a": array[:, 0], "b": array[:, 1]})
    named, bare = ll.MaxEnt().fit(frame, y), ll.MaxEnt().fit(array, y)
    for X in (array, array.tolist()):
        with warns("X has no column names"):
            assert_array_equal(named.predict_proba(X), named.predict_proba(frame))
    with warns("fitted on a matrix without names"):
        assert_array_equal(bare.predict_proba(frame), bare.predict_proba(array))
    with warns("fitted on a matrix without names"):
        ll.Ranker().fit([array], [0]).predict([frame])
    with warns("X has no column names"):
        ll.Ranker().fit([frame], [0]).predict([array])
    numbered = make(array)
    assert_array_equal(ll.MaxEnt().fit(numbered, y).predict(array), bare.predict(numbered))


def test_rows_without_names_against_a_frame_of_categories():
    frame = pd.DataFrame({"a": ["yes", "no"], "b": ["no", "yes"]})
    model = ll.MaxEnt().fit(frame, [0, 1])
    with warns("X has no column names"):
        assert_array_equal(model.predict_proba(frame.to_numpy()), model.predict_proba(frame))
    rows = frame[["b", "a"]].itertuples(index=False)
    assert_array_equal(model.predict_proba(rows), model.predict_proba(frame))
    with pytest.raises(ValueError, match="pass a DataFrame if each column is a variable"):
        ll.MaxEnt().fit(frame.to_numpy(), [0, 1])
    with pytest.raises(ValueError, match="lacks the column 'b'"):
        model.predict([{"a": "yes", "B": "no"}])


@pytest.mark.parametrize(
    "y",
    [
        [["x"], ["y"], ["x", "z"]],
        [["x", "z"], ["y"], ["x"]],
        [[0], [1], []],
        [["x", "y"], ["y", "z"], ["x", "z"]],
        np.array([[1, 0], [0, 1], [1, 1]]),
    ],
)
@pytest.mark.parametrize("kind", [ll.MaxEnt, ll.NaiveBayes])
def test_several_labels_for_a_row_are_refused(kind, y):
    with pytest.raises(ValueError, match="multi-label"):
        kind().fit([["a"], ["b"], ["c"]], y)


@pytest.mark.parametrize("kind", [*CLASSIFIERS, *TAGGERS, ll.HMM, ll.FeatureHMM])
def test_labels_of_another_type_are_refused(kind):
    X = [["a"], ["b"]]
    shape = list if kind in CLASSIFIERS else lambda items: [items]
    X = [["a", "b"]] if kind in (ll.HMM, ll.FeatureHMM) else shape(X)
    numbers, strings = shape([0, 1]), shape(["0", "1"])
    for trained, other in [(numbers, strings), (strings, numbers)]:
        model = kind(warm_start=True).fit(X, trained)
        for call in (model.score, model.fit):
            with pytest.raises(ValueError, match="another type than the model's"):
                call(X, other)
        if kind not in (ll.NaiveBayes, ll.HMM):
            with pytest.raises(ValueError, match="another type than the model's"):
                kind().fit(X, trained, validation=(X, other))
    assert model.score(X, shape(["new", "other"])) == 0


def test_labels_that_only_look_alike():
    for y in ([1, "1", 2], ["\xe9", "e\u0301", "a"]):
        with warns("look the same"):
            ll.MaxEnt().fit([["a"], ["b"], ["c"]], y)


def test_labels_of_which_none_is_known():
    X = [["a"], ["b"]] * 10
    with warns("none of the labels in y"):
        ll.MaxEnt().fit(X, ["up", "down"] * 10).score(X, ["Up", "Down"] * 10)


def test_measurements_that_are_held_as_strings():
    frame, y = pd.DataFrame({"price": [*(f"{k}.5" for k in range(19)), "n/a"]}), [0, 1] * 10
    with warns("'price' holds numbers such as"):
        ll.MaxEnt().fit(frame, y)
    assert ll.MaxEnt().fit(frame.astype("category"), y).score(frame, y) == 1


def test_one_item_may_leave_out_a_zero():
    X, y = [{"colour": c, "size": k} for k, c in enumerate("rgb" * 20)], list("rgb" * 20)
    sparse = [{"colour": "r"}, *X[1:]]
    model = ll.MaxEnt().fit(X, y)
    assert_array_equal(model.predict_proba(iter(sparse)), model.predict_proba(X))
    assert ll.CRF().fit([X], [y]).predict([sparse[:1], sparse[1:]])[0] == ["r"]


def test_an_unseen_whole_number_suits_symbols_that_are_fractions():
    model = ll.HMM().fit([[0.5, 1.5] * 5], [["a", "b"] * 5])
    assert model.predict([[2.0]]) == model.predict([[2.5]])


@pytest.mark.parametrize("model", [ll.CRF("words"), ll.MEMM("words"), ll.HMM(), ll.FeatureHMM()])
def test_measurements_are_not_labels(model):
    with pytest.raises(ValueError, match="y holds 50 different real numbers"):
        model.fit([["a", "b"] * 25], [np.random.default_rng(0).normal(size=50)])


def test_a_generator_may_refill_one_dict():
    def refilled(keys):
        item = {}
        for k in range(60):
            item.update(dict.fromkeys(keys, "ab"[k % 2]))
            yield item
        item.clear()

    model = ll.MaxEnt().fit(refilled(["w", "p"]), [0, 1] * 30)
    with warns(r"keys \['p'\].* has \['pos'\]"):
        model.predict(refilled(["w", "pos"]))


@pytest.mark.parametrize(
    "last",
    [{"n": 2, "c": "q"}, {"c": "q", "n": np.int8(2)}, {"c": None, "n": True}, {"c": "q"}],
    ids=["reordered", "numpy", "missing", "left out"],
)
def test_dicts_mean_the_rows_of_a_frame_wherever_they_differ(last):
    model = ll.MaxEnt().fit(pd.DataFrame({"c": ["p", "q"], "n": [0.5, 2]}), [0, 1])
    rows = [{"c": "p", "n": 1.5}] * 100 + [last]
    frame = pd.DataFrame({"c": [r["c"] for r in rows], "n": [float(r.get("n", 0)) for r in rows]})
    np.testing.assert_allclose(model.predict_proba(rows), model.predict_proba(frame))
    with pytest.raises(ValueError, match="'n' held numbers in training"):
        model.predict([*rows, {"c": "p", "n": "1.5"}])
