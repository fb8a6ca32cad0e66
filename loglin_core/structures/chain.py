"""The linear chain, for people who bring their own scores."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from loglin_core.features.labels import LabelSets
from loglin_core.structures.chain_batch import MOST_LABELS, ChainBatch
from loglin_core.support import checks
from loglin_core.support.arrays import (
    Flags,
    Floats,
    Ids,
    Offsets,
    as_floats,
    as_integers,
    position,
    split,
    starts_of,
)
from loglin_core.support.types import RandomState


class Chain:
    """A distribution over label sequences, or a batch of them.

    A path's score is the sum of its label, transition, start and end scores. ``-inf`` means
    impossible. If no path is possible, `log_partition` is ``-inf`` and the other methods raise.

    Parameters
    ----------
    scores : array
        Shape (T, L) for one sequence. A batch is (sum of T, L), or (B, T, L) with any padding.
    transitions : array
        With shape (L, L), ``transitions[i, j]`` scores label i followed by label j. Or pass one
        matrix for each step to the next position: (T - 1, L, L) for one sequence, and for a batch
        (B, T - 1, L, L) or the sequences' matrices end to end, as `scores` has it.
    lengths : array of int, optional
        The length of each sequence of a batch. An empty sequence has log Z = 0.
    start, end : array, shape (L,), optional
        Scores of the first and the last label.
    n_threads : int, optional

    Examples
    --------
    >>> chain = Chain([[2.0, 0.0], [0.0, 1.0]], [[0.0, -3.0], [0.0, 0.0]])
    >>> chain.best().tolist()
    [0, 0]
    """

    def __init__(
        self,
        scores: ArrayLike,
        transitions: ArrayLike,
        lengths: ArrayLike | None = None,
        start: ArrayLike | None = None,
        end: ArrayLike | None = None,
        n_threads: int | None = None,
    ) -> None:
        given = as_floats(scores, "scores")
        if given.ndim not in (2, 3):
            raise ValueError(f"scores must have shape (T, L) or (B, T, L), found {given.shape}")
        n_labels = checks.count(given.shape[-1], "the number of labels", 1, MOST_LABELS)
        self._single = given.ndim == 2 and lengths is None
        sizes = _lengths(lengths, given)
        starts = starts_of(sizes)
        # The positions of a padded batch that are not padding.
        self._real = np.arange(given.shape[1]) < sizes[:, None] if given.ndim == 3 else None
        rows = given.copy() if self._real is None else given[self._real]
        matrix, edges = as_floats(transitions, "transitions"), None
        if matrix.ndim > 2:
            edges, matrix = self._edge_rows(matrix, starts, n_labels), np.zeros((n_labels,) * 2)
        block = np.vstack(
            [
                _shaped(matrix, "transitions", (n_labels, n_labels)),
                np.zeros(n_labels) if start is None else _shaped(start, "start", (n_labels,)),
                np.zeros(n_labels) if end is None else _shaped(end, "end", (n_labels,)),
            ]
        )
        tables = {"scores": rows} if edges is None else {"scores": rows, "transitions": edges}
        top = max(block.max(), *(_largest(table, name, starts) for name, table in tables.items()))
        self._shift = _shift_down(tables.values(), block, sizes) if top > 1e100 else 0.0
        self._batch = ChainBatch(starts, block, checks.threads(n_threads), rows, edge_scores=edges)

    def log_partition(self) -> Any:
        """Return log Z, the log of the summed exponentials of all paths' scores.

        Returns
        -------
        float, or for a batch an array with one for each sequence
        """
        log_z = self._batch.log_partition()
        with np.errstate(over="ignore"):
            return self._each(log_z + np.where(log_z > -np.inf, self._shift, 0))

    def entropy(self) -> Any:
        """Return the entropy of the distribution over paths, in nats.

        Returns
        -------
        float, or for a batch an array with one for each sequence
        """
        return self._each(self._batch.entropy())

    def marginals(self) -> Floats:
        """Return the probability of each label at each position: the gradient of log Z in `scores`.

        Returns
        -------
        ndarray, shaped like `scores`, with 0 for padding
        """
        return _padded(self._batch.marginals(), self._real)

    def transition_counts(self) -> Floats:
        """Return the expected count of each transition: the gradient of log Z in `transitions`.

        Returns
        -------
        ndarray, shaped like `transitions`
            A matrix that all positions share gets the sum over them, and over a batch.
        """
        batch = self._batch
        if not batch.has_edges:
            return batch.transition_counts()[:-2]
        steps = batch.edge_marginals()[_has_previous(batch.starts)]
        return _padded(steps, None if self._real is None else self._real[:, 1:])

    def best(self) -> Any:
        """Return the path with the highest score. Ties go to the lowest label.

        Returns
        -------
        array of int, or for a batch a list of them
        """
        return self._each(split(self._batch.best(), self._batch.starts))

    def top_k(self, k: int) -> Any:
        """Return the k best paths, or all possible ones if there are fewer.

        Parameters
        ----------
        k : int

        Returns
        -------
        list of (labels, log probability), best first; for a batch a list of those
        """
        return self._each(self._batch.top_k(k))

    def sample(self, n: int, random_state: RandomState = None) -> Any:
        """Draw independent paths.

        Parameters
        ----------
        n : int
        random_state : int or numpy Generator, optional

        Returns
        -------
        array of int, shape (n, T); for a batch a list of them
        """
        return self._each(self._batch.sample(n, random_state))

    def log_probability(self, labels: ArrayLike) -> Any:
        """Return the log probability of a path.

        Parameters
        ----------
        labels : array of int
            For a batch: one array for each sequence, or one laid out like `scores`.

        Returns
        -------
        float, or for a batch an array with one for each sequence
        """
        known = LabelSets.of_codes(self._flat(labels), self._batch.n_labels)
        return self._each(self._batch.log_probability(known))

    def _each(self, results: Floats | Sequence[object]) -> object:
        if not self._single:
            return results
        return float(results[0]) if isinstance(results, np.ndarray) else results[0]

    def _edge_rows(self, matrices: Floats, starts: Offsets, n_labels: int) -> Floats:
        """Turn a matrix for each step into a row of L * L for each position."""
        follows = _has_previous(starts)
        steps = None if self._real is None else self._real[:, 1:]
        shape = (*((int(follows.sum()),) if steps is None else steps.shape), n_labels, n_labels)
        if matrices.shape != shape:
            raise ValueError(
                f"transitions must have shape {shape[-2:]}, or {shape} with a matrix for each step "
                f"from one position to the next; found {matrices.shape}"
            )
        rows = np.zeros((len(follows), n_labels**2))
        rows[follows] = (matrices if steps is None else matrices[steps]).reshape(-1, n_labels**2)
        return rows

    def _flat(self, labels: Any) -> Ids:
        n, n_labels = self._batch.shape[0], self._batch.n_labels
        labels = labels if isinstance(labels, np.ndarray) and labels.ndim else list(labels)
        if not self._single and len(labels) and np.ndim(labels[0]):
            paths = [as_integers(path, "labels") for path in labels]
            found, lengths = [len(path) for path in paths], np.diff(self._batch.starts).tolist()
            if self._real is not None and found == [self._real.shape[1]] * len(lengths):
                labels = np.array(paths)[self._real]
            elif found == lengths:
                labels = np.concatenate(paths)
            else:
                raise ValueError(f"labels have the lengths {found!r:.80}, not {lengths!r:.80}")
        flat = as_integers(labels, "labels")
        if flat.shape != (n,):
            raise ValueError(f"expected {n} labels, found an array of shape {flat.shape}")
        for row in np.flatnonzero((flat < 0) | (flat >= n_labels))[:1]:
            where = position(row, self._batch.starts)
            raise ValueError(f"{where}: label {flat[row]} is not from 0 to {n_labels - 1}")
        return flat.astype(np.int32)


def chain_of(batch: ChainBatch) -> Chain:
    """Return the Chain of a batch that holds one sequence."""
    chain = Chain.__new__(Chain)
    chain._batch, chain._single, chain._real, chain._shift = batch.scored(), True, None, 0.0
    return chain


def _has_previous(starts: Offsets) -> Flags:
    """Tell for each position whether another precedes it in its sequence."""
    follows = np.ones(starts[-1] + 1, bool)
    follows[starts] = False
    return follows[:-1]


def _padded(rows: Floats, real: Flags | None) -> Floats:
    if real is None:
        return rows
    padded = np.zeros(real.shape + rows.shape[1:])
    padded[real] = rows
    return padded


def _largest(rows: Floats, name: str, starts: Offsets) -> float:
    top = float(rows.max(initial=0))
    if not top < np.inf:
        row = int(np.argmin((rows < np.inf).all(axis=1)))
        raise ValueError(f"{name} of {position(row, starts)} hold NaN or +inf")
    return top


def _lengths(lengths: object, scores: Floats) -> Offsets:
    if lengths is None:
        return np.full(len(scores) if scores.ndim == 3 else 1, scores.shape[-2])
    sizes = as_integers(lengths, "lengths")
    if sizes.ndim != 1 or ((sizes < 0) | (sizes > scores.shape[-2])).any():
        raise ValueError(f"lengths must be a list of integers from 0 to {scores.shape[-2]}")
    found = len(sizes) if scores.ndim == 3 else sizes.sum()
    if found != len(scores):
        what = "sequences" if scores.ndim == 3 else "positions"
        raise ValueError(f"lengths describe {found} {what}, but scores has {len(scores)}")
    return sizes


def _shaped(values: object, name: str, shape: tuple[int, ...]) -> Floats:
    array = as_floats(values, name)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape} to match scores, found {array.shape}")
    if not (array < np.inf).all():
        raise ValueError(f"{name} holds NaN or +inf; scores must be finite or -inf")
    return array


def _shift_down(tables: Iterable[Floats], block: Floats, lengths: Offsets) -> Floats:
    """Lower scores in place so that no sum overflows, and return what each log Z has lost."""
    sequences, lost = np.repeat(np.arange(len(lengths)), lengths), np.zeros(len(lengths))
    with np.errstate(over="ignore"):
        for rows in tables:
            tops = rows.max(axis=1, initial=0)
            rows -= tops[:, None]
            lost += np.bincount(sequences, tops, len(lengths))
        uses = np.maximum(lengths - 1, 0), lengths > 0, lengths > 0
        for part, times in zip((block[:-2], block[-2], block[-1]), uses, strict=True):
            lost += times * part.max(initial=0)
            part -= part.max(initial=0)
    return lost
