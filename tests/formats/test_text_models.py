"""Models that the real Wapiti and CRF++ wrote, beside those programs' answers."""

import gzip
import re
from itertools import chain

import numpy as np
import pytest

import loglin_core as ll
from tests import peers
from tests.peers import RECORDED, last_columns, toy_data

PRINTED = 2e-6  # both programs print six decimals, and CRF++ sums in float32
WAPITI, CRFPP = (RECORDED / "crf.wapiti").read_bytes(), (RECORDED / "crf.crfpp").read_bytes()
FILES = {"wapiti": (ll.CRF.from_wapiti, WAPITI), "crfpp": (ll.CRF.from_crfpp, CRFPP)}


def check_wapiti(name, folder, seed=0):
    model = (ll.MEMM if name == "memm" else ll.CRF).from_wapiti(folder / f"{name}.wapiti")
    X = toy_data(12, seed + 1, name)[0]
    best = (folder / f"{name}.best").read_text(encoding="utf-8")
    labels = [[row[0] for row in rows] for rows in last_columns(best, 2)]
    assert model.predict(X) == labels
    if name == "memm":  # Wapiti prints the probability of the best path, but no marginals
        expected = [float(each) for each in re.findall(r"^# 0 (\S+)$", best, re.MULTILINE)]
        np.testing.assert_allclose(np.exp(model.log_probability(X, labels)), expected, 0, PRINTED)
        return
    answers = last_columns((folder / f"{name}.marginals").read_text(encoding="utf-8"), 1)
    expected = [float(cell.split("/")[1]) for rows in answers for (cell,) in rows]
    found = np.concatenate([model.chain(x).marginals().max(axis=1) for x in X])
    np.testing.assert_allclose(found, expected, 0, PRINTED)


def check_crfpp(folder, seed=0):
    model = ll.CRF.from_crfpp(folder / "crf.crfpp", cost_factor=1.5)
    X = toy_data(12, seed + 1)[0]
    answers = last_columns((folder / "crf.answers").read_text(encoding="utf-8"), 4)
    assert model.predict(X) == [[row[0].split("/")[0] for row in rows] for rows in answers]
    expected = [[float(cell.split("/")[1]) for cell in row[1:]] for rows in answers for row in rows]
    found = np.concatenate([model.chain(x).marginals() for x in X])
    np.testing.assert_allclose(found, expected, 0, PRINTED)


@pytest.mark.parametrize("name", peers.WAPITI_MODELS)
def test_a_recorded_wapiti_model_answers_as_wapiti_did(name):
    check_wapiti(name, RECORDED)


def test_a_recorded_crfpp_model_answers_as_crfpp_did():
    check_crfpp(RECORDED)


@pytest.mark.parametrize("name", peers.WAPITI_MODELS)
def test_a_new_wapiti_model_answers_as_wapiti_does(name, tmp_path):
    peers.record_wapiti(name, tmp_path, 5)
    check_wapiti(name, tmp_path, 5)


@pytest.mark.parametrize("algorithm", ["CRF-L2", "CRF-L1"])
def test_a_new_crfpp_model_answers_as_crfpp_does(algorithm, tmp_path):
    peers.record_crfpp(tmp_path, 5, ["-a", algorithm])
    check_crfpp(tmp_path, 5)


def test_training_reaches_wapitis_objective(write, tmp_path):
    X, y = toy_data(30, 0)
    data, templates = peers.write_columns(tmp_path / "data", X, y), write(peers.WAPITI_TEMPLATES)
    options = ["--rho1", 0, "--rho2", 2, "--stopeps", 0, "-i", 100, "--pattern", templates]
    log = peers.run("wapiti", "train", *options, data, tmp_path / "model")[1]
    crf = ll.CRF(ll.Templates.from_wapiti(templates), pairs="all", boundaries=False, tol=1e-9)
    theirs = float(re.findall(r"obj=(\S+)", log)[-1])
    assert crf.fit(X, y).objective_ == pytest.approx(theirs, abs=0.01)  # it prints two decimals


def test_ties_go_to_the_first_label_of_the_file(write):
    text = "#mdl#2#1\n#rdr#1/0/0\n8:*%x[0,0],\n#qrk#2\n1:Z,\n1:A,\n#qrk#1\n2:*a,\n3=0x1p+0\n"
    crf = ll.CRF.from_wapiti(write(text))
    assert crf.classes_ == ["Z", "A"]
    assert dict(crf.edge_weights_) == {("*a", ("Z", "A")): 1}
    assert crf.predict([["b", "b"], ["b", "a", "b"]]) == [["Z", "Z"], ["Z", "A", "Z"]]


def test_each_type_of_wapiti_model_names_its_class():
    with pytest.raises(ValueError, match=r"MEMM\.from_wapiti"):
        ll.CRF.from_wapiti(RECORDED / "memm.wapiti")
    with pytest.raises(ValueError, match=r"CRF\.from_wapiti"):
        ll.MEMM.from_wapiti(RECORDED / "crf.wapiti")


def test_old_headers_and_decimal_weights(write):
    old = re.sub(rb"#mdl#2#(\d+)\n(#rdr#\d+/\d+)/0", rb"#mdl#\1\n\2", WAPITI)
    old = re.sub(rb"-?0x\S+", lambda m: b"%.17e" % float.fromhex(m[0].decode()), old)
    exact = ll.CRF.from_wapiti(write(WAPITI)).weights_
    assert set(exact) - {0} == {float.fromhex(m.decode()) for m in re.findall(rb"-?0x\S+", WAPITI)}
    np.testing.assert_allclose(ll.CRF.from_wapiti(write(old)).weights_, exact, 1e-15)


