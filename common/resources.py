"""Disk space and memory: checking that there is room, and tuning how memory is freed."""

import ctypes
import gc
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from capsteer.common.errors import UserError

# The numbers of two options of mallopt, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


def readable_size(size: float) -> str:
    """A number of bytes as text, in MB or GB."""
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def require_space(folder: Path, size: float, purpose: str) -> None:
    """Refuse at once if the folder's disk has fewer than `size` bytes free. `purpose` starts the message."""
    if (free := shutil.disk_usage(folder).free) < size:
        raise UserError(
            f"{purpose} needs about {readable_size(size)} in {folder}, and {readable_size(free)} is free. "
            "Free some (`capsteer gc` lists old results), or use a folder on another disk."
        )


def keep_freed_memory() -> None:
    """Make glibc keep the memory that this process frees.

    By default it hands large tensors back to the system, and each step then faults their pages in again.
    """
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(M_MMAP_MAX, 0)
        library.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Switch off Python's cycle collector while the block builds millions of small objects.

    The collector would walk them again and again, although they hold no cycles.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
