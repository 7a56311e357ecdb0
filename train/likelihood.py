"""How well a model predicts reference captions when nothing is asked of it. This needs no search.

Shapes: N captions, T steps, V token ids.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.annotate.text.vocabulary import PAD
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import FeatureSource, make_batch
from capsteer.train.decode.sample import teacher_force
from capsteer.train.models.context import OPEN, spread
from capsteer.train.objectives import outputs_at, token_log_probabilities


@torch.no_grad()
def reference_scores(
    checkpoint: Checkpoint, photos: Sequence[AnnotatedPhoto], features: FeatureSource
) -> tuple[Tensor, Tensor]:
    """Each token's log-probability (N, T), which is 0 at padding, and whether each real one is the likeliest.

    A model that cannot choose its levels is given the references' own.
    """
    model = checkpoint.model.eval()
    longest = max(len(tokens) for photo in photos for tokens in photo.tokens)
    batch = make_batch(photos, features, checkpoint.vocabulary, longest, checkpoint.device, checkpoint.codec)
    requests = batch.requests
    if model.takes_open_levels:
        requests = requests._replace(levels=torch.full_like(requests.levels, OPEN))
    context = model.condition(model.encode(batch.features, batch.mask), requests)
    real = batch.tokens != PAD
    log_p = model.log_probabilities(outputs_at(teacher_force(model, context, batch.tokens), real))
    right = token_log_probabilities(log_p, batch.tokens[real]).cpu()
    is_likeliest = log_p.argmax(1).cpu() == batch.tokens[real]
    return spread(right, real.flatten().nonzero().squeeze(1), *real.shape), is_likeliest
