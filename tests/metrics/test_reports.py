import pytest

from loglin_core.metrics import label_report, many_to_one, span_f1, span_report
from loglin_core.support.schemes import spans


@pytest.mark.parametrize(
    "labels",
    [
        "B-X I-X B-X O B-Y-Z",
        "I-X I-X B-X O I-Y-Z",
        "B-X E-X S-X O S-Y-Z",
        "B-X L-X U-X O U-Y-Z",
        "b-X i-X b-X o b-Y-Z",
    ],
)
def test_every_scheme_marks_the_same_spans(labels):
    assert spans(labels.split()) == [(0, 2, "X"), (2, 3, "X"), (4, 5, "Y-Z")]


def test_span_report():
    gold, predicted = [["B-X", "I-X", "B-Y"], ["B-X"]], [["B-X", "I-Y", "B-Y"], ["I-X"]]
    report = span_report(gold, predicted)
    assert report["X"] == {"precision": 0.5, "recall": 0.5, "f1": 0.5, "support": 2}
    assert report["Y"] == {"precision": 0.5, "recall": 1, "f1": 2 / 3, "support": 1}
    assert span_f1(gold, predicted) == report.micro["f1"] == 4 / 7
    assert span_f1([["O"]], [["O"]]) == 0


def test_label_report_keeps_a_label_on_its_own_line():
    report = label_report(["a\nb", "c", "c", None], ["a\nb", "a\nb", "c", "c"])
    assert report.micro["f1"] == pytest.approx(2 / 3)
    assert len(str(report).splitlines()) == 5
    assert label_report([["a"], ["c"]], [["a"], ["a"]]) == label_report(["a", "c"], ["a", "a"])


def test_many_to_one():
    assert many_to_one([["N", "V"], ["N", "V", "V"]], [[0, 1], [1, 1, 2]]) == 0.8


def test_shapes_must_match():
    with pytest.raises(ValueError, match="sequence 0 has 2 gold labels, but 1"):
        span_f1([["O", "O"]], [["O"]])
    with pytest.raises(TypeError, match="expected a list of labels"):
        span_f1(["B-X", "O"], ["B-X", "O"])
