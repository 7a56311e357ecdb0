"""What a table's cells hold, after spreadsheets and data frames have saved them."""

import ast
import json
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from capsteer.annotate.corpus.records import check_unicode, normalised
from capsteer.annotate.tables.fields import id_field
from capsteer.common.errors import UserError
from capsteer.common.io.delimited import standard_names
from capsteer.common.photos.names import photo_name

# What a spreadsheet or a data frame writes in place of a value.
PLACEHOLDERS = frozenset(
    (
        *("#NAME?", "#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!"),
        *("nan", "NaN", "<NA>", "None", "null", "NULL"),
    )
)
_ROUNDED = re.compile(r"\d[.,]\d+[Ee]\+\d+|\d[Ee]\+\d+")
_STRING = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
_PRINTED_LIST = re.compile(rf"\[\s*(?:{_STRING}\s*,?\s*)*+\]")  # NumPy prints one without commas
_STRINGS = re.compile(_STRING)


def name_in(cell: Any, place: str) -> str:
    """The name of a photo."""
    if isinstance(cell, dict):  # as Hugging Face stores a photo
        return photo_name(id_field(cell, "path", place))
    name = id_field({"image": "" if cell is None else cell}, "image", place)
    if _ROUNDED.fullmatch(name) or (isinstance(cell, float) and cell >= 1e15):
        raise UserError(
            f"{place}: a spreadsheet has rounded the id {cell}, so photos can no longer be told apart. "
            "Open the original again, with the column of ids as text."
        )
    return photo_name(name)


def items_in(cell: Any) -> list[Any]:
    """The items of a list, also of one that was printed into a cell, or else the cell alone."""
    if isinstance(cell, str):
        if cell.startswith("[") and _PRINTED_LIST.fullmatch(cell):
            return list(map(_unquoted, _STRINGS.findall(cell))) or [""]
        return [cell]
    items = cell if isinstance(cell, list) else [cell]
    return [None if isinstance(item, float) and math.isnan(item) else item for item in items] or [None]


def _unquoted(literal: str) -> str:
    """The text of a string as JSON or Python writes it."""
    try:
        return json.loads(literal, strict=False)
    except ValueError:
        with warnings.catch_warnings(action="ignore"):
            try:
                return ast.literal_eval(literal)
            except (ValueError, SyntaxError):
                return literal[1:-1]


def label_in(cell: Any, place: str) -> str:
    """A cell as the name of a level, the same in every container. A missing value is empty."""
    [value, *others] = items_in(cell)
    if others or isinstance(value, dict | list):
        raise UserError(f"{place}: {cell!r:.60} is no single label. Give one word or number.")
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        return str(value).lower() if isinstance(value, bool) else str(int(value))
    text = normalised(check_unicode("" if value is None else str(value), place))
    return "" if text in PLACEHOLDERS else text


def labels_in(entries: Sequence[Mapping[str, Any]], names: Sequence[str], place: str) -> tuple[str, ...]:
    """A caption's label in each named column, from the first of its entries that has the column."""
    cells: dict[str, Any] = {}
    for entry in reversed(entries):
        cells |= {column_key(key): value for key, value in entry.items()}
    return tuple(label_in(cells.get(column_key(name)), place) for name in names)


@cache
def column_key(name: str) -> str:
    """A column's name without what differs between its usual spellings."""
    return standard_names([name, "."], ())[0]
