"""Keeps PyTorch's fused attention out of bfloat16 on a CPU.

In conda's generic build that kernel has no fast bfloat16 product. On a Zen 5 it takes 13 to 18 times as long
as in float32, which is most of a vision transformer's time.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class Float32Attention(TorchFunctionMode):
    """The context in which a CPU's scaled_dot_product_attention runs in float32, whoever calls it."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is not functional.scaled_dot_product_attention or not torch.is_autocast_enabled("cpu"):
            return func(*args, **kwargs)
        with torch.autocast("cpu", enabled=False):
            return func(*map(_widened, args), **{name: _widened(value) for name, value in kwargs.items()})


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value
