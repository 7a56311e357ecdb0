"""Settings of the features stage."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from capsteer.common.settings import Settings

EXTRACTOR = "extractor.json"
EXTRACTOR_VERSION = 1  # raise when the same settings give other features
DEFAULT_WEIGHTS = {"detr": "facebook/detr-resnet-50", "faster-rcnn-vg": "unc-nlp/frcnn-vg-finetuned"}
DEFAULT_BACKBONE = "timm/resnet50.a1_in1k"

_RCNN = (
    "weights",
    "precision",
    "short_side",
    "long_side",
    "proposals",
    "min_regions",
    "max_regions",
    "confidence",
)
# The settings that decide each detector's features. A recipe may hold the others, and they are ignored.
DETECTOR_SETTINGS = {
    "detr": ("weights", "precision", "backbone", "image_size", "grid", "objects"),
    "faster-rcnn-vg": _RCNN,
    "detectron2": (*_RCNN, "config"),
    "imported": (),
}


def is_address(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


class FeatureSettings(Settings):
    detector: Literal["detr", "faster-rcnn-vg", "detectron2", "imported"] = "detr"
    weights: str = ""  # a Hugging Face repository, a local path or an address; empty means the detector's own
    engine: Literal["auto", "detectron2", "torchvision"] = "auto"  # in no key: both give the same features
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"

    backbone: str = DEFAULT_BACKBONE
    pixel_statistics: Literal["backbone", "imagenet"] = "backbone"
    image_size: int = Field(default=320, ge=64, le=1333)
    grid: int = Field(default=2, ge=0, le=10)
    objects: int = Field(default=5, ge=1, le=100)

    config: str = ""
    # 0 means the value in the detector's configuration.
    short_side: int = Field(default=0, ge=0, le=4000)
    long_side: int = Field(default=0, ge=0, le=4000)
    proposals: int = Field(default=0, ge=0, le=2000)
    min_regions: int = Field(default=10, ge=1, le=2000)
    max_regions: int = Field(default=100, ge=1, le=2000)
    confidence: float = Field(default=0.2, ge=0, le=1)

    source: list[str] = []
    boxes: str = ""
    max_failed_share: float = Field(default=0.05, ge=0, le=1)
    batch_photos: int = Field(default=0, ge=0, le=256)  # 0 means the detector's choice
    save_seconds: float = Field(default=300, ge=0)

    @field_validator("weights", "backbone", "config")
    @classmethod
    def _absolute_if_local(cls, source: str) -> str:
        """A model folder records these, and must work from any directory."""
        if is_address(source):
            return source
        if "://" in source:
            raise ValueError("Give an address that starts with http:// or https://, or download the file")
        path = Path(source).expanduser()
        # Links are kept: the hub's cache links files by name, and a file's suffix gives its format.
        return str(path.absolute()) if source and path.exists() else source

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min_regions > self.max_regions:
            raise ValueError(
                f"Make min_regions ({self.min_regions}) at most max_regions ({self.max_regions})"
            )
        if self.detector == "detectron2" and not (self.config and self.weights):
            raise ValueError("The detectron2 detector needs features.config and features.weights. Set both")
        if self.detector == "detectron2" and self.engine == "torchvision":
            raise ValueError("The torchvision engine runs faster-rcnn-vg alone. Set features.engine=auto")
        if any(is_address(getattr(self, name)) for name in self._never_addresses()):
            raise ValueError(
                "Only a Faster R-CNN's weights may be an address. Give the others as a path, or as the name "
                "of a Hugging Face repository, such as timm/resnet50.a1_in1k"
            )
        if self.detector == "imported" and not self.source:
            raise ValueError("Name the files to import with --set features.source=FILE")
        if self.detector == "imported" and self.boxes:
            raise ValueError(
                "Imported features have their own boxes. Empty features.boxes, or name a detector"
            )
        if self.detector != "imported" and self.source:
            raise ValueError("To import features.source, also set features.detector=imported")
        return self

    def _never_addresses(self) -> tuple[str, ...]:
        return {"detr": ("weights", "backbone"), "detectron2": ("config",)}.get(self.detector, ())

    @property
    def weights_or_default(self) -> str:
        return self.weights or DEFAULT_WEIGHTS[self.detector]

    def for_storing(self, names: set[str]) -> dict[str, Any]:
        """The named settings, as extractor.json and model.json hold them.

        Later stages are keyed by those files' bytes, so they leave out what cannot have changed a feature.
        """
        idle = {"engine"} if self.backbone != DEFAULT_BACKBONE else {"engine", "pixel_statistics"}
        return self.model_dump(include=names - idle)

    def deciding(self) -> set[str]:
        """The names of the settings that decide a photo's features."""
        return {"detector", *DETECTOR_SETTINGS[self.detector]}
