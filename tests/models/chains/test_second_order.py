"""Second order and label parts, against enumeration over the named weights."""

import pickle
from collections import Counter
from itertools import pairwise, product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import loglin_core as ll
from loglin_core.support import schemes
from tests import helpers

LABELS = {"L0": "N", "L1": "N|pl", "L2": "V|pl|past"}
SETTINGS = {
    "parts": {"label_parts": "|"},
    "second order": {"order": 2},
    "both": {"order": 2, "label_parts": "|"},
    "observed": {
        "order": 2,
        "label_parts": "|",
        "transition_pairs": "observed",
        "boundaries": False,
    },
    "all pairs": {"order": 2, "label_parts": "|", "pairs": "all"},
}


def small(n=15, real=False):
    X, y = helpers.sequences(n, real=real)
    return X, [[LABELS[label] for label in row] for row in y]


def many(n=60, seed=0, n_labels=24):
    """Return words and labels of two parts, with too many labels for an exact second order."""
    X, y = helpers.sentences(n, n_labels, seed, longest=40)
    return X, [[f"T{int(k[1:]) % 4}|F{int(k[1:]) // 4}" for k in row] for row in y]


def randomised(model, scale=1.0):
    model.weights_ = np.random.default_rng(1).normal(0, scale, len(model.weights_))
    return model


def path_scores(model, x, paths):
    """Score paths from `weight_names` alone. Items are lists of attributes."""
    weights = Counter(dict(zip(model.weight_names(), model.weights_.tolist(), strict=True)))
    parts = {k: k.split("|") if model.label_parts else [] for k in model.classes_}
    is_shared = Counter(part for listed in parts.values() for part in listed)
    columns = {k: {k + "|" * (is_shared[k] > 1), *listed} for k, listed in parts.items()}

    def score(path):
        names = [("start", None, path[0]), ("end", None, path[-1])]
        for item, label in zip(x, path, strict=True):
            names += [("attribute", a, column) for a in item for column in columns[label]]
        for item, (a, b) in zip(x[1:], pairwise(path), strict=True):
            names += [("transition", a, b), *(("edge", name, (a, b)) for name in item)]
            names += [("part transition", p, q) for p in parts[a] for q in parts[b]]
        firsts = [label.split("|")[0] for label in path]
        for kind, symbols in (("trigram", path), ("part trigram", firsts)):
            padded = [None, *symbols, None]
            names += [(kind, None, tuple(padded[t : t + 3])) for t in range(len(path))]
        return sum(map(weights.__getitem__, names))

    return np.array(list(map(score, paths)))


@pytest.mark.parametrize("scale", [1, 150], ids=["scaled", "in logarithms"])
@pytest.mark.parametrize("name", SETTINGS)
def test_every_verb_agrees_with_enumeration(name, scale):
    X, y = small()
    model = randomised(ll.CRF(**SETTINGS[name]).fit(X, y), scale)
    for x in ([item for x in X for item in x][:n] for n in (1, 2, 3, 6)):
        codes = np.array(list(product(range(3), repeat=len(x))))
        paths = [[model.classes_[k] for k in path] for path in codes]
        scores = path_scores(model, x, paths)
        logs = scores - logsumexp(scores)
        p, chain = np.exp(logs), model.chain(x)
        assert_allclose(chain.log_partition(), logsumexp(scores), 1e-12)
        assert_allclose(model.log_probability([x] * len(paths), paths), logs, 1e-10, 1e-10)
        assert model.predict([x]) == [paths[p.argmax()]]
        marginals = np.einsum("p,ptl->tl", p, np.eye(3)[codes])
        assert_allclose(model.predict_marginals([x])[0], marginals, 0, 1e-11)
        assert_allclose(chain.entropy(), -p @ logs, 0, 1e-10)
        pairs = np.einsum("p,pti,ptj->ij", p, np.eye(3)[codes[:, :-1]], np.eye(3)[codes[:, 1:]])
        assert_allclose(chain.transition_counts(), pairs, 0, 1e-11)
        (top,) = model.predict_top_k([x], 200)
        assert_allclose([value for _, value in top], np.sort(logs)[::-1][:200], 1e-10, 1e-10)
        assert_allclose(
            [logs[paths.index(path)] for path, _ in top], [v for _, v in top], 1e-10, 1e-10
        )
        assert len({tuple(path) for path, _ in top}) == len(top)
        shares = np.eye(3)[chain.sample(4000, 0)].mean(axis=0)
        assert_allclose(shares, marginals, 0, 0.035)
        allowed = [{"N", "N|pl"}, *[None] * (len(x) - 1)]
        agrees = np.array([path[0] in allowed[0] for path in paths])
        assert_allclose(
            model.log_probability([x], [allowed]), logsumexp(logs[agrees]), 1e-10, 1e-10
        )
        assert model.predict([x], [allowed]) == [paths[np.where(agrees, logs, -np.inf).argmax()]]
        roles = schemes.roles_of(model.classes_, "plain")
        for *span, probability in model.predict_spans([x], scheme="plain")[0]:
            has_it = [tuple(span) in schemes.spans(path, roles) for path in paths]
            assert_allclose(probability, p[has_it].sum(), 0, 1e-11)


