"""The hidden Markov model."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from loglin_core.features.symbols import SymbolEncoder, is_class
from loglin_core.models.base import Fitted, Summary
from loglin_core.models.chains.crf import CRF
from loglin_core.models.chains.feature_hmm import FeatureHMM
from loglin_core.models.chains.feature_hmm_training import FeatureTables
from loglin_core.models.chains.generative import JointTagger, decision_totals, split_table
from loglin_core.models.chains.hmm_data import HMMData
from loglin_core.models.chains.hmm_training import BaumWelch, HMMTables, normalized
from loglin_core.models.linear import Linear
from loglin_core.models.mappings import Key, Names, TableView
from loglin_core.models.training import train_em
from loglin_core.sharding.shards import Part
from loglin_core.solvers.monitor import Callback
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, as_floats
from loglin_core.support.estimator import estimator
from loglin_core.support.normalization import normalized_names
from loglin_core.support.types import Inputs, Label, RandomState, SampleWeight, Targets
from loglin_core.support.values import to_python


@estimator
class HMM(JointTagger[HMMTables], kind="hmm"):
    """A hidden Markov model over symbols: counted from labels, trained by Baum-Welch, or both.

    Each state emits a symbol, and then chooses the next state or the end. Unseen words are scored
    by their shape, their suffix and the same word in other letter cases.

    Parameters
    ----------
    n_hidden : int, optional
        The number of states, which is needed without labels. States after the labels are numbers.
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
    random_state: RandomState = 0
    verbose: bool = False
    normalize: str | None = "NFC"

    @classmethod
    def from_tables(
        cls,
        start: ArrayLike,
        transitions: ArrayLike,
        emissions: ArrayLike,
        end: ArrayLike | None = None,
        states: Sequence[Label] | None = None,
        symbols: Sequence[Label] | None = None,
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
        emissions, ends = as_floats(emissions, "emissions"), end is not None
        if emissions.ndim != 2 or not emissions.size:
            raise ValueError(
                "emissions must have a row for each state and a column for each symbol"
            )
        n, n_symbols = emissions.shape
        table = np.vstack(
            [
                given_probabilities(emissions, "emissions", n, n_symbols).T,
                given_probabilities(transitions, "transitions", n, n),
                given_probabilities(start, "start", n),
                given_probabilities(end if ends else np.ones(n), "end", n),
            ]
        )
        states, symbols = (
            given_names(states, n, "states"),
            given_names(symbols, n_symbols, "symbols"),
        )
        emitted, left = decision_totals(table, ends)
        moves = "transitions and end" if ends else "transitions"
        sums = {"start": left[n, 0]}
        sums |= {f"emissions of {state!r}": emitted[k] for k, state in enumerate(states)}
        sums |= {f"{moves} of {state!r}": left[k, 0] for k, state in enumerate(states)}
        for name, total in sums.items():
            if abs(total - 1) > 1e-4:
                raise ValueError(f"the {name} probabilities sum to {total:.6g}, not to 1")
        symbols, form = normalized_names(symbols)
        tables = HMMTables(SymbolEncoder(symbols), states, normalized(table, ends), None, ends)
        return cls(n_hidden=n, alpha=0.0, normalize=form, warm_start=True).set_state(tables)

    def fit(
        self,
        X: Inputs,
        y: "Targets | None" = None,
        sample_weight: SampleWeight = None,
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
            Receives each record of `history_`, and stops EM by returning True.

        Returns
        -------
        self
        """
        alpha, earlier = checks.number(self.alpha, "alpha"), self._warm_state()
        known = earlier.states if earlier else []
        data = HMMData(Part(X, y, sample_weight), known, self.n_hidden, self.normalize)
        steps = BaumWelch(data, alpha, earlier, self._starting_state(), self.n_threads)
        if data.hides_labels:
            estimate, summary = train_em(
                self, steps, callback, lambda now: lambda: steps.state(now)
            )
        else:
            estimate = steps.counted()
            summary = Summary(steps.value(estimate), "counting", True, [])
        return self.set_state(steps.state(estimate), summary)

    @property
    def probabilities_(self) -> Mapping[Key, float]:
        """The probabilities, keyed ``(("emit", state), symbol)`` and ``(("next", state), state)``.

        None stands for the start as a condition, and for the end as a decision.
        """
        return _view(state := self.state_, state.probabilities)

    @property
    def counts_(self) -> Mapping[Key, float]:
        """The counts, expected where labels are hidden, keyed as `probabilities_` is."""
        state = self.state_
        return _view(state, 0 * state.probabilities if state.counts is None else state.counts)

    def to_loglinear(self, joint: bool = False) -> CRF | FeatureHMM:
        """Return the equivalent globally normalised model, whose weights are log probabilities.

        It has ``warm_start=True``, so `fit` continues from there. Zero probabilities stay zero.

        Parameters
        ----------
        joint : bool
            False returns a `CRF` with the same p(y | x), and True a global `FeatureHMM` with the
            same p(x, y).

        Returns
        -------
        CRF or FeatureHMM
        """
        scores, n_threads, form = self.state_.joint_scores, self.n_threads, self.normalize
        if joint:
            n = len(scores.states)
            hmm = FeatureHMM(n, "global", warm_start=True, n_threads=n_threads, normalize=form)
            return hmm.set_state(FeatureTables.of_joint_scores(scores))
        emissions, transitions = split_table(scores.table)
        crf = CRF(pairs="all", warm_start=True, n_threads=n_threads, normalize=form)
        blocks = {"attributes": emissions, "transitions": transitions}
        return crf.set_state(Linear.of_scores(scores.symbols, scores.states, **blocks))

    def _n_parameters(self, fitted: Fitted[HMMTables]) -> int:
        """Count each decision's outcomes but one, less the zeros of tables that the user gave."""
        state, given = fitted.state, fitted.given
        free = np.ones(state.probabilities.shape, bool)
        if given is not None and given.probabilities.shape == free.shape:
            free = (given.probabilities > 0) | (state.probabilities > 0)
        emissions, transitions = free[: len(state.encoder)], free[len(state.encoder) :]
        n_emissions = emissions[[not is_class(name) for name in state.encoder.names]].sum()
        n_transitions = transitions[:-1].sum() + state.ends * transitions[-1].sum()
        return int(n_emissions + n_transitions) - 2 * len(state.states) - 1


def _view(state: HMMTables, table: Floats) -> TableView:
    emissions, transitions = split_table(table)
    emit, move = ([(kind, name) for name in state.states] for kind in ("emit", "next"))
    onward = Names.of([*state.states, None] if state.ends else state.states)
    return TableView(
        (Names.of([("next", None)]), Names.of(state.states), transitions[-2:-1]),
        (Names.of(move), onward, np.column_stack([transitions[:-2], transitions[-1]])),
        (Names.of(emit), Names.of(state.encoder), emissions.T),
    )


def given_probabilities(values: object, name: str, *shape: int) -> Floats:
    """Check a table of probabilities that the user gave."""
    table = as_floats(values, name)
    if table.shape != shape or not ((table >= 0) & (table <= 1 + 1e-6)).all():
        raise ValueError(f"{name} must hold probabilities, in the shape {shape}")
    return table


def given_names(names: Sequence[Label] | None, n: int, what: str) -> list[Label]:
    """Check n names that the user gave; None stands for numbers."""
    listed = [to_python(name) for name in (range(n) if names is None else names)]
    if len(listed) != n or len(set(listed) - {None}) != n:
        raise ValueError(f"{what} must be {n} different names, found {listed!r:.80}")
    return listed
