"""DETR finds the regions, and each is pooled from an ImageNet network's last feature map.

B photos, Q queries, R regions. The regions are the whole photo, the cells of a grid (which hold the scenery
that DETR has no class for), and then the objects, surest first.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_convert, roi_align
from transformers import DetrForObjectDetection
from transformers.utils import logging

from capsteer.extract.detectors import backbone_config, hub
from capsteer.extract.detectors.encoders import feature_maps, load_backbone, normalise
from capsteer.extract.detectors.precision import exact_float32, network_dtype
from capsteer.extract.regions import NO_LABEL, ClassNames, Labels, Regions, Resized
from capsteer.extract.settings import FeatureSettings

IMAGENET_MEAN, IMAGENET_STD = backbone_config.IMAGENET_MEAN, backbone_config.IMAGENET_STD


class DetrDetector:
    batch_photos = 8

    def __init__(self, settings: FeatureSettings, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.dtype = network_dtype(device, settings.precision)
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        weights = settings.weights_or_default
        with hub.loading("features.weights", weights):
            source = hub.local_folder(weights) or weights
            loaded: Any = DetrForObjectDetection.from_pretrained(source, output_loading_info=True)
            detr, report = loaded
            if report["missing_keys"]:
                raise ValueError(f"it lacks the tensor {min(report['missing_keys'])}.")
        self.detr, self.backbone = (
            network.eval().to(device=device, memory_format=torch.channels_last)
            for network in (detr, load_backbone(settings))
        )
        names = detr.config.id2label
        self.names = ClassNames([names[label] for label in range(len(names))], [])

    def resize(self, photo: Image.Image) -> np.ndarray:
        """Every photo is squashed to one square, so that all can share a batch."""
        return np.asarray(photo.resize((self.settings.image_size,) * 2, Image.Resampling.BICUBIC))

    @torch.inference_mode()
    def detect(self, photos: Sequence[Resized]) -> list[Regions]:
        pixels = torch.from_numpy(np.stack([photo.pixels for photo in photos])).to(self.device) / 255
        half = self.dtype != torch.float32
        with exact_float32(), torch.autocast(self.device.type, self.dtype if half else None, enabled=half):
            maps = feature_maps(self.backbone, pixels, self.settings).float().contiguous()
            found = (
                self.detr(pixel_values=normalise(pixels, IMAGENET_MEAN, IMAGENET_STD))
                if photos[0].boxes is None
                else None
            )

        if found is None:
            boxes = [maps.new_tensor(photo.boxes) / maps.new_tensor(photo.extent) for photo in photos]
            objects = [Labels.none(len(of_photo)) for of_photo in boxes]
        else:
            stacked, ids, scores = select_regions(
                found.logits.float(), found.pred_boxes.float(), self.settings
            )
            boxes, objects = list(stacked), list(map(Labels, ids.cpu().numpy(), scores.cpu().numpy()))
        pooled = roi_align(maps, [of_photo * maps.shape[-1] for of_photo in boxes], 1, aligned=True)
        features = pooled.flatten(1).half().cpu().split([len(of_photo) for of_photo in boxes])
        return [
            Regions(
                photo.size,
                boxes[row].cpu().numpy() * photo.extent if photo.boxes is None else photo.boxes,
                features[row].numpy(),
                objects[row],
                Labels.none(len(boxes[row])),
            )
            for row, photo in enumerate(photos)
        ]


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
        functional.pad(scores, (len(fixed), 0)),
    )
