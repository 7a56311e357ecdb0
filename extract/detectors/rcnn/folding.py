"""Rewriting a loaded network for speed, without changing what it computes."""

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights


def fold_batch_norm(layers: nn.Module, dtype: torch.dtype) -> None:
    """Fold batch norm into the convolutions, in float32, then store them channels-last in `dtype`."""
    for conv in list(layers.modules()):
        norm = getattr(conv, "norm", None)
        # Each engine has its own class of frozen batch norm. A group norm has no running statistics.
        if isinstance(conv, nn.Conv2d) and norm is not None and hasattr(norm, "running_mean"):
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            )
            conv.register_module("norm", None)
    layers.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
