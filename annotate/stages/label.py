"""The annotate stage: levels, chunks and statistics, and the corrections of its labels.

The corrections follow the labelling as a stage of their own, so that one more of them labels nothing again.
"""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from capsteer.annotate import annotations as stored
from capsteer.annotate.annotations import POSITIONS, TAGS
from capsteer.annotate.chunks.chunker import load_chunker
from capsteer.annotate.chunks.mentions import with_regions
from capsteer.annotate.corrections.labels import correct_labels
from capsteer.annotate.corrections.table import Correction
from capsteer.annotate.records import IMAGES, LABELS, Notes
from capsteer.annotate.settings import AnnotateSettings
from capsteer.annotate.signals.controls import Controls, Signal, column_levels
from capsteer.annotate.signals.length import even_edges
from capsteer.annotate.stages.tokens import map_parts
from capsteer.annotate.statistics import (
    END_TAGS_PLOT,
    END_TAGS_TABLE,
    CorrectionSummary,
    Statistics,
    count_end_tags,
    describe_splits,
    read_statistics,
    score_chunker,
    write_end_tags,
    write_statistics,
)
from capsteer.annotate.text.ngrams import TAGGED, lengths, tokens_and_tags
from capsteer.annotate.text.vocabulary import SPECIAL_WORDS
from capsteer.common.console import silenced
from capsteer.common.errors import UserError, some_of
from capsteer.common.files import write_document
from capsteer.common.parquet import read_table, write_table
from capsteer.common.photo_names import NameRule
from capsteer.common.pools import EMBEDDED, Cluster, Pool
from capsteer.common.resources import collector_paused
from capsteer.common.settings import Outcome

# A level is too rare to learn when it has fewer training captions than both of these.
RARE_SHARE = 0.01
RARE_COUNT = 200
FEW_CAPTIONS = 200
RARE = "levels have almost no training captions"
WORDLESS = "captions that the tokeniser leaves empty"

STALE_ROWS_SHOWN = 10
COPIED = (
    stored.ANNOTATIONS,
    stored.VOCABULARY,
    stored.FREQUENCIES,
    stored.SCHEME,
    END_TAGS_TABLE,
    END_TAGS_PLOT,
)


@collector_paused()
def annotate_corpus(
    settings: AnnotateSettings,
    corpus: Path,
    tagged: Path,
    counted: Path,
    out: Path,
    cluster: Cluster = EMBEDDED,
) -> Outcome:
    """Give the tagged captions their levels and chunks, and write them into `out` with their statistics."""
    notes = Notes.load(corpus)
    vocabulary = stored.read_vocabulary(counted)
    table = _with_splits(read_table(tagged / TAGS), read_table(corpus / IMAGES), notes)
    if settings.length_edges == "auto":
        words = lengths((stored.of_split(table, "train") or table)["tokens"])
        settings = settings.model_copy(update={"length_edges": even_edges(words.tolist())})
    settings, from_columns = _with_own_levels(settings, table, corpus)
    controls = Controls.from_settings(settings)
    with cluster.open() as pool:
        parts = map_parts(pool, partial(_label, settings), table.select(TAGGED), "labelling captions")
        labels = np.concatenate(parts)
        for name, levels in from_columns.items():
            labels[:, controls.names.index(name)] = levels
        labelled, histograms = _with_levels(table, labels, controls, notes)
        table = _with_chunks(labelled, settings, corpus, pool)

    statistics = Statistics(
        vocabulary=len(vocabulary) - len(SPECIAL_WORDS),
        levels=histograms,
        splits=describe_splits(table, vocabulary),
        skipped=notes.skipped,
        examples=notes.examples,
        warnings=notes.warnings,
    )
    if "chunk_ends" in labelled.column_names and settings.is_english:  # there is markup to score it on
        statistics["chunker"] = score_chunker(labelled, settings.tagger)
    if "chunk_ends" in table.column_names and len(training := stored.of_split(table, "train")):
        statistics["chunk_end_tags"] = count_end_tags(training)
        write_end_tags(statistics["chunk_end_tags"], out)

    write_table(out / stored.ANNOTATIONS, table)
    for name in (stored.VOCABULARY, stored.FREQUENCIES):  # so that one folder has all that training reads
        shutil.copyfile(counted / name, out / name)
    write_document(out / stored.SCHEME, settings.stored())
    write_statistics(out, statistics)
    skipped = {WORDLESS: notes.skipped[WORDLESS]} if WORDLESS in notes.skipped else {}
    return Outcome({"captions": len(table)}, skipped)


def _with_own_levels(
    settings: AnnotateSettings, table: pa.Table, corpus: Path
) -> tuple[AnnotateSettings, dict[str, list[int]]]:
    """The settings with the levels of the user's own signals, and each caption's level in each column."""
    levels, numbers = {}, {}
    if (corpus / LABELS).exists():
        cells = read_table(corpus / LABELS)
        cells = cells.take(pc.index_in(table["caption_id"], cells["caption_id"]))
        for name in cells.column_names[1:]:
            fixed = settings.column_levels.get(name, ())
            levels[name], numbers[name] = column_levels(name, cells[name].to_pylist(), fixed)
    extra = list(settings.extra_sources)
    signals = Controls.from_settings(settings, extra).signals
    own = {name: list(map(str, signal.levels)) for name, signal in zip(extra, signals, strict=True)}
    return settings.model_copy(update={"column_levels": levels, "signal_levels": own}), numbers


