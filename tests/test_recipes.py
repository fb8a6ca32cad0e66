"""The manual's recipes, run as they are printed, and what they rely on."""

import doctest
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import loglin_core as ll
from loglin_core.cli import main

ROOT = Path(__file__).parents[1]
RECIPES = (ROOT / "docs" / "recipes.md").read_text(encoding="utf-8")
# The files that only the commands read, and the training files that stand in for them.
COPIES = {
    "export.jsonl": ["held-out.jsonl", "new.jsonl"],
    "train.txt": ["test.txt"],
    "train.conllu": ["test.conllu"],
    "orders.csv": ["held-out.csv", "new.csv"],
    "clean.txt": ["held-out.txt"],
}


def block(heading, language):
    """Return the first block of code in a language under a heading."""
    return re.search(rf"(?s)# {re.escape(heading)}\n.*?```{language}\n(.*?)```", RECIPES)[1]


@pytest.fixture(scope="module")
def python_results(tmp_path_factory):
    """Run the Python examples, and return the folder of the files that they wrote."""
    for name in "pandas", "matplotlib":
        pytest.importorskip(name)
    folder = tmp_path_factory.mktemp("recipes")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        examples = doctest.DocTestParser().get_examples(RECIPES.replace("```", "\n"))
        exec("".join(example.source for example in examples), {})
    for source, names in COPIES.items():
        for name in names:
            shutil.copy(folder / source, folder / name)
    return folder


@pytest.fixture
def execute(python_results, tmp_path, monkeypatch):
    """Run a program among copies of those files, and return its output."""
    monkeypatch.chdir(shutil.copytree(python_results, tmp_path / "work"))
    monkeypatch.setenv("PYTHONPATH", str(Path(ll.__file__).parents[1]), prepend=os.pathsep)

    def execute(*arguments):
        done = subprocess.run(arguments, capture_output=True, encoding="utf-8", timeout=300)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return execute


@pytest.fixture
def commands(execute, tmp_path, monkeypatch):
    """Run the commands under a heading in a shell, and return their output."""
    if os.name != "posix" or not shutil.which("bash"):
        pytest.skip("the commands are written for a POSIX shell")
    command = tmp_path / "loglin"  # so that it runs the package under test
    command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m loglin_core "$@"\n')
    command.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return lambda heading: execute("bash", "-eo", "pipefail", "-c", block(heading, "sh"))


def test_the_entity_service(commands):
    record = json.loads(commands("An entity service").splitlines()[-1])
    assert [(s["text"], s["label"]) for s in record["spans"]] == [("Eve", "PER"), ("Lima", "LOC")]
    assert len(Path("found.jsonl").read_text().splitlines()) == 20


def test_the_entity_tagger(commands):
    assert re.search(r"Juan\sB-PER", commands("An entity tagger"))


def test_the_morphological_tagger(commands):
    from_python = Path("tagged.conllu").read_text()
    commands("A morphological tagger")
    assert Path("tagged.conllu").read_text() == from_python


def test_the_classifier(commands):
    assert "yes\nno\nyes\nno\n" in commands("A classifier from a spreadsheet")


def test_the_filter_of_plain_text(commands):
    assert float(commands("Filtering a corpus by perplexity")) > 1
    assert Path("kept.txt").read_text() == "the dog barks\nbarks dog the\n"


def test_the_filter_of_parquet_keeps_the_same_rows_both_ways(commands, execute):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    Path("crawl").mkdir()
    for k in range(4):
        rows = {"id": [k, k + 4], "text": ["the dog barks", "xq zzv qqq"]}
        pq.write_table(pa.table(rows), f"crawl/{k}.parquet")

    commands("Parquet in four processes")
    kept = pq.read_table("kept")
    assert kept.column_names == ["id", "text", "perplexity"]
    assert sorted(kept["id"].to_pylist()) == [0, 1, 2, 3]

    shutil.rmtree("kept")
    Path("filter.py").write_text(block("Parquet in four processes", "python"))
    execute(sys.executable, "filter.py")
    assert sorted(pq.read_table("kept")["id"].to_pylist()) == [0, 1, 2, 3]


def test_the_regimes(commands):
    assert "sd of log return of close" in commands("Regimes in a price series")
    _, from_python = ll.formats.read_csv("returns.csv", label="regime")
    rows, from_the_command = ll.formats.read_csv("regimes.csv", label="predicted")
    assert from_the_command == from_python and rows[0]["date"] == "2020-01-01"


def test_the_choice_model_prints_the_table_of_the_manual(commands):
    table = re.search(r"(?s)>>> table\n(.*?)>>>", RECIPES)[1].replace("<BLANKLINE>", "")
    printed = commands("A choice model's table")
    assert table in printed


def test_the_bayesian_network(commands):
    printed = float(
        re.search(r"(?m)^rain\tyes\t(.*)", commands("A Bayesian network from a CSV"))[1]
    )
    assert f"yes: {printed:.4f}" in RECIPES
    parents = ll.BayesianNetwork.from_bif("garden.bif").parents_
    assert parents == {"rain": [], "hose": [], "wet": ["rain", "hose"]}


def test_unknown_shares():
    lm = ll.NGram(2, "witten-bell", min_count=2).fit([["a", "b", "rare"], ["a", "b"]])
    lines = ["a x", "", "<s> a rare b <unk> </s>", "a <s> </s> b", "<s>", "x", "</s> <s>"]
    assert lm.unknown_shares(ll.formats.Lines(lines)).tolist() == [0.5, 0, 0.5, 0.5, 0, 1, 1]
    assert lm.unknown_shares([[], []]).tolist() == [0, 0]
    assert lm.unknown_shares([]).shape == (0,)
    letters = ll.NGram(2, "witten-bell", unit="characters").fit(["ab"])
    assert letters.unknown_shares(["abba", "abé?"]).tolist() == [0, 0.5]


def test_score_adds_the_share_of_unknown_words(run):
    ll.NGram(2, "witten-bell").fit([["a", "b"]]).save("lm.loglin")
    plain = run("score", "lm.loglin", stdin="a b\n\na x\n").split()
    both = run("score", "lm.loglin", "--unknown", stdin="a b\n\na x\n")
    assert both == "{}\t0.0000\n{}\t0.0000\n{}\t0.5000\n".format(*plain)
    ll.HMM().fit([["a"]], [["A"]]).save("hmm.loglin")
    assert "n-gram" in run("score", "hmm.loglin", "--unknown", status=2)


def test_free_text_is_not_silently_a_category(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"New York City;it came on day {k}x;{'ab'[k % 2]}\n" for k in range(8))
    Path("rows.csv").write_text("shop;note;label\n" + rows)
    for flags, warns in ([], True), (["--text", "note"], False):
        assert not main(["train", "maxent", "rows.csv", "-o", "m", "--label", "label", *flags])
        printed = capsys.readouterr().err
        assert ("--text 'note'" in printed) == warns
        assert "shop" not in printed
    with pytest.raises(TypeError, match=r"read_csv\(text="):
        ll.MaxEnt(features=ll.TextFeatures()).fit(*ll.formats.read_csv("rows.csv", "label"))
