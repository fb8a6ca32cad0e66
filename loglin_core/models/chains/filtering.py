"""Public methods that all HMMs share: filtering, and the information criteria."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from loglin_core._native import engine
from loglin_core.models.base import Fitted
from loglin_core.models.chains.tagger import FittedTagger
from loglin_core.structures.chain_batch import ChainBatch
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, position, split
from loglin_core.support.types import Inputs, Label

State = TypeVar("State")


class Dynamics(NamedTuple):
    """How a model's states follow each other when the later items are not known."""

    transitions: Floats  # a transition block whose last row weighs all that may follow a state
    any_item: Floats  # each state's score, summed over all items
    states: list[Label]


class FittedHMM(FittedTagger[State], Protocol[State]):
    """A generative model of sequences and their states."""

    def _dynamics(self, state: State) -> Dynamics:
        """Return what filtering needs besides the items' scores."""

    def _require_fitted(self) -> Fitted[State]:
        """Return the state, with any tables that the user gave."""

    def _n_parameters(self, fitted: Fitted[State]) -> int:
        """Return the number of free parameters."""

    def _log_probability(self, chains: ChainBatch, state: State) -> Floats:
        """Return log p(x) for each of some chains."""


class Stream:
    """Filters one sequence as its items come, in constant memory. An HMM's `stream` makes one.

    It keeps to the model as that was then. ``copy.copy`` makes a stream that goes on separately.

    Attributes
    ----------
    classes : list
        The states, in the order of the probabilities.
    n_items : int
        The number of items so far.
    """

    def __init__(self, dynamics: Dynamics, score: Callable[[object], Floats]) -> None:
        self.classes, self.n_items = list(dynamics.states), 0
        self._dynamics, self._score = dynamics, score
        self._belief: Floats | None = None
        self._log_weight = 0.0

    def update(self, item: object) -> Floats:
        """Take in the next item. One that is refused leaves the stream as it was.

        Parameters
        ----------
        item
            A symbol. For a model of numbers, a number, a row or a dict by column; NaN is a missing
            value, and None a missing row.

        Returns
        -------
        ndarray, shape (L,)
            The probability of each state now, given the items so far.
        """
        try:
            scores = self._score(item)
        except (TypeError, ValueError) as error:
            cause = str(error).replace("sequence 0, item 0", "it").replace("sequence 0", "it")
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"item {self.n_items}: {cause.removeprefix('it: ')}") from None
        if len(scores) != 1:
            raise ValueError(f"update takes one item, found {len(scores)}")
        probabilities, beliefs, log_weight = self._run(scores)
        if not probabilities.any():
            raise ValueError(f"item {self.n_items}: the model cannot emit {item!r:.60} here")
        self._belief, self.n_items = beliefs[0], self.n_items + 1
        self._log_weight += float(log_weight[0])
        return np.asarray(probabilities[0])

    def forecast(self, steps: int = 1) -> Floats:
        """Return the distribution of the state at each of the next items.

        For a model with an end decision, each is given that the sequence lasts so long.

        Parameters
        ----------
        steps : int

        Returns
        -------
        ndarray, shape (steps, L)
        """
        checks.cells(checks.count(steps, "steps", 0) * len(self.classes), "the forecast")
        probabilities = self._run(np.tile(self._dynamics.any_item, (steps, 1)))[0]
        for step in np.flatnonzero(~probabilities.any(axis=1))[:1]:
            raise ValueError(f"no sequence of this model goes on for {step + 1} more items")
        return probabilities

    def _run(self, scores: Floats) -> tuple[Floats, Floats, Floats]:
        starts = np.array([0, len(scores)], np.int64)
        return engine.filter_chains(scores, starts, self._dynamics.transitions, self._belief, 1)


def filter(self: FittedHMM[State], X: Inputs) -> list[Floats]:
    """Return the probability of each state at each position, given the items up to there.

    Unlike `predict_marginals` it never looks ahead, not even to see whether the sequence ends.

    Parameters
    ----------
    X : iterable of sequences

    Returns
    -------
    list of ndarray
        Shape (T, L) for each sequence, with columns as in `classes_`.
    """
    chains = self._lattices(X, state := self.state_).chains.scored()
    assert chains.scores is not None
    block, starts = self._dynamics(state).transitions, chains.starts
    probabilities = engine.filter_chains(chains.scores, starts, block, None, chains.n_threads)[0]
    if not (possible := probabilities.any(axis=1)).all():
        raise ValueError(
            f"{position(int(possible.argmin()), starts)}: the model cannot emit it here"
        )
    return split(probabilities, starts)


def aic(self: FittedHMM[State], X: Inputs) -> float:
    """Return Akaike's criterion, ``2 k - 2 log p(X)``, with k as in `n_parameters_`.

    Parameters
    ----------
    X : iterable of sequences

    Returns
    -------
    float
        Lower is better.
    """
    deviance, n_parameters, _ = _measures(self, X)
    return deviance + 2 * n_parameters


def bic(self: FittedHMM[State], X: Inputs) -> float:
    """Return the Bayesian information criterion, ``k log n - 2 log p(X)``, for n items in all.

    Parameters
    ----------
    X : iterable of sequences

    Returns
    -------
    float
        Lower is better.
    """
    deviance, n_parameters, n_items = _measures(self, X)
    return deviance + n_parameters * math.log(n_items)


def _measures(self: FittedHMM[State], X: Inputs) -> tuple[float, int, int]:
    """Return -2 log p(X), the number of parameters, and the number of items."""
    fitted = self._require_fitted()
    chains = self._lattices(X, fitted.state).chains
    if not (n_items := chains.shape[0]):
        raise ValueError("X has no items")
    log_likelihood = float(self._log_probability(chains, fitted.state).sum())
    return -2 * log_likelihood, self._n_parameters(fitted), n_items
