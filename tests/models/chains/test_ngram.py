from collections import Counter
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chisquare

import loglin_core as ll
from loglin_core.formats import Lines

SMOOTHINGS = ["kneser-ney", "witten-bell", "additive", "none"]
ARPA = """made by hand
\\data\\
ngram 1=4
ngram 2=2

\\1-grams:
-99\t<s>\t-0.5
-0.5\t</s>
-0.4\ta\t-0.25
-0.7\tb

\\2-grams:
-0.1\t<s> a
-0.2\ta b

\\end\\
"""
pytestmark = pytest.mark.filterwarnings("ignore:the text is too small")


def corpus(n=300, seed=0):
    random = np.random.default_rng(seed)
    return [[f"w{k}" for k in random.zipf(1.5, random.integers(9)) % 90] for _ in range(n)]


def by_definition(X, order, smoothing):
    framed = [("<s>", *x, "</s>") for x in X]
    raw = Counter(
        x[i : i + n] for x in framed for n in range(1, order + 1) for i in range(len(x) - n + 1)
    )
    del raw[("<s>",)]
    counts, size = dict(raw), sum(len(gram) == 1 for gram in raw) + 1
    if smoothing == "kneser-ney":
        counts |= Counter(gram[1:] for gram in raw if len(gram) > 1)

    @cache
    def discount(n, count):
        t = Counter(c for gram, c in counts.items() if len(gram) == n)
        return count and count - (count + 1) * t[1] / (t[1] + 2 * t[2]) * t[count + 1] / t[count]

    def p(context, word):
        seen = [c for gram, c in counts.items() if gram[:-1] == context]
        count, n = counts.get((*context, word), 0), len(context) + 1
        lower = p(context[1:], word) if context else 1 / size
        if smoothing == "additive":
            return (count + 1) / (sum(seen) + size)
        if not seen or smoothing == "none":
            return count / sum(seen) if seen else lower
        if smoothing == "witten-bell":
            return (count + len(seen) * lower) / (sum(seen) + len(seen))
        reserved = sum(discount(n, min(c, 3)) for c in seen)
        return (count - discount(n, min(count, 3)) + reserved * lower) / sum(seen)

    return raw, p


@pytest.mark.parametrize("order", [1, 2, 4])
@pytest.mark.parametrize("smoothing", SMOOTHINGS)
def test_probabilities_follow_their_definitions(order, smoothing):
    lm = ll.NGram(order, smoothing).fit(corpus())
    raw, p = by_definition(corpus(), order, smoothing)
    X = [*corpus(3), *corpus(6, 1), ["w1", "new", "w1"], []]
    for x, values in zip(X, lm.surprisal(X), strict=True):
        framed = ("<s>", *x, "</s>")
        expected = [p(framed[max(t + 1 - order, 0) : t], framed[t]) for t in range(1, len(framed))]
        assert_allclose(np.exp(-values), expected, 1e-12)
        assert lm.next_distribution(x)["</s>"] == pytest.approx(expected[-1], 1e-12)
    assert {(*context, word): n for (context, word), n in lm.counts_.items() if n} == raw
    assert lm.objective_ == pytest.approx(-lm.log_probability(corpus()).sum())


@pytest.mark.parametrize("options", [{}, {"prune": 1}, {"prune": [0, 0, 2]}, {"min_count": 4}])
@pytest.mark.parametrize("smoothing", SMOOTHINGS)
def test_distributions_sum_to_one_and_survive_arpa(smoothing, options, tmp_path):
    lm, X = ll.NGram(4, smoothing, **options).fit(corpus()), corpus(20) + corpus(20, 1)
    lm.to_arpa(tmp_path / "lm.arpa")
    again = ll.NGram.from_arpa(tmp_path / "lm.arpa")
    for x in X:
        assert sum(lm.next_distribution(x).values()) == pytest.approx(1, abs=1e-13)
    assert_allclose(again.log_probability(X), lm.log_probability(X), 1e-10)
    assert lm.objective_ == pytest.approx(-lm.log_probability(corpus()).sum())
    if "prune" in options:
        assert min(n for (context, _), n in lm.counts_.items() if len(context) > 1) > 1


def test_a_cut_off_is_the_same_as_writing_unk():
    counts = Counter(word for x in corpus() for word in x)
    replaced = [[word if counts[word] >= 4 else "<unk>" for word in x] for x in corpus()]
    expected = ll.NGram().fit(replaced).probabilities_
    assert ll.NGram(min_count=4).fit(corpus()).probabilities_ == pytest.approx(dict(expected))
    assert ll.NGram(max_words=2).fit(corpus()).vocabulary_ == ["<unk>", "</s>", "w1", "w2"]


