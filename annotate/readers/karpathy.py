"""Karpathy's `dataset_*.json`: a list of `images`, each with its `split` and its `sentences`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from capsteer.annotate.corpus.caption_file import CaptionFile
from capsteer.annotate.corpus.records import Caption, split_named
from capsteer.annotate.readers.base import Reader
from capsteer.annotate.tables.cells import labels_in
from capsteer.annotate.tables.fields import field, id_field, list_field
from capsteer.common.photos.names import photo_name


class KarpathyReader(Reader):
    """The `karpathy` format."""

    has_splits = True
    has_imgids = True

    def recognises(self, file: CaptionFile) -> bool:
        return file.container == "json" and is_karpathy(file.document)

    def read(self, file: CaptionFile) -> Iterator[Caption]:
        return karpathy_captions(file.document, file.path, file.fields.signals)


def karpathy_captions(document: object, path: Path, signals: Sequence[str] = ()) -> Iterator[Caption]:
    """The captions of a parsed file: each sentence's raw text, or its tokens if it has none.

    `signals` are fields of a sentence or of its image.
    """
    for number, image in enumerate(list_field(document, "images", str(path)), 1):
        place = f"{path}, image {number}"
        file = photo_name(id_field(image, "filename", place))
        image_id = id_field(image, "cocoid", place) if "cocoid" in image else file
        imgid = str(image.get("imgid", ""))
        split = split_named(image.get("split"), place)
        for sentence in list_field(image, "sentences", place):
            if isinstance(sentence, dict) and "raw" not in sentence and "tokens" in sentence:
                text = " ".join(map(str, list_field(sentence, "tokens", place)))
            else:
                text = field(sentence, "raw", f"{place}: a sentence")
            labels = labels_in([sentence, image], signals, place) if signals else ()
            yield Caption(image_id, file, text, place, split, imgid=imgid, labels=labels)


def is_karpathy(document: object) -> bool:
    """Whether parsed JSON has the shape of one of Karpathy's files."""
    images = document.get("images") if isinstance(document, dict) else None
    first = images[0] if isinstance(images, list) and images else None
    return isinstance(first, dict) and "filename" in first and "sentences" in first
