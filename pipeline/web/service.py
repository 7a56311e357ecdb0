"""All that the routes of the API work with."""

import asyncio
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool

from capsteer.annotate.corrections.review import Review
from capsteer.common.files import value_digest
from capsteer.pipeline.job import JobOptions
from capsteer.pipeline.web.batch import Batch
from capsteer.pipeline.web.models import Models
from capsteer.pipeline.web.photo_library import CORPUS, PhotoLibrary
from capsteer.pipeline.web.reviewing import CorpusReview
from capsteer.pipeline.web.teaching import Teaching
from capsteer.pipeline.web.workbench import Workbench
from capsteer.pipeline.web.worker import Worker

if TYPE_CHECKING:
    from capsteer.pipeline.web.steering import Steering


class Service:
    """The photos, the models, the list and the corpus. Two threads work, so a stage holds up no caption."""

    def __init__(self, options: JobOptions, models: Sequence[str], captions: Path | None) -> None:
        self._options = options
        self.dataset = options.job.dataset  # which also refuses a faulty recipe before anything is served
        self.models = Models(options, models)
        self.opens_file = bool(captions)
        self.workbench = Workbench(options.work_folder, captions)
        self.scope = value_digest([str(self.workbench.list.path.absolute()), options.job.origin.data])[:12]
        self.photos = PhotoLibrary(self.workbench.photo)
        self.reviewing = CorpusReview(options, self.photos)
        self.captioning = Worker()
        self.building = Worker()
        self.batch = Batch(
            self.workbench.list, self.models, self.captioning, lambda *each: self.steering.caption_once(*each)
        )
        self.teaching = Teaching(options, self.workbench)
        self.uploading = asyncio.Semaphore(4)  # an upload is in memory while it is received

    @cached_property
    def steering(self) -> "Steering":
        """The loaded models. Only the thread `captioning` asks for them, so no page waits for PyTorch."""
        from capsteer.pipeline.web.steering import Steering

        return Steering(self._options, self.models, self.photos)

    def close(self) -> None:
        """Stop the work, and delete the uploads."""
        self.batch.stop()
        self.teaching.stop()
        self.captioning.stop()
        self.building.stop()
        self.photos.close()

    async def prepare(self, photo_id: str) -> None:
        """Read the corpus, if the id is of one of its photos and nothing has read it yet."""
        if photo_id.startswith(CORPUS) and not self.reviewing.has_photos:
            await self.building.run(self.reviewing.find_photos)

    async def review(self, thorough: bool = False) -> Review:
        """The review, which is loaded if this is the first request for it, or if the corpus has changed."""
        current = await run_in_threadpool(self.reviewing.current, thorough)
        return current if current is not None else await self.building.run(self.reviewing.load)


def _service(request: Request) -> Service:
    return request.app.state.service


Served = Annotated[Service, Depends(_service)]  # a route's parameter
