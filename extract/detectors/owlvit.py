"""The image half of an open-vocabulary detector of the OWL family, as a detector.

Such a network predicts its boxes before it sees any text, and a box's logit for a phrase is linear in the
phrase's embedding. So a photo is encoded once, and its regions' features answer any later phrase:
`features @ [embedding, 1]` is that logit.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_convert, box_iou

from capsteer.common.devices import batch_size, computing_in, network_dtype
from capsteer.extract.detectors import hub
from capsteer.extract.detectors.composed import normalise
from capsteer.extract.detectors.registry import weights_or_default
from capsteer.extract.detectors.settings import DetectorSettings
from capsteer.extract.regions import ClassNames, Labels, Regions, Resized

FAMILY = ("owlvit", "owlv2")  # the `model_type` of OWL-ViT and of OWLv2
# Both were trained with CLIP's statistics.
PIXEL_MEAN = (0.48145466, 0.4578275, 0.40821073)
PIXEL_STD = (0.26862954, 0.26130258, 0.27577711)
# The boxes that are kept. Of OWL-ViT's 576, these locate as many phrases as all do.
CANDIDATES = 128
FAIR_COSINE = 0.3  # of a box with a phrase that names it


def load_owl(source: str) -> Any:
    """The whole model, frozen and in float32."""
    from transformers import AutoModelForZeroShotObjectDetection

    with hub.loading("ground.weights", source):
        network = hub.load_network(AutoModelForZeroShotObjectDetection, source, reads_text=True)
        if network.config.model_type not in FAMILY:
            raise ValueError(f"it is a {network.config.model_type}, and neither an OWL-ViT nor an OWLv2")
    return network.eval().requires_grad_(False)


class OwlDetector:
    """The detector `owlvit`. Its regions are the boxes that are likeliest to answer some phrase."""

    names = ClassNames([], [])

    def __init__(self, settings: DetectorSettings, device: torch.device) -> None:
        self.network = load_owl(weights_or_default(settings)).to(device)
        self.device = device
        self.dtype = network_dtype(device, settings.precision)
        self.batch_photos = batch_size(device, on_cpu=1, megabytes=100)
        self._side = self.network.config.vision_config.image_size
        self._is_v2 = self.network.config.model_type == "owlv2"

    def resize(self, photo: Image.Image) -> np.ndarray:
        """The photo as the model's own processor gives it: squashed, or for OWLv2 padded, to a square."""
        square = photo.crop((0, 0, *self._frame(photo.size)))
        return np.asarray(square.resize((self._side, self._side), Image.Resampling.BICUBIC))

    @torch.inference_mode()
    def detect(self, photos: Sequence[Resized]) -> list[Regions]:
        """Each photo's candidates. A given box has the features of the one that overlaps it most."""
        pixels = torch.from_numpy(np.stack([photo.pixels for photo in photos])).to(self.device) / 255
        with computing_in(self.device, self.dtype):
            maps = self.network.image_embedder(normalise(pixels, PIXEL_MEAN, PIXEL_STD))[0].float()
        patches = maps.flatten(1, 2)
        boxes = box_convert(self.network.box_predictor(patches, maps), "cxcywh", "xyxy")
        head = self.network.class_head
        scale, shift = functional.elu(head.logit_scale(patches)) + 1, head.logit_shift(patches)
        features = scale * torch.cat([functional.normalize(head.dense0(patches), dim=2), shift], 2)
        if self._is_v2:
            objectness = self.network.objectness_predictor(patches)
        else:
            objectness = (scale * (FAIR_COSINE + shift))[..., 0]
        return list(map(self._regions, photos, boxes.cpu(), features.half().cpu(), objectness.cpu()))

    def _regions(self, photo: Resized, shares: Tensor, features: Tensor, objectness: Tensor) -> Regions:
        boxes = (
            (shares.numpy() * np.tile(self._frame(photo.size), 2)).clip(0, photo.extent).astype(np.float32)
        )
        if photo.boxes is None:
            is_empty = torch.from_numpy((boxes[:, 2:] <= boxes[:, :2]).any(1))  # it lies on the padding
            ranked = objectness.argsort(descending=True, stable=True)
            rows = ranked[~is_empty[ranked]][:CANDIDATES]
            boxes = boxes[rows.numpy()]
        else:
            rows = box_iou(torch.tensor(photo.boxes).float(), torch.from_numpy(boxes)).argmax(1)
            boxes = photo.boxes
        return Regions(
            photo.size, boxes, features[rows].numpy(), Labels.none(len(rows)), Labels.none(len(rows))
        )

    def _frame(self, size: tuple[int, int]) -> tuple[int, int]:
        """The width and height that the network's square stands for."""
        return (max(size), max(size)) if self._is_v2 else size
