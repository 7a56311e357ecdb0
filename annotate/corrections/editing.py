"""Changing a user's corrections table on their behalf, while they or another program may change it too."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from capsteer.annotate.corpus.caption_file import CaptionFile, corpus_encoding
from capsteer.annotate.corpus.lists import SETTING
from capsteer.annotate.corpus.records import clean_caption
from capsteer.annotate.corrections.files import Cells, TableFile
from capsteer.annotate.corrections.table import (
    BOXES,
    DROP,
    FIELDS,
    NEW_CAPTION,
    NO_BOXES,
    PHRASE,
    CaptionKey,
    Correction,
    correction_in,
    merged,
    phrase_name,
    read_corrections,
)
from capsteer.annotate.settings import CorpusSettings
from capsteer.annotate.tables.cells import column_key
from capsteer.annotate.tables.columns import choose_columns
from capsteer.annotate.tables.rows import Row
from capsteer.common.errors import UserError
from capsteer.common.io.files import atomic_path, real_path
from capsteer.common.io.locks import locked
from capsteer.common.photos.box_text import Box, write_entity
from capsteer.common.photos.names import PhotoNames

PLACE = "The correction"  # in messages about one that is in no file yet
Part = tuple[str, str]  # of a change: a column, and for boxes their phrase


@dataclass(frozen=True)
class Change:
    """All that the table says about one caption. Without arguments it is a caption that is left alone."""

    new_caption: str = ""
    drop: bool = False
    labels: dict[str, str] = field(default_factory=dict)  # each level by its column
    boxes: dict[str, list[Box]] = field(default_factory=dict)  # by phrase; an empty list takes them away

    @classmethod
    def of(cls, row: Correction) -> "Change":
        return cls(row.new_caption, row.drop, dict(row.labels), {n: list(b) for n, b in row.boxes.items()})

    def cells(self) -> dict[Part, str]:
        """The text of each part that says something."""
        cells = {
            (NEW_CAPTION, ""): clean_caption(self.new_caption, PLACE),
            (DROP, ""): "yes" if self.drop else "",
            **{(column_key(name), ""): level for name, level in self.labels.items()},
            **{(BOXES, phrase_name(name)): write_entity(b) or NO_BOXES for name, b in self.boxes.items()},
        }
        return {part: text for part, text in cells.items() if text}


class CorrectionsTable:
    """The table at a path, which is created by the first change. Captions go by image id and written text.

    A photo that the corpus lacks, as it does once all its captions are dropped, goes by the table's name.
    """

    def __init__(self, path: Path, settings: CorpusSettings, photos: PhotoNames) -> None:
        self.path = path
        self._encoding = corpus_encoding(settings.encoding)
        self._rule = settings.list_names
        self._photos = photos
        self._last: tuple[bytes | None, dict[CaptionKey, Change]] = None, {}

    def changes(self) -> Mapping[CaptionKey, Change]:
        """What the file says now. It is the same object for as long as the file is the same."""
        content = self.path.read_bytes() if self.path.exists() else None
        if content != self._last[0]:
            self._last = content, {} if content is None else self._read(self.path)
        return self._last[1]

    def change(self, key: CaptionKey, before: Change, after: Change) -> None:
        """Write the parts in which `after` differs from `before`, and leave the rest of the file as it is.

        If someone else has changed one of those parts since `before` was read, nothing is written. To undo
        a change, swap the two.
        """
        old, new = before.cells(), after.cells()
        if new.get((NEW_CAPTION, "")) == key[1]:
            del new[NEW_CAPTION, ""]
        parts = {part: new.get(part, "") for part in old | new if old.get(part) != new.get(part)}
        path = real_path(self.path)
        with locked(path), TemporaryDirectory() as scratch:
            expected = {each: change.cells() for each, change in self.changes().items()}
            now = expected.pop(key, {})
            if not all(_is_among(now, part, old.get(part, ""), text) for part, text in parts.items()):
                raise UserError("This caption has been corrected elsewhere since. Look at it, and try again.")
            if wanted := {part: text for part, text in (now | parts).items() if text}:
                expected[key] = wanted
            if wanted == now:
                return
            table = TableFile(CaptionFile(self.path, self._encoding, fields=FIELDS))
            self._edit(table, key, parts)
            table.save(draft := Path(scratch, self.path.name))
            if {each: change.cells() for each, change in self._read(draft).items()} != expected:
                raise UserError(f"{self.path} would not read back with that correction. Word it otherwise.")
            with atomic_path(path) as temporary:
                shutil.copyfile(draft, temporary)
                if table.exists:
                    shutil.copymode(path, temporary)

    def _read(self, path: Path) -> dict[CaptionKey, Change]:
        rows = read_corrections(path, self._encoding)
        grouped: dict[CaptionKey, list[Correction]] = {}
        for key, row in zip(self._keys(rows), rows, strict=True):
            grouped.setdefault(key, []).append(row)
        return {key: Change.of(merged(of_caption)) for key, of_caption in grouped.items()}

    def _keys(self, rows: list[Correction]) -> list[CaptionKey]:
        ids = self._photos.match((row.image for row in rows), self.path, self._rule, SETTING).ids
        return [(ids.get(row.image, row.image), row.caption) for row in rows]

    def _edit(self, table: TableFile, key: CaptionKey, parts: Mapping[Part, str]) -> None:
        """Put the parts into the caption's own rows, and add a row where those have no room."""
        read = [correction_in(Row.of(str(self.path), row), table.is_delimited) for row in table.rows]
        keys = self._keys(read)
        places = [place for place, each in enumerate(keys) if each == key]
        rows = [table.rows[place] for place in places]
        columns = choose_columns(tuple(table.names), FIELDS, str(self.path))
        image, caption = (table.names[int(each)] for each in (columns.image, columns.captions[0]))
        # The caption's rows may call its photo by a short name, beside which a second would be a rival.
        names = [row.image for row, each in zip(read, keys, strict=True) if each[0] == key[0]]
        photo = names[0] if names else self._file_name(key[0])

        def put(row: Cells, column: str, text: str) -> None:
            name = next((name for name in [*row, *table.names] if column_key(name) == column), column)
            if text or name in row:
                row[name] = table.cell(text)

        for place, row in zip(places, rows, strict=True):
            for column, phrase in parts:
                if column != BOXES or phrase in read[place].boxes:
                    put(row, column, "")
                    if phrase:
                        put(row, PHRASE, "")
        for (column, phrase), text in parts.items():
            if not text:
                continue
            free = [row for row in rows if not (phrase and _says(row, BOXES))]
            if not free:
                free = [{image: table.cell(photo), caption: table.cell(key[1])}]
                rows += free
                table.rows += free
            if phrase:
                put(free[0], PHRASE, phrase)
            put(free[0], column, text)
        for row in rows:
            if sum(value not in ("", None) for value in row.values()) <= 2:  # it only names the caption
                row.clear()

    def _file_name(self, image_id: str) -> str:
        """The photo's file name, which people know it by, unless that would mean another photo."""
        name = self._photos.files.get(image_id, image_id)
        return name if self._photos.match([name], self.path, "exact").ids.get(name) == image_id else image_id


def _is_among(cells: Mapping[Part, str], part: Part, *texts: str) -> bool:
    """Whether a part has one of the texts. Case matters only in a caption."""
    fold = str if part[0] == NEW_CAPTION else str.casefold
    return fold(cells.get(part, "")) in map(fold, texts)


def _says(row: Cells, column: str) -> bool:
    return any(value for name, value in row.items() if column_key(name) == column)
