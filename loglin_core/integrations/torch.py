"""A CRF layer for PyTorch, on the chain kernel."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import TypeVar

import numpy as np

from loglin_core._native import engine
from loglin_core.integrations.torch_autograd import (
    Loss,
    LossPass,
    Marginals,
    Padded,
    as_array,
    in_place,
)
from loglin_core.models.chains.constraints import constraint_block
from loglin_core.structures.chain_batch import MOST_LABELS, ChainBatch
from loglin_core.structures.second_order import (
    LabelContexts,
    SecondOrder,
    all_trigrams,
    trigram_index,
)
from loglin_core.support import checks
from loglin_core.support.arguments import with_suggestions
from loglin_core.support.arrays import Flags, Floats, Ids, split, starts_of
from loglin_core.support.errors import needs
from loglin_core.support.types import Label

with needs("torch"):
    import torch
    from torch import Tensor

__all__ = ["CRFLayer"]

REDUCTIONS = ("sum", "mean", "token_mean", "none")
MOST_UNPRUNED_LABELS = 200
_LARGEST = 1e100  # no sum of such scores overflows
_PARAMETERS = ("transitions", "start_transitions", "end_transitions")
_T = TypeVar("_T")


class CRFLayer(torch.nn.Module):
    """A linear-chain CRF over the scores of a network. Calling it returns the loss.

    Tensors are on the CPU. A mask marks the real tokens, which are joined in order wherever the
    padding lies; what scores and labels hold elsewhere is never read. A score of ``-inf`` rules a
    label out. Sums are taken in float64.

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
    batch_first : bool
        Whether tensors begin (B, T) or (T, B). pytorch-crf's default is False.
    order : {1, 2}
        With 2, triples of labels have scores too. Nothing is pruned, so a token costs L³ steps.

    Attributes
    ----------
    transitions : Parameter, shape (L, L)
        ``transitions[i, j]`` scores label i followed by label j.
    start_transitions, end_transitions : Parameter, shape (L,)
        All three start at zero. A state dict of pytorch-crf loads as it is.
    trigram_transitions : Parameter, shape (L, L, L)
        With ``order=2``, the scores of three labels in a row.

    Examples
    --------
    >>> import torch
    >>> layer, scores = CRFLayer(2), torch.tensor([[[2.0, 0.0], [0.0, 1.0]]])
    >>> round(layer(scores, torch.tensor([[0, 1]])).item(), 3), layer.decode(scores)
    (0.44, [[0, 1]])
    """

    batch_first, order = True, 1  # for layers that were pickled without them

    @with_suggestions
    def __init__(
        self,
        n_labels: int,
        reduction: str = "sum",
        *,
        constraints: str | Iterable[tuple[Label, Label]] | None = None,
        classes: Iterable[Label] | None = None,
        n_threads: int | None = None,
        batch_first: bool = True,
        order: int = 1,
    ) -> None:
        super().__init__()
        self.n_labels = n = checks.count(n_labels, "n_labels", 1, MOST_LABELS)
        self.reduction = checks.choice(reduction, "reduction", REDUCTIONS)
        self.classes = list(range(n) if classes is None else classes)
        self.n_threads, self.batch_first = n_threads, checks.flag(batch_first, "batch_first")
        if len(self.classes) != n or len(set(self.classes)) != n:
            raise ValueError(f"classes must be {n} different names, found {self.classes!r:.100}")
        if isinstance(constraints, str) and classes is None:
            raise ValueError(f"constraints={constraints!r} needs the labels' names: pass `classes`")
        self._fixed = constraint_block(constraints, self.classes)
        for pair in () if constraints is None or isinstance(constraints, str) else constraints:
            if not set(pair) <= {*self.classes, None}:
                raise ValueError(
                    f"the constraint {pair!r} names a label that is not in {self.classes!r:.100}"
                )
        self.transitions = torch.nn.Parameter(torch.zeros(n, n))
        self.start_transitions = torch.nn.Parameter(torch.zeros(n))
        self.end_transitions = torch.nn.Parameter(torch.zeros(n))
        self.order = checks.count(order, "order", 1, 2)
        if self.order == 2:
            checks.count(n, "with order=2, n_labels", 1, MOST_UNPRUNED_LABELS)
            self.trigram_transitions = torch.nn.Parameter(torch.zeros(n, n, n))

    def reset_parameters(self) -> None:
        """Set every parameter to zero."""
        for parameter in self.parameters():
            torch.nn.init.zeros_(parameter)

    def extra_repr(self) -> str:
        """Return the settings that ``repr`` shows."""
        shown = f"{self.n_labels}, reduction={self.reduction!r}, batch_first={self.batch_first}"
        return shown + ", order=2" * (self.order == 2)

    def forward(
        self,
        scores: Tensor,
        labels: Tensor,
        mask: Tensor | None = None,
        reduction: str | None = None,
    ) -> Tensor:
        """Return the negative log-likelihood of the labels. It has first derivatives only.

        Parameters
        ----------
        scores : Tensor, shape (B, T, L)
            Without `batch_first`, this and the others begin (T, B).
        labels : Tensor of int, shape (B, T)
        mask : Tensor of bool, or of 0 and 1, shape (B, T), optional
            A row without real tokens has loss 0.
        reduction : str, optional
            By default the layer's.

        Returns
        -------
        Tensor
            In float64 if the scores or the parameters are, and else in float32.
        """
        if torch.compiler.is_compiling():
            return _eagerly(self.forward, scores, labels, mask, reduction)
        reduction = self.reduction if reduction is None else reduction
        checks.choice(reduction, "reduction", REDUCTIONS)
        padded = self._read(scores, mask)
        inputs = self._inputs(scores)
        learning = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
        loss: Tensor = Loss.apply(  # type: ignore[no-untyped-call]
            LossPass(padded, self._gold(labels, padded), self.classes, learning), reduction, *inputs
        )
        return loss

    def decode(self, scores: Tensor, mask: Tensor | None = None) -> list[list[int]]:
        """Return the best labels of each row's real tokens.

        Parameters
        ----------
        scores, mask
            As for `forward`.

        Returns
        -------
        list of list of int
        """
        if torch.compiler.is_compiling():
            return _eagerly(self.decode, scores, mask)
        chains = self._read(scores, mask).chains
        return [path.tolist() for path in split(chains.best(), chains.starts)]

    def marginals(self, scores: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the probability of each label at each position. It has first derivatives only.

        Parameters
        ----------
        scores, mask
            As for `forward`.

        Returns
        -------
        Tensor, shaped like `scores`, with 0 for padding
        """
        if torch.compiler.is_compiling():
            return _eagerly(self.marginals, scores, mask)
        marginals: Tensor = Marginals.apply(self._read(scores, mask), *self._inputs(scores))  # type: ignore[no-untyped-call]
        return marginals

    def transition_scores(self) -> Floats:
        """Return the (L + 2, L) transitions, start and end scores, with -inf where ruled out."""
        parts = {name: as_array(getattr(self, name), name) for name in _PARAMETERS}
        block = np.vstack(list(parts.values()), dtype=np.float64)
        if not block.max() <= _LARGEST:
            name = next(name for name in parts if not float(parts[name].max()) <= _LARGEST)
            raise ValueError(f"{name} holds NaN or +inf; training may have diverged")
        return block if self._fixed is None else block + self._fixed

    def _inputs(self, scores: Tensor) -> list[Tensor]:
        names = [*_PARAMETERS, "trigram_transitions"][: 2 + self.order]
        return [scores, *(getattr(self, name) for name in names)]

    def _second_order(self) -> SecondOrder | None:
        if self.order == 1:
            return None
        weights = np.array(as_array(self.trigram_transitions, "trigram_transitions"), float).ravel()
        if not (np.abs(weights) <= _LARGEST).all():
            raise ValueError("trigram_transitions is not finite; training may have diverged")
        return SecondOrder(_all_triples(self.n_labels), [weights])

    def _read(self, scores: Tensor, mask: Tensor | None) -> Padded:
        if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            raise RuntimeError(
                "a trace would record CRFLayer's present result as a constant; "
                "trace the network that makes the scores, or use torch.compile"
            )
        given = as_array(scores, "scores")
        if given.dtype.kind != "f":
            raise TypeError(f"scores must be floating point, found {scores.dtype}")
        if given.ndim != 3 or given.shape[2] != self.n_labels:
            axes = "batch, tokens" if self.batch_first else "tokens, batch"
            raise ValueError(
                f"scores must have shape ({axes}, {self.n_labels}), found {given.shape}"
            )
        real = np.ones(given.shape[:2], bool) if mask is None else _flags(mask, given.shape[:2])
        if self.batch_first:
            places, lengths = np.flatnonzero(real), real.sum(axis=1)
        else:
            sequences, times = np.nonzero(real.T)
            places, lengths = times * real.shape[1] + sequences, real.sum(axis=0)
        rows = given.reshape(-1, self.n_labels)
        # Always a copy: the backward pass may read it after the caller has changed the tensor.
        rows = np.array(
            rows if in_place(places, len(rows)) else rows.take(places, 0), float, order="C"
        )
        n_threads = checks.threads(
            torch.get_num_threads() if self.n_threads is None else self.n_threads
        )
        block, second_order = self.transition_scores(), self._second_order()
        kernel = second_order and engine.ChainKernel(block, second_order)
        chains = ChainBatch(starts_of(lengths), block, n_threads, rows, kernel=kernel)
        padded = Padded(chains, places, real.shape, second_order)
        if not rows.max(initial=0) <= _LARGEST:
            where = padded.where(int(np.argmin(rows.max(axis=1) <= _LARGEST)))
            raise ValueError(
                f"scores{where} holds NaN, +inf or a value above {_LARGEST:g}; "
                "scores must be finite or -inf"
            )
        return padded

    def _gold(self, labels: Tensor, padded: Padded) -> Ids:
        given = as_array(labels, "labels", padded.shape)
        if given.dtype.kind not in "iu":
            raise TypeError(f"labels must be integers, found {labels.dtype}")
        gold = given.ravel()[padded.places]
        for k in np.flatnonzero((gold < 0) | (gold >= self.n_labels))[:1]:
            raise ValueError(
                f"labels{padded.where(k)} is {gold[k]}, not from 0 to {self.n_labels - 1}; "
                f"if that is padding, leave it out of the mask: mask=labels != {gold[k]}"
            )
        return np.asarray(gold, np.int32)


@cache
def _all_triples(n_labels: int) -> LabelContexts:
    return LabelContexts(trigram_index(all_trigrams(n_labels + 1, False), n_labels + 1))


def _eagerly(method: Callable[..., _T], *arguments: object) -> _T:
    """Keep a call from `torch.compile`, which would rewrite its numpy as tensor code."""
    if getattr(torch.compiler, "is_exporting", bool)():  # early releases lack it
        raise RuntimeError("CRFLayer cannot be exported; export the network that makes the scores")
    result: _T = torch.compiler.disable(method)(*arguments)  # type: ignore[no-untyped-call]
    return result


def _flags(mask: Tensor, shape: tuple[int, ...]) -> Flags:
    given = as_array(mask, "mask", shape)
    real: Flags = given.astype(bool, copy=False)
    if given.dtype != bool and (given != real).any():
        raise ValueError(
            f"mask must hold 1 for a real token and 0 for padding, found {given[given != real][0]}"
        )
    return real
