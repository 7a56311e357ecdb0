"""The record that every reader of feature files yields, and the checks that they share.

R regions, F values a region.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from capsteer.common.errors import UserError
from capsteer.extract.regions import NO_LABEL, Labels, Regions

REMEDY = "Download or write the file again."


@dataclass(frozen=True)
class PhotoRecord:
    """One photo of a feature file. Only those of the corpus are decoded."""

    name: str
    place: str  # file, line and id, for messages
    read: Callable[[], Regions | None]  # None if it has no regions; valid until the next record is taken
    work: int  # its share of the progress bar


def checked_regions(
    place: str,
    features: np.ndarray,
    boxes: np.ndarray | None = None,
    size: tuple[int, int] | None = None,
    objects: Labels | None = None,
    attributes: Labels | None = None,
) -> Regions | None:
    """The regions that a file's arrays give, or None if it has none. Damaged arrays are refused.

    Features are (R, F), or a grid of them. What the file lacks stays unknown.
    """
    if not features.size:
        return None
    if features.ndim < 2 or features.dtype.kind != "f":
        raise UserError(
            f"{place}: the features are {features.dtype}{list(features.shape)}, not rows of numbers. {REMEDY}"
        )
    with np.errstate(over="ignore"):
        features = features.reshape(-1, features.shape[-1]).astype(np.float16)
    if not np.isfinite(features).all():
        raise UserError(f"{place}: a feature is not finite, or beyond float16's 65,504. {REMEDY}")
    count = len(features)
    if boxes is None:
        boxes = np.full((count, 4), np.nan)
    elif boxes.shape != (count, 4) or boxes.dtype.kind not in "fiu" or not np.isfinite(boxes).all():
        raise UserError(
            f"{place}: {count} regions need {count} finite boxes, not {list(boxes.shape)}. {REMEDY}"
        )
    if size and not 0 < min(size) <= max(size) < 2**31:
        raise UserError(f"{place}: the photo's size is {size[0]}x{size[1]}. {REMEDY}")
    none = Labels.none(count)
    return Regions(size, boxes.astype(np.float32), features, objects or none, attributes or none)


def scored_labels(ids: np.ndarray, scores: np.ndarray) -> Labels:
    """The labels that a file gives. A score of 0 means no label, since files without labels hold zeros."""
    return Labels(np.where(scores > 0, ids, NO_LABEL), scores)


def has_boxes(regions: Regions) -> bool:
    """Whether the regions' boxes are known. Some imported files have none."""
    return not np.isnan(regions.boxes).any()
