"""Which split each photo belongs to."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from capsteer.annotate.readers.records import Caption, photo_name
from capsteer.common.errors import UserError, some_of
from capsteer.common.settings import Split
from capsteer.common.text import numbered_lines


def assign_splits(captions: Sequence[Caption], lists: Mapping[Split, Path]) -> dict[str, Split]:
    """Splits by image id: from the lists, else from the captions' own column, else from a hash."""
    files = {caption.image_id: caption.file for caption in captions}
    if lists:
        listed = _from_lists(files, lists)
        return listed if "train" in lists else {image_id: listed.get(image_id, "train") for image_id in files}
    if any(caption.split for caption in captions):
        return _from_column(captions)
    return {image_id: hashed_split(image_id) for image_id in files}


def hashed_split(image_id: str) -> Split:
    """80/10/10, by the id alone, so that new photos never move old ones."""
    tenth = int.from_bytes(hashlib.sha256(image_id.encode()).digest()[:8]) % 10
    return "test" if tenth == 0 else "val" if tenth == 1 else "train"


def _from_column(captions: Sequence[Caption]) -> dict[str, Split]:
    splits: dict[str, Split] = {}
    for caption in captions:
        if caption.split:
            _assign(splits, caption.image_id, caption.split, caption.place)
    for caption in captions:
        if caption.image_id not in splits:
            raise UserError(f"{caption.place}: {caption.image_id} has no split. Give it train, val or test.")
    return splits


def _from_lists(files: Mapping[str, str], lists: Mapping[Split, Path]) -> dict[str, Split]:
    ids = _ids_by_name(files)
    splits: dict[str, Split] = {}
    for split, path in lists.items():
        unknown = []
        for number, line in numbered_lines(path):
            # A line is an id, a file name or a stem; Karpathy's COCO lists hold "folder/file id".
            name = photo_name(line)
            spellings = (name, name.rpartition("/")[2], name.split()[-1] if name else "")
            image_id = next((ids[spelling] for spelling in spellings if spelling in ids), None)
            if image_id is None:
                unknown.append(f"{line[:80]} (line {number})")
            else:
                _assign(splits, image_id, split, f"{path}, line {number}")
        if unknown:
            raise UserError(
                f"{path} lists photos that have no captions: {some_of(unknown)}. "
                "Add their captions, or delete those lines."
            )
        if split not in splits.values():
            raise UserError(f"{path} is empty. List the {split} photos in it, one a line.")
    return splits


def _ids_by_name(files: Mapping[str, str]) -> dict[str, str]:
    """Every name that points to exactly one photo."""
    owners: dict[str, set[str]] = {}
    for image_id, file in files.items():
        path = PurePosixPath(file)
        for name in (file, path.name, path.stem):
            owners.setdefault(name, set()).add(image_id)
    unique = {name: next(iter(ids)) for name, ids in owners.items() if len(ids) == 1}
    return unique | {image_id: image_id for image_id in files}


def _assign(splits: dict[str, Split], image_id: str, split: Split, place: str) -> None:
    if splits.setdefault(image_id, split) != split:
        raise UserError(
            f"{place}: {image_id} is in both {splits[image_id]} and {split}. Keep each photo in one split."
        )
