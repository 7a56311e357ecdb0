"""Users' own labelled boxes, among which phrases then choose: COCO's instances files, or tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from capsteer.annotate.readers.instances import read_instances
from capsteer.common.console import say
from capsteer.common.photo_names import NameRule
from capsteer.common.text import plain_suffix
from capsteer.extract.given_boxes import (
    EXTENT,
    FRAME,
    ROTATION,
    BoxRow,
    GivenBoxes,
    box_rows,
    rows_by_photo,
    table_rows,
)


class LabelledBoxes(NamedTuple):
    """One photo's boxes, and the label of each in lower case, with single spaces between its words."""

    boxes: GivenBoxes
    labels: Sequence[str]


def read_labelled_boxes(
    paths: Sequence[Path],
    files: Mapping[str, str],
    rule: NameRule = "auto",
    imgids: Mapping[str, str] | None = None,
) -> dict[str, LabelledBoxes]:
    """Each photo's boxes by image id. The other arguments are those of `given_boxes.read_boxes`."""
    rows = [row for path in paths for row in file_rows(path)]
    source = paths[0] if len(paths) == 1 else Path(" and ".join(map(str, paths)))
    return {
        image_id: LabelledBoxes(
            GivenBoxes(tuple(row.box for row in of_photo), of_photo[0].frame),
            [" ".join(row.label.casefold().replace("_", " ").split()) for row in of_photo],
        )
        for image_id, of_photo in rows_by_photo(rows, source, files, rule, imgids, "ground").items()
    }


def file_rows(path: Path, labelled: bool = True) -> list[BoxRow]:
    """The boxes of a COCO file or of a table."""
    return _coco_rows(path) if plain_suffix(path) == ".json" else table_rows(path, labelled)


def _coco_rows(path: Path) -> list[BoxRow]:
    """The file's boxes, without crowds, which are no single thing, and without empty ones."""
    rows, left_out = [], 0
    for place, photo, label, entry, image in read_instances(path)[1]:
        box = entry["bbox"]
        if entry.get("iscrowd") in (1, "1") or 0 in box[2:]:
            left_out += 1
            continue
        attributes = entry["attributes"] if isinstance(entry.get("attributes"), dict) else {}
        cells = {
            ROTATION: attributes.get(ROTATION) or entry.get(ROTATION) or "",
            "image": photo,
            "label": label,
            **dict(zip(EXTENT, box, strict=True)),
            **dict(zip(FRAME, (image.get("width") or "", image.get("height") or ""), strict=True)),
        }
        rows.append((place, {name: str(value) for name, value in cells.items()}))
    if left_out:
        say(f"note: {path}: {left_out:,} boxes are crowds or empty, and are left out.")
    return box_rows(EXTENT, rows)
