"""The per-photo cache: immutable shards, looked up by the digest of a photo's bytes.

A shard is NAME.h5, all regions' features in one contiguous array, and NAME.parquet, one row a photo.
The table is written last, so a shard without one is unfinished and ignored.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa

from capsteer.common.files import FORMAT_VERSION, DamagedFileError, atomic_path, check_version, damaged
from capsteer.common.tables import read_table, write_table
from capsteer.extract.regions import Regions


def write_shard(folder: Path, photos: Mapping[str, Regions]) -> None:
    """Store regions by photo digest."""
    regions = list(photos.values())
    features = [region.features.astype(np.float16) for region in regions]
    counts = np.array([len(block) for block in features])
    digests = [hashlib.sha256(block.tobytes()).hexdigest() for block in features]
    # Named after the content, so a name never comes to mean other features.
    name = hashlib.sha256("".join([*photos, *digests]).encode()).hexdigest()[:20]

    with atomic_path(folder / f"{name}.h5") as temporary, h5py.File(temporary, "w") as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file.create_dataset("features", data=np.concatenate(features), track_times=False)
    table = {
        "photo_digest": list(photos),
        "features_digest": digests,
        "shard": [f"{name}.h5"] * len(regions),
        "offset": counts.cumsum() - counts,
        "count": counts,
        "width": [region.width for region in regions],
        "height": [region.height for region in regions],
        "boxes": pa.array([r.boxes.tolist() for r in regions], pa.list_(pa.list_(pa.float32()))),
        "labels": pa.array([r.labels.tolist() for r in regions], pa.list_(pa.int32())),
        "scores": pa.array([r.scores.tolist() for r in regions], pa.list_(pa.float32())),
    }
    write_table(folder / f"{name}.parquet", table)


def read_shards(folder: Path) -> pa.Table | None:
    """The rows of all whole shards, oldest first. A damaged shard's photos count as not yet extracted."""
    tables = []
    for path in sorted(folder.glob("*.parquet"), key=lambda path: (path.stat().st_mtime_ns, path.name)):
        try:
            map_features(path.with_suffix(".h5"))
            tables.append(read_table(path))
        except DamagedFileError:
            continue
    return pa.concat_tables(tables) if tables else None


def map_features(path: Path) -> np.ndarray[Any, np.dtype[np.float16]]:
    """A shard's features, memory-mapped."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            check_version(path, int(file.attrs["format_version"]))
            offset, shape = file["features"].id.get_offset(), file["features"].shape
        return np.memmap(path, np.float16, "r", offset, shape)
    except (OSError, KeyError, ValueError):
        raise damaged(path) from None
