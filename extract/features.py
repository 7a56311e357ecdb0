"""The features stage for a detector: extract the photos that the cache lacks, then gather the store."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np

from capsteer.common.errors import UserError
from capsteer.common.files import file_digest, read_document, value_digest, write_document
from capsteer.common.locks import locked
from capsteer.common.progress import progress
from capsteer.common.settings import Outcome
from capsteer.extract import detectors
from capsteer.extract.batching import by_shape, decode_ahead, detect_batches
from capsteer.extract.boxes import GivenBoxes
from capsteer.extract.failures import Failure, check_failures, list_failures
from capsteer.extract.identity import fingerprint
from capsteer.extract.photos import open_photo
from capsteer.extract.rcnn.sources import local_vocabulary_files, with_vocabulary
from capsteer.extract.regions import ClassNames, Detector, Resized
from capsteer.extract.settings import FeatureSettings
from capsteer.extract.shards import ShardWriter, read_shards
from capsteer.extract.store import LABELS, write_store

# A photo's file, and its given boxes if regions are not to be found.
Request = tuple[Path, GivenBoxes | None]


def extract_features(
    settings: FeatureSettings,
    photos: Mapping[str, Path],
    cache_root: Path,
    out: Path,
    *,
    boxes: Mapping[str, GivenBoxes] | None = None,
    digests: Mapping[str, str] | None = None,
    device: str = "auto",
    force: bool = False,
) -> Outcome:
    """`photos`, `boxes` and `digests` are by image id; a photo without a digest is missing.

    With `boxes`, a photo's regions are the whole of it and then its boxes, if it has any.
    """
    if digests is None:
        digests = {image_id: file_digest(path) for image_id, path in photos.items() if path.is_file()}
    failures = {image_id: _missing(path) for image_id, path in photos.items() if image_id not in digests}
    check_failures(failures, len(photos), settings.max_failed_share, out)  # before hours are spent

    keys: dict[str, str] = {}
    requests: dict[str, Request] = {}
    for image_id, digest in digests.items():
        given = None if boxes is None else boxes.get(image_id, GivenBoxes())
        keys[image_id] = digest if given is None else value_digest([digest, given.boxes, given.frame])
        requests[keys[image_id]] = photos[image_id], given

    cache = cache_root / fingerprint(settings)[:16]
    cache.mkdir(parents=True, exist_ok=True)
    with locked(cache):
        shards = read_shards(cache)
        known = set() if force or not (cache / LABELS).exists() else set(shards["key"].to_pylist())
        wanted = {key: request for key, request in requests.items() if key not in known}
        failed: dict[str, Failure] = {}
        if wanted:
            failed = _extract(detectors.load_detector(settings, device), wanted, settings, cache)
            shards = read_shards(cache)

    failures |= {image_id: failed[key] for image_id, key in keys.items() if key in failed}
    skipped = list_failures(failures, len(photos), settings.max_failed_share, out)
    usable = {image_id: key for image_id, key in keys.items() if key not in failed}
    names = ClassNames(**read_document(cache / LABELS)) if usable else ClassNames([], [])
    # Class names may have been put beside the weights since the photos were extracted.
    names = with_vocabulary(names, {} if wanted else local_vocabulary_files(settings))
    write_store(out, cache, shards, usable, settings, names, given_boxes=boxes is not None)
    return Outcome({"photos": len(usable), "extracted": len(wanted) - len(failed)}, skipped)


def _missing(path: Path) -> Failure:
    remedy = "Put it there, or name its folder with --set corpus.photo_folders=NAME."
    return Failure("missing photos", f"{path} is missing. {remedy}")


def _extract(
    detector: Detector, requests: Mapping[str, Request], settings: FeatureSettings, cache: Path
) -> dict[str, Failure]:
    """Add photos, given by key, to the cache. Returns why the others could not be added."""
    write_document(cache / LABELS, asdict(detector.names))
    failed: dict[str, Failure] = {}

    def decode(key: str) -> Resized:
        path, given = requests[key]
        photo = open_photo(path)
        return Resized(
            photo.size, detector.resize(photo), given.on_photo(photo.size, path) if given else None
        )

    def readable(advance: Callable[[int], None]) -> Iterator[tuple[str, Resized]]:
        for key, decoding in decode_ahead(requests, decode):
            try:
                yield key, decoding.result()
            except UserError as error:
                failed[key] = Failure("unusable photos", str(error))
                advance(1)

    size = settings.batch_photos or detector.batch_photos
    with progress("extracting features", len(requests)) as advance, ShardWriter(cache) as writer:
        for key, regions in detect_batches(detector, by_shape(readable(advance), size), size):
            if not np.isfinite(regions.features).all():
                raise UserError(
                    f"The features of {requests[key][0]} are not finite. Check features.weights, "
                    "or use --set features.precision=float32."
                )
            writer.add(key, regions)
            advance(1)
    return failed
