import gzip
import os
from functools import partial

import numpy as np
import pytest

import loglin_core as ll
from benchmarks import jobs
from loglin_core.formats import Lines
from tests import real_data


def ptb(split):
    with gzip.open(real_data.folder() / "ptb-lm" / f"ptb.{split}.txt.gz", "rt") as file:
        return file.read().replace("<unk>", "UNK").splitlines()


@pytest.fixture(scope="module")
def arpa(tmp_path_factory):
    path = tmp_path_factory.mktemp("ngrams") / "ptb.arpa"
    ll.NGram(5).fit(Lines(ptb("train"))).to_arpa(path)
    return str(path)


def test_training(race, note, arpa, tmp_path):
    seconds, _ = jobs.timed(partial(pytest.importorskip("kenlm").Model, arpa), 5)
    lm = race(
        "5-gram training, against loading",
        seconds,
        partial(ll.NGram(5).fit, Lines(ptb("train"))),
        1,
        5,
    )
    lm.save(tmp_path / "model")
    held = sum(array.nbytes for level in lm._fitted.table.arrays() for array in level)
    sizes = np.array([held, os.path.getsize(tmp_path / "model")]) / len(lm.counts_)
    note("bytes an n-gram", f"{sizes[0]:.1f} in memory, {sizes[1]:.1f} in the file")
    note("perplexity", f"{lm.perplexity(Lines(ptb('test'))):.3f}")
    assert sizes.max() <= 20


def test_scoring(race, arpa):
    peer, lines = pytest.importorskip("kenlm").Model(arpa), ptb("test")
    lm = ll.NGram(5, n_threads=2).fit(Lines(ptb("train")))
    seconds, theirs = jobs.timed(lambda: [peer.score(line) for line in lines], 101)
    ours = race("scoring lines", seconds, partial(lm.log_probability, Lines(lines)), 2, 301)
    assert ours == pytest.approx(np.log(10) * np.array(theirs), 1e-5)
