"""What every detector returns, and the interface that it offers.

R regions, F values a region.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL.Image import Image

NO_LABEL = -1  # of a region that is not a detected object, such as the whole photo


@dataclass(frozen=True)
class Regions:
    width: int
    height: int
    boxes: np.ndarray  # (R, 4): x1, y1, x2, y2 in the upright photo's pixels, from 0
    features: np.ndarray  # (R, F), float16
    labels: np.ndarray  # (R,)
    scores: np.ndarray  # (R,)

    def __post_init__(self) -> None:
        count = len(self.features)
        if not count or self.boxes.shape != (count, 4) or not len(self.labels) == len(self.scores) == count:
            raise ValueError("A photo needs at least one region, each with a box, a label and a score.")


class Detector(Protocol):
    label_names: Sequence[str]

    def detect(self, photos: Sequence[Image]) -> list[Regions]:
        """The regions of each RGB photo."""
        ...
