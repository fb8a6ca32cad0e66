"""scikit-learn's wrappers, metadata routing and output settings."""

import json
import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_predict, cross_val_score
from sklearn.multiclass import OneVsOneClassifier
from sklearn.pipeline import make_pipeline

import loglin_core as ll
from loglin_core.compat import sklearn_crfsuite
from tests.models.examples import ALL, bits, items, texts, words

CLASSIFIERS = [ll.MaxEnt, ll.LogisticRegression, ll.Perceptron, ll.LinearSVM, ll.NaiveBayes]
TAGGERS = [name for name, make in ALL.items() if hasattr(make()[0], "chain")]


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def test_folds_are_stratified_in_old_and_new_releases():
    assert {kind()._estimator_type for kind in CLASSIFIERS} == {"classifier"}  # read up to 1.5
    assert not hasattr(ll.CRF(), "_estimator_type")
    scores = cross_val_score(ll.LogisticRegression(), *load_iris(return_X_y=True), cv=3)
    assert_allclose(scores, [0.98, 0.96, 0.98])


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_wrappers_of_classifiers(kind):
    X, y = load_iris(return_X_y=True)
    for wrapper in (
        CalibratedClassifierCV(kind(), cv=2),
        BaggingClassifier(kind(), 3, random_state=0),
        VotingClassifier([("only", kind())]),
        StackingClassifier([("only", kind())], ll.MaxEnt(), cv=2),
        OneVsOneClassifier(kind()),
    ):
        assert wrapper.fit(X, y).score(X, y) > 0.8


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("name", [name for name in ALL if "aligner" not in name])
def test_a_pipeline_scores_with_routing_on(name):
    model, *data = ALL[name]()
    assert make_pipeline(model).fit(*data).score(*data) == model.score(*data)


@pytest.mark.usefixtures("routing")
def test_requested_weights_reach_clones_and_pickles():
    X, y = items()
    weights, model = np.arange(len(y)) % 3 + 1.0, ll.MaxEnt()
    with pytest.raises(UnsetMetadataPassedError, match="MaxEnt"):
        make_pipeline(model).fit(X, y, sample_weight=weights)
    assert model.set_fit_request(sample_weight="w").set_score_request(sample_weight=True) is model
    assert b"sklearn" not in pickle.dumps(model)
    expected = ll.MaxEnt().fit(X, y, weights)
    for other in (clone(model), pickle.loads(pickle.dumps(model))):
        pipeline = make_pipeline(other).fit(X, y, w=weights)
        assert_equal(other.weights_, expected.weights_)
        assert pipeline.score(X, y, sample_weight=weights) == expected.score(X, y, weights)
    with pytest.raises(TypeError, match="takes no metadata 'weights'; it takes sample_weight"):
        model.set_fit_request(weights=True)
    with pytest.raises(ValueError, match="True, False, None or a name"):
        model.set_fit_request(sample_weight="a b")


def test_a_request_needs_routing_to_be_on():
    with pytest.raises(RuntimeError, match="enable_metadata_routing=True"):
        ll.CRF().set_fit_request(sample_weight=True)


@pytest.mark.usefixtures("routing")
def test_allowed_labels_and_gold_links_are_routed():
    X, y = words()
    tagger = make_pipeline(ll.CRF("words").set_predict_request(allowed=True)).fit(X, y)
    allowed = [[y[0][0]] * len(x) for x in X]
    assert tagger.predict(X, allowed=allowed) == allowed
    links, aligner = [[(0, 0)]] * len(X), ll.Aligner("ibm1").set_score_request(sure=True)
    found = cross_val_score(aligner, X, y, params={"sure": links}, cv=KFold(2))
    assert found[0] == aligner.fit(X[6:], y[6:]).score(X[:6], y[:6], links[:6])


@pytest.mark.usefixtures("routing")
def test_routing_to_the_stand_in_for_sklearn_crfsuite():
    X, y = words()
    X = [[{"word": word} for word in x] for x in X]
    crf = sklearn_crfsuite.CRF().set_fit_request(X_dev=True, y_dev=True)
    pipeline = clone(make_pipeline(crf)).fit(X, y, X_dev=X, y_dev=y)
    assert pipeline.score(X, y) == crf.fit(X, y).score(X, y)
    assert "item_accuracy_float" in pipeline[-1].training_log_.last_iteration


@pytest.mark.parametrize("name", TAGGERS)
def test_cross_val_predict_returns_label_sequences(name):
    model, X, y = ALL[name]()
    found = cross_val_predict(model, X, y, cv=2)
    expected = clone(model).fit(X[6:], y[6:]).predict(X[:6])
    assert found.tolist() == expected + model.fit(X[:6], y[:6]).predict(X[6:])


def test_cross_val_predict_with_folds_of_one_sequence_or_of_one_length():
    X, y = words()
    found = cross_val_predict(ll.HMM(), X, y, cv=LeaveOneOut())
    assert list(map(len, found)) == list(map(len, y))
    short = [x[:1] for x in X], [labels[:1] for labels in y]
    assert cross_val_predict(ll.HMM(), *short, cv=2).shape == (len(X), 1)


def test_predictions_are_a_plain_list_to_everything_else():
    model = ll.HMM().fit([["a", "b"]], [[0, 1]])
    even, uneven = model.predict([["a", "b"]] * 2), model.predict([["a", "b"], ["a"]])
    assert json.dumps(uneven) == repr(uneven) == "[[0, 1], [0]]"
    assert np.concatenate(uneven).tolist() == [0, 1, 0]
    assert np.array(even).shape == (2, 2)
    assert np.mean(even) == 0.5
    assert np.concatenate([even, even], axis=1).shape == (2, 4)
    assert np.vstack([even, np.zeros((1, 2))]).shape == (3, 2)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_transformers_return_the_frames_of_either_library(library):
    frames, X = pytest.importorskip(library), texts()[0]
    for model, data in ((ll.TextFeatures(), X), (ll.RBM(2), bits())):
        plain = clone(model).fit_transform(data)
        found = clone(model.set_output(transform=library)).fit_transform(data)
        assert isinstance(found, frames.DataFrame)
        assert list(found.columns) == list(model.fit(data).get_feature_names_out())
        assert_equal(found.to_numpy(), plain.toarray() if data is X else plain)
    with sklearn.config_context(transform_output=library):
        assert isinstance(ll.RBM(2).fit_transform(bits()), frames.DataFrame)
        assert ll.TextFeatures().fit_transform(X).format == "csr"


def test_sample_weights_reach_an_rbm_in_a_pipeline():
    X, weights = bits(), np.arange(20) % 3 + 1.0
    pipeline = make_pipeline(ll.RBM(2), ll.MaxEnt())
    pipeline.fit(X, np.arange(20) % 2, rbm__sample_weight=weights)
    assert_equal(pipeline[0].weights_, ll.RBM(2).fit(X, sample_weight=weights).weights_)
