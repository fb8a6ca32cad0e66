"""The factor graph, for people who bring their own scores."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from loglin_core.structures import multimodal, sampling
from loglin_core.structures.estimates import Estimate, MarginalList
from loglin_core.structures.factors import MOST_STATES, Factors, TooWideError, distinct_rows
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, as_floats, as_integers

Evidence = Mapping[int, int] | None
_ONE = np.ones(1)


class FactorGraph:
    """A distribution over discrete variables, whose score is a sum of tables.

    Variables and their states are numbers from 0, and ``-inf`` means impossible. Each method takes
    `evidence`, a dict of variables and their states. If it is impossible, `log_partition` gives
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
        factors: Iterable[tuple[Sequence[int], Any]],
        n_threads: int | None = None,
    ) -> None:
        listed = [checks.count(size, "a variable's size", 1, MOST_STATES) for size in sizes]
        checks.count(len(listed), "the number of variables")
        self._factors, self._threads = factors_of(listed, factors), checks.threads(n_threads)

    def log_partition(
        self,
        evidence: Evidence = None,
        method: str = "auto",
        n_samples: int | None = None,
        random_state: Any = 0,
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
        usual = (method, n_samples, random_state) == ("auto", None, 0)
        if not list(evidence_items(evidence)) and usual:
            if not self._factors.log_z:  # log_probability asks again and again
                self._factors.log_z.append(self.log_partition(None, method, 128))
            return self._factors.log_z[0]
        rows = self._row(evidence)[None]
        if (log_z := self._try_exact(rows, method, "ais")) is not None:
            return Estimate(log_z[0])
        n = 128 if n_samples is None else checks.count(n_samples, "n_samples", 2)
        random, work = checks.generator(random_state), sampling.USUAL_WORK * n / 32
        if found := multimodal.weighed(self._factors, rows[0], random, self._threads, n / 128):
            return found.log_z
        return sampling.estimate_of(
            sampling.log_weights(self._factors, rows, n, random, self._threads, work)[0], "ais"
        )

    def marginals(
        self,
        evidence: Evidence = None,
        method: str = "auto",
        n_samples: int | None = None,
        random_state: Any = 0,
        tempering: bool | None = None,
    ) -> MarginalList:
        """Return the distribution of each variable. Chains that disagree give a ConvergenceWarning.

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
        if (
            log_z := self._try_exact(row[None], method, "gibbs", weights=_ONE, marginals=p)
        ) is not None:
            _require(log_z)
            return MarginalList(map(p.__getitem__, factors.state_slices))
        random, weighed = checks.generator(random_state), None
        if tempering is None:
            n = 10**5 if n_samples is None else checks.count(n_samples, "n_samples", 1, 2**50)
            weighed = multimodal.weighed(factors, row, random, self._threads, n / 10**5)
        if weighed:
            p, found = multimodal.marginals(factors, row, weighed, random, self._threads)
        else:
            _, p, found = sampling.mixed_chains(
                factors, row, n_samples, tempering, random, self._threads
            )
        p[(factors.state_starts[:-1] + row)[row >= 0]] = 1
        return MarginalList(p[part] / p[part].sum() for part in factors.state_slices)._like(found)

    def factor_marginals(self, evidence: Evidence = None) -> list[Floats]:
        """Give, exactly, the distribution over each factor's table: the gradient of log Z in it."""
        log_z, counts = self._factors.expected(self._row(evidence)[None], _ONE, 1)
        _require(log_z)
        return [table for _, table in self._factors.shaped(counts)]

    def entropy(self, evidence: Evidence = None) -> float:
        """Return the exact entropy, in nats."""
        log_z, counts = self._factors.expected(self._row(evidence)[None], _ONE, 1)
        _require(log_z)
        return max(float(log_z[0] - counts[counts > 0] @ self._factors.tables[counts > 0]), 0.0)

    def best(self, evidence: Evidence = None) -> Ids:
        """Return the likeliest state of all variables together.

        If the graph is too wide, it is the best that annealing finds, with a ConvergenceWarning.
        """
        return np.asarray(self._completed(self._row(evidence)[None])[0])

    def top_k(self, k: int, evidence: Evidence = None) -> list[tuple[Ids, float]]:
        """Give, exactly, the k likeliest states with their log probabilities, best first."""
        factors, row = self._factors, self._row(evidence)
        log_z, n, starts = factors.exact(row[None], 1), len(row), factors.state_starts
        _require(log_z)
        # Lawler's method. A table for each variable alone holds the states that a part rules out.
        parted, open_ = factors.with_unary_tables(), np.zeros(starts[-1])
        heap, found = list[tuple[float, list[int], Floats]](), list[tuple[Ids, float]]()

        def offer(bans: Floats) -> None:
            state = np.empty((1, 1, n), np.int32)
            score = parted.with_tables(np.append(factors.tables, bans)).exact(
                row[None], 1, best=True, draws=state
            )[0]
            if score > -np.inf:
                heapq.heappush(heap, (-score, state.ravel().tolist(), bans))

        offer(open_)
        while heap and len(found) < checks.count(k, "k"):
            cost, state, bans = heapq.heappop(heap)
            found.append((np.array(state, np.int32), min(float(-cost - log_z[0]), 0.0)))
            for v in np.flatnonzero(row < 0) if len(found) < k else ():
                bans[starts[v] + state[v]] = -np.inf
                offer(bans.copy())
                bans[starts[v] : starts[v + 1]], bans[starts[v] + state[v]] = -np.inf, 0
        return found

    def sample(
        self, n: int, random_state: Any = None, evidence: Evidence = None, method: str = "auto"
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
        row, random = self._row(evidence), checks.generator(random_state)
        checks.cells(checks.count(n, "n", 0) * len(row), "the samples")
        drawn = np.empty((1, n, len(row)), np.int32)
        if (
            log_z := self._try_exact(
                row[None], method, "gibbs", draws=drawn, seed=checks.seed(random)
            )
        ) is None:
            if found := multimodal.weighed(self._factors, row, random, self._threads):
                return multimodal.draws(self._factors, row, found, n, random, self._threads)
            return sampling.draws(self._factors, row, n, random, self._threads)
        _require(log_z)
        return np.asarray(drawn[0])

    def gibbs(
        self, n_sweeps: int, n_chains: int = 1, evidence: Evidence = None, random_state: Any = None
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
        n, random = checks.count(n_chains, "n_chains"), checks.generator(random_state)
        chains = sampling.Chains(self._factors, self._row(evidence), n, random, self._threads)
        chains.start(checks.count(n_sweeps, "n_sweeps", 0, 2**62))
        return chains.states[:, 0]

    def log_probability(self, states: Any) -> Any:
        """Return the log probability of a state of all variables, or of each row of them.

        A variable whose state is -1 is summed over. Where the graph is too wide, this is estimated
        as by `log_partition`.
        """
        given, sizes = as_integers(states, "states"), self._factors.sizes
        if (
            given.ndim not in (1, 2)
            or given.shape[-1] != len(sizes)
            or ((given < -1) | (given >= sizes)).any()
        ):
            raise ValueError(f"states must have a state for each of the {len(sizes)} variables")
        _require(np.array([log_z := self.log_partition()]))
        values = self._log_weights(np.atleast_2d(given).astype(np.int32)) - log_z
        return values if given.ndim == 2 else float(values[0])

    @classmethod
    def _of(cls, factors: Factors, n_threads: int | None) -> Self:
        self = cls.__new__(cls)
        self._factors, self._threads = factors, checks.threads(n_threads)
        return self

    def _row(self, evidence: Evidence) -> Ids:
        row, sizes = self._factors.constants, self._factors.sizes
        for variable, state in evidence_items(evidence):
            v = checks.count(variable, "a variable", 0, len(sizes) - 1)
            row[v] = checks.count(state, f"the state of variable {v}", 0, sizes[v] - 1)
        return row

    def _try_exact(self, rows: Ids, method: str, other: str, **wanted: Any) -> Floats | None:
        if checks.choice(method, "method", ("auto", "exact", other)) == other:
            return None
        try:
            return self._factors.exact(rows, self._threads, **wanted)
        except TooWideError:
            if method == "exact":
                raise
        return None

    def _log_weights(self, rows: Ids) -> Floats:
        """Give each row's log Z."""
        values, partial = self._factors.scores(rows, self._threads), (rows < 0).any(axis=1)
        if partial.any():
            distinct, places = distinct_rows(rows[partial])
            log_z = self._try_exact(distinct, "auto", "ais")
            if log_z is None:
                random = np.random.default_rng(0)
                log_z = sampling.log_means(
                    sampling.log_weights(self._factors, distinct, 8, random, self._threads)
                )
                # A few observed cells do not settle which mode a row is in.
                for i in np.flatnonzero((distinct >= 0).sum(axis=1) < 10):
                    found = multimodal.weighed(
                        self._factors, distinct[i], random, self._threads, 1 / len(distinct)
                    )
                    log_z[i] = found.log_z if found else log_z[i]
            values[partial] = log_z[places]
        return values

    def _completed(self, rows: Ids) -> Ids:
        """Give each row's likeliest completion."""
        distinct, places = distinct_rows(rows)
        best = np.empty((len(distinct), 1, rows.shape[1]), np.int32)
        if (scores := self._try_exact(distinct, "auto", "gibbs", best=True, draws=best)) is None:
            return sampling.cooled(self._factors, distinct, self._threads)[places]
        _require(scores[places])
        return np.asarray(best[places, 0])


def _require(log_z: Floats) -> None:
    if log_z.min(initial=0) == -np.inf:
        raise ValueError(f"item {log_z.argmin()}: " * (len(log_z) > 1) + sampling.IMPOSSIBLE)


def evidence_items(evidence: Any) -> Iterable[tuple[Any, Any]]:
    """Require a dict or None."""
    if evidence is not None and not hasattr(evidence, "items"):
        raise TypeError(f"evidence must be a dict of variables and states, found {evidence!r:.60}")
    return () if evidence is None else evidence.items()


def factors_of(sizes: list[int], factors: Any) -> Factors:
    """Check pairs of numbered variables and a table."""
    scopes, tables = [], [np.empty(0)]
    for k, pair in enumerate(factors.items() if isinstance(factors, Mapping) else factors):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"factor {k} must be a pair (variables, table), found {pair!r:.60}")
        listed = pair[0] if isinstance(pair[0], Iterable) else [pair[0]]
        scope = [checks.count(v, f"a variable of factor {k}", 0, len(sizes) - 1) for v in listed]
        table, shape = (
            as_floats(pair[1], f"the table of factor {k}"),
            tuple(sizes[v] for v in scope),
        )
        if len(set(scope)) < len(scope):
            raise ValueError(f"factor {k} names a variable twice")
        if table.shape != shape and not (shape == () and table.size == 1):
            raise ValueError(
                f"the table of factor {k} must have shape {shape}, found {table.shape}"
            )
        scopes.append(scope)
        tables.append(table.ravel())
    made = Factors.of_scopes(sizes, scopes, np.concatenate(tables))
    if len(bad := np.flatnonzero(~(made.tables <= 1e100))):
        k = np.searchsorted(made.table_starts, bad[0], "right") - 1
        raise ValueError(f"the table of factor {k} holds NaN, +inf or a score above 1e100")
    return made
