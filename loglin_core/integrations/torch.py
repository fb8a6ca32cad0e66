"""Layers for PyTorch: chains and charts with gradients, and a CRF."""

from collections.abc import Iterable

import numpy as np

from loglin_core.integrations.torch_autograd import (
    LARGEST,
    as_array,
    as_scores,
    bad_score,
    uncompiled,
)
from loglin_core.integrations.torch_chain import MOST_UNPRUNED_LABELS, Chain, why_impossible
from loglin_core.integrations.torch_chart import Chart
from loglin_core.models.chains.constraints import constraint_block
from loglin_core.structures.chain_batch import MOST_LABELS
from loglin_core.support import checks
from loglin_core.support.arguments import with_suggestions
from loglin_core.support.arrays import Floats
from loglin_core.support.errors import needs
from loglin_core.support.types import Label

with needs("torch"):
    import torch
    from torch import Tensor

__all__ = ["CRFLayer", "Chain", "Chart"]

REDUCTIONS = ("sum", "mean", "token_mean", "none")
_PARAMETERS = ("transitions", "start_transitions", "end_transitions")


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

    @uncompiled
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
        reduction = self.reduction if reduction is None else reduction
        checks.choice(reduction, "reduction", REDUCTIONS)
        chain = self.chain(scores, mask)
        size = as_array(labels, "labels", tuple(scores.shape[:2])).size
        log_p = chain.log_probability(labels)
        if (values := as_array(log_p, "the loss")).min(initial=0) == -np.inf:
            raise ValueError(why_impossible(chain, labels, self.classes, int(values.argmin())))
        if reduction == "token_mean" and mask is not None:
            size = int(np.count_nonzero(as_array(mask, "mask")))
        divisor = max({"mean": len(values), "token_mean": size}.get(reduction, 1), 1)
        # Subtracting from 0 keeps a loss of 0 from printing as -0.
        return 0 - log_p if reduction == "none" else torch.rsub(log_p.sum(), 0, alpha=1 / divisor)

    @uncompiled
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
        best = self.chain(scores, mask).best().numpy()
        return [row[row >= 0].tolist() for row in (best if self.batch_first else best.T)]

    @uncompiled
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
        return self.chain(scores, mask).marginals()

    @uncompiled
    def chain(self, scores: Tensor, mask: Tensor | None = None) -> Chain:
        """Return the distributions over labels, for their entropy, samples or k best paths.

        Parameters
        ----------
        scores, mask
            As for `forward`.

        Returns
        -------
        Chain
            Its gradients reach the scores and the layer's parameters.
        """
        shape = as_scores(scores, "scores").shape
        if len(shape) != 3 or shape[2] != self.n_labels:
            axes = "batch, tokens" if self.batch_first else "tokens, batch"
            raise ValueError(f"scores must have shape ({axes}, {self.n_labels}), found {shape}")
        self.transition_scores()  # which names a parameter that has diverged
        parts = [getattr(self, name) for name in _PARAMETERS]
        if self._fixed is not None:
            ruled_out = torch.from_numpy(self._fixed < 0)
            pairs = zip(parts, (ruled_out[:-2], ruled_out[-2], ruled_out[-1]), strict=True)
            parts = [part.masked_fill(where, -torch.inf) for part, where in pairs]
        return Chain(
            scores,
            parts[0],
            mask,
            start=parts[1],
            end=parts[2],
            trigrams=self.trigram_transitions if self.order == 2 else None,
            batch_first=self.batch_first,
            n_threads=self.n_threads,
        )

    def transition_scores(self) -> Floats:
        """Return the (L + 2, L) transitions, start and end scores, with -inf where ruled out."""
        parts = {name: as_array(getattr(self, name), name) for name in _PARAMETERS}
        block = np.vstack(list(parts.values()), dtype=np.float64)
        if not block.max() <= LARGEST:
            raise bad_score(next(k for k in parts if not float(parts[k].max()) <= LARGEST), ())
        return block if self._fixed is None else block + self._fixed
