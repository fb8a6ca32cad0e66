"""The stand-in beside hmmlearn itself."""

import inspect
import pickle

import numpy as np
import pytest
from hmmlearn import hmm as theirs
from numpy.testing import assert_allclose, assert_equal
from sklearn.base import clone

import loglin_core as ll
from loglin_core.compat.hmmlearn import hmm as ours
from tests.compat.test_install import printed
from tests.series import (
    KINDS,
    one_blas_thread,  # noqa: F401
    random_model,
    sequences,
)

pytestmark = pytest.mark.usefixtures("one_blas_thread")
LENGTHS = [90, 1, 110]
TABLES = ["startprob_", "transmat_", "means_", "weights_", "lambdas_", "emissionprob_", "_covars_"]
CHAIN_PRIORS = {"startprob_prior": 1.5, "transmat_prior": np.array([[3, 2], [1.5, 4]])}


def data(kind, size=1):
    return np.concatenate(sequences(random_model(kind, 2, 3, size, seed=4), LENGTHS))


def assert_alike(name, tables, X, **options):
    options = {"n_iter": 4, "tol": -np.inf, "init_params": ""} | options
    first, second = models = [getattr(side, name)(2, **options) for side in (ours, theirs)]
    for model in models:
        for key, table in tables.items():
            setattr(model, key, np.array(table))
        model.fit(X, LENGTHS)
    assert_allclose(first.monitor_.history, second.monitor_.history, 1e-10)
    for key in filter(vars(second).__contains__, [*TABLES, "covars_"]):
        assert_allclose(getattr(first, key), getattr(second, key), 1e-8, 1e-10)
    for verb in ("score", "predict", "predict_proba", "aic", "bic"):
        assert_allclose(*(getattr(model, verb)(X, LENGTHS) for model in models), 1e-9, 1e-9)
    for algorithm in ("viterbi", "map"):
        assert_allclose(*(np.hstack(model.decode(X, LENGTHS, algorithm)) for model in models))
    assert_allclose(*(model.get_stationary_distribution() for model in models))
    rows, wanted = first.sample(5, 0, currstate=1), second.sample(5, 0, currstate=1)
    assert (rows[0].shape, rows[0].dtype, rows[1][0]) == (wanted[0].shape, wanted[0].dtype, 1)
    return models


def chain_of(model):
    return {"startprob_": model.start_, "transmat_": model.transitions_}


@pytest.mark.parametrize("name", ours.__all__)
def test_parameters_and_defaults(name):
    def described(side):
        found = inspect.signature(getattr(side, name)).parameters.values()
        return [(each.name, each.default, each.kind) for each in found]

    assert described(ours) == described(theirs)
    assert clone(getattr(ours, name)(3)).n_components == 3


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"params": "tm"},
        {"means_prior": 1, "means_weight": 2, "covars_weight": 6, "covars_prior": 1} | CHAIN_PRIORS,
    ],
)
@pytest.mark.parametrize("kind", KINDS)
def test_gaussians(kind, options):
    model = random_model(kind, 2, 3)
    tables = chain_of(model) | {"means_": model.means_, "covars_": model.covariances_}
    name = kind.removesuffix("onal")
    first, second = assert_alike("GaussianHMM", tables, data(kind), covariance_type=name, **options)
    assert first.covars_.shape == (2, 3, 3)
    assert kind == "spherical" or np.allclose(first.covars_, second.covars_)


