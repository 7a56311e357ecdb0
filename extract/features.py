"""The features stage: extract the photos that the cache lacks, then gather the store."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL.Image import Image

from capsteer.common.errors import UserError, some_of
from capsteer.common.files import file_digest, read_document, value_digest, write_document
from capsteer.common.locks import locked
from capsteer.common.progress import progress
from capsteer.common.settings import Outcome
from capsteer.extract import detectors
from capsteer.extract.photos import open_photo
from capsteer.extract.regions import Detector, Regions
from capsteer.extract.settings import EXTRACTOR, FeatureSettings, fingerprint
from capsteer.extract.shards import read_shards, write_shard
from capsteer.extract.store import write_store

BATCH = 8
PHOTOS_PER_SHARD = 512
LABELS = "labels.json"


def extract_features(
    settings: FeatureSettings,
    photos: Mapping[str, Path],
    cache_root: Path,
    out: Path,
    *,
    digests: Mapping[str, str] | None = None,
    device: str = "auto",
    force: bool = False,
) -> Outcome:
    """`photos` and `digests` are by image id; a photo without a digest is missing."""
    if digests is None:
        digests = {image_id: file_digest(path) for image_id, path in photos.items() if path.is_file()}
    missing = [path for image_id, path in photos.items() if image_id not in digests]
    check_missing(settings, missing, len(photos))

    cache = cache_root / fingerprint(settings)[:16]
    cache.mkdir(parents=True, exist_ok=True)
    with locked(cache):
        shards = None if force or not (cache / LABELS).exists() else read_shards(cache)
        known = set(shards["photo_digest"].to_pylist()) if shards else set()
        wanted = {digest: photos[image_id] for image_id, digest in digests.items() if digest not in known}
        failures: dict[str, UserError] = {}
        if wanted:
            failures = _extract(detectors.load_detector(settings, device), wanted, cache)
            shards = read_shards(cache)

    usable = {image_id: digest for image_id, digest in digests.items() if digest not in failures}
    if failures and not (settings.skip_bad_photos and usable):
        problems = "".join(f"\n  {error}" for error in list(failures.values())[:5])
        raise UserError(
            f"{len(failures):,} of the photos cannot be read; the others' features are kept. Replace them, "
            f"or leave them out with --set features.skip_bad_photos=true.{problems}"
        )

    rows = write_store(out, cache, shards, usable)
    content = value_digest([list(usable), rows["features_digest"].to_pylist()])
    write_document(out / EXTRACTOR, {"settings": settings.model_dump(), "features_digest": content})
    write_document(out / LABELS, read_document(cache / LABELS))
    skipped = {"missing photos": len(missing), "unreadable photos": len(digests) - len(usable)}
    return Outcome(
        {"photos": len(usable), "extracted": len(wanted) - len(failures)},
        {reason: count for reason, count in skipped.items() if count},
    )


def check_missing(settings: FeatureSettings, missing: list[Path], total: int) -> None:
    if len(missing) == total or (missing and not settings.skip_bad_photos):
        raise UserError(
            f"{len(missing):,} of {total:,} photos are missing: {some_of(missing, 3)}. Put them there, name "
            "their folder with --set corpus.photo_folders=NAME, or leave them out with "
            "--set features.skip_bad_photos=true."
        )


def _extract(detector: Detector, photos: Mapping[str, Path], cache: Path) -> dict[str, UserError]:
    """Add photos, given by digest, to the cache. Returns the errors of those that cannot be read."""
    write_document(cache / LABELS, {"names": list(detector.label_names)})
    failures: dict[str, UserError] = {}
    pending: dict[str, Regions] = {}
    try:
        with progress("extracting features", len(photos)) as advance:
            for batch in _decoded_batches(photos):
                failures |= {digest: item for digest, item in batch.items() if isinstance(item, UserError)}
                readable = {digest: item for digest, item in batch.items() if isinstance(item, Image)}
                found = detector.detect(list(readable.values())) if readable else []
                for digest, regions in zip(readable, found, strict=True):
                    if not np.isfinite(regions.features).all():
                        raise UserError(
                            f"The features of {photos[digest]} are not finite. Check features.weights, "
                            "or use --set features.precision=float32."
                        )
                    pending[digest] = regions
                if len(pending) >= PHOTOS_PER_SHARD:
                    full, pending = pending, {}
                    write_shard(cache, full)
                advance(len(batch))
    finally:  # also after Ctrl-C, so that finished photos are kept
        if pending:
            write_shard(cache, pending)
    return failures


def _decoded_batches(photos: Mapping[str, Path]) -> Iterator[dict[str, Image | UserError]]:
    """Batches of photos, each decoded while the detector works on the one before."""
    digests = list(photos)
    with ThreadPoolExecutor() as pool:

        def decode(start: int) -> Iterator[tuple[str, Image | UserError]]:
            batch = digests[start : start + BATCH]
            return zip(batch, pool.map(_open_or_error, [photos[digest] for digest in batch]), strict=True)

        upcoming = decode(0)
        for start in range(0, len(digests), BATCH):
            current, upcoming = upcoming, decode(start + BATCH)
            yield dict(current)


def _open_or_error(path: Path) -> Image | UserError:
    try:
        return open_photo(path)
    except UserError as error:
        return error
