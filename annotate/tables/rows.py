"""The rows of a table, whichever container holds it."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from capsteer.annotate.corpus.caption_file import CaptionFile
from capsteer.annotate.corpus.signs import split_of_folders
from capsteer.common.errors import UserError, first_line
from capsteer.common.io.delimited import LINES_SEARCHED_FOR_HEADER
from capsteer.common.settings import Split

IsHeader = Callable[[Sequence[str]], bool]


class Row(NamedTuple):
    """One row or entry. A row of a delimited table may have fewer values than names."""

    place: str  # for messages
    names: tuple[str, ...]  # as they are written
    values: Sequence[Any]
    split: Split | None = None  # of the sheet or the JSON key that it stands under

    @classmethod
    def of(cls, place: str, entry: object) -> "Row":
        """The row of a JSON object."""
        if not isinstance(entry, dict):
            raise UserError(f'{place} is not an object. Write {{"image": "a.jpg", "caption": "a dog"}}.')
        return cls(place, tuple(entry), list(entry.values()))

    def as_dict(self) -> dict[str, Any]:
        return dict(zip(self.names, self.values, strict=False))


def positions(count: int) -> tuple[str, ...]:
    """The names of the columns of a table without a header."""
    return tuple(str(number) for number in range(1, count + 1))


def workbook_rows(file: CaptionFile, is_header: IsHeader) -> Iterator[Row]:
    """The rows of every sheet that has the wanted header. A sheet that is named for a split holds that one.

    If no sheet has the header, the first one is read, so that the error can name its columns.
    """
    sheets = {title: rows for title, rows in _read_sheets(file.path).items() if rows}
    starts = {title: _header_row(rows, is_header) for title, rows in sheets.items()}
    wanted = [title for title, start in starts.items() if start is not None] or list(sheets)[:1]
    if others := [title for title in sheets if title not in wanted]:
        file.notes.remark(f"{file.path.name}: these sheets are not read: {', '.join(others)}.")
    for title in wanted:
        rows = sheets[title]
        names = positions(max(len(cells) for _, cells in rows))
        if file.fields.header:
            (_, header), *rows = rows[starts[title] or 0 :]
            names = tuple(cell_texts(header))
        for number, cells in rows:
            values = [*cells, *[None] * (len(names) - len(cells))]
            yield Row(f"{file.path}, sheet {title}, row {number}", names, values, split_of_folders(title))


def _read_sheets(path: Path) -> dict[str, list[tuple[int, Sequence[Any]]]]:
    """The numbered rows that are not blank, by sheet. A formula counts as its stored value."""
    from openpyxl import load_workbook

    sheets = {}
    try:
        with path.open("rb") as stream:
            for sheet in load_workbook(stream, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs store a wrong size
                rows = enumerate(sheet.iter_rows(values_only=True), 1)
                sheets[sheet.title] = [(number, cells) for number, cells in rows if any(cell_texts(cells))]
    except Exception as error:  # openpyxl lets those of its zip and XML libraries through
        raise UserError(
            f"{path} cannot be read as an Excel workbook ({first_line(error)}). Save it again as .xlsx."
        ) from None
    return sheets  # type: ignore[return-value]


def _header_row(rows: Sequence[tuple[int, Sequence[Any]]], is_header: IsHeader) -> int | None:
    early = enumerate(rows[:LINES_SEARCHED_FOR_HEADER])
    return next((index for index, (_, cells) in early if is_header(cell_texts(cells))), None)


def cell_texts(cells: Sequence[Any]) -> list[str]:
    """A workbook's row as text."""
    return ["" if cell is None else str(cell).strip() for cell in cells]
