"""What GaussianHMM and PoissonHMM share: fitting, inference and sampling."""

from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from loglin_core._native.features import decode_symbols
from loglin_core.features.schema import FEW_EXAMPLES
from loglin_core.features.series import as_sequence
from loglin_core.models.base import Fitted, Model, Summary
from loglin_core.models.chains import filtering, tagger
from loglin_core.models.chains.crf import CRF
from loglin_core.models.chains.emissions import Emissions
from loglin_core.models.chains.hmm import given_names, given_probabilities
from loglin_core.models.chains.series_data import SeriesData
from loglin_core.models.chains.series_training import Recipe, SeriesSteps, SeriesTables
from loglin_core.models.linear import Linear
from loglin_core.models.training import train_em
from loglin_core.sharding.shards import Part
from loglin_core.solvers.monitor import Callback, Monitor
from loglin_core.structures.chain_batch import ChainBatch
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, read_only, split
from loglin_core.support.errors import InputWarning, warn
from loglin_core.support.types import Inputs, Label, RandomState, SampleWeight, Targets


class SeriesStream(filtering.Stream):
    """The stream of an HMM over numbers, which can also forecast the values."""

    def __init__(self, tables: SeriesTables) -> None:
        super().__init__(tables.dynamics, partial(_item_scores, tables))
        self._emissions = tables.emissions

    @property
    def log_probability(self) -> float:
        """The log probability of the items so far. It falls sharply at one that is surprising."""
        return self._log_weight

    def forecast_values(self, steps: int = 1) -> tuple[Floats, Floats]:
        """Return the mean and the variance of each column at each of the next items.

        Parameters
        ----------
        steps : int

        Returns
        -------
        means, variances : ndarray, shape (steps, D)
        """
        centres, variances = self._emissions.state_moments()
        checks.cells(checks.count(steps, "steps", 0) * centres.size, "the forecast")
        means = (shares := self.forecast(steps)) @ centres
        return means, np.einsum("tl,tld->td", shares, variances + (centres - means[:, None]) ** 2)


def _item_scores(tables: SeriesTables, item: object) -> Floats:
    return tables.emissions.scores(tables.read([as_sequence(item, tables.emissions.width)]), 1)


