"""Transitions that depend on the input, against enumeration and finite differences."""

import itertools
import pickle
from functools import partial

import numpy as np
import pytest
from scipy.special import log_softmax, logsumexp

import loglin_core as ll
from tests.helpers import check_derivatives, hide
from tests.models import examples
from tests.peers import toy_data

TEMPLATES = ll.Templates(["word[0]"], ["word", "tag"], transitions=["tag[0]", "tag[-1] tag[0]"])
X, y = toy_data(40, 0)
ALLOWED = [
    pair for pair in itertools.product([None, "Z", "B-é", "A"], repeat=2) if pair != ("A", "Z")
]
LAWFUL = [k for k, labels in enumerate(y) if ("A", "Z") not in itertools.pairwise(labels)]


def randomized(model, X=X, y=y):
    model.fit(X, y)
    model.weights_ = np.random.default_rng(0).normal(size=len(model.weights_))
    return model


def enumerate_paths(model, x):
    """Return every path's log probability, from the named weights alone."""
    weights, labels = dict(zip(model.weight_names(), model.weights_, strict=True)), model.classes_
    items, scores = TEMPLATES.attributes([x])[0], {}

    def step(t, previous, label):
        names = [("attribute", name, label) for name in items[t]]
        names += [("edge", name, (previous, label)) for name in items[t]]
        names += [("transition", previous, label) if t else ("start", None, label)]
        names += [("end", None, label)] * (t == len(x) - 1)
        allowed = model.constraints is None or (previous, label) in model.constraints
        return sum(weights.get(name, 0) for name in names) if allowed else -np.inf

    for path in itertools.product(labels, repeat=len(x)):
        scores[path] = 0
        for t, (previous, label) in enumerate(itertools.pairwise([None, *path])):
            row = [step(t, previous, other) for other in labels]
            scores[path] += (log_softmax(row) if type(model) is ll.MEMM else row)[
                labels.index(label)
            ]
    log_z = logsumexp(list(scores.values()))
    return {path: score - log_z for path, score in scores.items()}


@pytest.mark.parametrize("kind", [ll.CRF, ll.MEMM])
@pytest.mark.parametrize("pairs", ["observed", "all"])
@pytest.mark.parametrize("constraints", [None, ALLOWED])
def test_inference_agrees_with_enumeration(kind, pairs, constraints):
    model = kind(TEMPLATES, pairs=pairs, constraints=constraints)
    randomized(model, [X[k] for k in LAWFUL], [y[k] for k in LAWFUL])
    for x in [x[:4] for x in toy_data(4, 1)[0]]:
        paths, chain = enumerate_paths(model, x), model.chain(x)
        ranked = sorted(paths, key=paths.get, reverse=True)
        assert model.predict([x]) == [list(ranked[0])]
        assert [tuple(labels) for labels, _ in model.predict_top_k([x], 3)[0]] == ranked[:3]
        assert model.log_probability([x], [ranked[1]])[0] == pytest.approx(paths[ranked[1]])
        expected = np.zeros((len(x), 3))
        for path, score in paths.items():
            expected[range(len(x)), [model.classes_.index(k) for k in path]] += np.exp(score)
        np.testing.assert_allclose(chain.marginals(), expected, atol=1e-12)
        np.testing.assert_allclose(model.predict_marginals([x])[0], expected, atol=1e-12)


@pytest.mark.parametrize("kind", [ll.CRF, ll.MEMM])
@pytest.mark.parametrize("pairs", ["observed", "all"])
@pytest.mark.parametrize("hidden", [0, 0.3])
def test_the_objective_agrees_with_prediction_and_finite_differences(kind, pairs, hidden):
    data = [X[k] for k in LAWFUL], hide([y[k] for k in LAWFUL], hidden)
    model = randomized(kind(TEMPLATES, pairs=pairs, constraints=ALLOWED), *data)
    objective, w = model.objective(*data), model.weights_
    expected = w @ w - model.log_probability(*data).sum()
    assert objective.value_and_gradient(w)[0] == pytest.approx(expected)
    check_derivatives(objective)


@pytest.mark.filterwarnings("ignore::loglin_core.ConvergenceWarning")
@pytest.mark.parametrize("kind", [ll.CRF, ll.MEMM])
@pytest.mark.parametrize(
    "solver", ["auto", "owlqn", "dual", "sgd", "cg", "newton-cg", "gd", "gis", "iis"]
)
def test_every_solver_reaches_one_optimum(kind, solver):
    best = kind(TEMPLATES, solver="lbfgs", tol=1e-10).fit(X, y).objective_
    found = kind(TEMPLATES, solver=solver, tol=1e-6, max_iter=3000).fit(X, y).objective_
    assert found == pytest.approx(best, 1e-3 if solver == "sgd" else 1e-4)


@pytest.mark.parametrize(
    "kind", [ll.CRF, ll.MEMM, ll.StructuredPerceptron, partial(ll.StructuredSVM, C=10)]
)
def test_they_learn_what_plain_transitions_cannot(kind):
    # A tag says how far the label moves on, which tells nothing about the label itself.
    labels = [np.cumsum([0, *("NVD".index(tag) for _, tag in x[1:])]) % 3 for x in X]
    plain = ll.Templates(["first", "tag[0]"], ["word", "tag"])
    rich = ll.Templates(["first"], ["word", "tag"], transitions=["tag[0]"])
    assert kind(plain).fit(X, labels).score(X, labels) < 0.7
    assert kind(rich).fit(X, labels).score(X, labels) > 0.95


