"""The installed libraries that can change a result."""

from contextlib import suppress
from importlib import metadata

LIBRARIES = (
    "capsteer",
    "numpy",
    "pillow",
    "pyarrow",
    "h5py",
    "torch",
    "torchvision",
    "detectron2",
    "transformers",
    "timm",
    "spacy",
    "textblob",
)


def library_versions() -> dict[str, str]:
    versions = {}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
