"""The fingerprint that names an extractor: its settings, with local files by content."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from capsteer.common.io.files import file_digest, value_digest
from capsteer.extract.detectors.backbone_config import was_misread
from capsteer.extract.detectors.rcnn.weights.sources import local_checkpoint, read_configs
from capsteer.extract.settings import EXTRACTOR_VERSION, FeatureSettings

FILE_SETTINGS = ("weights", "backbone", "config")


def identity(settings: FeatureSettings, digest: Callable[[Path], str] = file_digest) -> dict[str, Any]:
    """The non-default settings that decide a photo's features."""
    values = settings.model_dump(include=settings.deciding(), exclude_defaults=True)
    for name in values.keys() & FILE_SETTINGS:
        path = Path(values[name])
        if not (path.is_absolute() and path.exists()):
            continue
        if name == "config":
            files = list(read_configs(path))
        elif settings.detector != "detr":
            files = [local_checkpoint(path)]
        else:
            files = sorted(path.glob("[!.]*")) if path.is_dir() else [path]
        values[name] = value_digest([digest(file) for file in files if file.is_file()])
    if was_misread(settings):
        values["backbone"] = [values["backbone"], "as its configuration says"]
    return values


def fingerprint(settings: FeatureSettings) -> str:
    return value_digest([EXTRACTOR_VERSION, identity(settings)])
