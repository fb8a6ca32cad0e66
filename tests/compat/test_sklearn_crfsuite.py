"""The stand-in for sklearn-crfsuite, against the real package."""

import inspect
import os
import pickle

import numpy as np
import pytest
import sklearn_crfsuite as real
import sklearn_crfsuite.metrics
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score

import loglin_core as ll
from loglin_core.compat import sklearn_crfsuite as ours
from tests.crfsuite import sequences

X, y = sequences()
UNSEEN, ANSWERS = sequences(20, seed=1)


def test_the_parameters_are_the_same():
    assert ours.CRF().get_params() == real.CRF().get_params()
    assert list(inspect.signature(ours.CRF).parameters) == list(
        inspect.signature(real.CRF).parameters
    )
    options = {"algorithm": "l2sgd", "calibration_max_trials": 3, "min_freq": 2, "c2": 0.5}
    trainers = [package.CRF(**options)._get_trainer() for package in (ours, real)]
    assert trainers[0].get_params() == trainers[1].get_params()


def test_a_model_file_has_the_same_answers_and_attributes(tmp_path):
    path = str(tmp_path / "model")
    ours.CRF(c1=0.1, model_filename=path).fit(iter(X), iter(y))
    crf, peer = ours.CRF(model_filename=path), real.CRF(model_filename=path)
    for name in ("classes", "size", "num_attributes", "attributes", "state_features"):
        assert getattr(crf, f"{name}_") == getattr(peer, f"{name}_")
        assert getattr(ours.CRF(), f"{name}_") is None
    assert crf.transition_features_ == peer.transition_features_
    for items in (UNSEEN, UNSEEN[:1], []):
        assert np.array_equal(crf.predict(items), peer.predict(items))
    assert crf.score(UNSEEN, ANSWERS) == peer.score(UNSEEN, ANSWERS)
    for a, b in zip(crf.predict_marginals(UNSEEN), peer.predict_marginals(UNSEEN), strict=True):
        assert a == [pytest.approx(item, abs=1e-12) for item in b]


def test_model_selection():
    crf = ours.CRF(max_iterations=20)
    search = GridSearchCV(crf, {"c2": [1e4, 0.1]}, cv=2, scoring=ours.scorers.flat_accuracy)
    assert search.fit(X, y).best_params_ == {"c2": 0.1}
    best = clone(search.best_estimator_)
    assert best.classes_ is None
    assert cross_val_score(best, X, y, cv=2).mean() == pytest.approx(search.best_score_)
    whole = cross_val_score(best, X, y, cv=2, scoring=ours.scorers.sequence_accuracy)
    assert 0 < whole.mean() < search.best_score_


def test_a_pickle_holds_the_model_and_files_are_cleaned_up():
    crf = ours.CRF().fit(X, y, UNSEEN, ANSWERS)
    expected, path = crf.predict(UNSEEN).tolist(), crf.modelfile.name
    copy = pickle.loads(pickle.dumps(crf))
    del crf
    assert not os.path.exists(path)
    assert copy.predict(UNSEEN).tolist() == expected
    assert copy.training_log_.last_iteration["item_accuracy_float"] == copy.score(UNSEEN, ANSWERS)


def test_a_failed_fit_leaves_the_model():
    crf = ours.CRF()
    with pytest.raises(ll.NotFittedError):
        crf.predict(X)
    expected = crf.fit(X, y).predict(UNSEEN).tolist()
    with pytest.raises(ValueError, match="X has more sequences"):
        crf.fit(X, y[:-1])
    with pytest.raises(ValueError, match="sequence 1 of X"):
        crf.fit(X[:2], [y[0], []])
    with pytest.raises(ValueError, match="c2"):
        crf.set_params(c2=-1).fit(X, y)
    assert pickle.loads(pickle.dumps(crf)).predict(UNSEEN).tolist() == expected


def test_verbose_training_prints_a_line_an_iteration(capsys):
    ours.CRF("ap", max_iterations=3, verbose=True).fit(X, y, UNSEEN, ANSWERS)
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[1] for line in lines if "Acc(item/seq)" in line] == ["1", "2", "3"]
    assert ["Label", "Precision", "Recall", "F1", "Support"] in [line.split() for line in lines]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("flat_accuracy_score", {}),
        ("sequence_accuracy_score", {}),
        ("flat_precision_score", {"average": "macro"}),
        ("flat_recall_score", {"average": "macro"}),
        ("flat_f1_score", {"average": "weighted", "labels": ["A", "Z"]}),
        ("flat_fbeta_score", {"average": "macro", "beta": 2}),
        ("flat_classification_report", {"labels": ["A", "Z"], "digits": 3}),
    ],
)
def test_metrics(name, options):
    predicted = [sorted(labels) for labels in y]
    found = getattr(ours.metrics, name)(y, predicted, **options)
    assert found == getattr(real.metrics, name)(y, predicted, **options)


def test_sequence_accuracy_counts_sequences_of_one_length_too():
    gold, predicted = [["a", "b"], ["a", "b"]], [["a", "b"], ["a", "a"]]
    assert ours.metrics.sequence_accuracy_score(gold, predicted) == 0.5
