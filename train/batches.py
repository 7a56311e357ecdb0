"""Photos and their captions as tensors.

B photos, N captions, R regions, F values a region, S control signals, T steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.annotate.vocabulary import PAD, Vocabulary
from capsteer.extract.store import FeatureStore


@dataclass(frozen=True)
class Batch:
    features: Tensor  # (B, R, F)
    mask: Tensor  # (B, R), true on real regions
    photo: Tensor  # (N,), each caption's photo
    tokens: Tensor  # (N, T), closed by END
    levels: Tensor  # (N, S)
    references: list[list[list[int]]]  # all captions of each photo, the over-long ones too


def make_batch(
    photos: Sequence[AnnotatedPhoto],
    store: FeatureStore,
    vocabulary: Vocabulary,
    max_words: int,
    device: torch.device,
) -> Batch:
    """Captions over `max_words` are left out rather than cut, which would falsify their levels."""
    references = [[vocabulary.encode(tokens) for tokens in photo.tokens] for photo in photos]
    kept = [
        (row, ids, levels)
        for row, photo in enumerate(photos)
        for ids, levels in zip(references[row], photo.levels, strict=True)
        if len(ids) <= max_words + 1
    ]
    steps = max(len(ids) for _, ids, _ in kept)
    rows, tokens, levels = zip(
        *((r, ids + [PAD] * (steps - len(ids)), lv) for r, ids, lv in kept), strict=True
    )
    features, mask = pad_regions([store[photo.image_id] for photo in photos], device)
    return Batch(
        features, mask, longs(rows, device), longs(tokens, device), longs(levels, device), references
    )


def pad_regions(photos: Sequence[np.ndarray], device: torch.device) -> tuple[Tensor, Tensor]:
    counts = np.array([len(regions) for regions in photos])
    mask = np.arange(counts.max()) < counts[:, None]
    features = np.zeros((*mask.shape, photos[0].shape[1]), np.float16)
    features[mask] = np.concatenate(photos)
    return torch.from_numpy(features).to(device), torch.from_numpy(mask).to(device)


def longs(values: object, device: torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.long, device=device)
