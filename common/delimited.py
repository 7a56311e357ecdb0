"""Tables of delimited text, as programs and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from capsteer.common.errors import UserError
from capsteer.common.text import read_text

DELIMITERS = ",\t;|"
LINES_SEARCHED_FOR_HEADER = 20
_PHOTO_SUFFIX = r"(?i)\.(?:jpe?g|png|webp|bmp|tiff?)"


def read_rows(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, and its stripped cells by column. `aliases` gives columns' other names."""
    lines = read_text(path).split("\n")
    header_index, delimiter, written = _find_header(path, lines, required, aliases or {})
    header = standard_names(written, aliases or {})
    if repeated := [name for name in (*required, *optional) if header.count(name) > 1]:
        raise UserError(f"{path}, line {header_index + 1}: two columns are '{repeated[0]}'. Rename one.")

    for number, cells in _rows(path, lines, header_index + 1, delimiter):
        place = f"{path}, line {number}"
        cells = [cell.strip() for cell in cells]
        if not any(cells) or _column_names(cells) == written:
            continue
        if any(cells[len(header) :]):
            raise UserError(
                f"{place}: {len(cells)} fields under {len(header)} columns. "
                f"Put double quotes around a field that contains {delimiter!r}."
            )
        row = dict(zip(header, cells, strict=False))
        if lacking := [name for name in required if name not in row]:
            raise UserError(
                f"{place}: no {lacking[0]} field in {delimiter.join(cells)[:60]!r}. "
                f"Separate the fields with {delimiter!r}, or delete the line."
            )
        if any("\n" in cell and re.search(rf"{_PHOTO_SUFFIX}[{delimiter}]", cell) for cell in cells):
            raise UserError(f"{place}: a quote is not closed, and swallows the rows below. Close it.")
        yield place, row


def standard_names(names: Sequence[str], aliases: Mapping[str, str]) -> list[str]:
    """Column names, where the first alias that is present stands in for a name that is not."""
    names = list(names)
    for alias, name in aliases.items():
        if name not in names:
            names = [name if written == alias else written for written in names]
    return names


def _find_header(
    path: Path, lines: list[str], required: Sequence[str], aliases: Mapping[str, str]
) -> tuple[int, str, list[str]]:
    """The header's line, its delimiter and its column names. Titles may stand above it."""
    for index, line in enumerate(lines[:LINES_SEARCHED_FOR_HEADER]):
        for delimiter in DELIMITERS:
            cells = next(
                csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
            )
            if set(required) <= set(standard_names(_column_names(cells), aliases)):
                return index, delimiter, _column_names(cells)
    *others, last = (f"'{name}'" for name in required)
    raise UserError(
        f"{path}, line 1: found {lines[0][:60]!r} where a header should name the columns {', '.join(others)} "
        f"and {last}. Start the file with the line: {','.join(required)}"
    )


def _column_names(cells: list[str]) -> list[str]:
    """Without the unnamed columns at the end, where the tail of an unquoted field could hide."""
    names = [cell.strip().lower().replace(" ", "_") for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _rows(path: Path, lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its first line."""
    index = start
    while index < len(lines):
        rest = (lines[i].rstrip(" ") + "\n" for i in range(index, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            # Files with tabs or bars are often written with no quoting at all, and csv limits a field's size.
            unquoted = delimiter in "\t|" or len(lines[index]) > csv.field_size_limit()
            if reader.line_num > 1 or not unquoted:
                raise UserError(
                    f"{path}, line {index + 1}: a quote is not closed, or text follows it. Put double "
                    'quotes around the whole field, and write a quote inside it twice ("").'
                ) from None
            cells = lines[index].split(delimiter)
        yield index + 1, cells
        index += reader.line_num
