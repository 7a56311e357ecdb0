"""A caption file as the readers see it: its text, and what kind of container it is."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from capsteer.common.io.text import DEFAULT_ENCODING, Encoding, parse_json, read_text

Container = Literal["parquet", "delimited", "json", "json lines"]


def corpus_encoding(name: str) -> Encoding:
    """The encoding of a corpus's own files, given `corpus.encoding`. Messages about them advise that."""
    return Encoding(name, "corpus.encoding (for `capsteer init`: --encoding)")


@dataclass(frozen=True)
class CaptionFile:
    """A file, folder or archive of captions. It is decoded and parsed once, however many readers look."""

    path: Path
    encoding: Encoding = DEFAULT_ENCODING
    # The file names that the split lists give to photos which the captions know by their Flickr30k id.
    photo_names: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def text(self) -> str:
        """The whole file as text."""
        return read_text(self.path, self.encoding)

    @cached_property
    def document(self) -> Any:
        """The whole file as one JSON value."""
        return parse_json(self.text, self.path)

    @cached_property
    def container(self) -> Container:
        """How the entries are stored, judged by the suffix and the start of the text."""
        suffix = self.path.suffix.lower()
        if suffix == ".parquet":
            return "parquet"
        if suffix in (".csv", ".tsv"):
            return "delimited"
        if suffix in (".json", ".jsonl") or self.text.lstrip().startswith(("{", "[")):
            return "json lines" if _is_json_lines(self.text, suffix) else "json"
        return "delimited"


def _is_json_lines(text: str, suffix: str) -> bool:
    """Whether JSON text has an object on each line. People save such files as .json, and lists as .jsonl."""
    first, _, rest = text.strip().partition("\n")
    if suffix == ".jsonl":
        return not first.startswith("[")
    if not rest:
        return False
    try:
        return isinstance(json.loads(first), dict)
    except (ValueError, RecursionError):
        return False
