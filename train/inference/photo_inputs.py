"""What a model reads of a new photo: the detector's regions, or the features of given boxes."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import torch
from PIL.Image import Image
from torchvision.ops import nms

from capsteer.common.console import say
from capsteer.common.errors import UserError
from capsteer.extract.boxes import Box, GivenBoxes
from capsteer.extract.detectors import registry
from capsteer.extract.regions import Detector
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.entities import entity_features, geometry, grid_features
from capsteer.train.inference.ordering import likeliest_order

# A pointer model that is given no regions takes the detector's most confident boxes.
DETECTED_REGIONS = 3  # at most
SURE_ENOUGH = 0.5  # the least score of such a box
SAME_OBJECT = 0.5  # the intersection over union above which two boxes count as one

Entity = Sequence[Box]


def most_confident_regions(detector: Detector, photo: Image, path: Path, most_words: int) -> list[Entity]:
    """The regions for a pointer model that was given none: the detector's best distinct boxes."""
    found = registry.detect_one(detector, photo)
    scores = found.objects.scores
    ranked = nms(torch.tensor(found.boxes).float(), torch.tensor(scores).float(), SAME_OBJECT).tolist()
    rows = [row for row in ranked if scores[row] >= SURE_ENOUGH] or ranked[:1]
    boxes = [tuple(found.boxes[row].tolist()) for row in rows[: min(DETECTED_REGIONS, most_words)]]
    shown = " ".join("--box " + ",".join(f"{value:.0f}" for value in box) for box in boxes)
    say(f"note: {path}: no --box was given, so the detector's most confident boxes are used: {shown}")
    return [[box] for box in boxes]


def model_inputs(
    checkpoint: Checkpoint, detector: Detector, photo: Image, path: Path, entities: Sequence[Entity]
) -> np.ndarray:
    """The features that the model reads: the detector's regions, or else the given entities."""
    boxes = _on_photo(entities, photo, path) if entities else None
    on_grid = checkpoint.card.model.pretrained
    found = registry.detect_one(detector, photo, None if on_grid else boxes)
    if found.features.shape[1] != checkpoint.card.feature_size:
        raise UserError(
            f"The detector gives {found.features.shape[1]:,} values a region, and the model reads "
            f"{checkpoint.card.feature_size:,}. Use the detector that it was trained on."
        )
    if not entities:
        return found.features
    if on_grid:
        return grid_features(found.features, _shares(entities, photo, path))
    rows = [range(*span) for span in pairwise(accumulate(map(len, entities), initial=1))]
    return entity_features(found.features, found.boxes, rows)


def in_likeliest_order(entities: Sequence[Entity], photo: Image, path: Path) -> list[Entity]:
    """The entities in the order in which a caption would name them."""
    order = likeliest_order(np.array(list(map(geometry, _shares(entities, photo, path)))))
    return [entities[place] for place in order]


def _on_photo(entities: Sequence[Entity], photo: Image, path: Path) -> np.ndarray:
    """The whole photo's box, and then those of the entities."""
    return GivenBoxes([box for entity in entities for box in entity]).on_photo(photo.size, path)


def _shares(entities: Sequence[Entity], photo: Image, path: Path) -> list[np.ndarray]:
    return [_on_photo([entity], photo, path)[1:] / np.tile(photo.size, 2) for entity in entities]
