"""Reading text and JSON as people's editors and spreadsheets save them."""

import codecs
import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from capsteer.common.console import say
from capsteer.common.errors import UserError

_MARKED_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UTF8_LETTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")


def read_text(path: Path) -> str:
    try:
        return decode(path.read_bytes(), str(path))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def decode(raw: bytes, name: str) -> str:
    """Text with "\\n" line ends, composed accents, and no byte-order mark."""
    encoding = next((encoding for mark, encoding in _MARKED_ENCODINGS if raw.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in raw:
        raise UserError(f"{name} is not plain text. Save it as UTF-8 text (in a spreadsheet: CSV UTF-8).")
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        if encoding != "utf-8" or _UTF8_LETTER.search(raw):
            raise UserError(f"{name}, line {line}: not valid {encoding}. Save the file as UTF-8.") from None
        say(f"warning: {name}, line {line}: not UTF-8, so the file is read as Windows-1252.")
        text = raw.decode("cp1252", errors="replace")
    text = re.sub(r"\r+\n|\r", "\n", text) if "\r" in text else text
    return unicodedata.normalize("NFC", text.replace("\ufeff", "").rstrip("\x1a"))


def filled_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    return ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Those of a file, stripped."""
    return ((number, line.strip()) for number, line in filled_lines(read_text(path)))


def read_json(path: Path) -> Any:
    return parse_json(read_text(path), path)


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text, strict=False)  # a raw tab or line break in a string is not ambiguous
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {first_line + error.lineno - 1}, column {error.colno}: not valid JSON "
            f"({error.msg}). Correct it there, or copy the file again if it was cut short."
        ) from None
    except (RecursionError, ValueError):
        raise UserError(f"{path} nests too deeply or holds an endless number. Check the file.") from None
