"""Counting (attribute, label) pairs. The oracle is a Counter."""

from collections import Counter

import numpy as np
import pytest

from loglin_core._native.features import count_pairs, encode_symbols
from loglin_core.features.corpus import Corpus
from loglin_core.support.arrays import starts_of


@pytest.mark.parametrize("n_threads", [1, 5])
@pytest.mark.parametrize(("n_attributes", "n_dense"), [(2, 0), (256, 2), (16384, 0), (70_001, 1)])
def test_pairs_are_counted_as_a_counter_does(n_attributes, n_dense, n_threads):
    random, n_rows = np.random.default_rng(n_attributes), 3000
    offsets = starts_of(random.choice([0, 3, 1100], n_rows, p=[0.2, 0.7, 0.1]))
    ids = (random.zipf(1.2, offsets[-1]) % n_attributes).astype(np.int32)
    dense_ids = np.array([n_attributes - 1, 1][:n_dense], np.int32)
    corpus = Corpus(offsets, ids, None, dense_ids, np.ones((n_rows, n_dense)))
    rows = [np.flatnonzero(random.random(n_rows) < p).astype(np.int32) for p in (0.05, 0, 0.6)]
    expected = Counter(
        (attribute, label)
        for label, listed in enumerate(rows)
        for row in listed
        for attribute in ids[offsets[row] : offsets[row + 1]].tolist() + dense_ids.tolist()
    )
    starts, labels, counts = count_pairs(corpus, n_attributes, rows, n_threads)
    attributes = np.repeat(np.arange(n_attributes), np.diff(starts))
    pairs = zip(attributes.tolist(), labels.tolist(), strict=True)
    assert list(zip(pairs, counts.tolist(), strict=True)) == sorted(expected.items())


def test_fresh_strings_that_differ_in_one_place_are_told_apart():
    words = ["", "é", *("\0" * n for n in range(1, 19))]
    words += ["a" * k + "b" + "a" * (n - k) for n in range(18) for k in range(n + 1)]
    text, numbers = [word.encode().decode() for word in words * 8], {}
    ids, _ = encode_symbols([text], numbers, "word")
    assert list(numbers) == words
    assert ids.tolist() == list(range(len(words))) * 8
