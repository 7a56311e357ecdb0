"""What a model reads of a new photo: the detector's regions, or given ones with their boxes and names."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from capsteer.annotate.grounding.locate import RegionFinder, distinct_rows, not_found
from capsteer.annotate.grounding.naming import BoxNamer
from capsteer.common.boxes import area
from capsteer.common.console import say
from capsteer.common.errors import UserError
from capsteer.extract.given_boxes import GivenBoxes
from capsteer.extract.opened import Detectors, OpenedPhoto
from capsteer.extract.regions import Regions
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.entities import entity_features, geometry, grid_features
from capsteer.train.inference.ordering import likeliest_order
from capsteer.train.inference.phrasing import choose_name, given_name
from capsteer.train.inference.request import CaptionRequest, Entity, NamedBoxes, Region
from capsteer.train.model_config import ModelConfig

# A pointer model that is given no regions takes the detector's most confident boxes.
DETECTED_REGIONS = 3  # at most
LEAST_SCORE = 0.5  # of such a box, unless none has it


def with_boxes(
    photo: OpenedPhoto, request: CaptionRequest, finder: RegionFinder, checkpoint: Checkpoint
) -> list[NamedBoxes]:
    """The request's regions, with boxes for those that have only a name."""
    found = finder.find(photo, request.region_names) if request.region_names else []
    if error := not_found(photo.name, found, finder.settings):
        raise error
    by_name = {each.text: each.boxes for each in found}

    def boxes_of(region: Region) -> Entity:
        if isinstance(region, NamedBoxes):
            return region.boxes
        return by_name[region] if isinstance(region, str) else region

    return [NamedBoxes(boxes_of(region), given_name(region, checkpoint)) for region in request.regions]


def with_names(
    regions: Sequence[NamedBoxes],
    photo: OpenedPhoto,
    request: CaptionRequest,
    namer: BoxNamer,
    config: ModelConfig,
) -> list[NamedBoxes]:
    """The regions, of which each that had no name has one from its largest box."""
    boxes = [boxes_on_photo([region.boxes], photo)[1:] for region in regions]
    largest = [own[area(own).argmax()] for own, region in zip(boxes, regions, strict=True) if not region.name]
    ranked = iter(namer.rank(photo, np.array(largest), np.concatenate(boxes), config.nouns))
    return [NamedBoxes(own, name or choose_name(next(ranked), len(own), request)) for own, name in regions]


def most_confident_regions(found: Regions, name: str, most_words: int) -> list[NamedBoxes]:
    """The regions for a pointer model that was given none: the detector's best distinct boxes."""
    scores = found.objects.scores
    ranked = distinct_rows(found.boxes, scores)
    rows = [row for row in ranked if scores[row] >= LEAST_SCORE] or ranked[:1]
    boxes = [tuple(found.boxes[row].tolist()) for row in rows[: min(DETECTED_REGIONS, most_words)]]
    shown = " ".join("--box " + ",".join(f"{value:.0f}" for value in box) for box in boxes)
    say(f"note: {name}: no --box was given, so the detector's most confident boxes are used: {shown}")
    return [NamedBoxes([box], "") for box in boxes]


def model_inputs(
    config: ModelConfig, detectors: Detectors, photo: OpenedPhoto, entities: Sequence[Entity]
) -> np.ndarray:
    """The features that the model reads: the detector's regions, or else the given entities."""
    boxes = boxes_on_photo(entities, photo) if entities else None
    on_grid = config.model.entry.reads_grid
    found = photo.regions(detectors, config.features, None if on_grid else boxes)
    if found.features.shape[1] != config.feature_size:
        raise UserError(
            f"The detector gives {found.features.shape[1]:,} values a region, and the model reads "
            f"{config.feature_size:,}. Use the detector that it was trained on."
        )
    if on_grid and config.model.takes_regions:
        return grid_features(found.features, _relative_boxes(entities, photo))
    if not entities:
        return found.features
    rows = [range(*span) for span in pairwise(accumulate(map(len, entities), initial=1))]
    return entity_features(found.features, found.boxes, rows)


def in_likeliest_order(regions: Sequence[NamedBoxes], photo: OpenedPhoto) -> list[NamedBoxes]:
    """The regions in the order in which a caption would name them."""
    shares = _relative_boxes([region.boxes for region in regions], photo)
    return [regions[place] for place in likeliest_order(np.array(list(map(geometry, shares))))]


def boxes_on_photo(entities: Sequence[Entity], photo: OpenedPhoto) -> np.ndarray:
    """The whole photo's box, and then those of the entities."""
    return GivenBoxes([box for entity in entities for box in entity]).on_photo(photo.size, photo.name)


def _relative_boxes(entities: Sequence[Entity], photo: OpenedPhoto) -> list[np.ndarray]:
    """Each entity's boxes, in shares of the photo's width and height."""
    return [boxes_on_photo([entity], photo)[1:] / np.tile(photo.size, 2) for entity in entities]
