"""The linear chain on padded tensors, with gradients."""

from collections.abc import Callable, Sequence

import numpy as np

from loglin_core.integrations import torch_autograd as autograd
from loglin_core.integrations.torch_autograd import LARGEST, as_scores, bad_score, uncompiled
from loglin_core.integrations.torch_chain_counts import Parts, ScoredChains
from loglin_core.models.chains.constraints import steps
from loglin_core.structures.chain_batch import MOST_LABELS
from loglin_core.support import checks
from loglin_core.support.arrays import Floats, Ids, Offsets
from loglin_core.support.errors import needs
from loglin_core.support.types import Label, RandomState

with needs("torch"):
    import torch
    from torch import Tensor

MOST_UNPRUNED_LABELS = 200


class Chain:
    """The distributions over the label sequences of a padded batch, as `ll.Chain`, on tensors.

    `log_partition`, `entropy`, `marginals`, `transition_counts` and `log_probability` have first
    derivatives in every score. Tensors are on the CPU, and their values are copied at once. Sums
    are taken in float64, and results are float64 if any input is, and else float32.

    A score of ``-inf`` means impossible. If no path is possible, `log_partition` and
    `log_probability` are ``-inf``, with a gradient of 0, and the other methods raise.

    Parameters
    ----------
    scores : Tensor, shape (B, T, L), or (T, L) for one sequence
        With one sequence, all other arguments and results lack the axis B too.
    transitions : Tensor, shape (L, L) or (B, T - 1, L, L)
        ``transitions[i, j]`` scores label i followed by label j. With a matrix for each step,
        ``transitions[b, t - 1]`` scores the step into token t from the real token before it.
    mask : Tensor of bool, or of 0 and 1, shape (B, T), optional
        Marks the real tokens, which are joined in order wherever the padding lies. What other
        tensors hold elsewhere is ignored. A row without real tokens has log Z = 0.
    start, end : Tensor, shape (L,), optional
        Scores of the first and the last label.
    trigrams : Tensor, shape (L, L, L), optional
        Finite scores of three labels in a row, beside transitions of shape (L, L).
    batch_first : bool
        If not, T comes before B in all arguments and results.
    n_threads : int, optional
        By default ``torch.get_num_threads()``.

    Examples
    --------
    >>> import torch
    >>> scores = torch.tensor([[[2.0, 0.0], [0.0, 1.0]]], requires_grad=True)
    >>> chain = Chain(scores, torch.tensor([[0.0, -3.0], [0.0, 0.0]]))
    >>> chain.best()
    tensor([[0, 0]])
    >>> chain.entropy().sum().backward()
    """

    @uncompiled
    def __init__(
        self,
        scores: Tensor,
        transitions: Tensor,
        mask: Tensor | None = None,
        *,
        start: Tensor | None = None,
        end: Tensor | None = None,
        trigrams: Tensor | None = None,
        batch_first: bool = True,
        n_threads: int | None = None,
    ) -> None:
        given = as_scores(scores, "scores")
        if given.ndim not in (2, 3):
            raise ValueError(f"scores must have shape (B, T, L) or (T, L), found {given.shape}")
        n = checks.count(given.shape[-1], "the number of labels", 1, MOST_LABELS)
        self._shape = given.shape[:-1]
        self._time = int(checks.flag(batch_first, "batch_first") and given.ndim == 3)  # its axis
        real = autograd.as_mask(mask, self._shape)
        numbers = np.arange(real.size).reshape(real.shape)
        # Where the real tokens lie among all tokens, a sequence at a time.
        self._places = numbers[real] if self._time else numbers.T[real.T]
        lengths = np.atleast_1d(real.sum(axis=self._time))
        rows = _gathered(given, self._places, 1, "scores")
        optional = {"start": start, "end": end, "trigrams": trigrams}
        self._inputs = {"scores": scores, "transitions": transitions}
        self._inputs |= {name: tensor for name, tensor in optional.items() if tensor is not None}
        block, edges = self._read_transitions(n, lengths)
        self._chains = ScoredChains.of(
            Parts(rows, block, edges), lengths, autograd.threads(n_threads)
        )
        self._log_z: Floats | None = None
        self._counts: Parts | None = None

    @uncompiled
    def log_partition(self) -> Tensor:
        """Return log Z, the log of the summed exponentials of all paths' scores.

        Returns
        -------
        Tensor, shape (B,)
        """
        log_z = self._log_partition().copy()
        return self._result(log_z.reshape(self._batch_shape), self._expected)

    @uncompiled
    def entropy(self) -> Tensor:
        """Return the entropy of each distribution over paths, in nats.

        Returns
        -------
        Tensor, shape (B,)
        """
        entropy = self._chains.batch.entropy().reshape(self._batch_shape)
        return self._result(entropy, lambda w, _: self._chains.entropy_gradient(w.ravel()))

    @uncompiled
    def marginals(self) -> Tensor:
        """Return the probability of each label at each position.

        Returns
        -------
        Tensor, shaped like `scores`, with 0 for padding
        """
        p = self._chains.batch.marginals()

        def pullback(gradient: Floats, _: bool) -> Parts:
            rows = self._along(gradient.reshape(-1, p.shape[1])[self._places], p)
            return self._chains.hessian_product(self._chains.zeros()._replace(rows=rows))

        return self._result(_spread(p, self._places, self._shape, self._kind), pullback)

    @uncompiled
    def transition_counts(self) -> Tensor:
        """Return the expected count of each transition.

        Returns
        -------
        Tensor, shaped like `transitions`
            A matrix that all positions share gets the sum over them, and over the batch.
        """
        if self._log_partition(True).min(initial=0) == -np.inf:
            self._chains.batch.marginals()  # which says why not
        counts, n = self._expectations(), self._chains.batch.n_labels

        def pullback(gradient: Floats, _: bool) -> Parts:
            direction = self._chains.zeros()
            if self._steps is None:
                direction.block[:n] = self._along(gradient, counts.block[:n])
            else:
                tokens, places, _shape = self._steps
                rows = gradient.reshape(-1, n * n)[places]
                direction.edges[tokens] = self._along(rows, counts.edges[tokens])
            return self._chains.hessian_product(direction)

        shape = self._inputs["transitions"].shape
        return self._result(self._of_input("transitions", counts).reshape(shape).copy(), pullback)

    @uncompiled
    def log_probability(self, labels: Tensor) -> Tensor:
        """Return the log probability of a path for each sequence, or of several.

        Parameters
        ----------
        labels : Tensor of int, shape (B, T) or (n, B, T)

        Returns
        -------
        Tensor, shape (B,) or (n, B)
        """
        given, chains = autograd.as_labels(labels, self._shape), self._chains
        outer, size = given.shape[: -len(self._shape)], len(chains.lengths)
        cells = [chains.cells(path) for path in self._paths(given)]
        log_z, values = self._log_partition(), np.zeros((len(cells), size))
        for value, used in zip(values, cells, strict=True):
            for part, (places, owners) in zip(chains.scores, used, strict=True):
                value += np.bincount(owners, part.take(places), size)
        values = np.minimum(values - np.where(log_z > -np.inf, log_z, 0), 0)
        is_possible = values > -np.inf

        def pullback(gradient: Floats, with_block: bool) -> Parts:
            weights = np.where(is_possible, gradient.reshape(values.shape), 0)
            total = self._expected(-weights.sum(axis=0), with_block)
            for some, used in zip(weights, cells, strict=True):
                for part, (places, owners) in zip(total, used, strict=True):
                    np.add.at(part.reshape(-1), places, some[owners])
            return total

        return self._result(values.reshape(outer + self._batch_shape), pullback)

    @uncompiled
    def best(self) -> Tensor:
        """Return the paths with the highest scores. Ties go to the lowest label.

        Returns
        -------
        Tensor of int, shape (B, T), with -1 for padding
        """
        return self._padded(self._chains.batch.best()[None])[0]

    @uncompiled
    def top_k(self, k: int) -> tuple[Tensor, Tensor]:
        """Return the k best paths, best first, and their log probabilities, without gradients.

        Parameters
        ----------
        k : int

        Returns
        -------
        Tensor of int, shape (k, B, T), with -1 for padding and where there are fewer paths
        Tensor, shape (k, B), with -inf there
        """
        batch = self._chains.batch
        checks.cells(checks.count(k, "k") * int(np.prod(self._shape)), f"the {k} best paths")
        paths = np.full((k, batch.shape[0]), -1, np.int32)
        values: np.ndarray = np.full((k, len(self._chains.lengths)), -np.inf, self._kind)
        for b, top in enumerate(batch.top_k(k)):
            for rank, (path, value) in enumerate(top):
                paths[rank, batch.starts[b] : batch.starts[b + 1]], values[rank, b] = path, value
        return self._padded(paths), torch.from_numpy(values.reshape(k, *self._batch_shape))

    @uncompiled
    def sample(self, n: int, random_state: "RandomState | torch.Generator" = None) -> Tensor:
        """Draw independent paths.

        Parameters
        ----------
        n : int
        random_state : int or generator, optional
            By default PyTorch's.

        Returns
        -------
        Tensor of int, shape (n, B, T), with -1 for padding
        """
        checks.cells(checks.count(n, "n", 0) * int(np.prod(self._shape)), "the samples")
        paths = self._chains.batch.sample(n, autograd.seed(random_state))
        return self._padded(np.hstack([np.empty((n, 0), np.int32), *paths]))

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        return self._shape[: self._time] + self._shape[self._time + 1 :]

    @property
    def _kind(self) -> type:
        is_wide = any(tensor.dtype == torch.float64 for tensor in self._inputs.values())
        return np.float64 if is_wide else np.float32

    def _read_transitions(self, n: int, lengths: Offsets) -> tuple[Floats, Floats]:
        """Return the block and the edges of `Parts`."""
        inputs, edges = self._inputs, np.zeros((len(self._places), 0))
        if "trigrams" in inputs:
            checks.count(n, "with trigrams, the number of labels", 1, MOST_UNPRUNED_LABELS)
        block = np.zeros((n + 2 + n * n * ("trigrams" in inputs), n))
        # With a matrix for each step: the tokens that one enters, its place, and the steps' shape.
        self._steps: tuple[Offsets, Offsets, tuple[int, ...]] | None = None
        matrices = as_scores(inputs["transitions"], "transitions")
        shape = tuple(max(size - (k == self._time), 0) for k, size in enumerate(self._shape))
        if matrices.shape == (*shape, n, n) and "trigrams" not in inputs:
            tokens = np.delete(np.arange(len(edges)), (np.cumsum(lengths) - lengths)[lengths > 0])
            index = list(np.unravel_index(self._places[tokens], np.maximum(self._shape, 1)))
            index[self._time] = index[self._time] - 1
            self._steps = tokens, np.ravel_multi_index(index, np.maximum(shape, 1)), shape
            edges = np.zeros((len(edges), n * n))
            edges[tokens] = _gathered(matrices, self._steps[1], 2, "transitions")
        elif matrices.shape != (n, n):
            other = f", or {(*shape, n, n)} with a matrix for each step" * (
                "trigrams" not in inputs
            )
            raise ValueError(f"transitions must have shape {(n, n)}{other}; found {matrices.shape}")
        for name in list(inputs)[2 if self._steps else 1 :]:
            expected = (n,) * {"transitions": 2, "trigrams": 3}.get(name, 1)
            view = _part_of(block, name)
            view[...] = as_scores(inputs[name], name, expected).reshape(view.shape)
            if not view.max() <= LARGEST:
                raise bad_score(name, ())
        if not block[n + 2 :].min(initial=0) >= -LARGEST:
            raise ValueError("trigrams must be finite")
        return block, edges

    def _paths(self, given: np.ndarray) -> Ids:
        """Return the labels of the real tokens, with a row for each path of the whole batch."""
        n, size = self._chains.batch.n_labels, int(np.prod(self._shape))
        n_paths = len(given) if given.ndim > len(self._shape) else 1
        paths = given.reshape(n_paths, size).take(self._places, axis=1)
        if paths.size and not 0 <= paths.min() <= paths.max() < n:
            path, token = np.argwhere((paths < 0) | (paths >= n))[0]
            index = np.unravel_index(path * size + self._places[token], given.shape)
            raise ValueError(
                f"labels{list(map(int, index))} is {given[index]}, not from 0 to {n - 1}; "
                f"if that is padding, leave it out of the mask: mask=labels != {given[index]}"
            )
        return paths.astype(np.int32)

    def _padded(self, paths: Ids) -> Tensor:
        labels = np.full((len(paths), int(np.prod(self._shape))), -1, np.int64)
        labels[:, self._places] = paths
        return torch.from_numpy(labels.reshape(len(paths), *self._shape))

    def _log_partition(self, with_counts: bool = False) -> Floats:
        """Return log Z. The same pass finds the expected counts, if a gradient may need them."""
        learning = torch.is_grad_enabled() and any(x.requires_grad for x in self._inputs.values())
        if (with_counts or learning) and self._counts is None:
            self._log_z, self._counts = self._chains.expect()
        elif self._log_z is None:
            self._log_z = self._chains.batch.log_partition()
        assert self._log_z is not None
        return self._log_z

    def _expectations(self) -> Parts:
        self._log_partition(True)
        assert self._counts is not None
        return self._counts

    def _expected(self, weights: Floats, with_block: bool) -> Parts:
        return self._chains.weigh(self._expectations(), weights.ravel(), with_block)

    def _along(self, gradient: Floats, probabilities: Floats) -> Floats:
        """Keep a probability of 0 at 0, even where the slope of its entropy term is infinite."""
        return np.where(probabilities.astype(self._kind) > 0, gradient, 0)

    def _result(self, value: np.ndarray, gradient_of: Callable[[Floats, bool], Parts]) -> Tensor:
        def pullback(gradient: np.ndarray, needed: Sequence[bool]) -> list[np.ndarray | None]:
            parts = gradient_of(gradient.astype(np.float64), any(needed[1:]))
            pairs = zip(self._inputs, needed, strict=True)
            return [self._of_input(name, parts) if need else None for name, need in pairs]

        return autograd.result(value, pullback, list(self._inputs.values()))

    def _of_input(self, name: str, parts: Parts) -> np.ndarray:
        if name == "scores":
            return _spread(parts.rows, self._places, self._shape, self._kind)
        if name == "transitions" and self._steps is not None:
            tokens, places, shape = self._steps
            return _spread(parts.edges[tokens], places, shape, self._kind)
        return _part_of(parts.block, name)


