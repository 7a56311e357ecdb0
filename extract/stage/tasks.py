"""Extracting photos into the per-photo cache, in this process or on a cluster's workers."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

from capsteer.common.cluster import worker
from capsteer.common.cluster.pools import Pool
from capsteer.common.console import progress
from capsteer.common.errors import InputsChangedError, UserError
from capsteer.common.io.files import value_digest, write_document
from capsteer.common.photos.packed import PackedPhoto, Photo, bytes_digest, read_in_order
from capsteer.common.resources import keep_freed_memory
from capsteer.extract.boxes import GivenBoxes
from capsteer.extract.detectors import registry
from capsteer.extract.photos import open_photo
from capsteer.extract.regions import Detector, Resized
from capsteer.extract.settings import FeatureSettings
from capsteer.extract.stage.batches import by_shape, detect_batches, prefetch_photos
from capsteer.extract.stage.failures import Failure
from capsteer.extract.store.files import LABELS
from capsteer.extract.store.shards import ShardWriter

TASK_PHOTOS = 256  # at most; each task writes its own shard
TASKS_A_WORKER = 4  # at least, so that a small job is shared out too
WHOLE_BATCHES = 8  # a task's size is a multiple of this, so that its batches are those of one process

# By key: a photo, and its given boxes if regions are not to be found.
PhotoRequests = Mapping[str, tuple[Photo, GivenBoxes | None]]
UNUSABLE, CHANGED = "unusable photos", "changed photos"  # the kinds of failure


def photo_key(digest: str, given: GivenBoxes | None) -> str:
    """A photo's key in the cache, from the digest of its bytes and from its given boxes."""
    return digest if given is None else value_digest([digest, given.boxes, given.frame])


@dataclass(frozen=True)
class Extraction:
    """One extractor's run into its cache folder. It is small, so that it can be sent to workers."""

    settings: FeatureSettings
    cache: Path
    device: str

    def run(self, requests: PhotoRequests, pool: Pool) -> dict[str, Failure]:
        """Add the photos to the cache. Returns why some could not be added."""
        if not pool.workers:
            detector = registry.load_detector(self.settings, self.device)
            with progress("extracting features", len(requests)) as advance:
                return self._extract(detector, requests, advance)

        tasks = self._split(requests, pool.workers)
        failed: dict[str, Failure] = {}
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

    def _on_worker(self, requests: PhotoRequests) -> dict[str, Failure]:
        """Extract one task's photos on a cluster's worker, which loads the detector only once."""
        from capsteer.common.devices import claim_device

        for path, _ in requests.values():
            if not path.is_file():  # the client has just read it
                raise UserError(f"it cannot see {path}. {worker.REMEDY}")
        load = partial(registry.load_detector, self.settings, claim_device(self.device))
        detector = worker.load_once(repr(self), load)
        return self._extract(detector, requests, lambda _: None)

    def _extract(
        self, detector: Detector, requests: PhotoRequests, advance: Callable[[int], None]
    ) -> dict[str, Failure]:
        """Decode the photos, run the detector and write shards. Returns the unusable photos by key."""
        keep_freed_memory()
        write_document(self.cache / LABELS, asdict(detector.names))
        failed: dict[str, Failure] = {}
        contents: dict[str, bytes] = {}

        def decode(key: str) -> Resized:
            path, given = requests[key]
            # A packed photo was checked against its digest as it was unpacked.
            content = contents.pop(key) if key in contents else _checked_content(path, given, key)
            photo = open_photo(path, content)
            boxes = given.on_photo(photo.size, path) if given else None
            return Resized(photo.size, detector.resize(photo), boxes)

        def readable() -> Iterator[tuple[str, Resized]]:
            for key, decoding in prefetch_photos(unpacking(requests, contents), decode):
                try:
                    yield key, decoding.result()
                except UserError as error:
                    failed[key] = Failure(
                        CHANGED if isinstance(error, InputsChangedError) else UNUSABLE, str(error)
                    )
                    advance(1)

        size = self.settings.batch_photos or detector.batch_photos
        engine = self.settings.detector_entry.engine_name(detector)
        with ShardWriter(self.cache, self.settings.save_seconds, engine) as writer:
            for found in detect_batches(detector, by_shape(readable(), size), size):
                for key, regions in found.items():
                    if not np.isfinite(regions.features).all():
                        raise UserError(
                            f"The features of {requests[key][0]} are not finite. Check features.weights, "
                            "or use --set features.precision=float32."
                        )
                writer.add(found)
                advance(len(found))
        return failed


def _checked_content(photo: Photo, given: GivenBoxes | None, key: str) -> bytes | None:
    """The bytes of a photo that still has this key, or None if they cannot be read. Opening it says why."""
    try:
        content = photo.read_bytes()
    except OSError:
        return None
    if photo_key(bytes_digest(content), given) != key:
        raise InputsChangedError(str(photo))  # its features must not be kept under the old digest
    return content


def unpacking(requests: PhotoRequests, contents: dict[str, bytes]) -> Iterator[str]:
    """The requests' keys. Before a packed photo's key is given, its bytes are put into `contents`.

    So one thread reads each shard from start to end, while several decode.
    """
    packed = read_in_order(photo for photo, _ in requests.values() if isinstance(photo, PackedPhoto))
    for key, (photo, _) in requests.items():
        if isinstance(photo, PackedPhoto):
            contents[key] = next(packed)
        yield key
