"""A file beside each photo: dog.txt, dog.caption or dog.json holds the captions of dog.jpg."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations, islice
from pathlib import Path
from typing import Any

from capsteer.annotate.readers.base import Reader
from capsteer.annotate.readers.table import row_captions
from capsteer.annotate.records import Caption
from capsteer.annotate.settings import Fields
from capsteer.annotate.tables.caption_file import CaptionFile
from capsteer.annotate.tables.columns import ROWS_TRIED, SENTENCE_ENDS, is_header, is_tags
from capsteer.annotate.tables.rows import Row
from capsteer.common.errors import UserError
from capsteer.common.photo_files import has_photo_suffix, walk
from capsteer.common.photo_names import photo_name
from capsteer.common.stamps import STAMPS, StampLog, is_generated
from capsteer.common.text import filled_lines, parse_json, read_text

CAPTION_SUFFIXES = (".txt", ".caption")
JSON = ".json"
TAG_LISTS = "lists of tags beside sentences"
WRAPPED_WIDTH = 50  # characters that a line has at least, if a program broke it
_HEADING = re.compile(r"(?m)^[ \t]*+(?:#{1,6} \S|\*\*[^*\n]+\*\*|[^\n]*:[ \t]*\n\s*\S)")
_PARAGRAPH = re.compile(rf"[{''.join(SENTENCE_ENDS)}][ \t]*\n[ \t]*\n\s*\S")


class SidecarReader(Reader):
    """The `sidecar` format, for which `corpus.captions` names folders."""

    several_files = "join"
    reads_folders = True

    def folder_content(self, folder: Path, digest: Callable[[Path], str], suffix: str = "") -> object:
        names = sorted(walk(folder))
        pairs = caption_files(names, suffix)
        logs = {str(Path(name).with_name(STAMPS)) for name in pairs}
        read = [*pairs, *sorted(name for name in logs if (folder / name).is_file())]
        return [list(filter(has_photo_suffix, names)), {name: digest(folder / name) for name in read}]

    def read(self, file: CaptionFile) -> Iterator[Caption]:
        if not file.path.is_dir():
            raise UserError(f"{file.path} is a file. Let corpus.captions name the folder of the photos.")
        names = sorted(walk(file.path))
        pairs = caption_files(names, file.fields.sidecar_suffix)
        for name, photos in pairs.items():
            if len(photos) > 1:
                raise UserError(
                    f"{file.path / name} may be the caption of {' or '.join(photos)}. Rename one of them."
                )
        if any(name.lower().endswith(JSON) for name in pairs):
            rows = json_sidecar_rows(file, pairs)
            captions = list(row_captions(rows, replace(file, fields=replace(file.fields, image="image"))))
        else:
            captions = list(_text_captions(file, pairs, names))
        yield from captions
        captioned = {caption.file for caption in captions}
        for name in names:
            if has_photo_suffix(name) and photo_name(name) not in captioned:
                file.notes.skip("photos without a text file", name)


def sidecars(names: Iterable[str], suffixes: tuple[str, ...] = CAPTION_SUFFIXES) -> dict[str, list[str]]:
    """The text files that belong to a photo, as dog.txt and dog.jpg.txt do, each with its photos."""
    names = list(names)
    photos = defaultdict(list)
    for name in filter(has_photo_suffix, names):
        photos[name].append(name)
        photos[name.rpartition(".")[0]].append(name)
    texts = (name for name in names if name.lower().endswith(suffixes))
    return {name: found for name in texts if (found := photos.get(name.rpartition(".")[0]))}


def caption_files(names: Sequence[str], suffix: str) -> dict[str, list[str]]:
    """The sidecars that are read: those with the given suffix, or else text files, or else JSON files."""
    return sidecars(names, (suffix,)) if suffix else sidecars(names) or sidecars(names, (JSON,))


def json_sidecar_rows(file: CaptionFile, pairs: Mapping[str, Sequence[str]]) -> Iterator[Row]:
    """A row for each JSON file in a folder, with its photo in the column `image`."""
    for name, photos in pairs.items():
        path = file.path / name
        stored = parse_json(read_text(path, file.encoding), path)
        fields = stored if isinstance(stored, dict) else {"caption": stored}
        yield Row.of(str(path), {**fields, "image": photos[0]})


def has_caption(stored: Any) -> bool:
    """Whether a photo's JSON has text under a usual name of captions."""
    filled = [name for name, value in stored.items() if value] if isinstance(stored, dict) else []
    return is_header(filled, Fields(image="1"))


