"""The files of an annotation result, and reading them back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from capsteer.annotate.settings import AnnotateSettings
from capsteer.annotate.signals import Controls, Signal
from capsteer.annotate.vocabulary import Vocabulary
from capsteer.common.errors import UserError
from capsteer.common.files import read_document
from capsteer.common.settings import Split
from capsteer.common.tables import read_table

ANNOTATIONS = "annotations.parquet"
VOCABULARY = "vocabulary.json"
SCHEME = "scheme.json"
FREQUENCIES = "document_frequencies.parquet"
STATISTICS = "statistics.json"


def column_of(signal: Signal) -> str:
    return "length_level" if signal.name == "length" else signal.name


def values_of(signal: Signal) -> list[Any]:
    """Length levels are stored by number, all others by name."""
    return list(range(len(signal.levels)) if signal.name == "length" else signal.levels)


@dataclass
class AnnotatedPhoto:
    """A photo's captions; the three lists run in step."""

    image_id: str
    caption_ids: list[str] = field(default_factory=list)
    tokens: list[list[str]] = field(default_factory=list)
    levels: list[tuple[int, ...]] = field(default_factory=list)


def read_scheme(annotations: Path) -> AnnotateSettings:
    return AnnotateSettings(**read_document(annotations / SCHEME))


def read_vocabulary(annotations: Path) -> Vocabulary:
    return Vocabulary(read_document(annotations / VOCABULARY)["words"])


def read_split(annotations: Path, split: Split, controls: Controls) -> list[AnnotatedPhoto]:
    """The photos of one split, with the levels of the given signals."""
    table = read_table(annotations / ANNOTATIONS)
    table = table.filter(table["split"].to_numpy() == split)
    levels = []
    for signal in controls.signals:
        if column_of(signal) not in table.column_names:
            raise UserError(f"The annotations lack '{signal.name}'. Add it to annotate.extra_signals.")
        levels.append(list(map(values_of(signal).index, table[column_of(signal)].to_pylist())))

    photos: dict[str, AnnotatedPhoto] = {}
    columns = (table[name].to_pylist() for name in ("image_id", "caption_id", "tokens"))
    for image_id, caption_id, tokens, *caption_levels in zip(*columns, *levels, strict=True):
        photo = photos.setdefault(image_id, AnnotatedPhoto(image_id))
        photo.caption_ids.append(caption_id)
        photo.tokens.append(tokens)
        photo.levels.append(tuple(caption_levels))
    return list(photos.values())
