"""Encoders, which compute the features of boxes.

B photos, S their side in pixels, D channels, M the feature map's side. Pixels are (B, S, S, 3), from 0 to 1.
"""

from collections.abc import Sequence
from typing import Any

import timm
import torch
from torch import Tensor
from torchvision.ops import roi_align

from capsteer.common.errors import UserError, first_line
from capsteer.extract.detectors import hub
from capsteer.extract.detectors.backbone_config import IMAGENET_MEAN, IMAGENET_STD
from capsteer.extract.detectors.composed import normalise
from capsteer.extract.detectors.precision import computing_in, network_dtype
from capsteer.extract.settings import FeatureSettings


class TimmEncoder:
    """The encoder that averages each box over the last feature map of `features.backbone`, a timm network.

    The network is fed and read as its own configuration says. One that gives no map is refused.
    """

    def __init__(self, settings: FeatureSettings, device: torch.device) -> None:
        self.image_size = settings.image_size
        self.dtype = network_dtype(device, settings.precision)
        with hub.loading("features.backbone", settings.backbone):
            folder = hub.local_folder(settings.backbone)
            source = f"local-dir:{folder}" if folder else f"hf-hub:{settings.backbone}"
            network: Any = timm.create_model(source, pretrained=True)
        self.network = network.eval()
        self._reads_own_statistics = settings.pixel_statistics == "backbone"
        self._check_map(settings.backbone)
        self.network.to(device=device, memory_format=torch.channels_last)

    def encode(self, pixels: Tensor, boxes: Sequence[Tensor]) -> list[Tensor]:
        """Each photo's features, which are D values for each of its boxes."""
        with computing_in(pixels.device, self.dtype):
            maps = self._feature_maps(pixels).float().contiguous()
        pooled = roi_align(maps, [of_photo * maps.shape[-1] for of_photo in boxes], 1, aligned=True)
        return list(pooled.flatten(1).split([len(of_photo) for of_photo in boxes]))

    def _feature_maps(self, pixels: Tensor) -> Tensor:
        """The network's last maps, (B, D, M, M)."""
        if self._reads_own_statistics:
            mean, std = self.network.pretrained_cfg["mean"], self.network.pretrained_cfg["std"]
        else:
            mean, std = IMAGENET_MEAN, IMAGENET_STD
        maps = self.network.forward_features(normalise(pixels, mean, std))
        return maps.permute(0, 3, 1, 2) if getattr(self.network, "output_fmt", "") == "NHWC" else maps

    @torch.inference_mode()
    def _check_map(self, backbone: str) -> None:
        """Run one black photo on the CPU, so that an unsuitable network is refused by name."""
        side = self.image_size
        own_side = self.network.pretrained_cfg["input_size"][-1]
        named = f"features.backbone '{backbone}'"
        another = "Choose a convolutional network or a Swin, such as timm/resnet50.a1_in1k."
        try:
            maps = self._feature_maps(torch.zeros(1, side, side, 3))
        except (AssertionError, RuntimeError, ValueError, AttributeError) as error:
            resize = f"It was trained with --set features.image_size={own_side}."
            remedy = another if side == own_side else resize
            raise UserError(
                f"{named} cannot read photos of {side} pixels: {first_line(error)}. {remedy}"
            ) from None
        if not isinstance(maps, Tensor) or maps.ndim != 4 or maps.shape[2] != maps.shape[3]:
            raise UserError(f"{named} gives no feature map that boxes can be pooled from. {another}")