def _text_captions(
    file: CaptionFile, pairs: Mapping[str, Sequence[str]], names: Sequence[str]
) -> Iterator[Caption]:
    texts = {name: read_text(file.path / name, file.encoding) for name in pairs}
    if not file.fields.sidecar_suffix and not are_sentences(texts.values()):
        rows = json_sidecar_rows(file, sidecars(names, (JSON,)))
        if (row := next(rows, None)) and has_caption(row.as_dict()):
            raise UserError(
                f"The text files in {file.path} hold tags or numbers, and {row.place} has a caption. "
                "Choose with --set corpus.sidecar_suffix=.json, or give the suffix of the text files."
            )
    photos = {name: own[0] for name, own in pairs.items()}
    log_of = cache(StampLog)
    for name, lines in sidecar_captions(texts, photos, file).items():
        photo, path = photo_name(photos[name]), file.path / photos[name]
        for line in lines:
            by_model = is_generated(line, log_of(path.parent).stamp(path, line))
            yield Caption(photo, photo, line, str(file.path / name), is_generated=by_model)


def sidecar_captions(
    texts: Mapping[str, str], photos: Mapping[str, object], file: CaptionFile
) -> dict[str, list[str]]:
    """The captions in those text files of a folder or a shard that hold some. `photos` has each one's photo.

    An empty file has one empty caption, so that it is counted.
    """
    texts = _of_one_kind(texts, photos, file)
    if _are_whole(texts, file):
        file.notes.remark("The whole of a photo's text file is one caption.")
        return {name: [text] for name, text in texts.items()}
    lines = {name: [line for _, line in filled_lines(text)] or [""] for name, text in texts.items()}
    mixed = [name for name, own in lines.items() if len(own) > 1 and len(set(map(is_tags, own))) > 1]
    if file.fields.sidecar_text == "auto" and 2 * len(mixed) > len(lines):
        for name, own in lines.items():
            lines[name] = [line for line in own if not is_tags(line)] or [""]
            if lines[name] != own:
                file.notes.skip(TAG_LISTS, name)
    if any(len(own) > 1 for own in lines.values()):
        file.notes.remark("Each line of a photo's text file is a caption of its own.")
    return lines


def are_sentences(texts: Iterable[str]) -> bool:
    """Whether most of some files have words that are not tags, unlike a tagger's and YOLO's."""
    tried = list(islice(filter(str.strip, texts), ROWS_TRIED))
    worded = [
        t for t in tried if any(any(map(str.isalpha, line)) and not is_tags(line) for line in t.split("\n"))
    ]
    return 2 * len(worded) > len(tried)


def _of_one_kind(
    texts: Mapping[str, str], photos: Mapping[str, object], file: CaptionFile
) -> Mapping[str, str]:
    """The files of the suffixes that hold sentences. A photo must not have two of those."""
    kinds: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for name, text in texts.items():
        kinds[Path(name).suffix.lower()][name] = text
    chosen = [suffix for suffix, files in kinds.items() if are_sentences(files.values())] or list(kinds)
    for first, second in combinations(chosen, 2):
        owners = {photos[name]: name for name, text in kinds[first].items() if text.strip()}
        shared = (name for name, text in kinds[second].items() if text.strip() and photos[name] in owners)
        if other := next(shared, ""):
            raise UserError(
                f"{file.path} has both {owners[photos[other]]} and {other} for one photo. Choose with --set "
                f"corpus.sidecar_suffix={first} or --set corpus.sidecar_suffix={second}."
            )
    for suffix in kinds.keys() - chosen:
        file.notes.remark(f"The {suffix} files hold no sentences, and are not read.")
    return {name: text for name, text in texts.items() if Path(name).suffix.lower() in chosen}


def _are_whole(texts: Mapping[str, str], file: CaptionFile) -> bool:
    """Whether each file is one description. Headings and wrapped lines show it, and paragraphs do not."""
    if file.fields.sidecar_text != "auto":
        return file.fields.sidecar_text == "whole"
    several = {name: text for name, text in texts.items() if "\n" in text.strip()}
    whole = [name for name, text in several.items() if _HEADING.search(text) or _is_wrapped(text)]
    doubtful = whole + [name for name, text in several.items() if _PARAGRAPH.search(text)]
    if 10 * len(set(doubtful)) <= len(several):
        return False
    if 2 * len(whole) >= len(several):
        return True
    raise UserError(
        f"{file.path}: {doubtful[0]} has paragraphs, which may be one caption or several. Choose with --set "
        "corpus.sidecar_text=whole or --set corpus.sidecar_text=lines."
    )


def _is_wrapped(text: str) -> bool:
    """Whether a text is written in sentences, and its long lines break off in the middle of them."""
    *lines, last = (line.strip() for _, line in filled_lines(text))
    broken = [line for line in lines if not line.endswith(SENTENCE_ENDS)]
    goes_on = any(
        not line.endswith(SENTENCE_ENDS) and after[0].islower()
        for line, after in zip(lines, [*lines[1:], last], strict=True)
    )
    is_full = all(len(line) >= WRAPPED_WIDTH and not is_tags(line) for line in broken)
    return goes_on and is_full and lines[0][0].isupper() and last.endswith(SENTENCE_ENDS)
