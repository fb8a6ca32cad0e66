"""Every estimator among scikit-learn's tools, and on pandas' tables."""

import pickle
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder

import loglin_core as ll
from tests.models.examples import ALL, EXAMPLES, bits, count_ones, outputs, texts, trees, words

CLASSIFIERS = [ll.MaxEnt, ll.LogisticRegression, ll.Perceptron, ll.LinearSVM, ll.NaiveBayes]
TAGGERS = [ll.CRF, ll.MEMM, ll.StructuredPerceptron, ll.StructuredSVM]
FOLDS = KFold(2)


def score(model, X, y=None):
    """An aligner's score needs gold links, which here join equal positions."""
    model = (
        model[-1] if isinstance(model, Pipeline) and isinstance(model[-1], ll.Aligner) else model
    )
    if isinstance(model, ll.Aligner):
        return model.score(X, y, [[(k, k) for k in range(len(x))] for x in X])
    return model.score(X, y)


def take(items, chosen):
    return items.iloc[chosen] if hasattr(items, "iloc") else [items[k] for k in chosen]


def fold_scores(model, *data):
    return [
        score(
            clone(model).fit(*(take(part, train) for part in data)),
            *(take(part, test) for part in data),
        )
        for train, test in FOLDS.split(data[0])
    ]


def shuffled(values):
    index = np.random.default_rng(0).permutation(len(values)) + 3
    if isinstance(values, pd.DataFrame):
        return values.set_axis(index)
    return pd.Series(list(values), index)


def reviews():
    X = pd.DataFrame(
        {
            "review": ["a fine warm film", "a dull cold film", "fine and warm acting", None] * 4,
            "grade": ["A", "B", "A", "A", "A", "B", "B", "B"] * 2,
            "shop": pd.Categorical(["the old corner shop", "the new web shop"] * 8),
            "price": np.arange(16) / 16,
        }
    )
    return shuffled(X), shuffled(["good", "bad"] * 8)


def test_every_model_has_an_example():
    public = {each for name in ll.__all__ if hasattr(each := getattr(ll, name), "fit")}
    assert public - {type(make()[0]) for make in ALL.values()} == {ll.TextFeatures}


@pytest.mark.parametrize("name", ALL)
def test_pipelines_searches_and_cross_validation(name):
    model, X, *y = ALL[name]()
    expected = fold_scores(model, X, *y)
    pipeline = Pipeline([("same", FunctionTransformer()), ("model", model)])
    options = {"cv": FOLDS, "error_score": "raise"}
    options["scoring"] = score if isinstance(model, ll.Aligner) else None
    assert_allclose(cross_val_score(model, X, *y, **options), expected)
    search = GridSearchCV(pipeline, {"model__n_threads": [1, 2]}, **options).fit(X, *y)
    assert_allclose(search.cv_results_["mean_test_score"], np.mean(expected), 1e-3)
    assert_equal(
        outputs(search.best_estimator_[-1], X)["labels"], outputs(model.fit(X, *y), X)["labels"]
    )
    with pytest.raises(ll.NotFittedError):
        outputs(clone(model), X)


def test_a_process_pool_with_arrays_mapped_read_only():
    examples = [make() for make in ALL.values()]
    for model, *_ in examples:  # a worker has fewer threads, and their number affects rounding
        model.set_params(n_threads=1)
    with joblib.Parallel(2, max_nbytes=0) as pool:
        fitted = pool(joblib.delayed(model.fit)(*data) for model, *data in examples)
        found = pool(
            joblib.delayed(outputs)(a, b[1]) for a, b in zip(fitted, examples, strict=True)
        )
    assert_equal(found, [outputs(model.fit(*data), data[0]) for model, *data in examples])
    run = partial(cross_val_score, ll.CRF("words"), *words(), cv=FOLDS)
    assert_equal(run(n_jobs=2), run())


@pytest.mark.parametrize("name", ALL)
def test_series_with_a_shuffled_index(name):
    model, X, *y = ALL[name]()
    expected = outputs(model.fit(X, *y), X)
    assert_equal(outputs(model.fit(shuffled(X), *map(shuffled, y)), shuffled(X)), expected)


