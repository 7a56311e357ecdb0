"""A corrections table as a file that is changed and saved again, in the form that its owner gave it."""

import csv
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from capsteer.annotate.corpus.caption_file import CaptionFile
from capsteer.annotate.readers.table import table_rows
from capsteer.annotate.tables.columns import is_header
from capsteer.annotate.tables.rows import cell_texts
from capsteer.common.errors import UserError
from capsteer.common.io.delimited import DelimitedText, escaped

Cells = dict[str, Any]  # one row, by its columns' names as they are written
NEW_HEADER = ("image", "caption", "new_caption", "drop")


class TableFile:
    """The rows of a table, which need not exist yet. A row that is emptied is not saved."""

    def __init__(self, file: CaptionFile) -> None:
        self.file = file
        self.exists = file.path.exists()
        self.is_delimited = not self.exists or file.container == "delimited"
        self._read = list(table_rows(file)) if self.exists else []
        self.rows: list[Cells] = [row.as_dict() for row in self._read]
        self.names: Sequence[str] = self._read[0].names if self._read else NEW_HEADER
        self._titles: list[str] = []
        self._delimiter = ","
        if self.exists and self.is_delimited:
            text = DelimitedText(file.text, file.path)
            header = text.find_header(partial(is_header, fields=file.fields)) or text.first_line()
            self.names, self._delimiter, self._titles = (
                header.cells,
                header.delimiter,
                text.lines[: header.index],
            )
        if len(set(self.names)) < len(self.names):
            raise self._refusal("two of its columns have one name")

    def cell(self, text: str) -> str:
        """Text as a cell of this table, in which no spreadsheet takes it for a formula."""
        return escaped(text) if self.is_delimited else text

    def save(self, path: Path) -> None:
        """Write the rows to another path."""
        names = list(dict.fromkeys([*self.names, *(name for row in self.rows for name in row)]))
        rows = [row for row in self.rows if row]
        if self.file.path.suffix.lower() == ".gz":
            raise self._refusal("it is compressed")
        if self.is_delimited:
            self._save_delimited(names, rows, path)
        elif self.file.container == "workbook":
            self._save_workbook(path)
        elif self.file.container == "json lines":
            path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")
        elif self.file.container == "json" and isinstance(self.file.document, list):
            path.write_text(json.dumps(rows, ensure_ascii=False, indent=1) + "\n", "utf-8")
        else:
            raise self._refusal("it is no CSV, workbook or list of JSON objects")

    def _save_delimited(self, names: list[str], rows: list[Cells], path: Path) -> None:
        raw = self.file.path.read_bytes() if self.exists else b""
        ending = "\r\n" if b"\r" in raw else "\n"
        # A file that was not plain UTF-8 comes from a spreadsheet, which needs the byte-order mark.
        is_plain = raw.decode("utf-8-sig", "replace").encode() == raw
        with path.open("w", encoding="utf-8" if is_plain else "utf-8-sig", newline="") as stream:
            stream.writelines(title + ending for title in self._titles)
            writer = csv.DictWriter(stream, names, delimiter=self._delimiter, lineterminator=ending)
            writer.writeheader()
            writer.writerows(rows)

    def _save_workbook(self, path: Path) -> None:
        """Change only the cells that differ, so that the others keep their types and their looks."""
        from openpyxl import load_workbook

        book = load_workbook(self.file.path)
        sheet, *others = book.worksheets
        if others or any(cell.data_type == "f" for row in sheet.iter_rows() for cell in row):
            raise self._refusal("it has formulas or several sheets")
        texts = map(cell_texts, sheet.values)
        top, header = next((n, row) for n, row in enumerate(texts, 1) if is_header(row, self.file.fields))
        names = [*header, *dict.fromkeys(name for row in self.rows for name in row if name not in header)]
        numbers = [int(row.place.rpartition(" ")[2]) for row in self._read]
        numbers += range(sheet.max_row + 1, sheet.max_row + 1 + len(self.rows) - len(numbers))
        for number, row in zip(
            [top, *numbers], [dict(zip(names, names, strict=True)), *self.rows], strict=True
        ):
            for column, name in enumerate(names, 1):
                cell, value = sheet.cell(number, column), None if row.get(name) == "" else row.get(name)
                if cell.value != value:
                    cell.value = value
                    cell.data_type = "s" if value else "n"
        book.save(path)

    def _refusal(self, cause: str) -> UserError:
        return UserError(
            f"{self.file.path} cannot be changed without loss, because {cause}. Save its corrections as CSV, "
            "and name that file with corpus.corrections."
        )
