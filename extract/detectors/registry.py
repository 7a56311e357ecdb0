"""The registry of detectors, by the names that `features.detector` takes.

To add a detector, write a class that offers `regions.Detector` and takes the settings and a device. Then give
it a line in DETECTORS, such as:

    "mine": DetectorEntry("capsteer.extract.detectors.mine:MyDetector", settings=("weights", "image_size")),

A cached command asks an entry which settings and files count, and never builds the detector. So an entry
names its detector's class as text, and PyTorch is imported only when a detector is loaded.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import ClassVar

import numpy as np
from PIL.Image import Image

from capsteer.common.download import is_address
from capsteer.common.errors import UserError, some_of
from capsteer.common.resources import adapt_spinning
from capsteer.extract.detectors import hub
from capsteer.extract.detectors.rcnn_weights import (
    VG_REPOSITORY,
    class_name_files,
    local_checkpoint,
    read_configs,
    with_names_from_files,
    with_published_names,
)
from capsteer.extract.detectors.settings import DEFAULT_BACKBONE, FILE_SETTINGS, DetectorSettings
from capsteer.extract.regions import ClassNames, Detector, Regions, Resized

DEFAULT_SIGLIP = "google/siglip2-base-patch16-224@75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
USUAL_REGIONS = 36  # a photo's, in the published bottom-up features

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
# The timm architectures whose feature maps have their channels last.
CHANNELS_LAST = re.compile(
    r"swin_|swinv2_(?!cr_)|mambaout|sequencer|sam2_hiera|hieradet|qwen3_vit|deepseek_vit"
)

RCNN_SETTINGS = (
    "weights",
    "precision",
    "short_side",
    "long_side",
    "proposals",
    "min_regions",
    "max_regions",
    "confidence",
)


@dataclass(frozen=True)
class DetectorEntry:
    """What is known about a detector without loading it.

    The methods suit a simple detector. One with rules of its own overrides them in a subclass.
    """

    # "module:name" of a class or function that takes the settings and a device, and gives a `Detector`.
    factory: str
    # The settings that decide its features. A recipe may hold the others, and they are ignored.
    settings: tuple[str, ...] = ()
    default_weights: str = ""
    version: int = 1  # raise it when the same settings give other features
    gives_vision_tokens: bool = False  # whether its regions are what the pretrained captioner reads

    regresses_boxes: ClassVar[bool] = False  # whether a box that it finds is moved after it was pooled
    address_settings: ClassVar[tuple[str, ...]] = ()  # those of FILE_SETTINGS that it can download
    unrecorded_engine: ClassVar[str] = ""  # the engine that wrote a shard which names none

    @property
    def finds_regions(self) -> bool:
        """Whether it can be run on photos, new ones included. Imported features have no detector."""
        return bool(self.factory)

    def validate(self, settings: DetectorSettings) -> None:
        """Raise a ValueError, with the remedy, if the settings cannot work with this detector."""
        if unknown := set(self.settings) - set(type(settings).model_fields):
            # A misspelt name would leave the real setting out of the cache key.
            raise LookupError(f"The entry of {settings.detector} names no setting: {some_of(unknown)}.")
        for name in FILE_SETTINGS:
            takes_no_address = name in self.settings and name not in self.address_settings
            if takes_no_address and is_address(getattr(settings, name)):
                raise ValueError(
                    "Only a Faster R-CNN's weights may be an address. Give the others as a path, or as the "
                    "name of a Hugging Face repository, such as timm/resnet50.a1_in1k"
                )

    def local_files(self, setting: str, path: Path) -> list[Path]:
        """The files that count in the fingerprint, where one of FILE_SETTINGS names an existing path."""
        return sorted(path.glob("[!.]*")) if path.is_dir() else [path]

    def corrections(self, settings: DetectorSettings) -> dict[str, str]:
        """Notes, by setting, that change the fingerprint where a release computed wrong features.

        Raising `version` would also discard the features of all the settings that the fault did not touch.
        """
        return {}

    def expected_regions(self, settings: DetectorSettings) -> int:
        """About how many regions a photo gets, from which the need for disk space is estimated."""
        return USUAL_REGIONS

    def class_name_files(self, settings: DetectorSettings) -> dict[str, Path]:
        """The local files that name its classes, by kind: "objects" or "attributes".

        They count in a store's key, but not in the fingerprint, because they change no feature.
        """
        return {}

    def name_classes(self, settings: DetectorSettings, stored: ClassNames) -> ClassNames:
        """The stored class names, or better ones if those have become available since the extraction."""
        return stored


@dataclass(frozen=True)
class DetrEntry(DetectorEntry):
    """The entry of DETR's boxes, pooled from a timm backbone."""

    factory: str = "capsteer.extract.detectors.detr:DetrDetector"
    settings: tuple[str, ...] = ("weights", "precision", "backbone", "image_size", "grid", "objects")
    default_weights: str = "facebook/detr-resnet-50"

    def corrections(self, settings: DetectorSettings) -> dict[str, str]:
        """A note on the backbone, if release 19bd732 fed it or read its map wrongly."""
        return {"backbone": "as its configuration says"} if _was_misread(settings) else {}

    def expected_regions(self, settings: DetectorSettings) -> int:
        """The whole photo, the grid's cells and the objects."""
        return 1 + settings.grid**2 + settings.objects


