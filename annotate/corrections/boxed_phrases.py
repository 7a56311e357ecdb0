"""The phrases of captions with their boxes, looked up one caption at a time for a review."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from capsteer.annotate.chunks.mentions import BOXES, MENTIONS
from capsteer.annotate.corrections.boxes import phrase_names
from capsteer.annotate.records import CAPTIONS
from capsteer.common.boxes import Box
from capsteer.common.parquet import read_table


@dataclass(frozen=True)
class Phrase:
    """Characters `start` to `end` of a caption, and the boxes that show them, in pixels."""

    name: str  # what the corrections table calls it
    start: int
    end: int
    boxes: list[Box]
    score: float | None  # the detector's; a phrase that people marked has none


class Phrases:
    """The phrases of a corpus with markup or of a `ground` result, by the place of their caption's id."""

    def __init__(self, folder: Path, caption_ids: pa.ChunkedArray) -> None:
        self.is_model_labelled = (folder / MENTIONS).exists()
        mentions = read_table(folder / MENTIONS) if self.is_model_labelled else _marked(folder)
        rows = pc.fill_null(pc.index_in(mentions["caption_id"], caption_ids), -1).to_numpy()
        order = np.argsort(rows, kind="stable")[(rows < 0).sum() :]
        self._mentions = mentions.take(order).combine_chunks()
        self._rows = rows[order]
        self._count = len(caption_ids)
        self._boxes = read_table(folder / BOXES)
        self._photos = {image_id: row for row, image_id in enumerate(self._boxes["image_id"].to_pylist())}

    def size_of(self, image_id: str) -> tuple[float, float] | None:
        """The width and the height that a photo's boxes refer to."""
        photo = self._photo(image_id)
        return (photo["width"], photo["height"]) if photo else None

    def of(self, row: int, image_id: str, text: str) -> list[Phrase]:
        """The phrases of one caption."""
        first, end = np.searchsorted(self._rows, [row, row + 1])
        mentions = self._mentions[first:end].to_pylist()
        names = phrase_names(each.get("phrase") or text[each["start"] : each["end"]] for each in mentions)
        photo = self._photo(image_id)
        owned = list(zip(photo.get("boxes", ()), photo.get("chains", ()), strict=True))
        return [
            Phrase(
                name,
                mention["start"],
                mention["end"],
                [tuple(np.round(box, 1).tolist()) for box, chains in owned if mention["chain"] in chains],
                mention.get("score"),
            )
            for name, mention in zip(names, mentions, strict=True)
        ]

    def without_box(self) -> np.ndarray:
        """Whether each caption has a phrase without a box."""
        return self._any(~self._mentions["has_box"].to_numpy())

    def scored_below(self, score: float) -> np.ndarray:
        """Whether each caption has a phrase of which the detector is less sure than that."""
        return self._any(self._mentions["score"].to_numpy() < score)

    def _any(self, chosen: np.ndarray) -> np.ndarray:
        return np.bincount(self._rows[chosen], minlength=self._count) > 0

    def _photo(self, image_id: str) -> dict:
        row = self._photos.get(image_id)
        return {} if row is None else self._boxes[row : row + 1].to_pylist()[0]


def _marked(corpus: Path) -> pa.Table:
    """A row for each marked phrase."""
    captions = read_table(corpus / CAPTIONS, ["caption_id", "mentions"])
    mentions = captions["mentions"].combine_chunks()
    owners = captions["caption_id"].take(mentions.value_parent_indices())
    return pa.Table.from_struct_array(mentions.flatten()).append_column("caption_id", owners)
