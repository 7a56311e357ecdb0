"""Measures how the audit's time and memory grow with the corpus, on generated embeddings. Linux only.

python benchmarks/audit/scale.py [PHOTOS ...]

Each photo has five captions, and one photo in fifty is a noisy copy. No network runs: its time is the same
for every photo and every caption. Memory is the audit's own peak, less what its process held before.
"""

import multiprocessing
import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np

from capsteer.annotate.grounding.audit import audit_corpus
from capsteer.annotate.records import CAPTIONS, IMAGES
from capsteer.common.console import silenced
from capsteer.common.files import FORMAT_VERSION
from capsteer.common.parquet import write_table
from capsteer.extract.embeddings import THUMBNAIL_VALUES
from capsteer.extract.store.files import INDEX

WIDTH = 768


def generate(folder: Path, count: int) -> None:
    """Write a corpus and a store of embeddings into one folder."""
    random, ids = np.random.default_rng(0), [f"{number}.jpg" for number in range(count)]
    vectors = random.standard_normal((count, WIDTH), np.float32) / WIDTH**0.5
    thumbnails = random.integers(256, size=(count, THUMBNAIL_VALUES), dtype=np.int16)
    copies = np.arange(1, count, 50)
    vectors[copies] = vectors[copies - 1]
    thumbnails[copies] = thumbnails[copies - 1] + random.integers(-4, 5, (len(copies), THUMBNAIL_VALUES))
    with h5py.File(folder / "shard.h5", "w") as file:
        file["features"] = np.hstack([vectors, thumbnails, np.full((count, 1), 255)], dtype=np.float16)
        file.attrs["format_version"] = FORMAT_VERSION
    places = {"shard": ["shard.h5"] * count, "offset": range(count), "count": [1] * count}
    write_table(folder / INDEX, {"image_id": ids, **places})
    write_table(folder / IMAGES, {"image_id": ids, "file": ids, "split": ["train"] * count})
    names = [f"{image_id}#{number}" for image_id in ids for number in range(5)]
    write_table(folder / CAPTIONS, {"caption_id": names, "image_id": np.repeat(ids, 5), "text": names})


def measure(folder: Path) -> str:
    import scipy.sparse.csgraph  # noqa: F401

    (out := folder / "audit").mkdir()
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    with silenced():
        outcome = audit_corpus(lambda: lambda photos, _: 15 + 100 * photos[:, 0], folder, folder, out)
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    return f"{time.process_time() - started:.1f} s of processor time, {megabytes:.0f} MB, {outcome.counts}"


if __name__ == "__main__":
    for photos in map(int, sys.argv[1:] or (10_000, 100_000)):
        with (
            TemporaryDirectory() as name,
            multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
        ):
            pool.apply(generate, (Path(name), photos))
            print(f"{photos:,} photos: {pool.apply(measure, (Path(name),))}")
