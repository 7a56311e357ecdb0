"""The torchvision engine, which needs no library but PyTorch and torchvision."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.ops import roi_pool

from capsteer.extract.detectors.rcnn import visual_genome
from capsteer.extract.detectors.rcnn.attributes import AttributeHead, attribute_head
from capsteer.extract.detectors.rcnn.plain.resnet import MAP_CHANNELS, STRIDE, Backbone, resnet_stage
from capsteer.extract.detectors.rcnn.plain.rpn import RegionProposalNetwork
from capsteer.extract.detectors.rcnn.weights import keys
from capsteer.extract.detectors.rcnn.weights.checkpoint_files import read_tensors
from capsteer.extract.settings import FeatureSettings

CROP_SIDE = 14
FEATURE_SIZE = 2048


class VisualGenomeNetwork(nn.Module):
    """The network's layers. `bbox_pred` never runs, but a checkpoint must fit it as under detectron2."""

    def __init__(self, proposals: int, attributes: AttributeHead | None) -> None:
        super().__init__()
        self.backbone = Backbone()
        self.proposal_generator = RegionProposalNetwork(proposals)
        predictor = {
            "cls_score": nn.Linear(FEATURE_SIZE, visual_genome.OBJECTS + 1),
            "bbox_pred": nn.Linear(FEATURE_SIZE, 4 * visual_genome.OBJECTS),
        }
        res5 = resnet_stage(3, MAP_CHANNELS, FEATURE_SIZE, dilation=2)
        self.roi_heads = nn.ModuleDict({"res5": res5, "box_predictor": nn.ModuleDict(predictor)})
        self.attributes = attributes
        self.register_buffer("pixel_mean", torch.tensor(visual_genome.PIXEL_MEAN).view(3, 1, 1), False)
        self.register_buffer("pixel_std", torch.ones(3, 1, 1), False)


class TorchvisionEngine:
    """The `Engine` that runs the Visual Genome network, and no other, without detectron2."""

    name = "torchvision"
    bgr = True
    pooled_map = "res4"

    def __init__(self, settings: FeatureSettings, checkpoint: Path) -> None:
        self.short_side = settings.short_side or visual_genome.SHORT_SIDE
        self.long_side = settings.long_side or visual_genome.LONG_SIDE
        self.object_names = list(map(str, range(visual_genome.OBJECTS)))
        tensors = keys.rename(read_tensors(checkpoint), checkpoint)
        proposals = settings.proposals or visual_genome.PROPOSALS
        self.network = VisualGenomeNetwork(proposals, attribute_head(tensors, FEATURE_SIZE))
        keys.fill(self.network.eval().requires_grad_(False), tensors, checkpoint)

    def propose(self, pixels: Tensor, maps: Mapping[str, Tensor]) -> list[Tensor]:
        return self.network.proposal_generator(maps[self.pooled_map], pixels.shape[-2:])

    def crop(self, feature_map: Tensor, boxes: Tensor) -> Tensor:
        return roi_pool(feature_map, [boxes], CROP_SIDE, 1 / STRIDE)