@pytest.mark.parametrize("min_count", [1, 4])
def test_only_observed_triples_get_weights(min_count):
    triples = [
        (name, (labels[t - 1], labels[t]))
        for x, labels in zip(TEMPLATES.attributes(X), y, strict=True)
        for t in range(1, len(x))
        for name in x[t]
        if name.startswith("tag")
    ]
    crf = ll.CRF(TEMPLATES, min_count=min_count).fit(X, y)
    assert set(crf.edge_weights_) == {key for key in triples if triples.count(key) >= min_count}
    assert len(crf.transition_weights_) == 9
    assert len(ll.CRF(TEMPLATES, pairs="all").fit(X, y).edge_weights_) == (3 + 9) * 9


def test_a_b_line_scores_only_pairs_of_labels(write):
    templates = ll.Templates.from_crfpp(write("U:%x[0,0]\nB:%x[0,1]\n"))
    for pairs in ("observed", "all"):
        crf = ll.CRF(templates, pairs=pairs).fit(X, y)
        assert {name[0] for name, _ in crf.state_weights_} == {"U"}
        assert {name for name, _ in crf.edge_weights_} == {"B:N", "B:V", "B:D"}
        assert not crf.transition_weights_


@pytest.mark.parametrize("pairs", ["observed", "all"])
def test_warm_start_and_partial_fit_take_new_labels_and_attributes(pairs):
    few = [[("a", "V"), ("b", "V")]], [["Z", "B-é"]]
    warm = ll.CRF(TEMPLATES, pairs=pairs, warm_start=True, tol=1e-9).fit(*few)
    earlier = dict(warm.edge_weights_)
    with pytest.warns(ll.ConvergenceWarning):
        warm.set_params(max_iter=0).fit(X, y)
    assert {key: weight for key, weight in warm.edge_weights_.items() if weight} == pytest.approx(
        earlier
    )
    cold = ll.CRF(TEMPLATES, pairs=pairs, tol=1e-9).fit(few[0] + X, few[1] + y)
    warm.set_params(max_iter=None).fit(few[0] + X, few[1] + y)
    assert warm.objective_ == pytest.approx(cold.objective_)
    online = ll.CRF(TEMPLATES, pairs=pairs).partial_fit(*few).partial_fit(X, y).partial_fit(X, y)
    assert set(online.edge_weights_) == set(cold.edge_weights_)
    assert online.score(X, y) > 0.8


def test_saving_and_pickling(tmp_path):
    crf = ll.CRF(TEMPLATES, l1=0.5).fit(X, y)
    crf.save(tmp_path / "model")
    for other in (ll.load(tmp_path / "model"), pickle.loads(pickle.dumps(crf))):
        assert other.templates.transitions == TEMPLATES.transitions
        assert dict(other.edge_weights_) == dict(crf.edge_weights_)
        assert (other.log_probability(X, y) == crf.log_probability(X, y)).all()


def test_explain_lists_the_weights_after_the_previous_label():
    crf, x = randomized(ll.CRF(TEMPLATES, pairs="all")), [("a", "N"), ("b", "V")]
    previous = crf.predict([x])[0][0]
    rows = {name: part for name, _, _, part in crf.explain(x, "A", position=1)}
    assert rows["tag[0]=V", previous] == crf.edge_weights_["tag[0]=V", (previous, "A")]
    assert rows["tag[0]=V"] == crf.state_weights_["tag[0]=V", "A"]
    assert all(isinstance(row[0], str) for row in crf.explain(x, "A", position=0))


def test_spans_have_the_probabilities_of_enumeration():
    tags = [[{"Z": "O", "B-é": "B-X", "A": "B-Y"}[label] for label in labels] for labels in y]
    crf, x = ll.CRF(TEMPLATES).fit(X, tags), [("a", "N"), ("b", "V"), ("a", "V")]
    paths, spans = enumerate_paths(crf, x), crf.predict_spans([x])[0]
    assert spans
    for start, _, label, probability in spans:
        scores = [score for path, score in paths.items() if path[start] == f"B-{label}"]
        assert probability == pytest.approx(np.exp(scores).sum())


def test_what_cannot_be_done_is_refused(tmp_path):
    with pytest.raises(ValueError, match="depend on the input"):
        ll.CRF(TEMPLATES, boundaries=False).fit(X, y).to_crfsuite(tmp_path / "model")
    with pytest.raises(ValueError, match="vector"):
        ll.Templates(["bias"], vectors={"v": (["a"], [[1]])}, transitions=["word[0].vector(v)"])
    with pytest.raises(ValueError, match="a tree has no transitions"):
        ll.TreeCRF(templates=ll.Templates([], transitions=["word[0]"])).fit(*examples.trees())
    with pytest.raises(TypeError, match="list"):
        ll.Templates(["bias"], transitions="word[0]")


@pytest.mark.parametrize(
    "text",
    [
        "columns: word tag\nword[0]\ntransitions: tag[0]\n",
        "U:%x[0,0]\nB:%x[0,1]\n",
        '*:%m[0,1,"."]\n',
    ],
)
def test_the_command_reads_them_from_each_kind_of_template_file(run, write, text):
    data = write("a N p\nb V q\nc V p\n\nb V q\na N q\n", "data.txt")
    run("train", "crf", data, "-o", "model", "--templates", write(text))
    assert len(ll.load("model").edge_weights_) == 3
