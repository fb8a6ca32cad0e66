"""Counting at scale, and the ways to query a language model."""

import gzip
import json
import pickle
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import loglin_core as ll
from loglin_core._native.ngrams import Counts
from loglin_core.compat import kenlm
from loglin_core.formats.sentences import text_batches

# KenLM's build_binary made the second from the first, which is `NGram(4).fit(text(60, 0, 30))`.
ARPA, PROBING = (
    Path(__file__).parents[2] / "formats/kenlm" / k for k in ("small.arpa", "small.probing")
)
pytestmark = pytest.mark.filterwarnings("ignore:the text is too small")


def text(n, seed, n_words=300):
    draw = np.random.default_rng(seed)
    return [
        [f"w{k % n_words}" for k in draw.zipf(1.4, draw.integers(12)).tolist()] for _ in range(n)
    ]


TRAIN, TEST = text(1500, 0), text(100, 1, 400)
SHORT = [*text(60, 0, 30), *text(30, 1, 40)]


@pytest.fixture(scope="module")
def lm():
    return ll.NGram(4).fit(TRAIN)


def counted(X, order):
    framed = [("<s>", *x, "</s>") for x in X]
    return Counter(
        (x[t - k : t], x[t])
        for x in framed
        for t in range(1, len(x))
        for k in range(min(order, t + 1))
    )


def test_repeats_are_counted_but_not_kept():
    X = text(300, 2, 6)
    counts = ll.NGram(4, "witten-bell").fit(X * 100).counts_
    assert {k: n / 100 for k, n in counts.items() if n} == counted(X, 4)
    stream = Counts(4)
    for batch in text_batches(X * 100, None):
        stream.add(batch)
    assert len(stream.contents()[1]) < 25 * sum(map(len, X))


@pytest.mark.parametrize("prune", [0, [0, 0, 1]])
def test_threads_and_a_budget_give_the_same_model(prune):
    X = text(25_000, 3, 50_000)
    expected = ll.NGram(3, n_threads=1, prune=prune).fit(X)
    for options in ({"n_threads": 3}, {"memory": "100kB"}):
        model = ll.NGram(3, prune=prune, **options).fit(iter(X))
        assert_array_equal(
            model.log_probability(X[::9] + TEST), expected.log_probability(X[::9] + TEST)
        )
        assert model.objective_ == pytest.approx(expected.objective_, rel=1e-12)


def forms(lm):
    yield lm
    yield lm.compress(bits=8)
    yield ll.NGram.from_kenlm(PROBING)
    yield ll.NGram.mix(
        [lm, ll.NGram(2).fit(TEST), ll.NGram.from_kenlm(PROBING)], weights=[0.5, 0.3, 0.2]
    )