@pytest.mark.parametrize("name", ALL)
def test_read_only_arrays(name):
    def frozen(values):
        if isinstance(values, pd.DataFrame):
            return values
        plain = isinstance(values, np.ndarray) or np.isscalar(values[0]) or values == bits()
        array = np.array(values) if plain else np.fromiter(values, object)
        array.flags.writeable = False
        return array

    model, X, *y = ALL[name]()
    expected = outputs(model.fit(X, *y), X)
    assert_equal(outputs(model.fit(frozen(X), *map(frozen, y)), frozen(X)), expected)


@pytest.mark.parametrize(
    "name", [k for k in sorted(ALL.keys() - EXAMPLES.keys()) if len(ALL[k]()) == 2]
)
def test_models_without_targets_ignore_them(name):
    model, X = ALL[name]()
    y = np.arange(len(X)) % 2
    assert make_pipeline(clone(model)).fit(X, y).score(X, y) == model.fit(X).score(X)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_a_frame_of_text_categories_and_numbers(kind, tmp_path):
    X, y = reviews()
    model = kind(features=ll.TextFeatures()).fit(X, y)
    terms = ll.TextFeatures().fit(X["review"])
    rows = [
        dict(zip("review:" + terms.get_feature_names_out(), values, strict=True)) | others
        for values, others in zip(
            terms.transform(X["review"].fillna("").tolist()).toarray(),
            X.drop(columns="review").to_dict("records"),
            strict=True,
        )
    ]
    expected = model.decision_function(X)
    assert_allclose(expected, kind().fit(rows, list(y)).decision_function(rows), 0, 0.02)
    assert list(model.feature_names_in_) == list(X)
    model.save(tmp_path / "model")
    for other in (ll.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_equal(other.decision_function(X[X.columns[::-1]]), expected)
        assert_equal(other.decision_function(X.to_dict("records")), expected)
    assert "review:fine" in [row[0] for row in model.explain(X.iloc[0])]
    assert list(cross_val_predict(model, X, y, cv=2)) == list(y)


def test_choosing_the_columns_of_text(tmp_path):
    X, y = reviews()
    model = ll.MaxEnt(features=ll.TextFeatures(columns=("review", "shop"))).fit(X, y)
    model.save(tmp_path / "model")
    names = {name for _, name, _ in ll.load(tmp_path / "model").weight_names()}
    assert {"review:film", "shop:corner", "grade:A", "price"} <= names
    earlier, before = model._state, model.predict_proba(X)
    model.partial_fit(X.assign(review="something new"), y)
    assert "review:new" in {name for _, name, _ in model.weight_names()}
    assert_equal(ll.MaxEnt().set_state(earlier, None).predict_proba(X), before)
    with pytest.raises(ValueError, match="lacks the column 'review'"):
        model.predict(X.drop(columns="review"))
    with pytest.raises(TypeError, match="expected a DataFrame or dicts"):
        model.predict(["a fine film"])
    with pytest.raises(TypeError, match="in column 'review'"):
        model.predict(X.assign(review=3))
    with pytest.raises(ValueError, match=r"columns must name some of .* found 'body'"):
        model.set_params(features__columns="body").fit(X, y)
    with pytest.raises(ValueError, match="holds text"):
        model.set_params(features__columns=None).fit(X[["shop", "price"]], y)


def test_one_column_of_text_in_any_form():
    X, y = texts()
    frame = shuffled(pd.DataFrame({"text": X}))
    expected = ll.NaiveBayes(features=ll.TextFeatures()).fit(X, y).predict_proba(X)
    for trained in (X, frame, frame["text"].astype("string"), frame.to_numpy()):
        model = ll.NaiveBayes(features=ll.TextFeatures()).fit(trained, y)
        for given in (X, frame, frame["text"]):
            assert_allclose(model.predict_proba(given), expected)
    alone = ll.TextFeatures(columns="text").fit_transform(frame.assign(other=1))
    assert (alone != ll.TextFeatures().fit_transform(X)).nnz == 0
    with pytest.raises(TypeError, match="one column of texts"):
        ll.TextFeatures().fit(frame.assign(other=1))


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("text", ["review", ["review"]], ids=str)
def test_a_column_transformer(output, text):
    X, y = reviews()
    columns = make_column_transformer(
        (ll.TextFeatures(), text),
        (OneHotEncoder(sparse_output=False), ["grade", "shop"]),
        (MinMaxScaler(), ["price"]),
    )
    pipeline = make_pipeline(columns, ll.MaxEnt()).set_output(transform=output)
    grid = {"columntransformer__textfeatures__ngrams": [1, 2]}
    best = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, y).best_estimator_
    assert best.score(X, y) == 1
    assert "textfeatures__fine" in best[0].get_feature_names_out()
    if output == "pandas":
        assert best[0].transform(X).index.equals(X.index)
        assert "textfeatures__fine" in dict(best[-1].top_features("good"))


