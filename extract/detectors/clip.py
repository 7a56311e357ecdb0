"""CLIP, the image-text model by which CLIPScore is defined: unit embeddings (B, D) of pictures and texts."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch.nn import functional
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import center_crop, resize

from capsteer.common.devices import computing_in, network_dtype
from capsteer.extract.detectors import hub
from capsteer.extract.detectors.composed import normalise
from capsteer.extract.detectors.owlvit import PIXEL_MEAN, PIXEL_STD


class Clip:
    """The CLIP that a setting names."""

    def __init__(self, setting: str, source: str, device: torch.device, precision: str) -> None:
        from transformers import AutoModel, AutoTokenizer

        with hub.loading(setting, source):
            self._network = hub.load_network(AutoModel, source, reads_text=True).eval().to(device)
            if (kind := self._network.config.model_type) != "clip":
                raise ValueError(f"it is a {kind}, and no CLIP")
            self._tokenizer = hub.from_folder(AutoTokenizer, hub.tokenizer_folder(source))
        self._device, self._dtype = device, network_dtype(device, precision)

    def resize(self, picture: Image.Image) -> np.ndarray:
        """The pixels that the network reads: the square in the picture's middle."""
        side = self._network.config.vision_config.image_size
        if max(picture.size) > 100 * min(picture.size):  # scaled whole, a thin strip would fill the memory
            picture = center_crop(picture, [min(picture.size)])
        return np.asarray(center_crop(resize(picture, [side], InterpolationMode.BICUBIC), [side]))

    @torch.inference_mode()
    def embed_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """The embeddings of resized pictures."""
        values = normalise(torch.from_numpy(pixels).to(self._device) / 255, PIXEL_MEAN, PIXEL_STD)
        with computing_in(self._device, self._dtype):
            pooled = self._network.vision_model(pixel_values=values).pooler_output
            return functional.normalize(self._network.visual_projection(pooled).float()).cpu().numpy()

    @torch.inference_mode()
    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """The embeddings of a batch of texts. What the model has no room for is cut off."""
        length = self._network.config.text_config.max_position_embeddings
        inputs = self._tokenizer(
            list(texts), padding=True, truncation=True, max_length=length, return_tensors="pt"
        )
        with computing_in(self._device, self._dtype):
            pooled = self._network.text_model(**inputs.to(self._device)).pooler_output
            return functional.normalize(self._network.text_projection(pooled).float()).cpu().numpy()
