"""Caption tables: columns `image`, `caption` and, optionally, `split`."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from capsteer.annotate.readers.records import Caption, check_caption, photo_name
from capsteer.common.errors import UserError
from capsteer.common.settings import Split
from capsteer.common.text import read_text

DELIMITERS = ",\t;|"
LINES_SEARCHED_FOR_HEADER = 20
PHOTO_SUFFIX = r"(?i)\.(?:jpe?g|png|webp|bmp|tiff?)"
COLUMNS = ("image", "caption", "split")
SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "restval": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}


def read_caption_table(path: Path) -> Iterator[Caption]:
    lines = read_text(path).split("\n")
    header_index, delimiter, header = _find_header(path, lines)
    for number, cells in _rows(path, lines, header_index + 1, delimiter):
        place = f"{path}, line {number}"
        cells = [cell.strip() for cell in cells]
        if not any(cells) or _column_names(cells) == header:
            continue
        if any(cells[len(header) :]):
            raise UserError(
                f"{place}: {len(cells)} fields under {len(header)} columns. "
                f"Put double quotes around a caption that contains {delimiter!r}."
            )
        if len(cells) <= header.index("caption"):
            raise UserError(
                f"{place}: no caption field in {delimiter.join(cells)[:60]!r}. "
                f"Separate the fields with {delimiter!r}, or delete the line."
            )
        row = dict(zip(header, cells, strict=False))
        if "\n" in row["caption"] and re.search(rf"{PHOTO_SUFFIX}[{delimiter}]", row["caption"]):
            raise UserError(f"{place}: a quote is not closed, and swallows the rows below. Close it.")
        name = photo_name(row.get("image", ""))
        yield Caption(name, name, row["caption"], place, _split(row.get("split", ""), place))


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The header's line, its delimiter and its column names. Titles may stand above it."""
    for index, line in enumerate(lines[:LINES_SEARCHED_FOR_HEADER]):
        for delimiter in DELIMITERS:
            names = [name.strip().strip('"').strip().lower() for name in line.split(delimiter)]
            if "image" in names and "caption" in names:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                names = _column_names(cells)
                if repeated := [name for name in COLUMNS if names.count(name) > 1]:
                    raise UserError(f"{path}, line {index + 1}: two columns are '{repeated[0]}'. Rename one.")
                if "image" in names and "caption" in names:
                    return index, delimiter, names
    raise UserError(
        f"{path}, line 1: found {lines[0][:60]!r} where a header should name the columns 'image' and "
        "'caption'. Start the file with the line: image,caption"
    )


def _column_names(cells: list[str]) -> list[str]:
    """Without the unnamed columns at the end, where the tail of an unquoted caption could hide."""
    names = [cell.strip().lower() for cell in cells]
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
            check_caption(lines[index], f"{path}, line {index + 1}")  # csv has a size limit of its own
            if reader.line_num > 1 or delimiter != "\t":
                raise UserError(
                    f"{path}, line {index + 1}: a quote is not closed, or text follows it. Put double "
                    'quotes around the whole field, and write a quote inside it twice ("").'
                ) from None
            # Tab-separated files are often written with no quoting at all.
            cells = lines[index].split(delimiter)
        yield index + 1, cells
        index += reader.line_num


def _split(written: str, place: str) -> Split | None:
    if written and written.lower() not in SPLIT_NAMES:
        raise UserError(f"{place}: unknown split {written[:40]!r}. Use train, val or test.")
    return SPLIT_NAMES.get(written.lower())
