import itertools

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

import loglin_core as ll
from tests import helpers


def test_memm_is_a_product_of_softmaxes():
    X, y = helpers.sequences()
    memm = ll.MEMM(boundaries=False).fit(X, y)
    labels, expected = memm.classes_, np.zeros(len(X))
    for i, (x, path) in enumerate(zip(X, y, strict=True)):
        for item, before, label in zip(x, [None, *path], path, strict=False):
            scores = [
                sum(memm.state_weights_.get((a, k), 0) for a in item)
                + memm.transition_weights_.get((before, k), 0)
                for k in labels
            ]
            expected[i] += log_softmax(scores)[labels.index(label)]
    np.testing.assert_allclose(memm.log_probability(X, y), expected, 0, 1e-12)
    assert memm.chain(X[0]).log_partition() == pytest.approx(0, abs=1e-12)


def test_label_bias():
    """Once an MEMM has taken a branch at "r", the letter that follows cannot count against it."""
    branches = {"rib": ["r1", "i", "b1"], "rob": ["r2", "o", "b2"]}
    words = ["rib"] * 150 + ["rob"] * 50
    # The middle letter is sometimes misread, so each branch has learned to accept both.
    seen = [{"rib": "rob", "rob": "rib"}[w] if k % 10 == 0 else w for k, w in enumerate(words)]
    X, y = [list(word) for word in seen], [branches[word] for word in words]
    this_letter, test = ll.Templates(["word[0]"]), [list("rib"), list("rob")]
    assert ll.CRF(this_letter, l2=0.01).fit(X, y).predict(test) == list(branches.values())
    assert ll.MEMM(this_letter, l2=0.01).fit(X, y).predict(test) == [branches["rib"]] * 2
    looking_ahead = ll.Templates(["word[0]", "word[1]"])
    assert ll.MEMM(looking_ahead, l2=0.01).fit(X, y).predict(test) == list(branches.values())


def test_structured_svm_reaches_the_optimum_of_the_enumerated_program():
    X, y = helpers.sequences(6, 2, longest=4)
    svm = ll.StructuredSVM(C=0.5, tol=1e-7).fit(X, y)
    crf, rivals = ll.CRF().fit(X, y), []
    assert crf.weight_names() == svm.weight_names()
    for i, (x, gold) in enumerate(zip(X, y, strict=True)):
        for path in itertools.product(svm.classes_, repeat=len(x)):
            difference = crf.expectations([x], [gold])[0] - crf.expectations([x], [path])[0]
            rivals.append((np.append(difference, np.eye(6)[i]), np.sum(np.array(path) != gold)))
    A, mistakes = map(np.array, zip(*rivals, strict=True))
    best = minimize(
        lambda z: z[:-6] @ z[:-6] + z[-6:].sum(),
        np.ones(A.shape[1]),
        constraints={"type": "ineq", "fun": lambda z: A @ z - mistakes},
        method="SLSQP",
        tol=1e-12,
    )
    assert svm.objective_ == pytest.approx(best.fun, 1e-5)


def test_perceptron_separates_what_can_be_separated():
    X, y = helpers.sequences()
    X = [[[label] for label in labels] for labels in y]
    model = ll.StructuredPerceptron(max_iter=20).fit(X, y)
    assert (model.n_iter_, model.converged_, model.objective_, model.score(X, y)) == (
        20,
        None,
        0,
        1,
    )
    assert not hasattr(model, "predict_marginals")


@pytest.mark.parametrize("model", [ll.StructuredPerceptron, ll.StructuredSVM])
def test_margins_need_every_label(model):
    with pytest.raises(ValueError, match=r"sequence 0, item 1: .* needs every label"):
        model().fit([[["x"], ["y"]]], [["a", None]])
