"""Extracting photos into the shards of a work folder's cache, in this process or on a cluster's workers."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from capsteer.common import pools
from capsteer.common.console import progress
from capsteer.common.devices import claim_device
from capsteer.common.errors import InputsChangedError, UserError
from capsteer.common.files import write_document
from capsteer.common.pools import Pool
from capsteer.common.resources import keep_freed_memory
from capsteer.extract.detectors import registry
from capsteer.extract.encoding import PhotoRequests, encode_photos
from capsteer.extract.regions import Detector
from capsteer.extract.settings import FeatureSettings
from capsteer.extract.store.files import LABELS, ExtractionFailure
from capsteer.extract.store.shards import ShardWriter

TASK_PHOTOS = 256  # at most; each task writes its own shard
TASKS_A_WORKER = 4  # at least, so that a small job is shared out too
WHOLE_BATCHES = 8  # a task's size is a multiple of this, so that its batches are those of one process
UNUSABLE, CHANGED = "unusable photos", "changed photos"  # the kinds of failure


@dataclass(frozen=True)
class Extraction:
    """One extractor's run into its cache folder. It is small, so that it can be sent to workers."""

    settings: FeatureSettings
    cache: Path
    device: str

    def run(self, requests: PhotoRequests, pool: Pool) -> dict[str, ExtractionFailure]:
        """Add the photos to the cache. Returns why some could not be added."""
        if not pool.workers:
            detector = registry.load_detector(self.settings, self.device)
            with progress("extracting features", len(requests)) as advance:
                return self._extract(detector, requests, advance)

        tasks = self._split(requests, pool.workers)
        failed: dict[str, ExtractionFailure] = {}
        with progress("extracting features", len(requests)) as advance:
            for task, failures in zip(tasks, pool.map(self._on_worker, tasks), strict=True):
                failed |= failures
                advance(len(task))
        return failed

    def _split(self, requests: PhotoRequests, workers: int) -> list[PhotoRequests]:
        """The requests as tasks of whole batches. Paths are made absolute, since workers start elsewhere."""
        batch = self.settings.batch_photos or WHOLE_BATCHES
        share = min(TASK_PHOTOS, len(requests) / (TASKS_A_WORKER * workers))
        size = batch * math.ceil(share / batch)
        items = [(key, (path.absolute(), boxes)) for key, (path, boxes) in requests.items()]
        return [dict(items[start : start + size]) for start in range(0, len(items), size)]

    def _on_worker(self, requests: PhotoRequests) -> dict[str, ExtractionFailure]:
        """Extract one task's photos on a cluster's worker, which loads the detector only once."""
        pools.require_files(path for path, _ in requests.values())
        load = partial(registry.load_detector, self.settings, claim_device(self.device))
        detector = pools.load_once(repr(self), load)
        return self._extract(detector, requests, lambda _: None)

    def _extract(
        self, detector: Detector, requests: PhotoRequests, advance: Callable[[int], None]
    ) -> dict[str, ExtractionFailure]:
        """Decode the photos, run the detector and write shards. Returns the unusable photos by key."""
        keep_freed_memory()
        write_document(self.cache / LABELS, asdict(detector.names))
        failed: dict[str, ExtractionFailure] = {}

        def fail(key: str, error: UserError) -> None:
            kind = CHANGED if isinstance(error, InputsChangedError) else UNUSABLE
            failed[key] = ExtractionFailure(kind, str(error))
            advance(1)

        engine = getattr(detector, "engine_name", "")  # only a detector with a choice of engines has one
        with ShardWriter(self.cache, self.settings.save_seconds, engine) as writer:
            for found in encode_photos(detector, requests, fail, self.settings.batch_photos):
                writer.add(found)
                advance(len(found))
        return failed
