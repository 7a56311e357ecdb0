"""Working out a data folder's corpus settings from what it holds."""

import re
import shlex
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from capsteer.annotate.corpus.signs import SPLIT_WORD
from capsteer.annotate.corpus.sources import OWN_CORRECTIONS, check_data_folder, relative_name
from capsteer.annotate.layout.candidates import Candidate, Survey
from capsteer.annotate.layout.patterns import as_patterns, matches
from capsteer.annotate.layout.split_lists import split_settings
from capsteer.annotate.readers.registry import DEFAULT_FORMAT, READERS, reader_for
from capsteer.annotate.settings import CorpusFormat, CorpusSettings
from capsteer.common.console import say, silenced
from capsteer.common.errors import UserError, some_of
from capsteer.common.io.suffixes import has_photo_suffix
from capsteer.common.io.text import codec_name
from capsteer.common.photos.folders import photos_below, walk

DEPTH = 3
CHOICES_SHOWN = 30
# A folder often holds the same captions twice. The earlier format says more, or is the original.
# A format that is not listed is more particular than these, and comes before them.
PREFERENCE: tuple[CorpusFormat, ...] = (
    *("entities", "karpathy", "coco", "flickr"),
    *("webdataset", "table", "sidecar", "lines"),
)
_CORRECTIONS = re.compile(r"(?i)corrections\.(?:csv|tsv|jsonl|xlsx)")
_NEVER_CAPTIONS = re.compile(
    r"(?i)(?:^|/)(?:(?:readme|licen[sc]e|copying|citation|notice)[^/]*|thumbs\.db|desktop\.ini)$|\.(?:md|toml|py)$"
)


def detect_layout(
    data: Path, chosen: str = "", encoding: str = "", given: CorpusSettings | None = None
) -> dict[str, Any]:
    """The corpus settings that read a data folder, except for its photo folders.

    `chosen` names the caption files among several: by names or patterns, between commas. `encoding` is a
    value for `corpus.encoding`. It and the settings that are set in `given` are among the result.
    """
    check_data_folder(data)
    given = given or CorpusSettings()
    if encoding:
        codec_name(encoding)  # refuses an unknown name before any file is blamed
        given = given.model_copy(update={"encoding": encoding})
    stated = given.model_dump(exclude_unset=True)
    if {"format", "captions"} <= stated.keys():
        return stated
    survey = Survey(data, given)
    everything = sorted(walk(data))
    photos = {name.rpartition(".")[0] for name in everything if has_photo_suffix(name)}
    own_folders = {folder for name in READERS for folder in reader_for(name).folders}
    others = [name for name in everything if _may_hold_captions(name, photos, own_folders)]
    if tables := [name for name in others if _CORRECTIONS.fullmatch(name) and name != chosen]:
        stated.setdefault("corrections", tables[0])
    others = [name for name in others if name not in (stated.get("corrections"), OWN_CORRECTIONS)]
    patterns = stated.pop("captions", [])
    if chosen:
        patterns = [chosen] if (data / chosen).exists() else chosen.split(",")
    names = _chosen(data, patterns) if patterns else others

    with silenced():  # the corpus is read again as a whole, and gives its warnings then
        files = _files(data, names)
        found = [*_recognised_paths(data, names, bool(patterns)), *survey.tables(files, bool(patterns))]
        found += survey.sidecars([name for name in everything if not patterns or _is_below(name, names)])
        if all(candidate.is_guessed for candidate in found):
            found += survey.aligned(files, others)
    if not found:
        return _without_captions(data, survey) | stated

    best = _best(data, found, is_chosen=bool(patterns))
    settings = {"format": best.format, "captions": as_patterns(data, best.names), **best.settings}
    lists = {} if reader_for(best.format).has_splits else split_settings(survey, best, found)
    used = {*best.settings.get("photo_lists", ()), *lists.get("splits", lists.values())}
    _report(best, found, survey, used)
    return settings | lists | stated


def _may_hold_captions(name: str, photos: set[str], own_folders: set[str]) -> bool:
    """Whether a file is near the top, and is neither a photo, nor a file of one photo, nor a known other."""
    return not (
        name.count("/") > DEPTH
        or has_photo_suffix(name)
        or name.rpartition(".")[0] in photos
        or has_photo_suffix(name.rpartition(".")[0])
        or not own_folders.isdisjoint(name.split("/")[:-1])
        or _NEVER_CAPTIONS.search(name)
    )


def _chosen(data: Path, patterns: Sequence[str]) -> list[str]:
    names = []
    for pattern in patterns:
        found = [pattern] if (data / pattern).exists() else matches(data, pattern)
        if not found:
            raise UserError(f"--captions: {data} has no {pattern}. Give a name or a pattern inside it.")
        names += [relative_name(data / name, data) for name in found]
    return names


