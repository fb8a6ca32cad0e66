import pytest

import loglin_core as ll
from loglin_core.formats import read_alignments
from loglin_core.metrics import alignment_error_rate

SOURCE = [["the", "house"], ["the", "book"], ["a", "book"]]
TARGET = [["das", "Haus"], ["das", "Buch"], ["ein", "Buch"]]


def test_gold_links_must_lie_inside_their_pair(run, write):
    aligner = ll.Aligner("ibm1").fit(SOURCE, TARGET)
    assert aligner.score(iter(SOURCE), iter(TARGET), iter([[(0, 0), (1, 1)]] * 3)) == 1
    with pytest.raises(ValueError, match=r"pair 0: the gold link 2-2 is outside.*base=1"):
        aligner.score(SOURCE, TARGET, [[(1, 1), (2, 2)]] * 3)
    with pytest.raises(ValueError, match="pair 2: the gold link 0-2"):
        aligner.score(SOURCE, TARGET, [[(0, 0)]] * 3, [[], [], [(0, 2)]])
    aligner.save("model")
    pairs, links = write("the house ||| das Haus\n"), write("1-1 2-2\n", "links")
    assert "position 2" in run("evaluate", "model", pairs, "--links", links, status=2)
    assert "rate: 0.0000" in run("evaluate", "model", pairs, "--links", links, "--links-base", 1)


def test_a_long_file_without_a_zero_needs_its_base(write):
    path = write("1-1 2?2\n" * 10)
    with pytest.raises(ValueError, match="count from 1; set `base`"):
        read_alignments(path)
    assert read_alignments(path, base=1) == ([{(0, 0)}] * 10, [{(0, 0), (1, 1)}] * 10)
    assert read_alignments(path, base=0)[0] == [{(1, 1)}] * 10
    with pytest.raises(ValueError, match="line 2: found position 0"):
        read_alignments(write("1-1\n0-1\n"), base=1)


def test_a_naacl_file_may_count_from_zero(write):
    path = write("1 0 0 S\n1 1 1 S\n")
    with pytest.raises(ValueError, match=r"line 1: .* set `base`"):
        read_alignments(path)
    assert read_alignments(path, base=0)[0] == [{(0, 0), (1, 1)}]
    assert read_alignments(path, base=1)[0] == [{(0, 0)}]


@pytest.mark.parametrize(
    ("gold", "cause"),
    [([[]], "no gold links"), ([[("0", "0")]], "integer"), ([[(-1, 0)]], "negative")],
)
def test_links_that_could_never_match_are_refused(gold, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        alignment_error_rate(gold, [[]])


def test_pairs_without_gold_links_get_a_warning():
    with pytest.warns(ll.InputWarning, match="19 of the 20 pairs have no gold links"):
        alignment_error_rate([[(0, 0)]] + [[]] * 19, [[(0, 0)]] * 20)
