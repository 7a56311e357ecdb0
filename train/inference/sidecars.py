"""The text files of `caption --sidecar`. A hidden file in each folder has their stamps."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from capsteer.annotate.readers.sidecar import CAPTION_SUFFIXES
from capsteer.common.files import real_path, replace_content
from capsteer.common.locks import locked
from capsteer.common.stamps import HUMAN_TEXT, MODEL_TEXT, STAMPS, StampLog, is_generated, is_unedited
from capsteer.train.inference.request import PhotoCaption
from capsteer.train.inference.stamps import Stamps

BLANK = b" \t\r\n\0\xef\xbb\xbf\xff\xfe"  # with the byte-order marks


class Sidecars:
    """A .txt file beside each photo. One that a person may have written stays, unless `overwrite`."""

    def __init__(self, photos: Sequence[Path], stamps: Stamps, overwrite: bool = False) -> None:
        self._stamps = stamps
        self._overwrite = overwrite  # until the first caption is added
        self._owners: dict[Path, Path] = {}
        for photo in photos:
            self._owners.setdefault(real_path(photo.parent) / _sidecar(photo).name, photo)
        self._log_of = cache(StampLog)  # by folder
        self._marked: dict[Path, str] = {}  # the texts that this command overwrites, by photo

    def holds(self, photo: Path) -> bool:
        """Whether the photo has a caption that is to stay, under any name that the `sidecar` format reads."""
        text = _text(_sidecar(photo))
        if not text:
            suffixes = [*CAPTION_SUFFIXES, *map(str.upper, CAPTION_SUFFIXES)]
            return any(
                _text(photo.parent / (name + s)) for name in (photo.stem, photo.name) for s in suffixes
            )
        if self._overwrite:
            return False
        stamp = self._log_of(photo.parent).stamp(photo, text)
        if is_unedited(text, stamp):
            if f" photo={HUMAN_TEXT} " in stamp:
                return True
            self._stamps.check(
                stamp, str(_sidecar(photo)), "Give those, or replace the files with --overwrite."
            )
        return self._stamps.keeps(photo, text, stamp)

    def clash(self, photo: Path) -> str:
        """The reason why a photo cannot get its file, as when a.jpg lies beside a.png."""
        sidecar = _sidecar(photo)
        owner = self._owners[real_path(photo.parent) / sidecar.name]
        if owner.name != photo.name:
            return f"{photo} would share {sidecar.name} with {owner.name}. Rename one of them."
        text = _text(sidecar)
        stamp = self._log_of(photo.parent).stamp(photo, text)
        if not self._overwrite and is_unedited(text, stamp) and f" photo={HUMAN_TEXT} " in stamp:
            return (
                f"{sidecar} is left from before an --overwrite that did not finish. Add --overwrite, or "
                f"delete {photo.parent / STAMPS} to keep it."
            )
        return ""

    def add(self, photo: Path, result: PhotoCaption) -> None:
        """Write the photo's file, unless it has one by now. The stamp goes first, in case of a crash."""
        if self._overwrite:
            self._mark_all()
        log = self._log_of(photo.parent)
        with locked(log.path):
            text = _text(_sidecar(photo))
            if self._marked.get(photo) == text or not self.holds(photo):
                log.add({photo: self._stamps.write(photo, result.caption, result.missed)})
                replace_content(_sidecar(photo), f"{result.caption}\n".encode())

    def _mark_all(self) -> None:
        """Stamp every text that is to be overwritten."""
        marks: dict[StampLog, dict[Path, str]] = {}
        for photo in self._owners.values():
            if text := _text(_sidecar(photo)):
                log = self._log_of(photo.parent)
                by_model = is_generated(text, log.stamp(photo, text))
                marks.setdefault(log, {})[photo] = self._stamps.write(
                    MODEL_TEXT if by_model else HUMAN_TEXT, text
                )
                self._marked[photo] = text
        for log, stamps in marks.items():
            with locked(log.path):
                log.add(stamps)
        self._overwrite = False


def _sidecar(photo: Path) -> Path:
    return photo.with_suffix(".txt")


def _text(path: Path) -> str:
    """A file's text, well enough to compare it. What cannot be read is not taken for empty."""
    try:
        content = path.read_bytes()
    except OSError:
        return "?" if os.path.lexists(path) else ""
    return content.decode("utf-8-sig", "replace") if content.strip(BLANK) else ""
