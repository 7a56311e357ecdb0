"""The checker: an image-text model that says how well texts fit photos.

Shapes: N texts, D the embeddings' width.
"""

from collections.abc import Callable, Sequence

import numpy as np

from capsteer.extract.detectors.embedder import TextEmbedder
from capsteer.extract.detectors.siglip import Siglip
from capsteer.extract.settings import FeatureSettings

KEPT_TEXTS = 20_000  # whose embeddings are remembered

Check = Callable[[np.ndarray, Sequence[str]], np.ndarray]  # what a `Checker` does


class Checker:
    """The SigLIP of these settings, by which the photos were embedded too."""

    def __init__(self, settings: FeatureSettings, device: str = "auto") -> None:
        self._embed = TextEmbedder(settings, device, KEPT_TEXTS)
        assert isinstance(self._embed.model, Siglip)
        self._scale = self._embed.model.logit_scale

    def __call__(self, photos: np.ndarray, texts: Sequence[str]) -> np.ndarray:
        """Each text's logit (N,) for one photo's embedding (D,), or for its own photo's (N, D).

        The model's bias is left out, since those who read a logit have their own.
        """
        return self._scale * (self._embed(texts) * photos).sum(1)
