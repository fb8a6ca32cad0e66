"""Inference on a factor graph: exact where the graph allows it, and otherwise by sampling."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from loglin_core.structures import gibbs
from loglin_core.structures.estimates import Estimate, MarginalList
from loglin_core.structures.factors import MAX_STATES, Factors, TooWideError, distinct_rows
from loglin_core.structures.gibbs import GibbsChains, Sampler
from loglin_core.structures.multimodal import known_mixture
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, as_floats, as_integers
from loglin_core.support.types import RandomState

Evidence = Mapping[int, int] | None
Key = TypeVar("Key")
Value = TypeVar("Value")
_ONE = np.ones(1)


class FactorGraph:
    """A distribution over discrete variables, whose score is a sum of tables.

    Variables and their states are numbers from 0, and ``-inf`` means impossible. Each method takes
    `evidence`, a dict of variables and their states. If it is impossible, `log_partition` returns
    ``-inf`` and the others raise. ``method="auto"`` is exact if a junction tree fits in 1 GiB.

    Parameters
    ----------
    sizes : list of int
        Each variable's number of states.
    factors : iterable of (variables, table)
        A table of log scores has an axis for each of its variables.
    n_threads : int, optional

    Examples
    --------
    >>> graph = FactorGraph([2, 2], [((0,), [0, 1]), ((0, 1), [[0, -9], [-9, 0]])])
    >>> graph.marginals()[1].round(2)
    array([0.27, 0.73])
    """

    def __init__(
        self,
        sizes: Iterable[int],
        factors: Iterable[tuple[Sequence[int], ArrayLike]] | Factors,
        n_threads: int | None = None,
    ) -> None:
        if not isinstance(factors, Factors):  # a model passes its checked form
            listed = [checks.count(size, "a variable's size", 1, MAX_STATES) for size in sizes]
            factors = checked_factors(listed, factor_pairs(factors))
        self._factors, self._threads = factors, checks.threads(n_threads)

    def log_partition(
        self,
        evidence: Evidence = None,
        method: str = "auto",
        n_samples: int | None = None,
        random_state: RandomState = 0,
    ) -> Estimate:
        """Return the log of the summed weight of the states that agree with the evidence.

        Parameters
        ----------
        evidence : dict, optional
        method : {"auto", "exact", "ais"}
            "ais" is annealed importance sampling.
        n_samples : int, optional
            Its number of runs; 128 by default.
        random_state : int or numpy generator

        Returns
        -------
        float
            With the attributes ``method`` and ``standard_error``, which is 0 when exact.
        """
        factors, threads = self._factors, self._threads
        if not evidence_dict(evidence) and (method, n_samples, random_state) == ("auto", None, 0):
            if "log_z" not in factors.cache:  # every call of log_probability needs it
                factors.cache["log_z"] = self.log_partition(None, method, 128)
            return factors.cache["log_z"]
        row = self._row(evidence)
        if (log_z := _exact(method, "ais", lambda: factors.infer(row[None], threads))) is not None:
            return Estimate(log_z[0])
        n = 128 if n_samples is None else checks.count(n_samples, "n_samples", 2)
        sampler, work = self._sampler(row, random_state), gibbs.DEFAULT_WORK * n / 32
        if mixture := known_mixture(sampler, n / 128):
            return mixture.log_z
        weights = gibbs.ais_log_weights(factors, row[None], n, sampler.random, threads, work)
        return gibbs.importance_estimate(weights[0], "ais")

    def marginals(
        self,
        evidence: Evidence = None,
        method: str = "auto",
        n_samples: int | None = None,
        random_state: RandomState = 0,
        tempering: bool | None = None,
    ) -> MarginalList:
        """Return the distribution of each variable, with a ConvergenceWarning if chains disagree.

        Parameters
        ----------
        evidence : dict, optional
        method : {"auto", "exact", "gibbs"}
        n_samples : int, optional
            Sweeps to average, over all chains. By default they go on until the standard error is
            under 0.005, or for some ten seconds' worth of work.
        random_state : int or numpy generator
        tempering : bool, optional
            Whether to use parallel tempering. By default it takes over if plain chains disagree.

        Returns
        -------
        list of ndarray
            With the attributes ``method``, ``standard_error``, ``r_hat`` and
            ``effective_sample_size``, each the worst over all states.
        """
        factors, row = self._factors, self._row(evidence)
        p = np.zeros(factors.state_starts[-1])
        log_z = _exact(
            method, "gibbs", lambda: factors.infer(row[None], 1, weights=_ONE, marginals=p)
        )
        if log_z is not None:
            _require_possible(log_z)
            return MarginalList(map(p.__getitem__, factors.state_slices))
        n = None if n_samples is None else checks.count(n_samples, "n_samples", 1, 2**50)
        sampler = self._sampler(row, random_state)
        if tempering is None and (mixture := known_mixture(sampler, n / 10**5 if n else 1)):
            p, quality = mixture.marginals()
        else:
            _, p, quality = gibbs.run_until_mixed(sampler, n, tempering)
        p[(factors.state_starts[:-1] + row)[row >= 0]] = 1
        marginals = MarginalList(p[part] / p[part].sum() for part in factors.state_slices)
        return marginals.with_diagnostics(**vars(quality))

    def factor_marginals(self, evidence: Evidence = None) -> list[Floats]:
        """Return the exact distribution over each factor's table: the gradient of log Z in it."""
        return [table for _, table in self._factors.shaped(self._expected_counts(evidence)[1])]

    def entropy(self, evidence: Evidence = None) -> float:
        """Return the exact entropy, in nats."""
        log_z, counts = self._expected_counts(evidence)
        return max(float(log_z - counts[counts > 0] @ self._factors.tables[counts > 0]), 0.0)

    def best(self, evidence: Evidence = None) -> Ids:
        """Return the likeliest state of all variables together.

        If the graph is too wide, it is the best that annealing finds, with a ConvergenceWarning.
        """
        return best_completions(self._factors, self._row(evidence)[None], self._threads).ravel()

    def top_k(self, k: int, evidence: Evidence = None) -> list[tuple[Ids, float]]:
        """Return exactly the k likeliest states with their log probabilities, best first."""
        factors, row, starts = self._factors, self._row(evidence), self._factors.state_starts
        _require_possible(log_z := factors.infer(row[None], 1))
        # Lawler's method. Unary tables hold the states that each part of the space excludes.
        extended = factors.with_unary_tables()
        heap, best = list[tuple[float, list[int], Floats]](), list[tuple[Ids, float]]()

        def push(excluded: Floats) -> None:
            part = extended.with_tables(np.append(factors.tables, excluded))
            (score,), (state,) = part.best(row[None], 1)
            if score > -np.inf:
                heapq.heappush(heap, (-score, state.tolist(), excluded))

        push(np.zeros(starts[-1]))
        while heap and len(best) < checks.count(k, "k"):
            cost, state, excluded = heapq.heappop(heap)
            best.append((np.array(state, np.int32), min(float(-cost - log_z[0]), 0.0)))
            for v in np.flatnonzero(row < 0) if len(best) < k else ():
                excluded[starts[v] + state[v]] = -np.inf
                push(excluded.copy())
                excluded[starts[v] : starts[v + 1]], excluded[starts[v] + state[v]] = -np.inf, 0
        return best

    def sample(
        self,
        n: int,
        random_state: RandomState = None,
        evidence: Evidence = None,
        method: str = "auto",
    ) -> Ids:
        """Draw states: exactly, or from chains that are checked as in `marginals`, and thinned.

        Parameters
        ----------
        n : int
        random_state : int or numpy generator, optional
        evidence : dict, optional
        method : {"auto", "exact", "gibbs"}

        Returns
        -------
        ndarray, shape (n, number of variables)
        """
        sampler = self._sampler(row := self._row(evidence), random_state)
        checks.cells(checks.count(n, "n", 0) * len(row), "the samples")
        draws, seed = np.empty((1, n, len(row)), np.int32), checks.seed(sampler.random)
        log_z = _exact(
            method, "gibbs", lambda: self._factors.infer(row[None], 1, draws=draws, seed=seed)
        )
        if log_z is None:
            mixture = known_mixture(sampler)
            return mixture.sample(n) if mixture else gibbs.thinned_samples(sampler, n)
        _require_possible(log_z)
        return np.asarray(draws[0])

    def gibbs(
        self,
        n_sweeps: int,
        n_chains: int = 1,
        evidence: Evidence = None,
        random_state: RandomState = None,
    ) -> Ids:
        """Run plain chains from uniformly random possible states, with no check of their mixing.

        Parameters
        ----------
        n_sweeps, n_chains : int
        evidence : dict, optional
        random_state : int or numpy generator, optional

        Returns
        -------
        ndarray, shape (n_chains, number of variables)
            The last states.
        """
        sampler = self._sampler(self._row(evidence), random_state)
        chains = GibbsChains(sampler, checks.count(n_chains, "n_chains"))
        chains.start(checks.count(n_sweeps, "n_sweeps", 0, 2**62))
        return chains.states

    def log_probability(self, states: ArrayLike) -> Any:
        """Return the log probability of a state of all variables, or of each row of them.

        A variable whose state is -1 is summed over. Where the graph is too wide, this is estimated
        as by `log_partition`.
        """
        rows, sizes = as_integers(states, "states"), self._factors.sizes
        is_shaped = rows.ndim in (1, 2) and rows.shape[-1] == len(sizes)
        if not is_shaped or ((rows < -1) | (rows >= sizes)).any():
            raise ValueError(f"states must have a state for each of the {len(sizes)} variables")
        table = np.atleast_2d(rows).astype(np.int32)
        values = log_probabilities(self._factors, table, self.log_partition(), self._threads)
        return values if rows.ndim == 2 else float(values[0])

    def _row(self, evidence: Evidence) -> Ids:
        row, sizes = self._factors.no_evidence, self._factors.sizes
        for variable, state in evidence_dict(evidence).items():
            v = checks.count(variable, "a variable", 0, len(sizes) - 1)
            row[v] = checks.count(state, f"the state of variable {v}", 0, sizes[v] - 1)
        return row

    def _sampler(self, row: Ids, random_state: RandomState) -> Sampler:
        return Sampler(self._factors, row, checks.generator(random_state), self._threads)

    def _expected_counts(self, evidence: Evidence) -> tuple[float, Floats]:
        log_z, counts = self._factors.expected_counts(self._row(evidence)[None], _ONE, 1)
        _require_possible(log_z)
        return log_z[0], counts


