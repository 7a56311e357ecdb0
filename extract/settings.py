"""Settings of the features stage, and the fingerprint that names an extractor."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from capsteer.common.files import file_digest, value_digest
from capsteer.common.settings import Precision, Settings

EXTRACTOR = "extractor.json"
EXTRACTOR_VERSION = 1  # raise when the same settings give other features
DETR_WEIGHTS = "facebook/detr-resnet-50"


class FeatureSettings(Settings):
    detector: Literal["detr"] = "detr"
    # Each is a Hugging Face repository or a local folder. Empty weights mean the detector's own.
    weights: str = ""
    backbone: str = "timm/resnet50.a1_in1k"
    image_size: int = Field(default=320, ge=64, le=1333)
    grid: int = Field(default=2, ge=0, le=10)
    objects: int = Field(default=5, ge=1, le=100)
    precision: Precision = "auto"
    skip_bad_photos: bool = False

    @field_validator("weights", "backbone")
    @classmethod
    def _absolute_if_local(cls, source: str) -> str:
        """A model folder records these, and must work from any directory."""
        path = Path(source).expanduser()
        return str(path.resolve()) if source and path.exists() else source


def identity(settings: FeatureSettings, digest: Callable[[Path], str] = file_digest) -> dict[str, Any]:
    """The non-default settings that decide a photo's features, with local weights by content."""
    values = settings.model_dump(exclude={"skip_bad_photos"}, exclude_defaults=True)
    for name in values.keys() & {"weights", "backbone"}:
        path = Path(values[name])
        if path.is_absolute() and path.exists():
            files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
            values[name] = value_digest([digest(file) for file in files if file.is_file()])
    return values


def fingerprint(settings: FeatureSettings) -> str:
    return value_digest([EXTRACTOR_VERSION, identity(settings)])
