"""Scores from an image-text model: CLIPScore and RefCLIPScore (Hessel et al. 2021), and self-retrieval.

Shapes: N captions, D the embeddings' width.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

PROMPT = "A photo depicts "
WEIGHT = 2.5
CAPTIONS_AT_ONCE = 1_000  # that are compared with all photos


@dataclass(frozen=True)
class ImageText:
    """A model's unit embeddings of the scored photos, and its function from texts to theirs (N, D)."""

    photos: Mapping[str, np.ndarray]  # by image id
    embed: Callable[[Sequence[str]], np.ndarray]

    def scores(self, image_ids: Sequence[str], captions: Sequence[str]) -> np.ndarray:
        """CLIPScore's formula for each caption."""
        cosines = (self._prompted(captions) * self._of_photos(image_ids)).sum(1)
        return WEIGHT * cosines.clip(0)

    def scores_with_references(
        self, image_ids: Sequence[str], captions: Sequence[str], references: Mapping[str, Sequence[str]]
    ) -> np.ndarray:
        """RefCLIPScore's: the harmonic mean of that score and of the best cosine to a reference."""
        self._prompted([text for each in dict.fromkeys(image_ids) for text in references[each]])  # in batches
        pairs = zip(image_ids, self._prompted(captions), strict=True)
        best = np.array([(self._prompted(references[each]) @ own).max() for each, own in pairs]).clip(0)
        scores = self.scores(image_ids, captions)
        return 2 * scores * best / (scores + best).clip(1e-12)

    def retrieves(self, image_ids: Sequence[str], captions: Sequence[str]) -> np.ndarray:
        """Whether each caption is closest to its own photo, of all the scored ones."""
        distinct, own = np.unique(image_ids, return_inverse=True)
        photos, texts = self._of_photos(distinct.tolist()), self._prompted(captions)
        parts = np.split(texts, range(CAPTIONS_AT_ONCE, len(texts), CAPTIONS_AT_ONCE))
        return np.concatenate([(part @ photos.T).argmax(1) for part in parts]) == own

    def _prompted(self, texts: Sequence[str]) -> np.ndarray:
        return self.embed([PROMPT + text for text in texts])

    def _of_photos(self, image_ids: Sequence[str]) -> np.ndarray:
        return np.array([self.photos[each] for each in image_ids], np.float32)
