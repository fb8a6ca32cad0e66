"""The autograd nodes of `CRFLayer`, each of which is one call of the chain kernel.

The loss is log Z minus the score of the labelled path, and its gradient is expected minus
observed counts. The marginals are the gradient of log Z, so their backward pass is a product with
its Hessian.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from loglin_core._native import engine
from loglin_core.features.corpus import Corpus
from loglin_core.features.index import FeatureIndex
from loglin_core.features.labels import LabelSets
from loglin_core.models.chains.constraints import steps
from loglin_core.problems import ChainProblem, FeatureBlock, SecondOrderProblem
from loglin_core.solvers.likelihood import Likelihood
from loglin_core.structures.chain_batch import ChainBatch
from loglin_core.structures.second_order import SecondOrder
from loglin_core.support.arrays import Floats, Ids, Offsets, starts_of
from loglin_core.support.errors import needs
from loglin_core.support.types import Label

with needs("torch"):
    import torch
    from torch import Tensor


class Padded(NamedTuple):
    """The real tokens as chains, and their places among all tokens of the batch."""

    chains: ChainBatch
    places: Offsets
    shape: tuple[int, ...]  # (B, T), or (T, B)
    second_order: SecondOrder | None = None

    def counts(self, chains: ChainBatch, **outputs: Any) -> tuple[Floats, Floats]:
        """Run some of the chains, and return log Z and the parameters' expected counts.

        Those have the rows of the transition block, and then any of the trigrams'.
        """
        n = chains.shape[1]
        block = np.empty((n + 2 + n * n * (self.second_order is not None), n))
        trigrams = None if self.second_order is None else block[n + 2 :]
        log_z = engine.run_chains(
            chains, transition_counts=block[: n + 2], trigram_counts=trigrams, **outputs
        )
        return log_z, block

    def where(self, token: int) -> str:
        """Return a real token's index in the tensors, for a message."""
        return str(list(divmod(int(self.places[token]), self.shape[1])))

    def spread(self, rows: Floats, dtype: torch.dtype) -> Tensor:
        """Return a tensor with a row for each real token in its place, and 0 for padding."""
        size, n_labels = self.shape[0] * self.shape[1], rows.shape[1]
        whole = rows.astype(np.float64 if dtype == torch.float64 else np.float32, copy=False)
        if not in_place(self.places, size):
            real, whole = whole, np.zeros((size, n_labels), whole.dtype)
            whole[self.places] = real
        return torch.from_numpy(whole.reshape(*self.shape, n_labels))


class LossPass:
    """Each sequence's loss, and the gradient of any weighted sum of them."""

    def __init__(self, padded: Padded, gold: Ids, classes: list[Label], learning: bool) -> None:
        self.padded, self.gold, chains = padded, gold, padded.chains
        known = LabelSets.of_codes(gold, len(classes))
        if learning:
            gold_scores, self.residuals = (
                np.full(len(chains.starts) - 1, -np.inf),
                np.zeros(chains.shape),
            )
            log_z, self.counts = padded.counts(
                chains, marginals=self.residuals, given=known, given_log_z=gold_scores
            )
            self.residuals[np.arange(len(gold)), gold] -= 1
        else:
            gold_scores, log_z = chains.log_weights(known)
        if gold_scores.min(initial=0) == -np.inf:
            raise ValueError(self._describe_impossible(classes, int(gold_scores.argmin())))
        self.losses = np.maximum(log_z - gold_scores, 0)

    def score_gradient(self, weights: Floats) -> Floats:
        """Return the gradient of the real tokens' scores, given one weight or one a sequence."""
        if weights.ndim:
            weights = np.repeat(weights, np.diff(self.padded.chains.starts))[:, None]
        return self.residuals * weights

    def block_gradient(self, weights: Floats) -> Floats:
        """Return the gradient of the parameters, in the rows of `Padded.counts`."""
        chains, n_labels = self.padded.chains, self.counts.shape[1]
        rows, columns, tokens = steps(self.gold, chains.starts, n_labels)
        cells = rows * n_labels + columns
        if self.padded.second_order is not None:
            lengths = np.diff(chains.starts)
            ends = np.flatnonzero(
                np.arange(len(self.gold)) >= np.repeat(chains.starts[:-1] + 2, lengths)
            )
            triples = np.ravel_multi_index(
                [self.gold[ends - k] for k in (2, 1, 0)], (n_labels,) * 3
            )
            cells, tokens = (
                np.append(cells, chains.transitions.size + triples),
                np.append(tokens, ends),
            )
        if not weights.ndim:
            observed = np.bincount(cells, minlength=self.counts.size)
            return (self.counts - observed.reshape(self.counts.shape)) * weights
        # The kernel sums its counts over the batch, so each distinct weight needs a separate call.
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
            gradient += weight * self.padded.counts(part)[1].ravel()
        return gradient.reshape(self.counts.shape)

    def _describe_impossible(self, classes: list[Label], row: int) -> str:
        chains, gold, index = self.padded.chains, self.gold, self.padded.where
        assert chains.scores is not None
        rows, columns, tokens = steps(gold, chains.starts, len(classes))
        for k in np.flatnonzero(chains.transitions[rows, columns] == -np.inf)[:1]:
            what = [*(f"follow {label!r}" for label in classes), "come first", "come last"][rows[k]]
            return (
                f"labels{index(tokens[k])}: the constraints do not let {classes[columns[k]]!r} "
                f"{what}; correct the labels or drop the constraints"
            )
        for k in np.flatnonzero(chains.scores[np.arange(len(gold)), gold] == -np.inf)[:1]:
            return f"labels{index(k)} is {gold[k]}, which a score of -inf rules out there"
        return f"the scores of the labels of sequence {row} sum to -inf, so the loss is infinite"


