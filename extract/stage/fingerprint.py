"""The fingerprint of an extractor, which names its folder in the per-photo cache.

An extractor is a detector with its settings. Local files count by content, so moving them extracts nothing.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from capsteer.common.io.files import file_digest, value_digest
from capsteer.extract.detectors.entry import FILE_SETTINGS
from capsteer.extract.settings import FeatureSettings


def identity(settings: FeatureSettings, digest: Callable[[Path], str] = file_digest) -> dict[str, Any]:
    """The non-default settings that decide a photo's features, with a digest in place of each local path."""
    entry = settings.detector_entry
    values = settings.model_dump(include=settings.deciding(), exclude_defaults=True)
    for name in values.keys() & FILE_SETTINGS:
        path = Path(values[name])
        if path.is_absolute() and path.exists():
            values[name] = value_digest(
                [digest(file) for file in entry.local_files(name, path) if file.is_file()]
            )
    for name, note in entry.corrections(settings).items():
        values[name] = [values.get(name), note]
    return values


def fingerprint(settings: FeatureSettings) -> str:
    """The digest of the detector's version and of all that decides its features."""
    return value_digest([settings.detector_entry.version, identity(settings)])
