"""Photos and their captions as tensors.

B photos, N captions, R regions, F values a region, T steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.annotate.text.vocabulary import PAD, Vocabulary
from capsteer.train.models.context import Requests, send


class Features(Protocol):
    def __getitem__(self, image_id: str) -> np.ndarray: ...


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
    references: list[list[list[int]]]  # of each photo, or of each region sequence; the over-long ones too
    group: np.ndarray  # (N,), each caption's references
    seeds: Sequence[int] = ()  # one for each photo's samples, which then depend on no batch mate

    def chances(self, steps: int) -> Tensor:
        """(T, N) random numbers, for sampling."""
        if not self.seeds:
            return torch.rand(steps, len(self.tokens))
        counts = zip(self.seeds, self.requests.photo.bincount().tolist(), strict=True)
        parts = [np.random.default_rng(seed).random((steps, count), np.float32) for seed, count in counts]
        return torch.from_numpy(np.concatenate(parts, 1))

    def repeat(self, times: int) -> "Batch":
        """With each caption so many times."""
        rows = torch.arange(len(self.tokens)).repeat_interleave(times)
        return replace(
            self, requests=self.requests.pick(rows), tokens=self.tokens[rows], group=self.group.repeat(times)
        )


def make_batch(
    photos: Sequence[AnnotatedPhoto],
    store: Features,
    vocabulary: Vocabulary,
    max_words: int,
    device: torch.device,
) -> Batch:
    """Captions over `max_words` are left out rather than cut, which would falsify their levels."""
    references: list[list[list[int]]] = []
    kept = []
    for row, photo in enumerate(photos):
        group_of: dict[int, int] = {}  # for each of the photo's captions, its place in `references`
        for group in photo.reference_groups():
            group_of |= dict.fromkeys(group, len(references))
            references.append([vocabulary.encode(photo.tokens[caption]) for caption in group])
        for caption, words in enumerate(photo.tokens):
            if len(words) <= max_words:
                targets = _targets(photo, caption, vocabulary)
                kept.append((row, request_of(photo, caption), targets, group_of[caption]))
    rows, asked, tokens, groups = zip(*kept, strict=True)
    features, mask = pad_regions([store[photo.image_id] for photo in photos], device)
    return Batch(features, mask, stack_requests(rows, asked), _padded(tokens), references, np.array(groups))


def log_frequencies(photos: Sequence[AnnotatedPhoto], vocabulary: Vocabulary) -> Tensor:
    """Of each token in the captions, with one added to its count."""
    ids = [_targets(photo, caption, vocabulary) for photo in photos for caption in range(len(photo.tokens))]
    counts = 1 + np.bincount(np.concatenate(ids), minlength=len(vocabulary))
    return torch.from_numpy(np.log(counts / counts.sum())).float()


def _targets(photo: AnnotatedPhoto, caption: int, vocabulary: Vocabulary) -> list[int]:
    return vocabulary.encode(photo.tokens[caption], photo.chunk_ends[caption] if photo.regions else ())


def request_of(photo: AnnotatedPhoto, caption: int) -> Request:
    return Request(photo.levels[caption], photo.regions[caption] if photo.regions else ())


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
