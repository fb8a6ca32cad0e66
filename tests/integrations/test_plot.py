"""Pictures hold the model's numbers, and users' text as it is."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import loglin_core as ll
from tests.models.examples import ALL, bits, trees, words

Figure = pytest.importorskip("matplotlib.figure").Figure
plot = pytest.importorskip("loglin_core.integrations.plot")

TAGGERS = {
    "crf-second-order",
    "crf-spans",
    "crf",
    "crf-edges",
    "crf-l1",
    "memm",
    "hmm",
    "feature-hmm",
}
SERIES = {"gaussian-hmm", "poisson-hmm"}
MARGINS = {"structured-perceptron", "structured-svm"}
CHOICES = {"maxent", "logistic-regression", "perceptron", "linear-svm", "naive-bayes", "ranker"}
GRAMMARS = {"pcfg", "pcfg-splits", "tree-crf"}
UNITS = {"boltzmann-machine", "rbm", "hopfield", "sigmoid-belief-net"}
NETWORKS = {"bayesian-network", "bayesian-search", "markov-network"}
SUITED = {
    "top_features": TAGGERS | MARGINS | CHOICES | GRAMMARS | {"joint-maxent"},
    "transitions": TAGGERS | MARGINS | SERIES,
    "marginals": TAGGERS | GRAMMARS | SERIES,
    "series": SERIES,
    "alignment": {"aligner-ibm3", "aligner-gibbs"},
    "couplings": UNITS | NETWORKS,
    "network": NETWORKS,
}


def blank():
    return Figure().subplots()


def cells(ax):
    return ax.images[0].get_array().data


def texts(labels):
    return [each.get_text() for each in labels]


@pytest.mark.parametrize("name", ALL)
def test_each_model_is_drawn_or_refused(name):
    model, X, *y = ALL[name]()
    model.fit(X, *y)
    first = [part[0] for part in (X, *y) if isinstance(part, list)]
    given = {"marginals": [*first, None][:1], "alignment": [*first, None, None][:2]}
    given["series"] = given["marginals"]
    for picture, suited in SUITED.items():
        draw, ax = getattr(plot, picture), blank()
        if name in suited:
            assert draw(model, *given.get(picture, ()), ax=ax) is ax
            assert ax.has_data()
        else:
            with pytest.raises(TypeError, match=f"{picture} draws .* found {type(model).__name__}"):
                draw(model, *given.get(picture, ()), ax=ax)
    if model.history_:
        drawn = [line.get_ydata() for line in plot.convergence(model, blank()).lines]
        assert_equal(np.concatenate(drawn), [each["objective"] for each in model.history_])
    else:
        with pytest.raises(ValueError, match="took no iterations"):
            plot.convergence(model, blank())


def test_a_taggers_numbers():
    X, y = words()
    crf = ll.CRF("words").fit(X, y, validation=(X, y))
    labels = crf.classes_[::-1]
    ax = plot.transitions(crf, blank(), labels=labels)
    assert_equal(
        cells(ax)[1:, :-1], [[crf.transition_weights_[a, b] for b in labels] for a in labels]
    )
    assert texts(ax.get_yticklabels()) == ["(start)", *labels]
    ax = plot.marginals(crf, X[0], blank(), labels=crf.classes_)
    assert_allclose(cells(ax), crf.predict_marginals(X)[0].T)
    assert [crf.classes_[int(k)] for _, k in ax.collections[0].get_offsets()] == crf.predict(X)[0]
    ax = plot.top_features(crf, labels[0], 4, blank())
    bars = zip(texts(ax.get_yticklabels()), (bar.get_width() for bar in ax.patches), strict=True)
    assert list(bars) == crf.top_features(labels[0], 4)
    ax = plot.convergence(crf, blank(), measure="validation", label="run")
    assert_equal(ax.lines[0].get_ydata(), [each["validation"] for each in crf.history_])


def test_counted_models_show_probabilities():
    hmm = ll.HMM.from_tables([0.9, 0.1], [[0.7, 0.3], [0, 1]], [[0.2, 0.8], [0.5, 0.5]])
    assert_allclose(cells(plot.transitions(hmm, blank())), [[0.9, 0.1], [0.7, 0.3], [0, 1]])
    bars = plot.top_features(hmm, 0, 2, blank()).patches
    assert_allclose([bar.get_width() for bar in bars], [0.8, 0.2])
    pcfg = ll.PCFG.from_string("S -> S S [0.3] | 'a' [0.7]")
    assert [bar.get_width() for bar in plot.top_features(pcfg, ax=blank()).patches] == [0.7, 0.3]
    names = texts(plot.top_features(ll.PCFG().fit(*trees()), "NP", ax=blank()).get_yticklabels())
    assert {name.split("^")[0] for name in names} == {"NP"}
    spans = cells(plot.marginals(pcfg, ["a"] * 3, blank()))
    assert_allclose(spans[[0, 1, 0], [1, 2, 2]], [0.5, 0.5, 1])


def test_a_layers_transitions():
    layer = pytest.importorskip("loglin_core.integrations.torch").CRFLayer(2, constraints=[(0, 1)])
    ruled_out = np.isinf(cells(plot.transitions(layer, blank())))
    assert_equal(ruled_out[1:, :2], [[True, False], [True, True]])


def test_an_alignment():
    source, target = words()
    model = ll.Aligner("ibm1").fit(source, target)
    ax = plot.alignment(model, source[0], target[1], blank(), symmetrize="reverse")
    assert_equal(cells(ax), model.predict_proba(source[:1], target[1:2], "reverse")[0])
    dots = ax.collections[0].get_offsets().tolist()
    assert [(i, j) for j, i in dots] == model.predict(source[:1], target[1:2], "reverse")[0]
    with pytest.raises(ValueError, match="lies outside"):
        plot.alignment(model, source[0], target[0], gold=[(99, 0)])


def test_couplings_are_log_odds_ratios():
    J = np.array([[0, 1, -2], [1, 0, 0], [-2, 0, 0]])
    assert_equal(cells(plot.couplings(ll.MarkovNetwork.from_ising([1, 2, 3], J), blank())), 4 * J)
    apart = np.add.outer([0, 5, -np.inf], [1, 2])  # which ties nothing
    factors = [(("a", "b"), apart), (("b", "c"), [[1, 0], [0, 1]]), (("c", "b"), [[0, 5], [0, 0]])]
    ax = plot.couplings(ll.MarkovNetwork(factors=factors), blank())
    assert_equal(cells(ax), [[0, 0, 0], [0, 0, 3], [0, 3, 0]])
    rbm = ll.RBM(2).fit(bits())
    assert_equal(cells(plot.couplings(rbm, blank(), variables=[3, 0])), rbm.couplings_[:2, [5, 2]])


def test_text_stays_text():
    odd = [r"$\nonsense{$", "_x", "$5 or $6"]
    crf = ll.CRF("words").fit([odd], [odd])
    curves = plot.learning_curves(
        [9, 1], dict.fromkeys(odd, ((1, 3), (0, 1))), blank(), measure=odd[0]
    )
    assert texts(curves.get_legend().get_texts()) == odd
    assert_equal(curves.lines[0].get_xydata(), [[1, 0.5], [9, 2]])
    runs = blank()
    for name in odd:
        plot.convergence(crf, runs, label=name)
    assert sorted(texts(runs.get_legend().get_texts())) == sorted(odd)
    sentence = plot.marginals(crf, odd, blank())
    assert texts(sentence.get_xticklabels()) == odd
    for ax in (curves, runs, sentence, plot.top_features(crf, odd[0], ax=blank())):
        ax.figure.draw_without_rendering()  # which raises if the first is read as mathematics


def test_names_never_overlap_in_a_long_sentence():
    X, y = words()
    ax = plot.marginals(ll.HMM().fit(X, y), X[0] * 100, blank())
    ax.figure.draw_without_rendering()
    centres = [each.get_window_extent().x0 for each in ax.get_xticklabels()]
    assert np.diff(centres).min() * 72 / ax.figure.dpi >= 5
    assert "named" in ax.get_xlabel()


def test_bad_input():
    crf = ll.CRF("words").fit(*words())
    for call, message in [
        (lambda: plot.convergence(ll.CRF()), "call fit first"),
        (lambda: plot.convergence(crf, measure="validation"), "fit with validation"),
        (lambda: plot.marginals(crf, "a b"), "a list of tokens"),
        (lambda: plot.marginals(crf, []), "empty"),
        (lambda: plot.marginals(crf, ["a"], words=["a", "b"]), "words has 2"),
        (lambda: plot.transitions(crf, labels=["?"]), "not one of the labels"),
        (lambda: plot.transitions(crf, Figure()), "one matplotlib Axes"),
        (lambda: plot.top_features(ll.PCFG().fit(*trees()), "?"), "there is no label"),
        (lambda: plot.learning_curves([1, 2], {"a": [1]}), "for 2 sizes"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
