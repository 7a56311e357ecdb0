"""The table of `caption --requests`, which gives each photo words of its own."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from capsteer.common.console import say
from capsteer.common.delimited import DelimitedText, standard_names, unescaped
from capsteer.common.errors import UserError, some_of
from capsteer.common.photo_names import PhotoNames, photo_name
from capsteer.common.text import read_text
from capsteer.train.inference.request import WORD_PARTS, CaptionRequest, parse_calls, parse_words

COLUMNS = (*WORD_PARTS, "region", "tense", "words", "max_chars")
ALIASES = [dict.fromkeys(("photo", "file", "file_name", "filename", "path", "image_id"), "image")]
EMPTY = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")  # as programs write a missing value
BETWEEN_PHRASES = re.compile(r"[;|\n]")


def read_requests(path: Path, photos: Sequence[Path], shared: CaptionRequest) -> dict[Path, CaptionRequest]:
    """The request of each photo that has a row: the shared one, with what its rows add or replace."""
    rows = list(_rows(path))
    by_name = {photo_name(str(photo)): photo for photo in photos}
    match = PhotoNames({name: name for name in by_name}).match((row["image"] for _, row in rows), path)
    requests: dict[Path, CaptionRequest] = {}
    others: dict[str, str] = {}  # the first place of each name that is none of the photos'
    firsts: dict[tuple[Path, str], str] = {}  # each photo's cells of the columns that hold one value
    for place, row in rows:
        if row["image"] not in match.ids:
            others.setdefault(row["image"], place)
            continue
        photo = by_name[match.ids[row["image"]]]
        for column in {"prefix", "tense", "words", "max_chars"} & row.keys():
            if firsts.setdefault((photo, column), row[column]) != row[column]:
                raise UserError(f"{place}: {row['image']} has another {column} in an earlier row. Give one.")
        requests[photo] = _with_row(requests.get(photo, shared), row, place)

    # A row of a photo that is not being captioned is no fault, but a misspelt name would lose its words.
    folders = {Path(), path.parent, *(photo.parent for photo in photos)}
    for name, place in others.items() if len(requests) < len(set(photos)) else ():
        if not any(os.path.lexists(folder / photo_name(name)) for folder in folders):
            raise UserError(f"{place}: there is no photo {name[:200]}. Correct its name, or delete the row.")
    if not requests:
        raise UserError(f"{path} has a row for none of these photos. Check its column 'image'.")
    return requests


def _rows(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, and its filled cells by column."""
    table = DelimitedText(read_text(path), path)
    header = table.find_header(_is_header)
    if not header:
        raise UserError(
            f"{path}, line 1: found {table.lines[0][:60]!r} where a header should name the columns. Name "
            f"them image, and any of {', '.join(COLUMNS)}."
        )
    columns = standard_names(header.cells, ALIASES)
    place = f"{path}, line {header.index + 1}"
    unread = [name for name in columns if name not in ("image", *COLUMNS)]
    for name in columns:
        if name in unread and (meant := get_close_matches(name, COLUMNS, n=1, cutoff=0.8)):
            raise UserError(
                f"{place}: no column is called '{name}'. Call it '{meant[0]}', or something else."
            )
        if name not in unread and columns.count(name) > 1:
            raise UserError(f"{place}: two columns are '{name}'. Keep one, with ; between its phrases.")
    if any(unread):
        say(f"note: {path}: these columns are not read: {some_of(filter(None, unread))}.")
    for place, cells in table.rows(header):
        row = {name: unescaped(cell) for name, cell in zip(columns, cells, strict=False) if cell not in EMPTY}
        if "image" not in row:
            raise UserError(f"{place}: the row names no photo. Fill in its image, or delete it.")
        yield place, row


def _is_header(cells: Sequence[str]) -> bool:
    names = standard_names(cells, ALIASES)
    return "image" in names and not set(COLUMNS).isdisjoint(names)


def _with_row(request: CaptionRequest, row: Mapping[str, str], place: str) -> CaptionRequest:
    """The request with a row's cells. Whoever names a thing for one photo knows that it is there."""

    def phrases(column: str) -> list[str]:
        return [each.strip() for each in BETWEEN_PHRASES.split(row.get(column, "")) if each.strip()]

    limit = row.get("max_chars")
    if limit and not re.fullmatch(r"[1-9][0-9]{0,5}(\.0)?", limit):
        raise UserError(
            f"{place}: max_chars {limit[:60]} is no number of characters. Write one, such as 125."
        )
    calls = parse_calls(phrases("call"), f"{place}: call")
    words = row.get("words", "").removesuffix(".0")
    return replace(
        request,
        include=[*request.include, *phrases("include"), *calls],
        avoid=[*request.avoid, *phrases("avoid")],
        prefix=row.get("prefix", request.prefix),
        call={**request.call, **calls},
        regions=[*request.regions, *phrases("region")],
        levels={**request.levels, **({"tense": row["tense"].lower()} if "tense" in row else {})},
        words=parse_words(words, "words", f"{place}: ") if words else request.words,
        max_chars=int(float(limit)) if limit else request.max_chars,
    )
