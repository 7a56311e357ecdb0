"""Changing and dropping captions as they are read, and finding each of them again afterwards."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict, cast

import pyarrow as pa
import pyarrow.compute as pc

from capsteer.annotate.corrections.table import CaptionKey, Correction, by_caption, keyed_rows, merged
from capsteer.annotate.readers.table import ERROR_VALUES
from capsteer.annotate.records import CAPTIONS, Caption, Mention, caption_ids, names_of
from capsteer.common.errors import UserError
from capsteer.common.files import read_document, value_digest, write_document
from capsteer.common.parquet import read_table
from capsteer.common.photo_names import NameRule

EDITS = "edits.json"
DROPPED_FILE = "dropped.json"
DROPPED = "captions that the corrections drop"
NAMING = ["caption_id", "image_id", "text"]  # the columns from which keys are made
_WORD = re.compile(r"\w+|[^\w\s]")


class Edits(TypedDict):
    """The content of edits.json, which a corpus has if any correction changes or drops a caption."""

    changed: int
    dropped: int
    applied: list[list[str]]  # the `target` of each row that found its caption
    originals: NotRequired[dict[str, str]]  # the written text of each changed caption, by its id
    occurrences: NotRequired[dict[str, int]]  # by id, of equal captions of which one is changed or dropped


def read_edits(corpus: Path) -> Edits:
    """What the corrections did to a corpus."""
    if not (corpus / EDITS).exists():
        return {"changed": 0, "dropped": 0, "applied": []}
    return cast(Edits, read_document(corpus / EDITS))


class DroppedCaption(NamedTuple):
    """A caption that a correction drops, with what a review needs to show it where it was."""

    caption_id: str
    image_id: str
    written: str
    occurrence: int
    split: str
    place: int  # the number of the corpus's captions before it

    @property
    def key(self) -> CaptionKey:
        return CaptionKey(self.image_id, self.written, self.occurrence)


def write_dropped(
    read: Sequence[Caption], kept: Collection[str], splits: Mapping[str, str], out: Path
) -> None:
    """Record the dropped ones of the captions that were read, if there are any. `kept` has ids."""
    edits = read_edits(out)
    if not edits["dropped"]:
        return
    dropped, place = [], 0
    for caption_id, caption in zip(caption_ids(read), read, strict=True):
        place += caption_id in kept
        if caption.left_out == DROPPED:
            number, split = edits.get("occurrences", {}).get(caption_id, 1), splits.get(caption.image_id, "")
            dropped.append(DroppedCaption(caption_id, caption.image_id, caption.text, number, split, place))
    write_document(out / DROPPED_FILE, {"captions": [each._asdict() for each in dropped]})


def read_dropped(corpus: Path) -> list[DroppedCaption]:
    """The captions that the corrections have dropped from a corpus."""
    if not (corpus / DROPPED_FILE).exists():
        return []
    return [DroppedCaption(**each) for each in read_document(corpus / DROPPED_FILE)["captions"]]


def edits_digest(corrections: Sequence[Correction]) -> str:
    """What the corrections add to a corpus's key. It is empty if they change only labels."""

    def of_table(rows: list[Correction]) -> list:
        return sorted(
            {row.keyed(row.change.new_caption, row.change.drop) for row in rows if row.change.edits}
        )

    edits = keyed_rows(corrections, of_table)
    return value_digest(["originals", edits]) if edits else ""


def edit_captions(
    captions: Sequence[Caption],
    corrections: Sequence[Correction],
    rule: NameRule,
    out: Path,
    excluded: Collection[str] = (),
) -> None:
    """Change the captions in place, and write to `out` which rows applied.

    Of equal captions, those that are left out anyway, such as the `excluded` ids, are counted last.
    """
    if not any(row.change.edits for row in corrections):
        return
    editing = [row for row in corrections if row.change.edits or row.reset]
    grouped = by_caption(editing, names_of(captions), rule)
    named = {key[:2] for key in grouped}
    equals: dict[tuple[str, str], list[tuple[str, Caption]]] = {}
    for caption_id, caption in zip(caption_ids(captions), captions, strict=True):
        if (name := (caption.image_id, caption.text)) in named:
            equals.setdefault(name, []).append((caption_id, caption))
    done: Edits = {"changed": 0, "dropped": 0, "applied": [], "originals": {}}
    for name, equal in equals.items():
        equal.sort(key=lambda each: bool(each[1].left_out) or each[0] in excluded)
        for occurrence, (caption_id, caption) in enumerate(equal, 1):
            if len(equal) > 1:
                done.setdefault("occurrences", {})[caption_id] = occurrence
            if rows := grouped.get(CaptionKey(*name, occurrence)):
                done["applied"] += [list(row.target) for row in rows]
                _edit(caption_id, caption, rows, done)
    write_document(out / EDITS, dict(done))


