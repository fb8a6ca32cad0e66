"""The weights of a mixture of language models, by EM on held-out text."""

from typing import NamedTuple

import numpy as np

from loglin_core.formats.sentences import text_batches
from loglin_core.models.base import Summary
from loglin_core.models.chains.ngram_tables import NGramTables
from loglin_core.solvers.em import em
from loglin_core.support import checks
from loglin_core.support.arrays import Floats
from loglin_core.support.normalization import Form


class _Steps(NamedTuple):
    """A row for each word, with its probability under each model over the largest of those."""

    shares: Floats
    offset: float  # the sum of the logarithms of those largest

    def start(self, random: object, attempt: int) -> Floats:
        return np.full(self.shares.shape[1], 1 / self.shares.shape[1])

    def step(self, weights: Floats) -> tuple[float, Floats]:
        posteriors = weights * ((1 / (self.shares @ weights)) @ self.shares)
        return self.value(weights), posteriors / posteriors.sum()

    def value(self, weights: Floats) -> float:
        return -float(np.log(self.shares @ weights).sum()) - self.offset


def word_scores(models: list[NGramTables], X: object, form: Form) -> Floats:
    """Return log p of each word, with a column for each model, over the mixture's vocabulary."""
    alone = [NGramTables.mixture(models, row) for row in np.eye(len(models))]
    words, n_threads = alone[0].vocabulary, checks.threads(None)
    parts = [np.empty((0, len(models)))]
    for batch in text_batches(X, form, models[0].characters):
        columns = [each.table.score(batch, words, True, True, True, n_threads)[3] for each in alone]
        parts.append(np.column_stack(columns))
    return np.vstack(parts)


def mixture_weights(scores: Floats) -> tuple[Floats, Summary]:
    """Return the weights under which words are likeliest, given a column of log p for each model.

    Words that no model can produce are left out.
    """
    scores = scores[scores.max(axis=1) > -np.inf]
    if not len(scores):
        raise ValueError("the held-out text has no word that any of the models can produce")
    tops = scores.max(axis=1, keepdims=True)
    fit = em(_Steps(np.exp(scores - tops), float(tops.sum())), tol=1e-8, max_iter=5000)
    return fit.tables, Summary(fit.objective, "em", fit.converged, fit.history)
