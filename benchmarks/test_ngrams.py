import os
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from benchmarks.jobs import ptb
from benchmarks.measuring import first_calls, measured, on_fresh
from loglin_core.formats import Lines


@pytest.fixture(scope="module")
def arpa(tmp_path_factory):
    path = tmp_path_factory.mktemp("ngrams") / "ptb.arpa"
    ll.NGram(5).fit(Lines(ptb("train"))).to_arpa(path)
    return str(path)


def test_training(race, note, arpa, tmp_path):
    run = measured(partial(pytest.importorskip("kenlm").Model, arpa), 5)

    def judge(lm):
        perplexity = lm.perplexity(Lines(ptb("test")))
        assert perplexity == pytest.approx(141.186, abs=1e-3)
        return f"perplexity {perplexity:.3f}"

    def prepare():
        return partial(ll.NGram(5).fit, Lines(ptb("train")))

    peer = "kenlm, loading the result", run
    lm = race("Training a 5-gram model", peer, prepare, 1, judge, cores=1, rounds=5).result
    lm.save(tmp_path / "model")
    held = sum(array.nbytes for level in lm.state_.table.arrays() for array in level[1:])
    sizes = np.array([held, os.path.getsize(tmp_path / "model")]) / len(lm.counts_)
    text = f"{sizes[0]:.1f} in memory, {sizes[1]:.1f} in the file"
    note("Bytes for each n-gram of that model", text, sizes.max(), at_most=20)


def test_scoring(race, arpa, tmp_path):
    kenlm, lines = pytest.importorskip("kenlm"), ptb("test")
    ll.NGram(5).fit(Lines(ptb("train"))).save(tmp_path / "model")

    def theirs(model, lines):
        return [model.score(line) for line in lines]

    def ours(model, lines):
        return model.log_probability(Lines(lines))

    run = first_calls(lambda: on_fresh(theirs, kenlm.Model(arpa), lines), 15)
    race(
        "Scoring 82,430 tokens",
        ("kenlm", run),
        lambda: on_fresh(ours, ll.load(tmp_path / "model"), lines),
        2,
        lambda found: assert_allclose(found, np.log(10) * np.array(run.result), 1e-5),
        rounds=15,
    )
