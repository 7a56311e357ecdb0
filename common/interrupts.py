"""Stopping work early.

Ctrl-C and SIGTERM both unwind the stack, and training puts them off until it has saved. Work in another
thread gets no signals, so it is cancelled, and looks for that between its steps.
"""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

SECONDS_TO_RESEND = 0.05  # by when the finaliser has ended

_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


class CancelledError(Exception):
    """The result of the work is no longer wanted."""


@contextmanager
def cancelled_by(event: threading.Event) -> Iterator[None]:
    """Let an event end this thread's block, at the block's next `check_cancelled`."""
    token = _cancelled.set(event)
    try:
        check_cancelled()
        yield
    finally:
        _cancelled.reset(token)


def check_cancelled() -> None:
    """Raise `CancelledError` if the work has been cancelled."""
    if (event := _cancelled.get()) and event.is_set():
        raise CancelledError


def raise_interrupt(number: int, *_: object) -> NoReturn:
    """The signal handler that turns Ctrl-C into KeyboardInterrupt, and any other signal into an exit."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


@contextmanager
def signal_handler(numbers: Sequence[int], handler: Callable[[int, Any], object]) -> Iterator[None]:
    """Handle the signals with `handler` while the block runs, and then restore the earlier handlers."""
    if threading.current_thread() is not threading.main_thread():  # only that one gets signals
        numbers = ()
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, signal.SIG_DFL if previous is None else previous)


@contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C and SIGTERM unwind the block.

    Python drops what is raised in a finaliser, so a signal that lands in one is sent again.
    """
    earlier = sys.unraisablehook

    def send_again(dropped: Any) -> None:
        if not isinstance(dropped.exc_value, KeyboardInterrupt | SystemExit):
            return earlier(dropped)
        number = signal.SIGINT if dropped.exc_type is KeyboardInterrupt else signal.SIGTERM
        timer = threading.Timer(SECONDS_TO_RESEND, os.kill, (os.getpid(), number))
        timer.daemon = True
        return timer.start()

    sys.unraisablehook = send_again
    try:
        with signal_handler([signal.SIGTERM], raise_interrupt):
            yield
    finally:
        sys.unraisablehook = earlier


@contextmanager
def deferred_interrupts() -> Iterator[list[int]]:
    """Put off Ctrl-C and SIGTERM until the block ends, so that it can save its work first.

    It yields the list of the signals received so far. A second Ctrl-C takes effect at once.
    """
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise_interrupt(number)
        received.append(number)

    with signal_handler([signal.SIGINT, signal.SIGTERM], note):
        yield received
    if received:
        raise_interrupt(received[0])
