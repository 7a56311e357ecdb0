"""All that one server holds."""

import asyncio
from collections.abc import Sequence
from typing import Annotated

from fastapi import Depends, Request

from capsteer.annotate.review.captions import Review
from capsteer.pipeline.job import JobOptions
from capsteer.pipeline.web.models import Models
from capsteer.pipeline.web.photos import CORPUS, Photos
from capsteer.pipeline.web.reviewing import Overview, Reviewing
from capsteer.pipeline.web.steering import Steering
from capsteer.pipeline.web.worker import Worker


class Service:
    """The photos, the models and the corpus. Two threads work, so that a stage holds up no caption."""

    def __init__(self, options: JobOptions, models: Sequence[str]) -> None:
        self.dataset = options.job.dataset  # which also refuses a faulty recipe before anything is served
        self.models = Models(options, models)
        self.photos = Photos()
        self.steering = Steering(options, self.models, self.photos)
        self.reviewing = Reviewing(options, self.photos)
        self.captioning = Worker()
        self.building = Worker()
        self.uploading = asyncio.Semaphore(4)  # an upload is in memory while it is received

    def close(self) -> None:
        """Stop the work, and delete the uploads."""
        self.captioning.stop()
        self.building.stop()
        self.photos.close()

    async def prepare(self, photo_id: str) -> None:
        """Read the corpus, if the id is of one of its photos and nothing has read it yet."""
        if photo_id.startswith(CORPUS) and not self.reviewing.has_photos:
            await self.building.run(self.reviewing.find_photos)

    async def review(self) -> tuple[Review, Overview]:
        """The review and its overview, which are loaded if this is the first request for them."""
        return self.reviewing.loaded or await self.building.run(self.reviewing.load)


def _service(request: Request) -> Service:
    return request.app.state.service


Served = Annotated[Service, Depends(_service)]  # a route's parameter