class SeriesHMM(Model[SeriesTables]):
    """A hidden Markov model whose items are rows of numbers. A subclass chooses the emissions."""

    n_hidden: int | None
    n_mixtures: int
    alpha: float
    max_iter: int | None
    tol: float
    n_init: int
    random_state: RandomState
    verbose: bool

    predict = tagger.predict
    predict_marginals = tagger.predict_marginals
    predict_top_k = tagger.predict_top_k
    predict_spans = tagger.predict_spans
    score = tagger.score
    chain = tagger.chain
    calibrate = tagger.calibrate
    filter = filtering.filter
    aic = filtering.aic
    bic = filtering.bic

    def fit(
        self,
        X: Inputs,
        y: "Targets | None" = None,
        sample_weight: SampleWeight = None,
        callback: Callback | None = None,
    ) -> Self:
        """Estimate the model: in closed form if nothing is hidden, and else by EM.

        Parameters
        ----------
        X : iterable of sequences
            Each is an array of shape (T,) or (T, D), or a frame, with NaN for a missing value. Or
            a Dask bag of them, or of (x, y) pairs.
        y : iterable of sequences, optional
            A label, or a whole sequence, may be None; a label may be a set.
        sample_weight : array, optional
            How many times each sequence counts.
        callback : function, optional
            Receives each record of `history_`, and stops EM by returning True.

        Returns
        -------
        self
        """
        recipe, earlier = self._recipe(), self._warm_state()
        Monitor(self.tol, self.max_iter, callback)  # which checks them, before any data is read
        if earlier is not None:
            self._check_continues(earlier.emissions)
        known, part = earlier.layout if earlier else None, Part(X, y, sample_weight)
        data = SeriesData(part, known, self.n_hidden, recipe.takes_counts, self.n_threads)
        is_full = recipe.flat(np.ones(1), np.ones(1)).is_full
        size = len(data.states) * recipe.n_mixtures * data.width ** (1 + is_full)
        advice = "check that each sequence has a row for each time, and not a column"
        checks.memory(200.0 * size, f"a model of {data.width:,} columns", advice)
        steps = SeriesSteps(data, recipe, earlier, _possible(self._starting_state(), data.states))
        if data.hides_labels or recipe.n_mixtures > 1 or (is_full and data.has_missing):
            tables, summary = train_em(self, steps, callback, lambda now: lambda: steps.state(now))
        else:
            tables = steps.counted()
            summary = Summary(steps.value(tables), "counting", True, [])
        return self.set_state(steps.state(tables), summary)

    @property
    def classes_(self) -> list[Label]:
        """The states, in the order of the columns of marginals and the rows of the tables."""
        return list(self.state_.states)

    @property
    def columns_(self) -> list[str] | None:
        """The names of the columns, if the model was fitted on frames."""
        return None if (columns := self.state_.columns) is None else list(columns)

    @property
    def start_(self) -> Floats:
        """The probability of each state at the first item, of shape (L,)."""
        return read_only(self.state_.probabilities[-1, :])

    @property
    def transitions_(self) -> Floats:
        """The probability of each column's state after each row's, of shape (L, L)."""
        return read_only(self.state_.probabilities[:-1])

    @property
    def mixture_weights_(self) -> Floats:
        """The probability of each component in each state, of shape (L, M)."""
        return read_only(self.state_.emissions.weights)

    @property
    def n_parameters_(self) -> int:
        """The number of free parameters, as `aic` and `bic` count them."""
        return self._n_parameters(self._require_fitted())

    def log_probability(self, X: Inputs, y: "Targets | None" = None) -> Floats:
        """Return log p(x) for each sequence, given its length, or with `y` log p(y | x).

        Parameters
        ----------
        X : iterable of sequences
        y : iterable of sequences, optional

        Returns
        -------
        ndarray
        """
        if y is not None:
            return tagger.log_probability(self, X, y)
        return self._lattices(X, self.state_).chains.log_partition()

    def log_joint(self, X: Inputs, y: Targets) -> Floats:
        """Return log p(x, y) for each sequence, given its length.

        Parameters
        ----------
        X, y : iterables of sequences

        Returns
        -------
        ndarray
        """
        chains, states = self._lattices(X, self.state_)
        return chains.log_weights(tagger.label_sets(y, chains.starts, states))[0]

    def stream(self) -> SeriesStream:
        """Start filtering a sequence whose items come one at a time.

        Returns
        -------
        SeriesStream
            Its `update` takes an item, and its `forecast` and `forecast_values` look ahead.
        """
        return SeriesStream(self.state_)

    def sample(
        self, n: int, random_state: RandomState = None, length: int | None = None
    ) -> tuple[list[Floats], list[list[Label]]]:
        """Draw sequences with their states.

        Parameters
        ----------
        n : int
        random_state : int or numpy Generator, optional
        length : int
            It is needed, since the model has no end decision.

        Returns
        -------
        X : list of n arrays of shape (length, D)
        y : list of n lists
        """
        state, n = self.state_, checks.count(n, "n", 0)
        if length is None:
            raise ValueError("this model does not say where a sequence ends; pass `length`")
        length = checks.count(length, "length")
        rows, states = state.sample(n, length, checks.generator(random_state))
        starts = np.arange(n + 1) * length
        return split(rows, starts), decode_symbols(states, starts, state.states)

    def to_loglinear(self) -> CRF:
        """Return the `CRF` that has the same p(y | x), and takes the same sequences.

        Its attributes are a Gaussian's standardised values with their squares or products, or the
        counts. It has ``warm_start=True``, so `fit` continues from there. With mixtures, its labels
        are the pairs (state, component).

        Returns
        -------
        CRF
        """
        state = self.state_
        n, size = state.emissions.weights.shape
        encoder, weights = state.emissions.loglinear(state.columns)
        owners = np.repeat(np.arange(n), size)
        labels = [(label, k) if size > 1 else label for label in state.states for k in range(size)]
        blocks = {
            "attributes": weights.reshape(n * size, -1).T,
            "transitions": state.block[np.append(owners, [n, n + 1])][:, owners],
        }
        crf = CRF(pairs="all", warm_start=True, n_threads=self.n_threads)
        return crf.set_state(Linear.of_scores(encoder, labels, **blocks))

    def _recipe(self) -> Recipe:
        """Check the parameters."""
        raise NotImplementedError

    def _check_continues(self, emissions: Emissions) -> None:
        """Refuse a warm start from emissions that the parameters no longer describe."""
        if (size := emissions.weights.shape[1]) != self.n_mixtures:
            raise ValueError(
                f"the tables have {size} components a state, but n_mixtures is {self.n_mixtures}; "
                "set warm_start=False to start anew"
            )

    def _lattices(self, X: object, state: SeriesTables) -> tagger.Lattices:
        rows = state.read(X)
        if state.lies_far_above(rows):
            if (self.reader_settings or {}).get("log_returns"):
                cause = "the model was trained with --log-returns, but these look like prices"
                warn(f"{cause}; pass the differences of their logarithms", InputWarning)
            elif len(rows.values) >= FEW_EXAMPLES:
                cause = "the series starts far above every state, as prices do above returns"
                warn(f"{cause}; prepare it as the training data was", InputWarning)
        return tagger.Lattices(state.chains(rows, checks.threads(self.n_threads)), state.states)

    def _short_call(self, X: object, state: SeriesTables, marginals: bool) -> None:
        return None

    def _dynamics(self, state: SeriesTables) -> filtering.Dynamics:
        return state.dynamics

    def _log_probability(self, chains: ChainBatch, state: SeriesTables) -> Floats:
        return chains.log_partition()

    def _n_parameters(self, fitted: Fitted[SeriesTables]) -> int:
        """Count each distribution's outcomes but one, less the zeros of tables that were given."""
        state = fitted.state
        free = _possible(fitted.given, state.states) | (state.probabilities > 0)
        return int(free.sum()) - len(free) + state.emissions.n_parameters


