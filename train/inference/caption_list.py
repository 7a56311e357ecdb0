"""A caption file as a person works through it: the least sure first, edited, accepted, and undone.

The file is all that is kept. A row's field `options` says whose text it is, so `caption` and `init` agree
with the page about that.
"""

import os
import re
import threading
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from capsteer.annotate.records import check_caption, normalised
from capsteer.annotate.text.tokenizers import capitalised
from capsteer.common.errors import UserError
from capsteer.common.files import real_path
from capsteer.train.inference.caption_rows import CaptionRow, CaptionRows
from capsteer.train.inference.request import PhotoCaption, is_doubted
from capsteer.train.inference.stamps import FORMAT, STAMP, Stamps, State, check_format

TO_CHECK: tuple[State, ...] = ("draft", "replaced")
CHECKED: tuple[State, ...] = ("edited", "accepted")
PERSONS: tuple[State, ...] = (*CHECKED, "replaced")  # no model overwrites these
FOREIGN = "Open a file of `capsteer caption -o`, or add the column options to this one."
ADDED_PHOTOS = "added-photos"  # the folder of the copies of photos, each below its digest
ADDED = re.compile(rf"(?:^|/){ADDED_PHOTOS}/[0-9a-f]{{16}}/(.+)")

Shown = Literal["all", "unchecked", "unsure", "checked"]


@dataclass(frozen=True)
class Step:
    """A change to the list, in a form that can be stored and taken back."""

    said: str
    # Each row's id, and its fields before and after. A row that was removed has none after.
    rows: list[tuple[str, dict[str, Any], dict[str, Any]]] = field(default_factory=list)


@dataclass(frozen=True)
class RowPage:
    """Some of the rows that meet a filter, by id, and what `after` must be for the pages around them."""

    total: int
    offset: int
    rows: dict[str, CaptionRow]
    previous: str | None
    next: str | None


