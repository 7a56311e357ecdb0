"""The versions of what can change a result: the installed libraries, and capsteer's own source."""

from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from capsteer.common.io.files import file_digest, value_digest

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
    """The digest of capsteer's own source, which is the same in a checkout and in an installed copy.

    The import system says where each package lies, so nothing depends on this module's own place.
    """
    digests = {}
    for package in PACKAGES:
        folder = _package_folder(package)
        for pattern in SOURCE_PATTERNS:
            for file in folder.rglob(pattern):
                digests[f"{package}/{file.relative_to(folder).as_posix()}"] = file_digest(file)
    return value_digest(digests)


def _package_folder(package: str) -> Path:
    """The folder that a package would be imported from. None of its code runs."""
    spec = find_spec(f"capsteer.{package}")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named 'capsteer.{package}'")
    return Path(spec.origin).parent
