"""The tables of corrections: the user's and the page's, which wins where the two differ.

A row names a caption by its photo and its text, which outlast its number.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from capsteer.annotate.corpus.lists import LIST_NAMES_OPTION
from capsteer.annotate.corpus.sources import OWN_CORRECTIONS, corrections_file
from capsteer.annotate.records import clean_caption
from capsteer.annotate.settings import CorpusSettings, Fields
from capsteer.annotate.tables.caption_file import CaptionFile, corpus_encoding
from capsteer.annotate.tables.columns import MissingColumnError, cell, choose_columns
from capsteer.annotate.tables.containers import table_rows
from capsteer.annotate.tables.rows import PLACEHOLDERS, Row, column_key, label_in, name_in
from capsteer.common.boxes import Box, parse_entity
from capsteer.common.delimited import unescaped
from capsteer.common.errors import UserError
from capsteer.common.files import check_version, named_file
from capsteer.common.photo_names import NameRule, PhotoNames
from capsteer.common.text import DEFAULT_ENCODING, read_text

NEW_CAPTION, DROP, PHRASE, BOXES = "new_caption", "drop", "phrase", "boxes"
OCCURRENCE, RESET, VERSION = "occurrence", "reset", "format_version"
NO_BOXES = "none"
NOT_READ = ("note", "notes", "comment", "remarks", "reason", "caption_id", "image_id")  # they are for people
YES, NO = ("yes", "y", "true", "1", "x", "drop"), ("", "no", "n", "false", "0", "keep")
FIELDS = Fields(reads_splits=False)


class CaptionKey(NamedTuple):
    """What names one caption."""

    image_id: str
    written: str  # as the caption file has it
    occurrence: int = 1  # among the photo's captions of that text


@dataclass(frozen=True)
class Change:
    """What is to change about one caption. Without arguments, nothing does."""

    new_caption: str = ""
    drop: bool = False
    labels: dict[str, str] = field(default_factory=dict)  # each level by its column
    boxes: dict[str, list[Box]] = field(default_factory=dict)  # by phrase; an empty list takes them away

    @property
    def edits(self) -> bool:
        """Whether it rewords or drops the caption itself."""
        return self.drop or bool(self.new_caption)

    def __or__(self, later: "Change") -> "Change":
        """Both changes. Where they differ, the later one wins."""
        labels, boxes = self.labels | later.labels, self.boxes | later.boxes
        return replace(later if later.edits else self, labels=labels, boxes=boxes)

    def difference(self, later: "Change") -> str:
        """What a person has done to make `later` of this change, in words. It is empty if they are equal."""
        if later == self or later == Change():
            return "" if later == self else "restored" if self.drop else "removed the corrections of"
        if later.drop != self.drop:
            return "dropped" if later.drop else "restored"
        signals = (
            name for name in self.labels | later.labels if self.labels.get(name) != later.labels.get(name)
        )
        parts = ["text"] * (later.new_caption != self.new_caption) + ["boxes"] * (later.boxes != self.boxes)
        return f"changed the {' and '.join([*parts, *signals])} of"

    def conflict(self, other: "Change") -> str:
        """The first part in which two changes contradict each other: a signal, boxes or text, or nothing."""
        for name, level in other.labels.items():
            if self.labels.get(name, level).casefold() != level.casefold():
                return name
        if any(self.boxes.get(name, own) != own for name, own in other.boxes.items()):
            return "boxes"
        is_other_text = (self.drop, self.new_caption) != (other.drop, other.new_caption)
        return "text" if self.edits and other.edits and is_other_text else ""


@dataclass(frozen=True)
class Correction:
    """One row of a table: the caption that it names, and its change, which has at most one phrase's boxes."""

    place: str
    image: str
    caption: str  # as the caption file has it
    occurrence: int
    change: Change
    reset: bool  # whether the user's table no longer counts for this caption
    by_page: bool

    @property
    def target(self) -> tuple[str, ...]:
        """The cells that name its caption."""
        return self.image, self.caption, *([str(self.occurrence)] if self.occurrence > 1 else [])

    def keyed(self, *parts: object) -> tuple[Any, ...]:
        """Some of what it says, as a stage's key holds it. Keys leave out a first occurrence."""
        return *self.target[:2], *parts, *self.target[2:]


