"""The seeded Visual Genome checkpoint that the detector's reference outputs were computed with."""

import csv
import zlib
from pathlib import Path

import numpy as np


def seeded_weights(reference: Path) -> dict[str, np.ndarray]:
    weights = dict(np.load(reference / "fixed_tensors.npz"))
    with (reference / "tensors.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            shape = [int(side) for side in row["shape"].split("x")]
            normal = np.random.RandomState(zlib.crc32(row["key"].encode())).standard_normal(shape)
            weights[row["key"]] = (float(row["mean"]) + float(row["std"]) * normal).astype(np.float32)
    return weights
