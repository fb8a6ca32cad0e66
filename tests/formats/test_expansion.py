"""Packed files may expand only so far."""

import gzip
import zlib

import numpy as np
import pytest
import scipy.sparse

import loglin_core as ll
from loglin_core import formats
from loglin_core.formats import model_file
from tests.formats import fuzz, mutations

READERS = [
    *(getattr(formats, name) for name in formats.__all__ if name.startswith("read_")),
    *(ll.NGram.from_arpa, ll.BayesianNetwork.from_bif, ll.MarkovNetwork.from_uai),
    ll.Templates.from_crfpp,
    lambda path: list(formats.Lines(path)),
]


@pytest.fixture(scope="module")
def packed():
    return gzip.compress(b"\n" * 2**20) * 20


@pytest.mark.parametrize("read", READERS)
def test_gzip_that_expands_a_thousandfold_is_refused(write, packed, read):
    with pytest.raises(ValueError, match=r"file\.gz: .* more than 250 times"):
        read(write(packed, "file.gz"))


def test_a_crfsuite_model_has_the_same_limit(write, packed):
    start = gzip.compress(fuzz.crfsuite_model()["crfsuite"])
    with pytest.raises(ValueError, match="more than 250 times"):
        ll.CRF.from_crfsuite(write(start + packed, "model.gz"))


def test_the_limit_holds_after_a_sound_start(write):
    start = gzip.compress(np.random.default_rng(0).bytes(50_000).hex().encode())
    with pytest.raises(ValueError, match="more than 250 times"):
        list(formats.Lines(write(start + gzip.compress(b"a" * 2**20) * 40, "file.gz")))


def test_small_files_and_ordinary_large_ones_are_read(write):
    assert len(formats.read_conll(write(gzip.compress(b"a O\n\n" * 20_000), "a.gz"))[0]) == 20_000
    line = (np.random.default_rng(0).bytes(10_000).hex() * 50 + "\n").encode()
    assert len(list(formats.Lines(write(gzip.compress(line, 1) * 10, "b.gz")))) == 10


def test_a_model_file_whose_tensors_expand_too_far_is_refused(write):
    tensors, entry = mutations.opened((fuzz.SAVED / "1" / "hmm.loglin").read_bytes())
    deflated = {"dtype": "uint8", "shape": [2**27]}
    extra = [{"array": name, "dtype": "int64", "deflated": deflated} for name in "xy"]
    entry["record"]["dict"].append(["extra", extra])
    tensors |= dict.fromkeys("xy", np.frombuffer(zlib.compress(bytes(100)), np.uint8))
    with pytest.raises(ValueError, match="more than 250 times"):
        ll.load(write(mutations.forged(tensors, entry | {"version": 2})))


def test_a_version_1_model_opens_however_far_it_expands(monkeypatch):
    monkeypatch.setattr(model_file, "_most_inflated", lambda n_bytes: -1)
    assert ll.load(fuzz.SAVED / "1" / "crf-l1.loglin").predict([["a1"]])


def test_a_model_that_would_pass_the_limit_is_saved_so_that_it_opens(tmp_path, monkeypatch):
    monkeypatch.setattr(model_file, "_most_inflated", lambda n_bytes: n_bytes)
    X = scipy.sparse.eye(2, 10_000, format="csr")
    ll.MaxEnt().fit(X, [0, 1]).save(tmp_path / "model")
    assert list(ll.load(tmp_path / "model").predict(X)) == [0, 1]