def _possible(given: SeriesTables | None, states: list[Label]) -> Flags:
    """Tell which transitions and first states are not ruled out by tables that were given."""
    if given is not None and given.states == states:
        return given.probabilities > 0
    return np.ones((len(states) + 1, len(states)), bool)


def given_distributions(values: ArrayLike, name: str, *shape: int) -> Floats:
    """Check probabilities that the user gave, whose last axis sums to 1."""
    table = given_probabilities(values, name, *shape)
    totals = table.sum(axis=-1, keepdims=True)
    for k in np.flatnonzero(np.abs(totals - 1) > 1e-4)[:1]:
        what = f"row {k} of {name}" if table.ndim > 1 else name
        raise ValueError(f"{what} sums to {totals.flat[k]:.6g}, not to 1")
    return np.asarray(table / totals)


def given_tables(
    start: ArrayLike,
    transitions: ArrayLike,
    emissions: Emissions,
    states: Sequence[Label] | None,
    columns: Sequence[str] | None,
) -> SeriesTables:
    """Check the tables that the user gave beside some emissions."""
    n = len(emissions.means)
    rows = [
        given_distributions(transitions, "transitions", n, n),
        given_distributions(start, "start", n),
    ]
    names = None
    if columns is not None:
        names = list(map(str, given_names(list(map(str, columns)), emissions.width, "columns")))
    return SeriesTables(given_names(states, n, "states"), names, np.vstack(rows), emissions)
