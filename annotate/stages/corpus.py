"""The corpus stage: a data folder's caption files become tables."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import count
from pathlib import Path

import pyarrow as pa

from capsteer.annotate.chunks import mentions
from capsteer.annotate.corpus.caption_file import CaptionFile, corpus_encoding
from capsteer.annotate.corpus.notes import Notes
from capsteer.annotate.corpus.photos import list_photos
from capsteer.annotate.corpus.records import CAPTIONS, IMAGES, Caption
from capsteer.annotate.corpus.sources import find_sources
from capsteer.annotate.corpus.splits import assign_splits, find_listed, hashed_split, ids_by_name, read_lists
from capsteer.annotate.readers.entities import flickr8k_names
from capsteer.annotate.readers.registry import read_caption_file, reader_for
from capsteer.annotate.settings import CorpusSettings
from capsteer.common.console import progress
from capsteer.common.errors import UserError, some_of
from capsteer.common.io.tables import write_table
from capsteer.common.io.text import Encoding, numbered_lines
from capsteer.common.resources import collector_paused
from capsteer.common.settings import SPLITS, Outcome, Split


@collector_paused()
def build_corpus(settings: CorpusSettings, data: Path, out: Path) -> Outcome:
    """Read the caption files in `data`, and write the tables of photos, captions and boxes into `out`."""
    reader = reader_for(settings.format)
    if not reader.has_captions:
        return build_photo_corpus(settings, data, out)
    sources = find_sources(settings, data)
    encoding = corpus_encoding(settings.encoding)
    notes = Notes()
    lists = read_lists(sources.lists, sources.karpathy, encoding)
    photo_names = flickr8k_names(name for listed in lists.values() for name in listed.names)
    read = _read(sources.captions, settings.format, encoding, photo_names)
    splits = assign_splits(read, lists, notes)
    excluded = _read_excluded(sources.exclude, read, encoding, photo_names) if sources.exclude else set()

    files: dict[str, str] = {}
    kept: dict[str, Caption] = {}
    for caption_id, caption in _usable(read, splits, excluded, notes):
        assert caption.file
        if files.setdefault(caption.image_id, caption.file) != caption.file:
            raise UserError(
                f"{caption.place}: id {caption.image_id} names both {files[caption.image_id]} and "
                f"{caption.file}. Give each photo its own id."
            )
        kept[caption_id] = caption
    if not kept:
        raise UserError(f"{some_of(sources.captions)} holds no usable captions. Add some, or check the file.")
    for image_id in _surplus_photos(files, splits, settings):
        notes.skip(f"photos beyond corpus.most_{splits[image_id]}_photos", image_id)
        del files[image_id]
    kept = {caption_id: caption for caption_id, caption in kept.items() if caption.image_id in files}

    columns = {
        "caption_id": list(kept),
        "image_id": [caption.image_id for caption in kept.values()],
        "text": [caption.text for caption in kept.values()],
    }
    if reader.has_boxes:
        boxes = reader.read_boxes(CaptionFile(sources.captions[0], encoding, photo_names), files)
        mentions.write_boxes(out, boxes)
        columns["mentions"] = mentions.mention_column(kept.values(), boxes)
    kept_splits = [splits[image_id] for image_id in files]
    write_table(out / IMAGES, {"image_id": list(files), "file": list(files.values()), "split": kept_splits})
    write_table(out / CAPTIONS, columns)
    notes.save(out)
    counts: dict[str, float] = {f"{split} photos": kept_splits.count(split) for split in SPLITS}
    return Outcome(counts | {"captions": len(kept)}, notes.skipped)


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


def _read(
    paths: Sequence[Path], corpus_format: str, encoding: Encoding, photo_names: Mapping[str, str]
) -> list[Caption]:
    """The captions of all files. Each file is opened afresh, so that only one's text is held at a time."""
    read: list[Caption] = []
    # A single file has no steps to count, and its reader may show progress of its own.
    shown = progress("reading caption files", len(paths)) if len(paths) > 1 else nullcontext(lambda _: None)
    with shown as advance:
        for path in paths:
            read += read_caption_file(CaptionFile(path, encoding, photo_names), corpus_format)
            advance(1)
    return read


def _usable(
    captions: Sequence[Caption], splits: Mapping[str, Split], excluded: set[str], notes: Notes
) -> Iterator[tuple[str, Caption]]:
    """The captions that are kept, with their ids. The others are noted.

    Those left out keep their numbers, so that no other caption's id moves.
    """
    numbers: defaultdict[str, Iterator[int]] = defaultdict(count)
    for caption in captions:
        caption_id = f"{caption.image_id}#{next(numbers[caption.image_id])}"
        if not caption.file:
            notes.skip("captions of unknown photos", caption.image_id)
        elif caption.image_id not in splits:
            notes.skip("captions of photos in no split list", caption.image_id)
        elif caption_id in excluded:
            notes.skip("excluded captions", caption_id)
        elif not any(map(str.isalnum, caption.text)):
            notes.skip("captions without a word", caption_id)
        else:
            yield caption_id, caption


def _read_excluded(
    path: Path, captions: Sequence[Caption], encoding: Encoding, photo_names: Mapping[str, str]
) -> set[str]:
    """The ids of the captions to leave out, from lines of "photo number".

    As in UNRELATED_CAPTIONS of Flickr30k Entities, a photo's first caption is number 1.
    """
    ids = ids_by_name({caption.image_id: caption.file for caption in captions if caption.file})
    counts = Counter(caption.image_id for caption in captions)
    excluded = set()
    for number, line in numbered_lines(path, encoding):
        if line.startswith("#"):
            continue
        match = re.fullmatch(r"(.+?)[\s,;]+([0-9]{1,6})", line)
        image_id = match and find_listed(photo_names.get(match[1], match[1]), ids)
        if not match or not image_id or not 1 <= int(match[2]) <= counts[image_id]:
            raise UserError(
                f"{path}, line {number}: {line[:60]!r} names no caption. Write a photo, then its caption's "
                "number from 1."
            )
        excluded.add(f"{image_id}#{int(match[2]) - 1}")
    return excluded


def build_photo_corpus(settings: CorpusSettings, data: Path, out: Path) -> Outcome:
    """Write a corpus of all photos in the photo folder, with hashed splits and no captions."""
    names = list_photos(settings, data)
    surplus = set(_surplus_photos(names, {name: hashed_split(name) for name in names}, settings))
    names = [name for name in names if name not in surplus]
    ids = pa.array(names, pa.string())
    nothing = pa.array([], pa.string())
    splits = pa.array(map(hashed_split, names), pa.string())
    write_table(out / IMAGES, {"image_id": ids, "file": ids, "split": splits})
    write_table(out / CAPTIONS, dict.fromkeys(("caption_id", "image_id", "text"), nothing))
    Notes().save(out)
    return Outcome({"photos": len(names)})
