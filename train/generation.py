"""Captions from a checkpoint, at the levels asked for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.common.devices import autocast
from capsteer.common.progress import progress
from capsteer.common.settings import Precision
from capsteer.extract.store import FeatureStore
from capsteer.train.batches import Request, pad_regions, stack_requests
from capsteer.train.checkpoints import Checkpoint
from capsteer.train.decoding import beam_search
from capsteer.train.rules import Rules
from capsteer.train.strict import strict_search

BEAMS_PER_BATCH = 100  # photos times beam width


@dataclass(frozen=True)
class Search:
    beam: int = 2
    precision: Precision = "auto"
    strict: bool = False


@torch.no_grad()
def generate(
    checkpoint: Checkpoint,
    features: Sequence[np.ndarray],
    requests: Sequence[Sequence[Request]],
    search: Search,
) -> list[list[str]]:
    """The tokens for every request of every photo, in order. A repeated request is searched once."""
    model, device = checkpoint.model.eval(), checkpoint.device
    asked = [(photo, request) for photo, of_photo in enumerate(requests) for request in of_photo]
    distinct = list(dict.fromkeys(asked))
    stacked = stack_requests(*zip(*distinct, strict=True))
    with autocast(device, search.precision):
        context = model.condition(model.encode(*pad_regions(features, device)), stacked)
        rules = Rules.open(len(context), checkpoint.card.model.max_words, device)
        if search.strict:
            found = strict_search(checkpoint, context, rules, stacked.levels, search.beam)
        else:
            found = beam_search(model, context, rules, search.beam)
    captions = dict(zip(distinct, map(checkpoint.vocabulary.decode, found.tolist()), strict=True))
    return [captions[request] for request in asked]


def generate_like_references(
    checkpoint: Checkpoint,
    photos: Sequence[AnnotatedPhoto],
    store: FeatureStore,
    search: Search,
) -> list[list[str]]:
    """One caption for each reference, at that reference's levels."""
    size = max(1, BEAMS_PER_BATCH // search.beam)
    captions = []
    with progress("writing captions", len(photos)) as advance:
        for start in range(0, len(photos), size):
            batch = photos[start : start + size]
            features = [store[photo.image_id] for photo in batch]
            requests = [list(map(Request, photo.levels)) for photo in batch]
            captions += generate(checkpoint, features, requests, search)
            advance(len(batch))
    return captions


def steering_examples(checkpoint: Checkpoint) -> list[tuple[int, ...]]:
    """Every level of each signal in turn, with the other signals at their commonest."""
    usual = checkpoint.card.commonest_levels
    varied = [
        (*usual[:position], level, *usual[position + 1 :])
        for position, signal in enumerate(checkpoint.controls.signals)
        for level in range(len(signal.levels))
    ]
    return varied or [()]
