"""What a command shows: messages and progress on stderr, and tables as aligned text.

Stdout is left to results, so that they can be piped.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from datetime import timedelta
from pathlib import Path

SECONDS_BETWEEN_LINES = 20


def say(message: str) -> None:
    """Print a message on stderr at once."""
    print(message, file=sys.stderr, flush=True)


@contextmanager
def silenced() -> Iterator[None]:
    """Drop everything that the block prints on stderr. It suits a process that would repeat another's."""
    with Path(os.devnull).open("w") as nowhere, redirect_stderr(nowhere):
        yield


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show the block's progress: as a bar in a terminal, and as occasional lines in a log.

    It yields a function, which the block calls with the amount of work just finished.
    """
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
    """The function that counts finished work for a log, and now and then prints the time that is left."""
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
    """The rows as lines of text, with every column padded to its widest cell."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def filled_columns(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """A header and its rows, without the columns that no row fills."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*columns, strict=True)]
