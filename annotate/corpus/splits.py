"""Which split each photo belongs to."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from capsteer.annotate.corpus.notes import Notes
from capsteer.annotate.corpus.records import Caption, photo_name
from capsteer.annotate.readers.registry import read_captions
from capsteer.common.errors import UserError, some_of
from capsteer.common.io.text import DEFAULT_ENCODING, Encoding, numbered_lines
from capsteer.common.settings import SPLITS, Split


@dataclass(frozen=True)
class SplitList:
    """The photos of one split, as they are written in a list, and that list's path for messages."""

    path: Path
    names: list[str]


def read_lists(
    lists: Mapping[Split, Path], karpathy: Path | None, encoding: Encoding = DEFAULT_ENCODING
) -> dict[Split, SplitList]:
    """Each split's list, from Karpathy's JSON if that is given, and otherwise from the list files."""
    if karpathy:
        captions = read_captions(karpathy, "karpathy", encoding)
        splits = {caption.file: caption.split for caption in captions}
        return {
            split: SplitList(karpathy, names)
            for split in SPLITS
            if (names := [name for name, own in splits.items() if name and own == split])
        }
    return {
        split: SplitList(path, [line for _, line in numbered_lines(path, encoding)])
        for split, path in lists.items()
    }


def assign_splits(
    captions: Sequence[Caption], lists: Mapping[Split, SplitList], notes: Notes
) -> dict[str, Split]:
    """Splits by image id: from the lists, else from the captions' own column, else from a hash."""
    files = {caption.image_id: caption.file for caption in captions if caption.file}
    if lists:
        listed = _settle(_from_lists(files, lists, notes), notes)
        return listed if "train" in lists else {image_id: listed.get(image_id, "train") for image_id in files}
    splits = _settle(((caption.image_id, caption.split) for caption in captions if caption.split), notes)
    if not splits:
        return {image_id: hashed_split(image_id) for image_id in files}
    for caption in captions:
        if caption.image_id not in splits:
            raise UserError(f"{caption.place}: {caption.image_id} has no split. Give it train, val or test.")
    return splits


def hashed_split(image_id: str) -> Split:
    """A photo's split, in shares of 80/10/10. Only its id counts, so new photos never move old ones."""
    tenth = int.from_bytes(hashlib.sha256(image_id.encode()).digest()[:8]) % 10
    if tenth == 0:
        return "test"
    return "val" if tenth == 1 else "train"


def _settle(claims: Iterator[tuple[str, Split]], notes: Notes) -> dict[str, Split]:
    """One split for each photo. Of two, the later one wins, so that nothing held out is trained on."""
    splits: dict[str, Split] = {}
    disputed = {}
    for image_id, split in claims:
        if splits.setdefault(image_id, split) != split:
            first, last = sorted((split, splits[image_id]), key=SPLITS.index)
            splits[image_id] = last
            disputed[image_id] = f"{image_id} ({first} and {last})"
    if disputed:
        notes.warn(f"Photos in two splits are kept in the later one only: {some_of(disputed.values())}.")
    return splits


def _from_lists(
    files: Mapping[str, str], lists: Mapping[Split, SplitList], notes: Notes
) -> Iterator[tuple[str, Split]]:
    """The image id and the split of each listed photo. Lines that name no photo are noted."""
    ids = ids_by_name(files)
    for split, listed in lists.items():
        if not listed.names:
            raise UserError(f"{listed.path} is empty. List the {split} photos in it, one a line.")
        found = [find_listed(line, ids) for line in listed.names]
        if not any(found):
            raise UserError(
                f"{listed.path} lists no photo that has captions. It has {some_of(listed.names, 3)}; "
                f"the captions have {some_of(files, 3)}. Give the list that belongs to them."
            )
        for line, image_id in zip(listed.names, found, strict=True):
            if image_id:
                yield image_id, split
            else:
                notes.skip(f"lines of the {split} list that name no captioned photo", line[:80])


def find_listed(line: str, ids: Mapping[str, str]) -> str | None:
    """The image id that a list's line names, if any.

    A line is an id, a file name or a stem. Karpathy's COCO lists hold "folder/file id".
    """
    name = photo_name(line.strip('",;'))
    spellings = (name, name.rpartition("/")[2], name.split()[-1] if name else "")
    return next((ids[spelling] for spelling in spellings if spelling in ids), None)


def ids_by_name(files: Mapping[str, str]) -> dict[str, str]:
    """Image ids by every name that points to exactly one photo: id, path, file name or stem."""
    owners: dict[str, str | None] = {}
    for image_id, file in files.items():
        base = file.rpartition("/")[2]
        for name in {file, base, base.rpartition(".")[0] or base}:
            owners[name] = None if name in owners else image_id
    unambiguous = {name: owner for name, owner in owners.items() if owner}
    return unambiguous | {image_id: image_id for image_id in files}
