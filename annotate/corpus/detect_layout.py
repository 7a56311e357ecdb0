"""Working out a data folder's corpus settings from what it holds."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from capsteer.annotate.corpus.caption_file import corpus_encoding
from capsteer.annotate.corpus.photos import spellings_on_disk
from capsteer.annotate.corpus.records import SPLIT_NAMES
from capsteer.annotate.corpus.sources import check_data_folder
from capsteer.annotate.readers.registry import READERS, reader_for, recognise
from capsteer.annotate.settings import CorpusFormat
from capsteer.common.errors import UserError, some_of
from capsteer.common.io.suffixes import PHOTO_SUFFIXES
from capsteer.common.io.text import Encoding, codec_name
from capsteer.common.settings import SPLITS

DEPTH = 2
PHOTOS_TRIED = 200
CAPTION_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".txt", ".token")
# A folder often holds the same captions twice. The earlier format says more, or is the original.
# A format that is not listed is more particular than these, and comes before them.
PREFERENCE: tuple[CorpusFormat, ...] = ("entities", "karpathy", "coco", "flickr", "table")


def detect_layout(data: Path, chosen: str = "", encoding: str = "") -> dict[str, Any]:
    """The corpus settings that read a data folder, except for its photo folders.

    `chosen` names the caption file among several. `encoding` is a value for `corpus.encoding`, and is among
    the settings if it is given.
    """
    check_data_folder(data)
    if encoding:
        codec_name(encoding)  # refuses an unknown name before any file is blamed
    paths = list(_walk(data))
    if chosen and not (data / chosen).exists():
        raise UserError(f"--captions: {data} has no {chosen}. Give a name inside it.")
    found, faults = _caption_files([data / chosen] if chosen else paths, corpus_encoding(encoding))
    if not found:
        if faults:
            raise faults[0]
        if not any(path.suffix.lower() in PHOTO_SUFFIXES for path in paths):
            raise UserError(
                f"{data} holds no captions and no photos. Put a captions.csv and an images folder in it."
            )
        return {"format": "photos"}

    corpus_format = min(found, key=lambda name: PREFERENCE.index(name) if name in PREFERENCE else -1)
    reader = reader_for(corpus_format)
    names = [os.path.relpath(path, data) for path in found[corpus_format]]
    names = [name for name in names if ".lemma." not in name] or names  # Flickr8k ships a lemmatised copy
    if len(names) > 1 and reader.several_files == "refuse":
        raise UserError(
            f"{data} has several caption files: {some_of(names)}. Choose one with --captions NAME."
        )
    settings: dict[str, Any] = {"format": corpus_format, "captions": names}
    if encoding:
        settings["encoding"] = encoding
    if not reader.has_splits:
        captions = {path for of_format in found.values() for path in of_format}
        karpathy = found.get("karpathy", [])
        settings |= _split_settings(data, [path for path in paths if path not in captions], karpathy)
    return settings


def photo_folders(data: Path, files: Sequence[str]) -> list[str]:
    """The folders in which some of the corpus's files lie."""
    tried = [
        name for file in files[:: max(1, len(files) // PHOTOS_TRIED)] for name in spellings_on_disk(file)
    ]
    wanted = set(files)

    def holds_some(folder: Path) -> bool:
        listed = (entry.name for entry in islice(folder.iterdir(), PHOTOS_TRIED))
        return not wanted.isdisjoint(listed) or any(map(os.path.isfile, (folder / name for name in tried)))

    folders = [data, *(path for path in _walk(data) if path.is_dir())]
    return [os.path.relpath(folder, data) for folder in folders if holds_some(folder)]


def _walk(folder: Path, depth: int = DEPTH) -> Iterator[Path]:
    """The files and folders near the top of a data folder, without hidden ones and work folders."""
    not_searched = {name for corpus_format in READERS for name in reader_for(corpus_format).folders}
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "__MACOSX")) or (path / "digests.json").exists() or path.name == "work":
            continue
        yield path
        if depth and path.is_dir() and path.name not in not_searched:
            yield from _walk(path, depth - 1)


def _caption_files(
    paths: Sequence[Path], encoding: Encoding
) -> tuple[dict[CorpusFormat, list[Path]], list[UserError]]:
    """The files that open with a caption, by format, and the errors of other likely files."""
    readers = {name: reader_for(name) for name in READERS}
    suffixes = {*CAPTION_SUFFIXES, *(suffix for reader in readers.values() for suffix in reader.suffixes)}
    found: dict[CorpusFormat, list[Path]] = {}
    faults = []
    for path in paths:
        if owner := next((name for name, reader in readers.items() if reader.recognises_path(path)), None):
            found.setdefault(owner, []).append(path)
        elif path.is_file() and (path.suffix.lower() in suffixes or len(paths) == 1):
            if path.suffix == ".json" and path.name.startswith(("instances_", "person_keypoints_")):
                continue  # COCO's other annotations take gigabytes to parse
            try:
                corpus_format, captions = recognise(path, encoding)
                if next(captions, None):
                    found.setdefault(corpus_format, []).append(path)
            except UserError as error:
                if path.suffix.lower() not in (".txt", *PHOTO_SUFFIXES) or "caption" in path.name.lower():
                    faults.append(error)
    return found, sorted(faults, key=_is_about_a_caption_file, reverse=True)


def _is_about_a_caption_file(error: UserError) -> bool:
    """Whether the place that starts the message says "caption". Such an error is the likeliest to matter."""
    place = str(error).partition(",")[0]
    return "caption" in place.lower()


def _split_settings(data: Path, paths: Sequence[Path], karpathy: Sequence[Path]) -> dict[str, Any]:
    """The settings that name the splits: a folder of three lists, Karpathy's JSON, or single lists."""
    folders = [f for f in (data, *paths) if all((f / f"{split}.txt").is_file() for split in SPLITS)]
    if sources := [*(f for f in folders if f.name == "karpathy"), *karpathy, *folders]:
        return {"splits": [os.path.relpath(sources[0], data)]}
    lists: dict[str, list[str]] = {}
    for path in paths:
        # "Flickr_8k.devImages" has the words flickr, k, dev and images.
        words = map(str.lower, re.findall(r"[A-Z]?[a-z]+", path.stem)) if path.suffix == ".txt" else ()
        named = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
        if len(named) == 1:
            lists.setdefault(f"{named.pop()}_list", []).append(os.path.relpath(path, data))
    if doubtful := [names for names in lists.values() if len(names) > 1]:
        raise UserError(
            f"{data} has several lists of one split: {some_of(doubtful[0])}. Move all but one away."
        )
    return {setting: names[0] for setting, names in lists.items()}
