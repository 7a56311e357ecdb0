"""Changing captions' levels, and accounting for every row of the corrections table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from capsteer.annotate.corpus.photos import photo_files
from capsteer.annotate.corpus.records import CAPTIONS
from capsteer.annotate.corrections.captions import read_edits
from capsteer.annotate.corrections.table import DROP, NEW_CAPTION, CaptionKey, Correction, by_caption, merged
from capsteer.annotate.signals.controls import Controls
from capsteer.annotate.summary.statistics import Corrected
from capsteer.annotate.tables.cells import column_key
from capsteer.common.errors import UserError, suggest
from capsteer.common.io.tables import read_table
from capsteer.common.photos.names import NameRule, PhotoNames

MISSPELT = 0.75  # a column that is this much like a known one is refused, and any other is left unread


def correct_labels(
    labels: np.ndarray,
    caption_ids: pa.ChunkedArray,
    controls: Controls,
    corrections: Sequence[Correction],
    corpus: Path,
    rule: NameRule,
) -> Corrected:
    """Change the levels (captions, signals) in place, and return what the whole table has done."""
    for row in corrections:  # also those that no longer apply
        list(corrected_levels(row, controls))
    grouped = by_caption(corrections, PhotoNames(photo_files(corpus)), rule)
    places = _places({image_id for image_id, _ in grouped}, caption_ids, corpus)
    edits = read_edits(corpus)
    applied = set(map(tuple, edits["applied"]))
    before = labels.copy()
    stale = []
    for (image_id, text), rows in grouped.items():
        found = []
        if image_id:
            correction = merged(rows)
            found = places.get((image_id, correction.new_caption or text), [])
            for signal, level in corrected_levels(correction, controls):
                labels[found, signal] = level
        for row in rows:
            if (row.image, row.caption) not in applied and (row.edits or not found):
                fault = f"has no caption {row.caption[:80]!r}" if image_id else "is not in the corpus"
                stale.append(f"{row.place}: {row.image} {fault}")
    return {
        "captions_changed": edits["changed"],
        "captions_dropped": edits["dropped"],
        "labels_changed": int((labels != before).sum()),
        "stale_rows": stale,
        "unread_columns": sorted(
            {name for row in corrections for name in row.labels} - set(map(column_key, controls.names))
        ),
    }


def corrected_levels(correction: Correction, controls: Controls) -> Iterator[tuple[int, int]]:
    """The place of each signal that a row corrects, and of its new level."""
    signals = {column_key(name): place for place, name in enumerate(controls.names) if name != "length"}
    for name, written in correction.labels.items():
        if name == "length":
            raise UserError(
                f"{correction.place}: the length is counted. Correct the caption, under {NEW_CAPTION}."
            )
        if name not in signals:
            if meant := get_close_matches(name, [*signals, NEW_CAPTION, DROP], n=1, cutoff=MISSPELT):
                raise UserError(f"{correction.place}: unknown column '{name}'. Did you mean '{meant[0]}'?")
            continue
        levels = list(map(str, controls.signals[signals[name]].levels))
        if not (level := level_meant(written, levels)):
            raise UserError(
                f"{correction.place}: {name} has no level {written[:40]!r}. {suggest(written, levels)}"
            )
        yield signals[name], levels.index(level)


def level_meant(written: str, levels: Sequence[str]) -> str:
    """The level that a cell names, as written or else in another case. It is empty if there is none."""
    alike = (level for level in levels if level.casefold() == written.casefold())
    return written if written in levels else next(alike, "")


def _places(image_ids: set[str], caption_ids: pa.ChunkedArray, corpus: Path) -> dict[CaptionKey, list[int]]:
    """Where among `caption_ids` the captions of these photos are."""
    captions = read_table(corpus / CAPTIONS, ["caption_id", "image_id", "text"])
    captions = captions.filter(pc.is_in(captions["image_id"], pa.array(image_ids, pa.string())))
    rows = pc.index_in(captions["caption_id"], caption_ids).to_pylist()
    places = defaultdict(list)
    for caption, row in zip(captions.to_pylist(), rows, strict=True):
        if row is not None:
            places[caption["image_id"], caption["text"]].append(row)
    return places
