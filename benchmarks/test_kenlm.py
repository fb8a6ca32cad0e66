"""A 5-gram model of `novels`, beside KenLM. LOGLIN_KENLM names the folder of its programs."""

import gzip
import os
import shutil
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from benchmarks.measuring import (
    first_calls,
    in_new_process,
    on_fresh,
    private_megabytes,
    running_on,
    timed,
)
from loglin_core.compat import kenlm as stand_in
from loglin_core.formats import Lines
from tests.real_data import folder

PROGRAMS, PERPLEXITY = os.environ.get("LOGLIN_KENLM"), 158.057
pytestmark = pytest.mark.skipif(not PROGRAMS, reason="needs LOGLIN_KENLM")


def run(program, *arguments):
    command = [Path(PROGRAMS) / program, *map(str, arguments)]
    return timed(partial(subprocess.run, command, check=True, capture_output=True))[0]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    here = tmp_path_factory.mktemp("kenlm")
    files = SimpleNamespace(
        **{k: str(here / k) for k in ("text", "arpa", "probing", "trie", "ours", "small")}
    )
    with gzip.open(folder() / "novels" / "train.txt.gz") as source, open(files.text, "wb") as copy:
        shutil.copyfileobj(source, copy)
    with running_on(2):
        options = "-o", 5, "-S", "2G", "-T", here, "--text", files.text, "--arpa", files.arpa
        files.seconds = run("lmplz", *options) + run("build_binary", files.arpa, files.probing)
    run("build_binary", "-q", 8, "-b", 8, "-a", 22, "-T", here, "trie", files.arpa, files.trie)
    (model := ll.NGram(5).fit(Path(files.text))).save(files.ours)
    model.compress(bits=8).save(files.small)
    files.lines = list(Lines(folder() / "novels" / "test.txt.gz"))
    yield files
    shutil.rmtree(here)


@pytest.mark.parametrize(("memory", "target", "peak"), [(None, 6, 900), ("200MB", 2, 350)])
def test_training(note, files, tmp_path, memory, target, peak):
    model = f"ll.NGram(5, memory={memory!r}).fit(ll.formats.Lines({files.text!r}))"
    with running_on(2):
        done = in_new_process(f"{model}.save({str(tmp_path / 'model')!r})")
    assert ll.load(tmp_path / "model").perplexity(Lines(files.lines)) == pytest.approx(
        PERPLEXITY, abs=1e-3
    )
    (tmp_path / "model").unlink()
    job, ratio = (
        f"with `memory={memory!r}`" if memory else "with no limit",
        files.seconds / done.seconds,
    )
    text = f"{ratio:.1f} times as fast: {done.seconds:.1f} s against {files.seconds:.1f} s"
    note(
        f"Text to a model on disk {job}, beside `lmplz` and `build_binary`",
        text,
        ratio,
        at_least=target,
    )
    note(
        f"The peak of that process, {job}",
        f"{done.megabytes:.0f} MB",
        done.megabytes,
        peak,
        unit="MB",
    )


def each_line(model, lines):
    return [model.score(line) for line in lines]


def their_run(path, lines):
    model = pytest.importorskip("kenlm").Model(path)
    return first_calls(lambda: on_fresh(each_line, model, lines), 7)


@pytest.mark.parametrize(
    ("ours", "theirs", "target", "tolerance"),
    [("ours", "probing", 2, 1e-5), ("small", "trie", 1.5, 0.01)],
)
def test_batches(race, note, files, ours, theirs, target, tolerance):
    model, n = (
        ll.load(getattr(files, ours), mmap=True),
        sum(len(k.split()) + 1 for k in files.lines),
    )

    def judge(found):
        assert np.exp(-found.sum() / n) == pytest.approx(PERPLEXITY, rel=tolerance)
        return f"perplexity {np.exp(-found.sum() / n):.3f}"

    form, peer = (
        "compressed" if ours == "small" else "plain",
        their_run(getattr(files, theirs), files.lines),
    )
    score = partial(on_fresh, lambda lines: model.log_probability(Lines(lines)), files.lines)
    race(
        f"Scoring `novels`, {form} and mapped",
        (f"kenlm, {theirs}", peer),
        score,
        target,
        judge,
        1,
        7,
    )
    size, other = (os.path.getsize(getattr(files, name)) / 1e6 for name in (ours, theirs))
    text = f"{size:.1f} MB; KenLM's {theirs} file, {other:.1f}"
    note(f"The {form} file", text, size, 124 if ours == "small" else None, unit="MB")


@pytest.mark.parametrize("kind", ["probing", "arpa", "ours"])
def test_one_line_a_call(compare, files, kind):
    theirs, model = their_run(files.probing, files.lines), stand_in.Model(getattr(files, kind))
    ours = first_calls(lambda: on_fresh(each_line, model, files.lines), 7)
    assert_allclose(ours.result, theirs.result, 1e-5)
    real = pytest.importorskip("kenlm").Model(files.probing)
    found, expected = (
        np.vstack([list(m.full_scores(k)) for k in files.lines]) for m in (model, real)
    )
    # Our file is a separate estimate, in double precision, and lmplz's is in single.
    assert_allclose(found, expected, 0, 1e-4 if kind == "ours" else 1e-5)
    file = {"ours": "our file", "probing": "the probing file", "arpa": "the ARPA file"}[kind]
    job = f"One line a call through the stand-in, on {file}"
    compare(job, ("kenlm, probing", theirs), [ours], 1, "", cores=1)


def test_opening(cliff, note, files):
    def seconds(setup, call):
        code = f"{setup}\nstart = time.perf_counter()\n{call}\nprint(time.perf_counter() - start)"
        return np.median([float(in_new_process(code).result[0]) for _ in range(5)])

    theirs = seconds("import kenlm", f"kenlm.Model({files.probing!r}).score('it was')")
    ours = seconds("", f"ll.load({files.ours!r}, mmap=True).log_probability([['it', 'was']])")
    cliff("A mapped load and a first score, beside KenLM's of its probing file", ours, theirs, 2)
    held = max(private_megabytes(files.ours, [k.split() for k in files.lines], "log_probability"))
    note("What each of four processes then holds privately", f"{held:.1f} MB", held, 48, unit="MB")


_DECODE = """
import numpy as np
{}
from pyctcdecode import build_ctcdecoder
lines, letters = {!r}, list(" abcdefghijklmnopqrstuvwxyz") + [""]
decoder, random = build_ctcdecoder(letters, {!r}), np.random.default_rng(0)
for line in lines:
    frames = [k for letter in line if letter in letters for k in (letters.index(letter), 27)]
    logits = 5 * np.eye(28)[frames] + random.normal(size=(len(frames), 28)) * 1.3
    print(decoder.decode(logits - np.logaddexp.reduce(logits, 1)[:, None], beam_width=30), "|")
"""


def test_pyctcdecode(note, files):
    pytest.importorskip("pyctcdecode")
    lines = [line.lower() for line in files.lines if len(line) < 80][:40]
    theirs, ours = (
        in_new_process(_DECODE.format(setup, lines, files.probing)).result
        for setup in ("", "ll.compat.install('kenlm')")
    )
    assert ours == theirs
    note(
        "pyctcdecode's transcripts of 40 noisy lines",
        f"the same {len(ours) - 40} words as with kenlm",
    )
