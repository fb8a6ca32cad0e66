"""Times here are CPU seconds, over all threads and child processes."""

import os
from functools import cache

import pytest

import loglin_core as ll
from benchmarks import jobs
from loglin_core.formats import Lines, read_alignments
from tests import real_data

N_TEST = 447


@cache
def hansards():
    folder = real_data.folder() / "hansards"
    return [
        [
            line.lower()
            for split in ("train", "test")
            for line in Lines(folder / f"{split}.{side}.gz")
        ]
        for side in "ef"
    ]


def error_rate(links):
    sure, possible = read_alignments(real_data.folder() / "hansards" / "test.wa.nonullalign.gz")
    return ll.metrics.alignment_error_rate(sure, links[-N_TEST:], possible)


def errors(links, theirs):
    return f"error {error_rate(links):.4f} against {error_rate(theirs):.4f}"


def cpu_timed(call):
    began, result = sum(os.times()[:4]), call()
    return sum(os.times()[:4]) - began, result


def ours(model, how, first=-N_TEST):
    aligner = ll.Aligner(model).fit(*map(Lines, hansards()))
    return aligner.predict(*(Lines(side[first:]) for side in hansards()), how)


def test_diagonal(note, tmp_path):
    peer = pytest.importorskip("systran_align")
    pairs = "".join(f"{e} ||| {f}\n" for e, f in zip(*hansards(), strict=True))
    (tmp_path / "pairs").write_text(pairs, encoding="utf-8")
    paths = [str(tmp_path / name) for name in ("pairs", "forward", "reverse")]

    def theirs():
        options = dict.fromkeys(("favor_diagonal", "optimize_tension", "variational_bayes"), True)
        peer.generate_alignment_probabilities(*paths, **options)
        test = ([line.split() for line in side[-N_TEST:]] for side in hansards())
        return [each["alignments"] for each in peer.Aligner(*paths[1:]).align_batch(*test)]

    (slow, other), (fast, links) = (
        cpu_timed(theirs),
        cpu_timed(lambda: ours("diagonal", "grow-diag-final-and")),
    )
    note(
        "diagonal",
        f"{jobs.ratio(slow, fast, 10)}; {errors(links, other)}",
    )
    assert error_rate(links) <= 0.155


def test_gibbs(note, tmp_path):
    peer = pytest.importorskip("eflomal").Aligner(n_samplers=1)
    paths = [str(tmp_path / name) for name in ("forward", "reverse")]
    slow, _ = cpu_timed(lambda: peer.align(*hansards(), *paths))
    other = [a & b for a, b in zip(*(read_alignments(path)[0] for path in paths), strict=True)]
    fast, links = cpu_timed(lambda: ours("gibbs", "intersection"))
    note(
        "gibbs",
        f"{jobs.ratio(slow, fast, 2)}; {errors(links, other)}",
    )
    whole, _ = cpu_timed(lambda: ours("gibbs", "intersection", 0))
    note("gibbs, with links for every pair", jobs.ratio(slow, whole, 2))
    assert error_rate(links) <= 0.075


@pytest.mark.parametrize("model", ["hmm", "ibm4"])
def test_quality(note, model):
    seconds, links = cpu_timed(lambda: ours(model, "intersection"))
    note(model, f"error {error_rate(links):.4f} in {seconds:.0f} s")
    assert error_rate(links) <= 0.12


@pytest.mark.parametrize("model", ["diagonal", "gibbs", "hmm", "ibm4"])
def test_memory(note, model):
    code = f"""
import loglin_core as ll
from benchmarks.test_alignment import hansards
sides = [[line.split() for line in side] for side in hansards()]
ll.Aligner({model!r}).fit(*sides).predict(*(side[-447:] for side in sides))
"""
    note(
        f"{model}, peak memory with the text as lists of words",
        f"{(peak := jobs.peak_megabytes(code)):.0f} MB",
    )
    assert peak < 900
