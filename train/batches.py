"""Photos and their captions as tensors.

B photos, N captions, R regions, F values a region, T steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.annotate.vocabulary import PAD, Vocabulary
from capsteer.extract.store import FeatureStore
from capsteer.train.models.context import Requests, send


class Request(NamedTuple):
    """What is asked of one caption."""

    levels: tuple[int, ...]
    regions: tuple[int, ...] = ()  # rows of the photo's features


@dataclass(frozen=True)
class Batch:
    """Features and mask are on the model's device; the rest stays on the host."""

    features: Tensor  # (B, R, F)
    mask: Tensor  # (B, R), true on real regions
    requests: Requests
    tokens: Tensor  # (N, T), closed by END
    references: list[list[list[int]]]  # groups of captions, the over-long ones too
    group: np.ndarray  # (N,), the references that reward each caption's sample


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
        (row, Request(levels), ids)
        for row, photo in enumerate(photos)
        for ids, levels in zip(references[row], photo.levels, strict=True)
        if len(ids) <= max_words + 1
    ]
    rows, asked, tokens = zip(*kept, strict=True)
    features, mask = pad_regions([store[photo.image_id] for photo in photos], device)
    return Batch(features, mask, stack_requests(rows, asked), _padded(tokens), references, np.array(rows))


def stack_requests(photo: Sequence[int], asked: Sequence[Request]) -> Requests:
    levels, regions = zip(*asked, strict=True)
    return Requests(torch.tensor(photo), _padded(levels), _padded([(*row, 0) for row in regions]))


def pad_regions(photos: Sequence[np.ndarray], device: torch.device) -> tuple[Tensor, Tensor]:
    counts = np.array([len(regions) for regions in photos])
    mask = np.arange(counts.max()) < counts[:, None]
    features = torch.zeros(
        (*mask.shape, photos[0].shape[1]), dtype=torch.half, pin_memory=device.type == "cuda"
    )
    for rows, regions in zip(features.numpy(), photos, strict=True):
        rows[: len(regions)] = regions
    return send(features, device), send(torch.from_numpy(mask), device)


def _padded(rows: Sequence[Sequence[int]]) -> Tensor:
    width = max(map(len, rows))
    return torch.tensor([[*row, *[PAD] * (width - len(row))] for row in rows], dtype=torch.long)
