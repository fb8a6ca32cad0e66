"""Joined and keyed labels in CoNLL-U, and writing them back."""

import json

import pytest

from loglin_core.formats import read_conllu, write_conllu

TEXT = """\
# text = Ann's out.
1-2 Ann's _ _ _ _ _ _ _ _
1 Ann Ann PROPN PM|NOM Case=Nom|Number=Sing 0 root _ SpaceAfter=No|name=B-PER
2 's be AUX VB Tense=Pres 1 cop _ name=O
2.1 is be AUX VB _ _ _ _ _

1 . . PUNCT MAD _ 0 root _ _

"""
TEXT = "".join(
    line if line[0] == "#" else line.replace(" ", "\t") for line in TEXT.splitlines(True)
)


@pytest.mark.parametrize(
    ("label", "y"),
    [
        (("upos", "feats"), [["PROPN|Case=Nom|Number=Sing", "AUX|Tense=Pres"], ["PUNCT"]]),
        ("misc:name", [["B-PER", "O"], ["O"]]),
        ("FEATS:Case", [["Nom", "_"], ["_"]]),
        (["upos", "feats:Case", "deprel"], [["PROPN|Nom|root", "AUX|_|cop"], ["PUNCT|_|root"]]),
    ],
)
def test_joined_and_keyed_labels(write, label, y):
    assert read_conllu(write(TEXT), label=label) == ([[("Ann",), ("'s",)], [(".",)]], y)


@pytest.mark.parametrize(
    "label",
    [
        *("upos", "xpos", "feats:Case", "misc:SpaceAfter", ("upos", "feats"), ("feats", "upos")),
        *(("xpos", "upos"), ("upos", "xpos", "feats"), ("feats", "misc:SpaceAfter")),
    ],
)
def test_labels_go_back_where_they_came_from(write, tmp_path, label):
    source, blank = write(TEXT), tmp_path / "blank.conllu.gz"
    write_conllu(source, blank, [["_", "_"], ["_"]], label)
    assert read_conllu(blank, label=label)[1] == [["_", "_"], ["_"]]
    write_conllu(blank, source, read_conllu(source, label=label)[1], label)
    reordered = TEXT.replace("SpaceAfter=No|name=B-PER", "name=B-PER|SpaceAfter=No")
    assert source.read_text() == (reordered if "misc" in str(label) else TEXT)


def test_a_label_cannot_break_its_field(write):
    labels = [["a\tb", "c|d\n"], ["e"]]
    write_conllu(path := write(TEXT), path, labels, "misc:name")
    assert read_conllu(path, label="misc:name")[1] == labels
    assert read_conllu(path, label="misc:SpaceAfter")[1] == [["No", "_"], ["_"]]


@pytest.mark.parametrize(
    ("labels", "label", "message"),
    [
        ([["X"], ["X"]], "upos", "line 1: this sentence has 2 words, but it has 1"),
        ([["X", "X"]], "upos", "line 7: .* no more labels"),
        ([["X", "X"], ["X"], ["X"]], "upos", "more sentences"),
        ([["X|Case=Nom", "X"], ["X"]], "upos", "name them all in `label`"),
        ([["X", "X"], ["X"]], ("feats", "misc"), "cannot be cut apart"),
    ],
)
def test_labels_that_do_not_fit_leave_the_target_whole(write, labels, label, message):
    with pytest.raises(ValueError, match=message):
        write_conllu(path := write(TEXT), path, labels, label)
    assert path.read_text() == TEXT


@pytest.mark.parametrize(
    ("text", "label", "message"),
    [
        (TEXT, "misc:Name", "has the key 'name'"),
        (TEXT, "upos:name", "key of feats or misc"),
        ("1\tNew York\tPROPN" + "\t_" * 6, "upos", "expected 10 fields"),
        ("# global.columns = ID FORM NE\n1\ta\tO\n", "upos", "CoNLL-U Plus"),
    ],
)
def test_refusals(write, text, label, message):
    with pytest.raises(ValueError, match=message):
        read_conllu(write(text), label=label)


@pytest.mark.parametrize("label", ["upos,feats", "misc:name"])
def test_the_command(run, write, label):
    text = TEXT.replace("root\t_\t_", "root\t_\tname=O")
    run("train", "crf", path := write(text, "a.conllu"), "-o", "m", "--label", label, "--l2", 0.01)
    assert json.loads(run("evaluate", "m", path, "--json"))["accuracy"] == 1
    write_conllu(path, path, [["_", "_"], ["_"]], label.split(","))
    assert run("predict", "m", path) == text
    assert "no word has a value" in run("evaluate", "m", path, status=2)
