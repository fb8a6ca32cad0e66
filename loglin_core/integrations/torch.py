"""A CRF layer for PyTorch, on the chain kernel.

The loss is log Z less the score of the labelled path, and its gradient is expected counts less
observed counts. One kernel call gives both, so the autograd graph has a single node.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from loglin_core.features.labels import LabelSets
from loglin_core.models.chains.constraints import constraint_block, steps
from loglin_core.structures.chain_batch import MOST_LABELS, ChainBatch
from loglin_core.support import checks
from loglin_core.support.arrays import Flags, Floats, Ids, split, starts_of
from loglin_core.support.extras import needs

with needs("torch"):
    import torch
    from torch import Tensor

__all__ = ["CRFLayer"]

REDUCTIONS = ("sum", "mean", "token_mean", "none")
_LARGEST = 1e100  # no sum of such scores overflows
_PARAMETERS = ("transitions", "start_transitions", "end_transitions")


class CRFLayer(torch.nn.Module):
    """A linear-chain CRF over the scores of a network. Calling it gives the loss.

    Tensors are on the CPU, with the batch first. A mask marks the real tokens, which are joined in
    order wherever the padding lies; what scores and labels hold elsewhere is never read. A score
    of ``-inf`` rules a label out. Sums are taken in float64.

    Parameters
    ----------
    n_labels : int
    reduction : {"sum", "mean", "token_mean", "none"}
        The sum of the sequences' negative log-likelihoods; that over the number of rows, or of real
        tokens; or one for each row.
    constraints : "iob2", "iobes" or list of pairs, optional
        The allowed (from, to) pairs, as for `CRF`. They hold in the loss and in decoding.
    classes : list, optional
        The names by which `constraints` knows labels 0, 1, and so on; by default those numbers.
    n_threads : int, optional
        By default ``torch.get_num_threads()``.

    Attributes
    ----------
    transitions : Parameter, shape (L, L)
        ``transitions[i, j]`` scores label i followed by label j.
    start_transitions, end_transitions : Parameter, shape (L,)
        All three start at zero. A state dict of pytorch-crf loads as it is.

    Examples
    --------
    >>> import torch
    >>> layer, scores = CRFLayer(2), torch.tensor([[[2.0, 0.0], [0.0, 1.0]]])
    >>> round(layer(scores, torch.tensor([[0, 1]])).item(), 3), layer.decode(scores)
    (0.44, [[0, 1]])
    """

    def __init__(
        self,
        n_labels: int,
        reduction: str = "sum",
        *,
        constraints: Any = None,
        classes: Iterable[Any] | None = None,
        n_threads: int | None = None,
    ) -> None:
        super().__init__()
        self.n_labels = n = checks.count(n_labels, "n_labels", 1, MOST_LABELS)
        self.reduction = checks.choice(reduction, "reduction", REDUCTIONS)
        self.classes = list(range(n) if classes is None else classes)
        self.n_threads = n_threads
        if len(self.classes) != n or len(set(self.classes)) != n:
            raise ValueError(f"classes must be {n} different names, found {self.classes!r:.100}")
        if isinstance(constraints, str) and classes is None:
            raise ValueError(f"constraints={constraints!r} needs the labels' names: give `classes`")
        self._fixed = constraint_block(constraints, self.classes)
        for pair in () if constraints is None or isinstance(constraints, str) else constraints:
            if not set(pair) <= {*self.classes, None}:
                raise ValueError(
                    f"the constraint {pair!r} names a label that is not in {self.classes!r:.100}"
                )
        self.transitions = torch.nn.Parameter(torch.zeros(n, n))
        self.start_transitions = torch.nn.Parameter(torch.zeros(n))
        self.end_transitions = torch.nn.Parameter(torch.zeros(n))

    def reset_parameters(self) -> None:
        """Set every parameter to zero."""
        for parameter in self.parameters():
            torch.nn.init.zeros_(parameter)

    def extra_repr(self) -> str:
        """Give the settings that ``repr`` shows."""
        return f"{self.n_labels}, reduction={self.reduction!r}"

    def forward(
        self,
        scores: Tensor,
        labels: Tensor,
        mask: Tensor | None = None,
        reduction: str | None = None,
    ) -> Tensor:
        """Give the negative log-likelihood of the labels. It has first derivatives only.

        Parameters
        ----------
        scores : Tensor, shape (B, T, L)
        labels : Tensor of int, shape (B, T)
        mask : Tensor of bool, or of 0 and 1, shape (B, T), optional
            A row without real tokens has loss 0.
        reduction : str, optional
            In place of the layer's own.

        Returns
        -------
        Tensor
            In float64 if the scores or the parameters are, and else in float32.
        """
        if torch.compiler.is_compiling():  # which would rewrite the numpy below as tensor code
            eager = torch.compiler.disable(self.forward)  # type: ignore[no-untyped-call]
            return cast(Tensor, eager(scores, labels, mask, reduction))
        how = self.reduction if reduction is None else reduction
        checks.choice(how, "reduction", REDUCTIONS)
        padded = self._read(scores, mask)
        inputs = (scores, self.transitions, self.start_transitions, self.end_transitions)
        learning = torch.is_grad_enabled() and any(each.requires_grad for each in inputs)
        loss: Tensor = _Loss.apply(  # type: ignore[no-untyped-call]
            *inputs, _Pass(padded, self._gold(labels, padded), self.classes, learning), how
        )
        return loss

    def decode(self, scores: Tensor, mask: Tensor | None = None) -> list[list[int]]:
        """Give the best labels of each row's real tokens.

        Parameters
        ----------
        scores, mask
            As for `forward`.

        Returns
        -------
        list of list of int
        """
        chains = self._read(scores, mask).chains
        return [path.tolist() for path in split(chains.best(), chains.starts)]

    def marginals(self, scores: Tensor, mask: Tensor | None = None) -> Tensor:
        """Give the probability of each label at each position. No gradient flows through it.

        Parameters
        ----------
        scores, mask
            As for `forward`.

        Returns
        -------
        Tensor, shaped like `scores`, with 0 for padding
        """
        padded = self._read(scores, mask)
        return padded.spread(padded.chains.marginals(), _precision(scores, self.transitions))

    def _block(self) -> Floats:
        """Give the parameters as the kernel takes them, with the constraints."""
        parts = [_array(getattr(self, name), name) for name in _PARAMETERS]
        block = np.vstack(parts, dtype=np.float64)
        if not block.max() <= _LARGEST:
            name = next(
                k for k, own in zip(_PARAMETERS, parts, strict=True) if not _in_range(own).all()
            )
            raise ValueError(f"{name} holds NaN or +inf; training may have diverged")
        return block if self._fixed is None else block + self._fixed

    def _read(self, scores: Tensor, mask: Tensor | None) -> "_Padded":
        given = _array(scores, "scores")
        if given.dtype.kind != "f":
            raise TypeError(f"scores must be floating point, found {scores.dtype}")
        if given.ndim != 3 or given.shape[2] != self.n_labels:
            raise ValueError(
                f"scores must have shape (batch, tokens, {self.n_labels}), found {given.shape}"
            )
        real = np.ones(given.shape[:2], bool) if mask is None else _flags(mask, given.shape[:2])
        places = np.flatnonzero(real)
        rows = given.reshape(-1, self.n_labels)
        # Always a copy: the backward pass may read it after the caller has changed the tensor.
        rows = np.array(
            rows if len(places) == len(rows) else rows.take(places, 0), float, order="C"
        )
        own = torch.get_num_threads() if self.n_threads is None else self.n_threads
        chains = ChainBatch(starts_of(real.sum(axis=1)), self._block(), checks.threads(own), rows)
        padded = _Padded(chains, places, real.shape)
        if not rows.max(initial=0) <= _LARGEST:
            where = padded.where(int(np.argmin(_in_range(rows).all(axis=1))))
            raise ValueError(
                f"scores{where} holds NaN, +inf or a value above {_LARGEST:g}; "
                "scores must be finite or -inf"
            )
        return padded

    def _gold(self, labels: Tensor, padded: "_Padded") -> Ids:
        given = _array(labels, "labels", padded.shape)
        if given.dtype.kind not in "iu":
            raise TypeError(f"labels must be integers, found {labels.dtype}")
        gold = given.ravel()[padded.places]
        for k in np.flatnonzero((gold < 0) | (gold >= self.n_labels))[:1]:
            raise ValueError(
                f"labels{padded.where(k)} is {gold[k]}, not from 0 to {self.n_labels - 1}; "
                f"if that is padding, leave it out of the mask: mask=labels != {gold[k]}"
            )
        return np.asarray(gold, np.int32)


class _Padded(NamedTuple):
    """The real tokens as chains, and their places among all tokens of the batch."""

    chains: ChainBatch
    places: Any
    shape: tuple[int, ...]

    def where(self, token: int) -> str:
        return str(list(divmod(int(self.places[token]), self.shape[1])))

    def spread(self, rows: Floats, dtype: torch.dtype) -> Tensor:
        size, n_labels = self.shape[0] * self.shape[1], rows.shape[1]
        whole = rows.astype(np.float64 if dtype == torch.float64 else np.float32, copy=False)
        if len(rows) < size:
            real, whole = whole, np.zeros((size, n_labels), whole.dtype)
            whole[self.places] = real
        return torch.from_numpy(whole.reshape(*self.shape, n_labels))


class _Pass:
    """Each sequence's loss, and the gradient of any weighted sum of them."""

    def __init__(self, padded: _Padded, gold: Ids, classes: list[Any], learning: bool) -> None:
        self.padded, self.gold, chains = padded, gold, padded.chains
        known = LabelSets.of_codes(gold, len(classes))
        if learning:
            agreeing, log_z, self.residuals, self.counts = chains.log_weights_and_counts(known)
            self.residuals[np.arange(len(gold)), gold] -= 1
        else:
            agreeing, log_z = chains.log_weights(known)
        if agreeing.min(initial=0) == -np.inf:
            raise ValueError(self._fault(classes, int(agreeing.argmin())))
        self.losses = np.maximum(log_z - agreeing, 0)

    def score_gradient(self, weights: Floats) -> Floats:
        """Give it for the real tokens. `weights` is one for each sequence, or one for all."""
        if weights.ndim:
            weights = np.repeat(weights, np.diff(self.padded.chains.starts))[:, None]
        return self.residuals * weights

    def block_gradient(self, weights: Floats) -> Floats:
        """Give it for the transitions, then the start and the end."""
        chains, n_labels = self.padded.chains, self.counts.shape[1]
        rows, columns, tokens = steps(self.gold, chains.starts, n_labels)
        cells = rows * n_labels + columns
        if not weights.ndim:
            observed = np.bincount(cells, minlength=self.counts.size)
            return (self.counts - observed.reshape(self.counts.shape)) * weights
        # The kernel sums its counts over the batch, so each distinct weight needs its own call.
        assert chains.scores is not None
        lengths = np.diff(chains.starts)
        by_token = np.repeat(weights, lengths)
        gradient = -np.bincount(cells, by_token[tokens], self.counts.size).astype(np.float64)
        for weight in np.unique(weights[weights != 0]):
            starts, scores = (
                starts_of(lengths[weights == weight]),
                chains.scores[by_token == weight],
            )
            part = replace(chains, starts=starts, scores=scores)
            gradient += weight * part.transition_counts().ravel()
        return gradient.reshape(self.counts.shape)

    def _fault(self, classes: list[Any], row: int) -> str:
        chains, gold, index = self.padded.chains, self.gold, self.padded.where
        assert chains.scores is not None
        rows, columns, tokens = steps(gold, chains.starts, len(classes))
        for k in np.flatnonzero(chains.transitions[rows, columns] == -np.inf)[:1]:
            what = [*(f"follow {each!r}" for each in classes), "come first", "come last"][rows[k]]
            return (
                f"labels{index(tokens[k])}: the constraints do not let {classes[columns[k]]!r} "
                f"{what}; correct the labels or drop the constraints"
            )
        for k in np.flatnonzero(chains.scores[np.arange(len(gold)), gold] == -np.inf)[:1]:
            return f"labels{index(k)} is {gold[k]}, which a score of -inf rules out there"
        return f"the scores of labels[{row}] sum to -inf, so the loss is infinite"


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, scores: Tensor, moves: Tensor, start: Tensor, end: Tensor, done: _Pass, how: str
    ) -> Tensor:
        divisor = {"mean": len(done.losses), "token_mean": len(done.gold)}.get(how, 1)
        ctx.done, ctx.divisor, ctx.dtype = done, max(divisor, 1), scores.dtype
        loss = done.losses if how == "none" else done.losses.sum() / ctx.divisor
        return torch.tensor(loss, dtype=_precision(scores, moves), device="cpu")

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # else second derivatives would silently count as zero
            raise RuntimeError(
                "CRFLayer has first derivatives only; call backward without create_graph=True"
            )
        done: _Pass = ctx.done
        weights = np.asarray(_array(outputs[0], "the gradient"), np.float64) / ctx.divisor
        if weights.size and not np.isfinite(weights).all():  # a loss scaler looks for this
            weights = np.asarray(np.nan)
        elif weights.size and (weights == weights.flat[0]).all():
            weights = np.asarray(weights.flat[0])
        gradients: list[Tensor | None] = [None] * 6  # autograd casts each to its input's type
        if ctx.needs_input_grad[0]:
            gradients[0] = done.padded.spread(done.score_gradient(weights), ctx.dtype)
        if any(ctx.needs_input_grad[1:4]):
            block = done.block_gradient(weights)
            gradients[1:4] = map(torch.from_numpy, (block[:-2], block[-2], block[-1]))
        return tuple(gradients)


def _array(tensor: Any, name: str, shape: tuple[int, ...] | None = None) -> Any:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, found {type(tensor).__name__}")
    if not tensor.is_cpu:
        raise ValueError(
            f"{name} is on {tensor.device}, but CRFLayer runs on the CPU; "
            "keep the layer there, and move its input with .cpu()"
        )
    if shape is not None and tensor.shape != shape:
        raise ValueError(
            f"{name} must have shape {shape} to match scores, found {tuple(tensor.shape)}"
        )
    tensor = tensor.detach()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _flags(mask: Tensor, shape: tuple[int, ...]) -> Flags:
    given = _array(mask, "mask", shape)
    real: Flags = given.astype(bool, copy=False)
    if given.dtype != bool and (given != real).any():
        raise ValueError(
            f"mask must hold 1 for a real token and 0 for padding, found {given[given != real][0]}"
        )
    return real


def _in_range(values: Any) -> Flags:
    return np.asarray(values, np.float64) <= _LARGEST


def _precision(*tensors: Tensor) -> torch.dtype:
    return torch.float64 if any(each.dtype == torch.float64 for each in tensors) else torch.float32