def _was_misread(settings: DetectorSettings) -> bool:
    """Whether these settings gave other features in release 19bd732.

    It fed every backbone ImageNet's statistics and read every map channels-first. The backbones that it
    misread get another fingerprint, so that their wrong features are not reused. All others keep theirs.
    """
    if settings.backbone == DEFAULT_BACKBONE:
        return False
    try:
        config = hub.read_config(settings.backbone)
        architecture = str(config["architecture"])
        own = config.get("pretrained_cfg", config)  # older repositories have one flat table
        statistics = tuple(own.get("mean", IMAGENET_MEAN)), tuple(own.get("std", IMAGENET_STD))
    except Exception:  # loading the backbone reports the same fault, but a stored result may still be used
        return False
    if statistics != (IMAGENET_MEAN, IMAGENET_STD) and settings.pixel_statistics == "backbone":
        return True
    return bool(CHANNELS_LAST.match(architecture))


@dataclass(frozen=True)
class RcnnEntry(DetectorEntry):
    """What the entries of all Faster R-CNNs share."""

    factory: str = "capsteer.extract.detectors.rcnn.detector:RcnnDetector"
    settings: tuple[str, ...] = RCNN_SETTINGS

    address_settings = ("weights",)
    unrecorded_engine = "detectron2"  # release 19bd732 had no other, and recorded none

    def local_files(self, setting: str, path: Path) -> list[Path]:
        """A configuration counts with those that it builds on. Of a folder, only the checkpoint counts."""
        return list(read_configs(path)) if setting == "config" else [local_checkpoint(path)]

    def expected_regions(self, settings: DetectorSettings) -> int:
        return min(max(settings.min_regions, USUAL_REGIONS), settings.max_regions)

    def class_name_files(self, settings: DetectorSettings) -> dict[str, Path]:
        """The files of class names beside the checkpoint, if the weights are local."""
        weights = Path(settings.weights)
        is_local = weights.is_absolute() and weights.exists()
        return class_name_files(local_checkpoint(weights)) if is_local else {}

    def name_classes(self, settings: DetectorSettings, stored: ClassNames) -> ClassNames:
        return with_names_from_files(stored, self.class_name_files(settings))


@dataclass(frozen=True)
class VisualGenomeEntry(RcnnEntry):
    """The entry of Anderson et al.'s network, which both engines can build."""

    default_weights: str = VG_REPOSITORY

    def name_classes(self, settings: DetectorSettings, stored: ClassNames) -> ClassNames:
        """The names from local files, and Visual Genome's published ones where there are none."""
        return with_published_names(super().name_classes(settings, stored))


@dataclass(frozen=True)
class CocoEntry(RcnnEntry):
    """The entry of torchvision's network, whose own weights are in no repository of the hub."""

    factory: str = "capsteer.extract.detectors.rcnn.coco:CocoDetector"

    unrecorded_engine = ""
    regresses_boxes = True


@dataclass(frozen=True)
class Detectron2Entry(RcnnEntry):
    """The entry of a user's own C4 network, which detectron2 builds from its configuration."""

    settings: tuple[str, ...] = (*RCNN_SETTINGS, "config")

    def validate(self, settings: DetectorSettings) -> None:
        if not (settings.config and settings.weights):
            raise ValueError("The detectron2 detector needs features.config and features.weights. Set both")
        if settings.engine == "torchvision":
            raise ValueError("The torchvision engine runs faster-rcnn-vg alone. Set features.engine=auto")
        super().validate(settings)


@dataclass(frozen=True)
class EmbedderEntry(DetectorEntry):
    """The entry of an image-text model, which gives a photo one region."""

    factory: str = "capsteer.extract.detectors.embedder:PhotoEmbedder"
    settings: tuple[str, ...] = ("weights", "precision")

    def expected_regions(self, settings: DetectorSettings) -> int:
        return 1


DETECTORS: dict[str, DetectorEntry] = {
    "detr": DetrEntry(version=1),
    "faster-rcnn-vg": VisualGenomeEntry(version=1),
    "faster-rcnn-coco": CocoEntry(version=1),
    "detectron2": Detectron2Entry(version=1),
    "smolvlm": DetectorEntry(
        "capsteer.extract.detectors.smolvlm:SmolVlmDetector",
        settings=("weights", "precision"),
        default_weights="HuggingFaceTB/SmolVLM-256M-Instruct",
        gives_vision_tokens=True,
    ),
    "owlvit": DetectorEntry(
        "capsteer.extract.detectors.owlvit:OwlDetector",
        settings=("weights", "precision"),
        default_weights="google/owlvit-base-patch32",
    ),
    "siglip": EmbedderEntry(default_weights=DEFAULT_SIGLIP),
    "clip": EmbedderEntry(default_weights="openai/clip-vit-base-patch32"),
    "imported": DetectorEntry(factory=""),  # read from another project's files
}


def weights_or_default(settings: DetectorSettings) -> str:
    """The chosen weights, or else the detector's own."""
    return settings.weights or DETECTORS[settings.detector].default_weights


def is_visual_genome(settings: DetectorSettings) -> bool:
    """Whether the settings ask for the built-in network, and not for one that a configuration describes."""
    return isinstance(DETECTORS[settings.detector], VisualGenomeEntry)


def load_detector(settings: DetectorSettings, device: str = "auto") -> Detector:
    """The detector that the settings name, with its weights loaded on the device."""
    entry = DETECTORS[settings.detector]
    if not entry.finds_regions:
        raise UserError(
            "Imported features bring no detector for new photos. Name the one that made them, such as "
            "--set features.detector=faster-rcnn-vg, and give a model as --model DIR."
        )
    import torch

    from capsteer.common.devices import pick_device

    chosen = pick_device(device)
    adapt_spinning(torch.get_num_threads())
    return resolve_name(entry.factory)(settings, chosen)


def detect_one(detector: Detector, photo: Image, boxes: np.ndarray | None = None) -> Regions:
    """The regions of one photo: the given boxes, or else those that the detector finds."""
    return detector.detect([Resized(photo.size, detector.resize(photo), boxes)])[0]
