"""COCO captions JSON: `images` and `annotations`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from capsteer.annotate.readers.records import Caption, photo_name
from capsteer.common.errors import UserError
from capsteer.common.text import read_json


def read_coco(path: Path) -> Iterator[Caption]:
    document = read_json(path)
    if not isinstance(document, dict) or not isinstance(document.get("annotations"), list):
        raise UserError(f"{path} has no 'annotations' list. Give a COCO captions file.")
    images = document.get("images") or []
    if not isinstance(images, list):
        raise UserError(f"{path}: 'images' is not a list. Give a COCO captions file.")

    files: dict[str, str] = {}
    for number, image in enumerate(images, 1):
        place = f"{path}, image {number}"
        image_id = id_field(image, "id", place)
        file = photo_name(str(image.get("file_name") or image_id))
        if files.setdefault(image_id, file) != file:
            raise UserError(f"{place}: id {image_id} already names {files[image_id]}. Give it another id.")

    for number, annotation in enumerate(document["annotations"], 1):
        place = f"{path}, annotation {number}"
        image_id = id_field(annotation, "image_id", place)
        if files and image_id not in files:
            raise UserError(
                f"{place}: photo {image_id} is not under 'images'. Add it, or delete the caption."
            )
        yield Caption(image_id, files.get(image_id, image_id), field(annotation, "caption", place), place)


def field(entry: object, name: str, place: str) -> Any:
    if not isinstance(entry, dict) or name not in entry:
        raise UserError(f"{place} has no '{name}'. Every entry needs one.")
    return entry[name]


def id_field(entry: object, name: str, place: str) -> str:
    """An id as a string, so that 1, 1.0 and "1" name the same photo."""
    value = field(entry, name, place)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise UserError(f"{place}: '{name}' is {value!r:.40}. Use a string or a whole number.")
    return str(value).strip()
