"""The features stage for a detector: extract the photos that the cache lacks, then gather the store.

A shard records the version of the photo decoder. The first version ignored colour profiles, took all deep
samples for 16 bits, and always put transparency on white. The photos of its shards are checked, and only
those that now look otherwise are extracted again.
"""

import math
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from capsteer.common.console import progress
from capsteer.common.errors import InputsChangedError, UserError, some_of
from capsteer.common.files import file_digest, read_document, require_space
from capsteer.common.locks import locked
from capsteer.common.packed_photos import PackedPhoto, Photo, stored_order
from capsteer.common.pools import EMBEDDED, Cluster
from capsteer.common.settings import Outcome
from capsteer.extract.decode import as_shown, is_deep, open_photo, stored_photo, to_srgb
from capsteer.extract.encoding import PhotoRequests, photo_key, prefetch_photos
from capsteer.extract.given_boxes import GivenBoxes
from capsteer.extract.regions import ClassNames
from capsteer.extract.settings import FeatureSettings, fingerprint
from capsteer.extract.store.files import LABELS, ExtractionFailure, check_failures, report_failures
from capsteer.extract.store.index import write_store
from capsteer.extract.store.shards import DECODER, decoder_of, engine_of, read_shards
from capsteer.extract.tasks import CHANGED, Extraction

REGION_BYTES = 2 * 2048  # of the usual networks


def extract_features(
    settings: FeatureSettings,
    photos: Mapping[str, Photo],
    cache_root: Path,
    out: Path,
    *,
    boxes: Mapping[str, GivenBoxes] | None = None,
    digests: Mapping[str, str] | None = None,
    device: str = "auto",
    force: bool = False,
    cluster: Cluster = EMBEDDED,
    forced_at: float = 0,
    loaded: FeatureSettings | None = None,
) -> Outcome:
    """Build a feature store in `out`, and run the detector on those photos that the cache lacks.

    `photos`, `boxes` and `digests` are by image id; a photo without a digest is missing. With `boxes`, a
    photo's regions are the whole of it and then its boxes, if it has any. A digest is the SHA-256 of a photo.

    `force` extracts all photos again, but for those extracted since the time `forced_at`, if that is given.
    `loaded` are the settings with the revisions of their weights, where the names alone would load others.
    """
    if digests is None:
        digests = {image_id: _digest(path) for image_id, path in photos.items() if path.is_file()}
    failures = {image_id: _missing(path) for image_id, path in photos.items() if image_id not in digests}
    check_failures(failures, len(photos), settings.max_failed_share, out)  # before hours are spent

    keys: dict[str, str] = {}  # in the cache, by image id; equal photos with equal boxes share one
    requests: dict[str, tuple[Photo, GivenBoxes | None]] = {}
    for image_id, digest in digests.items():
        photo_boxes = None if boxes is None else boxes.get(image_id, GivenBoxes())
        keys[image_id] = photo_key(digest, photo_boxes)
        requests[keys[image_id]] = photos[image_id], photo_boxes

    cache = cache_root.absolute() / fingerprint(settings)[:16]
    cache.mkdir(parents=True, exist_ok=True)
    with locked(cache):
        shards = read_shards(cache)
        valid = read_shards(cache, forced_at or math.inf) if force else shards
        known = set(valid["key"].to_pylist()) if (cache / LABELS).exists() else set()
        older = _keys_of_older_decoders(cache, valid) & known & requests.keys()
        known -= set(misread_photos({key: requests[key][0] for key in older}))
        lacking = (item for item in requests.items() if item[0] not in known)
        wanted = dict(sorted(lacking, key=lambda item: stored_order(item[1][0])))
        failed: dict[str, ExtractionFailure] = {}
        if wanted:
            require_space(cache, _expected_bytes(settings, wanted), f"Extracting {len(wanted):,} photos")
            with cluster.open(cache) as pool:
                failed = Extraction(loaded or settings, cache, device).run(wanted, pool)
            shards = read_shards(cache)
        if changed := [failure.reason for failure in failed.values() if failure.kind == CHANGED]:
            raise InputsChangedError(f"While features were extracted, {some_of(changed)} changed.")

        failures |= {image_id: failed[key] for image_id, key in keys.items() if key in failed}
        skipped = report_failures(failures, len(photos), settings.max_failed_share, out)
        usable = {image_id: key for image_id, key in keys.items() if key not in failed}
        names = ClassNames(**read_document(cache / LABELS)) if usable else ClassNames([], [])
        if not wanted:  # class names may have become available since the photos were extracted
            names = settings.detector_entry.name_classes(settings, names)
        write_store(out, cache, shards, usable, settings, names, given_boxes=boxes is not None)
    counts: dict[str, float] = {"photos": len(usable), "extracted": len(wanted) - len(failed)}
    return Outcome(counts, skipped, {**_engines(settings, out), "decoder": str(DECODER)})


