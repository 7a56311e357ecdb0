"""Batches: one split of a corpus as a given model sees it, with its photos and captions as tensors.

Shapes: B photos, N captions, R regions, F values a region, T steps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from capsteer.annotate.annotations import ANNOTATIONS, AnnotatedPhoto, read_scheme, read_split
from capsteer.annotate.records import CAPTIONS
from capsteer.annotate.signals.controls import Controls
from capsteer.annotate.text.vocabulary import PAD, Vocabulary
from capsteer.common.files import value_digest
from capsteer.common.parquet import read_columns
from capsteer.common.settings import Split
from capsteer.extract.store.index import FeatureStore
from capsteer.train.data.codec import Codec, WordCodec
from capsteer.train.data.entities import EntityStore, GridEntityStore
from capsteer.train.data.keywords import Keywords
from capsteer.train.data.preflight import check_split_size
from capsteer.train.models.context import Requests, send
from capsteer.train.settings import CaptionerSettings


class FeatureSource(Protocol):
    """A source of each photo's region features (R, F), by image id."""

    def __getitem__(self, image_id: str) -> np.ndarray: ...


@dataclass(frozen=True)
class SplitPhotos:
    """The annotated photos of a split, and the source of their features."""

    annotated: list[AnnotatedPhoto]
    features: FeatureSource
    # What a training step makes of a photo, given a seed.
    augment: Callable[[AnnotatedPhoto, int], AnnotatedPhoto] | None = None


def load_photos(
    annotations: Path, split: Split, model: CaptionerSettings, store: FeatureStore
) -> SplitPhotos:
    """The split's photos with the model's signals, less any that the features stage skipped."""
    controls = Controls.from_settings(read_scheme(annotations), model.controls)
    annotated = read_split(annotations, split, controls, regions=model.points)
    photos = [photo for photo in annotated if photo.image_id in store]
    check_split_size(split, len(photos))
    if model.points and model.entry.reads_grid:
        return SplitPhotos(photos, GridEntityStore(store, photos, annotations))
    return SplitPhotos(photos, EntityStore(store, photos) if model.points else store)


def add_texts(photos: Sequence[AnnotatedPhoto], corpus: Path) -> None:
    """Give the photos their captions as the corpus has them, with capitals and punctuation."""
    texts = dict(zip(*read_columns(corpus / CAPTIONS, "caption_id", "text"), strict=True))
    for photo in photos:
        photo.texts = [texts[caption_id] for caption_id in photo.caption_ids]


def add_tags(photos: Sequence[AnnotatedPhoto], annotations: Path) -> None:
    """Give the photos their captions' parts of speech."""
    tags = dict(zip(*read_columns(annotations / ANNOTATIONS, "caption_id", "pos"), strict=True))
    for photo in photos:
        photo.tags = [tags[caption_id] for caption_id in photo.caption_ids]


def photo_digest(photo: AnnotatedPhoto) -> str:
    """A short digest of a photo's id and first caption, by which it is known again in any corpus."""
    return value_digest([photo.image_id, photo.tokens[0]])[:12]


class Request(NamedTuple):
    """What is asked of one caption."""

    levels: tuple[int, ...]  # one for each control signal
    regions: tuple[int, ...] = ()  # rows of the photo's features, in the order to describe them
    keywords: Keywords = ()


@dataclass(frozen=True)
class Batch:
    """The photos and captions of one training step.

    The features and the mask are on the model's device, and the rest stays on the host.
    """

    image_ids: Sequence[str]  # of the B photos
    features: Tensor  # (B, R, F)
    mask: Tensor  # (B, R), true on real regions
    requests: Requests
    tokens: Tensor  # (N, T), closed by END
    references: list[list[list[int]]]  # by photo, or by region sequence; over-long captions are among them
    group: np.ndarray  # (N,), each caption's place in `references`
    # One for each photo, so that its samples do not depend on the rest of the batch.
    seeds: Sequence[int] = ()

    def random_numbers(self, steps: int) -> Tensor:
        """Uniform random numbers (T, N), one for each token that sampling may draw."""
        if not self.seeds:
            return torch.rand(steps, len(self.tokens))
        counts = zip(self.seeds, self.requests.photo.bincount().tolist(), strict=True)
        parts = [np.random.default_rng(seed).random((steps, count), np.float32) for seed, count in counts]
        return torch.from_numpy(np.concatenate(parts, 1))

    def repeat(self, times: int) -> "Batch":
        """The batch with each caption repeated, so that several samples are drawn for it."""
        rows = torch.arange(len(self.tokens)).repeat_interleave(times)
        return replace(
            self, requests=self.requests.pick(rows), tokens=self.tokens[rows], group=self.group.repeat(times)
        )


def make_batch(
    photos: Sequence[AnnotatedPhoto],
    store: FeatureSource,
    vocabulary: Vocabulary,
    max_words: int,
    device: torch.device,
    codec: Codec | None = None,
) -> Batch:
    """The batch of these photos.

    Captions over `max_words` are left out rather than cut, which would falsify their levels. They still serve
    as references. Those are in the vocabulary's ids, and the targets in the codec's if one is given.
    """
    codec = codec or WordCodec(vocabulary)
    references: list[list[list[int]]] = []
    kept = []
    for row, photo in enumerate(photos):
        group_of: dict[int, int] = {}  # for each of the photo's captions, its place in `references`
        for group in photo.reference_groups():
            group_of |= dict.fromkeys(group, len(references))
            references.append([vocabulary.encode(photo.tokens[caption]) for caption in group])
        for caption, words in enumerate(photo.tokens):
            if len(words) <= max_words:
                targets = codec.encode(photo, caption)
                kept.append((row, request_of(photo, caption), targets, group_of[caption]))
    rows, asked, tokens, groups = zip(*kept, strict=True)
    features, mask = pad_regions([store[photo.image_id] for photo in photos], device)
    image_ids = [photo.image_id for photo in photos]
    requests = stack_requests(rows, asked)
    return Batch(image_ids, features, mask, requests, _padded(tokens), references, np.array(groups))


def log_frequencies(photos: Sequence[AnnotatedPhoto], vocabulary: Vocabulary) -> Tensor:
    """The logarithm of each token's share of the captions, with one added to every count."""
    codec = WordCodec(vocabulary)
    ids = [codec.encode(photo, caption) for photo in photos for caption in range(len(photo.tokens))]
    counts = 1 + np.bincount(np.concatenate(ids), minlength=len(vocabulary))
    return torch.from_numpy(np.log(counts / counts.sum())).float()


def request_of(photo: AnnotatedPhoto, caption: int) -> Request:
    """The request that one of the photo's captions answers: its own levels, regions and keywords."""
    regions = photo.regions[caption] if photo.regions else ()
    return Request(photo.levels[caption], regions, photo.keywords[caption] if photo.keywords else ())


def stack_requests(photo: Sequence[int], asked: Sequence[Request]) -> Requests:
    """The requests as tensors. `photo` has each one's row in the batch of photos."""
    levels, regions, keywords = zip(*asked, strict=True)
    pieces = torch.stack([_padded([[pair[side] for pair in row] for row in keywords]) for side in (0, 1)], 2)
    return Requests(torch.tensor(photo), _padded(levels), _padded([(*row, 0) for row in regions]), pieces)


def pad_regions(photos: Sequence[np.ndarray], device: torch.device) -> tuple[Tensor, Tensor]:
    """The features (B, R, F) of photos with different numbers of regions, and the mask of real ones."""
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
