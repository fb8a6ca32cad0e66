"""Seeded data in CRFsuite's forms, and calls that serve the real package and the stand-in alike."""

import numpy as np

LABELS = ["Z", "B-é", "A", "M"]  # not sorted, as CRFsuite's need not be


def sequences(n=40, seed=0):
    """Return (X, y). Names have every length up to 40 bytes, to reach each case of the hash."""
    random, X, y = np.random.default_rng(seed), [], []
    for length in random.integers(1, 8, n):
        labels = random.integers(0, 4, length)
        y.append([LABELS[j] for j in labels])
        X.append(
            [
                {
                    "w": "x" * int(j * 8 + random.integers(14)),
                    "size": float(random.random() + j / 4),
                    "flag": bool(random.integers(2)),
                    "near": {"名": str(random.integers(3)), "list": ["p", f"q{j % 2}", "p"]},
                    b"raw": {f"s{random.integers(4)}", "t"},
                }
                for j in labels
            ]
        )
    return X, y


def train(package, path, X, y, algorithm="lbfgs", params=None):
    trainer = package.Trainer(algorithm, params, verbose=False)
    for x, labels in zip(X, y, strict=True):
        trainer.append(x, labels)
    trainer.train(str(path))
    return trainer


def opened(package, path):
    tagger = package.Tagger()
    tagger.open(str(path))
    return tagger


def marginals(tagger, x, labels=None):
    tagger.set(x)
    labels = labels or tagger.labels()
    return np.array([[tagger.marginal(label, t) for label in labels] for t in range(len(x))])
