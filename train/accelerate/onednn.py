"""Linear layers whose large float32 products on a CPU run in oneDNN, which PyTorch uses for bfloat16 alone.

On AMD processors it is two to three times as fast as the BLAS libraries. M rows, K inputs, N outputs.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

LARGE = 512 * 512  # weights; below it, compiling a kernel for each new shape costs more than it saves
HAS_ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not _suits_onednn(x, weight.numel()):
        return functional.linear(x, weight, bias)
    product = _Product.apply(x.reshape(-1, x.shape[-1]).contiguous(), weight)
    return (product if bias is None else product + bias).view(*x.shape[:-1], -1)


def weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    """(N, K) from a layer's inputs (M, K) and the gradient of its outputs (M, N)."""
    x = x.to(gradient.dtype)
    if not _suits_onednn(x, x.shape[1] * gradient.shape[1]):
        return gradient.T @ x
    return _times_transposed(gradient.T, x.contiguous().T)


def _suits_onednn(x: Tensor, weights: int) -> bool:
    plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return weights >= LARGE and plain and x.numel() > 0 and HAS_ONEDNN and bool(torch.backends.mkldnn.enabled)


def _times_transposed(a: Tensor, b: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], "")


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        # oneDNN repacks its second factor at each call, so that must be the small one.
        return _times_transposed(weight, x).T.contiguous()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (of_x, of_weight) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _times_transposed(gradients[0], weight.T) if of_x else None,
            weight_gradient(x, gradients[0]) if of_weight else None,
        )
