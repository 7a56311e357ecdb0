"""The corrections table. A row names a caption by its photo and its text, which outlast its number."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from capsteer.annotate.corpus.caption_file import CaptionFile, Fields, corpus_encoding
from capsteer.annotate.corpus.lists import SETTING
from capsteer.annotate.corpus.records import clean_caption
from capsteer.annotate.corpus.sources import corrections_file
from capsteer.annotate.readers.table import table_rows
from capsteer.annotate.settings import CorpusSettings
from capsteer.annotate.tables.cells import PLACEHOLDERS, column_key, label_in, name_in
from capsteer.annotate.tables.columns import MissingColumnError, cell, choose_columns
from capsteer.annotate.tables.rows import Row
from capsteer.common.errors import UserError
from capsteer.common.io.delimited import unescaped
from capsteer.common.io.text import Encoding
from capsteer.common.photos.box_text import Box, parse_entity
from capsteer.common.photos.names import NameRule, PhotoNames

NEW_CAPTION, DROP, PHRASE, BOXES = "new_caption", "drop", "phrase", "boxes"
NO_BOXES = "none"
NOT_READ = ("note", "notes", "comment", "reason", "caption_id", "image_id")  # they are for people
YES, NO = ("yes", "y", "true", "1", "x", "drop"), ("", "no", "n", "false", "0", "keep")
FIELDS = Fields(reads_splits=False)

CaptionKey = tuple[str, str]  # a photo and a caption's text


@dataclass(frozen=True)
class Correction:
    """One row of the table."""

    place: str
    image: str
    caption: str  # as the caption file has it
    new_caption: str = ""
    drop: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)  # each level by its column
    boxes: Mapping[str, Sequence[Box]] = field(default_factory=dict)  # by phrase; a row has at most one

    @property
    def edits(self) -> bool:
        """Whether it changes or drops the caption itself."""
        return self.drop or bool(self.new_caption)


def corrections_of(settings: CorpusSettings, data: Path) -> list[Correction]:
    """The rows that change something, of the table that `corpus.corrections` names."""
    path = corrections_file(settings, data)
    return read_corrections(path, corpus_encoding(settings.encoding)) if path else []


def read_corrections(path: Path, encoding: Encoding) -> list[Correction]:
    """The rows of a table that change something."""
    file = CaptionFile(path, encoding, fields=FIELDS)
    try:
        # The places are stored with the annotations, which know no path.
        rows = (row._replace(place=row.place.replace(str(path), path.name, 1)) for row in table_rows(file))
        read = [correction_in(row, file.container == "delimited") for row in rows]
    except MissingColumnError as error:  # its remedy is for a file of captions
        fault = str(error).partition(" Name the right one")[0]
        raise UserError(f"{fault} A correction names its caption under 'image' and 'caption'.") from None
    return [row for row in read if row.edits or row.labels or row.boxes]


def phrase_name(phrase: str) -> str:
    """A phrase as rows are matched to it, whatever its case and its spaces."""
    return " ".join(phrase.lower().split())


def by_caption(
    corrections: Sequence[Correction], photos: PhotoNames, rule: NameRule
) -> dict[CaptionKey, list[Correction]]:
    """The rows about each caption, by its image id and text. The id is empty for a photo that is unknown."""
    ids = photos.match((row.image for row in corrections), "corpus.corrections", rule, SETTING).ids
    grouped: dict[CaptionKey, list[Correction]] = {}
    for row in corrections:
        grouped.setdefault((ids.get(row.image, ""), row.caption), []).append(row)
    return grouped


def merged(rows: Sequence[Correction]) -> Correction:
    """The one correction that the rows about a caption add up to."""
    total, *others = rows
    for row in others:
        clashes = [
            name
            for name, level in row.labels.items()
            if total.labels.get(name, level).casefold() != level.casefold()
        ]
        clashes += ["boxes" for name, own in row.boxes.items() if total.boxes.get(name, own) != own]
        if total.edits and row.edits and (total.drop, total.new_caption) != (row.drop, row.new_caption):
            clashes.append("text")
        if clashes:
            raise UserError(
                f"{total.place} and {row.place} correct the {clashes[0]} of one caption differently. "
                "Delete one."
            )
        labels, boxes = {**total.labels, **row.labels}, {**total.boxes, **row.boxes}
        total = replace(total if total.edits else row, labels=labels, boxes=boxes)
    return total


def correction_in(row: Row, is_delimited: bool) -> Correction:
    """What a row says. In delimited text, an apostrophe may keep a cell from being taken for a formula."""
    if is_delimited:
        row = row._replace(values=list(map(unescaped, row.values)))
    columns = choose_columns(row.names, FIELDS, row.place)
    if not columns.unused:
        raise UserError(
            f"{row.place}: nothing says what to change. Add a column {NEW_CAPTION}, {DROP} or tense."
        )
    values = row.as_dict()
    cells = {
        column_key(name): values.get(name) for name in columns.unused if column_key(name) not in NOT_READ
    }
    caption = clean_caption(cell(row, columns.captions[0]), row.place)
    new_caption = clean_caption(cells.pop(NEW_CAPTION, None), row.place)
    drop = label_in(cells.pop(DROP, None), row.place).lower()
    if drop not in (*YES, *NO):
        raise UserError(f"{row.place}: {DROP} is {drop[:40]!r}. Write yes, or leave it empty.")
    if new_caption and (drop in YES or new_caption in PLACEHOLDERS or not any(map(str.isalnum, new_caption))):
        raise UserError(
            f"{row.place}: {NEW_CAPTION} is {new_caption[:60]!r}. Either write a caption there, or leave it "
            f"empty and write yes under {DROP}."
        )
    boxes = _boxes(cells.pop(PHRASE, None), cells.pop(BOXES, None), row.place)
    # "None" is a missing value in other columns, but here it is a tense as a spreadsheet capitalises it.
    levels = {
        name: "none" if value == "None" else label_in(value, row.place) for name, value in cells.items()
    }
    return Correction(
        row.place,
        name_in(cell(row, columns.image), row.place),
        caption,
        "" if new_caption == caption else new_caption,
        drop in YES,
        {name: level for name, level in levels.items() if level},
        boxes,
    )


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
