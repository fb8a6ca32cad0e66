"""Canonically equivalent strings are one word, for every model that reads words."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import loglin_core as ll
from loglin_core.cli import main
from loglin_core.features.text import TextEncoder

WORDS = [["résumé", "écrit"], ["le", "café", "ferme"], ["한국", "écrit"]] * 3
TAGS = [["N", "V"], ["D", "N", "V"], ["P", "V"]] * 3
CLASSES = ["a", "b", "c"] * 3


def nfd(value):
    if isinstance(value, str):
        return unicodedata.normalize("NFD", value)
    if isinstance(value, dict):
        return {nfd(key): nfd(item) for key, item in value.items()}
    if isinstance(value, pd.DataFrame):
        return pd.DataFrame(nfd(value.to_dict("list")))
    return type(value)(map(nfd, value)) if isinstance(value, list | tuple) else value


def scores(model, X):
    if hasattr(model, "chain"):
        return np.vstack([model.chain(x).marginals() for x in X])
    return np.hstack(list(model.decision_function(X)))


DICTS = [[{"mot": word, "accentué": {word: 1.0}} for word in x] for x in WORDS]
LISTS = [[[f"w={word}", "bias"] for word in x] for x in WORDS]
TEXTS = [" ".join(x) for x in WORDS]
FRAME = pd.DataFrame({"catégorie": [x[0] for x in WORDS], "résumé": [t + " x y" for t in TEXTS]})
EXAMPLES = {
    "templates": (lambda **k: ll.CRF("words", **k), WORDS, TAGS),
    "dicts": (ll.MEMM, DICTS, TAGS),
    "lists": (ll.StructuredPerceptron, LISTS, TAGS),
    "svm": (lambda **k: ll.StructuredSVM("words", **k), WORDS, TAGS),
    "hmm": (ll.HMM, WORDS, TAGS),
    "hmm on tuples": (ll.HMM, [[(word, "é") for word in x] for x in WORDS], TAGS),
    "feature hmm": (ll.FeatureHMM, WORDS, TAGS),
    "attributes": (ll.MaxEnt, WORDS, CLASSES),
    "bernoulli": (lambda **k: ll.NaiveBayes(kind="bernoulli", **k), WORDS, CLASSES),
    "records": (ll.Perceptron, [x[0] for x in DICTS], CLASSES),
    "texts": (lambda **k: ll.LinearSVM(features=ll.TextFeatures(), **k), TEXTS, CLASSES),
    "frame": (lambda **k: ll.LogisticRegression(features=ll.TextFeatures(), **k), FRAME, CLASSES),
    "ranker": (ll.Ranker, DICTS, [0, 1, 0] * 3),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_either_form_has_the_same_scores(name, tmp_path):
    make, X, y = EXAMPLES[name]
    expected = scores(model := make().fit(X, y), X)
    assert_array_equal(scores(model, nfd(X)), expected)
    make().fit(nfd(X), y).save(tmp_path / "model")
    assert_array_equal(scores(ll.load(tmp_path / "model"), X), expected)


@pytest.mark.filterwarnings("ignore::loglin_core.InputWarning")
@pytest.mark.parametrize("name", sorted(EXAMPLES.keys() - {"frame"}))
def test_none_keeps_the_forms_apart(name):
    make, X, y = EXAMPLES[name]
    model = make(normalize=None).fit(X, y)
    assert not np.allclose(scores(model, nfd(X)), scores(model, X))
    with pytest.raises(ValueError, match="normalize must be 'NFC' or None"):
        make(normalize="nfkc").fit(X, y)


def test_a_large_batch_of_both_forms():
    model = ll.CRF("words").fit(WORDS, TAGS)
    found = model.predict_marginals((WORDS + nfd(WORDS)) * 60)
    assert_array_equal(np.vstack(found[9:18]), np.vstack(found[:9]))


def test_more_training_in_the_other_form_adds_no_attributes():
    model = ll.CRF().fit(DICTS, TAGS)
    names = model.weight_names()
    assert model.partial_fit(nfd(DICTS), TAGS).weight_names() == names


def test_a_category_in_two_forms_is_one():
    cells, y = ["café", nfd("café"), "thé"], [0, 0, 1]
    for X in (pd.DataFrame({"drink": cells}), [{"drink": cell} for cell in cells]):
        names = {name for _, name, _ in ll.MaxEnt().fit(X, y).weight_names()}
        assert names == {"drink:café", "drink:thé", None}


def test_lexicons_and_vectors_match_either_form():
    for listed, token in [("café", nfd("café")), (nfd("café"), "café")]:
        templates = ll.Templates(
            ["word[0].in(places)", "word[0].vector(v)"],
            lexicons={"places": [listed]},
            vectors={"v": (["thé", listed], [[1.0], [2.0]])},
        )
        assert sorted(templates.attributes([[token]])[0][0].values()) == [1.0, 2.0]
        assert templates.attributes([[token]], normalize=None) == [[{}]]


def test_labels_come_back_as_written_and_match_either_form():
    y = [["é" if tag == "V" else tag for tag in tags] for tags in TAGS]
    model = ll.CRF("words").fit(WORDS, nfd(y))
    assert model.predict(WORDS) == nfd(y) and model.score(WORDS, y) == 1
    assert model.partial_fit(WORDS, y).classes_ == nfd(["D", "N", "P", "é"])


def test_log_linear_equivalents_and_given_tables_keep_the_setting():
    for form in ("NFC", None):
        hmm = ll.HMM(normalize=form).fit(WORDS, TAGS)
        bayes = ll.NaiveBayes(normalize=form).fit(WORDS, CLASSES)
        models = hmm.to_loglinear(), hmm.to_loglinear(joint=True), bayes.to_loglinear()
        assert [model.normalize for model in models] == [form] * 3
    hmm = ll.HMM.from_tables([1], [[1]], [[0.2, 0.8]], symbols=[nfd("é"), "a"])
    assert np.exp(hmm.log_probability([["é"], [nfd("é")]])) == pytest.approx([0.2, 0.2])
    hmm = ll.HMM.from_tables([1], [[1]], [[0.2, 0.8]], symbols=[nfd("é"), "é"])
    assert np.exp(hmm.log_probability([["é"], [nfd("é")]])) == pytest.approx([0.8, 0.2])
    model = ll.MaxEnt.from_weights({(nfd("é"), "yes"): 1.0, ("a", "no"): 1.0})
    assert model.predict([["é"], [nfd("é")]]).tolist() == ["yes", "yes"]


def test_a_record_without_the_parameter_and_a_crfsuite_file_do_not_normalise(tmp_path):
    model = ll.CRF(boundaries=False).fit(LISTS, TAGS)
    record = model.to_record()
    del record["parameters"]["normalize"]
    assert ll.CRF.from_record(record).normalize is None
    model.to_crfsuite(tmp_path / "model")
    assert ll.CRF.from_crfsuite(tmp_path / "model").normalize is None


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        (nfd("résumé"), ["résumé"]),
        ("फ़िल्म की", ["की", "फ़िल्म"]),
        ("می\u200cخواهم", ["می\u200cخواهم"]),
        ("\u200dab\u200d \u0301cd\u200c", ["ab", "cd"]),
        ("ok\u2764\ufe0f 1\ufe0f\u20e3", ["ok"]),
    ],
)
def test_marks_and_inner_joiners_belong_to_the_word(text, terms):
    found = ll.TextFeatures().fit([text]).get_feature_names_out().tolist()
    assert found == [unicodedata.normalize("NFC", term) for term in terms]


def test_a_version_1_text_encoder_still_ends_words_at_marks():
    features = ll.TextFeatures().fit(["re sume résumé"])
    record = features._encoder.to_record()
    del record["normalize"], record["marks"]
    features._encoder = TextEncoder.from_record(record)
    terms = features.get_feature_names_out()[features.transform([nfd("résumé")]).indices]
    assert terms.tolist() == ["re", "sume"]


def test_the_command_can_turn_it_off(tmp_path):
    (tmp_path / "train.conll").write_text("the D\ndog N\n\ncats N\nsleep V\n")
    arguments = ["train", "hmm", f"{tmp_path}/train.conll", "-o", f"{tmp_path}/model"]
    for flags, form in [([], "NFC"), (["--normalize", "none"], None)]:
        assert main(arguments + flags) == 0
        assert ll.load(tmp_path / "model").normalize == form


@pytest.mark.parametrize("word", ["\xe9", "e\u0301"])
def test_a_typed_grammar_takes_either_form(word):
    model = ll.PCFG.from_string(f"S -> '{word}' S [0.4] | 'b' [0.6]")
    found = model.log_probability([["\xe9", "b"], ["e\u0301", "b"]])
    assert np.exp(found) == pytest.approx([0.24, 0.24])
    for x in (["\xe9", "b"], ["e\u0301", "b"]):
        assert ll.Chart(model.to_string(), x).log_partition() == pytest.approx(found[0])


def test_a_typed_grammar_may_tell_the_forms_apart():
    model = ll.PCFG.from_string("S -> '\xe9' [0.4] | 'e\u0301' [0.6]")
    assert np.exp(model.log_probability([["\xe9"], ["e\u0301"]])) == pytest.approx([0.4, 0.6])
