"""The messages of a training run. Programs parse them, so they keep CRFsuite's shape."""

import time
from collections.abc import Iterator, Mapping

import numpy as np

from loglin_core.compat.pycrfsuite._fitting import Labelled
from loglin_core.support.arrays import Floats, Ids


def parameter_lines(parameters: Mapping[str, object], of_features: bool) -> Iterator[str]:
    """Yield a line for each parameter of the features, or for each of the others."""
    for name, value in parameters.items():
        if name.startswith("feature.") == of_features:
            form = "f" if isinstance(value, float) else "d" if isinstance(value, int) else ""
            yield f"{name}: {value:{form}}\n"


def timing_lines(began: float, words: str = "Seconds required") -> list[str]:
    """Return the lines that end a part of the log, with the time since it began."""
    return [f"{words}: {time.perf_counter() - began:.3f}\n", "\n"]


def progress_marks() -> Iterator[str]:
    """Yield a mark for every two per cent: a digit at each ten, and dots between."""
    for percent in range(0, 101, 2):
        yield "." if percent % 10 else str(percent // 10)
    yield "\n"


def iteration_lines(
    algorithm: str, number: int, loss: float, weights: Floats, seconds: float
) -> Iterator[str]:
    """Yield the lines that describe an iteration."""
    yield f"***** {'Epoch' if algorithm == 'l2sgd' else 'Iteration'} #{number} *****\n"
    yield f"Loss: {loss:f}\n"
    yield f"Feature norm: {np.linalg.norm(weights):f}\n"
    yield f"Active features: {np.count_nonzero(weights)}\n"
    yield f"Seconds required for this iteration: {seconds:.3f}\n"


def evaluation_lines(data: Labelled, predicted: Ids, labels: list[str]) -> Iterator[str]:
    """Yield the scores on held-out data. Labels that it lacks count as 0 in the averages."""
    right, totals = predicted == data.gold, np.zeros(3)
    counts = [
        np.bincount(each, minlength=len(labels)).tolist()
        for each in (predicted[right], predicted, data.gold)
    ]
    yield "Performance by label (#match, #model, #ref) (precision, recall, F1):\n"
    for label, match, model, ref in zip(labels, *counts, strict=True):
        shown = ["******"] * 3
        if ref:
            scores = match / max(model, 1), match / ref, 2 * match / (model + ref)
            shown = [f"{score:.4f}" for score in scores]
            totals += scores
        yield f"    {label}: ({match}, {model}, {ref}) ({', '.join(shown)})\n"
    means = ", ".join(f"{total / len(labels):f}" for total in totals)
    yield f"Macro-average precision, recall, F1: ({means})\n"
    whole = np.logical_and.reduceat(right, data.corpus.bounds[:-1])
    for name, flags in (("Item", right), ("Instance", whole)):
        yield f"{name} accuracy: {flags.sum()} / {len(flags)} ({flags.mean():.4f})\n"
