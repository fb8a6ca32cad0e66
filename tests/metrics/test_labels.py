import json

import numpy as np
import pytest

import loglin_core as ll
from loglin_core.metrics import label_report, span_f1


@pytest.mark.parametrize(
    ("gold", "predicted"),
    [
        (["0", "1"], [0, 1]),
        ([[0, 1]], [["0", "1"]]),
        (np.array(["a", "b"]), np.array([0, 1])),
        (["a", "b"], [b"a", b"b"]),
        ([0, "1"], [0, 1]),
        ([frozenset("a"), frozenset("ab")], ["a", "b"]),
    ],
)
def test_labels_of_different_types_are_refused(gold, predicted):
    with pytest.raises(ValueError, match="convert one side"):
        label_report(gold, predicted)


def test_probabilities_are_not_labels():
    with pytest.raises(ValueError, match="not probabilities"):
        label_report([0, 1], [0.2, 1.0])


def test_equal_numbers_are_one_label_and_nan_is_hidden():
    report = label_report([1.0, 0.0, np.nan, np.nan], [True, False, True, True])
    assert (report.micro["f1"], len(report)) == (1, 2)
    assert label_report(["a", "b"], ["c", "c"]).micro["f1"] == 0
    with pytest.raises(ValueError, match="no label to score"):
        label_report([None], ["a"])


@pytest.mark.parametrize(
    ("library", "column"), [("pandas", "Series"), ("polars", "Series"), ("pyarrow", "array")]
)
def test_columns_of_any_library_are_their_values(library, column):
    make = getattr(pytest.importorskip(library), column)
    assert label_report(make(["a", "b", None]), ["a", "a", "a"]).micro["f1"] == 0.5
    sequences = [["B-X", "I-X"], ["O"]]
    assert span_f1(make(sequences), sequences) == 1
    assert label_report(list(map(make, sequences)), sequences).micro["support"] == 3


def test_the_command_reads_a_taggers_numbers_as_its_labels(run, write):
    ll.CRF("words").fit([["a", "b"]], [[0, 1]]).save("model")
    assert json.loads(run("evaluate", "model", write("a 1\nb 0\n"), "--json"))["accuracy"] == 0


def test_the_command_refuses_a_column_that_holds_none_of_the_labels(run, write):
    run("train", "crf", write("a DT B-NP\nb NN I-NP\n"), "-o", "model")
    swapped = write("a B-NP DT\nb I-NP NN\n")
    assert "no label is one of the model's" in run("evaluate", "model", swapped, status=2)


def test_a_query_without_a_relevant_row_is_no_success(run, write):
    run("train", "ranker", write("1 qid:1 1:1\n0 qid:1 2:1\n"), "-o", "model")
    gold = write("0 qid:1 1:1\n1 qid:1 2:1\n0 qid:2 1:1\n0 qid:2 2:1\n")
    assert json.loads(run("evaluate", "model", gold, "--json"))["accuracy"] == 0


def test_labels_that_differ_only_in_their_unicode_form_are_one():
    assert label_report(["\xe9"], ["e\u0301"]).micro["f1"] == 1
    assert span_f1([["B-\xe9", "I-\xe9"]], [["B-e\u0301", "I-e\u0301"]]) == 1


def test_a_perplexity_comes_with_the_share_of_unknown_words(run, write):
    ll.NGram(2, "witten-bell").fit([["a", "b"]]).save("model")
    assert (
        json.loads(run("evaluate", "model", write("a b\nc a\n"), "--json"))["unknown_share"] == 0.25
    )
