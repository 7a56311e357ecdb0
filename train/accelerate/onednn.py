"""Linear layers whose large float32 matrix multiplications on a CPU run in oneDNN.

PyTorch uses oneDNN for bfloat16 alone, although on AMD processors it is two to three times as fast as the
BLAS libraries in float32 too.

Shapes: M rows, K inputs, N outputs.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

LARGE = 512 * 512  # weights; below it, compiling a kernel for each new shape costs more than it saves
HAS_ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()


class Linear(nn.Linear):
    """An nn.Linear that uses oneDNN where that is faster."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The result of `functional.linear`, from oneDNN if the layer is large and runs in float32 on a CPU."""
    if not _suits_onednn(x, weight.numel()):
        return functional.linear(x, weight, bias)
    output = _OneDnnLinear.apply(x.reshape(-1, x.shape[-1]).contiguous(), weight)
    return (output if bias is None else output + bias).view(*x.shape[:-1], -1)


def weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    """A weight's gradient (N, K), from the layer's inputs (M, K) and its outputs' gradient (M, N)."""
    x = x.to(gradient.dtype)
    if not _suits_onednn(x, x.shape[1] * gradient.shape[1]):
        return gradient.T @ x
    return times_transposed(gradient.T, x.contiguous().T)


def _suits_onednn(x: Tensor, weights: int) -> bool:
    if weights < LARGE or not x.numel() or not (HAS_ONEDNN and torch.backends.mkldnn.enabled):
        return False
    return x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def times_transposed(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.T` in oneDNN, without a gradient."""
    return torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    """A linear layer without a bias, whose forward and backward passes run in oneDNN."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        # oneDNN repacks its second factor at each call, so that must be the small one.
        return times_transposed(weight, x).T.contiguous()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        of_x, of_weight = ctx.needs_input_grad
        return (
            times_transposed(gradients[0], weight.T) if of_x else None,
            weight_gradient(x, gradients[0]) if of_weight else None,
        )
