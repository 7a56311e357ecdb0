"""The corpus stage: a data folder's caption files become tables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path

import pyarrow as pa

from capsteer.annotate.chunks import mentions
from capsteer.annotate.corpus import leaks
from capsteer.annotate.corpus.lists import read_excluded, read_lists
from capsteer.annotate.corpus.photo_lookup import photos_and_others, write_packed
from capsteer.annotate.corpus.sources import FolderFacts, find_sources
from capsteer.annotate.corpus.splits import choose_splits, separate_namesakes
from capsteer.annotate.corrections.boxes import correct_marked_boxes
from capsteer.annotate.corrections.captions import edit_captions, write_dropped
from capsteer.annotate.corrections.table import corrections_of
from capsteer.annotate.readers.entities import flickr8k_names
from capsteer.annotate.readers.registry import read_caption_file, reader_for
from capsteer.annotate.records import (
    CAPTIONS,
    IMAGES,
    LABELS,
    Caption,
    Notes,
    caption_ids,
    is_photo_or_address,
)
from capsteer.annotate.settings import CorpusSettings
from capsteer.annotate.tables.caption_file import CaptionFile, corpus_encoding
from capsteer.common.console import progress
from capsteer.common.errors import UserError, some_of, suggest
from capsteer.common.files import file_digest
from capsteer.common.parquet import write_table
from capsteer.common.resources import collector_paused
from capsteer.common.settings import SPLITS, Outcome, Split
from capsteer.common.stamps import STAMPS

# Fields of the outcome's details, and so of the manifest.
SPLIT_SOURCE = "splits"
REMARKS = "remarks"  # one a line

GENERATED = "captions that a model wrote and nobody has changed"
ACCEPTING = (
    "A model's caption counts once you have edited it. To accept one as it is, empty its cell in the column "
    f"options; for text files, deleting {STAMPS} accepts all."
)


@collector_paused()
def build_corpus(
    settings: CorpusSettings, data: Path, out: Path, digest: leaks.Digest = file_digest
) -> Outcome:
    """Read the caption files in `data`, and write the tables of photos, captions and boxes into `out`.

    `digest` gives the digest of a photo's file, by which copies are found.
    """
    reader = reader_for(settings.format)
    if not reader.has_captions:
        return _build_photo_corpus(settings, data, out)
    sources = find_sources(settings, data)
    facts = FolderFacts.of(settings, data, sources)
    encoding = corpus_encoding(settings.encoding)
    notes = Notes()
    lists = read_lists(sources.lists, sources.karpathy, encoding)
    renamed = flickr8k_names(name for listed in lists.values() for name in listed.names)
    first = CaptionFile(sources.captions[0], encoding, renamed, settings.fields, notes, sources.photo_lists)
    by_file = _read(sources.captions, first, settings.format)
    _leave_out_generated(chain.from_iterable(by_file), notes)
    separate_namesakes(by_file, facts, settings.photo_folders)
    splits, split_source = choose_splits(by_file, lists, facts, settings, notes)
    read = list(chain.from_iterable(by_file))
    excluded = set()
    if sources.exclude:
        excluded = read_excluded(sources.exclude, read, encoding, renamed, settings.list_names)

    corrections = corrections_of(settings, data)
    edit_captions(read, corrections, settings.list_names, out, excluded)
    kept = dict(_usable(read, splits, excluded, notes))
    if not kept:
        reasons = "".join(f" Left out: {number:,} {reason}." for reason, number in notes.skipped.items())
        remedy = ACCEPTING if GENERATED in notes.skipped else "Check the file."
        raise UserError(f"{some_of(sources.captions)} holds no usable captions.{reasons} {remedy}")
    files = _files(kept.values())
    for image_id in _surplus_photos(files, splits, settings):
        notes.skip(f"photos beyond corpus.most_{splits[image_id]}_photos", image_id)
        del files[image_id]
    _write_photos(out, files, splits, kept.values(), sources.captions)
    if not settings.keep_copies and (
        copies := leaks.training_copies(leaks.photos_to_compare(settings, data, out), out, digest)
    ):
        for image_id in copies:
            notes.skip(leaks.COPIES, image_id)
            del files[image_id]
        leaks.set_aside(out)
        _write_photos(out, files, splits, kept.values(), sources.captions)
    kept = {caption_id: caption for caption_id, caption in kept.items() if caption.image_id in files}

    columns = {
        "caption_id": list(kept),
        "image_id": [caption.image_id for caption in kept.values()],
        "text": [caption.text for caption in kept.values()],
    }
    if reader.has_boxes:
        boxes = reader.read_boxes(first, files)
        correct_marked_boxes(kept, boxes, corrections, settings.list_names, out)
        mentions.write_boxes(out, boxes)
        columns["mentions"] = mentions.mention_column(kept.values(), boxes)
    write_table(out / CAPTIONS, columns)
    write_dropped(read, kept, splits, out)
    if settings.signal_columns:
        write_table(out / LABELS, _labels(kept, settings.signal_columns, sources.captions, notes))
    notes.save(out)
    kept_splits = [splits[image_id] for image_id in files]
    counts: dict[str, float] = {f"{split} photos": kept_splits.count(split) for split in SPLITS}
    return Outcome(counts | {"captions": len(kept)}, notes.skipped, _details(split_source, notes))


def _leave_out_generated(captions: Iterable[Caption], notes: Notes) -> None:
    """Mark the captions that are still a model's own. They would teach it nothing, and flatter its scores."""
    generated = [caption for caption in captions if caption.is_generated and not caption.left_out]
    for caption in generated:
        caption.left_out = GENERATED
    if generated:
        notes.remark(ACCEPTING)


