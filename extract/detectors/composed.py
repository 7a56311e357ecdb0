"""A detector made of two networks: a proposer that finds boxes, and an encoder that gives their features.

The two are apart so that either can be replaced. Each has its own image size and normalises its own pixels.

B photos, S the side of their square in pixels, R regions, F values a region. Pixels are (B, S, S, 3), RGB,
from 0 to 1. Boxes are (R, 4): x1, y1, x2, y2 as shares of the photo's width and height.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from capsteer.common.devices import batch_size
from capsteer.extract.regions import ClassNames, Labels, Regions, Resized, kept_map

Pooling = Callable[[Sequence[Tensor]], list[Tensor]]  # from each photo's boxes, their features (R, F)


@dataclass(frozen=True)
class Proposals:
    """One photo's boxes, and the class of the object in each."""

    boxes: Tensor
    objects: Labels


class Proposer(Protocol):
    """A network that finds boxes and labels them."""

    names: ClassNames
    image_size: int  # the side of the pixels that it is given

    def propose(self, pixels: Tensor) -> list[Proposals]:
        """Each photo's boxes and labels."""
        ...


class Encoder(Protocol):
    """A network that computes the features of boxes.

    It reads the photos before it is told the boxes, so that an opened photo runs it once for any boxes.
    """

    image_size: int  # the side of the pixels that it is given

    def encode(self, pixels: Tensor) -> Pooling:
        """The function that gives the features of any boxes of these photos."""
        ...


class ComposedDetector:
    """The `Detector` that a proposer and an encoder make together. Given boxes need the encoder alone."""

    def __init__(self, proposer: Proposer, encoder: Encoder, device: torch.device) -> None:
        self.proposer = proposer
        self.encoder = encoder
        self.device = device
        self.names = proposer.names
        self.batch_photos = batch_size(device, on_cpu=8, megabytes=200)

    def resize(self, photo: Image.Image) -> np.ndarray:
        """The photo, squashed to one square so that all can share a batch.

        The square has the larger of the two parts' sizes. It is scaled down on the device for the other part.
        """
        side = max(self.proposer.image_size, self.encoder.image_size)
        return np.asarray(photo.resize((side, side), Image.Resampling.BICUBIC))

    @torch.inference_mode()
    def detect(self, photos: Sequence[Resized]) -> list[Regions]:
        """Each photo's regions: its given boxes, or else the proposer's."""
        pixels = torch.from_numpy(np.stack([photo.pixels for photo in photos])).to(self.device) / 255
        if photos[0].boxes is None:
            proposals = self.proposer.propose(_scaled(pixels, self.proposer.image_size))
        else:
            proposals = [_given_boxes(photo, pixels) for photo in photos]
        boxes = [of_photo.boxes for of_photo in proposals]
        pooling = kept_map(photos, lambda: self.encoder.encode(_scaled(pixels, self.encoder.image_size)))
        return list(map(_regions, photos, proposals, pooling(boxes)))


def normalise(pixels: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """The pixels as most networks read them: standardised by channel, and (B, 3, S, S)."""
    return ((pixels - pixels.new_tensor(mean)) / pixels.new_tensor(std)).permute(0, 3, 1, 2)


def _scaled(pixels: Tensor, side: int) -> Tensor:
    """The pixels, scaled down to a square of that side."""
    if pixels.shape[1] == side:
        return pixels
    scaled = functional.interpolate(pixels.permute(0, 3, 1, 2), side, mode="bicubic", antialias=True)
    return scaled.clamp(0, 1).permute(0, 2, 3, 1)


def _given_boxes(photo: Resized, pixels: Tensor) -> Proposals:
    """A photo's given boxes as proposals without labels, on the pixels' device."""
    boxes = pixels.new_tensor(photo.boxes) / pixels.new_tensor(photo.extent)
    return Proposals(boxes, Labels.none(len(boxes)))


def _regions(photo: Resized, proposals: Proposals, features: Tensor) -> Regions:
    """One photo's regions, with the boxes in the photo's own pixels."""
    boxes = photo.boxes
    if boxes is None:
        boxes = proposals.boxes.cpu().numpy() * photo.extent
    no_attributes = Labels.none(len(boxes))
    return Regions(photo.size, boxes, features.half().cpu().numpy(), proposals.objects, no_attributes)
