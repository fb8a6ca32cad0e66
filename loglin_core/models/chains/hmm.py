"""The hidden Markov model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Any, Self

import numpy as np

from loglin_core.features.symbols import SymbolEncoder
from loglin_core.models.base import Summary
from loglin_core.models.chains.crf import CRF
from loglin_core.models.chains.feature_hmm import FeatureHMM
from loglin_core.models.chains.generative import JointScores, JointTagger, condition_totals
from loglin_core.models.chains.hmm_data import Sequences
from loglin_core.models.chains.hmm_training import BaumWelch, HMMTables, normalized
from loglin_core.models.checkpoint import watching
from loglin_core.models.linear import Linear
from loglin_core.models.mappings import Key, Names, TableView
from loglin_core.sharding.inputs import shards_of
from loglin_core.solvers.em import em
from loglin_core.solvers.monitor import Callback
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, as_floats
from loglin_core.support.estimator import estimator
from loglin_core.support.normalization import normal_form, normalized_names
from loglin_core.support.values import to_python


@estimator
class HMM(JointTagger[HMMTables], kind="hmm"):
    """A hidden Markov model over symbols: counted from labels, trained by Baum-Welch, or both.

    Each state emits a symbol, and then chooses the next state or the end. Unseen words are scored
    by their shape, their suffix and the same word in other letter cases.

    Parameters
    ----------
    n_hidden : int, optional
        The number of states, which is needed without labels. States beyond the labels are numbers.
    alpha : float
        The pseudo-count of each transition and of each word. 0 turns smoothing off, and makes
        unseen symbols impossible.
    max_iter : int, optional
        The most iterations of EM; 500 by default.
    tol : float
        EM stops when the estimated remaining decrease is below ``tol * max(1, objective)``.
    n_init : int
        Run EM from so many random starts, and keep the best.
    warm_start : bool
        Start EM from the present tables. `from_tables` sets it.
    n_threads, random_state, verbose, normalize
        As for `CRF`.

    Examples
    --------
    >>> hmm = HMM().fit([["dogs", "bark"], ["cats", "purr"]], [["N", "V"], ["N", "V"]])
    >>> hmm.predict([["cats", "bark"]])
    [['N', 'V']]
    """

    n_hidden: int | None = None
    alpha: float = 0.1
    _: KW_ONLY
    max_iter: int | None = None
    tol: float = 1e-5
    n_init: int = 1
    warm_start: bool = False
    n_threads: int | None = None
    random_state: Any = 0
    verbose: bool = False
    normalize: str | None = "NFC"

    @classmethod
    def from_tables(
        cls,
        start: Any,
        transitions: Any,
        emissions: Any,
        end: Any = None,
        states: Sequence[Any] | None = None,
        symbols: Sequence[Any] | None = None,
    ) -> Self:
        """Build a model from probabilities, with ``alpha=0`` and ``warm_start=True``.

        So `fit` starts EM from these tables, and keeps their states, symbols and zeros.

        Parameters
        ----------
        start : array, shape (L,)
        transitions : array, shape (L, L)
        emissions : array, shape (L, V)
        end : array, shape (L,), optional
            The probability of stopping after each state; with its row of `transitions` it sums
            to 1. Without it, the model is normalised for each length.
        states, symbols : list, optional
            Their names; numbers by default.

        Returns
        -------
        HMM
        """
        given = {"start": start, "transitions": transitions, "emissions": emissions, "end": end}
        tables = {
            name: as_floats(table, name) for name, table in given.items() if table is not None
        }
        if tables["emissions"].ndim != 2 or not tables["emissions"].size:
            raise ValueError(
                "emissions must have a row for each state and a column for each symbol"
            )
        n, n_symbols = tables["emissions"].shape
        for name, table in tables.items():
            shape = {"transitions": (n, n), "emissions": (n, n_symbols)}.get(name, (n,))
            if table.shape != shape or not ((table >= 0) & (table <= 1 + 1e-6)).all():
                raise ValueError(f"{name} must hold probabilities, in the shape {shape}")
        states, symbols = _names(states, n, "states"), _names(symbols, n_symbols, "symbols")
        last = tables.get("end", np.ones(n))
        table = np.vstack([tables["emissions"].T, tables["transitions"], tables["start"], last])
        emitted, left = condition_totals(table, end is not None)
        sums = {"start": left[n, 0]}
        sums |= {f"emissions of {state!r}": emitted[k] for k, state in enumerate(states)}
        moves = "transitions" if end is None else "transitions and end"
        sums |= {f"{moves} of {state!r}": left[k, 0] for k, state in enumerate(states)}
        for name, total in sums.items():
            if abs(total - 1) > 1e-4:
                raise ValueError(f"the {name} probabilities sum to {total:.6g}, not to 1")
        table = normalized(table, end is not None)
        symbols, form = normalized_names(symbols)
        state = HMMTables(SymbolEncoder(symbols), states, table, None, end is not None)
        return cls(n_hidden=n, alpha=0.0, normalize=form, warm_start=True).set_state(state, None)

    def fit(
        self,
        X: Iterable[Any],
        y: Iterable[Any] | None = None,
        sample_weight: Any = None,
        callback: Callback | None = None,
    ) -> Self:
        """Count, and run EM if any label is hidden.

        Parameters
        ----------
        X : iterable of sequences of symbols
            Or a Dask bag of them, or of (x, y) pairs.
        y : iterable of sequences, optional
            A label, or a whole sequence, may be None; a label may be a set.
        sample_weight : array, optional
        callback : function, optional
            Gets each record of `history_`, and stops EM by returning True.

        Returns
        -------
        self
        """
        alpha = checks.number(self.alpha, "alpha")
        earlier = self._state if checks.flag(self.warm_start, "warm_start") else None
        parts = shards_of(X, y, sample_weight, needs_y=False)
        data = Sequences(
            parts, self.n_hidden, earlier.states if earlier else [], normal_form(self.normalize)
        )
        steps = BaumWelch(data, alpha, earlier, self._starting_state(), self.n_threads)
        if not data.hides_labels:
            tables = steps.counted()
            summary = Summary(steps.value(tables), "counting", True, [])
        else:
            callback = watching(callback, self, lambda tables: lambda: steps.finished(tables))
            tables, value, converged, history = em(
                steps,
                n_init=self.n_init,
                max_iter=self.max_iter,
                tol=self.tol,
                random_state=self.random_state,
                verbose=self.verbose,
                callback=callback,
            )
            summary = Summary(value, "em", converged, history)
        return self.set_state(steps.finished(tables), summary)

    @property
    def classes_(self) -> list[Any]:
        """The states, in the order of the columns of marginals."""
        return list(self.state_.states)

    @property
    def probabilities_(self) -> Mapping[Key, float]:
        """The probabilities, keyed ``(("emit", state), symbol)`` and ``(("next", state), state)``.

        None stands for the start as a condition, and for the end as a decision.
        """
        return self._view(self.state_.probabilities)

    @property
    def counts_(self) -> Mapping[Key, float]:
        """The counts, expected where labels are hidden, keyed as `probabilities_` is."""
        counts = self.state_.counts
        return self._view(np.zeros_like(self.state_.probabilities) if counts is None else counts)

    def to_loglinear(self, joint: bool = False) -> Any:
        """Return the globally normalised twin, whose weights are the log probabilities.

        It has ``warm_start=True``, so `fit` goes on from there. Zero probabilities stay zero.

        Parameters
        ----------
        joint : bool
            False gives a `CRF` with the same p(y | x), and True a global `FeatureHMM` with the same
            p(x, y).

        Returns
        -------
        CRF or FeatureHMM
        """
        state = self.state_
        if joint:
            return FeatureHMM._twin_of(state.scores, state.states, self.n_threads, self.normalize)
        twin = CRF(pairs="all", warm_start=True, n_threads=self.n_threads, normalize=self.normalize)
        emissions, transitions = np.split(state.scores.table, [len(state.encoder)])
        tables = {"attributes": emissions, "transitions": transitions}
        return twin.set_state(Linear.of_scores(state.encoder, state.states, **tables))

    def _scores(self) -> JointScores:
        return self.state_.scores

    def _view(self, table: Floats) -> TableView:
        state, size = self.state_, len(self.state_.encoder)
        emit, move = ([(kind, each) for each in state.states] for kind in ("emit", "next"))
        onward = Names.of([*state.states, None] if state.ends else state.states)
        return TableView(
            (Names.of([("next", None)]), Names.of(state.states), table[-2:-1]),
            (Names.of(move), onward, np.column_stack([table[size:-2], table[-1]])),
            (Names.of(emit), Names.of(state.encoder), table[:size].T),
        )


def _names(names: Sequence[Any] | None, n: int, what: str) -> list[Any]:
    listed = list(range(n)) if names is None else [to_python(name) for name in names]
    if len(listed) != n or len(set(listed) - {None}) != n:
        raise ValueError(f"{what} must be {n} different names, found {listed!r:.80}")
    return listed
