"""The versions of what can change a result: the installed libraries, and capsteer's own source."""

from contextlib import suppress
from importlib import metadata
from pathlib import Path

from capsteer.common.files import file_digest, value_digest

ROOT = Path(__file__).parents[1]
PACKAGES = ("annotate", "common", "evaluate", "extract", "pipeline", "train")
SOURCE_PATTERNS = ("[!.]*.py", "[!.]*.json")  # modules, and the tables that they compute with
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
    "openvino",
    "spacy",
    "textblob",
)


def library_versions() -> dict[str, str]:
    """The version of each of LIBRARIES that is installed, by name."""
    versions = {}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def source_digest() -> str:
    """The digest of capsteer's own source, which is the same in a checkout and in an installed copy."""
    files = (
        file for package in PACKAGES for kind in SOURCE_PATTERNS for file in (ROOT / package).rglob(kind)
    )
    return value_digest({file.relative_to(ROOT).as_posix(): file_digest(file) for file in files})
