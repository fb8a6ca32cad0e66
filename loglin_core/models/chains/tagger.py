"""Public methods that taggers share. A class lists those that it offers, and makes the lattices.

The first three need only scores. The others need chains that are distributions p(y | x).
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol, TypeVar, runtime_checkable

import numpy as np

from loglin_core._native.features import decode_symbols
from loglin_core.features.labels import LabelSequences, LabelSets, accuracy
from loglin_core.structures.chain import Chain, chain_of
from loglin_core.structures.chain_batch import ChainBatch
from loglin_core.support import checks, schemes
from loglin_core.support.arrays import Floats, Offsets, split
from loglin_core.support.predictions import Predictions
from loglin_core.support.types import Inputs, Label, SampleWeight, Targets

State = TypeVar("State")
_Read = TypeVar("_Read", contravariant=True)


class Lattices(NamedTuple):
    """The scored chains of some sequences, and the label of each of their columns."""

    chains: ChainBatch
    labels: list[Label]

    def allowing(self, allowed: object) -> "Lattices":
        """Keep only the paths through the allowed labels."""
        if allowed is None:
            return self
        sets = label_sets(allowed, self.chains.starts, self.labels, "allowed")
        return Lattices(self.chains.allowing(sets), self.labels)


def label_sets(y: object, starts: Offsets, labels: list[Label], name: str = "y") -> LabelSets:
    """Read a label, a set of labels or None for each position. Only `y` may have new labels."""
    sequences = LabelSequences(y, name)
    sequences.check_lengths(starts)
    return sequences.against(labels, strict=name != "y")


@runtime_checkable
class Tagger(Protocol[_Read]):
    """A model that labels sequences."""

    def _lattices(self, X: object, state: _Read) -> Lattices:
        """Score some sequences."""

    def _short_call(self, X: object, state: _Read, marginals: bool) -> list[Any] | None:
        """Return what `ShortTagging.run` does."""


class FittedTagger(Tagger[State], Protocol[State]):
    """A tagger with its state. `issubclass` cannot test for a protocol that has a property."""

    @property
    def state_(self) -> State:
        """The fitted state."""


def predict(
    self: FittedTagger[State], X: Inputs, allowed: Iterable[object] | None = None
) -> list[list[Any]]:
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
    state = self.state_
    if allowed is None and (paths := self._short_call(X, state, False)) is not None:
        return Predictions(paths)
    chains, labels = self._lattices(X, state).allowing(allowed)
    predictions = Predictions()  # made after the labels, it would set off a collection of them all
    predictions += decode_symbols(chains.best(), chains.starts, labels)
    return predictions


def score(
    self: FittedTagger[State], X: Inputs, y: Targets, sample_weight: SampleWeight = None
) -> float:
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
    chains, labels = self._lattices(X, self.state_)
    weights = checks.sample_weights(sample_weight, len(chains.starts) - 1)
    gold = label_sets(y, chains.starts, labels)
    return accuracy(chains.best(), gold, np.repeat(weights, np.diff(chains.starts)))


def chain(self: FittedTagger[State], x: Inputs) -> Chain:
    """Return the Chain of one sequence, whose labels are positions in `classes_`.

    Parameters
    ----------
    x : sequence

    Returns
    -------
    Chain
    """
    return chain_of(self._lattices([x], self.state_).chains)


def predict_marginals(
    self: FittedTagger[State], X: Inputs, allowed: Iterable[object] | None = None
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
    state = self.state_
    if allowed is None and (marginals := self._short_call(X, state, True)) is not None:
        return marginals
    chains = self._lattices(X, state).allowing(allowed).chains
    return split(chains.marginals(), chains.starts)


def predict_top_k(
    self: FittedTagger[State], X: Inputs, k: int, allowed: Iterable[object] | None = None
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
    chains, labels = self._lattices(X, self.state_).allowing(allowed)
    return [
        [([labels[j] for j in path.tolist()], value) for path, value in paths]
        for paths in chains.top_k(k)
    ]


def predict_spans(
    self: FittedTagger[State],
    X: Inputs,
    allowed: Iterable[object] | None = None,
    scheme: str | None = None,
    outside: Label = None,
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
    chains, labels = self._lattices(X, self.state_).allowing(allowed)
    roles = schemes.roles_of(labels, scheme, outside)
    kinds = [kind for _, kind in roles.values()]
    types = np.array([-1 if kind is None else kinds.index(kind) for kind in kinds], np.int32)
    continues = [[schemes.continues(roles[a], roles[b]) for b in labels] for a in labels]
    best, probabilities = chains.best_with_spans(types, np.array(continues, float))
    paths = decode_symbols(best, chains.starts, labels)
    return [
        [(*span, float(by_start[span[0]])) for span in schemes.spans(path, roles)]
        for path, by_start in zip(paths, split(probabilities, chains.starts), strict=True)
    ]


def log_probability(self: FittedTagger[State], X: Inputs, y: Targets) -> Floats:
    """Return log p(y | x) for each sequence.

    Parameters
    ----------
    X, y : iterables of sequences
        Hidden labels and sets are summed over. A label that the model lacks gets ``-inf``.

    Returns
    -------
    ndarray
    """
    chains, labels = self._lattices(X, self.state_)
    return chains.log_probability(label_sets(y, chains.starts, labels))
