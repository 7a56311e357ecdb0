"""The one path from photos to features, for the stages and for `caption`.

Threads decode and resize the photos ahead of the detector, which gets them in batches of one shape.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future

import numpy as np
import torch

from capsteer.common.console import say
from capsteer.common.errors import InputsChangedError, UserError, is_out_of_memory
from capsteer.common.files import bytes_digest, value_digest
from capsteer.common.packed_photos import PackedPhoto, Photo, read_in_order
from capsteer.common.prefetch import Result, prefetch
from capsteer.common.resources import adapt_spinning
from capsteer.extract.decode import open_photo
from capsteer.extract.given_boxes import GivenBoxes
from capsteer.extract.regions import Detector, Regions, Resized

PREFETCHED_PHOTOS = 64  # a GPU's whole next batch
THREADS = min(16, os.cpu_count() or 1)
MAX_WAITING = 256  # resized photos that wait for others of their shape: under 500 MB at 600x1000

# By key: a photo, and its given boxes if regions are not to be found.
PhotoRequests = Mapping[str, tuple[Photo, GivenBoxes | None]]
ResizedBatch = dict[str, Resized]  # by key


def photo_key(digest: str, boxes: GivenBoxes | None) -> str:
    """A photo's key in a cache, from the digest of its bytes and from its given boxes."""
    return digest if boxes is None else value_digest([digest, boxes.boxes, boxes.frame])


def encode_photos(
    detector: Detector, requests: PhotoRequests, fail: Callable[[str, UserError], None], size: int = 0
) -> Iterator[dict[str, Regions]]:
    """Each batch's regions by key. `fail` is given the key and the fault of each photo that is unusable.

    A batch has up to `size` photos, or else as many as the detector chooses.
    """

    def decode(key: str, unpacked: bytes | None) -> Resized:
        path, boxes = requests[key]
        # A packed photo was checked against its digest as it was unpacked.
        photo = open_photo(path, _checked_content(path, boxes, key) if unpacked is None else unpacked)
        corners = boxes.on_photo(photo.size, path) if boxes else None
        return Resized(photo.size, detector.resize(photo), corners)

    def readable() -> Iterator[tuple[str, Resized]]:
        for key, decoding in prefetch_photos({key: photo for key, (photo, _) in requests.items()}, decode):
            try:
                yield key, decoding.result()
            except UserError as error:
                fail(key, error)

    size = size or detector.batch_photos
    for found in _detect_batches(detector, _batches_by_shape(readable(), size), size):
        for key, regions in found.items():
            if not np.isfinite(regions.features).all():
                raise UserError(
                    f"The features of {requests[key][0]} are not finite. Check features.weights, "
                    "or use --set features.precision=float32."
                )
        yield found


def prefetch_photos(
    photos: Mapping[str, Photo], decode: Callable[[str, bytes | None], Result]
) -> Iterator[tuple[str, Future[Result]]]:
    """Each photo's key, with the future of what `decode` makes of that key and of a packed photo's bytes.

    The photos are in `stored_order`. So one thread reads each shard from start to end, while several decode.
    """
    packed = read_in_order(photo for photo in photos.values() if isinstance(photo, PackedPhoto))
    items = ((key, next(packed) if isinstance(photo, PackedPhoto) else None) for key, photo in photos.items())
    for (key, _), decoding in prefetch(items, lambda item: decode(*item), PREFETCHED_PHOTOS, THREADS):
        yield key, decoding


def _checked_content(photo: Photo, boxes: GivenBoxes | None, key: str) -> bytes | None:
    """The bytes of a photo that still has this key, or None if they cannot be read. Opening it says why."""
    try:
        content = photo.read_bytes()
    except OSError:
        return None
    if photo_key(bytes_digest(content), boxes) != key:
        raise InputsChangedError(str(photo))  # its features must not be kept under the old digest
    return content


def _batches_by_shape(photos: Iterable[tuple[str, Resized]], size: int) -> Iterator[ResizedBatch]:
    """Batches of up to `size` photos of one shape. Padding would make features depend on batch mates."""
    waiting: dict[tuple[int, ...], ResizedBatch] = {}
    for key, photo in photos:
        waiting.setdefault(photo.pixels.shape, {})[key] = photo
        if len(waiting[photo.pixels.shape]) >= size:
            yield waiting.pop(photo.pixels.shape)
        elif sum(map(len, waiting.values())) > MAX_WAITING:
            yield waiting.pop(next(iter(waiting)))
    yield from waiting.values()


def _detect_batches(
    detector: Detector, batches: Iterable[ResizedBatch], size: int
) -> Iterator[dict[str, Regions]]:
    """Each batch's regions by key. When memory runs out, this and later batches run in smaller parts."""
    for batch in batches:
        keys = list(batch)
        while keys:
            adapt_spinning(torch.get_num_threads())
            part = keys[:size]
            found = _detect_if_it_fits(detector, [batch[key] for key in part])
            if found is not None:
                yield dict(zip(part, found, strict=True))
                keys = keys[size:]
            elif len(part) == 1:
                raise UserError(
                    "One photo does not fit in the device's memory; finished photos are kept. Free the "
                    "device, lower features.long_side or features.image_size, or use --device cpu."
                )
            else:
                size = len(part) // 2
                say(f"  out of memory; going on with {size} at a time")
                torch.cuda.empty_cache()


def _detect_if_it_fits(detector: Detector, photos: list[Resized]) -> list[Regions] | None:
    """The photos' regions, or None if memory ran out.

    Returning drops the traceback, which holds on to the failed batch's tensors.
    """
    try:
        return detector.detect(photos)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        return None
