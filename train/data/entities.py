"""What the region-pointer model sees of a photo: each entity's mean box features, and where its boxes lie.

An entity is something that captions mention, and may have several boxes, as "two dogs" has.

Shapes: R regions, E entities, F values a box.
"""

from collections.abc import Sequence

import numpy as np

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.common.errors import UserError
from capsteer.extract.store.extractor import ExtractorRecord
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
        row[-GEOMETRY:] = *shares[box_rows, :2].min(0), *shares[box_rows, 2:].max(0), len(box_rows)
    return pooled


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
