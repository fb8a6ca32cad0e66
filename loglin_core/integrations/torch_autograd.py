"""What the PyTorch layers share: one autograd node over a kernel, and the reading of tensors."""

import sys
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import ParamSpec, Protocol, TypeVar, cast

import numpy as np

from loglin_core.support import checks
from loglin_core.support.arrays import Flags
from loglin_core.support.errors import needs

with needs("torch"):
    import torch
    from torch import Tensor

LARGEST = 1e100  # no sum of such scores overflows
# Turns the gradient of a value into those of the inputs, of which the flags say which are needed.
Pullback = Callable[[np.ndarray, Sequence[bool]], Sequence[np.ndarray | None]]
_P = ParamSpec("_P")
_T = TypeVar("_T")


def result(value: np.ndarray, pullback: Pullback, inputs: Sequence[Tensor]) -> Tensor:
    """Link a value that a kernel has computed to its inputs. The tensor may share its memory."""
    kind = np.float64 if any(tensor.dtype == torch.float64 for tensor in inputs) else np.float32
    with np.errstate(over="ignore"):
        linked: Tensor = _Node.apply(value.astype(kind, copy=False), pullback, *inputs)  # type: ignore[no-untyped-call]
    return linked


class _Context(Protocol):
    """What autograd hands from `forward` to `backward`."""

    pullback: Pullback
    shapes: list[torch.Size]
    needs_input_grad: tuple[bool, ...]


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _Context, value: np.ndarray, pullback: Pullback, *inputs: Tensor) -> Tensor:
        ctx.pullback, ctx.shapes = pullback, [tensor.shape for tensor in inputs]
        return torch.from_numpy(value)

    @staticmethod
    def backward(ctx: _Context, *outputs: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # second derivatives would silently count as zero
            raise RuntimeError(
                "this layer has first derivatives only; call backward without create_graph=True"
            )
        with np.errstate(all="ignore"):  # a loss scaler passes infinities, and looks for NaN
            gradients = ctx.pullback(as_array(outputs[0], "the gradient"), ctx.needs_input_grad[2:])
        # Autograd casts each gradient to its input's type.
        pairs = zip(gradients, ctx.shapes, strict=True)
        return None, None, *(g if g is None else torch.from_numpy(g.reshape(s)) for g, s in pairs)


def uncompiled(method: Callable[_P, _T]) -> Callable[_P, _T]:
    """Keep a method from `torch.compile`, which would rewrite its numpy as tensor code."""

    @wraps(method)
    def run(*arguments: _P.args, **keywords: _P.kwargs) -> _T:
        if "torch._dynamo" not in sys.modules:  # whose import takes seconds
            return method(*arguments, **keywords)
        if getattr(torch.compiler, "is_exporting", bool)():  # early releases lack it
            raise RuntimeError(
                "this layer cannot be exported; export the network that makes the scores"
            )
        disable = torch.compiler.disable if torch.compiler.is_compiling() else _disabled
        return cast(_T, disable(method)(*arguments, **keywords))

    return run


_disabled = cache(torch.compiler.disable)


def as_array(tensor: object, name: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Return the values of a tensor on the CPU, without a copy unless they are bfloat16."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, found {type(tensor).__name__}")
    if not tensor.is_cpu:
        raise ValueError(
            f"{name} is on {tensor.device}, but this layer runs on the CPU; "
            "keep its parameters there, and move its input with .cpu()"
        )
    if shape is not None and tensor.shape != shape:
        raise ValueError(
            f"{name} must have shape {shape} to match scores, found {tuple(tensor.shape)}"
        )
    tensor = tensor.detach()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def as_scores(tensor: object, name: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Return the values of a tensor of real numbers."""
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        raise RuntimeError(
            "a trace would record this layer's present result as a constant; "
            "trace the network that makes the scores, or use torch.compile"
        )
    if (values := as_array(tensor, name, shape)).dtype.kind != "f":
        raise TypeError(f"{name} must be floating point, found {values.dtype}")
    return values


def as_labels(tensor: object, shape: tuple[int, ...]) -> np.ndarray:
    """Return a tensor of labels in some shape, or of several such along a first axis."""
    given = as_array(tensor, "labels")
    if given.shape not in (shape, (*given.shape[:1], *shape)):
        raise ValueError(f"labels must have shape {shape} to match scores, found {given.shape}")
    if given.dtype.kind not in "iu":
        raise TypeError(f"labels must be integers, found {given.dtype}")
    return given


def as_mask(mask: Tensor | None, shape: tuple[int, ...]) -> Flags:
    """Return which tokens are real."""
    if mask is None:
        return np.ones(shape, bool)
    given = as_array(mask, "mask", shape)
    real: Flags = np.array(given, bool, order="C")
    if given.dtype != bool and (given != real).any():
        raise ValueError(
            f"mask must hold 1 for a real token and 0 for padding, found {given[given != real][0]}"
        )
    return real


def bad_score(name: str, index: Sequence[int]) -> ValueError:
    """Return the error for a score that is NaN or too large."""
    return ValueError(
        f"{name}{list(map(int, index)) or ''} holds NaN, +inf or a value above {LARGEST:g}; "
        "scores must be finite or -inf, so training may have diverged"
    )


def threads(n_threads: int | None) -> int:
    """Resolve `n_threads`, by default as PyTorch is set."""
    return checks.threads(torch.get_num_threads() if n_threads is None else n_threads)


def seed(random_state: object) -> int:
    """Draw a seed, by default from PyTorch's generator, so that `torch.manual_seed` holds."""
    if random_state is None or isinstance(random_state, torch.Generator):
        return int(torch.randint(2**62, (), generator=random_state, device="cpu"))
    return checks.seed(random_state)