def _files(data: Path, names: Sequence[str]) -> list[str]:
    return [name for name in names if (data / name).is_file() and not name.endswith(".zip")]


def _is_below(name: str, folders: Sequence[str]) -> bool:
    return any(folder == "." or name.startswith(f"{folder}/") for folder in folders)


def _recognised_paths(data: Path, names: Sequence[str], are_chosen: bool) -> list[Candidate]:
    """The archives and folders that a reader knows, other than those which are tables."""
    readers = {name: reader for name in READERS if not (reader := reader_for(name)).has_columns}
    paths = [data / name for name in names]
    if not are_chosen:
        folders = (own for reader in readers.values() for own in reader.folders)
        paths += [path for own in folders for depth in range(DEPTH) for path in data.glob("*/" * depth + own)]
    return [
        Candidate(name, [relative_name(path, data)])
        for name, reader in readers.items()
        for path in sorted(paths)
        if reader.recognises_path(path)
    ]


def _without_captions(data: Path, survey: Survey) -> dict[str, Any]:
    """The settings of a folder of photos alone. Any other file might hold captions, and so is named."""
    photos, rest = photos_below(data)
    likely = sorted(
        (name for name in survey.faults if not (photos and _is_plain_text(name))),
        key=lambda name: "caption" not in name.lower(),
    )
    if likely:
        also = f" These cannot be read either: {some_of(likely[1:])}." if likely[1:] else ""
        instead = " To use the photos without captions, use --recipe photos." if photos else ""
        raise UserError(f"{survey.faults[likely[0]]}{also}{instead}")
    unread = [name for name in rest if not _NEVER_CAPTIONS.search(name)]
    doubt = (
        f"{data} has files that capsteer cannot read as captions: {some_of(unread)}. If they hold some, name "
        "the file with --captions NAME, or save it as a table with the columns image and caption."
    )
    if not photos:
        remedy = "Put a captions.csv and an images folder in it."
        raise UserError(doubt if unread else f"{data} holds no captions and no photos. {remedy}")
    say(
        f"warning: {doubt} The recipe reads the photos alone." if unread else "Found photos, and no captions."
    )
    return {"format": "photos"}


def _is_plain_text(name: str) -> bool:
    """Whether a file may as well be a note or a list, so that failing to read it as captions is no fault."""
    return name.endswith(".txt") and "caption" not in name.lower()


def _best(data: Path, found: Sequence[Candidate], is_chosen: bool) -> Candidate:
    """The candidate of the most telling format. Several are joined only if they are not alternatives."""

    def rank(candidate: Candidate) -> tuple[bool, int, bool]:
        place = PREFERENCE.index(candidate.format) if candidate.format in PREFERENCE else -1
        is_copy = ".lemma." in candidate.names[0]  # Flickr8k ships a lemmatised one
        return candidate.is_guessed and candidate.format == DEFAULT_FORMAT, place, is_copy

    best_rank = min(map(rank, found))
    first, *rivals = [candidate for candidate in found if rank(candidate) == best_rank]
    reader = reader_for(first.format)
    are_alike = all(each.settings == first.settings or not reader.has_columns for each in rivals)
    are_parts = is_chosen or not (reader.has_columns or first.settings)
    if (
        not rivals
        or reader.several_files == "first"
        or (reader.several_files == "join" and are_alike and are_parts)
    ):
        return reduce(Candidate.joined, rivals, first)
    choices = [shlex.quote(",".join(as_patterns(data, each.names, 1))) for each in (first, *rivals)]
    listed = "".join(f"\n  {choice}" for choice in choices[:CHOICES_SHOWN])
    raise UserError(
        f"{data} has several caption files. Choose with --captions NAME, which may be a pattern or a list:"
        + listed
    )


def _report(best: Candidate, found: Sequence[Candidate], survey: Survey, lists: set[str]) -> None:
    """Say what was guessed, and which files that may hold captions are not read."""
    if best.is_guessed:
        columns = f"photos from the column {best.settings['image_column']}"
        say(f"Guessed: {columns}, and captions from {best.settings['caption_column'][0]}. Check them below.")
    if unused := [name for each in found for name in each.names if name not in {*best.names, *lists}]:
        say(f"note: these may hold captions too, and are not read: {some_of(unused)}. See --captions.")
    for name, fault in survey.faults.items():
        is_likely = SPLIT_WORD.search(name) or "caption" in name.lower()
        if is_likely and not _is_plain_text(name) and name not in {*lists, *best.names}:
            say(f"warning: {name} is not read. {fault}")
