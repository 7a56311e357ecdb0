"""The head that gives each region an attribute, such as "red".

P proposals, F values a region, C object classes.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from capsteer.extract.detectors.rcnn import visual_genome
from capsteer.extract.detectors.rcnn.weights import keys


class AttributeHead(nn.Module):
    """The classifier of attributes. It reads a region's features and an embedding of its likeliest class."""

    def __init__(self, feature_size: int, classes: int, attributes: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(classes + 1, feature_size // 8)
        self.hidden = nn.Linear(feature_size + feature_size // 8, feature_size // 4)
        self.scores = nn.Linear(feature_size // 4, attributes + 1)

    def forward(self, features: Tensor, class_logits: Tensor) -> Tensor:
        """Probabilities of the attributes, from features (P, F) and logits (P, C + 1). Background is last."""
        joined = torch.cat([features, self.embedding(class_logits.argmax(-1))], -1)
        return self.scores(self.hidden(joined).relu())[:, :-1].softmax(-1)


def attribute_head(tensors: Mapping[str, Tensor], feature_size: int) -> AttributeHead | None:
    """An untrained head if the checkpoint has tensors for one. Some published checkpoints have none."""
    if not any(key.startswith(keys.ATTRIBUTES) for key in tensors):
        return None
    return AttributeHead(feature_size, visual_genome.OBJECTS, visual_genome.ATTRIBUTES)
