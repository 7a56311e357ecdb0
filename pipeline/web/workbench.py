"""The page's folder in the work folder: its list of captions, the photos added to it, and steps to undo."""

import os
import re
import time
from dataclasses import asdict
from pathlib import Path, PurePosixPath

from capsteer.common.errors import UserError
from capsteer.common.files import (
    bytes_digest,
    expand_home,
    read_document,
    real_path,
    replace_content,
    require_space,
    write_document,
)
from capsteer.pipeline.web.photo_library import KnownPhoto
from capsteer.train.inference.caption_list import ADDED_PHOTOS, CaptionList, Step, name_of

FOLDER = "workbench"
KEPT_STEPS = 200
SPARE_BYTES = 10**8  # that an added photo must leave on the disk, so that edits can still be saved
LONGEST_NAME = 240  # bytes of a file's name, which leaves room for that of its temporary file


class Workbench:
    """The folder, which is made when something is first stored. The list is `captions`, or else its own."""

    def __init__(self, work: Path, captions: Path | None) -> None:
        self.folder = work / FOLDER
        if captions and not (captions := expand_home(captions)).is_file():
            raise UserError(
                f"--captions {captions} is no file. Name one that `capsteer caption -o` has written."
            )
        self.list = CaptionList(captions or self.folder / "captions.jsonl")
        self.list.rows()  # which refuses a faulty file before anything is served

    def photo(self, row_id: str) -> KnownPhoto | None:
        """The photo of a row, if there is such a row."""
        row = self.list.rows().get(row_id)
        return KnownPhoto(self.list.photo(row), name_of(row)) if row else None

    def add(self, photo: KnownPhoto) -> str:
        """Copy a photo into the folder, and give it a row, unless it has one. Returns the row's id."""
        content, name = photo.source.read_bytes(), _relative(photo.name)
        rows = self.list.rows()
        taken = {name_of(row): row_id for row_id, row in rows.items()}
        free, number = name, 1
        while row_id := taken.get(str(free)):
            known = self.list.photo(rows[row_id])
            if known.is_file() and known.read_bytes() == content:
                return row_id
            number += 1
            free = name.with_stem(f"{name.stem} ({number})")
        copy = self.folder / ADDED_PHOTOS / bytes_digest(content)[:16] / free
        copy.parent.mkdir(parents=True, exist_ok=True)
        require_space(copy.parent, len(content) + SPARE_BYTES, f"Adding {name}")
        replace_content(copy, content)
        return self.list.add(os.path.relpath(real_path(copy), real_path(self.list.path.parent)))

    def remember(self, step: Step) -> str:
        """Store a step, and return the token that undoes it. One that changed nothing has none."""
        if not step.rows:
            return ""
        token, steps = f"{time.time_ns():x}", self.folder / "undo"
        steps.mkdir(parents=True, exist_ok=True)
        write_document(steps / f"{token}.json", asdict(step) | {"list": self._list_name()})
        for old in sorted(steps.glob("*.json"))[:-KEPT_STEPS]:
            old.unlink(missing_ok=True)
        return token

    def undo(self, token: str) -> Step:
        """Take back the step of a token."""
        path = self.folder / "undo" / f"{token}.json"
        if not (re.fullmatch("[0-9a-f]{1,32}", token) and path.exists()):
            raise UserError(f"That step is not among the latest {KEPT_STEPS}.")
        stored = read_document(path)
        if stored.pop("list") != self._list_name():
            raise UserError("That step changed another file of captions.")
        self.list.undo(step := Step(**stored))
        return step

    def _list_name(self) -> str:
        return os.path.relpath(real_path(self.list.path), real_path(self.folder))


def _relative(name: str) -> PurePosixPath:
    """A photo's name as a path that stays inside any folder."""
    parts = [part.strip() for part in re.split(r"[/\\]", name) if part.strip(". ")]
    if not parts or not name.isprintable() or max(len(part.encode()) for part in parts) > LONGEST_NAME:
        raise UserError(f"{name[:80]!r} cannot be the name of a file here. Give it a short, plain one.")
    return PurePosixPath(*parts)
