"""The table to which `caption -o` adds, with a row for each photo."""

from functools import partial
from pathlib import Path

from capsteer.train.inference.caption_rows import CaptionRow, CaptionRows
from capsteer.train.inference.request import PhotoCaption
from capsteer.train.inference.stamps import Stamps

OVERWRITE = "Choose another name, or replace the file with --overwrite."


class CaptionTable:
    """A file that one command continues.

    A file that `caption` did not write, or one with rows of other options, is never added to, because it
    would be somebody's data, or a mixture of two kinds of caption.
    """

    def __init__(self, path: Path, stamps: Stamps, overwrite: bool = False) -> None:
        self._file = CaptionRows(path, partial(stamps.check, remedy=OVERWRITE), OVERWRITE)
        self._stamps = stamps
        self._overwrite = overwrite  # until the first row is added
        self._indexed: list[CaptionRow] = []
        self._by_photo: dict[Path, list[CaptionRow]] = {}
        if path.exists() and not overwrite:
            with self._file.current():
                self._index()

    def holds(self, photo: Path) -> bool:
        """Whether the photo has a caption here that is to stay."""
        return self._file.identity(photo) in self._by_photo and not self._outdated(photo)

    def add(self, photo: Path, result: PhotoCaption) -> None:
        """Give a photo its row, unless it has one by now. JSON Lines gets the whole record."""
        with self._file.current(afresh=self._overwrite):
            self._index()
            if self.holds(photo):
                return
            outdated = self._outdated(photo)
            row = self._file.row(self._stamps.record(photo, result), outdated)
            self._file.write({outdated: row} if outdated else {}, [] if outdated else [row])
            others = [each for each in self._rows_of(photo) if each is not outdated]
            self._by_photo[self._file.identity(photo)] = [*others, row]
            self._overwrite, self._indexed = False, self._file.rows

    def _index(self) -> None:
        """Note the photo of each row, if the file has been read anew."""
        if self._indexed is not self._file.rows:
            self._indexed, self._by_photo = self._file.rows, {}
            for row in self._indexed:
                self._by_photo.setdefault(self._file.identity(Path(row.image)), []).append(row)

    def _rows_of(self, photo: Path) -> list[CaptionRow]:
        return self._by_photo.get(self._file.identity(photo), [])

    def _outdated(self, photo: Path) -> CaptionRow | None:
        rows = self._rows_of(photo)
        return next(
            (r for r in rows if not self._stamps.keeps(photo, r.text("caption"), r.text("options"))), None
        )
