"""Seeded checkpoints of the Visual Genome network, in the published layout."""

import csv
import zlib
from pathlib import Path

import numpy as np
import torch

from capsteer.extract.detectors.rcnn.attributes import AttributeHead
from capsteer.extract.detectors.rcnn.plain.engine import FEATURE_SIZE, VisualGenomeNetwork
from capsteer.extract.detectors.rcnn.visual_genome import ATTRIBUTES, OBJECTS, PROPOSALS
from capsteer.extract.detectors.rcnn.weights.keys import KEYS

# Factors on He's initialisation. They keep the activations near 1, and the proposals near their anchors.
DAMPED = {"stem.conv1.weight": 1 / 64, "conv3.weight": 0.2, "anchor_deltas.weight": 0.03}


def seeded_weights(reference: Path) -> dict[str, np.ndarray]:
    """The weights that the detector's reference outputs were computed with."""
    weights = dict(np.load(reference / "fixed_tensors.npz"))
    with (reference / "tensors.tsv").open() as file:
        for row in csv.DictReader(file, delimiter="\t"):
            shape = [int(side) for side in row["shape"].split("x")]
            normal = np.random.RandomState(zlib.crc32(row["key"].encode())).standard_normal(shape)
            weights[row["key"]] = (float(row["mean"]) + float(row["std"]) * normal).astype(np.float32)
    return weights


def generated_weights() -> dict[str, torch.Tensor]:
    """Weights that need no file of reference data."""
    torch.manual_seed(0)
    network = VisualGenomeNetwork(PROPOSALS, AttributeHead(FEATURE_SIZE, OBJECTS, ATTRIBUTES))
    weights = {}
    for key, tensor in network.state_dict().items():
        if tensor.ndim > 1:
            factor = next((factor for end, factor in DAMPED.items() if key.endswith(end)), 1)
            torch.nn.init.kaiming_normal_(tensor).mul_(factor)
        theirs, ours = next(pair for pair in KEYS.items() if key.startswith(pair[1]))
        weights[theirs + key.removeprefix(ours)] = tensor
    return weights
