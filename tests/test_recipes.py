"""What the manual's recipes rely on."""

from pathlib import Path

import pytest

import loglin_core as ll
from loglin_core.cli import main


def test_unknown_shares():
    lm = ll.NGram(2, "witten-bell", min_count=2).fit([["a", "b", "rare"], ["a", "b"]])
    lines = ["a x", "", "<s> a rare b <unk> </s>", "a <s> </s> b", "<s>", "x", "</s> <s>"]
    assert lm.unknown_shares(ll.formats.Lines(lines)).tolist() == [0.5, 0, 0.5, 0.5, 0, 1, 1]
    assert lm.unknown_shares([[], []]).tolist() == [0, 0]
    assert lm.unknown_shares([]).shape == (0,)
    letters = ll.NGram(2, "witten-bell", unit="characters").fit(["ab"])
    assert letters.unknown_shares(["abba", "abé?"]).tolist() == [0, 0.5]


def test_score_adds_the_share_of_unknown_words(run):
    ll.NGram(2, "witten-bell").fit([["a", "b"]]).save("lm.loglin")
    plain = run("score", "lm.loglin", stdin="a b\n\na x\n").split()
    both = run("score", "lm.loglin", "--unknown", stdin="a b\n\na x\n")
    assert both == "{}\t0.0000\n{}\t0.0000\n{}\t0.5000\n".format(*plain)
    ll.HMM().fit([["a"]], [["A"]]).save("hmm.loglin")
    assert "n-gram" in run("score", "hmm.loglin", "--unknown", status=2)


def test_free_text_is_not_silently_a_category(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"New York City;it came on day {k}x;{'ab'[k % 2]}\n" for k in range(8))
    Path("rows.csv").write_text("shop;note;label\n" + rows)
    for flags, warns in ([], True), (["--text", "note"], False):
        assert not main(["train", "maxent", "rows.csv", "-o", "m", "--label", "label", *flags])
        printed = capsys.readouterr().err
        assert ("--text 'note'" in printed) == warns
        assert "shop" not in printed
    with pytest.raises(TypeError, match=r"read_csv\(text="):
        ll.MaxEnt(features=ll.TextFeatures()).fit(*ll.formats.read_csv("rows.csv", "label"))
