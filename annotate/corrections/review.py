"""Annotated captions as a person reviews them: filtered, with their phrases, and beside their corrections.

The annotations are those of one build. The tables are looked at again for every question, so a correction
shows at once, and is pending until the stages have run with it.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from capsteer.annotate import annotations as stored
from capsteer.annotate.chunks.mentions import BOXES
from capsteer.annotate.corpus.photo_lookup import photo_files
from capsteer.annotate.corrections.boxed_phrases import Phrase, Phrases
from capsteer.annotate.corrections.boxes import on_photo
from capsteer.annotate.corrections.captions import (
    NAMING,
    caption_keys,
    moved_mentions,
    read_dropped,
    read_edits,
)
from capsteer.annotate.corrections.checked import CheckedCaptions
from capsteer.annotate.corrections.editing import PLACE, CorrectionsTable
from capsteer.annotate.corrections.labels import corrected_levels, level_meant
from capsteer.annotate.corrections.table import CaptionKey, Change
from capsteer.annotate.corrections.warnings import NO_BOX, find_warnings
from capsteer.annotate.records import CAPTIONS, Mention, clean_caption, normalised
from capsteer.annotate.settings import CorpusSettings
from capsteer.annotate.signals.controls import Controls
from capsteer.annotate.tables.rows import column_key
from capsteer.common.errors import UserError, suggest
from capsteer.common.parquet import read_table
from capsteer.common.photo_names import PhotoNames
from capsteer.common.settings import Split

UNCHANGED = Change()

Order = Literal["file", "match"]  # as the caption files have them, or the lowest match first


@dataclass(frozen=True)
class ReviewedCaption:
    """One caption as it was annotated, and its correction.

    One that was dropped has no annotation. One that the corpus no longer has lacks its id and split too.
    """

    image_id: str
    written: str  # as the caption file has it
    occurrence: int  # among the photo's captions of that text; these three name the caption in corrections
    correction: Change
    pending: bool  # whether the stages have yet to run with that correction
    caption_id: str = ""
    checked: bool = False  # whether a person has accepted it
    match: float | None = None  # the audit's, if one has scored it
    text: str = ""  # as it was annotated
    split: str = ""
    tokens: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    chunk_ends: list[int] = field(default_factory=list)
    levels: dict[str, str] = field(default_factory=dict)  # before any correction of labels
    warnings: list[str] = field(default_factory=list)
    phrases: list[Phrase] = field(default_factory=list)
    size: tuple[float, float] | None = None  # the width and the height that the boxes refer to


@dataclass(frozen=True)
class Filter:
    """What captions must all meet. A field at its default asks nothing."""

    split: Split | None = None
    levels: dict[str, str] = field(default_factory=dict)  # by signal, with the corrections applied
    warning: str = ""
    score_below: float | None = None  # the detector's, for any of the caption's phrases
    text: str = ""  # a part of the caption or of its photo's name, in any case
    corrected: bool = False
    checked: bool | None = None
    match_below: float | None = None  # the audit's


class CaptionPage(NamedTuple):
    """Some of the captions that meet a filter, and what `after` must be for the pages around them."""

    total: int
    offset: int
    captions: list[ReviewedCaption]
    previous: str | None
    next: str | None


class Review:
    """The captions of an annotation result whose labels are not yet corrected.

    `table` is the page's table of corrections, and `users` the recipe's. `ground` is a grounding result,
    which markup takes the place of, and `audit` a result of the audit. The rows of the annotations are
    followed by one for each dropped caption.
    """

    def __init__(
        self,
        corpus: Path,
        annotations: Path,
        table: Path,
        settings: CorpusSettings,
        max_words: int,
        ground: Path | None = None,
        users: Path | None = None,
        audit: Path | None = None,
    ) -> None:
        self.controls = Controls.from_settings(stored.read_scheme(annotations))
        self.files = photo_files(corpus)
        self.corrections = CorrectionsTable(table, settings, PhotoNames(self.files), users)
        self.checks = CheckedCaptions(table.parent)
        self._applied = self.corrections.changes()
        self._edits = read_edits(corpus)
        self._table = _read_captions(corpus, annotations, ground)
        vocabulary = stored.read_vocabulary(annotations).words
        self.warnings = find_warnings(self._table, self.controls, vocabulary, max_words)
        boxed = corpus if (corpus / BOXES).exists() else ground
        self.phrases = Phrases(boxed, self._table["caption_id"]) if boxed else None
        if self.phrases:
            self.warnings[NO_BOX] = self.phrases.without_box()
        self._levels = {each.name: stored.levels_in(self._table, each) for each in self.controls.signals}
        names = pa.array(map(self.files.get, self._table["image_id"].to_pylist()), pa.string())
        self._searched = pc.utf8_lower(pc.binary_join_element_wise(self._table["text"], names, "\n"))
        dropped = read_dropped(corpus)
        self._dropped = {each.key: (row, each) for row, each in enumerate(dropped, len(self._table))}
        self._ids = _followed(self._table["caption_id"], [each.caption_id for each in dropped])
        texts = _followed(self._table["text"], [each.written for each in dropped])
        self._matches = _matches(audit, self._ids, texts, self._edits.get("originals", {}))
        self.has_matches = not np.isnan(self._matches).all()
        kept = pc.index_in(self._table["caption_id"], read_table(corpus / CAPTIONS, ["caption_id"])[0])
        places = np.append(kept.to_numpy(), [each.place - 0.5 for each in dropped])
        self._orders = {
            "file": np.argsort(places, kind="stable"),
            "match": np.lexsort((places, self._matches)),
        }

    def __len__(self) -> int:
        return len(self._ids)

    def search(
        self, wanted: Filter, offset: int = 0, limit: int = 20, after: str = "", order: Order = "file"
    ) -> CaptionPage:
        """The captions that meet the filter, from `offset` on among those that follow the id `after`.

        No correction moves a caption, so going on after the last one shown skips none, as an offset would.
        """
        if (order == "match" or wanted.match_below is not None) and not self.has_matches:
            raise UserError(
                "No audit has scored these captions. Run `capsteer audit`, or leave the match out."
            )
        changes, ordered = self.corrections.changes(), self._orders[order]
        checked = self.checks.current()
        ranks = np.flatnonzero(self._meeting(wanted, changes, checked)[ordered])
        if after and (last := pc.index(self._ids, after).as_py()) >= 0:
            offset += int(np.searchsorted(ranks, np.argmax(ordered == last), "right"))
        rows = ordered[ranks]
        offset = min(offset, len(rows))
        chosen = rows[offset : offset + limit]
        photos = self._table["image_id"].take(chosen[chosen < len(self._table)])
        keys = {row: key for key, row in self._rows_of(photos.to_pylist()).items()}

        def id_before(place: int) -> str:
            return self._ids[int(rows[place - 1])].as_py() if place > 0 else ""

        return CaptionPage(
            len(rows),
            offset,
            [self._caption(row, keys[row], changes, checked) for row in chosen.tolist()],
            id_before(offset - limit) if offset else None,
            id_before(offset + limit) if offset + limit < len(rows) else None,
        )

    def caption(self, key: CaptionKey) -> ReviewedCaption:
        """The caption of that key, or only its correction if that no longer applies."""
        changes = self.corrections.changes()
        if (row := self._rows_of([key.image_id]).get(key)) is not None:
            return self._caption(row, key, changes, self.checks.current())
        if key in changes or key in self._applied:
            return ReviewedCaption(*key, *self._state(key, changes))
        raise UserError(
            f"{key[0][:80]} has no caption {key[1][:80]!r}, or no longer. Load the captions again."
        )

    def stale(self) -> list[ReviewedCaption]:
        """The corrections that no longer apply, because the corpus lacks their captions."""
        changes = self.corrections.changes()
        found = self._rows_of(key.image_id for key in changes)
        lost = (ReviewedCaption(*key, *self._state(key, changes)) for key in changes if key not in found)
        return [each for each in lost if each.correction != UNCHANGED]

    def checked_count(self) -> int:
        """How many of the captions have been checked."""
        return int(self._among(self.checks.current()).sum())

    def correct(self, key: CaptionKey, before: Change, after: Change) -> None:
        """Change a caption's correction in the table, unless a stage would refuse the new one."""
        caption, applied = self.caption(key), self._applied.get(key, UNCHANGED)
        if not caption.caption_id and after not in (UNCHANGED, self._as_shown(applied)):
            raise UserError("The corpus no longer has this caption. Its correction can only be removed.")
        _check_change(caption, after, self.controls, applied)
        self.corrections.change(key, before, after)

    def pending(self) -> int:
        """The number of captions whose correction has changed since the annotations were made."""
        changes = self.corrections.changes()
        other = (key for key in {*changes, *self._applied} if changes.get(key) != self._applied.get(key))
        return sum(self._state(key, changes)[1] for key in other)

    def _meeting(
        self, wanted: Filter, changes: Mapping[CaptionKey, Change], checked: Collection[CaptionKey]
    ) -> np.ndarray:
        """Whether each row meets the filter. A dropped caption has no annotation to meet it with."""
        asks_annotation = wanted.levels or wanted.warning or wanted.score_below is not None
        dropped = [
            not asks_annotation
            and wanted.split in (None, each.split)
            and normalised(wanted.text).lower() in f"{each.written}\n{each.image_id}".lower()
            for _, each in self._dropped.values()
        ]
        meets = np.append(self._annotations_meeting(wanted, changes), np.array(dropped, bool))
        if wanted.corrected:
            meets &= self._among({key for key, each in changes.items() if self._as_shown(each) != UNCHANGED})
        if wanted.checked is not None:
            meets &= self._among(checked) == wanted.checked
        if wanted.match_below is not None:
            meets &= self._matches < wanted.match_below
        return meets

    def _annotations_meeting(self, wanted: Filter, changes: Mapping[CaptionKey, Change]) -> np.ndarray:
        meets = np.ones(len(self._table), bool)
        found = self._rows_of(key.image_id for key in changes) if wanted.levels or wanted.text else {}
        corrected = {key: row for key, row in found.items() if key in changes and key not in self._dropped}
        if wanted.split:
            meets &= pc.equal(self._table["split"], wanted.split).to_numpy()
        for name, level in wanted.levels.items():
            asked = self.controls.parse({name: level}, [0] * len(self._levels))
            has_level = self._levels[name] == asked[self.controls.names.index(name)]
            for key, row in corrected.items():
                if label := changes[key].labels.get(column_key(name)):
                    has_level[row] = label.casefold() == level.casefold()
            meets &= has_level
        if wanted.warning:
            if wanted.warning not in self.warnings:
                raise UserError(f"There is no such warning. {suggest(wanted.warning, self.warnings)}")
            meets &= self.warnings[wanted.warning]
        if wanted.score_below is not None:
            if not (self.phrases and self.phrases.is_model_labelled):
                raise UserError("No detector has scored these captions' phrases. Leave the score out.")
            meets &= self.phrases.scored_below(wanted.score_below)
        if part := pc.utf8_lower(normalised(wanted.text)).as_py():
            has_text = pc.match_substring(self._searched, part).to_numpy().copy()
            for key, row in corrected.items():
                has_text[row] |= part in changes[key].new_caption.lower()
            meets &= has_text
        return meets

    def _among(self, keys: Collection[CaptionKey]) -> np.ndarray:
        """Whether each row has one of the keys."""
        among = np.zeros(len(self), bool)
        among[[row for key, row in self._rows_of(key.image_id for key in keys).items() if key in keys]] = True
        return among

    def _rows_of(self, image_ids: Iterable[str]) -> dict[CaptionKey, int]:
        """The row of each caption of those photos, and of every dropped one."""
        wanted = pa.array(set(image_ids), pa.string())
        rows = np.flatnonzero(pc.is_in(self._table["image_id"], wanted).to_numpy())
        captions = zip(*(self._table[name].take(rows).to_pylist() for name in NAMING), strict=True)
        found = dict(zip(caption_keys(captions, self._edits).values(), rows.tolist(), strict=True))
        return found | {key: row for key, (row, _) in self._dropped.items()}

    def _state(self, key: CaptionKey, changes: Mapping[CaptionKey, Change]) -> tuple[Change, bool]:
        """A caption's correction, and whether it is pending."""
        change, applied = (self._as_shown(each.get(key, UNCHANGED)) for each in (changes, self._applied))
        return change, change != applied

    def _as_shown(self, change: Change) -> Change:
        """The correction with the signals' own spellings, and without the columns that no stage reads."""
        labels = {}
        for name, levels in self.controls.level_names.items():
            if written := change.labels.get(column_key(name)):
                labels[name] = level_meant(written, levels) or written
        return replace(change, labels=labels)

    def _caption(
        self, row: int, key: CaptionKey, changes: Mapping[CaptionKey, Change], checked: Collection[CaptionKey]
    ) -> ReviewedCaption:
        match = None if np.isnan(self._matches[row]) else float(self._matches[row])
        caption = ReviewedCaption(
            *key, *self._state(key, changes), self._ids[row].as_py(), key in checked, match
        )
        if key in self._dropped:
            return replace(caption, split=self._dropped[key][1].split)
        [cells] = self._table[row : row + 1].to_pylist()
        image_id, text = cells["image_id"], cells["text"]
        return replace(
            caption,
            text=text,
            split=cells["split"],
            tokens=cells["tokens"],
            tags=cells["pos"],
            chunk_ends=cells.get("chunk_ends", []),
            levels=self.controls.describe([levels[row] for levels in self._levels.values()]),
            warnings=[name for name, applies in self.warnings.items() if applies[row]],
            phrases=self.phrases.of(row, image_id, text) if self.phrases else [],
            size=self.phrases.size_of(image_id) if self.phrases else None,
        )


