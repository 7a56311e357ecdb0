"""Single photos that are asked about many times, and the detectors that several models share."""

from dataclasses import replace

import numpy as np
from cachetools import LRUCache
from PIL.Image import Image

from capsteer.common.console import announce
from capsteer.common.packed_photos import Photo
from capsteer.extract.decode import open_photo
from capsteer.extract.detectors import registry
from capsteer.extract.regions import Detector, Regions, Resized
from capsteer.extract.settings import FeatureSettings

KEPT_DETECTORS = 4  # two models', the checker's, and the one that finds regions by name


class Detectors:
    """The detectors of one device. Each is loaded when it is first needed, and the latest few are kept."""

    def __init__(self, device: str = "auto") -> None:
        self.device = device
        self._loaded: LRUCache[str, Detector] = LRUCache(KEPT_DETECTORS)

    def __getitem__(self, settings: FeatureSettings) -> Detector:
        key = settings.model_dump_json()
        if key not in self._loaded:
            announce("Loading the detector")
            self._loaded[key] = registry.load_detector(settings, self.device)
        return self._loaded[key]

    def __setitem__(self, settings: FeatureSettings, detector: Detector) -> None:
        self._loaded[settings.model_dump_json()] = detector


class OpenedPhoto:
    """A photo that keeps what each detector has made of it, so that it is encoded once.

    Its full pixels are dropped when a detector has read them, and are read again for another. `name` is what
    messages and results call it.
    """

    def __init__(self, source: Photo, name: str = "") -> None:
        self.source = source
        self.name = name or str(source)
        self._image: Image | None = open_photo(source)
        self.size = self._image.size
        self._resized: dict[str, Resized] = {}
        self._found: dict[str, Regions] = {}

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
