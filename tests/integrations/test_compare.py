"""`loglin compare`, and what happens without the extras."""

import json
import subprocess
import sys

import pytest

import loglin_core as ll
from loglin_core.cli import main
from tests import helpers
from tests.models.examples import texts, trees


def conll(X, y):
    return "\n".join(
        "".join(f"{a} {b}\n" for a, b in zip(*pair, strict=True)) for pair in zip(X, y, strict=True)
    )


@pytest.fixture
def tagged(write):
    return write(conll(*helpers.sentences(30)))


@pytest.fixture
def run(capsys):
    def run(*arguments):
        status = main(["compare", *map(str, arguments), "-q"])
        return status, *capsys.readouterr()

    return run


def test_scores_are_those_of_the_models(run, write):
    X, y = helpers.sentences(40)
    y = [[f"t{label}" for label in labels] for labels in y]
    train, test = write(conll(X[:20], y[:20])), write(conll(X[20:], y[20:]), "test.txt")
    found = json.loads(run(train, "--test", test, "--json", "--l2", 0.1)[1])
    assert (found["measure"], found["sizes"], found["test_size"]) == ("accuracy", [7, 20], 20)
    for model in (ll.HMM(), ll.CRF("words", l2=0.1)):
        expected = model.fit(X[:20], y[:20]).score(X[20:], y[20:])
        assert found["scores"][type(model).__name__][-1] == expected


def test_the_held_out_share_is_seeded_and_never_trained_on(run, write):
    path = write("".join(f"w{k} B-T{k}\n\n" for k in range(20)))  # only a leak could be right
    status, table, _ = run(path, "--models", "hmm,CRF", "--held-out", 0.5, "--sizes", "10,3")
    assert status == 0
    assert table.splitlines() == [
        "span F1 on 10 held-out examples",
        "examples     HMM     CRF",
        "       3  0.0000  0.0000",
        "      10  0.0000  0.0000",
    ]
    path = write(conll(*helpers.sentences(30)))
    assert run(path) == run(path) != run(path, "--random-state", 1)


def test_each_kind_of_file_gets_its_rivals(run, write):
    table = "text,label\n" + "".join(f"{a},{b}\n" for a, b in zip(*texts(), strict=True))
    rare = "1 1:1\n" * 30 + "0 2:1\n" * 4
    for content, flags, first in [
        (table, ["--label", "label", "--text", "text", "--ngrams", 2], ["NaiveBayes", "MaxEnt"]),
        (rare, ["--sizes", 2], ["NaiveBayes", "MaxEnt"]),
        (rare.replace("2:1", "2:-1"), [], ["MaxEnt", "Perceptron"]),
        ("A\tw=a\tp=x\nB\tw=b\tp=y\n\n" * 5, [], ["MEMM", "CRF"]),
        ("".join(f"{tree}\n" for tree in trees()[1]) * 2, [], ["PCFG", "TreeCRF"]),
    ]:
        status, output, errors = run(write(content), "--json", *flags)
        assert status == 0, errors
        assert list(json.loads(output)["scores"])[:2] == first


def test_a_picture(run, tagged, tmp_path):
    pytest.importorskip("matplotlib")
    assert run(tagged, "--plot", tmp_path / "a.png")[0] == 0
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "picture format" in run(tagged, "--plot", tmp_path / "a.xyz")[2]
    assert "overwrite" in run(tagged, "--plot", tagged)[2]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--models crf,maxent", "all taggers"),
        ("--models ngram", "no model 'ngram'"),
        ("--sizes 1000", "from 1 to 24"),
        ("--sizes x", "whole numbers"),
        ("--held-out 1", "between 0 and 1"),
        ("--held-out 0.99", "at least 2 examples"),
        ("--held-out 0.5 --test b", "cannot both"),
        ("--test missing.txt", "missing.txt"),
        ("--ngrams 2", "needs --text"),
        ("--models hmm --l2 1", "--l2 does not apply to HMM"),
        ("--unlabelled", "no labels"),
        ("--format pairs", "compare reads"),
    ],
)
def test_bad_input_is_one_line(run, tagged, flags, message):
    status, output, errors = run(tagged, *flags.split())
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message in errors


def test_extras_are_imported_late_and_name_their_install_command(tagged):
    code = """
import sys, loglin_core.integrations as extras, loglin_core.cli as cli
assert not {"torch", "matplotlib"} & set(sys.modules) and not hasattr(extras, "other")
sys.modules.update(torch=None, matplotlib=None)
try:
    extras.torch
except ModuleNotFoundError as error:
    print(error)
sys.exit(cli.main(["compare", sys.argv[1], "--plot", "curves.png"]))
"""
    done = subprocess.run([sys.executable, "-c", code, tagged], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert 'pip install -e ".[torch]"' in done.stdout
    assert 'pip install -e ".[plot]"' in done.stderr
