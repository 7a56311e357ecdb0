"""Embedding texts and photos with an image-text model.

For photos it acts as a detector, so that their embeddings are extracted and cached as features are.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from cachetools import LRUCache
from PIL.Image import Image

from capsteer.common.console import progress
from capsteer.common.devices import batch_size, pick_device
from capsteer.extract.detectors.clip import Clip
from capsteer.extract.detectors.registry import weights_or_default
from capsteer.extract.detectors.settings import DetectorSettings
from capsteer.extract.detectors.siglip import Siglip, load_siglip
from capsteer.extract.embeddings import as_features
from capsteer.extract.regions import ClassNames, Labels, Regions, Resized

MANY_TEXTS = 500  # whose progress is shown


def load_image_text(settings: DetectorSettings, device: torch.device) -> Clip | Siglip:
    """The model of the detector `clip` or `siglip`."""
    source = weights_or_default(settings)
    if settings.detector == "clip":
        return Clip("evaluate.clip", source, device, settings.precision)
    return load_siglip("check.weights", source, device, settings.precision)


class TextEmbedder:
    """A function from texts to their unit embeddings (N, D). So many recent ones are `kept`."""

    def __init__(self, settings: DetectorSettings, device: str = "auto", kept: float = math.inf) -> None:
        self.model = load_image_text(settings, pick_device(device))
        self._size = batch_size(pick_device(device), on_cpu=64, megabytes=5, most=512)
        self._known: LRUCache[str, np.ndarray] = LRUCache(kept)

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        found = {text: self._known[text] for text in texts if text in self._known}
        new = [text for text in dict.fromkeys(texts) if text not in found]
        with progress("embedding texts", len(new)) if len(new) > MANY_TEXTS else nullcontext() as advance:
            for batch in (new[start : start + self._size] for start in range(0, len(new), self._size)):
                found |= dict(zip(batch, self.model.embed_texts(batch), strict=True))
                if advance:
                    advance(len(batch))
        self._known.update(found)
        return np.array([found[text] for text in texts])


class PhotoEmbedder:
    """The detectors `siglip` and `clip`. Their one region is the whole photo."""

    names = ClassNames([], [])

    def __init__(self, settings: DetectorSettings, device: torch.device) -> None:
        self._model = load_image_text(settings, device)
        self.batch_photos = batch_size(device, on_cpu=8, megabytes=20)

    def resize(self, photo: Image) -> np.ndarray:
        return self._model.resize(photo)

    def detect(self, photos: Sequence[Resized]) -> list[Regions]:
        vectors = self._model.embed_pixels(np.stack([photo.pixels for photo in photos]))
        none = Labels.none(1)
        return [
            Regions(
                photo.size, photo.extent[None] * [0, 0, 1, 1], as_features(vector, photo.pixels), none, none
            )
            for photo, vector in zip(photos, vectors, strict=True)
        ]
