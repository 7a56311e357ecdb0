"""The names in a model folder, and the model folders that come with the package."""

from pathlib import Path

from capsteer.common.files import expand_home

MODEL_CONFIG = "model.json"
WEIGHTS = "model.safetensors"

STARTER = "starter"  # the name of the model that comes with the package
STARTER_POINTER = "starter-pointer"  # the same model, to be trained and tested on regions
STARTER_IF_IT_FITS = "auto"  # as a `start`: the starter, or a new model on another base
STARTERS = (STARTER, STARTER_POINTER)


def model_folder(name: str | Path) -> Path:
    """The folder that a name stands for: the starter's, or else the path that it is."""
    return Path(__file__).with_name(STARTER) if name in STARTERS else expand_home(name)