class CaptionList:
    """The rows of a file by id, which is the photo's path after a number that tells its rows apart.

    Any thread may use it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = CaptionRows(path, check_format, FOREIGN)
        self._lock = threading.RLock()
        self._indexed: list[CaptionRow] = []
        self._by_id: dict[str, CaptionRow] = {}

    def rows(self) -> Mapping[str, CaptionRow]:
        """The rows that name a photo, as the file has them now."""
        with self._lock:
            self._file.refresh()
            if self._indexed is not self._file.rows:
                self._indexed, self._by_id = self._file.rows, {}
                for row in (row for row in self._indexed if row.image):
                    number, image = 1, printable(row.image)
                    while f"{number}:{image}" in self._by_id:
                        number += 1
                    self._by_id[f"{number}:{image}"] = row
            return self._by_id

    def __getitem__(self, row_id: str) -> CaptionRow:
        if row := self.rows().get(row_id):
            return row
        raise UserError(f"{self.path} has no row {row_id[:200]}, or no longer. Load the list again.")

    def photo(self, row: CaptionRow) -> Path:
        """A row's photo. Its path starts here, or else at the file's folder or the one above."""
        folder = real_path(self.path.parent)
        places = [Path(row.image), folder / row.image, folder.parent / row.image]
        return next(filter(os.path.isfile, places), places[0])

    def counts(self) -> dict[str, int]:
        """How many rows are in each state."""
        return dict.fromkeys(get_args(State), 0) | Counter(row.state for row in self.rows().values())

    def search(self, text: str = "", shown: Shown = "all", after: str = "", limit: int = 0) -> RowPage:
        """The rows that follow the place `after`, which stays valid whatever becomes of its own row."""
        part = normalised(text).casefold()
        found = sorted(
            (_place(row_id, row), row_id, row)
            for row_id, row in self.rows().items()
            if _is_shown(row, shown)
            and (not part or part in f"{row.text('caption')}\n{name_of(row)}".casefold())
        )
        places = ["", *(place for place, _, _ in found)]
        first = bisect_right(places, after) - 1
        end = min(len(found), first + (limit or len(found)))
        rows = {row_id: row for _, row_id, row in found[first:end]}
        previous = places[max(0, first - limit) if limit else 0] if first else None
        return RowPage(len(found), first, rows, previous, places[end] if end < len(found) else None)

    def add(self, image: str) -> str:
        """Give a photo an empty row, unless it has one. Returns the row's id."""
        with self._editing():
            if (row_id := f"1:{printable(image)}") not in self.rows():
                self._file.write({}, [self._file.row({"image": image, "caption": "", "options": ""})])
        return row_id

    def edit(self, row_id: str, seen: str, caption: str) -> Step:
        """Make a text the person's own: accepted if it is the one that they have `seen`, and else edited.

        It replaces whatever a model has written meanwhile, but nobody else's text. An empty one leaves the
        photo to the model again.
        """
        caption, seen = _tidy(caption), normalised(seen)
        with self._editing():
            row = self[row_id]
            now = normalised(row.text("caption"))
            if row.state in PERSONS and now not in (seen, caption):
                raise UserError(f"This caption has been changed elsewhere, to: {printable(now)}")
            if caption == now and row.state in (*CHECKED, "empty"):
                return Step("")
            state: State = "accepted" if caption == seen else "edited"
            fields: dict[str, Any] = {} if caption == now else {"match": None, "doubtful": []}
            fields |= {"caption": caption, "options": _mark(state) if caption else ""}
            did = state if caption else "emptied"
            return self._change(f"{did} the caption of {name_of(row)}", {row_id: fields})

    def replace(self, words: str, new: str, dry_run: bool = False) -> Step:
        """Replace whole words, in any case, in every caption. A draft is still to be checked then."""
        if not (words := _tidy(words)):
            raise UserError("There is nothing to find. Type a word or a phrase.")
        pattern, new = re.compile(rf"(?<!\w){re.escape(words)}(?!\w)", re.I), _tidy(new)

        def in_its_case(found: re.Match[str]) -> str:
            return capitalised(new) if found[0][0].isupper() and words[0].islower() else new

        with self._editing():
            changes = {}
            for row_id, row in self.rows().items():
                text, count = pattern.subn(in_its_case, row.text("caption"))
                if count and text != row.text("caption"):
                    state: State = "edited" if row.state in CHECKED else "replaced"
                    text = _tidy(text if new else re.sub(r" +([.,;:!?])", r"\1", text))
                    changes[row_id] = {"caption": text, "options": _mark(state)}
            said = f"replaced {words!r} by {new!r} in {_counted(len(changes), 'caption')}"
            return (
                Step(said, [(each, {}, {}) for each in changes]) if dry_run else self._change(said, changes)
            )

    def remove(self, row_id: str | None) -> Step:
        """Take one row out of the list, or with None all. No photo is deleted."""
        with self._editing():
            rows = self.rows() if row_id is None else {row_id: self[row_id]}
            self._file.write(dict.fromkeys(rows.values()))
        what = _counted(len(rows), "photo") if row_id is None else name_of(rows[row_id])
        return Step(f"removed {what}", [(each, row.fields, {}) for each, row in rows.items()])

    def undo(self, step: Step) -> None:
        """Take a step back, unless a person has changed one of its captions since."""
        with self._editing():
            rows = self.rows()
            replaced: dict[CaptionRow, CaptionRow | None] = {}
            added = []
            for row_id, before, after in step.rows:
                row = self[row_id] if after else rows.get(row_id)
                own = before.get("caption"), after.get("caption")
                if row and (row.state not in PERSONS or row.text("caption") in own):
                    replaced[row] = self._file.row(before, row)
                elif row and after:
                    raise UserError(f"The caption of {name_of(row)} has been changed since.")
                else:
                    added.append(self._file.row(before))
            self._file.write(replaced, added)

    def lacking(self, stamps: Stamps, again: bool) -> list[str]:
        """The rows without a caption, and with `again` the drafts of other options or of an earlier photo."""

        def is_outdated(row: CaptionRow) -> bool:
            stamp = row.text("options").strip()
            return not (stamps.is_own(stamp) and stamps.keeps(self.photo(row), row.text("caption"), stamp))

        rows = self.rows().items()
        return [
            each
            for each, row in rows
            if row.state == "empty" or (again and is_free(row) and is_outdated(row))
        ]

    def draft(self, row_id: str, result: PhotoCaption, stamps: Stamps) -> None:
        """Store a model's caption, unless the row is gone or has become a person's meanwhile."""
        with self._editing():
            if (row := self.rows().get(row_id)) and is_free(row):
                fields = stamps.record(self.photo(row), result) | {"image": row.image}
                self._file.write({row: self._file.row(fields, row)})

    @contextmanager
    def _editing(self) -> Iterator[None]:
        with self._lock, self._file.current():
            yield

    def _change(self, said: str, changes: Mapping[str, Mapping[str, Any]]) -> Step:
        rows = self.rows()
        new = {each: self._file.row(fields, rows[each]) for each, fields in changes.items()}
        if new:
            self._file.write({rows[each]: row for each, row in new.items()})
        return Step(said, [(each, _edited(rows[each]), _edited(row)) for each, row in new.items()])


def is_free(row: CaptionRow) -> bool:
    """Whether a model may write the row. A draft of format 1 may have been edited, and does not show it."""
    return row.state == "empty" or (row.state == "draft" and bool(STAMP.search(row.text("options"))))


def is_unsure(row: CaptionRow) -> bool:
    """Whether the row is still to be checked, and deserves a look."""
    return row.state in TO_CHECK and is_doubted(row.match, row.texts("doubtful"))


def name_of(row: CaptionRow) -> str:
    """What its owner calls a row's photo: its path, or for a copy the name under which it was added."""
    added = ADDED.search(row.image)
    return printable(added[1] if added else row.image)


def printable(text: str) -> str:
    """The text, with escapes for the stray bytes that a file's name may have."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _place(row_id: str, row: CaptionRow) -> str:
    """A text that sorts the rows: drafts by their match, photos without a caption, and the checked ones."""
    if row.state in TO_CHECK:
        return f"a{2 if row.match is None else row.match:.3f} {name_of(row)} {row_id}"
    return f"{'b' if row.state == 'empty' else 'c'} {name_of(row)} {row_id}"


def _is_shown(row: CaptionRow, shown: Shown) -> bool:
    if shown == "unsure":
        return is_unsure(row)
    return shown == "all" or (row.state in CHECKED) == (shown == "checked")


def _edited(row: CaptionRow) -> dict[str, Any]:
    """The fields that an edit may change."""
    texts = {name: row.text(name) for name in ("caption", "options")}
    return texts | {"match": row.match, "doubtful": row.texts("doubtful")}


def _mark(state: State) -> str:
    return f"{state} format={FORMAT}"


def _tidy(text: str) -> str:
    text = normalised(check_caption(text, "The caption"))
    if re.search(r"[\x00-\x1f]", text):
        raise UserError("The caption holds a control character. Delete it.")
    return text


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
