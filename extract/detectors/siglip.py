"""SigLIP, an image-text model: unit embeddings of texts, of pictures, and of chosen patches of those.

Shapes: B pictures, G the side of their grid of patches, K parts of a picture, D the embeddings' width.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from capsteer.common.devices import batch_size, computing_in, network_dtype
from capsteer.extract.detectors import hub
from capsteer.extract.detectors.compiled import compile_if_faster
from capsteer.extract.detectors.composed import normalise

PIXEL_MEAN = PIXEL_STD = (0.5, 0.5, 0.5)

_in_use: WeakValueDictionary[tuple[str, torch.device, str], "Siglip"] = WeakValueDictionary()


def load_siglip(setting: str, source: str, device: torch.device, precision: str) -> "Siglip":
    """The model, of which a process holds one copy: it names boxes, embeds photos and checks captions."""
    key = source, device, precision
    return _in_use.get(key) or _in_use.setdefault(key, Siglip(setting, source, device, precision))


class Siglip:
    """The SigLIP or SigLIP 2 that a setting names."""

    def __init__(self, setting: str, source: str, device: torch.device, precision: str) -> None:
        from transformers import AutoModel

        self._setting, self._source = setting, source
        with hub.loading(setting, source):
            self._network = hub.load_network(AutoModel, source, reads_text=True).eval()
            if (kind := self._network.config.model_type) != "siglip":
                raise ValueError(f"it is a {kind}, and no SigLIP of a fixed resolution")
        self._device, self._dtype = device, network_dtype(device, precision)
        for tower in (self._network.vision_model, self._network.text_model):
            compile_if_faster(tower, device, precision)
        vision = self._network.config.vision_config
        self._image_size: int = vision.image_size
        self.grid: int = vision.image_size // vision.patch_size
        self.logit_scale = float(self._network.logit_scale.detach().exp())  # times a cosine, it is a logit

    def resize(self, picture: Image.Image) -> np.ndarray:
        """The pixels that the network reads: the picture, squashed to a square."""
        return np.asarray(picture.resize((self._image_size, self._image_size), Image.Resampling.BILINEAR))

    def embed_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """The embeddings (B, D) of resized pictures."""
        return functional.normalize(self._see(pixels).pooler_output.float()).cpu().numpy()

    def patches(self, pictures: Sequence[Image.Image]) -> Tensor:
        """The hidden states (B, G G, D) of the pictures' patches, row by row."""
        return self._see(np.stack(list(map(self.resize, pictures)))).last_hidden_state.float()

    @torch.inference_mode()
    def _see(self, pixels: np.ndarray) -> Any:
        values = normalise(torch.from_numpy(pixels).to(self._device) / 255, PIXEL_MEAN, PIXEL_STD)
        with computing_in(self._device, self._dtype):
            return self._network.vision_model.to(self._device)(pixel_values=values)

    @torch.inference_mode()
    def embed_parts(self, patches: Tensor, weights: np.ndarray) -> np.ndarray:
        """The embeddings (K, D) of one picture's patches (G G, D), under each row of weights (K, G G).

        The model pools its patches by attention, which the weights multiply. All ones give its own embedding.
        """
        head = self._network.vision_model.head
        bias = torch.tensor(weights, dtype=torch.float32, device=self._device).clamp(min=1e-9).log()
        pooled = head.attention(
            head.probe.expand(1, len(bias), -1), patches[None], patches[None], attn_mask=bias
        )[0][0]
        return functional.normalize(pooled + head.mlp(head.layernorm(pooled))).cpu().numpy()

    @torch.inference_mode()
    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """The texts' embeddings. The model was trained on lower case, padded to its full length."""
        tower, length = (
            self._network.text_model.to(self._device),
            self._network.config.text_config.max_position_embeddings,
        )
        lower = [text.lower() for text in texts]
        ids = self._tokenizer(
            lower, padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        ).input_ids
        with computing_in(self._device, self._dtype):
            size = batch_size(self._device, on_cpu=16, megabytes=5, most=512)
            parts = [tower(input_ids=each).pooler_output for each in ids.to(self._device).split(size)]
        return functional.normalize(torch.cat(parts).float()).cpu().numpy()

    @cached_property
    def _tokenizer(self) -> Any:
        """The one in tokenizer.json. The first SigLIP's own class would need a library of its own."""
        from transformers import PreTrainedTokenizerFast

        with hub.loading(self._setting, self._source):
            return hub.from_folder(PreTrainedTokenizerFast, hub.tokenizer_folder(self._source))