def log_probabilities(factors: Factors, rows: Ids, log_partition: float, n_threads: int) -> Floats:
    """Return the log probability of each row's observed cells, estimated if need be."""
    if log_partition == -np.inf:
        raise ValueError(gibbs.IMPOSSIBLE)
    values, partial = factors.scores(rows, n_threads) - float(log_partition), (rows < 0).any(axis=1)
    if not partial.any():
        return values
    distinct, inverse = distinct_rows(rows[partial])
    try:
        log_z = factors.infer(distinct, n_threads)
    except TooWideError:
        random = np.random.default_rng(0)
        log_z = gibbs.log_mean_exp(gibbs.ais_log_weights(factors, distinct, 8, random, n_threads))
        # A few observed cells do not settle which mode a row is in.
        for i in np.flatnonzero((distinct >= 0).sum(axis=1) < 10):
            sampler = Sampler(factors, distinct[i], random, n_threads)
            if mixture := known_mixture(sampler, 1 / len(distinct)):
                log_z[i] = mixture.log_z
    values[partial] = log_z[inverse] - float(log_partition)
    return values


def best_completions(factors: Factors, rows: Ids, n_threads: int) -> Ids:
    """Return each row's likeliest completion, sought by annealing if the graph is too wide."""
    distinct, inverse = distinct_rows(rows)
    if (exact := _exact("auto", "gibbs", lambda: factors.best(distinct, n_threads))) is None:
        return gibbs.simulated_annealing(factors, distinct, n_threads)[inverse]
    _require_possible(exact[0][inverse])
    return exact[1][inverse]