@pytest.mark.parametrize("hidden", [0, 0.4])
@pytest.mark.parametrize("name", SETTINGS)
def test_the_objective_is_the_likelihood_and_has_its_derivatives(name, hidden):
    X, y = small(real=True)
    y, weights = helpers.hide(y, hidden), np.arange(len(X)) % 3
    model = randomised(ll.CRF(l2=0.5, **SETTINGS[name]).fit(X, y, weights))
    objective, w = model.objective(X, y, weights), model.weights_
    assert_allclose(
        objective.value_and_gradient(w)[0],
        0.5 * w @ w - model.log_probability(X, y) @ weights,
        1e-12,
    )
    helpers.check_derivatives(objective)
    observed, expected = model.expectations(X, y, weights)
    assert_allclose(expected - observed + w, objective.value_and_gradient(w)[1], 0, 1e-10)


def test_transitions_from_the_input_and_constraints_join_the_second_order():
    X, y = helpers.sentences(20)
    allowed = sorted({pair for row in y for pair in pairwise(row)} - {("L0", "L2")})
    kept = [k for k, row in enumerate(y) if set(pairwise(row)) <= set(allowed)]
    X, y = [X[k] for k in kept], [y[k] for k in kept]
    templates = ll.Templates(["word[0]"], transitions=["word[0].prefix1"])
    model = randomised(ll.CRF(templates, order=2, constraints=allowed).fit(X, y))
    helpers.check_derivatives(model.objective(X, y))
    x = [word for x in X for word in x][:5]
    paths = [p for p in product(model.classes_, repeat=5) if set(pairwise(p)) <= set(allowed)]
    scores = path_scores(model, templates.attributes([x])[0], paths)
    assert_allclose(
        model.log_probability([x] * len(paths), paths), scores - logsumexp(scores), 1e-10
    )
    steps = model.chain(x).transition_counts()
    assert_allclose(steps.sum(axis=1), model.predict_marginals([x])[0][1:], 0, 1e-12)


@pytest.mark.parametrize("solver", ["lbfgs", "dual", "owlqn", "newton-cg", "sgd", "gis", "iis"])
@pytest.mark.parametrize("name", ["parts", "both"])
def test_each_solver_reaches_the_optimum(name, solver):
    X, y = small()
    best = ll.CRF(tol=1e-10, **SETTINGS[name]).fit(X, y).objective_
    model = ll.CRF(solver=solver, tol=1e-3, **SETTINGS[name]).fit(X, y)
    assert best - 1e-8 <= model.objective_ <= best * 1.01


def test_the_second_order_learns_what_the_first_cannot():
    y = [list("AABBAABBAABB"[:n]) for n in range(6, 13)]
    X = [[["bias"]] * len(row) for row in y]
    assert ll.CRF(l2=0.01).fit(X, y).score(X, y) < 0.8
    for kind in (ll.CRF, ll.StructuredPerceptron, ll.StructuredSVM):
        model = kind(order=2).fit(X, y)
        assert model.predict([[["bias"]] * 16]) == [list("AABB" * 4)]
        assert model.trigram_weights_["A", "A", "B"] > 0 > model.trigram_weights_["A", "A", "A"]


@pytest.mark.parametrize("kind", [ll.CRF, ll.MEMM, ll.StructuredPerceptron, ll.StructuredSVM])
def test_parts_give_a_rare_label_the_evidence_for_its_parts(kind):
    X = [[["noun", "one"]], [["verb", "one"]], [["noun", "many"]]] * 9 + [[["other"]]]
    y = [["N|sg"], ["V|sg"], ["N|pl"]] * 9 + [["V|pl"]]
    new, allowed = [[["verb", "many"]]], [[{"N|sg", "V|pl"}]]
    model = kind(label_parts="|", boundaries=False).fit(X, y)
    assert model.predict(new, allowed) == [["V|pl"]]
    assert dict(model.top_features("V|pl"))["many"] == model.state_weights_["many", "pl"] > 0
    scores = [sum(row[3] for row in model.explain(new[0], label, 0)) for label in model.classes_]
    assert model.predict(new) == [[model.classes_[np.argmax(scores)]]]


def test_a_locally_normalised_model_has_derivatives_with_parts():
    helpers.check_derivatives(ll.MEMM(label_parts="|").objective(*small(real=True)))


@pytest.mark.parametrize(
    ("parameters", "label", "message"),
    [
        ({"label_parts": "|"}, "N||pl", "has an empty part"),
        ({"label_parts": "|"}, "N|", "has an empty part"),
        ({"label_parts": "|"}, 3, "splits strings"),
        ({"label_parts": ""}, "N", "must be a separator"),
        ({"order": 3}, "N", "order"),
    ],
)
def test_bad_labels_and_parameters_are_refused(parameters, label, message):
    with pytest.raises(ValueError, match=message):
        ll.CRF(**parameters).fit([[["a"]]], [[label]])


