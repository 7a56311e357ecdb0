"""The files of an annotation result, and reading them back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from capsteer.annotate.settings import AnnotateSettings
from capsteer.annotate.signals.controls import Controls, Signal
from capsteer.annotate.text.vocabulary import Vocabulary
from capsteer.common.errors import UserError
from capsteer.common.files import read_document
from capsteer.common.parquet import read_table
from capsteer.common.settings import Split

TAGS = "tags.parquet"  # of the tag stage, whose columns the annotations start with
ANNOTATIONS = "annotations.parquet"
VOCABULARY = "vocabulary.json"
SCHEME = "scheme.json"
FREQUENCIES = "document_frequencies.parquet"
STATISTICS = "statistics.json"

# The types of the columns that hold a list for each caption.
WORDS = pa.list_(pa.string())
POSITIONS = pa.list_(pa.int32())

Value = TypeVar("Value")


def column_of(signal: Signal) -> str:
    """The name of the column that stores a signal's levels."""
    return "length_level" if signal.name == "length" else signal.name


def values_of(signal: Signal) -> list[Any]:
    """What is stored for each of a signal's levels: a number for length, and a name for all others."""
    return list(range(len(signal.levels)) if signal.name == "length" else signal.levels)


def levels_in(table: pa.Table, signal: Signal) -> np.ndarray:
    """The place among the signal's levels of each caption's, in a table of annotations."""
    return pc.index_in(table[column_of(signal)], pa.array(values_of(signal))).to_numpy()


def of_split(table: pa.Table, split: str) -> pa.Table:
    """The rows of one split."""
    return table.filter(pc.equal(table["split"], split))


def joined(table: pa.Table, other: pa.Table, key: str, column: str) -> pa.ChunkedArray:
    """A column of another table, in the order of this one's rows. Both tables have the column `key`."""
    return other[column].take(pc.index_in(table[key], other[key]))


@dataclass
class AnnotatedPhoto:
    """A photo's captions, in lists that run in step.

    Chunk ends, regions and entities are filled for a pointer model, and texts for a pretrained one. Tags and
    keywords are for one that learns to take words.
    """

    image_id: str
    caption_ids: list[str] = field(default_factory=list)
    tokens: list[list[str]] = field(default_factory=list)
    levels: list[tuple[int, ...]] = field(default_factory=list)
    chunk_ends: list[list[int]] = field(default_factory=list)
    regions: list[tuple[int, ...]] = field(default_factory=list)  # each caption's entities, numbered from 1
    entities: list[list[int]] = field(default_factory=list)  # each entity's boxes, as rows of the features
    texts: list[str] = field(default_factory=list)  # as the corpus has them
    tags: list[list[str]] = field(default_factory=list)
    keywords: list[tuple[tuple[int, int], ...]] = field(default_factory=list)  # see `train.data.keywords`

    def reference_groups(self) -> list[list[int]]:
        """The captions' numbers, grouped by region sequence in order of first appearance.

        The captions of a group are each other's references. Without regions, all are one group.
        """
        if not self.regions:
            return [list(range(len(self.tokens)))]
        groups: dict[tuple[int, ...], list[int]] = {}
        for caption, sequence in enumerate(self.regions):
            groups.setdefault(sequence, []).append(caption)
        return list(groups.values())

    def among_peers(self, captions: Sequence[Value]) -> list[list[Value]]:
        """For each caption, those of `captions` that are in its reference group. A group shares a list."""
        found: dict[int, list[Value]] = {}
        for group in self.reference_groups():
            shared = [captions[peer] for peer in group]
            found |= dict.fromkeys(group, shared)
        return [found[caption] for caption in range(len(captions))]

    def examples(self) -> list[int]:
        """The captions that are asked for in evaluation: all, or the first with each region sequence."""
        groups = self.reference_groups()
        return [group[0] for group in groups] if self.regions else groups[0]


def read_scheme(annotations: Path) -> AnnotateSettings:
    """The settings with which an annotation result was made."""
    return AnnotateSettings(**read_document(annotations / SCHEME))


def read_vocabulary(annotations: Path) -> Vocabulary:
    """The vocabulary in the folder of an annotation result or a count result."""
    return Vocabulary(read_document(annotations / VOCABULARY)["words"])


def read_split(
    annotations: Path, split: Split, controls: Controls, regions: bool = False
) -> list[AnnotatedPhoto]:
    """The photos of one split, with the levels of the given signals, and with their regions if asked."""
    table = of_split(read_table(annotations / ANNOTATIONS), split)
    levels = []
    for signal in controls.signals:
        if column_of(signal) not in table.column_names:
            raise UserError(
                f"The annotations lack '{signal.name}'. "
                "Add it to annotate.extra_signals or corpus.signal_columns."
            )
        levels.append(list(map(values_of(signal).index, table[column_of(signal)].to_pylist())))

    photos: dict[str, AnnotatedPhoto] = {}
    columns = (table[name].to_pylist() for name in ("image_id", "caption_id", "tokens"))
    for image_id, caption_id, tokens, *caption_levels in zip(*columns, *levels, strict=True):
        photo = photos.setdefault(image_id, AnnotatedPhoto(image_id))
        photo.caption_ids.append(caption_id)
        photo.tokens.append(tokens)
        photo.levels.append(tuple(caption_levels))
    if regions:
        _add_regions(photos, table)
    return list(photos.values())


def _add_regions(photos: dict[str, AnnotatedPhoto], table: pa.Table) -> None:
    """Fill in the photos' chunk ends, region sequences and entities, from their rows of the table."""
    if "region_boxes" not in table.column_names:
        raise UserError(
            "The region-pointer model needs captions whose phrases are tied to boxes. Give it the result "
            "of `capsteer ground`, or a corpus with markup (corpus.format=entities, annotate.chunks=markup)."
        )
    numbers: dict[tuple[str, str], int] = {}
    columns = (table[name].to_pylist() for name in ("image_id", "chunk_ends", "region_ids", "region_boxes"))
    for image_id, chunk_ends, chains, boxes in zip(*columns, strict=True):
        photo = photos[image_id]
        for chain, rows in zip(chains, boxes, strict=True):
            if (image_id, chain) not in numbers:
                photo.entities.append(rows)
                numbers[image_id, chain] = len(photo.entities)
        photo.chunk_ends.append(chunk_ends)
        photo.regions.append(tuple(numbers[image_id, chain] for chain in chains))
