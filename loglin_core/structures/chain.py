"""The linear chain, for people who bring their own scores."""

from typing import Any

import numpy as np

from loglin_core.features.labels import LabelSets
from loglin_core.structures.chain_batch import MOST_LABELS, ChainBatch
from loglin_core.support import checks
from loglin_core.support.arrays import (
    Flags,
    Floats,
    Ids,
    as_floats,
    as_integers,
    position,
    split,
    starts_of,
)


class Chain:
    """A distribution over label sequences, or a batch of them.

    A path's score is the sum of its label, transition, start and end scores. ``-inf`` means
    impossible. If no path is possible, `log_partition` gives ``-inf`` and the other methods raise.

    Parameters
    ----------
    scores : array
        Shape (T, L) for one sequence. A batch is (sum of T, L), or (B, T, L) with any padding.
    transitions : array, shape (L, L)
        ``transitions[i, j]`` scores label i followed by label j.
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
        scores: Any,
        transitions: Any,
        lengths: Any = None,
        start: Any = None,
        end: Any = None,
        n_threads: int | None = None,
    ) -> None:
        given = as_floats(scores, "scores")
        if given.ndim not in (2, 3):
            raise ValueError(f"scores must have shape (T, L) or (B, T, L), found {given.shape}")
        n_labels = checks.count(given.shape[-1], "the number of labels", 1, MOST_LABELS)
        self._single = given.ndim == 2 and lengths is None
        self._real: Flags | None = None  # the positions of a padded batch that are not padding
        sizes = _lengths(lengths, given)
        if given.ndim == 3:
            self._real = np.arange(given.shape[1]) < sizes[:, None]
        rows = given.copy() if self._real is None else given[self._real]
        block = np.vstack(
            [
                _shaped(transitions, "transitions", (n_labels, n_labels)),
                np.zeros(n_labels) if start is None else _shaped(start, "start", (n_labels,)),
                np.zeros(n_labels) if end is None else _shaped(end, "end", (n_labels,)),
            ]
        )
        starts = starts_of(sizes)
        top = rows.max(initial=0)
        if not top < np.inf:
            row = int(np.argmin((rows < np.inf).all(axis=1)))
            raise ValueError(f"scores of {position(row, starts)} hold NaN or +inf")
        self._batch = ChainBatch(starts, block, checks.threads(n_threads), rows)
        self._shift = _shift_down(rows, block, sizes) if max(top, block.max()) > 1e100 else 0.0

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
        marginals = self._batch.marginals()
        if self._real is None:
            return marginals
        padded = np.zeros((*self._real.shape, marginals.shape[1]))
        padded[self._real] = marginals
        return padded

    def transition_counts(self) -> Floats:
        """Return the expected count of each transition: the gradient of log Z in `transitions`.

        Returns
        -------
        ndarray, shape (L, L), summed over a batch
        """
        return self._batch.transition_counts()[:-2]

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

    def sample(self, n: int, random_state: Any = None) -> Any:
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

    def log_probability(self, labels: Any) -> Any:
        """Return the log probability of a path.

        Parameters
        ----------
        labels : array of int
            For a batch: one array for each sequence, or one laid out like `scores`.

        Returns
        -------
        float, or for a batch an array with one for each sequence
        """
        known = LabelSets.of_codes(self._flat(labels), self._batch.shape[1])
        return self._each(self._batch.log_probability(known))

    def _each(self, results: Any) -> Any:
        if not self._single:
            return results
        return float(results[0]) if isinstance(results, np.ndarray) else results[0]

    def _flat(self, labels: Any) -> Ids:
        n, n_labels = self._batch.shape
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


def _lengths(lengths: Any, scores: Floats) -> Any:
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


def _shaped(values: Any, name: str, shape: tuple[int, ...]) -> Floats:
    array = as_floats(values, name)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape} to match scores, found {array.shape}")
    if not (array < np.inf).all():
        raise ValueError(f"{name} holds NaN or +inf; scores must be finite or -inf")
    return array


def _shift_down(rows: Floats, block: Floats, lengths: Any) -> Floats:
    """Lower scores in place so that no sum overflows, and return what each log Z has lost."""
    with np.errstate(over="ignore"):
        tops = rows.max(axis=1, initial=0)
        rows -= tops[:, None]
        lost = np.bincount(np.repeat(np.arange(len(lengths)), lengths), tops, len(lengths))
        uses = np.maximum(lengths - 1, 0), lengths > 0, lengths > 0
        for part, times in zip((block[:-2], block[-2], block[-1]), uses, strict=True):
            lost = lost + times * part.max(initial=0)
            part -= part.max(initial=0)
    return np.asarray(lost, np.float64)