def _engines(settings: FeatureSettings, store: Path) -> dict[str, str]:
    """The manifest's field that names the engines, if any. A store may come from several machines."""
    unrecorded = settings.detector_entry.unrecorded_engine
    engines = {engine_of(shard) or unrecorded for shard in store.glob("*.h5")} - {""}
    return {"engine": " and ".join(sorted(engines))} if engines else {}


def _digest(photo: Photo) -> str:
    return photo.digest if isinstance(photo, PackedPhoto) else file_digest(photo)


def _missing(path: Photo) -> ExtractionFailure:
    remedy = "Put it there, or name its folder with --set corpus.photo_folders=NAME."
    return ExtractionFailure("missing photos", f"{path} is missing. {remedy}")


def _expected_bytes(settings: FeatureSettings, requests: PhotoRequests) -> int:
    """About how much disk space the requested photos' features will take."""
    found = settings.detector_entry.expected_regions(settings)
    counts = [1 + len(photo_boxes.boxes) if photo_boxes else found for _, photo_boxes in requests.values()]
    return REGION_BYTES * sum(counts)


def _keys_of_older_decoders(cache: Path, rows: pa.Table) -> set[str]:
    """The keys whose newest features lie in a shard that an older decoder's pixels went into."""
    older = {shard for shard in rows["shard"].unique().to_pylist() if decoder_of(cache / shard) != DECODER}
    newest = dict(zip(rows["key"].to_pylist(), rows["shard"].to_pylist(), strict=True))
    return {key for key, shard in newest.items() if shard in older}


def misread_photos(photos: Mapping[str, Photo], left_out: Collection[str] = ()) -> list[str]:
    """The names of the photos that look otherwise now, and of those `left_out` that can now be read."""
    if not photos:
        return []
    in_order = dict(sorted(photos.items(), key=lambda item: stored_order(item[1])))

    def check(name: str, content: bytes | None) -> bool:
        try:
            if name in left_out:
                return bool(open_photo(photos[name], content))
            return _was_misread(photos[name], content)
        except UserError:
            return False

    found = []
    with progress("checking photos of an earlier release", len(photos)) as advance:
        for name, checking in prefetch_photos(in_order, check):
            if checking.result():
                found.append(name)
            advance(1)
    return found


def _was_misread(photo: Photo, content: bytes | None) -> bool:
    """Whether the first decoder gave other pixels. Of most photos, the header is enough to tell."""
    with stored_photo(photo, content) as stored:
        if to_srgb(stored):
            return True
        if not (is_deep(stored) or stored.has_transparency_data):
            return False
        now = as_shown(stored)
        then = stored.copy()  # it has been turned upright
    if then.mode.startswith("I"):
        then = Image.fromarray((np.asarray(then) >> 8).clip(0, 255).astype(np.uint8))
    if then.has_transparency_data:
        then = Image.alpha_composite(Image.new("RGBA", then.size, "white"), then.convert("RGBA"))
    return then.convert("RGB").tobytes() != now.tobytes()
