"""The CSV or JSON Lines file of `caption -o`, which people and other commands may change at any time.

A row is appended or replaced under a lock, and all other bytes stay as they are.
"""

import csv
import io
import json
import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

from capsteer.common.delimited import DELIMITERS, FORMULA_STARTS, LINES_SEARCHED_FOR_HEADER, as_text_cell
from capsteer.common.errors import UserError
from capsteer.common.files import append, real_path, replace_content
from capsteer.common.locks import locked
from capsteer.train.inference.request import PhotoCaption
from capsteer.train.inference.stamps import STAMP, Stamps

COLUMNS = ["image", "caption", "options"]
CHECKS = ["match", "doubtful"]  # further columns of a new file
OVERWRITE = "Choose another name, or replace the file with --overwrite."
BOM = "\ufeff"
STRAY_BYTE = re.compile("[\udc80-\udcff]")
# The start of a row that no person would type.
WRITTEN_ROW = re.compile(r'.*,model=\w{8} .* photo=.*|\{"image": .*, "asked": .*[^}\s]\s*')


class _Row(NamedTuple):
    """A row's fields by name, or a CSV row's cells in order, and the lines of the file that it takes."""

    fields: dict[str, Any]
    lines: slice
    cells: tuple[str, ...] = ()

    def text(self, name: str) -> str:
        return str(self.fields.get(name) or "")


