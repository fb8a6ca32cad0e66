"""A model's state as threads, forked processes and assignments change it."""

import contextlib
import copy
import gc
import inspect
import multiprocessing
import pickle
import threading
from collections.abc import Mapping
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_equal

import loglin_core as ll
from loglin_core.compat import sklearn_crfsuite
from tests.models.examples import ALL, bits, load, outputs, texts, trained

RECORDS = ("objective_", "converged_", "history_", "n_iter_", "solver_")


def reading_calls(model, X, y, path):
    """Yield a call of every public method and property that does not change the model."""
    values = dict.fromkeys(("X", "table", "source", "candidates"), X[:3])
    values |= dict.fromkeys(("y", "target", "chosen"), y[0][:3] if y else None)
    values |= dict.fromkeys(("x", "words"), X[:1] if hasattr(X, "iloc") else X[0])
    values |= dict.fromkeys(("n", "k", "n_sweeps"), 2)
    values |= {"path": path, "random_state": 0, "sure": [[(0, 0)]] * 3, "word": "A", "given": "a0"}
    values |= {"text": "Ann met Bo.", "sentence": X[:1][0] if isinstance(model, ll.NGram) else None}
    if isinstance(model, ll.NGram):
        values["state"] = model.start()
    if isinstance(model, ll.BayesianNetwork):
        values["settings"] = {model.variables_[0]: 1}
    if isinstance(model, ll.NaiveBayes | ll.FeatureHMM):
        values["length"] = 2
    for name in dir(type(model)):
        member = inspect.getattr_static(model, name)
        if name.startswith(("_", "fit", "partial_fit", "set_", "get_metadata")):
            continue
        if not isinstance(member, classmethod | staticmethod):
            member = getattr(type(model), name)  # which finds the methods that `calibrate` unlocks
        if isinstance(member, property):
            yield name, partial(getattr, model, name)
        elif inspect.isfunction(member):
            wanted = list(inspect.signature(member).parameters.values())[1:]
            given = {p.name: values[p.name] for p in wanted if p.name in values}
            if name == "top_features":
                given["label"] = getattr(model, "classes_", [None])[0]
            if name == "explain" and isinstance(model, ll.FeatureHMM):
                given["x"] = X[0][0]
            elif name == "explain" and hasattr(model, "chain"):
                given["position"] = 0
            if name == "predict_spans":
                given["scheme"] = "plain"
            yield name, partial(member, model, **given)


def renamed(labels):
    if isinstance(labels, list | np.ndarray):
        return [renamed(each) for each in labels]
    return labels if isinstance(labels, ll.Tree) else f"new{labels}"


@pytest.mark.filterwarnings("ignore::UserWarning")  # three examples suit no summary or calibration
@pytest.mark.parametrize("name", ALL)
def test_every_call_reads_the_fitted_state_at_most_once(name, tmp_path, monkeypatch):
    # A second read could find the state of a fit that another thread finished meanwhile.
    model, X, *y = ALL[name]()
    model.fit(X, *y)
    reads, counts = [], {}

    def read(self):
        reads.append(self)
        return vars(self).get("_fitted")

    counting = property(read, lambda self, fitted: vars(self).update(_fitted=fitted))
    monkeypatch.setattr(ll.Model, "_fitted", counting)
    # The second round finds the model calibrated, if it can be.
    for method, call in 2 * list(reading_calls(model, X, y, tmp_path / "file")):
        reads.clear()
        with contextlib.suppress(ValueError, AttributeError):  # the method does not suit the input
            if isinstance(result := call(), Mapping):
                dict(result)  # a view might read the model again
        counts[method] = max(counts.get(method, 0), sum(reader is model for reader in reads))
    assert counts["state_"] == 1
    assert {method: count for method, count in counts.items() if count > 1} == {}


def test_a_refit_in_the_middle_of_predict_leaves_the_old_labels():
    model = ll.MaxEnt().fit([["a"], ["b"]], ["x", "y"])

    def rows():
        yield ["a"]
        model.fit([["a"], ["b"], ["c"]], [3, 2, 1])
        yield ["b"]

    assert model.predict(rows()).tolist() == ["x", "y"]
    assert model.predict([["a"]]).tolist() == [3]


