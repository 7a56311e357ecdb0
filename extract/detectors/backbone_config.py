"""What a backbone's config.json says about its features' identity. Nothing here imports PyTorch.

Release 19bd732 fed every backbone ImageNet's statistics and read every map channels-first. The backbones that
it misread get another fingerprint, so that their wrong features are not reused. All others keep theirs.
"""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING, Any

from capsteer.extract.detectors import hub

if TYPE_CHECKING:
    from capsteer.extract.settings import FeatureSettings

DEFAULT_BACKBONE = "timm/resnet50.a1_in1k"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
# The timm architectures whose feature maps have their channels last.
CHANNELS_LAST = re.compile(
    r"swin_|swinv2_(?!cr_)|mambaout|sequencer|sam2_hiera|hieradet|qwen3_vit|deepseek_vit"
)


def was_misread(settings: FeatureSettings) -> bool:
    """Whether these settings gave other features in release 19bd732."""
    if settings.backbone == DEFAULT_BACKBONE:
        return False
    try:
        architecture, statistics = _architecture_and_statistics(settings.backbone)
    except Exception:  # loading the backbone reports the same fault, but a stored result may still be used
        return False
    if statistics != (IMAGENET_MEAN, IMAGENET_STD) and settings.pixel_statistics == "backbone":
        return True
    return bool(CHANNELS_LAST.match(architecture))


def read_config(backbone: str) -> dict[str, Any]:
    """The content of the backbone's config.json."""
    return json.loads(hub.model_file(backbone, hub.CONFIG).read_bytes())


def _architecture_and_statistics(backbone: str) -> tuple[str, tuple[tuple[float, ...], ...]]:
    """The backbone's architecture, and the mean and deviation of its pixels."""
    config = read_config(backbone)
    own = config.get("pretrained_cfg", config)  # older repositories have one flat table
    statistics = tuple(own.get("mean", IMAGENET_MEAN)), tuple(own.get("std", IMAGENET_STD))
    return str(config["architecture"]), statistics
