"""What the command writes reads back as it was, and stays text in a spreadsheet or a terminal."""

import csv
import io
import sys

import pytest

import loglin_core as ll
from loglin_core.cli.data_files import Settings
from loglin_core.cli.network_files import StateTable
from loglin_core.formats import read_conll, read_csv

FORMULAS = ["=cmd", "+SUM(A1)", "-2+3", "@x", "\t=x", "'=x", "a;=x"]
ODD = [
    *(
        "a\rb",
        "a\nb",
        "a\r\nb",
        "a\tb",
        "\x1b[31mred",
        "\0a",
        "a\u2028b",
        "می\u200cروم",
        "a b",
        "a",
    ),
    *(" a", "a ", '"', '"a,b"', "<U+0009>", "\\t", "#", "-1", "-", "\ufeffa", *FORMULAS),
]


def has_no_controls(text):
    return not set(text) & set("\x1b\0\u2028")


@pytest.mark.parametrize("name", ["b", "=b\rc"])
def test_sampled_and_imputed_states(run, write, name):
    ll.BayesianNetwork().fit({"a": ODD, name: ODD}).save("model")
    network, text = ll.load("model"), run("sample", "model", "-n", 300, "--random-state", 0)
    drawn = network.sample(300, random_state=0).T.tolist()
    columns = StateTable(write(text), "utf-8", Settings(), network.states_).read().X
    assert columns == dict(zip(["a", name], drawn, strict=True))
    assert len(set(drawn[0])) == len(ODD)
    assert run("predict", "model", write(text)) == text
    assert has_no_controls(text)
    rows = list(csv.reader(io.StringIO(text, newline="")))
    cells = {cell for row in rows for cell in row}
    assert len(rows) == 301
    assert cells >= {"a\rb", "a\r\nb", "-1", "-", "'=cmd"}
    assert {cell for cell in cells if cell.lstrip()[:1] in "=+-@"} == {"-1", "-"}


def test_line_ends_in_cells_follow_those_of_the_file(write):
    for end in ("\n", "\r\n", "\r"):
        for text in ('x,y\n"a\nb",c\n', 'x,y\n"a\nb",c'):
            assert read_csv(write(text.replace("\n", end)), "y", "x")[0] == ["a\nb"]


def test_a_classifiers_labels(run, write):
    ll.MaxEnt(l2=0.01).fit([{"x": f"v{k}"} for k in range(len(ODD))], ODD).save("model")
    text = run("predict", "model", stdin="x\n" + "".join(f"v{k}\n" for k in range(len(ODD))))
    assert len(text.splitlines()) == len(ODD)
    assert has_no_controls(text)
    assert {"می\u200cروم", "a b", "-1", "'=cmd"} <= set(text.splitlines())
    assert not any(formula in text.splitlines() for formula in FORMULAS if formula != "'=x")
    assert read_csv(write(text), text=0, header=False)[0] == [each.strip(" ") for each in ODD]


@pytest.mark.parametrize("flags", [[], ["--format", "text"]])
def test_a_taggers_labels(run, write, flags):
    words = [f"w{k}" for k in range(len(ODD))]
    ll.CRF(ll.Templates(["word[0]"]), l2=0.01).fit([words], [ODD]).save("model")
    text = run("predict", "model", *flags, stdin=(" " if flags else "\n").join(words))
    assert has_no_controls(text)
    assert "می\u200cروم" in text
    assert read_conll(write(text)) == ([[(word,) for word in words]], [ODD])


def test_labels_that_all_hold_a_space(run, write):
    ll.CRF("words").fit([["dogs", "bark"]], [["a noun", "a verb"]]).save("model")
    assert read_conll(write(run("predict", "model", stdin="dogs\nbark\n")))[1] == [
        ["a noun", "a verb"]
    ]


def test_sampled_sentences_keep_their_lines_and_words(run, write):
    X, y = [["New York", "a\nb", "c\td"]], [["A", "B\tC", "D"]]
    ll.HMM().fit(X, y).save("hmm")
    drawn = ll.load("hmm").sample(20, 0)
    read = read_conll(write(run("sample", "hmm", "-n", 20, "--random-state", 0, "--labels")))
    assert read[1] == [list(labels) for labels in drawn[1] if len(labels)]
    ll.NGram(2, smoothing="witten-bell").fit([["a\nb", "c d"]]).save("ngram")
    lines = run("sample", "ngram", "-n", 20, "--random-state", 0).split("\n")[:-1]
    assert [len(line.split()) for line in lines] == list(map(len, ll.load("ngram").sample(20, 0)))


def test_a_query_takes_the_names_that_it_writes(run):
    ll.BayesianNetwork().fit({"age>=65": ["a\tb", "<=50K"], "x": ["می\u200cروم"] * 2}).save("model")
    assert run("query", "model", "--best", "-g", "age>=65=a<U+0009>b") == (
        "age>=65\ta<U+0009>b\nx\tمی\u200cروم\n"
    )
    assert run("query", "model", "age>=65", "--best", "-g", "age>=65=<=50K") == "age>=65\t<=50K\n"


def test_a_terminal_gets_no_escape_codes(run, monkeypatch):
    ll.NGram(1, smoothing="witten-bell").fit([["\x1b[2J"] * 9]).save("model")
    assert "\x1b" in run("sample", "model", "--random-state", 0)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert has_no_controls(run("sample", "model", "--random-state", 0))
