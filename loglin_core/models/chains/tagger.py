"""Public methods that taggers share. A class lists those that it offers, and makes the lattices.

The first three need only scores. The others need chains that are distributions p(y | x).
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeVar, overload, runtime_checkable

import numpy as np

from loglin_core._native.features import SpanRoles, decode_symbols
from loglin_core.features.labels import LabelSequences, LabelSets, accuracy
from loglin_core.features.templates import TemplateEncoder
from loglin_core.models.base import Fitted
from loglin_core.models.calibration import best_temperature
from loglin_core.structures.chain import Chain, chain_of
from loglin_core.structures.chain_batch import ChainBatch
from loglin_core.support import checks, schemes
from loglin_core.support.arrays import Floats, Offsets, split, starts_of
from loglin_core.support.arrow import ArrowArray, arrow_column, map_pieces, narrowed, wants_arrow
from loglin_core.support.predictions import Predictions
from loglin_core.support.types import Inputs, Label, SampleWeight, Targets

State = TypeVar("State")
_Model = TypeVar("_Model", bound="FittedTagger[Any]")
_Read = TypeVar("_Read", contravariant=True)


class Lattices(NamedTuple):
    """The scored chains of some sequences, and the label of each of their columns."""

    chains: ChainBatch
    labels: list[Label]

    def at(self, temperature: float | None) -> "Lattices":
        """Divide the scores of paths by a temperature."""
        if temperature is None:
            return self
        return Lattices(replace(self.chains, temperature=temperature), self.labels)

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

    n_threads: int | None

    def _require_fitted(self) -> Fitted[State]: ...
    def _set_temperature(self, fitted: Fitted[State], temperature: float) -> Self: ...


def _calibrated(self: FittedTagger[State], X: object, fitted: Fitted[State]) -> Lattices:
    return self._lattices(X, fitted.state).at(fitted.temperature)


@overload
def predict(
    self: FittedTagger[State],
    X: Inputs,
    allowed: Iterable[object] | None = None,
    output: None = None,
) -> list[list[Any]]: ...
@overload
def predict(
    self: FittedTagger[State],
    X: Inputs,
    allowed: Iterable[object] | None = None,
    *,
    output: Literal["arrow"],
) -> ArrowArray: ...
def predict(
    self: FittedTagger[State],
    X: Inputs,
    allowed: Iterable[object] | None = None,
    output: str | None = None,
) -> list[list[Any]] | ArrowArray:
    """Return the best labels for each sequence.

    Parameters
    ----------
    X : iterable of sequences
        Or an Arrow column of lists, in which a null is an empty sequence.
    allowed : iterable of sequences, optional
        Shaped like `y`: for each item a label, a set of labels, or None for any.
    output : "arrow", optional
        Return an Arrow column of lists, with a null where `X` has one.

    Returns
    -------
    list of list of labels
    """
    state = self.state_
    if allowed is output is None and (paths := self._short_call(X, state, False)) is not None:
        return Predictions(paths)
    is_arrow, column = wants_arrow(output), arrow_column(X)

    def decode(sequences: object) -> tuple[np.ndarray, Offsets, list[Label]]:
        chains, labels = self._lattices(sequences, state).allowing(allowed)
        best = narrowed(chains.best(), len(labels)) if is_arrow else chains.best()
        return best, np.diff(chains.starts), labels

    if column is None or (column.names and not _reads_structs(state)):
        pieces = [decode(X)]
    elif allowed is not None:
        pieces = [decode(column)]
    else:
        pieces = map_pieces(decode, column, checks.threads(self.n_threads))
    best, lengths = (np.concatenate([piece[k] for piece in pieces]) for k in (0, 1))
    starts, labels = starts_of(lengths), pieces[0][2]
    if is_arrow:
        return ArrowArray.of_labels(best, labels).in_lists(starts).null_where(column)
    predictions = Predictions()  # made after the labels, it would set off a collection of them all
    predictions += decode_symbols(best, starts, labels)
    return predictions


def _reads_structs(state: object) -> bool:
    """Tell whether a model takes structs as the columns of tokens, rather than as feature dicts."""
    return isinstance(getattr(state, "encoder", None), TemplateEncoder)


def calibrate(self: _Model, X: Inputs, y: Targets, sample_weight: SampleWeight = None) -> _Model:
    """Fit the temperature that makes the probabilities agree with how often they are right.

    It divides the score of every labelling, so the best labels do not change. It is kept in
    `temperature_` and saved with the model, and the next fit clears it.

    Parameters
    ----------
    X, y, sample_weight
        As for `fit`, but not the training data.

    Returns
    -------
    self
    """
    lattices = self._lattices(X, (fitted := self._require_fitted()).state)
    gold = label_sets(y, lattices.chains.starts, lattices.labels)
    weights = checks.sample_weights(sample_weight, len(lattices.chains.starts) - 1)
    temperature = best_temperature(lambda t: lattices.at(t).chains.log_probability(gold), weights)
    return self._set_temperature(fitted, temperature)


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
    return chain_of(_calibrated(self, [x], self._require_fitted()).chains)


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
    fitted = self._require_fitted()
    is_plain = allowed is None and fitted.temperature is None
    if is_plain and (marginals := self._short_call(X, fitted.state, True)) is not None:
        return marginals
    chains = _calibrated(self, X, fitted).allowing(allowed).chains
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
    chains, labels = _calibrated(self, X, self._require_fitted()).allowing(allowed)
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
        As for `metrics.span_report`. For an HMM with `n_hidden` whose states mark no roles, the
        default is "plain": each run of one state is a span.

    Returns
    -------
    list of list of (start, end, type, probability)
        The probability is that of all labellings that have just this span.
    """
    fitted, short_spans = self._require_fitted(), getattr(self, "_short_spans", None)
    if allowed is outside is None and short_spans is not None:
        found: list[list[tuple[int, int, Any, float]]] | None = short_spans(X, fitted, scheme)
        if found is not None:
            return found
    chains, labels = _calibrated(self, X, fitted).allowing(allowed)
    if scheme is None and getattr(self, "n_hidden", None) and schemes.show_no_roles(labels):
        scheme = "plain"  # numbers are hidden states here, and not the ids of labels like B-PER
    roles = span_roles(labels, scheme, outside)
    return roles.spans(*chains.best_with_spans(roles.types, roles.continues), chains.starts)


def span_roles(labels: list[Label], scheme: str | None, outside: Label = None) -> SpanRoles:
    """Describe how labels mark spans. A label may be listed several times."""
    roles = schemes.roles_of(labels, scheme, outside)
    kinds = [roles[label][1] for label in labels]
    types = np.array([-1 if kind is None else kinds.index(kind) for kind in kinds], np.int32)
    continues = [[schemes.continues(roles[a], roles[b]) for b in labels] for a in labels]
    return SpanRoles(types, np.array(continues, float), kinds)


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
    chains, labels = _calibrated(self, X, self._require_fitted())
    return chains.log_probability(label_sets(y, chains.starts, labels))
