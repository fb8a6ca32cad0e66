"""What holds for every model."""

import json
import multiprocessing
import os
import pickle
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV

import loglin_core as ll
from loglin_core.support import stored
from tests import helpers
from tests.models.examples import ALL, EXAMPLES, VARIANTS, load, outputs

SAVED = Path(__file__).parent / "saved"


@pytest.fixture(params=EXAMPLES)
def example(request):
    return EXAMPLES[request.param]()


@pytest.fixture(params=ALL)
def any_example(request):
    return ALL[request.param]()


@pytest.mark.parametrize("name", ALL)
def test_a_model_has_few_base_classes(name):
    model = ALL[name]()[0]
    ours = [base for base in type(model).__mro__ if base.__module__.startswith("loglin_core")]
    assert len(ours) <= (4 if hasattr(model, "transition_weights_") else 5)


def test_predicting_or_saving_before_fit(any_example, tmp_path):
    model, X, *_ = any_example
    for call in (lambda: outputs(model, X), lambda: model.save(tmp_path / "model")):
        with pytest.raises(ll.NotFittedError, match="call fit first"):
            call()
    assert not hasattr(model, "objective_")


def test_bad_training_data_leaves_the_earlier_fit_whole(example):
    model, X, y = example
    before = outputs(model.fit(X, y), X)
    with pytest.raises(ValueError, match=r"nothing to train on|0 cases|no word"):
        model.fit(X[:0], y[:0])
    with pytest.raises(ValueError, match=f"{len(y)}.* {len(y) - 1}"):
        model.fit(X, y[:-1])
    with pytest.raises(ValueError, match="sample_weight of item 1 is -1"):
        model.fit(X, y, sample_weight=[1, -1] + [1] * (len(y) - 2))
    assert_equal(outputs(model, X), before)


@pytest.mark.parametrize("name", ["crf", "maxent", "ranker"])
@pytest.mark.parametrize("bad", [{"tol": -1}, {"solver": "margin"}, {"patience": 2}, {"l2": -1}])
def test_a_bad_parameter_is_refused_before_the_data_is_read(name, bad):
    model, X, y = EXAMPLES[name]()
    unread = iter(X)
    with pytest.raises(ValueError, match=next(iter(bad))):
        model.set_params(**bad).fit(unread, y)
    assert len(list(unread)) == len(X)


def test_save_pickle_and_clone(any_example, tmp_path):
    model, X, *y = any_example
    expected = outputs(model.fit(X, *y), X)
    folder = tmp_path / "größe"
    folder.mkdir()
    model.save(folder / "model.loglin")
    assert os.listdir(folder) == ["model.loglin"]
    mapped = load(folder / "model.loglin", model, mmap=True)
    copies = [pickle.loads(pickle.dumps(each)) for each in (model, mapped)]
    for other in (load(folder / "model.loglin", model), mapped, *copies):
        assert_equal(outputs(other, X), expected)
        assert (repr(other), other.history_) == (repr(model), model.history_)
    assert_equal(outputs(clone(model).fit(X, *y), X), expected)
    with pytest.raises(OSError, match="missing"):
        model.save(tmp_path / "missing" / "model.loglin")


def test_generators_are_read_once_and_input_is_not_changed(any_example):
    model, X, *y = any_example
    before = pickle.dumps((X, y))
    expected = outputs(model.fit(X, *y), X)
    assert pickle.dumps((X, y)) == before
    assert_equal(
        outputs(model.fit(iter(X) if isinstance(X, list) else X, *map(iter, y)), X), expected
    )


@pytest.fixture
def eager_switching():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.mark.usefixtures("eager_switching")
def test_eight_threads_share_a_model_from_its_first_call(any_example, tmp_path):
    model, X, *y = any_example
    model.fit(X, *y).save(tmp_path / "model")
    loaded, together = load(tmp_path / "model", model), threading.Barrier(8)

    def use(k):
        together.wait()
        return outputs(loaded, X[k : k + 3])

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(use, range(8)))
    model.set_params(n_threads=1)
    assert_equal(results, [outputs(model, X[k : k + 3]) for k in range(8)])


def test_a_process_pool():
    examples = [make() for make in EXAMPLES.values()]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for model, X, y in examples:
            fitted = pool.submit(model.fit, X, y).result()
            assert_equal(outputs(fitted, X), outputs(model.fit(X, y), X))


def test_scikit_learn_can_search_over_a_tagger():
    search = GridSearchCV(ll.CRF("words"), {"l2": [1, 1000]}, cv=2).fit(*helpers.sentences())
    assert search.best_params_ == {"l2": 1}
    assert not is_classifier(ll.CRF())
    with pytest.raises(ValueError, match="no parameter 'c2'"):
        ll.CRF().set_params(c2=1)


@pytest.mark.parametrize(
    "path", sorted(SAVED.rglob("*.loglin")), ids=lambda path: path.relative_to(SAVED).as_posix()
)
def test_files_of_released_versions_open_whole(path):
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    model, X, *_ = ALL[path.stem]() if path.stem in ALL else (None, VARIANTS[path.stem][1]())
    for mmap in (False, True):
        actual = outputs(load(path, model, mmap), X[:4])
        assert actual["labels"] == expected["labels"]
        assert_allclose(actual["numbers"], expected["numbers"], 1e-9, 1e-12)


def test_every_kind_has_a_saved_file():
    assert all(getattr(ll, name) for name in ll.__all__)  # which imports every kind
    text = b"".join(path.read_bytes() for path in SAVED.rglob("*.loglin"))
    assert {path.stem for path in SAVED.rglob("*.loglin")} == {*ALL, *VARIANTS}
    assert [kind for kind in stored._CLASSES if f'\\"{kind}\\"'.encode() not in text] == []


@pytest.mark.parametrize("name", ["crf", "maxent", "ranker", "hmm", "naive-bayes"])
def test_weights_equal_repeats(name):
    model, X, y = EXAMPLES[name]()
    model.set_params(tol=1e-12, **({"alpha": 0} if name == "hmm" else {}))
    twice = np.arange(len(y)) % 2 + 1
    repeated = [[each[i] for i in np.repeat(np.arange(len(y)), twice)] for each in (X, y)]
    weighted = outputs(clone(model).fit(X, y, sample_weight=twice), X)
    assert_allclose(weighted["numbers"], outputs(model.fit(*repeated), X)["numbers"], 0, 1e-5)
