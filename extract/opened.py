"""New photos that are asked about many times, and the detectors that several models share."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from cachetools import LRUCache
from PIL.Image import Image

from capsteer.common.console import announce
from capsteer.common.errors import UserError
from capsteer.common.files import file_digest
from capsteer.common.packed_photos import Photo
from capsteer.extract.decode import open_photo
from capsteer.extract.detectors import registry
from capsteer.extract.encoding import THREADS, encode_photos
from capsteer.extract.photo_cache import PhotoCache
from capsteer.extract.regions import Detector, Regions, Resized
from capsteer.extract.settings import FeatureSettings

KEPT_DETECTORS = 4  # two models', the checker's, and the one that finds regions by name


class Detectors:
    """The detectors of one device. Each is loaded when it is first needed, and the latest few are kept."""

    def __init__(self, device: str = "auto") -> None:
        self.device = device
        self._loaded: LRUCache[str, Detector] = LRUCache(KEPT_DETECTORS)
        self._caches: LRUCache[str, PhotoCache] = LRUCache(KEPT_DETECTORS)

    def __getitem__(self, settings: FeatureSettings) -> Detector:
        key = settings.model_dump_json()
        if key not in self._loaded:
            announce("Loading the detector")
            self._loaded[key] = registry.load_detector(settings, self.device)
        return self._loaded[key]

    def __setitem__(self, settings: FeatureSettings, detector: Detector) -> None:
        self._loaded[settings.model_dump_json()] = detector

    def encode(self, settings: FeatureSettings, photos: Mapping[str, Path]) -> dict[str, Regions]:
        """The regions of the usable photos, by their digests. If all are cached, no detector is loaded."""
        key = settings.model_dump_json()
        cache = self._caches[key] = self._caches.get(key) or PhotoCache(settings)
        found = {digest: regions for digest in photos if (regions := cache.get(digest))}
        if lacking := {digest: (path, None) for digest, path in photos.items() if digest not in found}:
            detector = self[settings]
            cache.find_folder()
            announce("Reading the photo")
            with ThreadPoolExecutor(THREADS) as writers:
                for batch in encode_photos(detector, lacking, lambda *_: None, settings.batch_photos):
                    found |= batch
                    writers.map(cache.put, batch, batch.values())
        return found


class OpenedPhoto:
    """A photo that keeps what each detector has made of it, so that it is encoded once.

    Its full pixels are dropped when a detector has read them, and are read again for another. `name` is what
    messages and results call it. With regions that extractors have `found` already, it is not decoded yet.
    """

    def __init__(
        self, source: Photo, name: str = "", found: Sequence[tuple[FeatureSettings, Regions]] = ()
    ) -> None:
        self.source = source
        self.name = name or str(source)
        self._image: Image | None = None if found else open_photo(source)
        size = self._image.size if self._image else found[0][1].size
        assert size
        self.size = size
        self._resized: dict[str, Resized] = {}
        self._found = {settings.model_dump_json(): regions for settings, regions in found}

    def regions(
        self, detectors: Detectors, settings: FeatureSettings, boxes: np.ndarray | None = None
    ) -> Regions:
        """The given boxes with their features, or else the regions that the detector finds."""
        key = settings.model_dump_json()
        if boxes is None and key in self._found:
            return self._found[key]
        detector = detectors[settings]
        if key not in self._resized:
            announce("Reading the photo")
            pixels = detector.resize(self._image or open_photo(self.source))
            self._resized[key], self._image = Resized(self.size, pixels, kept=[]), None
        [regions] = detector.detect([replace(self._resized[key], boxes=boxes)])
        if boxes is None:
            self._found[key] = regions
        return regions


def check_photo(path: Path) -> None:
    """Refuse a path that is no file."""
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give the path of a photo.")


def open_together(
    wanted: Sequence[tuple[Path, Sequence[FeatureSettings]]], detectors: Detectors
) -> Iterator[OpenedPhoto | UserError]:
    """Each photo with the regions of the extractors beside it, or its own fault. A detector's is raised."""
    with ThreadPoolExecutor(THREADS) as readers:
        digests = list(readers.map(_digest, (path for path, _ in wanted)))
    encoded = {}
    for key, settings in {each.model_dump_json(): each for _, own in wanted for each in own}.items():
        pairs = zip(digests, wanted, strict=True)
        photos = {digest: path for digest, (path, own) in pairs if digest and settings in own}
        encoded[key] = detectors.encode(settings, photos)
    for digest, (path, own) in zip(digests, wanted, strict=True):
        found = [(each, regions) for each in own if (regions := encoded[each.model_dump_json()].get(digest))]
        try:
            check_photo(path)
            yield OpenedPhoto(path, found=found)  # one without regions is decoded, which names its fault
        except UserError as error:
            yield error


def _digest(path: Path) -> str:
    """The digest of a file, which is empty if that cannot be read."""
    try:
        return file_digest(path) if path.is_file() else ""
    except OSError:
        return ""
