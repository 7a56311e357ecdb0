"""A corpus's entities in its tables: which phrases name them, and which boxes show them."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from capsteer.annotate.chunks.markup import PhotoBoxes
from capsteer.annotate.corpus.records import Caption
from capsteer.common.io.tables import read_columns, write_table

BOXES = "boxes.parquet"
MENTION = pa.struct(
    {
        "start": pa.int32(),
        "end": pa.int32(),
        "chain": pa.string(),
        "types": pa.list_(pa.string()),
        "has_box": pa.bool_(),
    }
)


def write_boxes(out: Path, photos: Mapping[str, PhotoBoxes]) -> None:
    """Write the table of boxes, with a row for each photo."""
    table = {
        "image_id": list(photos),
        "width": [photo.width for photo in photos.values()],
        "height": [photo.height for photo in photos.values()],
        "boxes": pa.array(
            [list(photo.chains) for photo in photos.values()], pa.list_(pa.list_(pa.float32()))
        ),
        "chains": pa.array(
            [list(p.chains.values()) for p in photos.values()], pa.list_(pa.list_(pa.string()))
        ),
    }
    write_table(out / BOXES, table)


def read_shares(folder: Path) -> dict[str, np.ndarray]:
    """Each photo's boxes (boxes, 4) as shares of its width and height."""
    columns = read_columns(folder / BOXES, "image_id", "boxes", "width", "height")
    return {
        image_id: (np.reshape(boxes, (-1, 4)) / [width, height, width, height]).clip(0, 1)
        for image_id, boxes, width, height in zip(*columns, strict=True)
    }


def mention_column(captions: Iterable[Caption], photos: Mapping[str, PhotoBoxes]) -> pa.Array:
    """Each caption's mentions as a column, where each also says whether its entity has a box."""
    grounded = {image_id: photo.grounded for image_id, photo in photos.items()}
    rows = [
        [(*mention, mention.chain in grounded[caption.image_id]) for mention in caption.mentions]
        for caption in captions
    ]
    return pa.array(rows, pa.list_(MENTION))


def region_box_column(corpus: Path, captions: pa.Table) -> pa.Array:
    """For each NEXT, its entity's boxes as rows of the features, whose first row is the whole photo."""
    rows: dict[tuple[str, str], list[int]] = {}
    for image_id, boxes in zip(*read_columns(corpus / BOXES, "image_id", "chains"), strict=True):
        for row, chains in enumerate(boxes, 1):
            for chain in chains:
                rows.setdefault((image_id, chain), []).append(row)
    sequences = zip(captions["image_id"].to_pylist(), captions["region_ids"].to_pylist(), strict=True)
    column = [[rows[image_id, chain] for chain in chains] for image_id, chains in sequences]
    return pa.array(column, pa.list_(pa.list_(pa.int32())))


def with_regions(captions: pa.Table, boxes: Path) -> pa.Table:
    """The captions with their regions' boxes, which are in the folder `boxes`, and with their examples.

    A photo's captions with one region sequence are one example, named after the first of them.
    """
    first: dict[tuple[str, ...], str] = {}
    columns = (captions[name].to_pylist() for name in ("caption_id", "image_id", "region_ids"))
    examples = [
        first.setdefault((photo, *regions), own) for own, photo, regions in zip(*columns, strict=True)
    ]
    captions = captions.append_column("region_boxes", region_box_column(boxes, captions))
    return captions.append_column("example_id", pa.array(examples))
