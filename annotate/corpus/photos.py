"""Finding a corpus's photos on disk."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from unicodedata import normalize

from capsteer.annotate.corpus.records import IMAGES
from capsteer.annotate.corpus.sources import check_data_folder
from capsteer.annotate.settings import CorpusSettings
from capsteer.common.io.suffixes import PHOTO_SUFFIXES
from capsteer.common.io.tables import read_columns


def list_photos(settings: CorpusSettings, data: Path) -> list[str]:
    """The paths of all photos below the first photo folder that exists, hidden ones aside."""
    check_data_folder(data)
    root = next((data / name for name in settings.photo_folders if (data / name).is_dir()), data)
    found = (path.relative_to(root) for path in root.rglob("*") if path.suffix.lower() in PHOTO_SUFFIXES)
    visible = (path for path in found if not any(part.startswith(".") for part in path.parts))
    return sorted({normalize("NFC", path.as_posix()) for path in visible})


def photo_files(corpus: Path) -> dict[str, str]:
    """Each photo's file name, by image id."""
    return dict(zip(*read_columns(corpus / IMAGES, "image_id", "file"), strict=True))


def locate_photos(settings: CorpusSettings, data: Path, corpus: Path) -> dict[str, Path]:
    """Each photo's path by id: where it is, or else where it was first looked for."""
    return {image_id: Path(place) for image_id, place in photo_places(settings, data, corpus).items()}


def photo_places(settings: CorpusSettings, data: Path, corpus: Path) -> dict[str, str]:
    """Each photo's path by id, as text.

    Every cached run asks for all of them, so this lists each folder once and makes no `Path` objects.
    """
    folders = [f"{data / name}{os.sep}" for name in settings.photo_folders]
    folders = list(filter(os.path.isdir, folders)) or folders
    listed: dict[str, str] = {}
    for folder in reversed(folders):
        with suppress(OSError), os.scandir(folder) as entries:
            listed |= {entry.name: entry.path for entry in entries if entry.is_file()}

    def search(file: str) -> str:
        found = (os.path.join(folder, name) for name in spellings_on_disk(file) for folder in folders)  # noqa: PTH118
        return next(filter(os.path.isfile, found), None) or os.path.join(folders[0], file)  # noqa: PTH118

    return {image_id: listed.get(file) or search(file) for image_id, file in photo_files(corpus).items()}


def spellings_on_disk(file: str) -> Iterator[str]:
    """The names under which a photo may be stored, the likeliest first."""
    yield file
    yield normalize("NFD", file)  # readers compose accents, but macOS writes them decomposed
    if not file.lower().endswith(PHOTO_SUFFIXES):  # a bare id
        yield from (file + suffix for suffix in PHOTO_SUFFIXES[:4])