def _exact(method: str, approximation: str, infer: Callable[[], Value]) -> Value | None:
    """Return the result of exact inference, or None where `method` leads to the approximation."""
    if checks.choice(method, "method", ("auto", "exact", approximation)) != approximation:
        try:
            return infer()
        except TooWideError:
            if method == "exact":
                raise
    return None


def _require_possible(log_z: Floats) -> None:
    if log_z.min(initial=0) == -np.inf:
        raise ValueError(f"item {log_z.argmin()}: " * (len(log_z) > 1) + gibbs.IMPOSSIBLE)


def evidence_dict(evidence: Mapping[Key, Value] | None, name: str = "evidence") -> dict[Key, Value]:
    """Require None, or a dict or anything else with `items`."""
    if evidence is not None and not hasattr(evidence, "items"):
        values = "states" if name == "evidence" else f"their {name}"
        raise TypeError(f"{name} must be a dict of variables and {values}, found {evidence!r:.60}")
    return {} if evidence is None else dict(evidence.items())


def factor_pairs(factors: Iterable[object]) -> Iterator[tuple[object, Floats]]:
    """Yield the variables and the table of each factor in a list of pairs, or in a dict."""
    for k, pair in enumerate(factors.items() if isinstance(factors, Mapping) else factors):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"factor {k} must be a pair (variables, table), found {pair!r:.60}")
        yield pair[0], as_floats(pair[1], f"the table of factor {k}")


def checked_factors(sizes: list[int], pairs: Iterable[tuple[object, Floats]]) -> Factors:
    """Check pairs of numbered variables and a table."""
    scopes, tables, last = (
        [],
        [np.empty(0)],
        checks.count(len(sizes), "the number of variables") - 1,
    )
    for k, (variables, table) in enumerate(pairs):
        listed = variables if isinstance(variables, Iterable) else [variables]
        scope = [checks.count(v, f"a variable of factor {k}", 0, last) for v in listed]
        shape = tuple(sizes[v] for v in scope)
        if len(set(scope)) < len(scope):
            raise ValueError(f"factor {k} names a variable twice")
        if table.shape != shape and not (shape == () and table.size == 1):
            raise ValueError(
                f"the table of factor {k} must have shape {shape}, found {table.shape}"
            )
        scopes.append(scope)
        tables.append(table.ravel())
    factors = Factors.of_scopes(sizes, scopes, np.concatenate(tables))
    if len(bad := np.flatnonzero(~(factors.tables <= 1e100))):
        k = np.searchsorted(factors.table_starts, bad[0], "right") - 1
        raise ValueError(f"the table of factor {k} holds NaN, +inf or a score above 1e100")
    return factors
