"""What the manual says of whole families of models, tried on each member."""

import inspect
import pickle
import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import loglin_core as ll
from tests.models.examples import ALL, outputs, trees, words
from tests.watching import on_threads, repeated

WITHOUT_THREADS = (
    "rbm",
    "sigmoid-belief-net",
    "joint-maxent",
    "word-clusters",
)  # numpy scores their rows


def having(method):
    return [name for name, make in ALL.items() if hasattr(type(make()[0]), method)]


def fitted(name, **parameters):
    model, X, *y = ALL[name]()
    return model.set_params(**parameters).fit(X, *y), X, y


@pytest.mark.parametrize("name", having("objective"))
def test_the_solver_parameters_have_the_same_defaults(name):
    shared = {"solver": "auto", "tol": 1e-5, "max_iter": None, "patience": None}
    shared |= {"warm_start": False, "n_threads": None, "random_state": 0, "verbose": False}
    shared |= {} if name == "logistic-regression" else {"l1": 0.0, "l2": 1.0}
    given = inspect.signature(type(ALL[name]()[0])).parameters
    assert {key: given[key].default for key in shared} == shared


@pytest.mark.parametrize("name", [name for name in having("weight_names") if name != "hopfield"])
def test_fitted_attributes_callbacks_and_validation(name):
    model, X, *y = ALL[name]()
    seen = []
    model.fit(X, *y, validation=(X, *(y or [None])), callback=lambda r: seen.append(r) or True)
    assert model.history_ == seen
    assert model.n_iter_ == 1
    assert seen[0].keys() >= {"objective", "seconds", "validation"}
    assert np.isfinite(model.objective_)
    assert (model.solver_, model.converged_) in [(seen[0]["solver"], k) for k in (False, None)]
    assert model.weights_.shape == (len(set(model.weight_names())),)


@pytest.mark.parametrize("name", having("objective"))
def test_objectives_and_expectations_align_with_the_weights(name):
    model, X, y = fitted(name)
    objective, w = model.objective(X, *y), model.weights_
    found = [objective.value_and_gradient(w)[1], objective.hessian_vector(w, w)]
    assert {vector.shape for vector in (*found, *model.expectations(X, *y))} == {w.shape}
    assert ALL[name]()[0].objective(X, *y).n_weights == len(w)


@pytest.mark.parametrize("name", having("log_joint"))
def test_the_joint_is_the_marginal_times_the_conditional(name):
    model, X, (y,) = fitted(name)
    joint = model.log_joint(X, y)
    assert joint.shape == (len(y),)
    assert_allclose(joint, model.log_probability(X) + model.log_probability(X, y), 0, 1e-9)