def table_files(settings: CorpusSettings, data: Path) -> list[Path]:
    """The tables that the settings name. The page's comes last."""
    named = corrections_file(settings, data)
    if not settings.page_corrections:
        return [named] if named else []
    pages = named_file(data, settings.page_corrections, "corpus.page_corrections")
    return [named, pages] if named and not named.samefile(pages) else [pages]


def corrections_of(settings: CorpusSettings, data: Path) -> list[Correction]:
    """The rows that change something, of all tables."""
    paths = table_files(settings, data)
    pages = [path for path in paths if path.name == OWN_CORRECTIONS][-1:]
    return [row for path in paths for row in read_corrections(path, settings, path in pages)]


def read_corrections(path: Path, settings: CorpusSettings, by_page: bool = False) -> list[Correction]:
    """The rows of a table that change something. The page writes UTF-8, whatever the corpus's files are."""
    encoding = DEFAULT_ENCODING if path.name == OWN_CORRECTIONS else corpus_encoding(settings.encoding)
    file = CaptionFile(path, encoding, fields=FIELDS)
    if encoding.name and file.is_text and _would_be_garbled(file):
        raise UserError(
            f"{path} seems to be UTF-8, but corpus.encoding would read it as {encoding.name}. "
            "Save it with a byte-order mark (in a spreadsheet: CSV UTF-8)."
        )
    try:
        # The places are stored with the annotations, which know no path.
        rows = (row._replace(place=row.place.replace(str(path), path.name, 1)) for row in table_rows(file))
        read = [correction_in(row, file.container == "delimited", by_page) for row in rows]
    except MissingColumnError as error:  # its remedy is for a file of captions
        fault = re.split(" Name the right one| Add that line", str(error))[0]
        raise UserError(f"{fault} A correction names its caption under 'image' and 'caption'.") from None
    return [row for row in read if row.reset or row.change != Change()]


def _would_be_garbled(file: CaptionFile) -> bool:
    """Whether a table is UTF-8 without a mark, as an editor saves it beside an older caption file."""
    with suppress(UserError):
        return not (text := read_text(file.path)).isascii() and text != file.text
    return False


def keyed_rows(corrections: Sequence[Correction], of_table: Callable[[list[Correction]], list]) -> list[Any]:
    """What a stage's key holds of the tables. It is empty if `of_table` finds nothing in either."""
    users, pages = map(of_table, _by_table(corrections))
    resets = sorted(row.target for row in corrections if row.reset)
    return [users, pages, resets] if users and (pages or resets) else users or pages


def phrase_name(phrase: str) -> str:
    """A phrase as rows are matched to it, whatever its case and its spaces."""
    return " ".join(phrase.lower().split())


def by_caption(
    corrections: Sequence[Correction], photos: PhotoNames, rule: NameRule
) -> dict[CaptionKey, list[Correction]]:
    """The rows about each caption. A photo that is unknown goes by the table's name for it."""
    grouped: dict[CaptionKey, list[Correction]] = {}
    for rows in filter(None, _by_table(corrections)):
        place = OWN_CORRECTIONS if rows[0].by_page else "corpus.corrections"
        ids = photos.match((row.image for row in rows), place, rule, LIST_NAMES_OPTION).ids
        for row in rows:
            key = CaptionKey(ids.get(row.image, row.image), row.caption, row.occurrence)
            grouped.setdefault(key, []).append(row)
    return grouped


def _by_table(corrections: Sequence[Correction]) -> tuple[list[Correction], list[Correction]]:
    return [row for row in corrections if not row.by_page], [row for row in corrections if row.by_page]


def merged(rows: Sequence[Correction]) -> Change:
    """The one change that the rows about a caption add up to. The page's parts replace the user's."""
    if len(rows) == 1:
        return rows[0].change
    users, pages = map(_added_up, _by_table(rows))
    return pages if any(row.reset for row in rows) else users | pages


def _added_up(rows: Sequence[Correction]) -> Change:
    """The sum of one table's rows about a caption, which must not contradict each other."""
    total = Change()
    for row in rows:
        if total.conflict(row.change):
            earlier = next(each for each in rows if each.change.conflict(row.change))
            raise UserError(
                f"{earlier.place} and {row.place} correct the {earlier.change.conflict(row.change)} of one "
                f"caption differently. Delete one. If the photo has that caption twice, write 2 under "
                f"{OCCURRENCE} for the second."
            )
        total |= row.change
    return total


