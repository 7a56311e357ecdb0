"""The work folder: results by stage and key, each published whole by one rename."""

import shutil
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from capsteer.common.files import DamagedFileError, file_digest, read_document, write_document

MANIFEST = "manifest.json"
LIBRARIES = (
    "capsteer",
    "numpy",
    "pillow",
    "pyarrow",
    "h5py",
    "torch",
    "detectron2",
    "transformers",
    "timm",
    "spacy",
    "textblob",
)

Manifest = dict[str, Any]


def result_folder(work: Path, stage: str, key: str) -> Path:
    return work / stage / key[:16]


def read_manifest(folder: Path) -> Manifest | None:
    try:
        return read_document(folder / MANIFEST)
    except (FileNotFoundError, NotADirectoryError, DamagedFileError):
        return None


def earlier_manifests(work: Path, stage: str) -> list[Manifest]:
    return list(filter(None, map(read_manifest, sorted((work / stage).glob("[!.]*")))))


def damaged_file(folder: Path, manifest: Manifest) -> str | None:
    """The first file that is missing or has another size than when it was published."""
    for name, recorded in manifest["files"].items():
        path = folder / name
        if not path.is_file() or path.stat().st_size != recorded["size"]:
            return name
    return None


def private_folder(folder: Path) -> Path:
    """Where a result is built. It outlives a crash, so that training can resume."""
    return folder.with_name(f".{folder.name}.partial")


def seal(folder: Path, fields: Manifest) -> Manifest:
    """Write the manifest, which marks the folder as complete."""
    files = {}
    for path in sorted(folder.rglob("*")):
        if path.name.endswith(".tmp"):  # left by a crash
            path.unlink()
        elif path.is_file() and path.name != MANIFEST:
            files[path.relative_to(folder).as_posix()] = {
                "size": path.stat().st_size,
                "sha256": file_digest(path),
            }
    manifest = {**fields, "libraries": library_versions(), "files": files}
    write_document(folder / MANIFEST, manifest)
    return manifest


def publish(private: Path, folder: Path) -> None:
    """An earlier result stays in place until its replacement is complete."""
    replaced = folder.with_name(f".{folder.name}.replaced")
    shutil.rmtree(replaced, ignore_errors=True)
    if folder.exists():
        folder.rename(replaced)
    private.rename(folder)
    shutil.rmtree(replaced, ignore_errors=True)


def library_versions() -> dict[str, str]:
    versions = {}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
