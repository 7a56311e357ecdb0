"""Feeding a detector: photos decoded ahead in threads, batched by shape, and halved when memory runs out."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future

import torch

from capsteer.common.console import say
from capsteer.common.errors import UserError, is_out_of_memory
from capsteer.common.io.prefetch import prefetch
from capsteer.common.threads import adapt_spinning
from capsteer.extract.regions import Detector, Regions, Resized

PREFETCHED_PHOTOS = 32
MAX_WAITING = 256  # resized photos that wait for others of their shape: under 500 MB at 600x1000

ResizedBatch = dict[str, Resized]


def prefetch_photos(
    keys: Iterable[str], decode: Callable[[str], Resized]
) -> Iterator[tuple[str, Future[Resized]]]:
    """Each key with its photo, or the error of decoding it, in order."""
    return prefetch(keys, decode, PREFETCHED_PHOTOS, min(16, os.cpu_count() or 1))


def by_shape(photos: Iterable[tuple[str, Resized]], size: int) -> Iterator[ResizedBatch]:
    """Batches of up to `size` photos of one shape. Padding would make features depend on batch mates."""
    waiting: dict[tuple[int, ...], ResizedBatch] = {}
    for key, photo in photos:
        waiting.setdefault(photo.pixels.shape, {})[key] = photo
        if len(waiting[photo.pixels.shape]) >= size:
            yield waiting.pop(photo.pixels.shape)
        elif sum(map(len, waiting.values())) > MAX_WAITING:
            yield waiting.pop(next(iter(waiting)))
    yield from waiting.values()


def detect_batches(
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
