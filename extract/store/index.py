"""A corpus's feature store: the shards that it needs, and an index into them."""

import os
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from capsteer.common.errors import UserError
from capsteer.common.files import value_digest, write_document
from capsteer.common.parquet import read_columns, read_table, write_table
from capsteer.extract.embeddings import Embeddings
from capsteer.extract.regions import ClassNames, Labels, Regions
from capsteer.extract.settings import FeatureSettings
from capsteer.extract.store.files import INDEX, LABELS, REGIONS, ExtractorRecord
from capsteer.extract.store.shards import map_features

REGION_COLUMNS = ["boxes", "labels", "scores", "attributes", "attribute_scores"]
OPEN_SHARDS = 200  # each map holds a file descriptor, and some systems allow only 256


def write_store(
    out: Path,
    cache: Path,
    shards: pa.Table,
    keys: Mapping[str, str],
    settings: FeatureSettings,
    names: ClassNames,
    given_boxes: bool = False,
) -> None:
    """Write a feature store into `out`, from the rows of the shards in `cache`.

    `keys` gives the photos that it holds: each one's key in the shards, by image id.
    """
    newest_row = {key: row for row, key in enumerate(shards["key"].to_pylist())}
    rows = shards.take(pa.array([newest_row[key] for key in keys.values()], pa.int64()))
    rows = rows.add_column(0, "image_id", pa.array(list(keys), pa.string()))
    for name in rows["shard"].unique().to_pylist():
        (out / name).unlink(missing_ok=True)
        try:
            os.link(cache / name, out / name)  # a link costs no disk space
        except OSError:
            shutil.copyfile(cache / name, out / name)
    write_table(out / INDEX, rows.select(["image_id", "shard", "offset", "count", "width", "height"]))
    write_table(out / REGIONS, rows.select(["image_id", *REGION_COLUMNS]))
    write_document(out / LABELS, asdict(names))

    entry = settings.detector_entry
    detected = entry.finds_regions
    ExtractorRecord(
        settings=settings,
        features_digest=value_digest([list(keys), rows["features_digest"].to_pylist()]),
        given_boxes=given_boxes,
        boxes_are_pooled=(given_boxes or not entry.regresses_boxes) if detected else None,
        orientation="exif-upright" if detected else None,
    ).write(out)


class FeatureStore:
    """A feature store, open for reading.

    `store[image_id]` is a photo's features: (regions, values), float16, memory-mapped.
    """

    def __init__(self, folder: Path) -> None:
        if not (folder / INDEX).is_file():
            raise UserError(f"{folder} has no {INDEX}. Give the folder that `capsteer path features` prints.")
        self.folder = folder
        image_ids, *places = read_columns(folder / INDEX, "image_id", "shard", "offset", "count")
        self._places = dict(zip(image_ids, zip(*places, strict=True), strict=True))
        self._shard = lru_cache(OPEN_SHARDS)(lambda name: map_features(folder / name))
        self.feature_size: int = self[image_ids[0]].shape[1] if image_ids else 0

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        """Pickle the folder alone, so that another process opens its own maps."""
        return FeatureStore, (self.folder,)

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __contains__(self, image_id: str) -> bool:
        return image_id in self._places

    def __getitem__(self, image_id: str) -> np.ndarray:
        shard, offset, count = self._places[image_id]
        return self._shard(shard)[offset : offset + count]

    def boxes(self) -> dict[str, np.ndarray]:
        """Every photo's boxes, (regions, 4)."""
        table = read_table(self.folder / REGIONS, ["image_id", "boxes"])
        column = table["boxes"].combine_chunks()
        corners = column.flatten().flatten().to_numpy().reshape(-1, 4)
        ends = column.value_lengths().to_numpy().cumsum()
        return dict(zip(table["image_id"].to_pylist(), np.split(corners, ends[:-1]), strict=True))

    def regions(self) -> Iterator[tuple[str, Regions]]:
        """Every photo's id, and its features with their boxes and labels."""
        sizes = zip(*read_columns(self.folder / INDEX, "width", "height"), strict=True)
        batches = read_table(self.folder / REGIONS).to_batches(256)
        for row, size in zip((row for batch in batches for row in batch.to_pylist()), sizes, strict=True):
            yield (
                row["image_id"],
                Regions(
                    size if all(size) else None,
                    np.array(row["boxes"], np.float32),
                    self[row["image_id"]],
                    Labels(np.array(row["labels"]), np.array(row["scores"], np.float32)),
                    Labels(np.array(row["attributes"]), np.array(row["attribute_scores"], np.float32)),
                ),
            )


def stored_vectors(folder: Path) -> dict[str, np.ndarray]:
    """The embeddings in the store of an image-text model, by image id."""
    store = FeatureStore(folder)
    return {image_id: Embeddings.of([store[image_id]]).vectors[0].copy() for image_id in store}