@pytest.mark.parametrize("has_priors", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_mixtures(kind, has_priors):
    model = random_model(kind, 2, 3, 2, seed=4)
    covariances = [model.covariances_] * 2 if kind == "tied" else model.covariances_
    tables = {"means_": model.means_, "covars_": covariances, "weights_": model.mixture_weights_}
    options = {"n_mix": 2, "covariance_type": kind.removesuffix("onal")}
    if has_priors:
        options |= {"weights_prior": 2, "means_prior": 0.5, "means_weight": 3, "covars_weight": 2}
        options |= {"covars_prior": np.eye(3) if kind in ("full", "tied") else 1}
    assert_alike("GMMHMM", chain_of(model) | tables, data(kind, 2), **options)


def test_counts_and_symbols():
    model, X = random_model("poisson", 2, 3), data("poisson").astype(int)
    tables = chain_of(model) | {"lambdas_": model.rates_}
    assert_alike("PoissonHMM", tables, X, lambdas_prior=2, lambdas_weight=1)
    options = {"init_params": "ste", "random_state": 3, "emissionprob_prior": 1.2}
    assert_alike("CategoricalHMM", {}, X[:, :1], **options, **CHAIN_PRIORS)
    assert_alike("CategoricalHMM", {}, X[:, :1], **options, n_iter=100, tol=0.1)


@pytest.mark.parametrize("name", ["GaussianHMM", "GMMHMM", "PoissonHMM"])
def test_a_fit_from_nothing_is_no_worse(name):
    X, options = data("poisson").astype(int), {"n_mix": 2} if name == "GMMHMM" else {}
    first, second = (getattr(s, name)(2, random_state=0, **options).fit(X) for s in (ours, theirs))
    assert first.score(X) > second.score(X) - 0.1
    assert_equal(pickle.loads(pickle.dumps(first)).predict(X), first.predict(X))


@pytest.mark.parametrize("kind", ["diag", "full", "spherical", "tied"])
def test_given_tables_are_kept_and_the_others_made(kind):
    model = ours.GaussianHMM(2, kind, init_params="c", params="tc")
    model.startprob_, model.transmat_ = [1, 0], [[0.9, 0.1], [0, 1]]
    model.means_ = np.eye(2, 3)
    model.fit(data("full"), LENGTHS)
    assert_equal([model.means_, model.transmat_[1]], [np.eye(2, 3), [0, 1]])
    constant = ours.GMMHMM(2, 2, covariance_type=kind).fit(np.c_[data("full"), np.ones(201)])
    assert np.isfinite(constant.monitor_.history).all()


def test_a_generator_may_be_the_seed():
    model = ours.CategoricalHMM(2, random_state=np.random.default_rng(0))
    assert model.fit([[0], [1], [1]]).emissionprob_.shape == (2, 2)


def test_errors():
    X, model = data("full"), ours.GaussianHMM(2)
    with pytest.raises(ll.NotFittedError, match="no startprob_ yet"):
        model.predict(X)
    before = model.fit(X).score(X)
    for arguments, message in [
        ((X, [5, 5]), "lengths must sum to the 201 rows"),
        ((X[:, 0],), "reshape"),
        ((X * np.nan,), "NaN, in row 0"),
        ((X[:1],), "only 1 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
    assert model.score(X) == before
    model.transmat_ = np.ones((2, 2))
    with pytest.raises(ValueError, match="row 0 of transmat_ sums to 2"):
        model.score(X)
    with pytest.raises(ValueError, match=r"item 1: column 0 is 0\.5; symbols must be integers"):
        ours.CategoricalHMM().fit([[0], [0.5]])
    with pytest.raises(ValueError, match="one of 'pycrfsuite'"):
        ll.compat.install("hmm")


def test_an_old_pickle_opens_after_install(tmp_path):
    X = data("full")
    model = theirs.GaussianHMM(2, "full", n_iter=2, random_state=0).fit(X)
    (tmp_path / "model").write_bytes(pickle.dumps((model, X)))
    code = """
import json, pickle, sys, loglin_core as ll
ll.compat.install("hmmlearn")
from hmmlearn.hmm import GaussianHMM
model, X = pickle.load(open(sys.argv[1], "rb"))
others = {"sklearn", "pycrfsuite"} & set(sys.modules)
print(json.dumps([type(model).__module__, model.score(X), model.fit(X).n_features, list(others)]))
"""
    module, score, *rest = printed(code, tmp_path / "model")
    assert (module, rest) == (ours.__name__, [3, []])
    assert_allclose(score, model.score(X))