@pytest.fixture(scope="module", params=[None, "|"])
def pruned(request):
    return ll.CRF("words", order=2, label_parts=request.param).fit(*many())


def test_pruned_probabilities_are_a_distribution_over_the_candidates(pruned):
    x = many(seed=1)[0][1][:3]
    (marginals,), (top,) = pruned.predict_marginals([x]), pruned.predict_top_k([x], 24**3)
    n_candidates = np.count_nonzero(marginals, axis=1)
    assert n_candidates.max() <= 2 * 16 and len(top) == n_candidates.prod() > 1
    paths, logs = zip(*top, strict=True)
    assert_allclose(logsumexp(logs), 0, 0, 1e-12)
    assert_allclose(pruned.log_probability([x] * 5, paths[:5]), logs[:5], 1e-10)
    assert pruned.predict([x]) == [paths[0]]
    # A label that was pruned has a probability when it is asked for.
    lost = [pruned.classes_[k] for k in marginals.argmin(axis=1)]
    assert -np.inf < pruned.log_probability([x], [lost])[0] < logs[0]
    assert pruned.predict([x], [lost]) == [lost]


def test_a_pruned_model_is_about_as_accurate_as_an_exact_one(pruned):
    exact = ll.CRF("words", label_parts=pruned.label_parts).fit(*many())
    assert pruned.score(*many(seed=1)) > exact.score(*many(seed=1)) - 0.03 > 0.8


def test_a_pruned_objective_has_its_derivatives_and_its_value(pruned):
    X, y = many()
    assert_allclose(
        pruned.objective(X, y).value_and_gradient(pruned.weights_)[0], pruned.objective_, 1e-9
    )
    helpers.check_derivatives(pruned.objective(X[:6], helpers.hide(y[:6], 0.2)))


def test_explanations_hold_the_pruners_weights(pruned):
    model = pickle.loads(pickle.dumps(pruned))
    names = model.weight_names()
    model.weights_ = model.weights_ * [kind == "attribute" for kind, *_ in names]
    (marginals,) = model.predict_marginals([["c1"]])
    kept = np.flatnonzero(marginals[0])
    scores = np.array([sum(row[3] for row in model.explain("c1", model.classes_[k])) for k in kept])
    assert_allclose(np.log(marginals[0, kept]), scores - logsumexp(scores), 0, 1e-10)


def test_pruning_keeps_a_path_that_the_constraints_allow():
    X, y = many()
    allowed = sorted({pair for row in y for pair in pairwise(row)})
    model = ll.CRF("words", order=2, constraints=allowed, l2=0.01).fit(X, helpers.hide(y, 0.1))
    random = np.random.default_rng(0)
    shuffled = [random.permutation(x).tolist() for x in X]
    assert all(set(pairwise(path)) <= set(allowed) for path in model.predict(shuffled))


def test_pruned_predictions_do_not_depend_on_the_threads_or_the_batch(pruned):
    X = many(300, seed=2)[0]
    one, two = (pickle.loads(pickle.dumps(pruned)).set_params(n_threads=n) for n in (1, 3))
    chain = pickle.loads(pickle.dumps(one.chain(X[0])))
    assert (chain.marginals() == two.predict_marginals(X)[0]).all()
    assert one.predict(X) == two.predict(X) == [one.predict([x])[0] for x in X]


@pytest.mark.parametrize("label_parts", [None, "|"])
def test_training_goes_on_as_labels_come_and_pruning_begins(label_parts):
    model = ll.CRF("words", order=2, label_parts=label_parts).fit(*many(20, n_labels=12))
    for seed, n_labels in enumerate([20, 24, 24, 24]):
        model.partial_fit(*many(30, seed, n_labels))
    assert model.score(*many(seed=9)) > 0.7
    X, y = many()
    cold = ll.CRF("words", order=2, label_parts=label_parts).fit(X, y)
    warm = model.set_params(warm_start=True).fit(X, y)
    assert warm.converged_ and abs(warm.score(*many(seed=9)) - cold.score(*many(seed=9))) < 0.02
    with pytest.raises(ValueError, match="another label_parts"):
        model.set_params(label_parts=None if label_parts else "|").fit(X, y)


@pytest.mark.parametrize("order", [1, 2])
def test_single_precision_finds_the_same_optimum(order):
    X, y = many(900 if order == 2 else 300, n_labels=160)
    X = [[(word, {"size": 2.5 * len(word)}) for word in x] for x in X]
    model = ll.CRF("words", order=order, label_parts="|").fit(X, y)
    assert model.converged_
    objective = model.objective(X, y)
    assert objective.traits.supports_single and objective.traits.work > 5e7
    refined = ll.solvers.minimize(objective, model.weights_, solver="owlqn", tol=1e-4)
    assert refined.objective > model.objective_ * (1 - 1e-4)


def test_crfsuite_cannot_hold_such_a_model(tmp_path):
    with pytest.raises(ValueError, match="no second order"):
        ll.CRF(order=2, boundaries=False).fit(*small()).to_crfsuite(tmp_path / "model")
