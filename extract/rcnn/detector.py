"""Regions from a C4 Faster R-CNN. Every stored box is the one that was pooled: none is regressed.

B photos, H and W their resized height and width, P proposals, F values a region, C object classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from detectron2.data import MetadataCatalog
from detectron2.structures import Boxes, ImageList
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from capsteer.extract.precision import exact_float32, network_dtype
from capsteer.extract.rcnn import selection
from capsteer.extract.rcnn.config import make_config
from capsteer.extract.rcnn.folding import fold
from capsteer.extract.rcnn.network import VISUAL_GENOME_ATTRIBUTES, load_network
from capsteer.extract.rcnn.sources import find_checkpoint, vocabulary_files, with_vocabulary
from capsteer.extract.regions import ClassNames, Labels, Regions, Resized
from capsteer.extract.settings import FeatureSettings

SMALLEST_SIDE = 32  # two cells of the feature map; a thinner photo is stretched
BOXES_PER_CHUNK = {"cpu": 16, "cuda": 300}


@dataclass(frozen=True)
class Pooled:
    """All of one photo's boxes, before any is chosen."""

    boxes: Tensor  # (P, 4), in the resized photo's pixels
    features: Tensor  # (P, F)
    objects: Tensor  # (P, C), probabilities
    attributes: Tensor | None


class RcnnDetector:
    def __init__(self, settings: FeatureSettings, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.batch_photos = 8 if device.type == "cuda" else 1  # one photo keeps every core busy
        self.config = make_config(settings)
        checkpoint = find_checkpoint(settings.weights_or_default)
        self.network = load_network(self.config, checkpoint, settings.detector == "faster-rcnn-vg").to(device)
        self.names = with_vocabulary(self._default_names(), vocabulary_files(checkpoint))
        # The RPN and the classifiers stay in float32: they cost little, and rounding would tie their scores.
        self.dtype = network_dtype(device, settings.precision)
        fold(self.network.backbone, self.dtype)
        fold(self.network.roi_heads.res5, self.dtype)

    def resize(self, photo: Image.Image) -> np.ndarray:
        short, long = self.config.INPUT.MIN_SIZE_TEST or min(photo.size), self.config.INPUT.MAX_SIZE_TEST
        scale = min(short / min(photo.size), long / max(photo.size))
        width, height = (max(SMALLEST_SIDE, int(side * scale + 0.5)) for side in photo.size)
        return np.asarray(photo.resize((width, height), Image.Resampling.BILINEAR))

    @torch.inference_mode()
    def detect(self, photos: Sequence[Resized]) -> list[Regions]:
        pooled = self.pool(photos)
        if photos[0].boxes is None:
            limits = self.settings.confidence, self.settings.min_regions, self.settings.max_regions
            rows = [selection.choose(confidence, *limits) for confidence in confidences(pooled)]
        else:
            rows = [torch.arange(len(of_photo.boxes)) for of_photo in pooled]
        return list(map(_regions, photos, pooled, rows))

    @torch.inference_mode()
    def pool(self, photos: Sequence[Resized]) -> list[Pooled]:
        """Features and class probabilities of each photo's given boxes, or else of all its proposals."""
        pixels = torch.from_numpy(np.stack([photo.pixels for photo in photos])).to(self.device)
        if self.config.INPUT.FORMAT == "BGR":
            pixels = pixels.flip(-1)
        pixels = (pixels.permute(0, 3, 1, 2) - self.network.pixel_mean) / self.network.pixel_std
        with exact_float32():
            maps = self.network.backbone(pixels.to(self.dtype, memory_format=torch.channels_last))
            maps = {name: values.float() for name, values in maps.items()}
            if photos[0].boxes is None:
                boxes = self._propose(pixels, maps)
            else:
                boxes = [pixels.new_tensor(photo.boxes * _scale(photo)) for photo in photos]
            return list(map(self._pool_photo, maps[self.network.roi_heads.in_features[0]].split(1), boxes))

    def _propose(self, pixels: Tensor, maps: dict[str, Tensor]) -> list[Tensor]:
        height, width = pixels.shape[-2:]
        proposals, _ = self.network.proposal_generator(
            ImageList(pixels, [(height, width)] * len(pixels)), maps
        )
        least = self.settings.min_regions
        return [selection.topped_up(found.proposal_boxes.tensor, least, width, height) for found in proposals]

    def _pool_photo(self, feature_map: Tensor, boxes: Tensor) -> Pooled:
        heads, feature_map = self.network.roi_heads, feature_map.contiguous()
        chunks = []
        for chunk in boxes.split(BOXES_PER_CHUNK[self.device.type]):
            crops = heads.pooler([feature_map], [Boxes(chunk)]).to(
                self.dtype, memory_format=torch.channels_last
            )
            chunks.append(heads.res5(crops).mean((2, 3), dtype=torch.float32))
        features = torch.cat(chunks)
        logits = heads.box_predictor.cls_score(features)
        attributes = self.network.attributes and self.network.attributes(features, logits)
        return Pooled(boxes, features, logits.softmax(-1)[:, :-1], attributes)

    def _default_names(self) -> ClassNames:
        """The names that detectron2 knows for the training set, else ids."""
        classes = self.config.MODEL.ROI_HEADS.NUM_CLASSES
        known = [MetadataCatalog.get(name).get("thing_classes", ()) for name in self.config.DATASETS.TRAIN]
        objects = next((names for names in known if len(names) == classes), range(classes))
        attributes = range(VISUAL_GENOME_ATTRIBUTES if self.network.attributes else 0)
        return ClassNames(list(map(str, objects)), list(map(str, attributes)))


def confidences(photos: Sequence[Pooled]) -> list[Tensor]:
    """Each photo's (P,) confidences, on the CPU."""
    boxes = pad_sequence([photo.boxes for photo in photos], batch_first=True)
    probabilities = pad_sequence([photo.objects for photo in photos], batch_first=True)
    found = selection.confidences(boxes, probabilities).cpu()
    return [row[: len(photo.boxes)] for row, photo in zip(found, photos, strict=True)]


def _scale(photo: Resized) -> np.ndarray:
    """What turns a box in the photo into one in its resized pixels."""
    return np.array(photo.pixels.shape[1::-1] * 2, np.float32) / photo.extent


def _regions(photo: Resized, pooled: Pooled, rows: Tensor) -> Regions:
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
