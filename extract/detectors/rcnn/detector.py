"""The Faster R-CNN detector, for networks with a C4 head, whose last ResNet stage runs on each box.

An engine builds the network, proposes boxes and crops them. The detector does the rest for both alike.
Every stored box is the one that was pooled: none is regressed.

B photos, P proposals, D channels of a feature map, H and W a height and width, F values a region, C classes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import count, islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_iou

from capsteer.common.console import say
from capsteer.common.devices import batch_size, exact_float32, network_dtype
from capsteer.common.errors import UserError, first_line
from capsteer.extract.detectors.rcnn import visual_genome
from capsteer.extract.detectors.rcnn.torchvision_engine import TorchvisionEngine
from capsteer.extract.detectors.rcnn_weights import (
    class_name_files,
    find_checkpoint,
    with_names_from_files,
    with_published_names,
)
from capsteer.extract.detectors.registry import is_visual_genome, weights_or_default
from capsteer.extract.detectors.settings import DetectorSettings
from capsteer.extract.regions import ClassNames, Labels, Regions, Resized, kept_map

NOT_INSTALLED = "is not installed"

NMS_THRESHOLD = 0.3  # a proposal is suppressed by a better one whose IoU with it is higher
ROUNDS_PER_CHECK = 8  # each check makes the host wait for the device
SMALLEST_SIDE = 32  # two cells of the feature map; a thinner photo is stretched
BOXES_PER_CHUNK = {"cpu": 16, "cuda": 300}


class Engine(Protocol):
    """The interface of an engine: a loaded network, and the two steps that each library does its own way."""

    name: str
    network: Any  # in float32, with the layers that the key table names, `pixel_mean` and `pixel_std`
    bgr: bool  # whether it reads blue first
    short_side: int  # 0 keeps the photo's own
    long_side: int
    pooled_map: str  # the backbone's output that boxes are cropped from
    object_names: list[str]  # ids, if it knows no names

    def propose(self, pixels: Tensor, maps: Mapping[str, Tensor]) -> list[Tensor]:
        """Each photo's (P, 4) proposals, best first, from pixels (B, 3, H, W) and the backbone's maps."""
        ...

    def crop(self, feature_map: Tensor, boxes: Tensor) -> Tensor:
        """The boxes' (P, D, H, W) crops of one photo's (1, D, H, W) map."""
        ...


def choose_engine(
    settings: DetectorSettings, device: torch.device
) -> Callable[[DetectorSettings, Path], Engine]:
    """The engine's class. It is chosen before the weights are fetched, so that a refusal comes at once."""
    if settings.engine == "torchvision":
        return TorchvisionEngine
    if settings.engine == "detectron2" or not is_visual_genome(settings):
        require_detectron2(device)
    elif fault := _detectron2_fault(device):
        if fault != NOT_INSTALLED:
            say(f"  engine: torchvision, which gives the same features, as detectron2 {fault}")
        return TorchvisionEngine
    from capsteer.extract.detectors.rcnn.detectron2_engine import Detectron2Engine

    return Detectron2Engine


def require_detectron2(device: torch.device) -> None:
    """Refuse, with the remedy, unless detectron2 works on the device."""
    if fault := _detectron2_fault(device):
        raise UserError(
            f"detectron2 {fault}. Only conda has it: put micromamba, mamba or conda on the PATH, delete "
            ".venv and run `make env`. The Visual Genome network also runs without it, with "
            "--set features.detector=faster-rcnn-vg --set features.engine=torchvision."
        )


def _detectron2_fault(device: torch.device) -> str:
    """Why detectron2 cannot be used on the device, or nothing if it can."""
    if not find_spec("detectron2"):
        return NOT_INSTALLED
    try:
        from capsteer.extract.detectors.rcnn.detectron2_engine import try_operations

        try_operations(device)
    except Exception as error:  # a build for another PyTorch or CUDA can fail in any way
        return f"does not work on {device} ({first_line(error)[:200]})"
    return ""


def fold_batch_norm(layers: nn.Module, dtype: torch.dtype) -> None:
    """Fold batch norm into the convolutions, in float32, then store them channels-last in `dtype`."""
    for conv in list(layers.modules()):
        norm = getattr(conv, "norm", None)
        # Each engine has its own class of frozen batch norm. A group norm has no running statistics.
        if isinstance(conv, nn.Conv2d) and norm is not None and hasattr(norm, "running_mean"):
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            )
            conv.register_module("norm", None)
    layers.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]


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


@dataclass(frozen=True)
class Pooled:
    """All of one photo's boxes, before any is chosen."""

    boxes: Tensor  # (P, 4), in the resized photo's pixels
    features: Tensor  # (P, F)
    objects: Tensor  # (P, C), probabilities
    attributes: Tensor | None  # likewise, if the network has an attribute head


