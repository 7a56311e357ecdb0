"""Reading the stamps that `caption` stores with its captions, by which they are told from a person's.

A stamp reads `model=1a2b3c4d tense=ing beam=2 photo=… text=… format=2`. Its two digests tell a photo that was
replaced from a caption that a person has changed. Format 1 has the options alone.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from unicodedata import normalize

from capsteer.common.files import append, value_digest

DIGITS = 12  # of a digest
BY_A_MODEL = re.compile(r"model=[0-9a-f]{8}\b")
STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
STAMPS = ".capsteer-captions.jsonl"  # in a folder of text files beside photos
# Before --overwrite replaces any text file, it stamps them all with one of these in place of the photo's
# digest, by who wrote the text. So a later command can tell that it was stopped.
MODEL_TEXT, HUMAN_TEXT = "outdated", "unknown"


def text_digest(caption: str) -> str:
    """The digest that a stamp has of its caption."""
    # A spreadsheet may drop the apostrophe that keeps a cell from being a formula.
    return value_digest(caption.strip().lstrip("'"))[:DIGITS]


def is_unedited(caption: str, stamp: str) -> bool:
    """Whether this is the text that the stamp was written for."""
    return f" text={text_digest(caption)} " in stamp


def is_generated(caption: str, stamp: str) -> bool:
    """Whether a caption is as a model wrote it, but for what an editor does to spaces, quotes and accents."""
    spellings = caption, normalize("NFC", " ".join(caption.translate(STRAIGHT_QUOTES).split()))
    return any(is_unedited(each, stamp) for each in spellings) and f" photo={HUMAN_TEXT} " not in stamp


def log_line(name: str, stamp: str) -> str:
    """The line of a folder's log that gives the photo of that name its stamp."""
    return json.dumps({"image": name, "options": stamp})


class StampLog:
    """The stamps of a folder's text files. Lines are only ever added, perhaps by several commands."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / STAMPS
        self._stamps: dict[str, list[str]] = {}  # by the photo's name, the latest first
        self._bytes_read = 0

    def stamp(self, photo: Path, text: str) -> str:
        """The photo's latest stamp for this text, or else its latest, if it has any."""
        with suppress(OSError), self.path.open("rb") as file:
            file.seek(self._bytes_read)
            for line in file:
                self._bytes_read += len(line) if line.endswith(b"\n") else 0
                with suppress(ValueError, KeyError, TypeError):  # without its stamp, a text is kept
                    row = json.loads(line)
                    self._stamps.setdefault(row["image"], []).insert(0, str(row["options"]))
        stamps = self._stamps.get(photo.name, [""])
        return next((stamp for stamp in stamps if is_unedited(text, stamp)), stamps[0])

    def add(self, stamps: Mapping[Path, str]) -> None:
        lines = (log_line(photo.name, stamp) + "\n" for photo, stamp in stamps.items())
        append(self.path, "".join(lines).encode())
