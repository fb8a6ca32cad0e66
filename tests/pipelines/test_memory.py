"""Training within a budget of memory."""

import errno
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from tests import helpers

X, Y = helpers.sentences(3000, 5)
linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def temporary_files():
    return Path("/proc/self/maps").read_text().count("/loglin-")


@pytest.mark.parametrize(
    "parameters",
    [{"templates": "words", "solver": "dual"}, {"templates": "rich", "min_count": 2, "l2": 10}],
    ids=["dual", "rich"],
)
def test_a_tagger_reaches_the_same_optimum(parameters):
    expected = ll.CRF(**parameters).fit(X, Y)
    model = ll.CRF(**parameters, memory="100kB").fit(zip(X, Y, strict=True))
    assert model.objective_ == pytest.approx(expected.objective_, rel=2e-5)
    assert len(model.weights_) == len(expected.weights_)


def test_a_classifier_takes_texts_rows_and_batches():
    texts, y = [" ".join(x) + f" w{k // 50}" for k, x in enumerate(X)], [labels[0] for labels in Y]
    expected = ll.MaxEnt(features=ll.TextFeatures(2), tol=1e-8).fit(texts, y)
    model = ll.MaxEnt(features=ll.TextFeatures(2), tol=1e-8, memory=1).fit(iter(texts), iter(y))
    assert_allclose(model.predict_proba(texts), expected.predict_proba(texts), atol=1e-3)
    rows, y = helpers.rows(5000, 6, 3)
    expected, batches = ll.MaxEnt().fit(rows, y), ((rows[k::4], y[k::4]) for k in range(4))
    for arguments in ([batches], [iter(rows), y]):
        model = ll.MaxEnt(memory="10kB").fit(*arguments)
        assert model.objective_ == pytest.approx(expected.objective_, rel=2e-5)


@linux
@pytest.mark.parametrize("error", [None, KeyboardInterrupt, ZeroDivisionError])
def test_files_are_used_and_removed(error, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before, seen, model = temporary_files(), [], ll.CRF("words", memory="100kB")

    def watch(record):
        seen.append(temporary_files())
        if error:
            raise error
        return True

    try:
        model.fit(iter(X), iter(Y), callback=watch)
    except (KeyboardInterrupt, ZeroDivisionError):
        assert error
    assert seen[0] > before >= temporary_files()
    assert not list(tmp_path.iterdir())


@linux
@pytest.mark.parametrize("templates", ["words", "rich"])
def test_a_full_disk_names_the_folder(templates, tmp_path, monkeypatch):
    import resource

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError) as raised:
            ll.CRF(templates, memory="100kB").fit(X, Y)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (raised.value.errno, raised.value.filename) == (errno.EFBIG, str(tmp_path))
    assert np.zeros(10**6).sum() == 0


def test_mistakes_are_named_by_their_place_in_the_whole():
    with pytest.raises(TypeError, match="sequence 3000, item 0"):
        ll.CRF("words", memory=1).fit([*X, [7]], [*Y, ["L0"]])
    with pytest.raises(ValueError, match="y ends after 2 examples"):
        ll.CRF("words", memory=1).fit(X, Y[:2])
    with pytest.raises(ValueError, match="such as '500MB'"):
        ll.CRF("words", memory="lots").fit(X, Y)


def test_files_are_streamed(run, write):
    rows = (
        "".join(f"{w} {k}\n" for w, k in zip(x, y, strict=True))
        for x, y in zip(X[:99], Y, strict=False)
    )
    path = write("\n".join(rows), "train.conll")
    assert list(ll.formats.stream_conll(path)) == list(
        zip(*ll.formats.read_conll(path), strict=True)
    )
    run("train", "crf", path, "-o", "model", "--memory", "1MB")
    assert ll.load("model").objective_ == pytest.approx(
        ll.CRF("words").fit(X[:99], Y[:99]).objective_
    )
