"""The CSV or JSON Lines file of `caption -o`, which people and other commands may change at any time.

Rows are added, replaced and removed under a lock, and all other bytes stay as they are.
"""

import csv
import io
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from unicodedata import normalize

from capsteer.common.delimited import (
    DELIMITERS,
    FORMULA_STARTS,
    LINES_SEARCHED_FOR_HEADER,
    escaped,
    unescaped,
)
from capsteer.common.errors import UserError
from capsteer.common.files import append, file_state, real_path, replace_content
from capsteer.common.locks import locked
from capsteer.train.inference.stamps import STAMP, State, state_of

COLUMNS = ["image", "caption", "options"]
CHECKS = ["match", "doubtful"]  # further columns of a new file
BOM = "\ufeff"
STRAY_BYTE = re.compile("[\udc80-\udcff]")
# The start of a row that no person would type.
WRITTEN_ROW = re.compile(r'.*,model=\w{8} .* photo=.*|\{"image": .*, "asked": .*[^}\s]\s*')


@dataclass(frozen=True, eq=False)
class CaptionRow:
    """A row as the file has it, its fields by name, and a CSV row's cells in order."""

    source: str
    fields: dict[str, Any]
    cells: tuple[str, ...] = ()

    def text(self, name: str) -> str:
        return str(self.fields.get(name) or "")

    def texts(self, name: str) -> list[str]:
        """A field that is a list, or in a CSV file has semicolons between its texts."""
        value = self.fields.get(name)
        return (
            list(map(str, value)) if isinstance(value, list) else re.findall(r"[^;\s][^;]*", self.text(name))
        )

    @cached_property
    def image(self) -> str:
        """The photo's path, without what a spreadsheet may have done to its spaces and accents."""
        image = self.text("image")
        tidy = normalize("NFC", image.strip())
        return image if image == tidy or os.path.lexists(image) else tidy

    @cached_property
    def match(self) -> float | None:
        """The match, if the field is a number from 0 to 1."""
        with suppress(ValueError):
            match = float(str(self.fields.get("match")).replace(",", "."))
            return match if 0 <= match <= 1 else None
        return None

    @cached_property
    def state(self) -> State:
        return state_of(self.text("caption"), self.text("options").strip())


