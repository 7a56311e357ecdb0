"""Reading other people's checkpoints without running their code."""

import codecs
import pickle
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from capsteer.common.errors import UserError, first_line
from capsteer.common.io.placeholders import placeholder_kind

# NumPy's own pickling helpers, taken from what it pickles, since their module has moved between versions.
_ARRAY: Any = np.zeros(1)
_NUMPY = {
    "ndarray": np.ndarray,
    "dtype": np.dtype,
    "_reconstruct": _ARRAY.__reduce__()[0],
    "_frombuffer": _ARRAY.__reduce_ex__(5)[0],
    "scalar": _ARRAY[0].__reduce__()[0],
}
_PLAIN = {("collections", "OrderedDict"): OrderedDict, ("_codecs", "encode"): codecs.encode}


class _ArrayUnpickler(pickle.Unpickler):
    """An unpickler that builds NumPy arrays and plain containers, and refuses everything else."""

    def find_class(self, module: str, name: str) -> Any:
        admitted = _NUMPY.get(name) if module.split(".")[0] == "numpy" else _PLAIN.get((module, name))
        if admitted is None:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only arrays are admitted")
        return admitted


def read_tensors(path: Path) -> dict[str, Tensor]:
    """The tensors of a .pkl, .safetensors or PyTorch file, flat or under "model"."""
    try:
        if path.suffix == ".pkl":
            with path.open("rb") as file:
                stored = _ArrayUnpickler(file, encoding="latin1").load()
        elif path.suffix == ".safetensors":
            stored = load_file(path)
        else:
            stored = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can fail in any way
        raise UserError(
            f"{path} cannot be read as a checkpoint: {_cause(path, error)}. Download it again; if "
            "capsteer downloaded it, delete it first."
        ) from None

    if isinstance(stored, Mapping) and "blobs" in stored:
        raise UserError(f"{path} is in the layout of Detectron 1. Load and save it with detectron2 first.")
    tensors = stored.get("model", stored) if isinstance(stored, Mapping) else None
    if not isinstance(tensors, Mapping):
        raise UserError(f"{path} holds no tensors by name. Give a Faster R-CNN checkpoint.")
    return {str(key): _tensor(value, key, path) for key, value in tensors.items()}


def _tensor(value: object, key: str, path: Path) -> Tensor:
    try:
        return value if isinstance(value, Tensor) else torch.tensor(value)
    except (TypeError, ValueError, RuntimeError):
        raise UserError(f"{path}: '{key}' is not a tensor. Give a Faster R-CNN checkpoint.") from None


def _cause(path: Path, error: Exception) -> str:
    """The reason, in a user's words, why a checkpoint could not be read."""
    if kind := placeholder_kind(path):
        return f"it is {kind}"
    if "weights_only" in str(error).lower():  # PyTorch's own advice is to turn the protection off
        return "it is damaged, or holds more than tensors"
    return first_line(error)[:120].rstrip(".") or "it is cut short"
