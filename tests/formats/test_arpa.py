import numpy as np
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from tests.formats.samples import ARPA

SENTENCES = [["a", "b"], ["b", "a"], ["c"], []]


def log10(path, X=SENTENCES, **marks):
    return ll.NGram.from_arpa(path).log_probability(X, **marks) / np.log(10)


def with_unigram(line):
    return ARPA.replace("1=5", "1=6").replace("\n\n\\2-grams", f"\n{line}\n\n\\2-grams")


@pytest.mark.parametrize("word", ["\v", "\f", "x\vy", "\xa0", "\x1f", "\u2028"])
def test_only_spaces_and_tabs_end_a_field(write, tmp_path, word):
    lm = ll.NGram.from_arpa(write(with_unigram(f"-3\t{word}\t-0.1")))
    lm.to_arpa(tmp_path / "again")
    assert lm.vocabulary_[-1] == word
    assert_allclose(log10(tmp_path / "again", [[word]]), [-0.3 - 3 - 0.1 - 0.6])


@pytest.mark.parametrize(
    "text",
    [
        with_unigram("-2 </s>"),
        with_unigram("-1.5 <UNK>").replace("-1.5 <unk>", "-7 <unk>"),
        ARPA.replace("2=3", "2=4").replace("-0.1 b </s>", "-0.1 b </s>\n-0.1 b </s>"),
        ARPA.replace("1=5", "1=5.0"),
    ],
)
def test_what_kenlm_lets_pass_loads_with_a_warning(write, text):
    expected = log10(write(ARPA))
    with pytest.warns(ll.InputWarning, match=r"line \d+: .*as in KenLM"):
        assert_allclose(log10(write(text)), expected)


def test_minus_99_is_a_number(write):
    assert_allclose(log10(write(ARPA.replace("<s> -0.3", "<s> -99")), [[]]), [-99.6])
    assert_allclose(log10(write(ARPA.replace("-1.5 <unk>", "-99 <unk>")), [["c"]]), [-99.9])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("iARPA\n" + ARPA, "compile-lm"),
        ("\n\ufeffiARPA\n" + ARPA, "compile-lm"),
        ("qARPA 3 256 256 256\n" + ARPA, "quantised"),
        (b"blmt 3 5 3 1\n\xff\x00", "compile-lm"),
        (b"mmap lm http://kheafield.com/code format version 5\n\x00\xff", "KenLM's binary"),
        (ARPA + ARPA, "a second model"),
    ],
)
def test_other_formats_are_named(write, content, cause):
    with pytest.raises(ValueError, match=cause):
        ll.NGram.from_arpa(write(content))


@pytest.mark.parametrize(
    ("bos", "eos", "scores"),
    [
        (True, True, [-0.2, -0.05, -0.5]),
        (True, False, [-0.2, -0.05]),
        (False, True, [-0.5, -0.3, -0.5]),
        (False, False, [-0.5, -0.3]),
    ],
)
def test_sentence_marks_are_optional(write, bos, eos, scores):
    # A back-off of the end mark must never reach the next sentence.
    lm = ll.NGram.from_arpa(write(ARPA.replace("-0.6 </s>", "-0.6 </s> -5")))
    X, nats = [["a", "b"]] * 3, np.log(10) * np.array(scores)
    assert_allclose(lm.surprisal(X, bos, eos), [-nats] * 3)
    assert_allclose(lm.log_probability(X, bos=bos, eos=eos), [nats.sum()] * 3)
    assert_allclose(lm.perplexities(X, bos=bos, eos=eos), [np.exp(-nats.mean())] * 3)
    assert lm.perplexity(X, bos=bos, eos=eos) == pytest.approx(np.exp(-nats.mean()))
    marked = [["<s>"] * bos + ["a", "b"] + ["</s>"] * eos]
    assert_allclose(lm.surprisal(marked, bos=False, eos=False), [-nats])


def test_an_empty_fragment_has_nothing_to_score(write):
    lm = ll.NGram.from_arpa(write(ARPA))
    assert lm.perplexities([[], ["a"], []], bos=False, eos=False)[::2].tolist() == [1, 1]
    with pytest.raises(ValueError, match="no words"):
        lm.perplexity([[]], eos=False)
