"""torchvision's Faster R-CNN (ResNet-50 with a feature pyramid) as a detector, with its COCO weights.

The regions are the detections of its own forward pass, surest first. A detection's features are the box
head's, of the proposal that it was regressed from.

B photos, P proposals, C object classes, R regions.
"""

import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.models.detection import FasterRCNN, FasterRCNN_ResNet50_FPN_Weights
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import FrozenBatchNorm2d, batched_nms, clip_boxes_to_image, remove_small_boxes

from capsteer.common.devices import batch_size, computing_in, exact_float32, network_dtype
from capsteer.common.download import DownloadError
from capsteer.common.errors import UserError, first_line
from capsteer.extract.detectors.rcnn.checkpoints import read_tensors
from capsteer.extract.detectors.rcnn_weights import class_name_files, find_checkpoint, with_names_from_files
from capsteer.extract.detectors.settings import DetectorSettings
from capsteer.extract.regions import ClassNames, Labels, Regions, Resized, kept_map

PUBLISHED = FasterRCNN_ResNet50_FPN_Weights.COCO_V1
CLASSES = PUBLISHED.meta["categories"][1:]  # without the background
SHORT_SIDE, LONG_SIDE, PROPOSALS = 800, 1333, 1000  # torchvision's defaults
# The best pairs of a proposal and a class, among which overlaps are suppressed. A pair can be suppressed
# only by a better one, so leaving out the rest changes none of the best detections.
CANDIDATES = 10_000
SMALLEST_BOX = 0.01  # in pixels, as in torchvision


