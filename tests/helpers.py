"""Independent oracles, and small seeded data sets."""

import itertools

import numpy as np
from scipy.special import logsumexp

CRFSUITE_MODEL = {"transition_pairs": "observed", "boundaries": False}


def enumerate_paths(scores, transitions, start=0.0, end=0.0):
    """Return every path of a chain, and its score."""
    length, n = scores.shape
    paths = np.array(list(itertools.product(range(n), repeat=length)))
    totals = scores[np.arange(length), paths].sum(axis=1)
    matrices = np.broadcast_to(transitions, (length - 1, n, n))
    totals += matrices[np.arange(length - 1), paths[:, :-1], paths[:, 1:]].sum(axis=1)
    return paths, totals + (start + np.zeros(n))[paths[:, 0]] + (end + np.zeros(n))[paths[:, -1]]


def log_space_marginals(scores, transitions):
    """Return log Z and the marginals, by the textbook recurrences."""
    alpha, beta = scores.copy(), np.zeros_like(scores)
    for t in range(1, len(scores)):
        alpha[t] += logsumexp(alpha[t - 1][:, None] + transitions, axis=0)
        beta[-1 - t] = logsumexp(transitions + scores[-t] + beta[-t], axis=1)
    log_z = logsumexp(alpha[-1])
    return log_z, np.exp(alpha + beta - log_z)


def check_derivatives(objective, seed=0, tolerance=2e-6):
    """Compare the gradient and Hessian-vector products with central differences."""
    random = np.random.default_rng(seed)
    w = random.normal(0, 0.5, objective.n_weights)
    gradient = objective.value_and_gradient(w)[1]
    for v in random.normal(size=(3, objective.n_weights)):
        up, down = (objective.value_and_gradient(w + step * v) for step in (1e-5, -1e-5))
        np.testing.assert_allclose(gradient @ v, (up[0] - down[0]) / 2e-5, tolerance, tolerance)
        change = (up[1] - down[1]) / 2e-5
        np.testing.assert_allclose(
            objective.hessian_vector(w, v), change, 0, tolerance * abs(change).max()
        )


def sentences(n=40, n_labels=3, seed=0, longest=7):
    """Return words and labels, in which a word's first letter hints at its label."""
    random = np.random.default_rng(seed)
    X, y = [], []
    for _ in range(n):
        labels = (
            np.cumsum(random.choice(3, random.integers(1, longest), p=[0.2, 0.7, 0.1])) % n_labels
        )
        hints = np.where(random.random(len(labels)) < 0.8, labels, random.integers(n_labels))
        X.append([f"{chr(97 + hint)}{random.integers(4)}" for hint in hints])
        y.append([f"L{label}" for label in labels])
    return X, y


def sequences(n=40, n_labels=3, seed=0, real=False, longest=7):
    """Return `sentences` as attribute lists, or as dicts with real values and a dense block."""
    random = np.random.default_rng(seed)
    words, y = sentences(n, n_labels, seed, longest)
    if not real:
        return [[["bias", word, word[0], "digit" + word[1]] for word in x] for x in words], y
    return [
        [{"word": word, "size": random.normal(), "block": random.normal(size=3)} for word in x]
        for x in words
    ], y


def rows(n=60, n_classes=3, width=5, seed=0):
    """Return a dense matrix with values of both signs, and noisy classes."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, width)) * (random.random((n, width)) < 0.7)
    scores = X @ random.normal(size=(width, n_classes)) + random.gumbel(size=(n, n_classes))
    return X, scores.argmax(axis=1)


def cases(n=40, seed=0):
    """Return matrices of candidates, and noisy choices."""
    random = np.random.default_rng(seed)
    X = [random.normal(size=(random.integers(1, 7), 3)) for _ in range(n)]
    return X, [int(np.argmax(x @ [1, -1, 0.2] + random.gumbel(size=len(x)))) for x in X]


def hide(y, share, seed=0):
    random = np.random.default_rng(seed)
    return [[None if random.random() < share else label for label in labels] for labels in y]


def objectives(model):
    return np.array([record["objective"] for record in model.history_])
