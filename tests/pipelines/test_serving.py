"""Calibrated, mapped and compressed models."""

import itertools
import pickle
import sys
import zlib
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy import sparse

import loglin_core as ll
from loglin_core._native.memory import crc32
from loglin_core.solvers.progress import iterations_left
from loglin_core.support.arrays import is_mapped
from tests import helpers
from tests.models.examples import EXAMPLES, outputs
from tests.watching import on_threads

TAGGERS = ["crf", "crf-edges", "crf-spans", "memm", "structured-svm", "hmm"]
LINEAR = [name for name in EXAMPLES if hasattr(EXAMPLES[name]()[0], "compress")]


@pytest.mark.parametrize("name", TAGGERS)
def test_a_temperature_raises_each_labelling_to_a_power(name, tmp_path):
    model, X, y = EXAMPLES[name]()
    before, x = model.fit(X, y).predict(X), max(X, key=len)[:4]
    paths = model.chain(x).top_k(1000)
    model.calibrate(X, [[max(model.classes_)] * len(k) if i % 2 else k for i, k in enumerate(y)])
    model.save(tmp_path / "model")
    model = ll.load(tmp_path / "model")
    assert model.temperature_ != 1
    assert model.predict(X) == before
    shares = ll.kernels.softmax(np.array([value for _, value in paths]) / model.temperature_)
    expected = sum(
        p * np.eye(len(model.classes_))[path] for (path, _), p in zip(paths, shares, strict=True)
    )
    assert_allclose(model.predict_marginals([x])[0], expected, atol=1e-12)
    assert model.fit(X, y).temperature_ == 1


def test_calibration_finds_the_temperature_of_the_labels():
    random = np.random.default_rng(0)
    X, y = helpers.rows(4000)
    X = np.exp(X)
    for model in (ll.MaxEnt(), ll.LinearSVM(), ll.NaiveBayes()):
        model.fit(X, y)
        scores = model.decision_function(X)
        scores = (scores - scores.mean(axis=1, keepdims=True)) / (
            sharpness := scores.std(axis=1).mean()
        )
        drawn = model.classes_[(scores + random.gumbel(size=scores.shape)).argmax(axis=1)]
        assert hasattr(model, "predict_proba") != isinstance(model, ll.LinearSVM)
        assert model.calibrate(X, drawn).temperature_ == pytest.approx(sharpness, rel=0.1)
        expected = ll.kernels.softmax(model.decision_function(X[:3]) / model.temperature_)
        assert_allclose(model.predict_proba(X[:3]), expected)
    with pytest.warns(UserWarning, match="too few mistakes"):
        assert model.calibrate(X, model.predict(X)).temperature_ == 1


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot replace a mapped file")
def test_saving_over_a_mapped_model(tmp_path):
    X, y = helpers.sentences(60, 9)
    model, path = ll.CRF("words").fit(X, y), tmp_path / "model"
    model.save(path)
    mapped = ll.load(path, mmap=True)
    assert is_mapped(mapped.weights_) and not is_mapped(ll.load(path).weights_)
    ll.CRF("words").fit(X[:2], y[:2]).save(path)
    assert_equal(outputs(mapped, X), outputs(model, X))
    more = [["new", "words"]], [["L0", "L1"]]
    assert_array_equal(mapped.partial_fit(*more).weights_, model.partial_fit(*more).weights_)
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    with pytest.raises(ValueError, match="checksum"):
        ll.load(path, mmap=True)


@pytest.mark.parametrize(
    "model",
    [ll.HMM(), ll.FeatureHMM(max_iter=1, tol=0), ll.NaiveBayes(), ll.NaiveBayes(0.5, "bernoulli")],
)
@pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")
def test_large_tables_of_log_probabilities_are_mapped_too(model, tmp_path):
    X, y = [[f"w{k}", f"v{k}"] for k in range(1500)] * 2, [k % 30 for k in range(3000)]
    is_tagger = not isinstance(model, ll.NaiveBayes)
    model.fit(X, [[k, k] for k in y] if is_tagger else y).save(tmp_path / "model")
    mapped = ll.load(tmp_path / "model", mmap=True)
    assert is_mapped(mapped.state_.score_table)
    assert_array_equal(mapped.log_probability(X[:50]), model.log_probability(X[:50]))
    assert "score_table" not in vars(pickle.loads(pickle.dumps(mapped.state_)))