@pytest.mark.parametrize("program", FILES)
def test_files_as_people_save_them(write, program):
    read, data = FILES[program]
    expected = read(write(data))
    changes = [data.replace(b"\n", end) for end in (b"\r\n", b"\r\r\n", b" \t\n")]
    for changed in (*changes, b"\xef\xbb\xbf" + data, data + b"\n\n", gzip.compress(data)):
        found = read(write(changed))
        assert found.weight_names() == expected.weight_names()
        assert (found.weights_ == expected.weights_).all()


def test_other_encodings(write):
    text = '#mdl#2#2\n#rdr#1/0/0\n13:u%m[0,0,".$"],\n#qrk#2\n1:N,\n1:É,\n'
    text += "#qrk#1\n2:ué,\n0=-0x1p+0\n1=0x1p+0\n"
    path = write(text.encode("latin-1"))
    assert ll.CRF.from_wapiti(path, "latin-1").predict([["thé", "tea"]]) == [["É", "N"]]
    with pytest.raises(ValueError, match=r"line 6: .*`encoding`"):
        ll.CRF.from_wapiti(path)
    wide = write(CRFPP.decode().encode("euc-jp"))
    assert ll.CRF.from_crfpp(wide, "euc-jp").weight_names() == (
        ll.CRF.from_crfpp(RECORDED / "crf.crfpp").weight_names()
    )


@pytest.mark.parametrize("program", FILES)
def test_a_cut_file_is_refused(write, program):
    read, data = FILES[program]
    for end in (0, 3, *range(10, len(data), 397), -1):
        with pytest.raises(ValueError, match=r"file\.txt"):
            read(write(data[:end]))


@pytest.mark.parametrize(
    ("program", "sound", "damaged", "message"),
    [
        ("wapiti", rb"#mdl#2#", rb"#mdl#7#", "line 1: expected a header"),
        ("wapiti", rb"#mdl#2#\d+", rb"#mdl#2#999999999999999", "cut short"),
        ("wapiti", rb"#mdl#2#\d+", rb"#mdl#2#1", "expected the end of the file"),
        ("wapiti", rb"/0\n", rb"/1\n", "maxent mode"),
        ("wapiti", rb"#qrk#3", rb"#qrk#999999999999999", "expected a string"),
        ("wapiti", rb"1:Z,", rb"4000000000:Z,", "expected a string of 4,000,000,000 bytes"),
        ("wapiti", rb"1:Z,", rb"1:A,", "same label twice"),
        ("wapiti", rb"\*:tag=N", rb"x:tag=N", "neither a unigram nor a bigram"),
        ("wapiti", rb"%x\[0,1\]", rb"%y[0,1]", "cannot read"),
        ("wapiti", rb"\n\d+=", rb"\n99999999=", "out of order"),
        ("wapiti", rb"=-?0x\S+", rb"=nan", "finite weight"),
        ("wapiti", rb"=-?0x\S+", rb"=0x1p+999", "finite weight"),
        ("crfpp", rb"version: 100", rb"version: 200", "version: 100"),
        ("crfpp", rb"maxid: \d+", rb"maxid: 999999999999", "maxid"),
        ("crfpp", rb"\n9 B1", rb"\n8 B1", "do not agree"),
        ("crfpp", rb"\n9 B1", rb"\n9 B", "same attribute twice"),
        ("crfpp", rb"\n0\.\d+", rb"\n0,5", "alone on its line"),
        ("crfpp", rb"^version", b"d" + bytes(7), "binary CRF\\+\\+ model"),
    ],
)
def test_damage_is_named(write, program, sound, damaged, message):
    read, data = FILES[program]
    with pytest.raises(ValueError, match=message):
        read(write(re.sub(sound, damaged, data, count=1)))


@pytest.mark.parametrize("name", ["crf.wapiti", "memm.wapiti", "crf.crfpp"])
def test_the_command_knows_a_model_by_its_contents(run, write, tmp_path, name):
    X = toy_data(12, 1)[0]
    source = write((RECORDED / name).read_bytes(), "model.txt")
    run("convert", source, "model.loglin")
    labels = ll.load("model.loglin").predict(X)
    read = {"crf.wapiti": ll.CRF.from_wapiti, "memm.wapiti": ll.MEMM.from_wapiti}
    assert labels == read.get(name, ll.CRF.from_crfpp)(source).predict(X)
    printed = run("predict", source, peers.write_columns(tmp_path / "test.txt", X))
    assert [line.split()[-1] for line in printed.splitlines() if line] == [*chain(*labels)]


def test_the_command_does_not_take_a_column_of_numbers_for_a_counter(run, write):
    X = [[("1", "N", "x"), ("2", "V", "x"), ("3", "D", "x")], [("1", "V", "x"), ("2", "V", "x")]]
    printed = run("predict", RECORDED / "crf.crfpp", peers.write_columns(write(""), X))
    labels = ll.CRF.from_crfpp(RECORDED / "crf.crfpp").predict(X)
    assert [line.split()[-1] for line in printed.splitlines() if line] == [*chain(*labels)]


@pytest.mark.parametrize("name", ["crf", "no-templates"])
def test_an_imported_model_trains_on(name):
    X, y = toy_data(30, 3, name)
    crf = ll.CRF.from_wapiti(RECORDED / f"{name}.wapiti")
    before = crf.objective(X, y).value_and_gradient(crf.weights_)[0]
    kept = set(crf.edge_weights_)
    assert crf.set_params(warm_start=True).fit(X, y).objective_ < before
    assert kept <= set(crf.edge_weights_)
