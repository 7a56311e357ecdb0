"""What a pointer model sees of a photo: each entity's features, and where its boxes lie.

An entity is something that captions mention, and may have several boxes, as "two dogs" has.

Shapes: R regions, E entities, F values a box.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.annotate.chunks.mentions import read_shares
from capsteer.common.boxes import grid_cover, hull
from capsteer.common.errors import UserError
from capsteer.extract.store.files import ExtractorRecord
from capsteer.extract.store.index import FeatureStore

GEOMETRY = 5  # left, top, right and bottom as shares of the photo, and the number of boxes


def entity_features(features: np.ndarray, boxes: np.ndarray, entities: Sequence[Sequence[int]]) -> np.ndarray:
    """The rows (1 + E, F + 5) of the whole photo and of each entity.

    They are pooled from features (R, F) and boxes (R, 4), whose first row is the whole photo.
    """
    shares = boxes / np.tile(boxes[0, 2:], 2)
    pooled = np.zeros((1 + len(entities), features.shape[1] + GEOMETRY), np.float16)
    pooled[0, :-GEOMETRY] = features[0]
    for row, box_rows in zip(pooled[1:], map(list, entities), strict=True):
        row[:-GEOMETRY] = features[box_rows].mean(0, dtype=np.float32)
        row[-GEOMETRY:] = geometry(shares[box_rows])
    return pooled


def geometry(shares: np.ndarray) -> tuple[float, ...]:
    """The GEOMETRY of an entity whose boxes (boxes, 4) are given as shares of the photo."""
    return *hull(shares), len(shares)


def grid_features(tokens: np.ndarray, entities: Sequence[np.ndarray]) -> np.ndarray:
    """The rows (R + E, F + R + 5) of a square grid of vision tokens (R, F), and of each entity.

    An entity is given as its boxes, in shares of the photo. Its row has the share of each cell that it
    covers, and its geometry. Nothing is pooled beforehand, so other boxes need no new features.
    """
    cells, width = tokens.shape
    side = math.isqrt(cells)
    rows = np.zeros((cells + len(entities), width + cells + GEOMETRY), np.float16)
    rows[:cells, :width] = tokens
    for row, shares in zip(rows[cells:], entities, strict=True):
        row[width:] = *grid_cover(shares, side).sum(0).clip(max=1), *geometry(shares)
    return rows


class EntityStore:
    """A view of a feature store in which `store[image_id]` gives that photo's `entity_features`."""

    def __init__(self, store: FeatureStore, photos: Sequence[AnnotatedPhoto]) -> None:
        self._store = store
        self._boxes = store.boxes()
        self._entities = {photo.image_id: photo.entities for photo in photos}
        given = ExtractorRecord.read(store.folder).given_boxes
        for image_id, entities in self._entities.items():
            if not given or max(map(max, entities), default=0) >= len(self._boxes[image_id]):
                raise UserError(
                    f"{store.folder} does not hold the corpus's boxes of {image_id}. "
                    "Extract the features with features.boxes=corpus."
                )

    def __getitem__(self, image_id: str) -> np.ndarray:
        return entity_features(self._store[image_id], self._boxes[image_id], self._entities[image_id])


class GridEntityStore:
    """A view of a store of vision tokens in which `store[image_id]` gives that photo's `grid_features`.

    The boxes are those in the folder `annotations`.
    """

    def __init__(self, store: FeatureStore, photos: Sequence[AnnotatedPhoto], annotations: Path) -> None:
        self._store = store
        self._entities = entity_shares(photos, annotations)

    def __getitem__(self, image_id: str) -> np.ndarray:
        return grid_features(self._store[image_id], self._entities[image_id])


def entity_shares(photos: Sequence[AnnotatedPhoto], annotations: Path) -> dict[str, list[np.ndarray]]:
    """The boxes of each photo's entities, as shares of the photo."""
    shares = read_shares(annotations)
    return {
        photo.image_id: [shares[photo.image_id][np.subtract(rows, 1)] for rows in photo.entities]
        for photo in photos
    }
