"""Detectors by name. Each is imported only when asked for."""

from capsteer.extract.regions import Detector
from capsteer.extract.settings import FeatureSettings


def load_detector(settings: FeatureSettings, device: str = "auto") -> Detector:
    from capsteer.common.devices import pick_device

    chosen = pick_device(device)
    from capsteer.extract.detr import DetrDetector

    return DetrDetector(settings, chosen)
