import json
import os
import warnings

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import loglin_core as ll
from loglin_core.formats import model_file
from tests import helpers
from tests.models.examples import EXAMPLES


@pytest.fixture
def saved(tmp_path):
    ll.CRF().fit([[["x"], ["y"]]], [["a", "b"]]).save(tmp_path / "model")
    return tmp_path / "model"


def parts(path):
    with safetensors.safe_open(path, "numpy") as file:
        return safetensors.numpy.load_file(path), json.loads(file.metadata()["loglin"])


def forge(path, tensors, entry):
    """Write any contents under a valid checksum."""
    data = bytearray(safetensors.numpy.save(tensors, {"loglin": json.dumps(entry)}))
    at = data.index(model_file._CHECKSUM) + len(model_file._CHECKSUM)
    data[at : at + 8] = model_file._checksum(data, at)
    path.write_bytes(data)


def test_any_cut_or_changed_byte_is_refused(saved):
    data = saved.read_bytes()
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ (1 << at % 8)]) + data[at + 1 :]):
            saved.write_bytes(damaged)
            with pytest.raises(ValueError, match="damaged"):
                ll.load(saved)


def test_a_later_version_asks_for_an_upgrade(saved):
    tensors, entry = parts(saved)
    assert (entry["kind"], entry["version"]) == ("crf", 1)
    forge(saved, tensors, entry | {"version": 2})
    with pytest.raises(ValueError, match="version 2; upgrade"):
        ll.load(saved)


@pytest.mark.parametrize("name", EXAMPLES)
def test_bad_tensors_under_a_valid_checksum_never_reach_a_kernel(name, tmp_path):
    model, X, y = EXAMPLES[name]()
    model.fit(X, y).save(path := tmp_path / "model")
    (tensors, entry), n_refused = parts(path), 0
    for key, tensor in tensors.items():
        for changed in (tensor[:-1], tensor[::-1], np.full_like(tensor, 200), tensor * np.nan):
            forge(path, tensors | {key: changed.copy()}, entry)
            try:
                with warnings.catch_warnings(action="ignore"):
                    assert len(ll.load(path).predict(X)) == len(y)
            except ValueError:
                n_refused += 1
    assert n_refused >= len(tensors)


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    with pytest.raises(TypeError, match="cannot hold"):
        ll.CRF().fit([[["x"]]], [[object()]]).save(saved)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        ll.CRF().fit([[["z"]]], [["c"]]).save(saved)
    assert (saved.read_bytes(), os.listdir(saved.parent)) == (before, ["model"])


def test_zeros_make_the_file_small(tmp_path):
    sizes = []
    for l1 in (0, 1):
        crf = ll.CRF("words", l1=l1).fit(*helpers.sentences(300, 9))
        crf.save(tmp_path / "model")
        sizes.append((tmp_path / "model").stat().st_size)
        assert (ll.load(tmp_path / "model").weights_ == crf.weights_).all()
    assert sizes[1] < sizes[0] / 2
