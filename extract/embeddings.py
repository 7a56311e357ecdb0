"""What an image-text model keeps of a photo: one region, whose features hold an embedding and a thumbnail.

The thumbnail and the contrast are there for the audit, which then never has to open a photo again.

Shapes: B photos, D the embeddings' width.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

THUMBNAIL_SIDE = 16
THUMBNAIL_VALUES = 3 * THUMBNAIL_SIDE**2
STRAY_PIXELS = 0.05  # the percentage, at each end, that does not count towards the contrast


class Embeddings(NamedTuple):
    """The parts of photos' features. Colours run from 0 to 255."""

    vectors: np.ndarray  # (B, D), of unit length
    thumbnails: np.ndarray  # (B, THUMBNAIL_VALUES)
    contrasts: (
        np.ndarray
    )  # (B,), from the darkest value to the brightest, in the channel where they differ most

    @classmethod
    def of(cls, features: Iterable[np.ndarray]) -> Self:
        """The parts of these photos' features, as a store or a detector gives them."""
        rows = np.concatenate(list(features))
        vectors, thumbnails, contrasts = np.split(rows, [-THUMBNAIL_VALUES - 1, -1], 1)
        return cls(vectors, thumbnails, contrasts[:, 0])


def as_features(vector: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The features of a photo that has this embedding and these RGB pixels."""
    thumbnail = Image.fromarray(pixels).resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX)
    darkest, brightest = np.percentile(pixels, [STRAY_PIXELS, 100 - STRAY_PIXELS], (0, 1))
    parts = vector, np.asarray(thumbnail).ravel(), [(brightest - darkest).max()]
    return np.concatenate(parts)[None].astype(np.float16)