def _build_photo_corpus(settings: CorpusSettings, data: Path, out: Path) -> Outcome:
    """Write a corpus of all photos in the photo folder, with no captions. Other files are counted."""
    names, others = photos_and_others(settings, data)
    notes = Notes()
    unnamed = [Caption(name, name, "", name) for name in names]
    splits, split_source = choose_splits([unnamed], {}, FolderFacts([""]), settings, notes)
    surplus = set(_surplus_photos(names, splits, settings))
    names = [name for name in names if name not in surplus]
    ids = pa.array(names, pa.string())
    nothing = pa.array([], pa.string())
    write_table(
        out / IMAGES, {"image_id": ids, "file": ids, "split": pa.array(map(splits.get, names), pa.string())}
    )
    write_table(out / CAPTIONS, dict.fromkeys(("caption_id", "image_id", "text"), nothing))
    notes.save(out)
    if others:
        notes.remark(f"These files are not photos: {some_of(others)}.")
    skipped = {"files that are not photos": len(others)} if others else {}
    return Outcome({"photos": len(names)}, skipped, _details(split_source, notes))


def reading_remarks(details: Mapping[str, str]) -> list[str]:
    """The sentences that say where a corpus's splits come from and how its files were read."""
    return [f"The splits come from {details[SPLIT_SOURCE]}.", *details[REMARKS].splitlines()]


def _write_photos(
    out: Path,
    files: Mapping[str, str],
    splits: Mapping[str, Split],
    captions: Iterable[Caption],
    shards: Sequence[Path],
) -> None:
    """Write the table of the photos in `files`, and that of the packed ones among them."""
    own_splits = [splits[image_id] for image_id in files]
    write_table(out / IMAGES, {"image_id": list(files), "file": list(files.values()), "split": own_splits})
    if packed := {c.image_id: c.packed for c in captions if c.packed and c.image_id in files}:
        write_packed(out, packed, shards)


def _details(split_source: str, notes: Notes) -> dict[str, str]:
    if notes.unused_columns:
        notes.remark(f"These columns are not used: {some_of(notes.unused_columns, 20)}.")
    return {SPLIT_SOURCE: split_source, REMARKS: "\n".join(notes.remarks)}


def _labels(
    captions: Mapping[str, Caption], names: Sequence[str], paths: Sequence[Path], notes: Notes
) -> dict[str, list[str]]:
    """The table of the captions' cells in the signal columns."""
    columns = {"caption_id": list(captions)}
    for place, name in enumerate(names):
        columns[name] = [caption.labels[place] if caption.labels else "" for caption in captions.values()]
        if not any(columns[name]):
            advice = suggest(name, notes.unused_columns) if notes.unused_columns else "Check the name."
            raise UserError(f"corpus.signal_columns: {some_of(paths)} has no values under '{name}'. {advice}")
    return columns


def _files(captions: Iterable[Caption]) -> dict[str, str]:
    """Each photo's file name, by image id."""
    files: dict[str, str] = {}
    for caption in captions:
        assert caption.file
        if files.setdefault(caption.image_id, caption.file) != caption.file:
            raise UserError(
                f"{caption.place}: id {caption.image_id} names both {files[caption.image_id]} and "
                f"{caption.file}. Give each photo its own id."
            )
    return files


def _surplus_photos(
    photos: Iterable[str], splits: Mapping[str, Split], settings: CorpusSettings
) -> list[str]:
    """The photos that the limits on the splits' sizes leave out.

    The kept ones are evenly spaced, so a limit that is a multiple of another keeps all of that one's photos.
    """
    limits = settings.most_train_photos, settings.most_val_photos, settings.most_test_photos
    surplus = []
    for split, limit in zip(SPLITS, limits, strict=True):
        members = [photo for photo in photos if splits[photo] == split]
        if 0 < limit < len(members):
            chosen = {place * len(members) // limit for place in range(limit)}
            surplus += [photo for place, photo in enumerate(members) if place not in chosen]
    return surplus


def _read(paths: Sequence[Path], like: CaptionFile, corpus_format: str) -> list[list[Caption]]:
    """The captions of each file. Each is opened afresh, so that only one's text is held at a time."""
    by_file = []
    # A single file has no steps to count, and its reader may show progress of its own.
    shown = progress("reading caption files", len(paths)) if len(paths) > 1 else nullcontext(lambda _: None)
    with shown as advance:
        for path in paths:
            by_file.append(list(read_caption_file(replace(like, path=path), corpus_format)))
            _check_not_swapped(by_file[-1])
            advance(1)
    return by_file


def _check_not_swapped(captions: Sequence[Caption]) -> None:
    """Refuse a file in which the photos' names stand where the captions should, and the other way round."""
    if captions and all(
        is_photo_or_address(c.text) and not is_photo_or_address(c.image_id) for c in captions
    ):
        raise UserError(
            f"{captions[0].place}: the caption is {captions[0].text[:60]!r}, and the photo is "
            f"{captions[0].image_id[:60]!r}. The columns seem to be swapped: swap their names."
        )


def _usable(
    captions: Sequence[Caption], splits: Mapping[str, Split], excluded: set[str], notes: Notes
) -> Iterator[tuple[str, Caption]]:
    """The captions that are kept, with their ids. The others are noted.

    Those left out keep their numbers, so that no other caption's id moves.
    """
    for caption_id, caption in zip(caption_ids(captions), captions, strict=True):
        if not caption.file:
            notes.skip("captions of unknown photos", caption.image_id)
        elif caption.left_out:
            notes.skip(caption.left_out, caption_id)
        elif caption.image_id not in splits:
            notes.skip("captions of photos in no split list", caption.image_id)
        elif caption_id in excluded:
            notes.skip("excluded captions", caption_id)
        elif not any(map(str.isalnum, caption.text)):
            notes.skip("captions without a word", caption_id)
        else:
            yield caption_id, caption