def _with_splits(table: pa.Table, images: pa.Table, notes: Notes) -> pa.Table:
    """The captions that have tokens, with a column for their photo's split. The others are noted."""
    table = table.add_column(2, "split", stored.joined(table, images, "image_id", "split"))
    empty = lengths(table["tokens"]) == 0
    if empty.all():
        raise UserError("The tokeniser leaves no caption a word. Use --set annotate.tokenizer=ptb.")
    for caption_id in table["caption_id"].filter(empty).to_pylist():
        notes.skip(WORDLESS, caption_id)
    return table.filter(~empty) if empty.any() else table


def _label(settings: AnnotateSettings, captions: pa.RecordBatch) -> np.ndarray:
    return Controls.from_settings(settings).label(*tokens_and_tags(captions))


def _chunk(settings: AnnotateSettings, captions: pa.RecordBatch) -> pa.Array:
    return pa.array(map(load_chunker(settings.tagger), *tokens_and_tags(captions)), POSITIONS)


def _with_levels(
    table: pa.Table, labels: np.ndarray, controls: Controls, notes: Notes
) -> tuple[pa.Table, dict[str, dict[str, int]]]:
    """The table with a column for each signal, and the number of captions by signal and level."""
    histograms = {}
    in_training = pc.equal(table["split"], "train").to_numpy()
    for signal, levels in zip(controls.signals, labels.T, strict=True):
        table = table.append_column(stored.column_of(signal), pa.array(stored.values_of(signal)).take(levels))
        everywhere = np.bincount(levels, minlength=len(signal.levels))
        histograms[signal.name] = dict(zip(signal.levels, everywhere.tolist(), strict=True))
        _warn_of_rare_levels(signal, np.bincount(levels[in_training], minlength=len(signal.levels)), notes)
    return table, histograms


def _warn_of_rare_levels(signal: Signal, counts: np.ndarray, notes: Notes) -> None:
    """Warn of the levels that are too rare to learn, given each level's number of training captions."""
    enough = max(1, min(RARE_COUNT, RARE_SHARE * counts.sum()))
    rare = [f"{name} ({count})" for name, count in zip(signal.levels, counts, strict=True) if count < enough]
    is_built_in = signal.name in ("length", "tense")
    if not rare or (is_built_in and counts.sum() < FEW_CAPTIONS):  # then only the starter can be trained
        return
    remedy = "The starter knows them already. For any other model, add" if is_built_in else "Add"
    other = ", or change annotate.length_edges" if signal.name == "length" else ""
    notes.warn(f"These {signal.name} {RARE}: {', '.join(rare)}. {remedy} such captions{other}.")


def _with_chunks(table: pa.Table, settings: AnnotateSettings, corpus: Path, pool: Pool) -> pa.Table:
    """The table with its final chunks: predicted ones, or marked ones with their boxes and examples."""
    marked = "region_ids" in table.column_names
    if settings.chunks == "pos":
        parts = map_parts(pool, partial(_chunk, settings), table.select(TAGGED), "chunking captions")
        table = table.drop_columns(["chunk_ends", "region_ids"]) if marked else table
        return table.append_column("chunk_ends", pa.chunked_array(parts))
    return with_regions(table, corpus) if marked else table


def correct_annotations(
    corrections: Sequence[Correction], corpus: Path, annotations: Path, out: Path, names: NameRule
) -> Outcome:
    """Write the annotations into `out` with their labels corrected. `names` matches the table's photos."""
    controls = Controls.from_settings(stored.read_scheme(annotations))
    table, statistics = read_table(annotations / stored.ANNOTATIONS), read_statistics(annotations)
    columns = list(map(stored.column_of, controls.signals))
    labels = np.column_stack([stored.levels_in(table, signal) for signal in controls.signals])
    corrected = correct_labels(labels, table["caption_id"], controls, corrections, corpus, names)
    notes = Notes(warnings=[warning for warning in statistics["warnings"] if RARE not in warning])
    with silenced():  # the labelling has printed its warnings, and the summary repeats them
        changed, statistics["levels"] = _with_levels(table.drop_columns(columns), labels, controls, notes)
    _warn_of_idle_corrections(corrected, notes)

    for name in COPIED:
        if (annotations / name).exists():
            shutil.copyfile(annotations / name, out / name)
    if corrected["labels_changed"]:  # otherwise the very bytes stay, and nothing is trained again
        write_table(out / stored.ANNOTATIONS, changed.select(table.column_names))
    statistics["corrections"], statistics["warnings"] = corrected, notes.warnings
    write_statistics(out, statistics)
    return Outcome({"captions": len(table), "corrected labels": corrected["labels_changed"]})


def _warn_of_idle_corrections(corrected: CorrectionSummary, notes: Notes) -> None:
    if columns := corrected["unread_columns"]:
        notes.warn(
            f"These columns of the corrections are not read: {some_of(columns)}. The table may have "
            "new_caption, drop, phrase, boxes, occurrence, note, and a column for each signal."
        )
    if rows := corrected["stale_rows"]:
        rest = f"\n  {stored.STATISTICS} lists them all." if len(rows) > STALE_ROWS_SHOWN else ""
        listed = "".join(f"\n  {row}" for row in rows[:STALE_ROWS_SHOWN])
        notes.warn(
            f"These corrections no longer apply, and change nothing. Update or delete them.{listed}{rest}"
        )
