"""Captions from a checkpoint, at the levels asked for."""

from collections.abc import Sequence

import numpy as np
import torch

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.common.devices import autocast
from capsteer.common.progress import progress
from capsteer.common.settings import Precision
from capsteer.extract.store import FeatureStore
from capsteer.train.batches import longs, pad_regions
from capsteer.train.checkpoints import Checkpoint
from capsteer.train.decoding import beam_search
from capsteer.train.models.base import pick

BEAMS_PER_BATCH = 100  # photos times beam width

Levels = tuple[int, ...]


@torch.no_grad()
def generate(
    checkpoint: Checkpoint,
    features: Sequence[np.ndarray],
    requests: Sequence[Sequence[Levels]],
    beam: int,
    precision: Precision,
) -> list[list[str]]:
    """The tokens for every request of every photo, in order. A repeated request is searched once."""
    model, device = checkpoint.model.eval(), checkpoint.device
    asked = [(photo, levels) for photo, of_photo in enumerate(requests) for levels in of_photo]
    distinct = list(dict.fromkeys(asked))
    photos, levels = (longs(column, device) for column in zip(*distinct, strict=True))
    with autocast(device, precision):
        context = model.condition(pick(model.encode(*pad_regions(features, device)), photos), levels)
        found = beam_search(model, context, beam, checkpoint.card.model.max_words)
    captions = dict(zip(distinct, map(checkpoint.vocabulary.decode, found.tolist()), strict=True))
    return [captions[request] for request in asked]


def generate_like_references(
    checkpoint: Checkpoint,
    photos: Sequence[AnnotatedPhoto],
    store: FeatureStore,
    beam: int,
    precision: Precision,
) -> list[list[str]]:
    """One caption for each reference, at that reference's levels."""
    size = max(1, BEAMS_PER_BATCH // beam)
    captions = []
    with progress("writing captions", len(photos)) as advance:
        for start in range(0, len(photos), size):
            batch = photos[start : start + size]
            features = [store[photo.image_id] for photo in batch]
            captions += generate(checkpoint, features, [photo.levels for photo in batch], beam, precision)
            advance(len(batch))
    return captions


def steering_examples(checkpoint: Checkpoint) -> list[Levels]:
    """Every level of each signal in turn, with the other signals at their commonest."""
    usual = checkpoint.card.commonest_levels
    varied = [
        (*usual[:position], level, *usual[position + 1 :])
        for position, signal in enumerate(checkpoint.controls.signals)
        for level in range(len(signal.levels))
    ]
    return varied or [()]
