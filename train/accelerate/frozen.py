"""Linear layers whose weights never change, and so can be prepared once.

A step of decoding multiplies a few rows by large matrices. BLAS then spends most of its time on rearranging
the matrix, and autocast on converting it.

Shapes: M rows, K inputs, N outputs.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from capsteer.train.accelerate.onednn import HAS_ONEDNN, times_transposed

USUAL_ROWS = 64  # oneDNN chooses a layout for so many rows, which then serves any number


class FrozenLinear(nn.Linear):
    """A frozen nn.Linear without a bias, which keeps its weight in the form that multiplies fastest."""

    _packed: Tensor | None = None
    _converted: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        if torch.is_autocast_enabled("cpu" if x.is_cpu else "cuda"):
            if self._converted is None or self._converted.device != x.device:
                self._converted = self.weight.bfloat16()
            return functional.linear(x, self._converted)
        if not (x.is_cpu and x.dtype == torch.float32 and x.numel() and HAS_ONEDNN):
            return functional.linear(x, self.weight)
        if self._packed is None:
            self._packed = torch.ops.mkldnn._reorder_linear_weight(self.weight, USUAL_ROWS)
        if not torch.is_grad_enabled():  # which spares a step of decoding the cost of the call below
            return times_transposed(x.contiguous(), self._packed)
        return _PackedLinear.apply(x.contiguous(), self._packed, self.weight)


class _PackedLinear(torch.autograd.Function):
    """A product with a packed weight (N, K), whose backward pass reads the plain one."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, packed: Tensor, weight: Tensor) -> Tensor:
        ctx.weight = weight
        return times_transposed(x, packed)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return gradients[0] @ ctx.weight, None, None
