import pytest

import loglin_core as ll
from loglin_core.formats import read_crfsuite, read_libsvm

ONE, OTHER = "N\tw=a\tp=1\n", "\nV\tw=b\tp=1\n"


@pytest.mark.parametrize(
    "declared", ["@weight:2\n" + ONE, ONE + "@weight: 2\n", "@weight:2\t" + ONE]
)
def test_a_declaration_weights_its_sequence(write, declared):
    path = write(declared + OTHER)
    X, y, weights = read_crfsuite(path, return_weights=True)
    assert (y, weights.tolist()) == ([["N"], ["V"]], [2, 1])
    with pytest.warns(ll.InputWarning, match="return_weights=True"):
        assert read_crfsuite(path) == (X, y)


def test_a_labels_number_is_dropped(write):
    labels = {
        "N:1": "N",
        "N:0.5": "N",
        r"a\:1": "a:1",
        ":": ":",
        "nmod:poss": "nmod:poss",
        "@": "@",
    }
    _, y = read_crfsuite(write("".join(f"{label}\tw=a\n" for label in labels)))
    assert y == [list(labels.values())]


@pytest.mark.parametrize("line", ["@weight", "@weight:two", "@weight:-1", "@group:1"])
def test_other_declarations_are_refused(write, line):
    with pytest.raises(ValueError, match="line 1: expected a declaration"):
        read_crfsuite(write(f"{line}\n{ONE}"))


def test_a_title_does_not_become_a_label_in_silence(write):
    with pytest.warns(ll.InputWarning, match="line 1: 'My data' is read as a label"):
        read_crfsuite(write(f"My data\t\n\n{ONE}"))
    assert read_crfsuite(write(f"N\n{ONE}"))[1] == [["N", "N"]]


def test_svmlights_fields_may_come_in_any_order(write):
    path = write("1 cost:2 1:1 qid:3\n-1 sid:1 2:1\n")
    X, y, weights = read_libsvm(path, return_weights=True)
    assert (X.toarray().tolist(), y.tolist(), list(weights)) == ([[1, 0], [0, 1]], [1, -1], [2, 1])
    with pytest.warns(ll.InputWarning, match="return_weights=True"):
        read_libsvm(path)


@pytest.mark.parametrize("line", ["1,0 2:1", "1, 0 2:1", "3 1 0 2:1", "1,0"])
def test_several_labels_are_named(write, line):
    with pytest.raises(ValueError, match=r"line 2: .* multi-label"):
        read_libsvm(write(f"1 1:1\n{line}\n"))


def test_a_file_may_say_that_it_counts_from_zero(write):
    X, _ = read_libsvm(write("# Column indices are zero-based\n#\n1 1:5\n"))
    assert X.toarray().tolist() == [[0, 5]]


@pytest.mark.parametrize(
    ("model", "weighted", "repeated"),
    [
        ("crf", f"@weight:2\n{ONE}{OTHER}", f"{ONE}\n{ONE}{OTHER}"),
        ("maxent", "1 cost:2 1:1\n0 2:1\n", "1 1:1\n1 1:1\n0 2:1\n"),
    ],
)
def test_the_command_trains_with_the_weights(run, write, model, weighted, repeated):
    objectives = []
    for text in (weighted, repeated):
        run("train", model, write(text), "-o", "model")
        objectives.append(ll.load("model").objective_)
    assert objectives[0] == pytest.approx(objectives[1], 1e-4)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("N:1\tw=a\nV:1\tw=b\n", ["N", "V"]),
        ("N\tw=a\nV\tw=b\nN\tw=c\nV\tw=d\n", ["N", "V"]),
        ("we\tCase=Nom\nus\tCase=Acc\n", ["Case=Acc", "Case=Nom"]),
    ],
)
def test_the_command_finds_the_labels_with_one_attribute_a_line(run, write, text, labels):
    run("train", "crf", write(text), "-o", "model")
    assert ll.load("model").classes_ == labels
