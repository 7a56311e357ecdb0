"""The registry's entry for DETR. It has its own file, because detr.py imports PyTorch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from capsteer.extract.detectors.backbone_config import was_misread
from capsteer.extract.detectors.entry import DetectorEntry

if TYPE_CHECKING:
    from capsteer.extract.settings import FeatureSettings


@dataclass(frozen=True)
class DetrEntry(DetectorEntry):
    """The entry of DETR's boxes, pooled from a timm backbone."""

    factory: str = "capsteer.extract.detectors.detr:DetrDetector"
    settings: tuple[str, ...] = ("weights", "precision", "backbone", "image_size", "grid", "objects")
    default_weights: str = "facebook/detr-resnet-50"

    def corrections(self, settings: FeatureSettings) -> dict[str, str]:
        """A note on the backbone, if release 19bd732 fed it or read its map wrongly."""
        return {"backbone": "as its configuration says"} if was_misread(settings) else {}

    def expected_regions(self, settings: FeatureSettings) -> int:
        """The whole photo, the grid's cells and the objects."""
        return 1 + settings.grid**2 + settings.objects
