"""Passes in single precision, against those in double."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from loglin_core.solvers import auto, run
from tests import helpers
from tests.watching import on_threads


def compare(objective, spread, seed=0):
    """Return whether rounding shows, which tells that floats were used."""
    w = np.random.default_rng(seed).normal(0, spread, objective.n_weights)
    value, gradient = objective.value_and_gradient(w)
    rough, slopes = objective.value_and_gradient(w, "single")
    assert rough == pytest.approx(value, rel=1e-6)
    assert_allclose(slopes, gradient, 0, 1e-5 * max(1, spread) * abs(gradient).max())
    assert objective.value_and_gradient(w)[0] == value
    return rough != value


@pytest.mark.parametrize("n_labels", [2, 9, 22, 70])
@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("pairs", ["observed", "all"])
def test_value_and_gradient(n_labels, real, pairs):
    X, y = helpers.sequences(150, n_labels, real=real, longest=max(9, n_labels))
    crf = ll.CRF(pairs=pairs, transition_pairs=pairs)
    assert compare(crf.objective([[], *X], [[], *y], np.arange(151) % 3), 0.5)


@pytest.mark.parametrize("spread", [1, 12, 300])
def test_constraints_and_weights_beyond_the_range_of_floats(spread):
    X, y = helpers.sequences(80, 5)
    allowed = {pair for labels in y for pair in pairwise(labels)}
    assert compare(ll.CRF(constraints=sorted(allowed)).objective(X, y), spread)


@pytest.mark.parametrize("n_before", [1, 3])
def test_a_path_whose_mass_underflows_in_floats_can_still_win(n_before):
    # Labels never change, and "b" falls behind by e^-120 before it gains e^160.
    x = [{"early": 3 / n_before}] * n_before + [{"late": 1}] * 4 + [{"early": 0.1}]
    X, y = [x] * 8, [[label] * len(x) for label in "aaaabbbb"]
    crf = ll.CRF(constraints=[("a", "a"), ("b", "b")], l2=1e-6, max_iter=1, tol=1e9).fit(X, y)
    favoured = [("attribute", "early", "a"), ("attribute", "late", "b")]
    w = 40.0 * np.array([name in favoured for name in crf.weight_names()])
    objective = crf.objective(X, y)
    results = (objective.value_and_gradient(w, precision) for precision in ("single", "double"))
    for rough, exact in zip(*results, strict=True):
        assert_allclose(rough, exact, 1e-5, 1e-5)


def with_input_transitions(n_labels, longest=9, **options):
    """Return the objective of random chains, whose transitions depend on the input."""
    random = np.random.default_rng(n_labels)
    lengths = [1, 2, *random.integers(1, longest, 40), n_labels]
    X = [[(f"w{k}", f"t{k % 3}") for k in random.integers(9, size=n)] for n in lengths]
    y = [random.integers(n_labels, size=n).tolist() for n in lengths[:-1]] + [range(n_labels)]
    if options.pop("constrained", False):
        options["constraints"] = sorted({pair for labels in y for pair in pairwise(labels)})
    templates = ll.Templates(["word[0]"], ["word", "tag"], transitions=["tag[0]", "word[-1]"])
    return ll.CRF(templates, **options).objective(X, y, np.arange(len(X)) % 3)


# With some of these, the last label's vectors would reach past the end of a row of pairs.
@pytest.mark.parametrize("n_labels", [2, 3, 4, 5, 6, 8, 9, 12, 20, 22])
@pytest.mark.parametrize("pairs", ["observed", "all"])
def test_transitions_that_depend_on_the_input(n_labels, pairs):
    assert compare(with_input_transitions(n_labels, pairs=pairs), 0.5)


@pytest.mark.parametrize("spread", [1, 6, 12, 300])
@pytest.mark.parametrize("constrained", [False, True])
def test_such_transitions_in_long_chains_and_beyond_the_range_of_floats(spread, constrained):
    assert compare(with_input_transitions(9, 20, pairs="all", constrained=constrained), spread)
    assert compare(with_input_transitions(3, 200, pairs="all"), spread)


@pytest.mark.parametrize("n_labels", [5, 136, 144])
def test_frequent_combinations_of_attributes_and_wide_rows(n_labels):
    random = np.random.default_rng(0)

    def item():
        word, answers = random.integers(30), random.random(6) < 0.85
        tests = [
            f"{name}{k}={answer}" for k, answer in enumerate(answers) for name in "ab"[k % 2 :]
        ]
        return [f"word={word}", f"suffix={word % 7}", *tests, *tests[-1:] * int(word < 9)]

    X = [[item() for _ in range(n)] for n in random.integers(1, 12, 200)]
    y = [random.integers(n_labels, size=len(x)).tolist() for x in X]
    crf = ll.CRF(pairs="all", warm_start=True).partial_fit(X, y)
    crf.weights_ = w = random.normal(0, 0.3, len(crf.weights_))
    objective = crf.objective(X, y)
    expected = w @ w - crf.log_probability(X, y).sum()
    assert objective.value_and_gradient(w)[0] == pytest.approx(expected, 1e-12)
    helpers.check_derivatives(objective)
    assert compare(objective, 0.3)


def test_one_long_chain_among_short_ones():
    X, y = helpers.sequences(2000, 4)
    long = [[item for x in X for item in x]], [[label for labels in y for label in labels]]
    assert compare(ll.CRF().objective(X[:9] + long[0], y[:9] + long[1]), 0.5)


def test_what_floats_cannot_serve_stays_in_double():
    X, y = helpers.sequences(30)
    assert not compare(ll.CRF().objective(X, helpers.hide(y, 0.3)), 0.5)
    assert not compare(ll.CRF().objective(X, y, [1e-9] + [1] * 29), 0.5)
    assert not compare(ll.CRF().objective([[{"x": 1e9}, {"y": 1}]], [["a", "b"]]), 1e-9)


@pytest.mark.parametrize(
    ("solver", "l1"), [("auto", 0), ("auto", 0.3), ("dual", 0), ("lbfgs", 0), ("owlqn", 0.3)]
)
@pytest.mark.parametrize("n_threads", [1, 2])
def test_solvers_reach_the_optimum_and_report_it_exactly(monkeypatch, solver, l1, n_threads):
    monkeypatch.setattr(auto, "NEWTON_WEIGHTS", 0)
    X, y = helpers.sequences(200 if n_threads == 1 else 1000, 6)
    optimum = ll.CRF(l1=l1, tol=1e-10).fit(X, y).objective_
    crf = ll.CRF(l1=l1, solver=solver, n_threads=n_threads)
    in_double = crf.fit(X, y).weights_
    monkeypatch.setattr(run, "SINGLE_WORK", 0)
    weights, threaded = on_threads(lambda: crf.fit(X, y).weights_)
    assert threaded or n_threads == 1
    assert (weights != in_double).any()
    assert optimum * (1 - 1e-9) < crf.objective_ < optimum * (1 + 5e-5)
    assert crf.objective_ == pytest.approx(
        crf.objective(X, y).value_and_gradient(weights)[0], 1e-13
    )
    assert (crf.fit(X, y).weights_ == weights).all()
