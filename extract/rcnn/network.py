"""Building the network from stock detectron2 parts, and loading a checkpoint into it.

P proposals, F values a region, C object classes.
"""

import warnings
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN, build_model
from torch import Tensor, nn
from torch.nn import functional

from capsteer.extract.rcnn import keys
from capsteer.extract.rcnn.checkpoint_files import read_tensors

VISUAL_GENOME_ATTRIBUTES = 400

# detectron2 0.6 predates the argument, and means its default.
warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")


class CaffeStem(nn.Module):
    """Caffe's pooling has no padding and rounds up, which shifts the map by a pixel against detectron2's."""

    def __init__(self, conv1: nn.Module) -> None:
        super().__init__()
        self.conv1 = conv1

    def forward(self, pixels: Tensor) -> Tensor:
        return functional.max_pool2d(self.conv1(pixels).relu_(), 3, 2, ceil_mode=True)


class AttributeHead(nn.Module):
    def __init__(self, feature_size: int, classes: int, attributes: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(classes + 1, feature_size // 8)
        self.hidden = nn.Linear(feature_size + feature_size // 8, feature_size // 4)
        self.scores = nn.Linear(feature_size // 4, attributes + 1)

    def forward(self, features: Tensor, class_logits: Tensor) -> Tensor:
        """Probabilities of the attributes, from features (P, F) and logits (P, C + 1). Background is last."""
        joined = torch.cat([features, self.embedding(class_logits.argmax(-1))], -1)
        return self.scores(self.hidden(joined).relu())[:, :-1].softmax(-1)


def load_network(config: CfgNode, checkpoint: Path, visual_genome: bool) -> GeneralizedRCNN:
    """The plain float32 network. Its `attributes` is the attribute head, or None."""
    tensors = keys.rename(read_tensors(checkpoint), checkpoint)
    network = build_model(config).eval().requires_grad_(False)
    network.attributes = None
    if visual_genome:
        _apply_caffe_geometry(network)
        if any(key.startswith(keys.ATTRIBUTES) for key in tensors):
            feature_size = network.roi_heads.box_predictor.cls_score.in_features
            classes = config.MODEL.ROI_HEADS.NUM_CLASSES
            network.attributes = AttributeHead(feature_size, classes, VISUAL_GENOME_ATTRIBUTES)

    places = {key: tensor for key, tensor in network.state_dict().items() if "num_batches_tracked" not in key}
    if keys.ANCHORS in tensors:  # detectron2 would discard them, although the RPN was trained on them
        places[keys.ANCHORS] = network.get_buffer(keys.ANCHORS)
    keys.check_fit(tensors, places, checkpoint)
    for key, place in places.items():
        place.copy_(tensors[key])
    return network


def _apply_caffe_geometry(network: GeneralizedRCNN) -> None:
    """What no stock setting reaches: the stem's pooling, and a res5 that dilates instead of striding."""
    network.backbone.stem = CaffeStem(network.backbone.stem.conv1)
    first = network.roi_heads.res5[0]
    first.conv1.stride = first.shortcut.stride = (1, 1)
    for block in network.roi_heads.res5:
        block.conv2.dilation = block.conv2.padding = (2, 2)
