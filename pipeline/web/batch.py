"""Captioning the list's photos. Each is one piece of work for the thread, so other requests get a turn."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from fastapi import HTTPException

from capsteer.common.errors import UserError
from capsteer.common.interrupts import check_cancelled
from capsteer.pipeline.web.models import Models
from capsteer.pipeline.web.schemas import BatchBody
from capsteer.pipeline.web.worker import Worker
from capsteer.train.inference.caption_list import CaptionList, is_free, name_of, printable
from capsteer.train.inference.request import CaptionRequest, PhotoCaption, PhotoFailure, typed_words
from capsteer.train.inference.stamps import Stamps

CaptionOnce = Callable[[str, Path, CaptionRequest], PhotoCaption | PhotoFailure]  # given a model's id


@dataclass
class BatchProgress:
    """How far the latest batch has come."""

    running: bool = False
    done: int = 0
    total: int = 0
    failed: int = 0
    problem: str = ""  # what has ended it


@dataclass
class Batch:
    """One batch at a time. Its captions are saved one by one, so the next continues a stopped one."""

    captions: CaptionList
    models: Models
    worker: Worker
    caption: CaptionOnce
    progress: BatchProgress = field(default_factory=BatchProgress)
    failures: dict[str, str] = field(default_factory=dict)  # by row
    _task: asyncio.Task[None] | None = None

    def start(self, body: BatchBody) -> None:
        """Start in the background of the running event loop."""
        if self.progress.running:
            raise UserError("Photos are being captioned already. Stop that first.")
        self.progress, self.failures = BatchProgress(running=True), {}
        self._task = asyncio.create_task(self._run(body, self.progress))

    def stop(self) -> None:
        """Give up the photo at hand and all that follow."""
        if self._task and self.progress.running:
            self._task.cancel()
            self.progress.running = False

    async def _run(self, body: BatchBody, progress: BatchProgress) -> None:
        try:
            stamps, rows = await self.worker.run(partial(self._plan, body))
            progress.total = len(rows)
            for row_id in rows:
                if reason := await self.worker.run(partial(self._caption, row_id, body, stamps)):
                    self.failures[row_id] = printable(reason)
                    progress.failed += 1
                progress.done += 1
        except (UserError, OSError, HTTPException) as error:
            progress.problem = printable(str(error))
        except Exception:
            progress.problem = "The server failed. Its terminal shows why."
            raise
        finally:
            progress.running = False

    def _plan(self, body: BatchBody) -> tuple[Stamps, list[str]]:
        stamps = Stamps.of(self.models[body.model].folder, body.request(), typed_words(body.words))
        return stamps, self.captions.lacking(stamps, body.again)

    def _caption(self, row_id: str, body: BatchBody, stamps: Stamps) -> str:
        """Caption one row, if it is still the model's to write. Returns why it has failed, if it has."""
        if not ((row := self.captions.rows().get(row_id)) and is_free(row)):
            return ""
        result = self.caption(body.model, self.captions.photo(row), body.request())
        if isinstance(result, PhotoFailure):
            return result.reason.replace(str(self.captions.photo(row)), name_of(row))
        check_cancelled()
        self.captions.draft(row_id, result, stamps)
        return ""