class CaptionTable:
    """A file with a row for each photo.

    A file that `caption` did not write, or one with rows of other options, is never added to, because it
    would be somebody's data, or a mixture of two kinds of caption.
    """

    def __init__(self, path: Path, stamps: Stamps, overwrite: bool = False) -> None:
        if path.suffix.lower() not in (".csv", ".jsonl"):
            raise UserError(f"{path} has no known format. End its name in .csv or .jsonl.")
        self.path = path
        self._stamps = stamps
        self._is_csv = path.suffix.lower() == ".csv"
        self._overwrite = overwrite  # until the first row is added
        self._real_folder = cache(real_path)
        self._seen: object = None  # the state of the file when it was last read or written
        self._read("")
        if path.exists() and not overwrite:
            with locked(real_path(path)):
                self._refresh()

    def holds(self, photo: Path) -> bool:
        """Whether the photo has a caption here that is to stay."""
        return self._identity(photo) in self._rows and not self._outdated(photo)

    def add(self, photo: Path, result: PhotoCaption) -> None:
        """Give a photo its row, unless it has one by now. JSON Lines gets the whole record."""
        fields = {**result.record(), "options": self._stamps.write(photo, result.caption, result.missed)}
        with locked(real_path(self.path)):
            if not self._overwrite:
                self._refresh()
            if self.holds(photo):
                return
            outdated = self._outdated(photo)
            line = self._line(fields, outdated)
            if outdated:
                self._lines[outdated.lines] = [line]
                self._rewrite("".join(self._lines))
            elif self._overwrite or self._is_cut or not self._lines:
                header = self._csv_line(self._header) if self._is_csv and not self._lines else ""
                self._rewrite(header + "".join(self._lines) + line)
            else:
                append(self.path, _encoded(line))
                self._lines[-1] += "" if self._lines[-1].endswith(("\n", "\r")) else "\n"
                first = len(self._lines)
                self._lines += io.StringIO(line, newline="")
                self._index(first)
            self._overwrite, self._seen = False, self._state()

    def _outdated(self, photo: Path) -> _Row | None:
        rows = self._rows.get(self._identity(photo), ())
        return next(
            (r for r in rows if not self._stamps.keeps(photo, r.text("caption"), r.text("options"))), None
        )

    def _line(self, fields: dict[str, Any], outdated: _Row | None) -> str:
        """A row in the file's own form, with the fields that a person has added to the one it replaces."""
        if not self._is_csv:
            return json.dumps({**(outdated.fields if outdated else {}), **fields}) + "\n"
        # With "./" before it, a name that looks like a formula is text, and still the same path.
        name = (
            f"./{fields['image']}" if fields["image"].lstrip().startswith(FORMULA_STARTS) else fields["image"]
        )
        cells = list(outdated.cells if outdated else ())
        cells += [""] * (len(self._header) - len(cells))
        match = "" if fields["match"] is None else str(fields["match"])
        own = (
            name,
            as_text_cell(fields["caption"]),
            fields["options"],
            match,
            as_text_cell("; ".join(fields["doubtful"])),
        )
        for column, cell in zip(COLUMNS + CHECKS, own, strict=True):
            if column in self._header:
                cells[self._header.index(column)] = cell
        return self._csv_line(cells)

    def _csv_line(self, cells: list[str]) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter=self._delimiter).writerow(cells)
        return line.getvalue()

    def _rewrite(self, text: str) -> None:
        text = self._bom + text
        replace_content(self.path, _encoded(text))
        self._read(text)

    def _state(self) -> object:
        found = self.path.stat() if self.path.exists() else None
        return found and (found.st_ino, found.st_size, found.st_mtime_ns)

    def _refresh(self) -> None:
        if (state := self._state()) != self._seen:
            # A file's name need not be UTF-8, so stray bytes are kept, and checked row by row.
            self._read(self.path.read_bytes().decode("utf-8", "surrogateescape") if state else "")
            self._seen = state

    def _read(self, text: str) -> None:
        self._bom = BOM if text.startswith(BOM) else ""
        text = text.removeprefix(BOM)
        self._lines = list(io.StringIO(text, newline="")) if text.strip() else []
        last = self._lines[-1] if self._lines else "\n"
        self._is_cut = last[-1] not in "\r\n" and not STAMP.search(last) and bool(WRITTEN_ROW.fullmatch(last))
        if self._is_cut:  # by a crash of the machine
            self._lines.pop()
        self._delimiter, self._header = ",", COLUMNS + CHECKS
        self._rows: dict[Path, list[_Row]] = {}
        self._index(self._find_header() if self._is_csv and self._lines else 0)
        rows = [row for of_photo in self._rows.values() for row in of_photo]
        if rows and not self._is_csv and not any("options" in row.fields for row in rows):
            raise self._foreign()

    def _find_header(self) -> int:
        """Learn the delimiter and the columns. Returns the number of the header's line."""
        for number, line in enumerate(self._lines[:LINES_SEARCHED_FOR_HEADER], 1):
            for delimiter in DELIMITERS:
                [cells] = csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter)
                header = [cell.strip(' "').lower() for cell in cells]
                if set(COLUMNS) <= set(header):
                    self._delimiter, self._header = delimiter, header
                    return number
        raise self._foreign()

    def _index(self, first: int) -> None:
        """Check the rows from that line on, and note their photos."""
        for row in self._csv_rows(first) if self._is_csv else self._json_rows(first):
            place = f"{self.path}, line {row.lines.start + 1}"
            image = row.text("image")
            is_a_name = bool(STRAY_BYTE.search(image)) and os.path.lexists(image)
            if STRAY_BYTE.search(row.text("caption") if is_a_name else "".join(self._lines[row.lines])):
                raise UserError(f"{place}: not UTF-8. Save the file as UTF-8 (in a spreadsheet: CSV UTF-8).")
            self._stamps.check(row.text("options").strip(), place, OVERWRITE)
            tidy = normalize("NFC", image.strip())
            image = image if image == tidy or os.path.lexists(image) else tidy
            self._rows.setdefault(self._identity(Path(image)), []).append(row)

    def _csv_rows(self, first: int) -> Iterator[_Row]:
        reader = csv.reader(self._lines[first:], delimiter=self._delimiter, strict=True)
        start = first
        try:
            for cells in reader:
                lines = slice(start, start := first + reader.line_num)
                yield _Row(dict(zip(self._header, cells, strict=False)), lines, tuple(cells))
        except csv.Error:
            raise UserError(
                f"{self.path}, line {start + 1}: a quote is not closed, or text follows it. Correct or "
                "delete that line."
            ) from None

    def _json_rows(self, first: int) -> Iterator[_Row]:
        for index, line in enumerate(self._lines[first:], first):
            try:
                if line.strip():
                    yield _Row({**json.loads(line)}, slice(index, index + 1))
            except (ValueError, TypeError, RecursionError):
                raise UserError(
                    f"{self.path}, line {index + 1}: not a JSON object in UTF-8. Correct or delete it."
                ) from None

    def _identity(self, path: Path) -> Path:
        """The same path for every way to spell it. A link to a file counts as a photo of its own."""
        return self._real_folder(path.parent) / path.name

    def _foreign(self) -> UserError:
        return UserError(
            f"{self.path} exists, and is no table in UTF-8 with the fields {', '.join(COLUMNS)}, as "
            f"`capsteer caption` writes it. {OVERWRITE}"
        )


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
