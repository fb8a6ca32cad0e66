"""span_scheme="iobes": the same model as one trained on IOBES, in the user's own labels."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from loglin_core.support import schemes
from tests import helpers


def spans_and_words(n=60, seed=0):
    """Return words, and for each its place in a span with that span's type."""
    random, X, y = np.random.default_rng(seed), [], []
    for _ in range(n):
        labels = []
        for kind, size in zip(
            random.choice(["O", "X", "Y"], 4), random.integers(1, 4, 4), strict=True
        ):
            places = "S" if size == 1 else "B" + "I" * (size - 2) + "E"
            labels += ["O" if kind == "O" else f"{place}-{kind}" for place in places]
        X.append([label.lower() if random.random() < 0.7 else "w" for label in labels])
        y.append(labels)
    return X, y


def rewritten(labels, scheme):
    if scheme == "suffix":
        return [k if k == "O" else f"{k[2:]}_{k[0]}" for k in rewritten(labels, "iob2")]
    letters = {"iob2": "BIIB", "ioe2": "IIEE", "bilou": "BILU", "iobes": "BIES", "iob1": "BIIB"}[
        scheme
    ]
    result = [k if k == "O" else letters["BIES".index(k[0])] + k[1:] for k in labels]
    for t, label in enumerate(labels if scheme == "iob1" else ()):
        if label != "O" and (t == 0 or labels[t - 1][1:] != label[1:]):
            result[t] = "I" + label[1:]
    return result


@pytest.mark.parametrize("scheme", ["iob2", "ioe2", "bilou", "iobes", "suffix"])
def test_it_is_the_model_of_iobes_labels(scheme):
    X, y = spans_and_words()
    plain = ll.CRF("words", constraints="iobes").fit(X, y)
    given = [rewritten(labels, scheme) for labels in y]
    model = ll.CRF("words", span_scheme="iobes").fit(X, given)
    assert model.classes_ == sorted({label for labels in given for label in labels})
    assert_allclose(model.objective_, plain.objective_, 1e-9)
    assert_allclose(model.log_probability(X, given), plain.log_probability(X, y), 1e-6)
    expected = [rewritten(labels, scheme) for labels in plain.predict(X)]
    assert model.predict(X) == expected == [model.predict([x])[0] for x in X]


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("scheme", ["iob2", "iob1", "plain"])
def test_every_verb_speaks_the_users_labels(scheme, order):
    X, y = spans_and_words()
    y = [[k[2:] or k for k in row] if scheme == "plain" else rewritten(row, scheme) for row in y]
    model = ll.CRF("words", span_scheme="iobes", order=order).fit(X, y)
    x, labels = ["w", "b-x", "w", "s-y"], model.classes_
    codes = np.array(list(product(range(len(labels)), repeat=4)))
    paths = [[labels[k] for k in path] for path in codes]
    p = np.exp(model.log_probability([x] * len(paths), paths))
    marginals, chain = np.einsum("p,ptl->tl", p, np.eye(len(labels))[codes]), model.chain(x)
    assert_allclose(p.sum(), 1)
    assert_allclose([model.predict_marginals([x])[0], chain.marginals()], [marginals] * 2, 0, 1e-12)
    assert_allclose(chain.transition_counts().sum(axis=0), marginals[1:].sum(axis=0), 0, 1e-12)
    assert_allclose(np.eye(len(labels))[chain.sample(4000, 0)].mean(axis=0), marginals, 0, 0.035)
    assert [path for path, _ in model.predict_top_k([x], 4)[0]] == [
        paths[k] for k in np.argsort(-p)[:4]
    ]
    for *span, probability in model.predict_spans([x])[0]:
        assert_allclose(
            probability,
            p[[tuple(span) in schemes.spans(k, schemes.roles_of(labels)) for k in paths]].sum(),
        )
    assert model.predict([x], [[None, "O", None, None]]) == [
        paths[(p * (codes[:, 1] == labels.index("O"))).argmax()]
    ]
    assert model.score(X, y) > 0.85 and all(model.top_features(label) for label in labels)
    assert model.explain(x, position=1)


def test_ill_formed_spans_are_read_as_the_evaluation_reads_them():
    X, y = spans_and_words()
    y = [rewritten(labels, "iob2") for labels in y] + [["O", "B-X", "I-X"], ["B-Z", "I-Z"]]
    X += [["w"] * 3, ["z", "z"]]
    broken = [*y[:-2], ["O", "I-X", "I-X"], ["I-Z", "I-Z"]]
    models = [ll.CRF("words", span_scheme="iobes").fit(X, labels) for labels in (y, broken)]
    assert models[0].classes_ == models[1].classes_
    shuffled = [np.random.default_rng(0).permutation(x).tolist() for x in X]
    assert schemes.repair(predicted := models[1].predict(shuffled)) == predicted
    assert_allclose(*(model.log_probability(X[:5], y[:5]) for model in models), 1e-9)


@pytest.mark.parametrize("kind", [ll.CRF, ll.MEMM, ll.StructuredPerceptron, ll.StructuredSVM])
def test_each_tagger_takes_it_and_goes_on_with_new_types(kind):
    X, y = spans_and_words()
    y = [rewritten(labels, "iob2") for labels in y]
    model = kind("words", span_scheme="iobes").fit(X, y)
    assert ll.metrics.span_f1(y, model.predict(X)) > 0.8
    model.set_params(warm_start=True).fit(X + [["p", "q"]] * 9, y + [["B-Z", "I-Z"]] * 9)
    assert model.predict([["p", "q"]]) == [["B-Z", "I-Z"]]


def test_hidden_labels_and_sets_are_summed_over():
    X, y = spans_and_words(20)
    y = helpers.hide([rewritten(labels, "iob2") for labels in y], 0.3)
    y[0][0] = {"O", "B-X", "B-Y"}
    model = ll.CRF("words", span_scheme="iobes").fit(X, y)
    w = model.weights_
    assert_allclose(model.objective_, w @ w - model.log_probability(X, y).sum(), 1e-10)


def test_another_scheme_is_refused():
    with pytest.raises(ValueError, match="span_scheme"):
        ll.CRF("words", span_scheme="iob2").fit(*spans_and_words(2))


def test_a_first_batch_without_spans_does_not_fix_the_scheme():
    model = ll.CRF("words", span_scheme="iobes").partial_fit([["a"]], [["O"]])
    model.partial_fit([["a", "b", "c", "b"]], [["O", "B-X", "I-X", "B-X"]])
    assert model.log_probability([["a", "c"]], [["O", "I-X"]]) == -np.inf


def test_the_predicted_label_is_explained_as_its_inner_label():
    model = ll.CRF("words", span_scheme="iobes").fit([["a"], ["b", "c"]], [["B-X"], ["B-X", "I-X"]])
    assert model.explain(["a"], "B-X", position=0) == model.explain(["a"], position=0)