@pytest.mark.parametrize("name", having("sample"))
def test_samples_follow_their_seed(name):
    model = fitted(name)[0]
    more = {"length": 3} if name in ("gaussian-hmm", "poisson-hmm") else {}
    first, again, other = (str(model.sample(20, random_state=seed, **more)) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("name", having("counts_"))
def test_counts_and_probabilities_are_read_only_mappings(name):
    model = fitted(name)[0]
    for table, most in ((model.counts_, np.inf), (model.probabilities_, 1 + 1e-9)):
        assert {len(key) for key in table} == {2}
        assert all(0 <= table[key] <= most for key in table)
        with pytest.raises(TypeError):
            table[next(iter(table))] = 0


# No TreeCRF sums over sub-symbols; test_splits.py checks that refusal.
@pytest.mark.parametrize("name", [name for name in having("to_loglinear") if name != "pcfg-splits"])
def test_the_equivalent_log_linear_model_agrees_and_trains_further(name):
    model, X, y = fitted(name)
    loglinear = model.to_loglinear()
    assert_allclose(loglinear.log_probability(X, *y), model.log_probability(X, *y), 0, 1e-9)
    start = loglinear.objective(X, *y).value_and_gradient(loglinear.weights_)[0]
    assert loglinear.set_params(warm_start=True).fit(X, *y).objective_ < start


@pytest.mark.parametrize("name", [*having("chain"), *having("chart"), "ngram", "aligner-ibm3"])
def test_a_bare_string_is_not_a_list_of_tokens(name):
    model, _, y = fitted(name)
    calls = [lambda: outputs(model, ["a0 b1"]), lambda: outputs(model, "a0 b1")]
    calls.append(lambda: model.fit(["a0 b1"], *(part[:1] for part in y)))
    for call in calls:
        with pytest.raises(TypeError):
            call()


@pytest.mark.parametrize("name", ALL)
def test_the_number_of_threads_changes_no_answer(name):
    model, X, y = fitted(name)

    def answers(n_threads, X, *y):
        model.set_params(n_threads=n_threads)
        if isinstance(model, ll.Aligner):
            return model.predict(X, *y)
        methods = [("predict", ()), ("log_probability", y)]
        return [
            getattr(model, method)(X, *rest) for method, rest in methods if hasattr(model, method)
        ]

    for times in (100, 3000):  # until the input is too large to run inline
        data = [repeated(part, times) for part in (X, *y)]
        found, threaded = on_threads(partial(answers, 3, *data))
        if threaded or name in WITHOUT_THREADS:
            break
    assert threaded or name in WITHOUT_THREADS
    assert pickle.dumps(found) == pickle.dumps(answers(1, *data))


@pytest.mark.parametrize("hidden", [[], [{"sky": None, "road": "icy"}]])
def test_a_warm_bayesian_network_takes_new_states(hidden):
    old = [{"sky": "clear", "road": "dry"}, {"sky": "rain", "road": "wet"}]
    new = [*old, {"sky": "snow", "road": "icy"}, {"sky": "rain", "road": "icy"}, *hidden]
    cold = ll.BayesianNetwork({"road": ["sky"]}, tol=1e-12).fit(new)
    warm = ll.BayesianNetwork({"road": ["sky"]}, tol=1e-12, warm_start=True).fit(old).fit(new)
    assert warm.states_["road"] == ["dry", "wet", "icy"]
    assert_allclose(warm.log_probability(new), cold.log_probability(new), 0, 1e-5)
    declared = ll.BayesianNetwork(states={"road": ["dry", "wet"]}, warm_start=True).fit(old)
    with pytest.raises(ValueError, match="no state 'icy'"):
        declared.fit(new)


def test_naive_bayes_samples_a_wide_vocabulary_in_little_memory():
    texts = [" ".join(f"{letter}{k}" for k in range(25_000)) for letter in "ab"]
    model = ll.NaiveBayes(0, features=ll.TextFeatures(tfidf=False)).fit(texts, ["a", "b"])
    tracemalloc.start()
    X, y = model.sample(400, 0, length=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 50_000 * 8 / 3
    assert [[word[0] for word in x.split()] for x in X] == [[label] * 3 for label in y]


@pytest.mark.parametrize("kind", [ll.HMM, ll.FeatureHMM])
def test_symbols_need_the_columns_of_training(kind):
    X, y = words()
    wide = [[(word, word[0]) for word in x] for x in X]
    with pytest.raises(ValueError, match=r"sequence 1, item 0: found 'a0'.* 2 columns"):
        kind().fit(wide, y).predict([[("new", "n")], ["a0"]])
    with pytest.raises(ValueError, match="is one word"):
        kind().fit(X, y).predict(wide)
    chords = kind().fit([[(1, 3), (1, 3, 5)]], [["thin", "full"]])
    assert len(chords.predict([[(1, 3, 5, 7)]])[0]) == 1


STRUCTURES = {
    "chain": lambda: fitted("crf")[0].chain(["a0", "b1"]),
    "hmm": lambda: fitted("hmm")[0].chain(["a0", "b1"]),
    "text": lambda: ll.Chart("S -> S S [1] | 'a' [1]", ["a"] * 3, {(0, 2, "S"): 1.0}),
    "pcfg": lambda: fitted("pcfg")[0].chart(trees()[0][0]),
    "tree-crf": lambda: fitted("tree-crf")[0].chart(trees()[0][0]),
    "graph": lambda: ll.FactorGraph([2, 2], [((0, 1), [[0, 1], [2, 0.5]])]),
}


@pytest.mark.parametrize("name", STRUCTURES)
def test_structures_pickle_before_and_after_use(name):
    structure = STRUCTURES[name]()
    before = pickle.dumps(structure)
    expected = structure.log_partition(), structure.marginals(), structure.entropy()
    for other in map(pickle.loads, (before, pickle.dumps(structure))):
        assert_equal((other.log_partition(), other.marginals(), other.entropy()), expected)
