"""The annotate stage: levels, vocabulary and document frequencies, and reading them back."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from capsteer.annotate.corpus import IMAGES
from capsteer.annotate.ngrams import DocumentFrequencies
from capsteer.annotate.settings import AnnotateSettings
from capsteer.annotate.signals import Controls, Signal
from capsteer.annotate.tagging import CHUNK, TAGS
from capsteer.annotate.vocabulary import SPECIAL_WORDS, UNKNOWN, Vocabulary
from capsteer.common.errors import UserError
from capsteer.common.files import read_document, write_document
from capsteer.common.progress import progress
from capsteer.common.settings import Outcome, Split
from capsteer.common.tables import read_columns, read_table, write_table

ANNOTATIONS = "annotations.parquet"
VOCABULARY = "vocabulary.json"
SCHEME = "scheme.json"
FREQUENCIES = "document_frequencies.parquet"
STATISTICS = "statistics.json"


def annotate_corpus(settings: AnnotateSettings, corpus: Path, tagged: Path, out: Path) -> Outcome:
    controls = Controls.from_settings(settings)
    table = read_table(tagged / TAGS)
    image_ids, tokens, tags = (table[name].to_pylist() for name in ("image_id", "tokens", "pos"))
    split_of = dict(zip(*read_columns(corpus / IMAGES, "image_id", "split"), strict=True))
    splits = [split_of[image_id] for image_id in image_ids]

    training = [row for row, split in enumerate(splits) if split == "train"]
    vocabulary = Vocabulary.count((tokens[row] for row in training), settings.min_count)
    documents: dict[str, list[list[int]]] = {}
    for row in training:
        documents.setdefault(image_ids[row], []).append(vocabulary.encode(tokens[row]))

    table = table.add_column(2, "split", pa.array(splits))
    histograms = {}
    for signal, levels in zip(controls.signals, _label(controls, tokens, tags).T, strict=True):
        table = table.append_column(_column(signal), pa.array(_stored_values(signal)).take(levels))
        counts = np.bincount(levels, minlength=len(signal.levels)).tolist()
        histograms[signal.name] = dict(zip(signal.levels, counts, strict=True))

    unknown = sum(ids.count(UNKNOWN) for captions in documents.values() for ids in captions)
    statistics = {
        "captions": Counter(splits),
        "training_words": sum(len(tokens[row]) for row in training),
        "unknown_training_words": unknown,
        "levels": histograms,
    }
    write_table(out / ANNOTATIONS, table)
    write_document(out / VOCABULARY, {"words": vocabulary.words})
    write_document(out / SCHEME, settings.model_dump())
    write_document(out / STATISTICS, statistics)
    DocumentFrequencies.count(list(documents.values())).save(out / FREQUENCIES)
    return Outcome({"captions": len(tokens), "vocabulary": len(vocabulary) - len(SPECIAL_WORDS)})


def _label(controls: Controls, tokens: list[list[str]], tags: list[list[str]]) -> np.ndarray:
    parts = []
    with progress("labelling captions", len(tokens)) as advance:
        for start in range(0, len(tokens), CHUNK):
            parts.append(controls.label(tokens[start : start + CHUNK], tags[start : start + CHUNK]))
            advance(len(parts[-1]))
    return np.concatenate(parts)


def _column(signal: Signal) -> str:
    return "length_level" if signal.name == "length" else signal.name


def _stored_values(signal: Signal) -> list[Any]:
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
        if _column(signal) not in table.column_names:
            raise UserError(f"The annotations lack '{signal.name}'. Add it to annotate.extra_signals.")
        levels.append(list(map(_stored_values(signal).index, table[_column(signal)].to_pylist())))

    photos: dict[str, AnnotatedPhoto] = {}
    columns = (table[name].to_pylist() for name in ("image_id", "caption_id", "tokens"))
    for image_id, caption_id, tokens, *caption_levels in zip(*columns, *levels, strict=True):
        photo = photos.setdefault(image_id, AnnotatedPhoto(image_id))
        photo.caption_ids.append(caption_id)
        photo.tokens.append(tokens)
        photo.levels.append(tuple(caption_levels))
    return list(photos.values())
