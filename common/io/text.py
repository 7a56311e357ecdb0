"""Reading text and JSON as people's editors and spreadsheets save them."""

import codecs
import gzip
import json
import re
import unicodedata
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from capsteer.common.console import say
from capsteer.common.errors import UserError

MAX_UNPACKED_BYTES = 2**31
# Text in these encodings is often valid UTF-8 by chance, so naming one of them rules UTF-8 out.
_MISTAKEN_FOR_UTF8 = ("utf_16_", "utf_32_", "utf_7", "iso2022", "hz")


@dataclass(frozen=True)
class Encoding:
    """The encoding that the user has named for files that are not Unicode, and where they can name it."""

    name: str = ""  # when empty, such files are read as Windows-1252, with a warning
    setting: str = ""  # for messages; empty when no setting governs the file

    @property
    def remedy(self) -> str:
        """What to do about a file that cannot be read, as a sentence."""
        save = "Save the file as UTF-8 (in a spreadsheet: CSV UTF-8)"
        return f"{save}, or name its encoding with {self.setting}." if self.setting else f"{save}."


DEFAULT_ENCODING = Encoding()


@cache
def codec_name(written: str) -> str:
    """The standard name of a text encoding, such as cp1251 for Windows-1251. Other names are an error."""
    from charset_normalizer.constant import IANA_SUPPORTED
    from charset_normalizer.utils import iana_name

    try:
        name = iana_name(codecs.lookup(written).name.removesuffix("-sig"), strict=False)
    except (LookupError, ValueError):
        name = ""
    if name not in IANA_SUPPORTED:
        raise UserError(
            f"{written!r} is not a text encoding that capsteer knows. "
            "Give a name such as cp1251, iso-8859-2, gbk or shift_jis."
        )
    return name


def read_text(path: Path, encoding: Encoding = DEFAULT_ENCODING) -> str:
    """A file's text, as `decode` gives it. A file whose name ends in .gz is unpacked."""
    try:
        raw = _unpacked(path) if path.suffix.lower() == ".gz" else path.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise UserError(f"{path} is cut off, or is not a gzip file. Copy it again.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return decode(raw, str(path), encoding)


def _unpacked(path: Path) -> bytes:
    with gzip.open(path) as stream:
        raw = stream.read(MAX_UNPACKED_BYTES + 1)
    if len(raw) > MAX_UNPACKED_BYTES:
        raise UserError(f"{path} unpacks to over 2 GB, the limit for one file. Divide it into parts.")
    return raw


def plain_suffix(path: Path) -> str:
    """The suffix that tells a file's format, in lower case: .csv for both a.CSV and a.csv.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def decode(raw: bytes, name: str, encoding: Encoding = DEFAULT_ENCODING) -> str:
    """The text of the file `name`, with "\\n" line ends, composed accents, and no byte-order mark.

    UTF-8 is read as such, and so are UTF-16 and UTF-32 with a byte-order mark. Any other file is read in the
    named encoding, or else as Windows-1252 with a warning.
    """
    from charset_normalizer import from_bytes

    other = codec_name(encoding.name or "cp1252")
    allowed = [other] if other.startswith(_MISTAKEN_FOR_UTF8) else ["utf_8", other]
    # With no sample to rate, the library takes the first encoding that decodes the whole file, Unicode first.
    # Its ratings would refuse short files that are perfectly valid, such as one line of French.
    match = from_bytes(
        raw, steps=1, chunk_size=0, cp_isolation=[*allowed, "utf_16", "utf_32"], preemptive_behaviour=False
    ).best()

    if b"\0" in raw and (match is None or "\0" in str(match)):
        raise UserError(f"{name} is not plain text. {encoding.remedy}")
    if match is None:
        raise _not_valid(raw, name, encoding)
    text = _tidy(str(match))
    if match.encoding == "cp1252" and not encoding.name:
        _announce_guess(raw, text, name, encoding)
    return text


def _tidy(text: str) -> str:
    """The text with one kind of line end and of accent, and without marks that old editors leave."""
    if "\r" in text:
        text = re.sub(r"(?<!\r)\r++\n", "\n", text).replace("\r", "\n")  # each run is scanned once
    return unicodedata.normalize("NFC", text.replace("\ufeff", "").rstrip("\x1a"))


def _announce_guess(raw: bytes, text: str, name: str, encoding: Encoding) -> None:
    """Warn that a file was read as Windows-1252, and quote it, so that a wrong guess is plain to see.

    A file that also holds UTF-8 letters is damaged UTF-8. It is refused, because they would be garbled.
    """
    if not raw.decode("utf-8", errors="ignore").isascii():
        raise _not_valid(raw, name, encoding)
    number = _first_invalid_line(raw, "utf-8")
    line = text.split("\n")[number - 1]
    first_foreign = next((index for index, character in enumerate(line) if not character.isascii()), 0)
    excerpt = line[max(0, first_foreign - 20) : first_foreign + 40]
    say(
        f"warning: {name}, line {number}: not UTF-8, so the file is read as Windows-1252. "
        f"Is {excerpt!r} garbled? {encoding.remedy}"
    )


def _not_valid(raw: bytes, name: str, encoding: Encoding) -> UserError:
    """The error for a file that is not in the encoding expected of it."""
    expected = encoding.name or "utf-8"
    line = _first_invalid_line(raw, expected)
    return UserError(f"{name}, line {line}: not valid {expected}. {encoding.remedy}")


def _first_invalid_line(raw: bytes, codec: str) -> int:
    """The number of the first line that the codec cannot decode, or 1 if no single line is at fault."""
    try:
        raw.decode(codec)
    except UnicodeDecodeError as error:
        return _tidy(error.object[: error.start].decode(codec, errors="replace")).count("\n") + 1
    return 1


def filled_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers from 1."""
    return ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def numbered_lines(path: Path, encoding: Encoding = DEFAULT_ENCODING) -> Iterator[tuple[int, str]]:
    """A file's lines that are not blank, stripped of spaces, with their numbers from 1."""
    return ((number, line.strip()) for number, line in filled_lines(read_text(path, encoding)))


def read_json(path: Path) -> Any:
    """The value in a JSON file that a user gave."""
    return parse_json(read_text(path), path)


class _RepeatedKeyError(Exception):
    """One JSON object gives a key two values."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        for key, value in pairs:
            if result[key] != value:
                raise _RepeatedKeyError(key)
    return result


# A raw tab or line break in a string is not ambiguous.
_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_object)


def parse_json(text: str, path: Path, first_line: int = 1) -> Any:
    """The value of JSON text. It starts at `first_line` of `path`, which an error message names."""
    try:
        return _DECODER.decode(text)
    except _RepeatedKeyError as error:
        place = f"{path}, line {first_line}" if "\n" not in text.strip() else path
        raise UserError(
            f"{place}: the key {error.args[0][:60]!r} stands twice in one object, and one of its values "
            "would be lost. Give it once, with a list of its values."
        ) from None
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {first_line + error.lineno - 1}, column {error.colno}: not valid JSON "
            f"({error.msg}). Correct it there, or copy the file again if it was cut short."
        ) from None
    except (RecursionError, ValueError):
        raise UserError(f"{path} nests too deeply or holds an endless number. Check the file.") from None