def _read_captions(corpus: Path, annotations: Path, ground: Path | None) -> pa.Table:
    """The annotations with each caption's `text`, and with any grounded chunks."""
    table = read_table(annotations / stored.ANNOTATIONS)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    columns["text"] = stored.joined(table, read_table(corpus / CAPTIONS, NAMING), "caption_id", "text")
    if ground and not (corpus / BOXES).exists():
        columns["chunk_ends"] = read_table(ground / stored.ANNOTATIONS, ["chunk_ends"])[0]
    return pa.table(columns).combine_chunks()


def _followed(column: pa.ChunkedArray, more: list[str]) -> pa.Array:
    return pa.concat_arrays([*column.chunks, pa.array(more, pa.string())])


def _matches(audit: Path | None, ids: pa.Array, texts: pa.Array, originals: Mapping[str, str]) -> np.ndarray:
    """Each caption's match, or NaN. A reworded one keeps that of its written text until the next audit."""
    if not audit:
        return np.full(len(ids), np.nan)
    scored = read_table(audit / CAPTIONS, ["caption_id", "text", "match"])
    scored = scored.take(pc.index_in(ids, scored["caption_id"]))
    written = pa.array(originals.values(), pa.string()).take(
        pc.index_in(ids, pa.array(originals, pa.string()))
    )
    is_same = pc.or_kleene(pc.equal(scored["text"], texts), pc.equal(scored["text"], written))
    return pc.if_else(is_same, scored["match"], None).to_numpy()


