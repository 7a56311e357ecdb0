"""Tables of delimited text, as programs and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from capsteer.common.errors import UserError
from capsteer.common.io.suffixes import PHOTO_SUFFIX_PATTERN

DELIMITERS = ",\t;|"
LINES_SEARCHED_FOR_HEADER = 20
FORMULA_STARTS = ("=", "+", "-", "@")


# Columns' other names, best first. Those of one mapping are equally good, so two of them are a clash.
Aliases = Sequence[Mapping[str, str]]


def parse_rows(
    text: str, path: Path, required: Sequence[str], optional: Sequence[str] = (), aliases: Aliases = ()
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place for messages, and its stripped cells by standard column name.

    The delimiter is the one with which some early line names all the `required` columns.
    """
    lines = text.split("\n")
    header_index, delimiter, written = _find_header(path, lines, required, aliases)
    header = standard_names(written, aliases)
    if repeated := [name for name in (*required, *optional) if header.count(name) > 1]:
        raise UserError(
            f"{path}, line {header_index + 1}: two columns may be '{repeated[0]}'. Give just one that name."
        )

    for number, cells in _rows(path, lines, header_index + 1, delimiter):
        place = f"{path}, line {number}"
        cells = [cell.strip() for cell in cells]
        if not any(cells):
            continue
        if cells[0].lower() == written[0].lower() and standard_names(cells, aliases) == header:
            continue  # the header again, where two files were joined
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
        yield place, row


def as_text_cell(cell: str) -> str:
    """The cell, after an apostrophe if a spreadsheet would run it as a formula."""
    risky = cell.lstrip().startswith(FORMULA_STARTS) and not re.fullmatch(r"[-+]?\d+(\.\d+)?", cell)
    return "'" + cell if risky else cell


def standard_names(written: Sequence[str], aliases: Aliases) -> list[str]:
    """A header's names in lower case with underscores, and with aliases replaced.

    Unnamed columns at the end are dropped, because the tail of an unquoted field could hide in them.
    """
    names = [re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|[\s-]+", "_", name.strip()).lower() for name in written]
    while names and not names[-1]:
        names.pop()
    for mapping in aliases:
        names = [mapping[name] if name in mapping and mapping[name] not in names else name for name in names]
    return names


def _find_header(
    path: Path, lines: list[str], required: Sequence[str], aliases: Aliases
) -> tuple[int, str, list[str]]:
    """The header's line, its delimiter and its cells. Titles may stand above it."""
    for index, line in enumerate(lines[:LINES_SEARCHED_FOR_HEADER]):
        for delimiter in DELIMITERS:
            [cells] = csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
            if set(required) <= set(standard_names(cells, aliases)):
                return index, delimiter, [cell.strip() for cell in cells]
    *others, last = (f"'{name}'" for name in required)
    raise UserError(
        f"{path}, line 1: found {lines[0][:60]!r} where a header should name the columns {', '.join(others)} "
        f"and {last}. Start the file with the line: {','.join(required)}"
    )


def _rows(path: Path, lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with the number of its first line."""
    another_row = re.compile(rf"(?s)\n.*{PHOTO_SUFFIX_PATTERN}[{delimiter}]")
    index = start
    while index < len(lines):
        cells = lines[index].split(delimiter)
        lines_used = 1
        if '"' in lines[index] and len(lines[index]) <= csv.field_size_limit():
            rest = (lines[i].rstrip(" ") + "\n" for i in range(index, len(lines)))
            reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                quoted = next(reader)
                if any(map(another_row.search, quoted)):
                    raise csv.Error("a quote swallows the rows below")
                cells = quoted
                lines_used = reader.line_num
            except csv.Error:
                if delimiter not in "\t|":  # files with these are often written with no quoting at all
                    raise UserError(
                        f"{path}, line {index + 1}: a quote is not closed, or text follows it. Put double "
                        'quotes around the whole field, and write a quote inside it twice ("").'
                    ) from None
        yield index + 1, cells
        index += lines_used
