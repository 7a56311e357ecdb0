"""COCO captions JSON (`images` and `annotations`), and Karpathy's (`images` that hold their `sentences`)."""

from collections.abc import Iterator
from pathlib import Path

from capsteer.annotate.corpus.records import Caption, photo_name, split_named
from capsteer.annotate.readers.fields import field, id_field, list_field
from capsteer.common.errors import UserError


def coco_captions(document: object, path: Path) -> Iterator[Caption]:
    if not isinstance(document, dict) or not isinstance(document.get("annotations"), list):
        raise UserError(f"{path} has no 'annotations' list. Give a COCO captions file.")
    name = str(path)
    files: dict[str, str] = {}
    for number, image in enumerate(list_field(document, "images", name) if document.get("images") else (), 1):
        place = f"{name}, image {number}"
        image_id = id_field(image, "id", place)
        file = photo_name(id_field(image, "file_name", place)) if image.get("file_name") else image_id
        if files.setdefault(image_id, file) != file:
            raise UserError(f"{place}: id {image_id} already names {files[image_id]}. Give it another id.")

    for number, annotation in enumerate(document["annotations"], 1):
        place = f"{name}, annotation {number}"
        image_id = id_field(annotation, "image_id", place)
        yield Caption(
            image_id, files.get(image_id) if files else image_id, field(annotation, "caption", place), place
        )


def karpathy_captions(document: object, path: Path) -> Iterator[Caption]:
    for number, image in enumerate(list_field(document, "images", str(path)), 1):
        place = f"{path}, image {number}"
        file = photo_name(id_field(image, "filename", place))
        image_id = id_field(image, "cocoid", place) if "cocoid" in image else file
        split = split_named(image.get("split"), place)
        for sentence in list_field(image, "sentences", place):
            if isinstance(sentence, dict) and "raw" not in sentence and "tokens" in sentence:
                text = " ".join(map(str, list_field(sentence, "tokens", place)))
            else:
                text = field(sentence, "raw", f"{place}: a sentence")
            yield Caption(image_id, file, text, place, split)


def is_karpathy(document: object) -> bool:
    images = document.get("images") if isinstance(document, dict) else None
    first = images[0] if isinstance(images, list) and images else None
    return isinstance(first, dict) and "filename" in first and "sentences" in first


def is_coco(document: object) -> bool:
    return isinstance(document, dict) and "annotations" in document
