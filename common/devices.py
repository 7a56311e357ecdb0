"""Where tensors live, and in which precision they are multiplied."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import gettempdir

import torch
from filelock import BaseFileLock, FileLock, Timeout

from capsteer.common.errors import UserError
from capsteer.common.settings import Precision

_claims: list[BaseFileLock] = []


def pick_device(name: str = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
        raise UserError(f"Unknown device '{name}'. Use --device auto, cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"PyTorch sees no device '{name}'. Use --device cpu, or run `capsteer doctor`.")
    return device


@cache
def claim_device(name: str) -> str:
    """For one of a machine's workers: a GPU that no other has, if there are several to choose from."""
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


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 itself. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    native = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    return torch.backends.mkldnn.is_available() and native()


def autocast(device: torch.device, precision: Precision) -> torch.autocast:
    enabled = has_fast_bfloat16(device) if precision == "auto" else precision == "bfloat16"
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)
