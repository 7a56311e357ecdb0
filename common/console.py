"""Progress on stderr: a bar in a terminal, occasional lines in a log."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from datetime import timedelta
from pathlib import Path

SECONDS_BETWEEN_LINES = 20


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def silenced() -> Iterator[None]:
    """For a process whose messages would repeat another's."""
    with Path(os.devnull).open("w") as nowhere, redirect_stderr(nowhere):
        yield


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the amount of work just finished."""
    if not sys.stderr.isatty():
        yield _line_reporter(description, total)
        return

    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(task, amount)


def _line_reporter(description: str, total: int) -> Callable[[int], None]:
    started = reported = time.monotonic()
    done = 0

    def advance(amount: int) -> None:
        nonlocal done, reported
        done += amount
        now = time.monotonic()
        if done and now - reported >= SECONDS_BETWEEN_LINES:
            reported = now
            left = timedelta(seconds=round((now - started) * (total - done) / done))
            say(f"  {description}: {done:,}/{total:,}, {left} left")

    return advance


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