class RcnnDetector:
    """The `Detector` that pools all of a Faster R-CNN's proposals, and keeps the surest as regions."""

    def __init__(self, settings: DetectorSettings, device: torch.device) -> None:
        self.settings = settings
        self.device = device
        self.batch_photos = batch_size(device, on_cpu=1, megabytes=1000)
        make_engine = choose_engine(settings, device)
        checkpoint = find_checkpoint(weights_or_default(settings))
        self.engine = make_engine(settings, checkpoint)
        self.engine_name = self.engine.name  # which the shards record
        self.network = self.engine.network.to(device)
        attribute_count = visual_genome.ATTRIBUTES if self.network.attributes else 0
        numbered = ClassNames(self.engine.object_names, [str(number) for number in range(attribute_count)])
        self.names = with_names_from_files(numbered, class_name_files(checkpoint))
        if is_visual_genome(settings):
            self.names = with_published_names(self.names)
        # The RPN and the classifiers stay in float32: they cost little, and rounding would tie their scores.
        self.dtype = network_dtype(device, settings.precision)
        fold_batch_norm(self.network.backbone, self.dtype)
        fold_batch_norm(self.network.roi_heads.res5, self.dtype)

    def resize(self, photo: Image.Image) -> np.ndarray:
        """The photo, scaled to the engine's short side, or less if its long side would exceed the limit."""
        short_side = self.engine.short_side or min(photo.size)
        scale = min(short_side / min(photo.size), self.engine.long_side / max(photo.size))
        width, height = (max(SMALLEST_SIDE, int(side * scale + 0.5)) for side in photo.size)
        return np.asarray(photo.resize((width, height), Image.Resampling.BILINEAR))

    @torch.inference_mode()
    def detect(self, photos: Sequence[Resized]) -> list[Regions]:
        """Each photo's regions: all its given boxes, or else the proposals that are chosen by confidence."""
        pooled = self.pool(photos)
        if photos[0].boxes is None:
            limits = self.settings.confidence, self.settings.min_regions, self.settings.max_regions
            rows = [choose(confidence, *limits) for confidence in photo_confidences(pooled)]
        else:
            rows = [torch.arange(len(of_photo.boxes)) for of_photo in pooled]
        return list(map(_regions, photos, pooled, rows))

    @torch.inference_mode()
    def pool(self, photos: Sequence[Resized]) -> list[Pooled]:
        """Features and class probabilities of each photo's given boxes, or else of all its proposals."""
        pixels = torch.from_numpy(np.stack([photo.pixels for photo in photos])).to(self.device)
        if self.engine.bgr:
            pixels = pixels.flip(-1)
        pixels = (pixels.permute(0, 3, 1, 2) - self.network.pixel_mean) / self.network.pixel_std
        with exact_float32():
            inputs = pixels.to(self.dtype, memory_format=torch.channels_last)
            maps = kept_map(photos, lambda: self.network.backbone(inputs))
            maps = {name: values.float() for name, values in maps.items()}
            if photos[0].boxes is None:
                height, width = pixels.shape[-2:]
                proposals = self.engine.propose(pixels, maps)
                boxes = [topped_up(each, self.settings.min_regions, width, height) for each in proposals]
            else:
                boxes = [pixels.new_tensor(photo.boxes * _scale(photo)) for photo in photos]
            return list(map(self._pool_photo, maps[self.engine.pooled_map].split(1), boxes))

    def _pool_photo(self, feature_map: Tensor, boxes: Tensor) -> Pooled:
        """The features and probabilities of one photo's boxes. They run in chunks, to bound the memory."""
        heads = self.network.roi_heads
        feature_map = feature_map.contiguous()
        chunks = []
        for chunk in boxes.split(BOXES_PER_CHUNK[self.device.type]):
            crops = self.engine.crop(feature_map, chunk).to(self.dtype, memory_format=torch.channels_last)
            chunks.append(heads.res5(crops).mean((2, 3), dtype=torch.float32))
        features = torch.cat(chunks)
        logits = heads.box_predictor.cls_score(features)
        attributes = self.network.attributes(features, logits) if self.network.attributes else None
        return Pooled(boxes, features, logits.softmax(-1)[:, :-1], attributes)


def photo_confidences(photos: Sequence[Pooled]) -> list[Tensor]:
    """Each photo's (P,) confidences, on the CPU."""
    boxes = pad_sequence([photo.boxes for photo in photos], batch_first=True)
    probabilities = pad_sequence([photo.objects for photo in photos], batch_first=True)
    found = confidences(boxes, probabilities).cpu()
    return [row[: len(photo.boxes)] for row, photo in zip(found, photos, strict=True)]


def _scale(photo: Resized) -> np.ndarray:
    """The four factors that turn a box in the photo into one in its resized pixels."""
    height, width = photo.pixels.shape[:2]
    return np.array([width, height, width, height], np.float32) / photo.extent


def _regions(photo: Resized, pooled: Pooled, rows: Tensor) -> Regions:
    """The chosen rows of a photo's pooled boxes as its regions, each with its best class and attribute."""

    def best(probabilities: Tensor | None) -> Labels:
        if probabilities is None:
            return Labels.none(len(rows))
        scores, ids = probabilities[rows].max(-1)
        return Labels(ids.cpu().numpy(), scores.cpu().numpy())

    boxes = photo.boxes
    if boxes is None:
        boxes = np.minimum(pooled.boxes[rows].cpu().numpy() / _scale(photo), photo.extent)
    features = pooled.features[rows].half().cpu().numpy()
    return Regions(photo.size, boxes, features, best(pooled.objects), best(pooled.attributes))
