"""The command's probabilities, calibration, compression and answers on a live pipe."""

import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from loglin_core.cli import main

DIGITS = 1e-5  # the command writes six


def table_of(output):
    return pd.read_csv(io.StringIO(output))


@pytest.fixture
def rows(run):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(300, 2)).round(3), columns=["a", "b"])
    rows["kind"] = np.where(rows.a + random.normal(size=300) > 0, "up", "down")
    rows[:200].to_csv("train.csv", index=False)
    rows[200:].to_csv("held.csv", index=False)
    return rows


@pytest.fixture
def extractor(run):
    texts = ["Ann flew to Rome.", "Bob drove to Oslo!"] * 5
    spans = [[(0, 3, "PER"), (12, 16, "LOC")], [(0, 3, "PER"), (13, 17, "LOC")]] * 5
    (model := ll.SpanExtractor().fit(texts, spans)).save("m")
    return model


def test_a_classifiers_probabilities(run, rows):
    run("train", "maxent", "train.csv", "-o", "m", "--label", "kind")
    found, X = table_of(run("predict", "m", "held.csv", "--probabilities")), rows[200:][["a", "b"]]
    assert list(found) == ["a", "b", "kind", "predicted", "p(down)", "p(up)"]
    assert found.predicted.tolist() == run("predict", "m", "held.csv").split()
    assert_allclose(found.iloc[:, 4:], ll.load("m").predict_proba(X.to_dict("records")), DIGITS)


def test_probabilities_of_several_labels_a_row(run):
    Path("a.csv").write_text("text,tags\n" + 'red ball,"=hue,toy"\nball,toy\nsky,\n' * 9)
    run("train", "maxent", "a.csv", "-o", "m", "--label", "tags", "--text", "text", "--multilabel")
    output = run("predict", "m", "--format", "text", "--probabilities", stdin="red ball\nsky\n")
    assert table_of(output).predicted.fillna("").tolist() == ["'=hue,toy", ""]
    assert_allclose(
        table_of(output).iloc[:, 1:], ll.load("m").predict_proba(["red ball", "sky"]), DIGITS
    )


