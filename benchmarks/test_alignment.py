"""Times here are CPU seconds, over all threads and child processes."""

from functools import partial

import pytest

import loglin_core as ll
from benchmarks.jobs import hansards
from benchmarks.measuring import cpu_seconds, measured, peak_megabytes, timed
from loglin_core.formats import Lines, read_alignments
from tests import real_data

N_TEST = 447


def error_rate(links):
    sure, possible = read_alignments(real_data.folder() / "hansards" / "test.wa.nonullalign.gz")
    return ll.metrics.alignment_error_rate(sure, links[-N_TEST:], possible)


def within(most, theirs):
    def judge(links):
        assert error_rate(links) <= most
        return f"error {error_rate(theirs):.3f}; {error_rate(links):.3f}"

    return judge


def ours(model, symmetrize, first=-N_TEST):
    aligner = ll.Aligner(model).fit(*map(Lines, hansards()))
    return aligner.predict(*(Lines(side[first:]) for side in hansards()), symmetrize)


def test_diagonal(race, tmp_path):
    peer = pytest.importorskip("systran_align")
    pairs = "".join(f"{e} ||| {f}\n" for e, f in zip(*hansards(), strict=True))
    (tmp_path / "pairs").write_text(pairs, encoding="utf-8")
    paths = [str(tmp_path / name) for name in ("pairs", "forward", "reverse")]

    def theirs():
        options = dict.fromkeys(("favor_diagonal", "optimize_tension", "variational_bayes"), True)
        peer.generate_alignment_probabilities(*paths, **options)
        test = ([line.split() for line in side[-N_TEST:]] for side in hansards())
        return [pair["alignments"] for pair in peer.Aligner(*paths[1:]).align_batch(*test)]

    run = measured(theirs, 1, cpu_seconds)
    call = partial(ours, "diagonal", "grow-diag-final-and")
    job, judge = "Aligning by `diagonal`, in CPU time", within(0.155, run.result)
    race(job, ("fast_align", run), lambda: call, 10, judge, rounds=1, clock=cpu_seconds)


def test_gibbs(race, tmp_path):
    peer = pytest.importorskip("eflomal").Aligner(n_samplers=1)
    paths = [str(tmp_path / name) for name in ("forward", "reverse")]
    run = measured(lambda: peer.align(*hansards(), *paths), 1, cpu_seconds)
    other = [a & b for a, b in zip(*(read_alignments(path)[0] for path in paths), strict=True)]
    call, job = partial(ours, "gibbs", "intersection", 0), "Aligning by `gibbs`, in CPU time"
    race(
        job,
        ("eflomal, one sampler", run),
        lambda: call,
        2,
        within(0.075, other),
        rounds=1,
        clock=cpu_seconds,
    )


@pytest.mark.parametrize("model", ["hmm", "ibm4"])
def test_quality(note, model):
    seconds, links = timed(partial(ours, model, "intersection"), 1, cpu_seconds)
    error = error_rate(links)
    note(f"Error rate of `{model}`", f"{error:.4f} in {seconds:.0f} CPU s", error, at_most=0.12)


@pytest.mark.parametrize("model", ["diagonal", "gibbs", "hmm", "ibm4"])
def test_memory(note, model):
    code = f"""
import loglin_core as ll
from benchmarks.jobs import hansards
sides = [[line.split() for line in side] for side in hansards()]
ll.Aligner({model!r}).fit(*sides).predict(*(side[-447:] for side in sides))
"""
    peak = peak_megabytes(code)
    note(f"Peak memory of `{model}`", f"{peak:.0f} MB", peak, at_most=900, unit="MB")