@pytest.mark.parametrize("n_classes", [2, 5, 19])
@pytest.mark.parametrize("zeros", [0, 0.1, 0.7])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_mapped_model_gives_the_bits_of_a_loaded_one(n_classes, zeros, is_sparse, tmp_path):
    random = np.random.default_rng(0)
    X = random.normal(size=(38, 1100))  # rows so long are summed in several parts
    X = sparse.csr_array(X * (random.random(X.shape) < 0.6)) if is_sparse else X
    model = ll.Perceptron(max_iter=1).fit(X, np.arange(38) % n_classes)
    n = len(model.weights_)
    model.weights_ = random.normal(size=n) * (random.random(n) >= zeros)
    model.save(tmp_path / "model", deflate=False)
    mapped = ll.load(tmp_path / "model", mmap=True)
    assert_array_equal(mapped.decision_function(X), model.decision_function(X))


def test_calibration_gives_a_perceptron_every_method_of_probabilities():
    model, X, y = EXAMPLES["structured-perceptron"]()
    with pytest.raises(AttributeError, match="call calibrate first"):
        model.fit(X, y).log_probability(X, y)
    model.calibrate(X, [[max(model.classes_)] * len(k) if i % 2 else k for i, k in enumerate(y)])
    labels, expected = model.predict_top_k(X[:1], 2)[0][1]
    assert model.log_probability(X[:1], [labels])[0] == pytest.approx(expected)
    with pytest.raises(ValueError, match="cannot be scored"):
        model.fit(X, y, validation=(X, y), metric="log_likelihood")


def test_the_checksum_is_zlibs():
    data = memoryview(np.random.default_rng(0).bytes(1000))
    for start, size in itertools.product((0, 3), (0, 1, 63, 64, 65, 128, 997)):
        assert crc32(data[start : start + size], 77) == zlib.crc32(data[start : start + size], 77)
    data = memoryview(np.random.default_rng(0).bytes(2**25 + 5))
    assert on_threads(partial(crc32, data, 77, 3)) == (zlib.crc32(data, 77), True)


@pytest.mark.parametrize("name", LINEAR)
@pytest.mark.parametrize("bits", [8, 16, 32])
def test_a_compressed_model_scores_by_its_rounded_weights(name, bits, tmp_path):
    model, X, y = EXAMPLES[name]()
    before = outputs(model.fit(X := X[:8], y := y[:8]), X)
    near = outputs(model.compress(bits=bits), X)
    assert_allclose(near["numbers"], before["numbers"], atol=0.05 if bits == 8 else 1e-3)
    model.compress(10, bits).save(tmp_path / "small", deflate=bits == 8)
    small = ll.load(tmp_path / "small", mmap=True)
    assert sum(np.count_nonzero(w) for _, w in small.state_.attribute_tables().values()) <= 10
    expected = outputs(small, X)
    small.weights_ = small.weights_
    assert_allclose(outputs(small, X)["numbers"], expected["numbers"], atol=1e-12)
    assert_equal(outputs(model, X), before)
    assert small.set_params(warm_start=True).fit(X, y).score(X, y) > 0.5


def test_compressing_keeps_the_weights_of_large_columns():
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(2e6, 1e4, 600), random.normal(size=(600, 300))])
    model = ll.MaxEnt().fit(X, y := X[:, 0] + 3e3 * X[:, 1] > 2e6)
    small = model.compress(4, 8)
    assert_array_equal(small.coef_[:, 0], model.coef_[:, 0])
    assert small.score(X, y) > 0.9


def test_the_estimate_of_iterations_left():
    objectives = [1 + 0.5**k for k in range(8)]
    assert iterations_left(objectives, 1e-6) == pytest.approx(np.log2(2 * 0.5**7 / 1e-6), abs=1)
    assert iterations_left([3, 2, 1], 1e-6) == np.inf