def why_impossible(chain: Chain, labels: Tensor, classes: Sequence[Label], row: int) -> str:
    """Explain why the labels of a row have the probability 0, under shared transitions."""
    batch, (gold,) = chain._chains.batch, chain._paths(autograd.as_labels(labels, chain._shape))

    def where(token: int) -> str:
        return f"labels{list(map(int, np.unravel_index(chain._places[token], chain._shape)))}"

    rows, columns, tokens = steps(gold, batch.starts, len(classes))
    for k in np.flatnonzero(batch.transitions[rows, columns] == -np.inf)[:1]:
        what = [*(f"follow {label!r}" for label in classes), "come first", "come last"][rows[k]]
        return (
            f"{where(tokens[k])}: the constraints do not let {classes[columns[k]]!r} {what}; "
            "correct the labels or drop the constraints"
        )
    for k in np.flatnonzero(chain._chains.scores.rows[np.arange(len(gold)), gold] == -np.inf)[:1]:
        return f"{where(k)} is {gold[k]}, which a score of -inf rules out there"
    return f"the scores of the labels of sequence {row} sum to -inf, so the loss is infinite"


def _part_of(block: Floats, name: str) -> Floats:
    n = block.shape[1]
    bounds = {"transitions": (0, n), "start": (n, n + 1), "end": (n + 1, n + 2)}
    return block[slice(*bounds.get(name, (n + 2, None)))]


def _gathered(given: np.ndarray, places: Offsets, n_axes: int, name: str) -> Floats:
    """Return a checked copy of some rows, each of which spans the last axes."""
    outer = given.shape[:-n_axes]
    rows = given.reshape(-1, given.shape[-1] ** n_axes).take(places, axis=0)
    rows = rows.astype(np.float64, copy=False)
    if not rows.max(initial=0) <= LARGEST:
        raise bad_score(name, np.unravel_index(places[np.argmin(rows.max(1) <= LARGEST)], outer))
    return rows


def _spread(rows: Floats, places: Offsets, shape: tuple[int, ...], kind: type) -> np.ndarray:
    """Return an array with each row in its place, and 0 for padding."""
    whole: np.ndarray = np.zeros((*shape, rows.shape[1]), kind)
    whole.reshape(-1, rows.shape[1])[places] = rows
    return whole
