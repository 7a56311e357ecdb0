"""Flickr token files: `photo.jpg#0<TAB>caption`."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from capsteer.annotate.corpus.caption_file import CaptionFile
from capsteer.annotate.corpus.records import Caption, check_caption, photo_name
from capsteer.annotate.readers.base import Reader
from capsteer.common.errors import UserError
from capsteer.common.io.text import filled_lines

_LINE = re.compile(r"([^\t]+?)#\d+(?:\s+([^\t]*))?")


class FlickrReader(Reader):
    """The `flickr` format."""

    def recognises(self, file: CaptionFile) -> bool:
        return file.container != "parquet" and is_token_file(file.text)

    def read(self, file: CaptionFile) -> Iterator[Caption]:
        return flickr_captions(file.text, file.path)


def flickr_captions(text: str, path: Path) -> Iterator[Caption]:
    """The captions of a token file, one for each line. The numbers after `#` are not read."""
    for number, written in filled_lines(text):
        line = written.strip()
        place = f"{path}, line {number}"
        if line.startswith('"'):  # saved by a spreadsheet
            line = "\t".join(next(csv.reader([check_caption(line, place)], delimiter="\t")))
        match = _LINE.fullmatch(line)
        if not match:
            raise UserError(
                f"{place}: expected 'photo.jpg#0', one tab and a caption, but found {line[:60]!r}. "
                "Correct the line, or use the custom recipe for a CSV file."
            )
        name = photo_name(match[1])
        yield Caption(name, name, match[2] or "", place)


def is_token_file(text: str) -> bool:
    """Whether the text starts like a token file."""
    return bool(re.match(r'\s*[^\t\n,;|{[]+#\d+"?\s', text[:1_000]))