class Loss(torch.autograd.Function):
    """The node of a loss that is already computed. It takes the tensors only to link to them."""

    @staticmethod
    def forward(
        ctx: Any, loss_pass: LossPass, reduction: str, scores: Tensor, *parameters: Tensor
    ) -> Tensor:
        """Return the loss, reduced as `reduction` says."""
        divisor = {"mean": len(loss_pass.losses), "token_mean": len(loss_pass.gold)}.get(
            reduction, 1
        )
        ctx.loss_pass, ctx.divisor, ctx.dtype = loss_pass, max(divisor, 1), scores.dtype
        loss = loss_pass.losses if reduction == "none" else loss_pass.losses.sum() / ctx.divisor
        return torch.tensor(loss, dtype=_precision(scores, *parameters), device="cpu")

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of the scores and the parameters."""
        _refuse_second_derivatives()
        loss_pass: LossPass = ctx.loss_pass
        weights = np.asarray(as_array(outputs[0], "the gradient"), np.float64) / ctx.divisor
        if weights.size and not np.isfinite(weights).all():  # a loss scaler looks for this
            weights = np.asarray(np.nan)
        elif weights.size and (weights == weights.flat[0]).all():
            weights = np.asarray(weights.flat[0])
        gradients: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
        if ctx.needs_input_grad[2]:  # autograd casts each gradient to its input's type
            gradients[2] = loss_pass.padded.spread(loss_pass.score_gradient(weights), ctx.dtype)
        if any(ctx.needs_input_grad[3:]):
            gradients[3:] = _by_parameter(loss_pass.block_gradient(weights))
        return tuple(gradients)


class Marginals(torch.autograd.Function):
    """The node of the marginals. It takes the tensors only to link to them."""

    @staticmethod
    def forward(ctx: Any, padded: Padded, scores: Tensor, *parameters: Tensor) -> Tensor:
        """Return the marginals."""
        ctx.padded, ctx.dtype = padded, scores.dtype
        marginals = padded.spread(padded.chains.marginals(), _precision(scores, *parameters))
        if any(ctx.needs_input_grad):
            ctx.possible = marginals.numpy() > 0
        return marginals

    @staticmethod
    def backward(ctx: Any, *outputs: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradients of the scores and the parameters."""
        _refuse_second_derivatives()
        padded: Padded = ctx.padded
        # A probability of 0 stays 0, even where the slope of its entropy term is infinite.
        given = np.where(ctx.possible, as_array(outputs[0], "the gradient"), 0)
        direction = given.reshape(-1, given.shape[2])[padded.places].astype(np.float64)
        rows, block = np.split(_hessian_product(padded, direction), [len(direction)])
        return None, padded.spread(rows, ctx.dtype), *_by_parameter(block)


def _by_parameter(block: Floats) -> list[Tensor]:
    """Split the rows of `Padded.counts` into the layer's parameters."""
    n = block.shape[1]
    trigrams = [block[n + 2 :].reshape(n, n, n)] if len(block) > n + 2 else []
    return list(map(torch.from_numpy, (block[:n], block[n], block[n + 1], *trigrams)))


def _hessian_product(padded: Padded, direction: Floats) -> Floats:
    """Multiply the Hessian of log Z by a change of the label scores.

    The result has a row for each token and then those of `Padded.counts`. They are the weights of a
    CRF in which each token has an attribute to itself. Its Hessian does not depend on the labels.
    """
    chains, second_order = padded.chains, padded.second_order
    n_tokens, n_labels = chains.shape
    trigrams = np.zeros(0) if second_order is None else second_order.weights[0]
    weights = np.append(np.zeros(direction.size + chains.transitions.size), trigrams)
    shape, scale = (len(weights) // n_labels, n_labels), float(np.abs(direction).max(initial=0))
    if not 0 < scale < np.inf:  # a loss scaler looks for NaN
        return np.full(shape, scale and np.nan)
    starts = np.unique(chains.starts)
    corpus = Corpus(np.arange(n_tokens + 1), np.arange(n_tokens, dtype=np.int32))
    blocks = [
        FeatureBlock(FeatureIndex(n_tokens, n_labels), corpus),
        FeatureBlock(FeatureIndex(n_labels + 2, n_labels)),
    ]
    kind: Callable[..., ChainProblem] = ChainProblem
    if second_order is not None:
        kind = partial(SecondOrderProblem, contexts=second_order.contexts)
        blocks.append(FeatureBlock(FeatureIndex(1, len(trigrams))))
    problem = kind(
        tuple(blocks),
        np.ones(len(starts) - 1),
        starts,
        gold=LabelSets.of_codes(np.zeros(n_tokens, np.int32), n_labels),
        fixed_scores=chains.scores,
        constraints=chains.transitions,
    )
    vector = np.append(direction / scale, np.zeros(len(weights) - direction.size))
    objective = Likelihood(problem, 0.0, 0.0, chains.n_threads)
    return scale * objective.hessian_vector(weights, vector).reshape(shape)


def _refuse_second_derivatives() -> None:
    if torch.is_grad_enabled():  # they would silently count as zero
        raise RuntimeError(
            "CRFLayer has first derivatives only; call backward without create_graph=True"
        )


def in_place(places: Offsets, size: int) -> bool:
    """Tell whether the real tokens are all the tokens, in their order."""
    return len(places) == size and bool((places[1:] > places[:-1]).all())


def as_array(tensor: object, name: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Return the values of a tensor on the CPU, without a copy unless they are bfloat16."""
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


def _precision(*tensors: Tensor) -> torch.dtype:
    return (
        torch.float64 if any(tensor.dtype == torch.float64 for tensor in tensors) else torch.float32
    )
