"""The HMM aligner's recursions on long pairs, against dense ones over all 2 I states."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import loglin_core as ll
from loglin_core._native.alignment import JUMPS_AT, STEPS, ZERO_STEP
from loglin_core.models.alignment.bitext import Bitext

NULL = 0.2
DISTANCES = np.arange(STEPS) - ZERO_STEP
# The jumps, and the relative tolerance. A Fourier transform loses as many digits as they spread.
JUMPS = {
    "heavy tails": (1 / (1 + (DISTANCES - 1.3) ** 2), 1e-10),
    "at the floor": (np.maximum(np.exp(-np.abs(DISTANCES - 1.3)), 1e-9), 1e-7),
    "below it": (np.maximum(np.exp(-np.abs(DISTANCES - 1.3)), 1e-90), 1e-10),
}


def dense_chain(jumps, cells):
    """Return the probabilities of the first state, of transitions, and of each word by state."""
    n = cells.shape[1] - 1
    moves = jumps[ZERO_STEP + np.arange(n) - np.arange(-1, n)[:, None]]
    moves /= moves.sum(axis=1, keepdims=True)
    onward = np.hstack([(1 - NULL) * moves[1:], NULL * np.eye(n)])
    words = np.hstack([cells[:, 1:], np.repeat(cells[:, :1], n, axis=1)])
    return np.append((1 - NULL) * moves[0], NULL * moves[0]), np.vstack([onward, onward]), words


def forward_backward(first, transitions, words):
    """Return the log-likelihood, the states' posteriors and the transitions' counts."""
    alpha, beta, totals = np.empty_like(words), np.ones_like(words), np.empty(len(words))
    for j, word in enumerate(words):
        alpha[j] = word * (alpha[j - 1] @ transitions if j else first)
        totals[j] = alpha[j].sum()
        alpha[j] /= totals[j]
    scaled = words / totals[:, None]
    for j in range(len(words) - 1, 0, -1):
        beta[j - 1] = transitions @ (scaled[j] * beta[j])
    return np.log(totals).sum(), alpha * beta, transitions * (alpha[:-1].T @ (scaled * beta)[1:])


def best_score(first, transitions, words):
    with np.errstate(divide="ignore"):
        first, transitions, words = np.log(first), np.log(transitions), np.log(words)
    best = first + words[0]
    for word in words[1:]:
        best = (best[:, None] + transitions).max(axis=0) + word
    return best.max()


@pytest.mark.parametrize("kind", JUMPS)
@pytest.mark.parametrize(("n", "m"), [(1, 3), (21, 30), (49, 1), (64, 40), (65, 40), (250, 30)])
def test_the_recursions_agree_with_dense_ones(n, m, kind):
    random, (jumps, tolerance) = np.random.default_rng(n), JUMPS[kind]
    source, target = [[f"s{i}" for i in range(n)]], [[f"t{j}" for j in range(m)]]
    model = ll.Aligner(max_iter=1).fit(source, target)
    state, tables = model.state_, model.state_.forward
    parameters = tables.parameters.copy()
    parameters[JUMPS_AT:][:STEPS] = jumps
    probabilities = np.exp(-random.uniform(0, 30, len(tables.sources)))
    tables = replace(tables, parameters=parameters, probabilities=probabilities)
    model.set_state(replace(state, forward=tables))
    given = [None, *source[0]]
    cells = np.array([[model.translation_probability(f, e) for e in given] for f in target[0]])
    first, transitions, words = dense_chain(jumps, cells)
    likelihood, posteriors, counts = forward_backward(first, transitions, words)

    text = Bitext.read(source, target, (state.source_words, state.target_words), False, None)[0]
    found, _, found_counts = tables.expect(text, "hmm", 1)
    assert found == pytest.approx(likelihood, tolerance)
    assert_allclose(model.predict_proba(source, target)[0].T, posteriors[:, :n], 10 * tolerance)
    moves = np.vstack([posteriors[0, :n] + posteriors[0, n:], counts[:n, :n] + counts[n:, :n]])
    places = (ZERO_STEP + np.arange(n) - np.arange(-1, n)[:, None]).ravel()
    assert_allclose(found_counts[:STEPS], np.bincount(places, moves.ravel(), STEPS), 0, tolerance)
    shares = moves.sum(axis=1) / jumps[places].reshape(-1, n).sum(axis=1)
    normalizers = np.bincount(places, np.repeat(shares, n), STEPS)
    assert_allclose(np.cumsum(found_counts[STEPS : 2 * STEPS]), normalizers, 0, tolerance)

    links = tables.viterbi(text, 1)[:, None]
    allowed = np.hstack([links == np.arange(1, n + 1), np.repeat(links == 0, n, axis=1)])
    best = best_score(first, transitions, words)
    assert best_score(first, transitions, words * allowed) == pytest.approx(best, 1e-12)
