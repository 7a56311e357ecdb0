"""The detectron2 engine: the network from stock detectron2 parts, with a checkpoint loaded into it."""

import warnings
from collections.abc import Mapping
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.layers import batched_nms
from detectron2.modeling import GeneralizedRCNN, build_model
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes, ImageList
from torch import Tensor

from capsteer.extract.detectors.rcnn.attributes import attribute_head
from capsteer.extract.detectors.rcnn.detectron2_config import make_config
from capsteer.extract.detectors.rcnn.entries import is_visual_genome
from capsteer.extract.detectors.rcnn.plain.resnet import CaffeStem
from capsteer.extract.detectors.rcnn.weights import keys
from capsteer.extract.detectors.rcnn.weights.checkpoint_files import read_tensors
from capsteer.extract.settings import FeatureSettings

# detectron2 0.6 predates the argument, and means its default.
warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")


class Detectron2Engine:
    """The `Engine` that runs on detectron2. It can build any C4 network from its configuration."""

    name = "detectron2"

    def __init__(self, settings: FeatureSettings, checkpoint: Path) -> None:
        config = make_config(settings)
        self.config = config
        self.network = load_network(config, checkpoint, is_visual_genome(settings))
        self.bgr = config.INPUT.FORMAT == "BGR"
        self.short_side = config.INPUT.MIN_SIZE_TEST
        self.long_side = config.INPUT.MAX_SIZE_TEST
        self.pooled_map = self.network.roi_heads.in_features[0]
        classes = config.MODEL.ROI_HEADS.NUM_CLASSES
        known = [MetadataCatalog.get(name).get("thing_classes", ()) for name in config.DATASETS.TRAIN]
        objects = next((names for names in known if len(names) == classes), range(classes))
        self.object_names = list(map(str, objects))

    def propose(self, pixels: Tensor, maps: Mapping[str, Tensor]) -> list[Tensor]:
        photos = ImageList(pixels, [tuple(pixels.shape[-2:])] * len(pixels))
        proposals, _ = self.network.proposal_generator(photos, maps)
        return [found.proposal_boxes.tensor for found in proposals]

    def crop(self, feature_map: Tensor, boxes: Tensor) -> Tensor:
        return self.network.roi_heads.pooler([feature_map], [Boxes(boxes)])


def try_operations(device: torch.device) -> None:
    """Suppress and crop one box, which fails if this build of detectron2 does not suit the device."""
    box = torch.tensor([[0.0, 0.0, 2.0, 2.0]], device=device)
    batched_nms(box, box[:, 2], box[:, 0].long(), 0.5)
    ROIPooler(1, [1.0], 0, "ROIPool")([box.new_zeros(1, 1, 2, 2)], [Boxes(box)])


def load_network(config: CfgNode, checkpoint: Path, visual_genome: bool) -> GeneralizedRCNN:
    """The plain float32 network. Its `attributes` is the attribute head, or None."""
    tensors = keys.rename(read_tensors(checkpoint), checkpoint)
    network = build_model(config).eval().requires_grad_(False)
    network.attributes = None
    if visual_genome:
        _apply_caffe_geometry(network)
        network.attributes = attribute_head(tensors, network.roi_heads.box_predictor.cls_score.in_features)
    keys.fill(network, tensors, checkpoint)
    return network


def _apply_caffe_geometry(network: GeneralizedRCNN) -> None:
    """Make the changes that no stock setting reaches: Caffe's pooling, and a res5 that dilates."""
    network.backbone.stem = CaffeStem(network.backbone.stem.conv1)
    first = network.roi_heads.res5[0]
    first.conv1.stride = first.shortcut.stride = (1, 1)
    for block in network.roi_heads.res5:
        block.conv2.dilation = block.conv2.padding = (2, 2)
