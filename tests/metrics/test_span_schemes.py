import json

import pytest

import loglin_core as ll
from loglin_core.cli.data_files import Examples, Settings
from loglin_core.cli.tagger_files import Conll
from loglin_core.metrics import span_f1, span_report
from loglin_core.support.schemes import repair


@pytest.mark.parametrize("form", ["{1}_{0}", "{1}-{0}", "{0}_{1}", "{0}-{1}"])
def test_roles_may_be_prefixes_or_suffixes(form):
    begin, inside = (form.format(role, "PER") for role in "BI")
    gold = [[begin, inside, "O"]]
    assert span_f1(gold, [[begin, "O", "O"]]) == 0
    assert list(span_report(gold, gold)) == ["PER"]
    assert repair([[inside, inside, "O", inside]]) == [[begin, inside, "O", begin]]
    words = [["Ann", "Lee", "runs"]]
    crf = ll.CRF("words", constraints="iob2").fit(words, gold)
    assert [span[:3] for span in crf.predict_spans(words)[0]] == [(0, 2, "PER")]
    assert crf.log_probability(words, [[inside, inside, "O"]])[0] == float("-inf")


@pytest.mark.parametrize("mark", ["0", "_", "-", "OUT", "Other", "NONE", "O ", "[PAD]", ""])
@pytest.mark.parametrize("name", [["B-PER", "I-PER"], ["PER_B", "PER_I"], ["PER", "PER"]])
def test_another_outside_mark_must_be_named(name, mark):
    gold, predicted = [[*name, mark, name[0], mark]], [[name[0], mark, mark, name[0], mark]]
    with pytest.raises(ValueError, match="`outside`"):
        span_f1(gold, predicted)
    assert span_f1(gold, predicted, outside=mark) == 0.5


@pytest.mark.parametrize(
    "labels",
    [
        ["B:PER", "I:PER"],
        ["PER/B", "PER/I"],
        ["BPER", "IPER"],
        ["BEGIN-PER", "INSIDE-PER"],
        ["(PER*", "*)"],
        ["B-PER", "I"],
        ["B-PER", "PER"],
        ["B-PER", "PER-I"],
        ["E-MAIL", "PHONE"],
        [1, 2],
    ],
)
def test_labels_that_no_scheme_explains_are_refused(labels):
    gold = [[*labels, "O"]]
    with pytest.raises(ValueError, match="scheme"):
        span_f1(gold, gold)
    assert set(span_report(gold, gold, scheme="plain")) == set(labels)


def test_predicted_spans_need_explained_labels_too():
    X = [["Ann", "Lee", "runs"]]
    crf = ll.CRF("words").fit(X, [[1, 1, 0]])
    with pytest.raises(ValueError, match="not a string"):
        crf.predict_spans(X)
    assert [s[:3] for s in crf.predict_spans(X, scheme="plain", outside=0)[0]] == [(0, 2, 1)]


def test_plain_labels_are_types_beside_an_outside_mark():
    assert span_f1([["PER", "PER", "O", "LOC"]], [["PER", "O", "O", "LOC"]]) == 0.5
    fields = [["author", "author", "title"]]
    with pytest.warns(ll.InputWarning, match="no label is 'O'"):
        assert span_f1(fields, fields) == 1
    assert list(span_report(fields, fields, scheme="plain")) == ["author", "title"]


@pytest.mark.parametrize("labels", ["B I L U O", "B M E S O", "b m e s o"])
def test_roles_need_no_type(labels):
    assert span_report([labels.split()], [labels.split()])[""]["support"] == 2


def test_the_command_scores_spans_only_in_a_known_scheme(run, write):
    text = "Ann PER_B\nLee PER_I\nruns O\n"
    run("train", "crf", write(text), "-o", "model")
    gold = write(text.replace("PER_I", "PER_B"))
    assert json.loads(run("evaluate", "model", gold, "--json"))["span_f1"] == 0
    model = ll.load("model")
    X, y = [["Ann", "Lee", "runs"]], [["PER_B", "PER_I", "-"]]
    with pytest.warns(ll.InputWarning, match="spans are not scored, since the label '-'"):
        assert "span_f1" not in Conll(gold, "utf-8", Settings()).scores(model, Examples(X, y, []))
