"""The region proposal network: it scores and moves a grid of anchors, and keeps the best that lie apart.

B photos, A anchors a cell, N anchors a photo, K candidates, P proposals. Boxes are x1, y1, x2, y2.
"""

import math

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert, clip_boxes_to_image, nms

from capsteer.extract.detectors.rcnn import visual_genome
from capsteer.extract.detectors.rcnn.plain.resnet import MAP_CHANNELS, STRIDE

ASPECT_RATIOS = (0.5, 1.0, 2.0)  # height over width
NMS_THRESHOLD = 0.7  # a candidate is suppressed by a better one whose IoU with it is higher
LARGEST_LOG_SCALE = math.log(1000 / 16)  # Detectron's bound, which keeps the exponential finite


class AnchorGenerator(nn.Module):
    """The anchors: a box of each size and aspect ratio on every cell of the feature map."""

    def __init__(self) -> None:
        super().__init__()
        sides = [
            (size / math.sqrt(ratio), size * math.sqrt(ratio))
            for size in visual_genome.ANCHOR_SIZES
            for ratio in ASPECT_RATIOS
        ]
        centred = torch.tensor([[-width / 2, -height / 2, width / 2, height / 2] for width, height in sides])
        self.cell_anchors = nn.Module()  # checkpoints name them cell_anchors.0, and need not hold them
        self.cell_anchors.register_buffer("0", centred, persistent=False)

    def forward(self, rows: int, columns: int) -> Tensor:
        """The anchors (N, 4) of a map of that size, by row, then column, then anchor."""
        centred = self.cell_anchors.get_buffer("0")
        sides = (STRIDE * torch.arange(count, device=centred.device) for count in (rows, columns))
        y, x = torch.meshgrid(*sides, indexing="ij")
        return (torch.stack([x, y, x, y], -1).view(-1, 1, 4) + centred).view(-1, 4)


class RpnHead(nn.Module):
    """The layers that say of each anchor whether it holds an object, and how to move it onto that."""

    def __init__(self) -> None:
        super().__init__()
        anchors = len(visual_genome.ANCHOR_SIZES) * len(ASPECT_RATIOS)
        width = visual_genome.RPN_WIDTH
        self.conv = nn.Conv2d(MAP_CHANNELS, width, 3, padding=1)
        self.objectness_logits = nn.Conv2d(width, anchors, 1)
        self.anchor_deltas = nn.Conv2d(width, 4 * anchors, 1)

    def forward(self, feature_map: Tensor) -> tuple[Tensor, Tensor]:
        """Objectness (B, N) and deltas (B, N, 4), in the anchors' order."""
        hidden = self.conv(feature_map).relu_()
        objectness = self.objectness_logits(hidden).permute(0, 2, 3, 1).flatten(1)
        return objectness, self.anchor_deltas(hidden).permute(0, 2, 3, 1).reshape(len(hidden), -1, 4)


class RegionProposalNetwork(nn.Module):
    """The network that turns a feature map into at most `proposals` boxes a photo."""

    def __init__(self, proposals: int) -> None:
        super().__init__()
        self.proposals = proposals
        self.anchor_generator = AnchorGenerator()
        self.rpn_head = RpnHead()

    def forward(self, feature_map: Tensor, size: tuple[int, int]) -> list[Tensor]:
        """Each photo's (P, 4) proposals, best first. `size` is the photos' height and width."""
        objectness, deltas = self.rpn_head(feature_map)
        anchors = self.anchor_generator(*feature_map.shape[-2:])
        scores, best = objectness.topk(min(visual_genome.CANDIDATES, len(anchors)))
        boxes = apply_deltas(anchors[best], deltas.take_along_dim(best[..., None], 1))
        return [self._suppress(*of_photo, size) for of_photo in zip(boxes, scores, strict=True)]

    def _suppress(self, boxes: Tensor, scores: Tensor, size: tuple[int, int]) -> Tensor:
        """One photo's best boxes after clipping and non-maximum suppression. Empty ones are dropped."""
        finite = boxes.isfinite().all(1) & scores.isfinite()
        boxes = clip_boxes_to_image(boxes, size)
        usable = (finite & (boxes[:, 2:] > boxes[:, :2]).all(1)).nonzero().squeeze(1)
        boxes = boxes[usable]
        return boxes[nms(boxes, scores[usable], NMS_THRESHOLD)[: self.proposals]]


def apply_deltas(anchors: Tensor, deltas: Tensor) -> Tensor:
    """Boxes (B, K, 4): each anchor, shifted by shares of its sides and scaled by exponentials."""
    sides = anchors[..., 2:] - anchors[..., :2]
    centres = deltas[..., :2] * sides + (anchors[..., :2] + sides / 2)
    sides = deltas[..., 2:].clamp(max=LARGEST_LOG_SCALE).exp() * sides
    return box_convert(torch.cat([centres, sides], -1), "cxcywh", "xyxy")
