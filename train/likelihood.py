"""How well a model predicts given captions. This needs no search.

Shapes: N captions, T steps, V token ids.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.annotate.text.vocabulary import PAD
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import Batch, FeatureSource, make_batch
from capsteer.train.decode.sample import outputs_at, teacher_force, token_log_probabilities
from capsteer.train.models.base import Captioner
from capsteer.train.models.context import OPEN, spread


def reference_scores(
    checkpoint: Checkpoint, photos: Sequence[AnnotatedPhoto], features: FeatureSource
) -> tuple[Tensor, Tensor]:
    """The `token_scores` of the photos' captions, when nothing is asked.

    A model that cannot choose its levels is given the references' own.
    """
    model = checkpoint.model.eval()
    longest = max(len(tokens) for photo in photos for tokens in photo.tokens)
    batch = make_batch(photos, features, checkpoint.vocabulary, longest, checkpoint.device, checkpoint.codec)
    requests = batch.requests
    if model.takes_open_levels:
        requests = requests._replace(levels=torch.full_like(requests.levels, OPEN))
    return token_scores(model, replace(batch, requests=requests))


@torch.no_grad()
def token_scores(model: Captioner, batch: Batch) -> tuple[Tensor, Tensor]:
    """Each token's log-probability (N, T), or 0 at padding, and whether each real one is the likeliest."""
    context = model.condition(model.encode(batch.features, batch.mask), batch.requests)
    real = batch.tokens != PAD
    log_p = model.log_probabilities(outputs_at(teacher_force(model, context, batch.tokens), real))
    right = token_log_probabilities(log_p, batch.tokens[real]).cpu()
    is_likeliest = log_p.argmax(1).cpu() == batch.tokens[real]
    return spread(right, real.flatten().nonzero().squeeze(1), *real.shape), is_likeliest
