"""The settings of grounding, and of the checker."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from capsteer.common.download import is_address
from capsteer.common.photo_names import NameRule
from capsteer.common.settings import Settings
from capsteer.extract.settings import FeatureSettings


class GroundSettings(Settings):
    """The [ground] table of a recipe. The thresholds were chosen on Flickr8k's validation split."""

    weights: str = ""  # an OWL-ViT's or OWLv2's repository or folder; empty means google/owlvit-base-patch32
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    # The least score of a caption's phrase that gets a box.
    threshold: float = Field(default=0.02, ge=0, le=1)
    # The same for a region that is asked for by name. It is higher, since no caption vouches for the thing.
    name_threshold: float = Field(default=0.05, ge=0, le=1)
    naming_weights: str = ""  # the SigLIP that names a box from its crop; empty means SigLIP 2 base
    boxes: list[str] = []  # COCO instances files or tables of labelled boxes, to choose among instead
    names: NameRule = "auto"  # the rule by which the names in those files are matched to the photos
    ignore_markup: bool = False  # train on the model's labels, and keep a corpus's own markup for testing

    @field_validator("weights")
    @classmethod
    def _names_a_model(cls, source: str) -> str:
        return _model_name(source, "owlvit", "google/owlvit-base-patch32")

    @model_validator(mode="after")
    def _distinct_files(self) -> Self:
        if len(set(self.boxes)) < len(self.boxes):
            raise ValueError("Name each file of boxes once")
        return self

    @property
    def detector(self) -> FeatureSettings:
        """The settings with which photos are encoded."""
        return FeatureSettings(detector="owlvit", weights=self.weights, precision=self.precision)


class CheckSettings(Settings):
    """The [check] table of a recipe: the image-text model that checks captions against their photos."""

    # A SigLIP's repository or folder; empty means SigLIP 2 base, for which `match` is calibrated.
    weights: str = ""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"

    @field_validator("weights")
    @classmethod
    def _names_a_model(cls, source: str) -> str:
        return _model_name(source, "siglip", "google/siglip2-base-patch16-224")

    @property
    def detector(self) -> FeatureSettings:
        """The settings with which photos are embedded."""
        return FeatureSettings(detector="siglip", weights=self.weights, precision=self.precision)


def _model_name(source: str, detector: str, example: str) -> str:
    """The repository as it is, or the folder made absolute."""
    if is_address(source) or "://" in source:
        raise ValueError(f"Give a folder, or a Hugging Face repository such as {example}")
    return FeatureSettings(detector=detector, weights=source).weights