@pytest.mark.parametrize("name", ["a.csv", "a.svm"])
def test_a_rankers_probabilities(run, name):
    costs = np.random.default_rng(0).integers(1, 9, 60)
    lines = [(int(k % 3 == k // 3 % 2), k // 3, cost) for k, cost in enumerate(costs)]
    Path("a.csv").write_text("y,case,cost\n" + "".join("{},{},{}\n".format(*k) for k in lines))
    Path("a.svm").write_text("".join("{} qid:{} 1:{}\n".format(*k) for k in lines))
    flags = ("--label", "y", "--cases", "case") * (name == "a.csv")
    run("train", "ranker", name, "-o", "m", *flags)
    found = table_of(run("predict", "m", name, "--probabilities"))
    odds = np.exp(ll.load("m").coef_.item() * costs).reshape(-1, 3)
    assert_allclose(found.probability, (odds / odds.sum(1, keepdims=True)).ravel(), DIGITS)
    assert found.predicted.tolist() == np.eye(3)[odds.argmax(1)].ravel().tolist()


def test_filtered_states_do_not_look_ahead(run):
    x = np.random.default_rng(0).normal(np.repeat([0, 1.5, 0], 60)).round(3)
    pd.DataFrame({"x": x}).to_csv("all.csv", index=False)
    pd.DataFrame({"x": x[:63]}).to_csv("first.csv", index=False)
    run("train", "gaussianhmm", "all.csv", "-o", "m")
    model = ll.load("m")
    for flags, method in ((), model.predict_marginals), (("--filtered",), model.filter):
        found = table_of(run("predict", "m", "all.csv", "--probabilities", *flags))
        assert_allclose(found[["p(0)", "p(1)"]], method([x])[0], DIGITS)
    pd.DataFrame({"day": "a", "x": x}).to_csv("comma.csv", index=False, sep=";", decimal=",")
    output = run("predict", "m", "comma.csv", "--probabilities", "--filtered")
    assert_allclose(pd.read_csv(io.StringIO(output), sep=";", decimal=",")["p(0)"], found["p(0)"])
    whole, first = (run("predict", "m", name, "--filtered") for name in ("all.csv", "first.csv"))
    assert whole.startswith(first)
    assert table_of(whole).predicted.tolist() == model.filter([x])[0].argmax(1).tolist()


def test_calibrating_gives_an_svm_probabilities(run, rows):
    run("train", "linearsvm", "train.csv", "-o", "m", "--label", "kind")
    assert "loglin calibrate" in run("predict", "m", "held.csv", "--probabilities", status=2)
    Path("upper.csv").write_text(Path("held.csv").read_text().replace("up", "Up"))
    run("calibrate", "m", "upper.csv", "-o", "calibrated")
    expected = ll.load("m").calibrate(rows[200:][["a", "b"]].to_dict("records"), rows.kind[200:])
    assert f"temperature: {expected.temperature_:.4f}"[:-2] in run("inspect", "calibrated")
    assert ll.load("calibrated").temperature_ == pytest.approx(expected.temperature_)
    assert len(table_of(run("predict", "calibrated", "held.csv", "--probabilities"))) == 100
    assert "overwrite" in run("calibrate", "m", "held.csv", "-o", "held.csv", status=2)


def test_calibrating_an_extractor_and_listing_its_mistakes(run, extractor):
    texts = ["Eve walked to Lima.", "Ann flew to Rome."]
    spans = [[(0, 3, "PER"), (14, 18, "PER")], [(0, 3, "PER"), (12, 16, "LOC")]]
    records = [{"text": text, "label": marked} for text, marked in zip(texts, spans, strict=True)]
    Path("a.jsonl").write_text("\n" + "".join(json.dumps(record) + "\n" for record in records))
    run("calibrate", "m", "a.jsonl", "-o", "calibrated")
    assert ll.load("calibrated").temperature_ == extractor.calibrate(texts, spans).temperature_ != 1
    error = json.loads(run("evaluate", "m", "a.jsonl", "--errors"))
    assert (error["line"], error["text"], error["kind"]) == (2, "Lima", "wrong label")


def test_a_taggers_mistakes_have_their_lines(run):
    Path("a.txt").write_text("Ana B-PER\nen O\nLima B-LOC\n\n" * 9)
    Path("b.txt").write_text("Ana B-PER\nen O\nLima B-LOC\n\nAna B-PER\nen O\nLima O\n")
    run("train", "crf", "a.txt", "-o", "m")
    error = json.loads(run("evaluate", "m", "b.txt", "--errors"))
    assert (error["line"], error["text"], error["kind"]) == (7, "Lima", "spurious")


def test_compressing(run, rows):
    run("train", "maxent", "train.csv", "-o", "m", "--label", "kind")
    run("compress", "m", "-o", "small", "--max-weights", 2, "--bits", 8)
    assert_allclose(ll.load("small").coef_, ll.load("m").compress(2, 8).coef_)
    assert "accuracy" in run("evaluate", "small", "held.csv")  # it keeps how its files are read
    assert "overwrite" in run("compress", "m", "-o", "m", status=2)

    lm = ll.NGram(2, "witten-bell").fit([["a", "b"], ["b"]])
    lm.save("lm")
    run("compress", "lm", "-o", "small")
    assert ll.load("small").perplexity([["b", "a"]]) == lm.compress().perplexity([["b", "a"]])
    assert "--prune" in run("compress", "lm", "-o", "small", "--max-weights", 2, status=2)
    assert "cannot be calibrated" in run("calibrate", "lm", "held.csv", "-o", "small", status=2)


@pytest.mark.parametrize(("format", "name"), [("text", "-"), ("jsonl", "/dev/stdin")])
def test_each_line_of_a_live_pipe_is_answered(extractor, format, name):
    name = name if Path(name).exists() else "-"
    command = [sys.executable, "-m", "loglin_core", "predict", "m", name, "--format", format]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process, ThreadPoolExecutor(1) as pool:
        try:
            for text in ("Eve walked to Lima.", "Al ran."):
                print(text if format == "text" else json.dumps({"text": text}), file=process.stdin)
                process.stdin.flush()
                assert json.loads(pool.submit(process.stdout.readline).result(60))["text"] == text
        finally:
            process.kill()


@pytest.mark.parametrize("command", ["predict", "score"])
def test_the_output_is_whole_up_to_a_bad_record(extractor, capsys, command):
    if command == "score":
        ll.NGram(2, "witten-bell").fit([["Ann", "ran"]]).save("m")
    Path("a.jsonl").write_text('{"text": "Ann ran"}\n' * 3 + '{"text": \n')
    assert main([command, "m", "a.jsonl"]) == 2
    printed = capsys.readouterr()
    assert len(printed.out.splitlines()) == 3
    assert "line 4" in printed.err


def test_a_filter_can_drop_empty_texts(run):
    ll.NGram(2, "witten-bell").fit([["a", "b"], ["b"]]).save("lm")
    assert run("score", "lm", "--min-words", 1, stdin="a b\n\n \nb\n") == "a b\nb\n"
    assert run("score", "lm", "--min-words", 2, stdin="a b\n\n \nb\n") == "a b\n"


def test_a_stray_carriage_return_gets_no_answer_of_its_own(run, extractor):
    assert len(run("predict", "m", "--format", "text", stdin="a\nb\rc\nd\n").splitlines()) == 3
    assert "line 1: this is not JSON" in run("predict", "m", stdin="[EFE] Ann\nBob\n", status=2)