def correction_in(row: Row, is_delimited: bool, by_page: bool = False) -> Correction:
    """What a row says. In delimited text, an apostrophe may keep a cell from being taken for a formula."""
    if is_delimited:
        row = row._replace(values=list(map(unescaped, row.values)))
    columns = choose_columns(row.names, FIELDS, row.place)
    if not columns.unused:
        raise UserError(
            f"{row.place}: nothing says what to change. Add a column {NEW_CAPTION}, {DROP} or tense."
        )
    keys = list(map(column_key, columns.unused))
    if len(set(keys)) < len(keys) and (twice := {key for key in keys if keys.count(key) > 1} - {*NOT_READ}):
        raise UserError(f"{row.place}: two columns are named '{min(twice)}'. Make one of them.")
    values = row.as_dict()
    cells = {
        key: values.get(name) for key, name in zip(keys, columns.unused, strict=True) if key not in NOT_READ
    }
    caption = clean_caption(cell(row, columns.captions[0]), row.place)
    new_caption = clean_caption(cells.pop(NEW_CAPTION, None), row.place)
    check_version(Path(row.place), _number(cells.pop(VERSION, None), VERSION, row.place))
    occurrence = _number(cells.pop(OCCURRENCE, None), OCCURRENCE, row.place)
    drop = _is_yes(cells.pop(DROP, None), DROP, row.place)
    reset = by_page and _is_yes(cells.pop(RESET, None), RESET, row.place)
    is_ambiguous = drop and not by_page  # the page keeps a dropped caption's new text, to restore it with
    if new_caption and (
        is_ambiguous or new_caption in PLACEHOLDERS or not any(map(str.isalnum, new_caption))
    ):
        raise UserError(
            f"{row.place}: {NEW_CAPTION} is {new_caption[:60]!r}. Either write a caption there, or leave it "
            f"empty and write yes under {DROP}."
        )
    boxes = _boxes(cells.pop(PHRASE, None), cells.pop(BOXES, None), row.place)
    # "None" is a missing value in other columns, but here it is a tense as a spreadsheet capitalises it.
    levels = {name: "none" if value == "None" else _word(value, row.place) for name, value in cells.items()}
    labels = {name: level for name, level in levels.items() if level}
    change = Change("" if new_caption == caption else new_caption, drop, labels, boxes)
    image = name_in(cell(row, columns.image), row.place)
    return Correction(row.place, image, caption, occurrence, change, reset, by_page)


def _word(value: object, place: str) -> str:
    """A cell as one word. A formula's error stays, to be refused, but #N/A means no value."""
    if value in ("", None, "#N/A"):
        return ""
    return value if isinstance(value, str) and value.startswith("#") else label_in(value, place)


def _is_yes(value: object, column: str, place: str) -> bool:
    if (written := _word(value, place)).lower() not in YES + NO:
        raise UserError(f"{place}: {column} is {written[:40]!r}. Write yes, or leave it empty.")
    return written.lower() in YES


def _number(value: object, column: str, place: str) -> int:
    """A cell that counts from 1, as an empty one does. A data frame may have saved it as 2.0."""
    if not (written := _word(value, place)):
        return 1
    if not (found := re.fullmatch(r"([1-9]\d{0,8})(?:[.,]0+)?", written)):
        raise UserError(f"{place}: {column} is {written[:40]!r}. Write a number from 1, or leave it empty.")
    return int(found[1])


def _boxes(phrase_cell: object, boxes_cell: object, place: str) -> dict[str, list[Box]]:
    """The boxes that a row gives to a phrase, if it names one."""
    phrase = phrase_name(label_in(phrase_cell, place))
    written = NO_BOXES if phrase and boxes_cell == "None" else label_in(boxes_cell, place).lower()
    if bool(phrase) != bool(written):
        raise UserError(
            f"{place}: a correction of boxes needs both cells. Write the words under {PHRASE}, and "
            f"X1,Y1,X2,Y2 or {NO_BOXES} under {BOXES}."
        )
    return {phrase: [] if written == NO_BOXES else parse_entity(written, place)} if phrase else {}
