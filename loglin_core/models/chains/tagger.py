"""The verbs of models that label sequences."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from loglin_core._native.features import decode_symbols
from loglin_core.features.labels import LabelSequences, LabelSets, accuracy
from loglin_core.structures.chain import Chain
from loglin_core.structures.chain_batch import ChainBatch
from loglin_core.support import checks, schemes
from loglin_core.support.arrays import Floats, split
from loglin_core.support.predictions import Predictions


class Tagger:
    """A subclass gives its labels, and the chains of some input."""

    @property
    def classes_(self) -> list[Any]:
        """The labels, in the order of the columns of scores and marginals."""
        raise NotImplementedError

    def predict(self, X: Iterable[Any], allowed: Iterable[Any] | None = None) -> list[list[Any]]:
        """Return the best labels for each sequence.

        Parameters
        ----------
        X : iterable of sequences
        allowed : iterable of sequences, optional
            Shaped like `y`: for each item a label, a set of labels, or None for any.

        Returns
        -------
        list of list of labels
        """
        # Made after the labels, this list would set off a garbage collection over all of them.
        chains, predictions = self._allowing(X, allowed), Predictions()
        predictions += decode_symbols(chains.best(), chains.starts, self.classes_)
        return predictions

    def score(self, X: Iterable[Any], y: Iterable[Any], sample_weight: Any = None) -> float:
        """Return the share of items that are labelled right.

        Parameters
        ----------
        X, y : iterables of sequences
            A label that the model does not know is an error of the model; None is not counted.
        sample_weight : array, optional
            One for each sequence.

        Returns
        -------
        float
        """
        chains = self._chains(X)
        weights = checks.sample_weights(sample_weight, len(chains.starts) - 1)
        gold = self._gold(y, chains)
        return accuracy(chains.best(), gold, np.repeat(weights, np.diff(chains.starts)))

    def chain(self, x: Any) -> Chain:
        """Return the Chain of one sequence, whose labels are positions in `classes_`.

        Parameters
        ----------
        x : sequence

        Returns
        -------
        Chain
        """
        chains = self._chains([x])
        block = chains.transitions
        chain = Chain(
            chains.label_scores(), block[:-2], None, block[-2], block[-1], chains.n_threads
        )
        chain._batch = replace(chain._batch, normalization=chains.normalization)
        return chain

    def _chains(self, X: Any) -> ChainBatch:
        raise NotImplementedError

    def _gold(self, y: Any, chains: ChainBatch, name: str = "y") -> LabelSets:
        labelling = LabelSequences(y, name)
        labelling.check_lengths(chains.starts)
        return labelling.against(self.classes_, strict=name == "allowed")

    def _allowing(self, X: Any, allowed: Any) -> ChainBatch:
        chains = self._chains(X)
        if allowed is None:
            return chains
        return replace(chains, allowed=self._gold(allowed, chains, "allowed"))


class ProbabilisticTagger(Tagger):
    """A tagger whose chains are distributions p(y | x)."""

    def predict_marginals(
        self, X: Iterable[Any], allowed: Iterable[Any] | None = None
    ) -> list[Floats]:
        """Return the probability of each label at each position.

        Parameters
        ----------
        X, allowed
            As for `predict`.

        Returns
        -------
        list of ndarray
            Shape (T, L) for each sequence, with columns as in `classes_`.
        """
        chains = self._allowing(X, allowed)
        return split(chains.marginals(), chains.starts)

    def predict_top_k(
        self, X: Iterable[Any], k: int, allowed: Iterable[Any] | None = None
    ) -> list[list[tuple[list[Any], float]]]:
        """Return the k best labellings of each sequence.

        Parameters
        ----------
        X, allowed
            As for `predict`.
        k : int

        Returns
        -------
        list of list of (labels, log probability), best first
        """
        labels = self.classes_
        return [
            [([labels[j] for j in path.tolist()], value) for path, value in paths]
            for paths in self._allowing(X, allowed).top_k(k)
        ]

    def predict_spans(
        self,
        X: Iterable[Any],
        allowed: Iterable[Any] | None = None,
        scheme: str | None = None,
        outside: Any = None,
    ) -> list[list[tuple[int, int, Any, float]]]:
        """Return the spans of the best labelling, as `metrics.span_f1` reads spans.

        Parameters
        ----------
        X, allowed
            As for `predict`.
        scheme, outside
            As for `metrics.span_report`.

        Returns
        -------
        list of list of (start, end, type, probability)
            The probability is that of all labellings that have just this span.
        """
        chains, labels = self._allowing(X, allowed), self.classes_
        roles = schemes.roles_of(labels, scheme, outside)
        kinds = [kind for _, kind in roles.values()]
        types = np.array([-1 if kind is None else kinds.index(kind) for kind in kinds], np.int32)
        continues = np.array(
            [[schemes.continues(roles[a], roles[b]) for b in labels] for a in labels], float
        )
        best, probabilities = chains.best_with_spans(types, continues)
        paths = decode_symbols(best, chains.starts, labels)
        return [
            [(*span, float(own[span[0]])) for span in schemes.spans(path, roles)]
            for path, own in zip(paths, split(probabilities, chains.starts), strict=True)
        ]

    def log_probability(self, X: Iterable[Any], y: Iterable[Any]) -> Floats:
        """Return log p(y | x) for each sequence.

        Parameters
        ----------
        X, y : iterables of sequences
            Hidden labels and sets are summed over. A label that the model lacks gives ``-inf``.

        Returns
        -------
        ndarray
        """
        chains = self._chains(X)
        return chains.log_probability(self._gold(y, chains))
