"""Detectors by name. Each is imported only when asked for."""

from importlib.util import find_spec

import numpy as np
from PIL.Image import Image

from capsteer.common.errors import UserError
from capsteer.common.threads import adapt_spinning
from capsteer.extract.regions import Detector, Regions, Resized
from capsteer.extract.settings import FeatureSettings


def load_detector(settings: FeatureSettings, device: str = "auto") -> Detector:
    if settings.detector == "imported":
        raise UserError(
            "Imported features bring no detector for new photos. Name the one that made them, such as "
            "--set features.detector=faster-rcnn-vg, and give a model as --model DIR."
        )
    import torch

    from capsteer.common.devices import pick_device

    chosen = pick_device(device)
    adapt_spinning(torch.get_num_threads())
    if settings.detector == "detr":
        from capsteer.extract.detectors.detr import DetrDetector

        return DetrDetector(settings, chosen)
    from capsteer.extract.detectors.rcnn.detector import RcnnDetector

    return RcnnDetector(settings, chosen)


def require_detectron2() -> None:
    if not find_spec("detectron2"):
        raise UserError(
            "Your own Faster R-CNN configurations need detectron2, which pip cannot install. Put micromamba, "
            "mamba or conda on the PATH, delete .venv and run `make env`."
        )


def detect_one(detector: Detector, photo: Image, boxes: np.ndarray | None = None) -> Regions:
    return detector.detect([Resized(photo.size, detector.resize(photo), boxes)])[0]