def test_a_refit_in_the_middle_of_transform_leaves_the_old_names():
    features = ll.TextFeatures().set_output(transform="pandas").fit(["aa bb"])

    def documents():
        features.fit(["cc dd"])
        yield "aa"

    found = features.transform(documents())
    assert list(found) == ["aa", "bb"]


def test_a_fit_keeps_a_parameter_that_was_set_meanwhile():
    model = ll.MaxEnt(features=ll.TextFeatures())
    assert model.fit(*texts(), callback=lambda _: not model.set_params(l2=5.0)) is model
    assert model.l2 == 5


def test_what_a_subclass_assigns_during_a_call_reaches_the_model():
    class Counting(ll.RBM):
        n_calls = 0

        def transform(self, X):
            self.n_calls += 1
            return super().transform(X)

    model = Counting(2)
    hidden = model.fit_transform(bits())
    assert_equal(model.transform(bits()), hidden)
    assert model.n_calls == 2


def test_a_subclass_is_finalized_only_when_the_model_itself_goes():
    closed = []

    class Closing(ll.RBM):
        def __del__(self):
            closed.append(True)

    model = Closing(2).fit(bits())
    assert not closed
    del model
    gc.collect()
    assert closed == [True]


@pytest.mark.parametrize("name", [k for k in ALL if hasattr(type(ALL[k]()[0]), "weights_")])
def test_assigning_weights_clears_the_records_of_training(name, tmp_path):
    model = trained(name)
    model.weights_ = np.zeros_like(model.weights_)
    model.save(tmp_path / "model")
    for each in (model, load(tmp_path / "model", model), pickle.loads(pickle.dumps(model))):
        assert not each.weights_.any()
        assert [record for record in RECORDS if hasattr(each, record)] == []
        assert getattr(each, "method_", None) is None
    with pytest.raises(AttributeError, match="assigned, not trained"):
        _ = model.converged_


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_is_refitted_apart_from_its_original(duplicate):
    model, X, y = ALL["memm"]()
    before = outputs(model.fit(X, y), X)
    other = duplicate(model)
    assert_equal(outputs(other, X), before)
    other.partial_fit(X, renamed(y))
    assert_equal(outputs(model, X), before)


def test_a_network_follows_its_parameters_until_it_is_fitted():
    net = ll.BayesianNetwork(tables={"rain": [0.8, 0.2]})
    assert net.tables_["rain"].tolist() == [0.8, 0.2]
    assert net.set_params(tables={"rain": [0.5, 0.5]}).tables_["rain"].tolist() == [0.5, 0.5]


class Square(ll.solvers.Objective):
    def loss_and_gradient(self, w):
        return w @ w, 2 * w


def test_an_objective_of_the_user_can_be_pickled():
    assert pickle.loads(pickle.dumps(Square(2))).value_and_gradient([1, 2])[0] == 5


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("compiled", [True, False])
def test_a_forked_child_uses_an_objective_that_another_thread_held(compiled):
    model, X, y = ALL["crf"]()
    objective = model.objective(X, y) if compiled else Square(2)
    w = np.linspace(0, 1, objective.n_weights)
    expected, held, done = objective.value_and_gradient(w), threading.Event(), threading.Event()

    def hold():
        with objective.buffer_lock:
            held.set()
            done.wait()

    thread = threading.Thread(target=hold)
    thread.start()
    held.wait()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_equal(objective.value_and_gradient(w), expected)
    )
    child.start()
    done.set()
    thread.join()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_the_stand_in_for_sklearn_crfsuite_answers_from_one_model():
    crf = sklearn_crfsuite.CRF().fit([[["a"]], [["b"]]], [["x"], ["y"]])

    def sequences():
        crf.fit([[["a"]], [["b"]]], [["new"], ["newer"]])
        yield from ([["a"]], [["b"]])

    assert crf.predict(sequences()).tolist() == [["x"], ["y"]]
    assert crf.classes_ == ["new", "newer"]
