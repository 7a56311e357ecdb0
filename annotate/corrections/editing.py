"""The page's own CSV of corrections, which other tabs and servers may change too."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from capsteer.annotate.corpus.lists import LIST_NAMES_OPTION
from capsteer.annotate.corrections.table import (
    BOXES,
    DROP,
    FIELDS,
    NEW_CAPTION,
    NO_BOXES,
    NOT_READ,
    OCCURRENCE,
    PHRASE,
    RESET,
    VERSION,
    CaptionKey,
    Change,
    Correction,
    by_caption,
    correction_in,
    merged,
    phrase_name,
    read_corrections,
)
from capsteer.annotate.records import clean_caption
from capsteer.annotate.settings import CorpusSettings
from capsteer.annotate.tables.columns import choose_columns, is_header
from capsteer.annotate.tables.rows import Row, column_key
from capsteer.common.boxes import write_entity
from capsteer.common.delimited import DelimitedText, escaped
from capsteer.common.errors import UserError
from capsteer.common.files import FORMAT_VERSION, real_path, replace_content
from capsteer.common.locks import locked
from capsteer.common.photo_names import PhotoNames
from capsteer.common.text import decode

EMPTY = f"image,caption,{NEW_CAPTION},{DROP}\n".encode()
PLACE = "The correction"  # in messages about one that is in no file yet
Part = tuple[str, str]  # of a change: a column, and for boxes their phrase


class _Entry(NamedTuple):
    """A row of the CSV, as it is written and as it is read."""

    cells: list[str]
    line: str  # kept, because writing 10,000 rows anew is slow
    row: Correction


@dataclass(frozen=True)
class _State:
    """What the tables held when they were last read. A change makes a new one, and reads no row again."""

    contents: tuple[bytes, bytes]  # of the user's table and of the page's
    users: Mapping[CaptionKey, Sequence[Correction]]
    names: list[str]  # the page's columns
    entries: Mapping[CaptionKey, Sequence[_Entry]]
    changes: Mapping[CaptionKey, Change]


class CorrectionsTable:
    """The page's table at a path, which the first change creates, over the `users` table if there is one.

    A photo that the corpus lacks, as it does once all its captions are dropped, goes by the table's name.
    """

    def __init__(
        self, path: Path, settings: CorpusSettings, photos: PhotoNames, users: Path | None = None
    ) -> None:
        self.path = path
        self._users = users
        self._settings = settings
        self._photos = photos
        self._state = _State((b"", b""), {}, [], {}, {})

    def changes(self) -> Mapping[CaptionKey, Change]:
        """What the tables say now."""
        return self._current().changes

    def change(self, key: CaptionKey, before: Change, after: Change) -> None:
        """Write the parts in which `after` differs from `before`.

        If someone else has changed one of those parts since `before` was read, nothing is written. To undo
        a change, swap the two.
        """
        old, new = _cells(before), _cells(after)
        if new.get((NEW_CAPTION, "")) == key.written:
            del new[NEW_CAPTION, ""]
        parts = {part: new.get(part, "") for part in old | new if old.get(part) != new.get(part)}
        path = real_path(self.path)
        with locked(path):
            state = self._current()
            now = _cells(state.changes.get(key, Change()))
            if not all(_is_among(now, part, old.get(part, ""), text) for part, text in parts.items()):
                raise UserError("This caption has been corrected elsewhere since. Look at it, and try again.")
            if (wanted := {part: text for part, text in (now | parts).items() if text}) == now:
                return
            state = self._changed(state, key, wanted)
            replace_content(path, state.contents[1])
            self._state = state

    def _current(self) -> _State:
        state = self._state
        contents = (
            self._users.read_bytes() if self._users else b"",
            (self.path.exists() and self.path.read_bytes()) or EMPTY,
        )
        if contents != state.contents:
            users = state.users
            if self._users and contents[0] != state.contents[0]:
                rows = read_corrections(self._users, self._settings)
                users = by_caption(rows, self._photos, self._settings.list_names)
            names, read = self._parse(contents[1])
            ids = self._ids([entry.row.image for entry in read])
            entries: dict[CaptionKey, list[_Entry]] = {}
            for entry in read:
                row = entry.row
                key = CaptionKey(ids.get(row.image, row.image), row.caption, row.occurrence)
                entries.setdefault(key, []).append(entry)
            changes = {key: _total(users.get(key, ()), entries.get(key, ())) for key in {**users, **entries}}
            self._state = state = _State(contents, users, names, entries, changes)
        return state

    def _parse(self, content: bytes) -> tuple[list[str], list[_Entry]]:
        text = DelimitedText(decode(content, str(self.path)), self.path)
        header = text.find_header(partial(is_header, fields=FIELDS)) or text.first_line()
        names = tuple(header.cells)
        return header.cells, [
            _Entry(
                own := cells[: len(names)],
                _line(own),
                correction_in(Row(place, names, cells), True, by_page=True),
            )
            for place, cells in text.rows(header)
        ]

    def _ids(self, names: Sequence[str]) -> dict[str, str]:
        return self._photos.match(names, self.path, self._settings.list_names, LIST_NAMES_OPTION).ids

    def _changed(self, state: _State, key: CaptionKey, wanted: Mapping[Part, str]) -> _State:
        """The state in which the tables add up to `wanted` for one caption."""
        users = state.users.get(key, ())
        by_user = _cells(merged(users))
        if by_user.keys() <= wanted.keys():
            own = {part: text for part, text in wanted.items() if by_user.get(part) != text}
            if (DROP, "") in own:  # which takes the place of the user's text too
                own |= {part: text for part, text in wanted.items() if part[0] == NEW_CAPTION}
        else:
            own = {**wanted, (RESET, ""): "yes"}
        names, rows = self._rows(state, key, own)
        if "\0" in "".join(map("".join, rows)):
            raise UserError(f"{PLACE} holds a NUL character. Delete it.")
        _, read = self._parse("\n".join(map(_line, [names, *rows])).encode())
        total = _total(users, read)
        if _cells(total) != wanted or any(entry.row.caption != key.written for entry in read):
            raise UserError(f"{self.path} would not read back with that correction. Word it otherwise.")
        entries = {**state.entries, key: read}
        lines = (each.line + "," * (len(names) - len(each.cells)) for own in entries.values() for each in own)
        content = "\n".join([_line(names), *lines, ""]).encode("utf-8-sig")  # which spreadsheets recognise
        return _State(
            (state.contents[0], content), state.users, names, entries, {**state.changes, key: total}
        )

    def _rows(
        self, state: _State, key: CaptionKey, parts: Mapping[Part, str]
    ) -> tuple[list[str], list[list[str]]]:
        """The columns, and the rows that say these parts of a caption: one for each phrase. Notes stay."""
        said = [{PHRASE: phrase, BOXES: text} for (_, phrase), text in parts.items() if phrase] or [{}]
        said[0] = {column: text for (column, phrase), text in parts.items() if not phrase} | said[0]
        columns = choose_columns(tuple(state.names), FIELDS, str(self.path))
        keys = list(map(column_key, state.names))
        naming = {
            keys[int(columns.image)]: self._photo_name(state, key.image_id),
            keys[int(columns.captions[0])]: key.written,
            **({OCCURRENCE: str(key.occurrence)} if key.occurrence > 1 else {}),
            VERSION: str(FORMAT_VERSION),
        }
        added = [
            name for name in dict.fromkeys(n for each in [*said, naming] for n in each) if name not in keys
        ]
        rows = []
        for cells, entry in zip_longest(said, state.entries.get(key, ())):
            old = zip([*keys, *added], entry.cells if entry else (), strict=False)
            notes = {place: cell for place, (name, cell) in enumerate(old) if name in ("", *NOT_READ)}
            new = naming | (cells or {})
            row = [notes.get(place, escaped(new.get(name, ""))) for place, name in enumerate([*keys, *added])]
            if sum(map(bool, row)) > len(naming):
                rows.append(row)
        return [*state.names, *added], rows

    def _photo_name(self, state: _State, image_id: str) -> str:
        """What the table calls a photo, or else its file name, unless that would mean another photo."""
        used = {key.image_id: own[0].row.image for key, own in state.entries.items() if own}
        if image_id in used:  # a second name would be a rival
            return used[image_id]
        name = self._photos.files.get(image_id, image_id)
        name = name if self._photos.match([name], self.path, "exact").ids.get(name) == image_id else image_id
        ids = self._ids([*used.values(), name])
        if any(ids.get(written, written) != meant for meant, written in (*used.items(), (image_id, name))):
            raise UserError(f"{self.path} names photos loosely. Write their whole file names there.")
        return name


def _cells(change: Change) -> dict[Part, str]:
    """The text of each part of a change that says something."""
    cells = {
        (NEW_CAPTION, ""): clean_caption(change.new_caption, PLACE),
        (DROP, ""): "yes" if change.drop else "",
        **{(column_key(name), ""): level for name, level in change.labels.items()},
        **{(BOXES, phrase_name(name)): write_entity(b) or NO_BOXES for name, b in change.boxes.items()},
    }
    return {part: text for part, text in cells.items() if text}


def _total(users: Sequence[Correction], entries: Sequence[_Entry]) -> Change:
    return merged([*users, *(entry.row for entry in entries)])


def _line(cells: Sequence[str]) -> str:
    csv.writer(stream := io.StringIO()).writerow(cells)
    return stream.getvalue().removesuffix("\r\n")


def _is_among(cells: Mapping[Part, str], part: Part, *texts: str) -> bool:
    """Whether a part has one of the texts. Case matters only in a caption."""
    fold = str if part[0] == NEW_CAPTION else str.casefold
    return fold(cells.get(part, "")) in map(fold, texts)
