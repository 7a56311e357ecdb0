"""The vision half of a SmolVLM as a detector. Its regions are the model's vision tokens, row by row.

The pretrained captioner reads them in place of the photo, so the costly half of the model runs once a photo.

B photos, S their side in pixels, G the side of the grid of tokens, D the language model's width.
"""

from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from capsteer.common.devices import batch_size, computing_in, network_dtype
from capsteer.extract.detectors import hub
from capsteer.extract.detectors.compiled import compile_if_faster
from capsteer.extract.detectors.composed import ComposedDetector, Pooling, Proposals, normalise
from capsteer.extract.detectors.encoders import patch_map, pool_boxes
from capsteer.extract.detectors.registry import weights_or_default
from capsteer.extract.detectors.settings import DetectorSettings
from capsteer.extract.regions import ClassNames, Labels

FAMILY = ("idefics3", "smolvlm")  # the `model_type` of SmolVLM and of SmolVLM2
PIXEL_MEAN = PIXEL_STD = (0.5, 0.5, 0.5)


def load_smolvlm(setting: str, source: str, without: Literal["vision", "text", None] = None) -> Any:
    """The model that a setting names, frozen and in float32. The layers of one half may be left unread."""
    from transformers import AutoConfig, AutoModelForImageTextToText

    with hub.loading(setting, source):
        config = hub.from_folder(AutoConfig, hub.model_folder(source))
        if config.model_type not in FAMILY:
            raise ValueError(f"it is a {config.model_type}, and not of the SmolVLM family")
        if without:
            getattr(config, f"{without}_config").num_hidden_layers = 0
        network = hub.load_network(AutoModelForImageTextToText, source, reads_text=True, config=config)
    return network.eval().requires_grad_(False)


def grid_side(config: Any) -> int:
    """The number of rows, and of columns, of a SmolVLM's vision tokens."""
    return config.vision_config.image_size // config.vision_config.patch_size // config.scale_factor


class VisionTokenEncoder:
    """The encoder that averages a SmolVLM's vision tokens over each box."""

    def __init__(self, settings: DetectorSettings, device: torch.device) -> None:
        whole = load_smolvlm("features.weights", weights_or_default(settings), without="text")
        self.image_size = whole.config.vision_config.image_size  # at any other size it is nearly blind
        self.grid = grid_side(whole.config)
        self.dtype = network_dtype(device, settings.precision)
        self.tower = whole.model.vision_model.to(device)
        compile_if_faster(self.tower, device, settings.precision)
        self.connector = whole.model.connector.to(device)

    def encode(self, pixels: Tensor) -> Pooling:
        """The function that pools any boxes from these photos' tokens. A cell of the grid gets its own."""
        with computing_in(pixels.device, self.dtype):
            patches = self.tower(pixel_values=normalise(pixels, PIXEL_MEAN, PIXEL_STD)).last_hidden_state
            tokens = self.connector(patches)
        return partial(pool_boxes, patch_map(tokens))


class GridProposer:
    """The proposer whose boxes are the cells of a grid, row by row."""

    names = ClassNames([], [])

    def __init__(self, side: int, image_size: int) -> None:
        self.image_size = image_size
        self.cells = torch.tensor([[x, y, x + 1, y + 1] for y in range(side) for x in range(side)]) / side

    def propose(self, pixels: Tensor) -> list[Proposals]:
        return [Proposals(self.cells.to(pixels.device), Labels.none(len(self.cells)))] * len(pixels)


class SmolVlmDetector(ComposedDetector):
    """The detector `smolvlm`."""

    def __init__(self, settings: DetectorSettings, device: torch.device) -> None:
        encoder = VisionTokenEncoder(settings, device)
        super().__init__(GridProposer(encoder.grid, encoder.image_size), encoder, device)
        self.batch_photos = batch_size(device, on_cpu=1, megabytes=100)

    def resize(self, photo: Image.Image) -> np.ndarray:
        """The photo as the model's own processor resizes it when it makes no tiles."""
        side = self.encoder.image_size
        return np.asarray(photo.resize((side, side), Image.Resampling.LANCZOS))
