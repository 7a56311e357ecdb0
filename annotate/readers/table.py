"""Caption tables, in any container: columns `image`, `caption` and, optionally, `split`."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from capsteer.annotate.corpus.caption_file import CaptionFile
from capsteer.annotate.corpus.records import Caption, photo_name, split_named
from capsteer.annotate.readers.base import Reader
from capsteer.annotate.readers.fields import id_field, list_field
from capsteer.common.errors import UserError
from capsteer.common.io.delimited import Aliases, parse_rows, standard_names
from capsteer.common.io.suffixes import PHOTO_SUFFIXES
from capsteer.common.io.text import filled_lines, parse_json

REQUIRED = ("image", "caption")
OPTIONAL = ("split",)
_FILES = ("image_name", "file_name", "filename", "image_file", "image_path", "filepath", "file_path")
_TEXTS = ("captions", "comment", "text", "sentence", "sentences", "description", "raw")
ALIASES: Aliases = (
    dict.fromkeys(_FILES[:3], "image") | dict.fromkeys(_TEXTS, "caption"),
    *({name: "image"} for name in (*_FILES[3:], "file", "path", "img", "photo", "picture", "image_id", "id")),
    *({name: "caption"} for name in ("caption_0", "caption0", "caption_1", "caption1")),
    dict.fromkeys(("subset", "set", "partition"), "split"),
)
_FURTHER_CAPTION = re.compile(r"caption_?\d+")
# One row of Kaggle's Flickr30k file lacks the bar between its number and its caption.
_KAGGLE_HEADER = "image_name| comment_number| comment"
_KAGGLE_FAULT = re.compile(r"(?m)^(\d+\.jpg\| \d) +(?=[^| ])")

Rows = Iterable[tuple[str, Mapping[str, Any]]]  # each row's place, and its cells by standard column name


class TableReader(Reader):
    """The `table` format. It recognises no file, because it gets those that no other reader recognises."""

    def read(self, file: CaptionFile) -> Iterator[Caption]:
        if file.container == "parquet":
            return parquet_captions(file.path)
        if file.container == "json":
            return json_captions(file.document, file.path)
        if file.container == "json lines":
            return json_lines_captions(file.text, file.path)
        return delimited_captions(file.text, file.path)


def delimited_captions(text: str, path: Path) -> Iterator[Caption]:
    """The captions of a CSV, TSV or similar table."""
    if text.startswith(_KAGGLE_HEADER):
        text = _KAGGLE_FAULT.sub(r"\1| ", text)
    return _captions(parse_rows(text, path, REQUIRED, OPTIONAL, ALIASES))


def json_lines_captions(text: str, path: Path) -> Iterator[Caption]:
    """The captions of a table with a JSON object on each line."""
    lines = filled_lines(text)
    return _captions(_standard_row(f"{path}, line {n}", parse_json(line, path, n)) for n, line in lines)


def json_captions(document: Any, path: Path) -> Iterator[Caption]:
    """The captions of a table that is one parsed JSON value."""
    entries = enumerate(_json_entries(document, path), 1)
    return _captions(_standard_row(f"{path}, entry {number}", entry) for number, entry in entries)


def parquet_captions(path: Path) -> Iterator[Caption]:
    """The captions of a Parquet table. Other columns, such as a photo's bytes, are not loaded."""
    try:
        with pq.ParquetFile(path) as file:
            schema = file.schema_arrow
            named = zip(schema, _column_names(tuple(schema.names), str(path)), strict=True)
            # Hugging Face stores a photo as its bytes and its path.
            columns = [
                f"{column.name}.path" if name == "image" and pa.types.is_struct(column.type) else column.name
                for column, name in named
                if name in (*REQUIRED, *OPTIONAL) or _FURTHER_CAPTION.fullmatch(name)
            ]
            rows = file.read(columns).to_pylist()
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UserError(f"{path} cannot be read as Parquet ({error}). Copy or write it again.") from None
    return _captions(_standard_row(f"{path}, row {number}", row) for number, row in enumerate(rows, 1))


def _json_entries(document: Any, path: Path) -> list[Any]:
    """Rows from a list, from captions by photo, from columns as pandas writes them, or from under one key."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        raise UserError(f'{path} holds no captions. Write a list: [{{"image": "a.jpg", "caption": "a dog"}}]')
    values = list(document.values())
    if set(REQUIRED) <= set(standard_names(list(document), ALIASES)):
        if all(isinstance(column, dict) for column in values):
            return [{name: column.get(key) for name, column in document.items()} for key in values[0]]
        if all(isinstance(column, list) for column in values):
            if len(set(map(len, values))) > 1:
                raise UserError(
                    f"{path}: its columns differ in length. Give each photo's name once a caption."
                )
            return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
        return [document]
    if {"columns", "data"} <= document.keys():
        rows = list_field(document, "data", str(path))
        if all(isinstance(row, list) for row in rows):
            names = [str(name) for name in list_field(document, "columns", str(path))]
            return [dict(zip(names, row, strict=False)) for row in rows]
    tables = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(tables) == 1 and not any(name.lower().endswith(PHOTO_SUFFIXES) for name in document):
        return tables[0]
    return [{"image": name, "caption": captions} for name, captions in document.items()]


def _standard_row(place: str, entry: object) -> tuple[str, dict[str, Any]]:
    """A JSON or Parquet entry as a row: its place, and its values by standard column name."""
    if not isinstance(entry, dict):
        raise UserError(f'{place} is not an object. Write {{"image": "a.jpg", "caption": "a dog"}}.')
    return place, dict(zip(_column_names(tuple(entry), place), entry.values(), strict=True))


@lru_cache(maxsize=64)  # most entries of a file have the same fields
def _standard_names(written: tuple[str, ...]) -> list[str]:
    return standard_names(list(map(str, written)), ALIASES)


def _column_names(written: tuple[str, ...], place: str) -> list[str]:
    """The standard names of an entry's fields, among which each required one must stand once."""
    names = _standard_names(written)
    for name in REQUIRED:
        if names.count(name) != 1:
            fault = "several fields that may be" if name in names else "no field"
            raise UserError(f"{place} has {fault} '{name}', among {', '.join(written)}. Give one that name.")
    return names


def _captions(rows: Rows) -> Iterator[Caption]:
    """The captions of rows. A row may hold several, in a list or in numbered columns."""
    for place, row in rows:
        image = row["image"]
        name = photo_name(
            id_field(image, "path", place) if isinstance(image, dict) else id_field(row, "image", place)
        )
        texts = list(row["caption"] or [""]) if isinstance(row["caption"], list) else [row["caption"]]
        texts += [text for column, text in row.items() if text and _FURTHER_CAPTION.fullmatch(column)]
        split = split_named(row.get("split"), place)
        for text in texts:
            is_missing = isinstance(text, float) and math.isnan(text)  # as pandas writes an empty cell
            yield Caption(name, name, "" if is_missing else text, place, split)
