"""DETR finds the regions, and each is pooled from an ImageNet network's last feature map.

B photos, Q queries, R regions. The regions are the whole photo, the cells of a grid (which hold the scenery
that DETR has no class for), and then the objects, surest first.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_convert, roi_align
from transformers import DetrForObjectDetection
from transformers.utils import logging

from capsteer.common.devices import autocast
from capsteer.common.errors import UserError
from capsteer.extract.regions import NO_LABEL, Regions
from capsteer.extract.settings import DETR_WEIGHTS, FeatureSettings

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class DetrDetector:
    def __init__(self, settings: FeatureSettings, device: torch.device) -> None:
        self.settings, self.device = settings, device
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        weights = settings.weights or DETR_WEIGHTS
        with _loading("features.weights", weights):
            loaded: Any = DetrForObjectDetection.from_pretrained(weights, output_loading_info=True)
            detr, report = loaded
            if report["missing_keys"]:
                raise ValueError(f"it lacks the tensor {min(report['missing_keys'])}")
        with _loading("features.backbone", settings.backbone):
            source = "local-dir" if Path(settings.backbone).is_dir() else "hf-hub"
            backbone: Any = timm.create_model(f"{source}:{settings.backbone}", pretrained=True)
        self.detr, self.backbone = (
            network.eval().to(device=device, memory_format=torch.channels_last)
            for network in (detr, backbone)
        )
        names = detr.config.id2label
        self.label_names: Sequence[str] = [names[label] for label in range(len(names))]

    @torch.inference_mode()
    def detect(self, photos: Sequence[Image.Image]) -> list[Regions]:
        pixels = self._pixels(photos)
        with autocast(self.device, self.settings.precision):
            found = self.detr(pixel_values=pixels)
            maps = self.backbone.forward_features(pixels)
        boxes, labels, scores = select_regions(found.logits.float(), found.pred_boxes.float(), self.settings)
        pooled = roi_align(maps.float().contiguous(), list(boxes * maps.shape[-1]), 1, aligned=True)
        features = pooled.view(*labels.shape, -1).half()
        return [
            Regions(photo.width, photo.height, unit_boxes * np.float32(photo.size * 2), *rest)
            for photo, unit_boxes, *rest in zip(
                photos, *(tensor.cpu().numpy() for tensor in (boxes, features, labels, scores)), strict=True
            )
        ]

    def _pixels(self, photos: Sequence[Image.Image]) -> Tensor:
        """Every photo is squashed to one square, so that no batch needs padding."""
        size = (self.settings.image_size,) * 2
        stacked = np.stack([np.asarray(photo.resize(size, Image.Resampling.BICUBIC)) for photo in photos])
        pixels = torch.from_numpy(stacked).to(self.device) / 255
        pixels = (pixels - pixels.new_tensor(IMAGENET_MEAN)) / pixels.new_tensor(IMAGENET_STD)
        return pixels.permute(0, 3, 1, 2)


def select_regions(logits: Tensor, centred: Tensor, settings: FeatureSettings) -> tuple[Tensor, ...]:
    """Boxes (B, R, 4) from 0 to 1, labels (B, R) and scores (B, R), from DETR's Q queries."""
    scores, labels = logits.softmax(-1)[..., :-1].max(-1)  # the last class means "no object"
    scores, best = scores.topk(min(settings.objects, scores.shape[1]))
    boxes = box_convert(centred.take_along_dim(best[..., None], 1), "cxcywh", "xyxy").clamp(0, 1)

    side = settings.grid
    cells = [[x / side, y / side, (x + 1) / side, (y + 1) / side] for y in range(side) for x in range(side)]
    fixed = boxes.new_tensor([[0, 0, 1, 1], *cells])
    return (
        torch.cat([fixed.expand(len(boxes), -1, -1), boxes], 1),
        functional.pad(labels.gather(1, best), (len(fixed), 0), value=NO_LABEL),
        functional.pad(scores, (len(fixed), 0), value=1),
    )


@contextmanager
def _loading(setting: str, source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub, the network and each file format have errors of their own
        cause = str(error).strip().partition("\n")[0][:200]
        raise UserError(
            f"Cannot load {setting} '{source}': {cause} Check the name and the connection to huggingface.co, "
            f"or give a downloaded copy with --set {setting}=FOLDER."
        ) from None