class CocoDetector:
    """The detector `faster-rcnn-coco`."""

    def __init__(self, settings: DetectorSettings, device: torch.device) -> None:
        self.settings = settings
        self.device = device
        self.dtype = network_dtype(device, settings.precision)
        self.batch_photos = batch_size(device, on_cpu=1, megabytes=1000)
        checkpoint = find_checkpoint(settings.weights) if settings.weights else None
        self.network = _build_network(
            settings, read_tensors(checkpoint) if checkpoint else published_tensors()
        )
        self.network.eval().to(device=device, memory_format=torch.channels_last)
        count = self.network.roi_heads.box_predictor.cls_score.out_features - 1
        names = ClassNames(CLASSES if count == len(CLASSES) else list(map(str, range(count))), [])
        self.names = with_names_from_files(names, class_name_files(checkpoint) if checkpoint else {})

    def resize(self, photo: Image.Image) -> np.ndarray:
        """The photo as it is, since the network scales it. A large one is reduced, and a sliver widened."""
        long_side = self.network.transform.max_size
        scale = min(1, max(long_side, LONG_SIDE) / max(photo.size))
        least = math.ceil(2 * scale * max(photo.size) / long_side)
        width, height = (max(least, round(side * scale)) for side in photo.size)
        return np.asarray(photo.resize((width, height), Image.Resampling.BILINEAR))

    @torch.inference_mode()
    def detect(self, photos: Sequence[Resized]) -> list[Regions]:
        """Each photo's regions: its given boxes, or else the detections."""
        images, maps = kept_map(photos, lambda: self._read(photos))
        height, width = images.image_sizes[0]
        scales = [np.array([width, height] * 2, np.float32) / photo.extent for photo in photos]
        # The RPN and the classifier stay in float32, because rounding would tie their scores.
        if photos[0].boxes is None:
            with exact_float32():
                boxes = self.network.rpn(images, maps)[0]
        else:
            boxes = [images.tensors.new_tensor(p.boxes * s) for p, s in zip(photos, scales, strict=True)]
        heads = self.network.roi_heads
        # The pooler works out the maps' strides once, from this shape. The padded one gives them exactly.
        crops = heads.box_roi_pool(maps, boxes, [images.tensors.shape[-2:]])
        with computing_in(self.device, self.dtype):
            pooled = heads.box_head(crops).float().split(list(map(len, boxes)))

        found = []
        for photo, scale, proposals, features in zip(photos, scales, boxes, pooled, strict=True):
            logits, deltas = heads.box_predictor(features)
            probabilities = logits.softmax(-1)[:, 1:]
            if (corners := photo.boxes) is None:
                regressed = clip_boxes_to_image(heads.box_coder.decode(deltas, [proposals]), (height, width))
                rows, ids = self._detections(regressed[:, 1:], probabilities)
                corners = np.minimum(regressed[rows, ids + 1].cpu().numpy() / scale, photo.extent)
                features, scores = features[rows], probabilities[rows, ids]
            else:
                scores, ids = probabilities.max(-1)
            objects = Labels(ids.cpu().numpy(), scores.cpu().numpy())
            values = features.half().cpu().numpy()
            found.append(Regions(photo.size, corners, values, objects, Labels.none(len(values))))
        return found

    def _read(self, photos: Sequence[Resized]) -> tuple[ImageList, dict[str, Tensor]]:
        """The photos as the network scales and pads them, and their pyramid of feature maps."""
        pixels = torch.from_numpy(np.stack([photo.pixels for photo in photos])).to(self.device)
        images, _ = self.network.transform(pixels.permute(0, 3, 1, 2) / 255)
        with computing_in(self.device, self.dtype):
            maps = self.network.backbone(images.tensors.contiguous(memory_format=torch.channels_last))
        return images, {name: values.float() for name, values in maps.items()}

    def _detections(self, boxes: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """Each detection's proposal (R,) and class (R,), from boxes (P, C, 4) and probabilities (P, C).

        This is torchvision's rule, whose own function does not say which proposal a detection came from.
        """
        classes = probabilities.shape[1]
        boxes, scores = boxes.flatten(0, 1), probabilities.flatten()
        pairs = remove_small_boxes(boxes, SMALLEST_BOX)
        if not len(pairs):
            raise UserError(
                "The Faster R-CNN gives no finite box. Check features.weights, or use "
                "--set features.precision=float32."
            )
        pairs = pairs[scores[pairs].topk(min(CANDIDATES, len(pairs))).indices]
        overlap = self.network.roi_heads.nms_thresh
        pairs = pairs[batched_nms(boxes[pairs], scores[pairs], pairs % classes, overlap)]
        sure = int((scores[pairs] > self.settings.confidence).sum())
        pairs = pairs[: min(max(sure, self.settings.min_regions), self.settings.max_regions)]
        return pairs // classes, pairs % classes


def published_tensors() -> Mapping[str, Tensor]:
    """The official weights. torchvision downloads them once into PyTorch's cache, and checks their digest."""
    try:
        with redirect_stdout(sys.stderr):
            return PUBLISHED.get_state_dict(
                progress=sys.stderr.isatty(), check_hash=True, map_location="cpu", weights_only=True
            )
    except Exception as error:  # the network and a damaged file each have errors of their own
        cause = first_line(error)[:200].rstrip(".")
        raise DownloadError(
            f"Cannot load {PUBLISHED.url} through PyTorch's cache, {torch.hub.get_dir()}: {cause}. Check "
            "the connection, or fetch that file by hand and name it with --set features.weights=PATH.",
            cause,
        ) from None


def _build_network(settings: DetectorSettings, tensors: Mapping[str, Tensor]) -> Any:
    """What `fasterrcnn_resnet50_fpn` builds for its COCO weights, with these tensors and their classes."""
    backbone = resnet_fpn_backbone(
        backbone_name="resnet50", weights=None, norm_layer=lambda width: FrozenBatchNorm2d(width, eps=0)
    )
    network = FasterRCNN(
        backbone,
        num_classes=len(tensors.get("roi_heads.box_predictor.cls_score.bias", range(1 + len(CLASSES)))),
        min_size=settings.short_side or SHORT_SIDE,
        max_size=settings.long_side or LONG_SIDE,
        rpn_post_nms_top_n_test=settings.proposals or PROPOSALS,
    )
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()[:160]
        raise UserError(
            f"features.weights: {settings.weights} does not fit the network ({cause}…). Give a state dict of "
            "torchvision's fasterrcnn_resnet50_fpn, or empty the setting for its COCO weights."
        ) from None
    return network