def test_files_lines_marks_and_threads_agree(write):
    X = corpus(9000)
    text = "\ufeff" + "".join(" " + " \t".join(x) + "\r\n" for x in X)
    expected = ll.NGram(n_threads=1).fit(X).log_probability(X).tolist()
    with open(write(text), encoding="utf-8") as file:
        for given in (write(text), file, Lines(map(" ".join, X)), (["<s>", *x, "</s>"] for x in X)):
            assert (
                ll.NGram(n_threads=2).fit(given).log_probability(write(text)).tolist() == expected
            )
    for bad in ("a b", ["a b"], [["a", 1]]):
        with pytest.raises(TypeError, match=r"list of|must be a string"):
            ll.NGram().fit(bad)
    with pytest.raises(ValueError, match="nothing to train on"):
        ll.NGram().fit([[], []])


def test_a_stray_carriage_return_ends_no_line(write):
    assert list(Lines(write("a\rb\nc\r\n"))) == ["a\rb", "c"]
    assert list(Lines(write("a\rb\r"))) == ["a", "b"]


def test_characters(tmp_path):
    lm = ll.NGram(30, unit="characters").fit(["é a", "a é 犬"])
    assert lm.counts_[(" ", "é"), " "] == 1
    lm.to_arpa(tmp_path / "lm")
    again = ll.NGram.from_arpa(tmp_path / "lm")
    assert again.perplexity([list("a é")]) == pytest.approx(lm.perplexity(["a é"]))
    assert again.perplexity(Lines(["a é\n"])) == again.perplexity(["a é"])


def test_small_texts_fall_back_with_a_warning():
    with pytest.warns(UserWarning, match="discounts for order 1, 2"):
        lm = ll.NGram(2).fit([["a", "b"], ["c"]])
    assert np.isfinite(lm.perplexity([["new", "words"]]))
    assert sum(lm.next_distribution(["a"]).values()) == pytest.approx(1)


def test_continuation_counts():
    lm = ll.NGram(2).fit([["San", "Francisco"]] * 20 + [[word, "glasses"] for word in "abcde"])
    shares = lm.next_distribution(["unseen"])
    assert shares["glasses"] > shares["Francisco"]


@pytest.mark.parametrize("smoothing", SMOOTHINGS[:3])
def test_samples_follow_the_model(smoothing):
    lm = ll.NGram(3, smoothing).fit(corpus())
    drawn = Counter([*x, "</s>"][0] for x in lm.sample(40_000, 0, ["w1", "w2"], 1))
    shares = lm.next_distribution(["w1", "w2"])
    assert (
        chisquare([drawn[w] for w in shares], 40_000 * np.array([*shares.values()])).pvalue > 1e-3
    )
    assert np.mean([x == ["w1"] for x in lm.sample(20_000, 0)]) == pytest.approx(
        np.exp(lm.log_probability([["w1"]])[0]), abs=0.008
    )


@pytest.mark.parametrize("text", [ARPA, ARPA.replace("\t", "  ").replace("\n", "\r\n")])
def test_an_arpa_file_backs_off(write, text):
    scores = ll.NGram.from_arpa(write(text)).log_probability([["a", "b"], ["b", "a"], ["c"]])
    assert_allclose(scores / np.log(10), [-0.8, -2.35, -101])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("-0.4", "x", "line 9: .*not a number"),
        ("-0.4", "0.4", "line 9: .*above 0"),
        ("a b", "a c", "line 14: word 2 is not among"),
        ("a b", "<s> a", "line 14: .*twice"),
        ("a b", "a", "line 14: expected a number, 2 word"),
        ("1=4", "1=5", "line 12: the header promises 1 more"),
        ("2=2", "2=1", "line 14: expected .end"),
        ("2=2", "2=99999999999999", "line 16: the header"),
        ("\\end\\\n", "", "line 15: .*cut short"),
        ("\\data", "", "not ARPA"),
        ("</s>", "c", "line 12: .*</s>"),
    ],
)
def test_a_damaged_arpa_file_names_the_line(write, old, new, cause):
    with pytest.raises(ValueError, match=cause):
        ll.NGram.from_arpa(write(ARPA.replace(old, new)))
