"""Disk space and memory."""

import ctypes
import gc
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from capsteer.common.errors import UserError

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def readable_size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def require_space(folder: Path, size: float, purpose: str) -> None:
    if (free := shutil.disk_usage(folder).free) < size:
        raise UserError(
            f"{purpose} needs about {readable_size(size)} in {folder}, and {readable_size(free)} is free. "
            "Free some (`capsteer gc` lists old results), or use a folder on another disk."
        )


def keep_freed_memory() -> None:
    """glibc hands large tensors back to the system, and each step then faults their pages in again."""
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(M_MMAP_MAX, 0)
        library.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Python's cycle collector would walk them again and again, and they hold no cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
