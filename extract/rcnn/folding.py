"""Rewriting a loaded network for speed, without changing what it computes."""

import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights


def fold(layers: nn.Module, dtype: torch.dtype) -> None:
    """Fold batch norm into the convolutions, in float32, then store them channels-last in `dtype`."""
    for conv in list(layers.modules()):
        if isinstance(conv, Conv2d) and isinstance(norm := conv.norm, FrozenBatchNorm2d | nn.BatchNorm2d):
            assert norm.running_mean is not None and norm.running_var is not None
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            )
            conv.norm = None
    layers.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
