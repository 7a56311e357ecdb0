"""COCO's instances files: which photos they list, and the objects in those."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from capsteer.common.errors import UserError
from capsteer.common.text import read_json


class Instance(NamedTuple):
    """One of the file's annotations."""

    place: str
    photo: str  # its file's name, or else its id
    label: str
    entry: Mapping[str, Any]  # as the file has it, with a bbox of four values
    image: Mapping[str, Any]  # the entry of its photo


def read_instances(path: Path) -> tuple[list[str], list[Instance]]:
    """The names of the file's photos, and its annotations."""
    document = read_json(path)
    images, categories = (
        {str(entry.get("id")): entry for _, entry in _entries(document, name, path)}
        for name in ("images", "categories")
    )
    instances = []
    for place, entry in _entries(document, "annotations", path):
        box = entry.get("bbox")
        if not isinstance(box, list) or len(box) != 4:
            raise UserError(
                f"{place}: no bbox of x, y, width and height. Give a file such as instances_val2014.json."
            )
        image = _referred(entry, "image_id", images, place)
        label = _referred(entry, "category_id", categories, place).get("name") or ""
        instances.append(Instance(place, _name(image), str(label), entry, image))
    return list(map(_name, images.values())), instances


def _name(image: Mapping[str, Any]) -> str:
    return str(image.get("file_name") or image["id"])


def _entries(document: Any, name: str, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects of one of the file's lists, each with its place."""
    entries = document.get(name) if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise UserError(f"{path} has no list '{name}'. Give a COCO file such as instances_val2014.json.")
    for number, entry in enumerate(entries, 1):
        place = f"{path}, entry {number} of {name}"
        if not isinstance(entry, dict) or (name != "annotations" and "id" not in entry):
            raise UserError(f"{place}: it is no object with an id. Correct or delete it.")
        yield place, entry


def _referred(entry: Mapping[str, Any], key: str, known: Mapping[str, Any], place: str) -> dict[str, Any]:
    if str(entry.get(key)) not in known:
        raise UserError(f"{place}: the file lists nothing under the {key} {entry.get(key)}. Correct it.")
    return known[str(entry[key])]
