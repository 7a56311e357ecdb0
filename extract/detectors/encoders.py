"""The timm network that DETR's regions are pooled from, fed and read as its own configuration says.

B photos, S their side in pixels, D channels, M the feature map's side.
"""

from collections.abc import Sequence
from typing import Any

import timm
import torch
from torch import Tensor

from capsteer.common.errors import UserError
from capsteer.extract.detectors import hub
from capsteer.extract.detectors.backbone_config import IMAGENET_MEAN, IMAGENET_STD
from capsteer.extract.settings import FeatureSettings


def load_backbone(settings: FeatureSettings) -> Any:
    """The network, on the CPU. One that gives no feature map at `image_size` is refused."""
    with hub.loading("features.backbone", settings.backbone):
        folder = hub.local_folder(settings.backbone)
        source = f"local-dir:{folder}" if folder else f"hf-hub:{settings.backbone}"
        backbone = timm.create_model(source, pretrained=True).eval()
    _check_map(backbone, settings)
    return backbone


def normalise(pixels: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """(B, 3, S, S) from pixels (B, S, S, 3) between 0 and 1."""
    return ((pixels - pixels.new_tensor(mean)) / pixels.new_tensor(std)).permute(0, 3, 1, 2)


def feature_maps(backbone: Any, pixels: Tensor, settings: FeatureSettings) -> Tensor:
    """(B, D, M, M) from pixels (B, S, S, 3) between 0 and 1."""
    if settings.pixel_statistics == "backbone":
        mean, std = backbone.pretrained_cfg["mean"], backbone.pretrained_cfg["std"]
    else:
        mean, std = IMAGENET_MEAN, IMAGENET_STD
    maps = backbone.forward_features(normalise(pixels, mean, std))
    return maps.permute(0, 3, 1, 2) if getattr(backbone, "output_fmt", "") == "NHWC" else maps


@torch.inference_mode()
def _check_map(backbone: Any, settings: FeatureSettings) -> None:
    side, own_side = settings.image_size, backbone.pretrained_cfg["input_size"][-1]
    named = f"features.backbone '{settings.backbone}'"
    another = "Choose a convolutional network or a Swin, such as timm/resnet50.a1_in1k."
    try:
        maps = feature_maps(backbone, torch.zeros(1, side, side, 3), settings)
    except (AssertionError, RuntimeError, ValueError, AttributeError) as error:
        remedy = f"It was trained with --set features.image_size={own_side}." if side != own_side else another
        cause = str(error).partition("\n")[0].rstrip(".")
        raise UserError(f"{named} cannot read photos of {side} pixels: {cause}. {remedy}") from None
    if not isinstance(maps, Tensor) or maps.ndim != 4 or maps.shape[2] != maps.shape[3]:
        raise UserError(f"{named} gives no feature map that boxes can be pooled from. {another}")
