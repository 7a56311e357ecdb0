"""Timing that the benchmarks share."""

import time
from collections.abc import Callable

import torch

from capsteer.common.devices import pick_device

DEVICE = pick_device()


def best_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        if DEVICE.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return min(times)


def multiply_rate(dtype: torch.dtype) -> float:
    """Operations a second: the better of BLAS and of a 1x1 convolution, which runs in another library."""
    side = 4096
    a, b = torch.randn(2, side, side, device=DEVICE).to(dtype)
    rows, kernel = a.view(1, 64, 64, side).permute(0, 3, 1, 2), b.view(side, side, 1, 1)
    seconds = min(best_seconds(lambda: a @ b, 5), best_seconds(lambda: torch.conv2d(rows, kernel), 5))
    return 2 * side**3 / seconds


def hardware() -> str:
    return (
        torch.cuda.get_device_name() if DEVICE.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    )
