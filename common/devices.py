"""Devices: choosing the CPU or a GPU, and the number format in which a network runs on it."""

import math
import os
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import torch
from filelock import BaseFileLock, FileLock, Timeout
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from capsteer.common.console import say
from capsteer.common.errors import UserError
from capsteer.common.settings import Precision

SMALL_MODEL = 1_000_000  # weights; below it, a second thread makes a training step no faster

_claims: list[BaseFileLock] = []


def pick_device(name: str = "auto") -> torch.device:
    """The device that `--device` names. "auto" is a GPU if PyTorch sees one, and otherwise the CPU."""
    if name == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        _warn_of_missed_gpu()
        return torch.device("cpu")
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
        raise UserError(f"Unknown device '{name}'. Use --device auto, cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        advice = missed_gpu() or "Use --device cpu, or run `capsteer doctor`."
        raise UserError(f"PyTorch sees no device '{name}'. {advice}")
    return device


def missed_gpu() -> str:
    """The likely cause and its remedy, if NVIDIA's driver lists a GPU and PyTorch sees none."""
    if torch.cuda.is_available():
        return ""
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
    if not (gpu := re.search(r"^GPU \d+: (.+?)( \(UUID.*)?$", listed, re.MULTILINE)):
        return ""
    if not torch.version.cuda:
        cause = (
            "this PyTorch was built without CUDA. Delete .venv and run `make env` on this machine, or "
            "`make env CUDA=VERSION` on a login node; with pip, install a CUDA build of torch and torchvision"
        )
    elif (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        cause = f"CUDA_VISIBLE_DEVICES is '{visible}'. Unset it, or ask the cluster for a GPU"
    else:
        cause = (
            f"PyTorch, built for CUDA {torch.version.cuda}, cannot use it. Check that `nvidia-smi` shows "
            "that CUDA version or a later one, and that CUDA_VISIBLE_DEVICES does not hide the GPU"
        )
    return f"The driver sees a GPU ({gpu[1]}), but {cause}."


@cache
def _warn_of_missed_gpu() -> None:
    if cause := missed_gpu():
        say(f"warning: running on the CPU. {cause} With --device cpu this is not shown.")


@cache
def claim_device(name: str) -> str:
    """The device for one of a machine's workers: where there are several GPUs, one that no other has.

    A lock file marks each claim, because the workers know nothing of each other.
    """
    if name not in ("auto", "cuda") or torch.cuda.device_count() < 2:
        return name
    for index in range(torch.cuda.device_count()):
        uuid = torch.cuda.get_device_properties(index).uuid
        claim = FileLock(Path(gettempdir(), f"capsteer-{os.getuid()}-{uuid}.lock"), thread_local=False)
        with suppress(Timeout):
            claim.acquire(timeout=0)
            _claims.append(claim)  # until this process ends
            return f"cuda:{index}"
    raise UserError(
        f"all {torch.cuda.device_count()} GPUs are taken by other workers. Start one for each GPU."
    )


def batch_size(device: torch.device, on_cpu: int, megabytes: float, most: int = 64) -> int:
    """How many items to run at once, of which each takes about so much memory.

    On a GPU it is the power of two that fits into a quarter of the free memory. A processor is kept busy by
    few items, and more would only overflow its caches.
    """
    if device.type != "cuda":
        return on_cpu
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)  # held by PyTorch
    fitting = (torch.cuda.mem_get_info(device)[0] + unused) / 4 / (megabytes * 1e6)
    return min(most, 2 ** int(math.log2(max(1, fitting))))


@contextmanager
def threads_for(model: torch.nn.Module) -> Iterator[None]:
    """Run a small model on one thread, which no busy neighbour can keep waiting, unless the user chose."""
    threads = torch.get_num_threads()
    is_small = sum(weight.numel() for weight in (*model.parameters(), *model.buffers())) < SMALL_MODEL
    if is_small and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    return torch.backends.mkldnn.is_available() and native()


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    """The context in which a captioner runs at that precision. "auto" is bfloat16 where that is fast."""
    enabled = has_fast_bfloat16(device) if precision == "auto" else precision == "bfloat16"
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def network_dtype(device: torch.device, precision: str) -> torch.dtype:
    """The number format that `features.precision` names. "auto" is the fastest that the device has."""
    if precision != "auto":
        return getattr(torch, precision)
    if has_fast_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if device.type == "cuda" else torch.float32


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


def exact_float32() -> AbstractContextManager[None]:
    """Keep float32 convolutions exact while the block runs. By default cuDNN rounds them to ten bits."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


class Float32Attention(TorchFunctionMode):
    """The context in which a CPU's scaled_dot_product_attention runs in float32, whoever calls it.

    In conda's generic build of PyTorch that kernel has no fast bfloat16 product. On a Zen 5 it takes 13 to 18
    times as long as in float32, which is most of a vision transformer's time.
    """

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
