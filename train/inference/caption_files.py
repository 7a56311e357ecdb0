"""The files that captions of new photos go to: one table for all, or a text file beside each photo.

Both are written photo by photo, and can say which photos they hold. So a stopped run continues where it was.
"""

import csv
import io
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from capsteer.common.console import say
from capsteer.common.errors import UserError
from capsteer.common.io.delimited import FORMULA_STARTS, as_text_cell
from capsteer.common.io.files import atomic_path, real_path
from capsteer.common.photos.folders import photos_below

COLUMNS = ["image", "caption", "options"]
OVERWRITE = "Choose another name, or replace the file with --overwrite."


def find_photos(paths: Sequence[Path]) -> list[Path]:
    """The paths, with each folder replaced by the photos below it, hidden ones aside."""
    found = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
            continue
        photos = sorted(path / name for name in photos_below(path)[0])
        if not photos:
            raise UserError(f"{path} holds no photo. Check the path.")
        found += photos
    return found


class CaptionTable:
    """A CSV or JSON Lines file with a row for each photo.

    Each row names the options that it was written with. A file with other rows is never added to, because
    it would be somebody's data, or a mixture of two kinds of caption.
    """

    def __init__(self, path: Path, options: str, overwrite: bool = False) -> None:
        if path.suffix.lower() not in (".csv", ".jsonl"):
            raise UserError(f"{path} has no known format. End its name in .csv or .jsonl.")
        self.path = path
        self.options = options
        self._is_csv = path.suffix.lower() == ".csv"
        self._kept = b""  # what the file holds of an earlier run, until the first row is added
        self._photos: set[str] = set()
        self._is_open = False
        if path.exists() and not overwrite:
            self._read(path.read_bytes())

    def holds(self, photo: Path) -> bool:
        return _identity(photo) in self._photos

    def add(self, photo: Path, record: Mapping[str, Any]) -> None:
        """Append a photo's row. JSON Lines gets the whole record, and CSV its image and caption."""
        if not self._is_open:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_path(self.path) as temporary:
                temporary.write_bytes(self._kept or (_csv_line(COLUMNS) if self._is_csv else b""))
            self._is_open = True
        if self._is_csv:
            # With "./" before it, a name that looks like a formula is text, and still the same path.
            name = f"./{photo}" if str(photo).lstrip().startswith(FORMULA_STARTS) else str(photo)
            line = _csv_line([name, as_text_cell(record["caption"]), self.options])
        else:
            line = json.dumps({**record, "options": self.options}).encode() + b"\n"
        with self.path.open("ab") as file:
            file.write(line)
        self._photos.add(_identity(photo))

    def _read(self, content: bytes) -> None:
        """Learn the file's photos. A last row that was cut short is dropped."""
        if self._is_cut_short(content):
            content = content[: content.rfind(b"\n") + 1]
        try:
            rows = list(self._rows(content))
        except (ValueError, KeyError, TypeError, csv.Error):
            raise UserError(
                f"{self.path} exists, and rows cannot be added to it: another program wrote it, or saved it "
                f"with other separators or fields than {','.join(COLUMNS)}. {OVERWRITE}"
            ) from None
        for _, options in rows:
            if options != self.options:
                raise UserError(f"{self.path} has captions with other options ({options}). {OVERWRITE}")
        self._kept = content if content.endswith(b"\n") or not content else content + b"\n"
        self._photos = {_identity(Path(image)) for image, _ in rows}

    def _is_cut_short(self, content: bytes) -> bool:
        """Whether a last line without an end is a part of a row, and not a whole one that an editor saved."""
        line = content[content.rfind(b"\n") + 1 :]
        if not self._is_csv:
            return line.startswith(b'{"image": ') and line.count(b"{") > line.count(b"}")
        return line != content and not line.rstrip().endswith(_csv_line([self.options]).rstrip())

    def _rows(self, content: bytes) -> Iterator[tuple[str, str]]:
        """Each row's image and options."""
        lines = io.StringIO(content.decode("utf-8-sig", "surrogateescape"), newline="")
        if not self._is_csv:
            return ((row["image"], row["options"]) for row in map(json.loads, filter(str.strip, lines)))
        rows = filter(None, csv.reader(lines))
        if next(rows, COLUMNS) != COLUMNS:
            raise ValueError("another header")
        return ((image, options) for image, _, options in rows)


class Sidecars:
    """A .txt file beside each photo. One that exists is kept, unless `overwrite` is set."""

    def __init__(self, photos: Sequence[Path], overwrite: bool = False) -> None:
        self.overwrite = overwrite
        self._owners: dict[str, Path] = {}
        for photo in photos:
            self._owners.setdefault(_identity(_sidecar(photo)), photo)

    def holds(self, photo: Path) -> bool:
        return not self.overwrite and os.path.lexists(_sidecar(photo))

    def clash(self, photo: Path) -> str:
        """The reason why a photo can have no file of its own, as when a.jpg lies beside a.png."""
        owner = self._owners[_identity(_sidecar(photo))]
        if _identity(owner) == _identity(photo):
            return ""
        return f"{photo} would share {_sidecar(photo).name} with {owner.name}. Rename one of them."

    def add(self, photo: Path, record: Mapping[str, Any]) -> None:
        with atomic_path(_sidecar(photo)) as temporary:
            temporary.write_text(record["caption"] + "\n", encoding="utf-8")


def still_to_caption(
    photos: Sequence[Path], files: Sequence[CaptionTable | Sidecars]
) -> tuple[list[Path], list[str]]:
    """The photos that some file lacks, and a message for each one that cannot have a file of its own."""
    if not files:
        return list(photos), []
    sidecars = [file for file in files if isinstance(file, Sidecars)]
    clashes = {photo: reason for file in sidecars for photo in photos if (reason := file.clash(photo))}
    wanted = [photo for photo in dict.fromkeys(photos) if photo not in clashes]
    pending = [photo for photo in wanted if not all(file.holds(photo) for file in files)]
    if done := len(wanted) - len(pending):
        say(f"{done:,} of the photos have a caption already. --overwrite would write it again.")
    return pending, list(clashes.values())


def _sidecar(photo: Path) -> Path:
    return photo.with_suffix(".txt")


def _identity(path: Path) -> str:
    """The same text for every way to spell a path. A link to a file counts as a photo of its own."""
    return str(real_path(path.parent) / path.name)


def _csv_line(cells: Sequence[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().encode("utf-8", "surrogateescape")
