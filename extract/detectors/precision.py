"""The number format that a detector's network runs in."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from capsteer.common.attention import Float32Attention
from capsteer.common.devices import has_fast_bfloat16


def network_dtype(device: torch.device, precision: str) -> torch.dtype:
    """The number format that `features.precision` names. "auto" is the fastest that the device has."""
    if precision != "auto":
        return getattr(torch, precision)
    if has_fast_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" else torch.float32


@contextmanager
def exact_float32() -> Iterator[None]:
    """Keep float32 convolutions exact while the block runs. By default cuDNN rounds them to ten bits."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@contextmanager
def computing_in(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Run a float32 network in that format: exactly if it is float32, and otherwise under autocast."""
    half = dtype != torch.float32
    with (
        exact_float32(),
        torch.autocast(device.type, dtype if half else None, enabled=half),
        Float32Attention(),
    ):
        yield
