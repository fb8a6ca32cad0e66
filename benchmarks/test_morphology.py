"""Joint UPOS and FEATS from the words alone, beside MarMoT, whose jar LOGLIN_MARMOT names.

In training, each side is a whole process on one core, which reads a file, trains and writes its
model. Times are CPU seconds.
"""

import math
import sys

import pytest
from sklearn.base import clone

import loglin_core as ll
from benchmarks import jobs, peers
from benchmarks.measuring import cpu_seconds, first_calls, on_fresh, program, running_on
from benchmarks.results import duration

TRAIN = """
import sys
import loglin_core as ll
crf = ll.{}.fit(*ll.formats.read_conllu(sys.argv[1], label=("upos", "feats")))
assert crf.converged_
crf.save(sys.argv[2])
"""


def accuracy(y, predicted):
    return ll.metrics.label_report(y, predicted).micro["f1"]


@pytest.fixture
def train_beside_marmot(compare, note, tmp_path):
    """Time a model's training, and return its accuracy and MarMoT's."""

    def train(name, model, job, target):
        (theirs, tagged), (X, y) = peers.marmot(name), jobs.morphology(name, "test")
        files = jobs.treebank(name, "train"), tmp_path / "model"
        with running_on(1):
            ours = program(
                [sys.executable, "-c", TRAIN.format(model), *files], theirs.seconds / 2 + 5
            )
        if not ours.result:
            pytest.fail(
                f"stopped at {duration(ours.seconds)} and {ours.megabytes:.0f} MB; "
                f"MarMoT took {duration(theirs.seconds)} and {theirs.megabytes:.0f} MB"
            )
        its, our = accuracy(y, tagged.result), accuracy(y, ll.load(files[1]).predict(X))
        quality = f"accuracy {its:.4f}; {our:.4f}"
        compare(f"{job}, in CPU time", ("MarMoT", theirs), [ours], target, quality, cores=1)
        peak = ours.megabytes
        note(f"{job}, our peak memory", f"{peak:.0f} MB", peak, at_most=1000, unit="MB")
        return our, its

    return train


@pytest.mark.parametrize("name", jobs.TREEBANKS)
def test_first_order(train_beside_marmot, note, name):
    job = f'`CRF("words")` on `{name}`'
    our, its = train_beside_marmot(name, 'CRF("words")', job, 5)
    # The ratio is for the same quality only if we are within two standard errors of the peer.
    n_tokens = sum(map(len, jobs.morphology(name, "test")[1]))
    least = round(its - 2 * math.sqrt(its * (1 - its) / n_tokens), 4)
    note(f"{job}, our accuracy", f"{our:.4f}, where MarMoT has {its:.4f}", our, at_least=least)


@pytest.mark.parametrize("name", jobs.TREEBANKS)
def test_second_order(train_beside_marmot, compare, note, cliff, tmp_path, name):
    job, X = f"Second order on `{name}`", jobs.morphology(name, "test")[0]
    model, data = (
        ll.CRF("rich", order=2, label_parts="|", l2="auto"),
        jobs.morphology(name, "train"),
    )
    with running_on(1):
        search = first_calls(lambda: on_fresh(model.fit, *data), clock=cpu_seconds)
        once = first_calls(
            lambda: on_fresh(clone(model).set_params(l2=model.l2_).fit, *data), clock=cpu_seconds
        )
    cliff(
        f'{job}, `l2="auto"` against one fit', search.seconds, once.seconds, 5, f"l2={model.l2_:g}"
    )
    our, its = train_beside_marmot(name, repr(once.result), job, 10)
    text = f"{our:.4f}, where MarMoT has {its:.4f}"
    note(f"{job}, our accuracy", text, our, at_least=round(its + 0.005, 4))
    with running_on(1):
        ours = first_calls(lambda: on_fresh(ll.load(tmp_path / "model").predict, X), 3, cpu_seconds)
    compare(
        f"{job}, tagging the test set", ("MarMoT", peers.marmot(name)[1]), [ours], 10, "", cores=1
    )
