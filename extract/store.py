"""A corpus's feature store: the shards that it needs, and an index into them."""

import os
import shutil
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from capsteer.common.tables import read_columns, write_table
from capsteer.extract.shards import map_features

INDEX = "index.parquet"
REGIONS = "regions.parquet"
OPEN_SHARDS = 200  # each map holds a file descriptor, and some systems allow only 256


def write_store(out: Path, cache: Path, shards: pa.Table, digests: Mapping[str, str]) -> pa.Table:
    """Gather the photos, given as digests by image id, from the cache's rows. Returns their rows."""
    newest_row = {digest: row for row, digest in enumerate(shards["photo_digest"].to_pylist())}
    rows = shards.take([newest_row[digest] for digest in digests.values()])
    rows = rows.add_column(0, "image_id", pa.array(list(digests)))
    for name in rows["shard"].unique().to_pylist():
        (out / name).unlink(missing_ok=True)
        try:
            os.link(cache / name, out / name)  # a link costs no disk space
        except OSError:
            shutil.copyfile(cache / name, out / name)
    write_table(out / INDEX, rows.select(["image_id", "shard", "offset", "count", "width", "height"]))
    write_table(out / REGIONS, rows.select(["image_id", "boxes", "labels", "scores"]))
    return rows


class FeatureStore:
    """`store[image_id]` is a photo's features: (regions, values), float16, memory-mapped."""

    def __init__(self, folder: Path) -> None:
        image_ids, *places = read_columns(folder / INDEX, "image_id", "shard", "offset", "count")
        self._places = dict(zip(image_ids, zip(*places, strict=True), strict=True))
        self._shard = lru_cache(OPEN_SHARDS)(lambda name: map_features(folder / name))
        self.feature_size: int = self[image_ids[0]].shape[1]

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, image_id: str) -> bool:
        return image_id in self._places

    def __getitem__(self, image_id: str) -> np.ndarray:
        shard, offset, count = self._places[image_id]
        return self._shard(shard)[offset : offset + count]