class CaptionRows:
    """The rows of a file, which need not exist yet. Nothing is read before `current`.

    `check` is given each row's options and its place. `remedy` is for a file that `caption` did not write.
    """

    def __init__(self, path: Path, check: Callable[[str, str], None], remedy: str) -> None:
        if path.suffix.lower() not in (".csv", ".jsonl"):
            raise UserError(f"{path} has no known format. End its name in .csv or .jsonl.")
        self.path = path
        self._check = check
        self._remedy = remedy
        self._is_csv = path.suffix.lower() == ".csv"
        self._real_folder = cache(real_path)
        self._seen: object = None  # the state of the file when it was last read or written
        self.rows: list[CaptionRow] = []
        self._can_append = False
        self._read("")

    @contextmanager
    def current(self, afresh: bool = False) -> Iterator[None]:
        """Hold the file's lock, with the rows as they are now. `afresh` takes the file to be empty."""
        with locked(real_path(self.path)):
            if not afresh:
                self.refresh()
            yield

    def refresh(self) -> None:
        """Read the file again if it has changed. `rows` is then a new list."""
        if (state := file_state(self.path)) != self._seen:
            # A file's name need not be UTF-8, so stray bytes are kept, and checked row by row.
            self._read(self.path.read_bytes().decode("utf-8", "surrogateescape") if state else "")
            self._seen = state

    def identity(self, path: Path) -> Path:
        """The same path for every way to spell it. A link to a file counts as a photo of its own."""
        return self._real_folder(path.parent) / path.name

    def row(self, fields: Mapping[str, Any], old: CaptionRow | None = None) -> CaptionRow:
        """A row in the file's own form, with the other fields of the one that it is to replace."""
        if not self._is_csv:
            merged = {**(old.fields if old else {}), **fields}
            return CaptionRow(json.dumps(merged) + "\n", merged)
        cells = list(old.cells if old else ())
        cells += [""] * (len(self._header) - len(cells))
        for column in fields.keys() & self._header:
            cells[self._header.index(column)] = _cell(column, fields[column])
        return self._csv_row(self._csv_line(cells), cells)

    def write(
        self, replaced: Mapping[CaptionRow, CaptionRow | None], added: Sequence[CaptionRow] = ()
    ) -> None:
        """Replace or remove some rows, and add others, while `current` is held. `rows` is then a new list."""
        kept = filter(None, (replaced.get(row, row) for row in self.rows)) if replaced else self.rows
        rows = [*kept, *added]
        if replaced or not self._can_append:
            replace_content(self.path, self.content(rows))
        else:
            append(self.path, _encoded("".join(row.source for row in added)))
        self.rows, self._can_append, self._seen = rows, True, file_state(self.path)

    def content(self, rows: Sequence[CaptionRow]) -> bytes:
        """The file with these rows."""
        return _encoded(self._head + "".join(row.source for row in rows))

    def _csv_line(self, cells: Sequence[str]) -> str:
        csv.writer(line := io.StringIO(), delimiter=self._delimiter).writerow(cells)
        return line.getvalue()

    def _csv_row(self, source: str, cells: Sequence[str]) -> CaptionRow:
        return CaptionRow(source, dict(zip(self._header, map(unescaped, cells), strict=False)), tuple(cells))

    def _read(self, text: str) -> None:
        bom = BOM if text.startswith(BOM) else ""
        text = text.removeprefix(BOM)
        lines = list(io.StringIO(text, newline="")) if text.strip() else []
        self._can_append = bool(lines)
        if lines and lines[-1][-1] not in "\r\n":
            if not STAMP.search(lines[-1]) and WRITTEN_ROW.fullmatch(lines[-1]):
                self._can_append = False  # a crash of the machine has cut it
                lines.pop()
            else:
                lines[-1] += "\n"
        self._delimiter, self._header = ",", COLUMNS + CHECKS
        if self._is_csv and not lines:
            lines = [self._csv_line(self._header)]
        first = self._find_header(lines) if self._is_csv else 0
        found = self._csv_rows(lines, first) if self._is_csv else self._json_rows(lines)
        rows = [self._checked(row, f"{self.path}, line {number}") for number, row in found]
        filled = [row.fields for row in rows if row.source.strip()]
        if filled and not self._is_csv and not any("options" in fields for fields in filled):
            raise self._foreign()
        self._head, self.rows = bom + "".join(lines[:first]), rows

    def _find_header(self, lines: Sequence[str]) -> int:
        """Learn the delimiter and the columns. Returns the number of the header's line."""
        for number, line in enumerate(lines[:LINES_SEARCHED_FOR_HEADER], 1):
            for delimiter in DELIMITERS:
                [cells] = csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter)
                header = [cell.strip(' "').lower() for cell in cells]
                if set(COLUMNS) <= set(header):
                    self._delimiter, self._header = delimiter, header
                    return number
        raise self._foreign()

    def _checked(self, row: CaptionRow, place: str) -> CaptionRow:
        image = row.text("image")
        is_a_name = bool(STRAY_BYTE.search(image)) and os.path.lexists(image)
        if STRAY_BYTE.search(row.text("caption") if is_a_name else row.source):
            raise UserError(f"{place}: not UTF-8. Save the file as UTF-8 (in a spreadsheet: CSV UTF-8).")
        self._check(row.text("options").strip(), place)
        return row

    def _csv_rows(self, lines: Sequence[str], first: int) -> Iterator[tuple[int, CaptionRow]]:
        """Each row after the header, with the number of its first line."""
        reader = csv.reader(lines[first:], delimiter=self._delimiter, strict=True)
        start = first
        try:
            for cells in reader:
                end = first + reader.line_num
                yield start + 1, self._csv_row("".join(lines[start:end]), cells)
                start = end
        except csv.Error:
            raise UserError(
                f"{self.path}, line {start + 1}: a quote is not closed, or text follows it. Correct or "
                "delete that line."
            ) from None

    def _json_rows(self, lines: Sequence[str]) -> Iterator[tuple[int, CaptionRow]]:
        for number, line in enumerate(lines, 1):
            try:
                yield number, CaptionRow(line, {**json.loads(line)} if line.strip() else {})
            except (ValueError, TypeError, RecursionError):
                raise UserError(
                    f"{self.path}, line {number}: not a JSON object in UTF-8. Correct or delete it."
                ) from None

    def _foreign(self) -> UserError:
        return UserError(
            f"{self.path} exists, and is no table in UTF-8 with the fields {', '.join(COLUMNS)}, as "
            f"`capsteer caption` writes it. {self._remedy}"
        )


def _cell(column: str, value: Any) -> str:
    text = "; ".join(value) if isinstance(value, list) else "" if value is None else str(value)
    if column == "image" and text.lstrip().startswith(FORMULA_STARTS):
        return f"./{text}"  # which is text, and still the same path
    return escaped(text)


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
