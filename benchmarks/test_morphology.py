"""Joint UPOS and FEATS from the words alone, beside MarMoT, whose jar LOGLIN_MARMOT names.

Each side is a whole process on one core, which reads a file, trains and writes its model.
Times are CPU seconds.
"""

import math
import sys

import pytest

import loglin_core as ll
from benchmarks import jobs, peers
from benchmarks.measuring import program, running_on
from benchmarks.results import duration

TRAIN = """
import sys
import loglin_core as ll
crf = ll.CRF("words").fit(*ll.formats.read_conllu(sys.argv[1], label=("upos", "feats")))
assert crf.converged_
crf.save(sys.argv[2])
"""


@pytest.mark.parametrize("name", jobs.TREEBANKS)
def test_joint_labels(compare, note, tmp_path, name):
    train, (X, y) = jobs.morphology(name, "train"), jobs.morphology(name, "test")
    theirs, job = peers.marmot(train, (X, y), tmp_path), f"UPOS and FEATS of `{name}`"
    command = [sys.executable, "-c", TRAIN, jobs.treebank(name, "train"), tmp_path / "model"]
    with running_on(1):
        ours = program(command, patience=theirs.seconds / 2 + 5)
    if not ours.result:
        pytest.fail(
            f"stopped at {duration(ours.seconds)} and {ours.megabytes:.0f} MB; "
            f"MarMoT took {duration(theirs.seconds)} and {theirs.megabytes:.0f} MB"
        )
    its, our = (
        ll.metrics.label_report(y, labels).micro["f1"]
        for labels in (theirs.result, ll.load(tmp_path / "model").predict(X))
    )
    quality = f"accuracy {its:.4f}; {our:.4f}"
    compare(f"{job}, in CPU time", ("MarMoT", theirs), [ours], 5, quality, cores=1)
    peak = ours.megabytes
    note(f"{job}, our peak memory", f"{peak:.0f} MB", peak, at_most=1000, unit="MB")
    # The ratio is for the same quality only if we are within two standard errors of the peer.
    least = round(its - 2 * math.sqrt(its * (1 - its) / sum(map(len, y))), 4)
    note(f"{job}, our accuracy", f"{our:.4f}, where MarMoT has {its:.4f}", our, at_least=least)