def _edit(caption_id: str, caption: Caption, rows: Sequence[Correction], done: Edits) -> None:
    """Drop or reword one caption as its rows say, and count that."""
    change = merged(rows)
    if change.drop:
        caption.left_out = caption.left_out or DROPPED
        done["dropped"] += 1
    elif change.new_caption:
        place = [row.place for row in rows if row.change.edits][-1]
        caption.mentions = moved_mentions(caption.mentions, caption.text, change.new_caption, place)
        done["originals"][caption_id] = caption.text
        caption.text = change.new_caption
        if caption.left_out == ERROR_VALUES:
            caption.left_out = ""
        done["changed"] += 1


def moved_mentions(mentions: Sequence[Mention], text: str, new_text: str, place: str) -> tuple[Mention, ...]:
    """The marked phrases at their places in the new text. No change may reach across a phrase's edge."""
    if not mentions:
        return ()
    old, new = (list(_WORD.finditer(each)) for each in (text, new_text))
    matcher = SequenceMatcher(None, [w[0].lower() for w in old], [w[0].lower() for w in new], autojunk=False)
    starts, ends = {}, {}
    for _, first, last, new_first, new_last in matcher.get_opcodes():
        if last - first == new_last - new_first:
            for word, new_word in zip(old[first:last], new[new_first:new_last], strict=True):
                starts[word.start()], ends[word.end()] = new_word.span()
        elif last > first and new_last > new_first:
            starts[old[first].start()] = new[new_first].start()
            ends[old[last - 1].end()] = new[new_last - 1].end()
        else:  # any words are deleted, and a phrase shrinks to those that are left
            for word in old[first:last]:
                starts[word.start()] = new[new_first].start() if new_first < len(new) else -1
                ends[word.end()] = new[new_first - 1].end() if new_first else -1
    for mention in mentions:
        if not 0 <= starts.get(mention.start, -1) < ends.get(mention.end, -1):
            raise UserError(
                f"{place}: the new caption does not show where the marked phrase "
                f"{text[mention.start : mention.end]!r} went. Change less, or drop the caption."
            )
    return tuple(mention._replace(start=starts[mention.start], end=ends[mention.end]) for mention in mentions)


def caption_keys(captions: Iterable[Sequence[str]], edits: Edits) -> dict[str, CaptionKey]:
    """The key of each caption by its id, given the id, image id and text of whole photos' captions."""
    originals, occurrences = edits.get("originals", {}), edits.get("occurrences", {})
    seen: Counter[tuple[str, str]] = Counter()
    keys = {}
    for caption_id, image_id, text in captions:
        name = image_id, originals.get(caption_id, text)
        seen[name] += 1
        keys[caption_id] = CaptionKey(*name, occurrences.get(caption_id, seen[name]))
    return keys


def keys_by_photo(captions: Iterable[Sequence[str]], corpus: Path) -> dict[str, dict[str, CaptionKey]]:
    """The `caption_keys` of some of a corpus's photos, by image id and then by caption id."""
    photos: dict[str, dict[str, CaptionKey]] = {}
    for caption_id, key in caption_keys(captions, read_edits(corpus)).items():
        photos.setdefault(key.image_id, {})[caption_id] = key
    return photos


def captions_of(table: pa.Table, image_ids: Iterable[str]) -> list[tuple[str, ...]]:
    """The id, image id and text of each caption of these photos."""
    table = table.select(NAMING)
    table = table.filter(pc.is_in(table["image_id"], pa.array(set(image_ids), pa.string())))
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def has_equal_captions(corpus: Path) -> bool:
    """Whether any photo of a corpus has two captions of one text."""
    table = read_table(corpus / CAPTIONS, ["image_id", "text"])
    return len(table.group_by(["image_id", "text"]).aggregate([])) < len(table)