def _check_change(caption: ReviewedCaption, after: Change, controls: Controls, applied: Change) -> None:
    """Refuse a correction that a stage would refuse or pass over. `applied` is the one that they have."""
    known = list(map(column_key, controls.names))
    for name in after.labels:
        if column_key(name) not in known:
            raise UserError(f"There is no signal '{name[:40]}'. {suggest(name, known)}")
    corrected_levels({column_key(name): level for name, level in after.labels.items()}, controls, PLACE)
    text = clean_caption(after.new_caption, PLACE) or caption.written
    phrases = {phrase.name: caption.text[phrase.start : phrase.end] for phrase in caption.phrases}
    for name, boxes in after.boxes.items():
        if name in phrases and caption.size:
            on_photo(boxes, *caption.size, PLACE)
            if phrases[name].lower() not in text.lower() and not after.drop:
                raise UserError(
                    f"The boxes of {name!r} are corrected, and the new text would lack those words. Keep the "
                    "words. Or remove this caption's corrections, and apply the text before you move a box."
                )
        elif name not in caption.correction.boxes | applied.boxes:
            raise UserError(f"This caption has no phrase {name[:80]!r}. Choose one that it has.")
    if after.new_caption:
        # The corpus stage finds the marked phrases from the written text, and not from an earlier correction.
        marked = tuple(
            Mention(each.start, each.end, "", ()) for each in caption.phrases if each.score is None
        )
        for old, new in ((caption.text, caption.written), (caption.written, text)):
            marked = moved_mentions(marked, old, new, PLACE)
