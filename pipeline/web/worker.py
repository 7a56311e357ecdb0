"""A thread that does slow work for requests, one piece at a time, and says how far it has come."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from queue import Full, Queue
from typing import Any, TypeVar

from fastapi import HTTPException

from capsteer.annotate.text.tokenizers import capitalised
from capsteer.common.console import listening
from capsteer.common.errors import plain_failures
from capsteer.common.interrupts import CancelledError, cancelled_by

MOST_WAITING = 64
SECONDS_TO_STOP = 3

Result = TypeVar("Result")


@dataclass(frozen=True)
class Activity:
    """What is being done, or nothing. `total` is 0 if the amount is unknown."""

    doing: str = ""
    done: int = 0
    total: int = 0
    waiting: int = 0  # requests


class Worker:
    """The thread and its queue. It is a daemon, so that a download does not hold up Ctrl-C."""

    def __init__(self) -> None:
        self._queue: Queue[tuple[Callable[[], Any], threading.Event, Future] | None] = Queue(MOST_WAITING)
        self._latest: dict[object, threading.Event] = {}  # what cancels each asker's unanswered request
        self._activity = Activity()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    @property
    def activity(self) -> Activity:
        return replace(self._activity, waiting=self._queue.qsize())

    async def run(self, function: Callable[[], Result], asker: object = None) -> Result:
        """The function's result. An `asker`'s next request cancels this one, whether it waits or runs."""
        asker = asker or object()
        cancelled, future = threading.Event(), Future[Result]()
        try:
            self._queue.put_nowait((function, cancelled, future))
        except Full:
            message = f"{MOST_WAITING} requests are waiting. Try again when some are answered."
            raise HTTPException(503, message, {"Retry-After": "5"}) from None
        if earlier := self._latest.get(asker):
            earlier.set()
        self._latest[asker] = cancelled
        try:
            return await asyncio.wrap_future(future)
        except CancelledError:
            raise HTTPException(409, "A newer request from the same page has replaced this one.") from None
        finally:
            cancelled.set()
            if self._latest.get(asker) is cancelled:
                del self._latest[asker]

    def stop(self) -> None:
        """Cancel all work, and give the thread a moment to end."""
        for cancelled in self._latest.values():
            cancelled.set()
        with suppress(Full):
            self._queue.put_nowait(None)
        self._thread.join(SECONDS_TO_STOP)

    def _work(self) -> None:
        for function, cancelled, future in iter(self._queue.get, None):
            if not future.set_running_or_notify_cancel():
                continue
            try:
                with cancelled_by(cancelled), listening(self._note), plain_failures():
                    result = function()
            except Exception as error:  # it is raised again in the request that waits for it
                self._activity = Activity()
                future.set_exception(error)
            else:
                self._activity = Activity()
                future.set_result(result)

    def _note(self, doing: str, done: int, total: int) -> None:
        self._activity = Activity(capitalised(doing), done, total)