def test_an_rbm_as_a_step():
    X = shuffled(pd.DataFrame(bits(), columns=list("abcd")))
    pipeline = make_pipeline(ll.RBM(2), ll.LogisticRegression()).set_output(transform="pandas")
    fitted = clone(pipeline).fit(X, X["a"])
    assert list(fitted[-1].feature_names_in_) == ["rbm0", "rbm1"]
    assert fitted[0].transform(X).index.equals(X.index)
    assert_equal(fitted[0].transform(X).to_numpy(), ll.RBM(2).fit_transform(X))


@pytest.mark.parametrize("kind", TAGGERS)
def test_a_frame_for_each_sequence(kind):
    X, y = words()
    items = [[{"word": word, "first": word[0], "place": k} for k, word in enumerate(x)] for x in X]
    frames = [shuffled(pd.DataFrame(rows).astype({"first": "category"})) for rows in items]
    expected = cross_val_score(kind(), items, y, cv=FOLDS)
    assert_equal(cross_val_score(kind(), frames, shuffled(y), cv=FOLDS), expected)
    model = kind(ll.Templates(["word[0]", "first[-1]"], ["word", "first"]))
    rows = [[(word, word[0]) for word in x] for x in X]
    cells = [frame[["word", "first"]].to_numpy().tolist() for frame in frames]
    assert clone(model).fit(cells, y).predict(cells) == model.fit(rows, y).predict(rows)


@pytest.mark.parametrize("kind", [ll.BayesianNetwork, ll.MarkovNetwork])
def test_networks_on_strings_and_categories(kind):
    X = reviews()[0][["review", "grade", "shop"]]
    rows = X.astype(object).where(X.notna(), None).to_dict("list")
    assert_allclose(kind().fit(X).log_probability(X), kind().fit(rows).log_probability(rows), 1e-4)
    # A category counts as a state even in a fold that lacks it.
    X["grade"] = pd.Categorical(["C", *X["grade"].iloc[1:]])
    assert np.isfinite(cross_val_score(kind(), X, cv=FOLDS, error_score="raise")).all()


@pytest.mark.parametrize(
    "make",
    [
        lambda: (ll.PCFG.from_string("S -> S S [0.3] | 'a' [0.7]"), [["a"], ["a", "a"]]),
        lambda: (ll.MarkovNetwork.from_ising([0, 1], [[0, 1], [1, 0]]), [[1, 1], [-1, 1]]),
        lambda: (ll.BayesianNetwork().fit(bits()).to_loglinear(), bits()),
        lambda: (ll.HMM().fit(*words()).to_loglinear(), *words()),
        lambda: (ll.PCFG().fit(*trees()).to_loglinear(), *trees()),
    ],
)
def test_a_clone_keeps_a_given_structure(make):
    model, *data = make()
    other, before = clone(model), model.log_probability(*data)
    other.fit(*data)
    assert_equal(model.log_probability(*data), before)
    assert_equal(other.log_probability(*data), model.fit(*data).log_probability(*data))
    assert not hasattr(clone(model), "objective_")


def test_a_clone_keeps_a_fitted_base():
    model = ll.JointMaxEnt(count_ones, base=ll.BayesianNetwork().fit(bits()), n_samples=500)
    assert_equal(clone(model).fit(bits()).weights_, model.fit(bits()).weights_)


def test_templates_read_a_frame_for_each_sentence():
    X, y = words()
    frames = [pd.DataFrame({"number": range(len(x)), "word": x}) for x in X]
    assert ll.CRF("words").fit(frames, y).objective_ == ll.CRF("words").fit(X, y).objective_
    with pytest.raises(ValueError, match="the templates read the columns"):
        ll.CRF("chunking").fit(frames, y)
