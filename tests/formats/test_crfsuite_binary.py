"""CRFsuite's model file, against the real package."""

import gzip
import struct

import numpy as np
import pycrfsuite
import pytest

import loglin_core as ll
from loglin_core.cli import main
from loglin_core.formats import crfsuite_binary
from tests.crfsuite import marginals, opened, sequences, train

ROUNDING = 1e-12
X, y = sequences()
UNSEEN = sequences(20, seed=1)[0]


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "theirs.crfsuite"
    train(pycrfsuite, path, X, y, params={"c1": 0.05})
    return path


def assert_alike(crf, path, inputs, items):
    tagger = opened(pycrfsuite, path)
    assert tagger.labels() == crf.classes_
    assert [tagger.tag(x) for x in items] == crf.predict(inputs)
    for x, ours in zip(items, crf.predict_marginals(inputs), strict=True):
        np.testing.assert_allclose(ours, marginals(tagger, x), atol=ROUNDING)


def test_an_imported_model_answers_alike_also_once_saved(theirs, tmp_path):
    ll.CRF.from_crfsuite(theirs).save(tmp_path / "model")
    assert_alike(ll.load(tmp_path / "model"), theirs, UNSEEN, UNSEEN)


def test_a_round_trip_writes_the_bytes_that_crfsuite_wrote(theirs, tmp_path):
    ll.CRF.from_crfsuite(theirs).to_crfsuite(tmp_path / "model.gz")
    ll.CRF.from_crfsuite(tmp_path / "model.gz").to_crfsuite(tmp_path / "model")
    assert (tmp_path / "model").read_bytes() == theirs.read_bytes()
    assert gzip.decompress((tmp_path / "model.gz").read_bytes()) == theirs.read_bytes()


def test_ties_go_to_the_label_that_came_first(tmp_path):
    train(pycrfsuite, tmp_path / "model", [[["a"]], [["b"]], [["c"]]], [["Z"], ["A"], ["M"]])
    tied = [[[], ["unknown"]], [["b", "c"]]]
    crf = ll.CRF.from_crfsuite(tmp_path / "model")
    assert crf.predict(tied) == [["Z", "Z"], ["A"]]
    assert_alike(crf, tmp_path / "model", tied, tied)
    for x in (*tied, tied[1] * 1000):  # short and long sequences take different routes
        tags = (
            opened(each, tmp_path / "model").tag(x) for each in (ll.compat.pycrfsuite, pycrfsuite)
        )
        assert next(tags) == next(tags)


def test_an_imported_model_goes_on_training(theirs):
    crf = ll.CRF.from_crfsuite(theirs)
    before = crf.predict(UNSEEN)
    with pytest.warns(ll.ConvergenceWarning):
        crf.set_params(warm_start=True, max_iter=0).fit(X, y)
    assert crf.predict(UNSEEN) == before


@pytest.mark.parametrize("options", [{}, {"pairs": "all"}, {"l1": 0.5}, {"l1": 1e4}], ids=str)
def test_crfsuite_tags_alike_with_an_exported_model(options, tmp_path):
    crf = ll.CRF(boundaries=False, **options).fit(X, y)
    crf.to_crfsuite(tmp_path / "model")
    assert_alike(crf, tmp_path / "model", UNSEEN, UNSEEN)
    assert ll.CRF.from_crfsuite(tmp_path / "model").predict(UNSEEN) == crf.predict(UNSEEN)


def test_templates_and_columns_become_attributes(tmp_path):
    words, labels = [["Ann", "runs"], ["it", "sleeps", "on"]], [["N", "V"], ["N", "V", "P"]]
    templates = ll.Templates(["word[0].suffix1", "word[-1].shape word[0]"])
    crf = ll.CRF(templates, boundaries=False).fit(words, labels)
    crf.to_crfsuite(tmp_path / "model")
    assert_alike(crf, tmp_path / "model", words, templates.attributes(words))

    matrices = [np.random.default_rng(len(x)).normal(size=(len(x), 3)) for x in words]
    crf = ll.CRF(boundaries=False).fit(matrices, labels)
    crf.to_crfsuite(tmp_path / "model")
    items = [[{str(j): value for j, value in enumerate(row)} for row in x] for x in matrices]
    assert_alike(crf, tmp_path / "model", matrices, items)


@pytest.mark.parametrize(
    ("options", "attribute", "labels", "remedy"),
    [
        ({"boundaries": True}, "a", ["B-X", "I-X"], "boundaries=False"),
        ({"constraints": "iob2"}, "a", ["B-X", "I-X"], "constraints=None"),
        ({}, "a", [0, 1], r"str\(label\)"),
        ({}, "a\0", ["P", "Q"], "attribute 'a.x00' holds a NUL"),
        ({}, "a", ["P", "\0Q"], "label '.x00Q' holds a NUL"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(options, attribute, labels, remedy, write):
    crf = ll.CRF(**{"boundaries": False} | options).fit([[["b"], [attribute]]], [labels])
    path = write("earlier")
    with pytest.raises(ValueError, match=remedy):
        crf.to_crfsuite(path)
    assert path.read_text() == "earlier"


def test_names_in_another_encoding(tmp_path):
    train(pycrfsuite, tmp_path / "model", [[[b"a"], [b"\xf1"]]], [["P", "Q"]])
    with pytest.raises(ValueError, match="`encoding`"):
        ll.CRF.from_crfsuite(tmp_path / "model")
    assert ll.CRF.from_crfsuite(tmp_path / "model", "cp1252").predict([[["ñ"]]]) == [["Q"]]


def test_a_cut_file_is_refused(theirs, write):
    data = theirs.read_bytes()
    for cut in [*(data[:n] for n in (0, 3, 47, 48, 500, -1)), gzip.compress(data)[:-20]]:
        with pytest.raises(ValueError, match=r"cut\.crfsuite is not a usable CRFsuite model"):
            ll.CRF.from_crfsuite(write(cut, "cut.crfsuite"))


def test_damage_is_refused_unless_it_changes_no_more_than_a_weight(tmp_path):
    train(pycrfsuite, tmp_path / "model", [[["a", "bb"], ["c" * 13]]], [["P", "Q"]])
    data, refused = (tmp_path / "model").read_bytes(), 0
    whole = crfsuite_binary.decode(data, "model")
    for at in range(len(data) - 3):
        for value in (1, 2**31, 2**32 - 1) if any(data[at : at + 4]) else (2**32 - 1,):
            damaged = data[:at] + struct.pack("<I", value) + data[at + 4 :]
            try:
                found = crfsuite_binary.decode(damaged, "model")
            except ValueError:
                refused += 1
                continue
            assert list(map(list, found[:2])) == list(map(list, whole[:2]))
            # The format repeats a feature's source, but not its label.
            assert np.array_equal(found.keys // 2, whole.keys // 2)
    assert refused > len(data) / 2


def test_the_command(theirs, write, tmp_path, capsys):
    def run(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    run("convert", theirs, tmp_path / "model.loglin")
    run("convert", tmp_path / "model.loglin", tmp_path / "back.crfsuite")
    assert (tmp_path / "back.crfsuite").read_bytes() == theirs.read_bytes()
    items = write("?\tsize:9\n?\tflag\n")
    expected = opened(pycrfsuite, theirs).tag([{"size": 9}, ["flag"]])
    for model in (theirs, tmp_path / "model.loglin"):
        assert run("predict", model, items).split() == expected
        assert "CRF" in run("inspect", model)
        assert "accuracy" in run("evaluate", model, write("A\tflag\n", "gold"))
