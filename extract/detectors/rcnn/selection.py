"""Choosing a photo's regions among its proposals, by the rule of Anderson et al.

B photos, P proposals, C object classes.
"""

from itertools import count, islice

import torch
from torch import Tensor
from torchvision.ops import box_iou

NMS_THRESHOLD = 0.3  # a proposal is suppressed by a better one whose IoU with it is higher
ROUNDS_PER_CHECK = 8  # each check makes the host wait for the device


def confidences(boxes: Tensor, probabilities: Tensor) -> Tensor:
    """Each proposal's confidence (B, P): its best probability in a class where it survives suppression.

    Boxes are (B, P, 4), and probabilities (B, P, C), 0 for padding. All classes are suppressed at once: in
    each round, every class keeps its best remaining proposal and drops those that overlap it.
    """
    itself = torch.eye(boxes.shape[1], dtype=torch.bool, device=boxes.device)
    apart = ~(torch.stack([box_iou(of_photo, of_photo) for of_photo in boxes]) > NMS_THRESHOLD) & ~itself
    photos = torch.arange(len(boxes), device=boxes.device)[:, None]
    remaining = probabilities.transpose(1, 2).clone(memory_format=torch.contiguous_format)
    found = torch.zeros_like(boxes[..., 0])
    while remaining.max() > 0:
        for _ in range(ROUNDS_PER_CHECK):
            probability, best = remaining.max(-1)
            found.scatter_reduce_(1, best, probability, "amax")
            remaining *= apart[photos, best]
    return found


def choose(confidence: Tensor, threshold: float, least: int, most: int) -> Tensor:
    """The rows of one photo's regions: in proposal order, or best first when a limit decides their number."""
    rows = (confidence >= threshold).nonzero().squeeze(1)
    if least <= len(rows) <= most:
        return rows
    return confidence.argsort(descending=True, stable=True)[: least if len(rows) < least else most]


def topped_up(proposals: Tensor, least: int, width: int, height: int) -> Tensor:
    """The proposals, filled up to `least` boxes with the cells of ever finer grids.

    Only a sliver of a photo has so few proposals.
    """
    if len(proposals) >= least:
        return proposals
    cells = (
        [x / side * width, y / side * height, (x + 1) / side * width, (y + 1) / side * height]
        for side in count(1)
        for y in range(side)
        for x in range(side)
    )
    return torch.cat([proposals, proposals.new_tensor(list(islice(cells, least - len(proposals))))])
