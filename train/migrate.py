"""Models as earlier releases stored them.

All code that knows an old form of a model folder is here, so that the rest of `train` sees only today's. A
stored file is never rewritten, because later stages are keyed by its bytes.
"""

from pathlib import Path
from typing import Any

from safetensors import safe_open

from capsteer.common.files import real_path
from capsteer.extract.detectors.settings import DEFAULT_BACKBONE
from capsteer.train.folders import WEIGHTS

# Fields that release 19bd732 lacked. They are still left out while they are empty, so the bytes stay.
LATER_FIELDS: dict[str, Any] = {
    "trained_on": "",
    "model_labelled": False,
    "untrained_levels": [],
    "nouns": {},
    "style": {},
    "learned_held_out": [],
}


def upgrade(stored: dict[str, Any]) -> dict[str, Any]:
    """The content of any release's model.json, with all that today's says."""
    return LATER_FIELDS | stored | {"features": _with_pixel_statistics(stored["features"])}


def weight_files(folder: Path) -> list[Path]:
    """The files that hold a model's weights, of which the last counts most.

    A copy of release b7f8ec2's starter has its pointer in a subfolder, without the weights that they share.
    """
    around = real_path(folder).parent / WEIGHTS
    shares = real_path(folder).name == "pointer" and around.is_file() and _lacks_adapters(folder / WEIGHTS)
    return [*[around] * shares, folder / WEIGHTS]


def _lacks_adapters(file: Path) -> bool:
    with safe_open(file, "numpy") as weights:
        names = " ".join(weights.keys())
    return "lora_B" in names and "lora_A" not in names


def _with_pixel_statistics(features: dict[str, Any]) -> dict[str, Any]:
    """Release 19bd732 fed every backbone ImageNet's statistics, and its models must get new photos so too."""
    if features.get("backbone", DEFAULT_BACKBONE) == DEFAULT_BACKBONE:
        return features
    return {"pixel_statistics": "imagenet"} | features