def test_steps_sentences_batches_and_files_agree(lm, tmp_path):
    for model in forms(lm):
        model.save(tmp_path / "model", deflate=False)
        expected = model.surprisal(TEST[:30])
        for other in (ll.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            assert_array_equal(other.log_probability(TEST), model.log_probability(TEST))
        for words, surprisals in zip(TEST, expected, strict=False):
            state, found = model.start(), []
            for word in [*words, "</s>"]:
                score, state = model.step(state, word)
                found.append(-score)
            assert_allclose(found, surprisals, rtol=1e-12)
            assert model.sentence_log_probability(" ".join(words)) == pytest.approx(-sum(found))
            fragment = model.log_probability([words], bos=False, eos=False)[0]
            assert model.sentence_log_probability(words, False, False) == fragment
        shares = model.next_distribution(["w1", "w2"])
        assert sum(shares.values()) == pytest.approx(
            1, abs=0.02 if "packed" in model.state_.parts else 1e-6
        )
        assert np.log(shares["w1"]) == pytest.approx(-model.surprisal([["w1", "w2", "w1"]])[0][2])
        firsts = [x[:1] == ["w1"] for x in model.sample(400, 0, max_length=1)]
        assert np.mean(firsts) == pytest.approx(model.next_distribution()["w1"], abs=0.1)


def test_states_forget_what_cannot_matter(lm):
    after = [lm.step(lm.step(lm.start(), first)[1], "unheard-of")[1] for first in ("w1", "w2")]
    assert len(set(after)) == 1
    with pytest.raises(ValueError, match="another model"):
        lm.step(b"\xff\xff\xff\x0f", "w1")


@pytest.mark.parametrize(("bits", "tolerance"), [(8, 0.1), (16, 1e-3)])
def test_compressing_keeps_every_ngram(lm, bits, tolerance):
    small = lm.compress(bits=bits)
    assert set(small.probabilities_) == set(lm.probabilities_)
    found, expected = (np.concatenate(model.surprisal(TEST)) for model in (small, lm))
    assert_allclose(found, expected, atol=tolerance)


def test_a_model_with_zeros_and_empty_orders_compresses():
    model = ll.NGram(6, "none").fit([["a"], ["b"]])
    assert_array_equal(
        model.compress().log_probability([["a"], ["a", "a"]]), [np.log(0.5), -np.inf]
    )


def test_mixing_finds_the_shares_of_the_text():
    models = [
        ll.NGram(1, "witten-bell").fit([[w + mark for w in x] for x in TRAIN]) for mark in "ab"
    ]
    held_out = [[w + "ab"[k % 4 == 0] for k, w in enumerate(sum(TRAIN[:200], []))]]  # noqa: RUF017
    mixture = ll.NGram.mix(models, held_out)
    assert_allclose(mixture.mixture_weights_, [0.75, 0.25], atol=0.01)
    assert mixture.objective_ == pytest.approx(-mixture.log_probability(held_out).sum())
    with pytest.raises(ValueError, match="no n-grams of its own"):
        mixture.to_arpa("unused")


def test_a_probing_file_scores_as_its_arpa_file():
    ours = [kenlm.Model(path) for path in (ARPA, PROBING)]
    for line in map(" ".join, SHORT):
        for marks in ((True, True), (False, False)):
            assert_allclose(
                *(np.array(list(m.full_scores(line, *marks)), float) for m in ours), atol=1e-5
            )
    with pytest.raises(ValueError, match="holds hashes"):
        ll.NGram.from_kenlm(PROBING).counts_  # noqa: B018


@pytest.mark.parametrize("path", [ARPA, PROBING], ids=["arpa", "probing"])
def test_the_stand_in_agrees_with_kenlm(path):
    real = pytest.importorskip("kenlm")
    if real is kenlm:
        pytest.skip("the stand-in is installed")
    ours, theirs = kenlm.Model(path), real.Model(str(path))
    assert (ours.path, ours.order, repr(ours)) == (theirs.path, theirs.order, repr(theirs))
    for words in [*SHORT, ["w1", "</s>", "w2", "<unk>"]]:
        line = " ".join(words)
        assert_allclose(list(ours.full_scores(line)), list(theirs.full_scores(line)), atol=1e-5)
        assert ours.score(line, eos=False) == pytest.approx(theirs.score(line, eos=False), rel=1e-5)
        assert ours.perplexity(line.encode()) == pytest.approx(theirs.perplexity(line), rel=1e-5)
        assert [word in ours for word in words] == [word in theirs for word in words]


def test_the_stand_ins_states():
    model = pickle.loads(pickle.dumps(kenlm.LanguageModel(PROBING)))
    for words in SHORT:
        state = kenlm.State()
        model.BeginSentenceWrite(state)
        for word, expected in zip(
            [*words, "</s>"], model.full_scores(" ".join(words)), strict=True
        ):
            other = kenlm.State()
            assert model.BaseFullScore(state, word, other) == expected
            assert model.BaseScore(state, word, state) == expected[0]
            assert state == other and hash(state) == hash(other) and not state < other
    model.NullContextWrite(state)
    assert state == kenlm.State() != other
    with pytest.raises(OSError, match="Cannot read model"):
        kenlm.Model(__file__)


def test_damaged_probing_files_are_refused_or_harmless(write):
    data, draw, n_refused = PROBING.read_bytes(), random.Random(0), 0
    for size in range(0, len(data), 97):
        with pytest.raises(ValueError, match="cannot be read"):
            ll.NGram.from_kenlm(write(data[:size]), mmap=False)
    for _ in range(300):
        damaged, at = bytearray(data), draw.randrange(draw.choice([160, len(data)]))
        size = min(draw.choice([1, 4, 3000]), len(data) - at)
        damaged[at : at + size] = draw.choice([draw.randbytes(size), bytes(size), b"\x01" * size])
        try:
            scores = ll.NGram.from_kenlm(write(bytes(damaged)), mmap=False).log_probability(SHORT)
        except ValueError:
            n_refused += 1
        else:
            assert not np.isnan(scores).any()
    assert n_refused > 150
    with pytest.raises(ValueError, match="a quantised trie"):
        ll.NGram.from_kenlm(write(data[:96] + b"\3" + data[97:]))


def test_the_command_filters_text_records_and_tables(lm, run, write):
    lm.save("model")
    lines = [" ".join(x) for x in TEST]
    perplexities = lm.perplexities(TEST)
    bound = float(np.median(perplexities)) + 1e-3
    kept = [line for line, value in zip(lines, perplexities, strict=True) if value <= bound]
    write(gzip.compress("\r\n".join([*lines, ""]).encode()), "in.txt.gz")
    assert run("score", "model", "in.txt.gz", "--max", bound).splitlines() == kept
    records = [{"id": k, "body": line} for k, line in enumerate(lines)]
    write("\n".join(map(json.dumps, records)), "in.jsonl")
    printed = run("score", "model", "in.jsonl", "--text", "body", "--max", bound)
    assert [json.loads(line)["body"] for line in printed.splitlines()] == kept
    pq.write_table(pa.Table.from_pylist(records), "in.parquet")
    run("score", "model", "in.parquet", "--text", "body", "--max", bound, "-o", "out.parquet")
    assert pq.read_table("out.parquet")["body"].to_pylist() == kept
    document = json.dumps({"text": "w1 w2\n\nw3 new\n"})
    found = json.loads(run("score", PROBING, "--format", "jsonl", "--unknown", stdin=document))
    expected = ll.NGram.from_arpa(ARPA).perplexity([["w1", "w2"], ["w3", "new"]])
    assert (found["perplexity"], found["unknown_share"]) == (
        pytest.approx(expected, abs=1e-3),
        0.25,
    )


DOCUMENTS = ["w1 w2\r\n \r\nw3 new\n", "w2", "", "\n\n", " ", "\ne\u0301 w1\nw1"]
THEIR_LINES = [["w1 w2", "w3 new"], ["w2"], [""], [""], [" "], ["\xe9 w1", "w1"]]


@pytest.mark.parametrize("unit", ["words", "characters"])
@pytest.mark.parametrize("given", [pa.array, ll.formats.Lines])
def test_each_line_of_a_document_is_a_sentence(unit, given):
    split = str.split if unit == "words" else list
    documents = [list(map(split, lines)) for lines in THEIR_LINES]
    lm = ll.NGram(2, "witten-bell", unit=unit).fit(given(DOCUMENTS))
    sentences = [x for each in documents for x in each]
    assert dict(lm.counts_) == dict(ll.NGram(2, "witten-bell", unit=unit).fit(sentences).counts_)
    assert_allclose(lm.perplexities(given(DOCUMENTS)), list(map(lm.perplexity, documents)))
    for found, each in zip(lm.surprisal(given(DOCUMENTS)), documents, strict=True):
        assert_array_equal(found, np.concatenate(lm.surprisal(each)))


def test_the_command_scores_documents_as_python_does(lm, run, write):
    lm.save("model")
    column = pa.array([*DOCUMENTS, None])
    assert lm.unknown_shares(column)[0] == 0.25
    for texts in (column, pa.array([*TEST, None])):
        pq.write_table(pa.table({"text": texts}), "in.parquet")
        run("score", "model", "in.parquet", "--unknown", "-o", "out.parquet")
        written = pq.read_table("out.parquet")
        assert_array_equal(written["perplexity"], lm.perplexities(texts))
        assert_array_equal(written["unknown_share"], lm.unknown_shares(texts))
    records = "".join(
        json.dumps({"text": text, "perplexity": 7}) + "\n" for text in column.to_pylist()
    )
    found = list(map(json.loads, run("score", "model", write(records, "a.jsonl")).splitlines()))
    assert {record["perplexity"] for record in found} == {7}
    assert [x["perplexity_"] for x in found] == lm.perplexities(column).round(4).tolist()
    assert "this file is JSON" in run("score", "model", write(records, "a.txt"), status=2)
    assert "nothing would be" in run("score", "model", "--min", 9, "--max", 2, status=2)
