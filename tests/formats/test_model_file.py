import json
import os
import re
import warnings

import numpy as np
import pytest

import loglin_core as ll
from loglin_core._native.features import StringTable, table_from_arrays
from loglin_core.cli.file_formats import open_data
from loglin_core.formats import model_file
from tests import helpers
from tests.formats.fuzz import SAVED, example
from tests.formats.mutations import forged, opened
from tests.models.examples import EXAMPLES, load


@pytest.fixture
def saved(tmp_path):
    ll.CRF().fit([[["x"], ["y"]]], [["a", "b"]]).save(tmp_path / "model")
    return tmp_path / "model"


def parts(path):
    return opened(path.read_bytes())


def forge(path, tensors, entry):
    path.write_bytes(forged(tensors, entry))


def test_any_cut_or_changed_byte_is_refused(saved):
    data = saved.read_bytes()
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ (1 << at % 8)]) + data[at + 1 :]):
            saved.write_bytes(damaged)
            with pytest.raises(ValueError, match="damaged"):
                ll.load(saved)


@pytest.mark.parametrize("templates", ["words", None])
def test_large_arrays_can_be_used_where_they_lie(templates, tmp_path):
    X, y = helpers.sentences(100, 9)
    X = X if templates else [[[word] for word in x] for x in X]
    crf = ll.CRF(templates).fit(X, y)
    crf.save(tmp_path / "model")
    data = (tmp_path / "model").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header, (tensors, entry) = json.loads(data[8:start]), opened(data)
    described = re.findall(r'\{"array": "(\d+)", "dtype": "(\w+)"\}', json.dumps(entry))
    assert dict(described) == {name: tensor.dtype.name for name, tensor in tensors.items()}
    for name, tensor in tensors.items():
        at = start + header[name]["data_offsets"][0]
        assert at % (64 if tensor.nbytes >= 64 else tensor.itemsize) == 0
    assert crf.weights_.astype("<f8").tobytes() in data


def test_stored_hash_tables_keep_their_meaning():
    """Slots are part of the format, so a new hash function needs a new version."""
    slots = StringTable(["a", "four", "more than eight"]).slots()
    assert {k: row for k, row in enumerate(slots.tolist()) if row[1] >= 0} == {
        9: [-1836816935, 0],
        13: [-1730902371, 1],
        15: [1098723647, 2],
    }
    encoder = (
        ll.CRF(ll.Templates(["word[0] word[1]"])).fit([list("abc")], [list("xyz")]).state_.encoder
    )
    assert encoder.to_record()["keys"][1].tolist() == [
        1,
        2,
        1,
        -1,
        -1,
        -1,
        0,
        1,
        0,
        -1,
        -1,
        -1,
        -1,
        -1,
        -1,
        -1,
    ]


@pytest.mark.parametrize(
    "damage",
    [
        lambda slots: np.roll(slots, 1, axis=0),
        lambda slots: slots[:-1],
        lambda slots: slots[:, :1].copy(),
        lambda slots: np.maximum(slots, 0),
        lambda slots: slots + np.array([0, 1], np.int32),
        lambda slots: slots + np.array([1, 0], np.int32),
        lambda slots: np.where(slots == -1, -(2**31), slots),
    ],
)
def test_a_string_table_with_damaged_slots_is_refused(damage):
    table = StringTable("abcde")
    assert list(table_from_arrays(*table.to_arrays(), table.slots()).find("eaz")) == [4, 0, -1]
    with pytest.raises(ValueError, match=r"slots|size"):
        table_from_arrays(*table.to_arrays(), damage(table.slots()))


def test_a_later_version_asks_for_an_upgrade(saved):
    tensors, entry = parts(saved)
    assert (entry["kind"], entry["version"]) == ("crf", 2)
    forge(saved, tensors, entry | {"version": 3})
    with pytest.raises(ValueError, match="version 3; upgrade"):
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


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("ngram", r'\{"array": "9"[^}]*\}', "null", "inconsistent n-grams"),
        ("hmm", '"float64"', f'"{"9" * 5000}f8,"', "tensor type"),
        ("rbm", r'(?<="n_threads", )null', "0.5", "n_threads"),
        ("markov-network", r'(?<="states", )null', "0.5", "inconsistent states"),
        ("markov-network", r'(?<="factors", )null', "true", "cannot be read"),
        ("bayesian-network", r'(?<="tables", )null', "-1", "tables must be a dict"),
        ("bayesian-network", r"\[0, \[0, 1\]\]", "[0, 100000000]", "inconsistent states"),
        ("joint-maxent", r'(?<="space", )\[\{.*?\}\]', "null", "inconsistent space"),
        ("joint-maxent", r"\[0, 0, 0, 0\]", "[]", "fails on the model's outcomes"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_records_under_a_valid_checksum_are_refused(name, old, new, message, write):
    tensors, entry = parts(SAVED / "1" / f"{name}.loglin")
    changed = json.loads(re.sub(old, new, json.dumps(entry), count=1))
    with pytest.raises(ValueError, match=message):
        load(write(forged(tensors, changed)), example(name)[0])


def test_the_command_refuses_bad_settings():
    with pytest.raises(ValueError, match="inconsistent settings"):
        open_data(ll.MaxEnt, "rows.csv", {"encoding": "utf-8"}, {"format": "csv", "label": None})


def test_what_would_not_open_is_not_saved(saved, monkeypatch):
    with pytest.raises(ValueError, match="n_threads"):
        ll.load(saved).set_params(n_threads=0).save(saved)
    model = ll.load(saved)
    monkeypatch.setattr(model_file, "MOST_HEADER", 1000)
    with pytest.raises(ValueError, match="the limit is 1,000"):
        model.save(saved)


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    with pytest.raises(TypeError, match="cannot hold"):
        ll.CRF().fit([[["x"]]], [["c"]]).set_params(verbose=object()).save(saved)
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
