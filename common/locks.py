"""Locks that keep two commands from building the same thing, and `gc` from taking what one is using."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from capsteer.common.progress import say


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the lock of a folder, which need not exist yet."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(_beside(folder, "lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        say(f"  waiting for another capsteer that is writing {folder}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def in_use(folder: Path) -> Iterator[None]:
    """Any number of commands may hold this at once."""
    with ExitStack() as stack:
        with suppress(OSError):  # a folder that cannot be written can still be read
            folder.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(_beside(folder, "use").open("a+")), fcntl.LOCK_SH)
        yield


@contextmanager
def if_idle(folder: Path) -> Iterator[bool]:
    """Whether no command writes or uses the folder. If so, none starts to before the block ends."""
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(_beside(folder, "lock"), timeout=0))
            use = stack.enter_context(_beside(folder, "use").open("a+"))
            fcntl.flock(use, fcntl.LOCK_EX | fcntl.LOCK_NB)
            idle = True
        except (Timeout, BlockingIOError):
            idle = False
        yield idle


def _beside(folder: Path, suffix: str) -> Path:
    return folder.with_name(f".{folder.name}.{suffix}")
