"""Changing and dropping captions as they are read."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import NotRequired, TypedDict, cast

from capsteer.annotate.corpus.lists import names_of
from capsteer.annotate.corpus.records import Caption, Mention, caption_ids
from capsteer.annotate.corrections.table import Correction, by_caption, merged
from capsteer.annotate.tables.captions import ERROR_VALUES
from capsteer.common.errors import UserError
from capsteer.common.io.files import read_document, value_digest, write_document
from capsteer.common.photos.names import NameRule

EDITS = "edits.json"
DROPPED = "captions that the corrections drop"
_WORD = re.compile(r"\w+|[^\w\s]")


class Edits(TypedDict):
    """The content of edits.json, which a corpus has if any correction changes or drops a caption."""

    changed: int
    dropped: int
    applied: list[list[str]]  # the photo and the caption of each row that found its caption, as written there
    originals: NotRequired[dict[str, str]]  # the written text of each changed caption, by its id


def edits_digest(corrections: Sequence[Correction]) -> str:
    """What the corrections add to a corpus's key. It is empty if they change only labels."""
    edits = sorted({(row.image, row.caption, row.new_caption, row.drop) for row in corrections if row.edits})
    return value_digest(["originals", edits]) if edits else ""


def edit_captions(
    captions: Sequence[Caption], corrections: Sequence[Correction], rule: NameRule, out: Path
) -> None:
    """Change the captions in place, and write to `out` which rows applied. Equal captions all change."""
    if not (edits := [row for row in corrections if row.edits]):
        return
    grouped = by_caption(edits, names_of(captions), rule)
    done: Edits = {"changed": 0, "dropped": 0, "applied": [], "originals": {}}
    for caption_id, caption in zip(caption_ids(captions), captions, strict=True):
        if rows := grouped.get((caption.image_id, caption.text)):
            correction = merged(rows)
            done["applied"] += [[row.image, row.caption] for row in rows]
            if correction.drop:
                caption.left_out = caption.left_out or DROPPED
                done["dropped"] += 1
            else:
                caption.mentions = moved_mentions(caption.mentions, caption.text, correction)
                done["originals"][caption_id] = caption.text
                caption.text = correction.new_caption
                if caption.left_out == ERROR_VALUES:
                    caption.left_out = ""
                done["changed"] += 1
    write_document(out / EDITS, dict(done))


def read_edits(corpus: Path) -> Edits:
    """What the corrections did to a corpus."""
    if not (corpus / EDITS).exists():
        return {"changed": 0, "dropped": 0, "applied": []}
    return cast(Edits, read_document(corpus / EDITS))


def moved_mentions(mentions: Sequence[Mention], text: str, correction: Correction) -> tuple[Mention, ...]:
    """The marked phrases at their places in the new text. No change may reach across a phrase's edge."""
    if not mentions:
        return ()
    old, new = (list(_WORD.finditer(each)) for each in (text, correction.new_caption))
    matcher = SequenceMatcher(None, [w[0].lower() for w in old], [w[0].lower() for w in new], autojunk=False)
    starts, ends = {}, {}
    for _, first, last, new_first, new_last in matcher.get_opcodes():
        if last - first == new_last - new_first:
            for word, new_word in zip(old[first:last], new[new_first:new_last], strict=True):
                starts[word.start()], ends[word.end()] = new_word.span()
        elif last > first and new_last > new_first:
            starts[old[first].start()], ends[old[last - 1].end()] = (
                new[new_first].start(),
                new[new_last - 1].end(),
            )
        else:  # any words are deleted, and a phrase shrinks to those that are left
            for word in old[first:last]:
                starts[word.start()] = new[new_first].start() if new_first < len(new) else -1
                ends[word.end()] = new[new_first - 1].end() if new_first else -1
    for mention in mentions:
        if not 0 <= starts.get(mention.start, -1) < ends.get(mention.end, -1):
            raise UserError(
                f"{correction.place}: the new caption does not show where the marked phrase "
                f"{text[mention.start : mention.end]!r} went. Change less, or drop the caption."
            )
    return tuple(mention._replace(start=starts[mention.start], end=ends[mention.end]) for mention in mentions)
