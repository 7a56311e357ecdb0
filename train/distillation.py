"""Distilling a pretrained captioner into its adapters alone, which are all that `peft` can load.

Even when nothing is asked, the captioner adds its controls to the hidden states, and it ends a caption with a
head of its own. The student starts as the same adapters without those. It learns the teacher's captions and
probabilities, and to end a caption with the base model's own end of turn.

Shapes: N captions, T steps, M tokens, V pieces of the base model, K the likeliest of those.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from capsteer.annotate.text.vocabulary import END, PAD
from capsteer.common.console import progress, say
from capsteer.common.errors import UserError
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import Request, pad_regions, stack_requests
from capsteer.train.data.codec import FIRST_PIECE
from capsteer.train.decode.sample import teacher_force
from capsteer.train.decode.search import Search, find_captions
from capsteer.train.models.context import OPEN, Context, Requests
from capsteer.train.models.pretrained import PretrainedCaptioner
from capsteer.train.objectives import outputs_at

BATCH_PHOTOS, LEARNING_RATE = 4, 1e-3
ROUND_STEPS, MOST_ROUNDS = 160, 3  # the rate falls to zero in each round
# The shares of the teacher's tokens that the student finds likeliest: after which it is done, and at least.
ENOUGH, LEAST = 0.95, 0.8
COLLAGES = 150  # that are generated, and learned from beside the photos
LIKELIEST = 32  # pieces whose probabilities are kept at each step
# The weight of the caption itself, beside those. The teacher searches with a beam, and `peft` cannot.
CAPTION_WEIGHT = 0.3


class _Lesson(NamedTuple):
    """The teacher's caption of one photo, and what the student is to predict at each of its steps."""

    features: np.ndarray
    tokens: Tensor  # (T,), with the last full stop written out before END
    pieces: Tensor  # (T, K)
    probabilities: Tensor  # (T, K)


def distil(checkpoint: Checkpoint, photos: Sequence[np.ndarray]) -> dict[str, Tensor]:
    """The adapters' weights, after learning from these photos' features. The model is used up."""
    model = checkpoint.model.eval()
    assert isinstance(model, PretrainedCaptioner)
    random = np.random.default_rng(0)
    photos = [*photos, *(_collage(photos, random) for _ in range(COLLAGES))]
    model.expect_photos(len(photos))
    lessons = []
    with progress("captioning the photos", len(photos)) as advance:
        for start in range(0, len(photos), 2 * BATCH_PHOTOS):
            lessons += _lessons(checkpoint, model, photos[start : start + 2 * BATCH_PHOTOS])
            advance(len(lessons) - start)

    model.drop_controls()
    adapters = {name: weight for name, weight in model.decoder.named_parameters() if "lora_" in name}
    optimiser = torch.optim.Adam(adapters.values(), LEARNING_RATE, fused=True)
    for _ in range(MOST_ROUNDS):
        agreed = []
        with progress("fitting the adapter", ROUND_STEPS) as advance:
            for step in range(ROUND_STEPS):
                optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / ROUND_STEPS)
                optimiser.zero_grad()
                batch = [lessons[place] for place in random.permutation(len(lessons))[:BATCH_PHOTOS]]
                loss, is_agreed = _loss(checkpoint, model, batch)
                loss.backward()
                optimiser.step()
                agreed.append(is_agreed)
                advance(1)
        if (share := float(torch.cat(agreed[-ROUND_STEPS // 4 :]).float().mean())) >= ENOUGH:
            break
    if share < LEAST:
        raise UserError(
            f"Without its controls, this model's adapters predict only {share:.0%} of its tokens, so they "
            "would write other captions. Export it without --format, or train it with a higher model.rank."
        )
    say(f"  On these photos the adapter predicts {share:.0%} of the model's own tokens.")
    return {name: weight.detach().cpu() for name, weight in adapters.items()}


def _collage(photos: Sequence[np.ndarray], random: np.random.Generator) -> np.ndarray:
    """Vision tokens that are drawn from three photos.

    The teacher may know its training photos by heart. On a collage it shows what it does when it is in doubt.
    """
    chosen = np.stack([photos[place] for place in random.integers(len(photos), size=3)])
    cells = np.arange(chosen.shape[1])
    return chosen[random.choice(3, len(cells), p=random.dirichlet(np.ones(3))), cells]


def _unsteered(checkpoint: Checkpoint, photos: Sequence[np.ndarray]) -> tuple[Context, Requests]:
    """The context and the requests of one caption a photo, of which nothing is asked."""
    model, usual = checkpoint.model, checkpoint.config.commonest_levels
    request = Request(tuple(OPEN if model.takes_open_levels else level for level in usual))
    requests = stack_requests(range(len(photos)), [request] * len(photos))
    return model.condition(model.encode(*pad_regions(photos, checkpoint.device)), requests), requests


@torch.no_grad()
def _lessons(
    checkpoint: Checkpoint, model: PretrainedCaptioner, photos: Sequence[np.ndarray]
) -> list[_Lesson]:
    context, requests = _unsteered(checkpoint, photos)
    search = Search(strict=True, no_repeats=True, required=frozenset())  # as `caption` searches
    found = find_captions(checkpoint, context, requests.levels, search).cpu()
    stop, end = FIRST_PIECE + model.base.stop_piece, model.base.end_piece
    captions = [torch.cat([row[row >= FIRST_PIECE], torch.tensor([stop, END])]) for row in found]
    outputs = teacher_force(model, context, pad_sequence(captions, batch_first=True, padding_value=PAD))
    lessons = []
    for features, tokens, own in zip(photos, captions, outputs, strict=True):
        logits = model.logits(own[: len(tokens)]).cpu()
        p = logits.masked_fill(model.codec.unwritten, -torch.inf).softmax(1)
        p[:, stop] += p[:, END]
        # After a full stop, the turn ends as surely as that was the last one.
        ends = functional.pad(torch.where(tokens == stop, p[:, END] / p[:, stop], 0)[:-1], (1, 0))
        p = functional.normalize(p[:, FIRST_PIECE:], p=1) * (1 - ends[:, None])
        p[:, end] += ends
        written = torch.where(tokens == END, end, tokens - FIRST_PIECE)
        p = p.lerp(functional.one_hot(written, p.shape[1]).float(), CAPTION_WEIGHT)
        probabilities, pieces = p.topk(LIKELIEST)
        lessons.append(_Lesson(features, tokens, pieces, probabilities))
    return lessons


def _loss(
    checkpoint: Checkpoint, model: PretrainedCaptioner, lessons: Sequence[_Lesson]
) -> tuple[Tensor, Tensor]:
    """The cross-entropy of the base model's own logits against the lessons, and where (M,) both agree."""
    photos, captions, pieces, probabilities = zip(*lessons, strict=True)
    tokens = pad_sequence(list(captions), batch_first=True, padding_value=PAD)
    outputs = teacher_force(model, _unsteered(checkpoint, photos)[0], tokens)
    log_p = model.head(outputs_at(outputs, tokens != PAD)).log_softmax(1)
    taught, weights = (torch.cat(each).to(log_p.device) for each in (pieces, probabilities))
    return -(weights * log_p.gather(1, taught)).sum(1).mean(), log_p.argmax(1) == taught[:, 0]
