"""Captioning any number of photos, in this process or on a cluster's workers."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from uuid import uuid4

from capsteer.annotate.grounding.settings import CheckSettings, GroundSettings
from capsteer.common import pools
from capsteer.common.devices import claim_device
from capsteer.common.pools import Cluster
from capsteer.common.resources import collector_paused, keep_freed_memory
from capsteer.extract.settings import FeatureSettings
from capsteer.train.inference.captioner import PhotoCaptioner
from capsteer.train.inference.request import CaptionRequest, PhotoCaption, PhotoFailure

Requests = CaptionRequest | Sequence[CaptionRequest]  # one for all photos, or one for each
Result = PhotoCaption | PhotoFailure


@dataclass(frozen=True)
class Captioning:
    """One command's arguments of a `PhotoCaptioner`. It is small, so that it can be sent to workers."""

    model: Path
    device: str
    features: FeatureSettings | None
    ground: GroundSettings | None
    check: CheckSettings
    command: str = field(default_factory=lambda: uuid4().hex)  # a worker keeps no model for the next one

    def run(
        self, photos: Sequence[Path], requests: Requests, cluster: Cluster
    ) -> Generator[Result, None, None]:
        """Each photo's result, in order. A worker's task is one of the batches that one process makes."""
        if not photos:
            return
        with cluster.open() as pool:
            if not pool.workers:
                yield from self._load(self.device).caption_all(photos, requests)
                return
            sent = replace(self, model=self.model.absolute())  # workers start in another folder
            size = min(pool.map(sent._batch_photos, [requests] * pool.workers))
            batches = [slice(start, start + size) for start in range(0, len(photos), size)]
            tasks = (
                _Task.of(photos[batch], requests if isinstance(requests, CaptionRequest) else requests[batch])
                for batch in batches
            )
            for batch, results in zip(batches, pool.map(sent._on_worker, tasks), strict=True):
                yield from map(_as_named, photos[batch], results)

    def _load(self, device: str) -> PhotoCaptioner:
        keep_freed_memory()
        with collector_paused():
            return PhotoCaptioner(self.model, device, self.features, self.ground, check=self.check)

    def _workers_own(self) -> PhotoCaptioner:
        return pools.load_once(self.command, lambda: self._load(claim_device(self.device)))

    def _batch_photos(self, requests: Requests) -> int:
        return self._workers_own().batch_photos(requests)

    def _on_worker(self, task: "_Task") -> list[Result]:
        pools.require_files(task.seen)
        return list(self._workers_own().caption_all(task.photos, task.requests))


@dataclass(frozen=True)
class _Task:
    """A batch of photos by their absolute paths, and those of them that the client has `seen`."""

    photos: list[Path]
    seen: list[Path]
    requests: Requests

    @classmethod
    def of(cls, photos: Sequence[Path], requests: Requests) -> "_Task":
        absolute = [photo.absolute() for photo in photos]
        return cls(absolute, [photo for photo in absolute if photo.is_file()], requests)


def _as_named(photo: Path, result: Result) -> Result:
    """A worker's result, under the path that the user gave."""
    if isinstance(result, PhotoFailure):
        return PhotoFailure(str(photo), result.reason.replace(result.image, str(photo)))
    return replace(result, image=str(photo))
