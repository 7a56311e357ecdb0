"""Validation: a model's metrics on held-out photos, and the criterion that picks its best epoch by them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from capsteer.evaluate.metrics.overlap import corpus_cider_d
from capsteer.evaluate.metrics.steering import control_precision
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import SplitPhotos, request_of
from capsteer.train.decode.search import Search, generate_for_photos
from capsteer.train.distributed import World
from capsteer.train.likelihood import reference_scores
from capsteer.train.models.context import OPEN
from capsteer.train.rewards import MatchReward

EpochMetrics = dict[str, float]

PHOTOS_AT_ONCE = 4


@dataclass(frozen=True)
class Criterion:
    """The validation metric that decides which epoch is the best, and when the rate has met a plateau."""

    metric: str  # its name in the log
    title: str  # and in the stage's summary
    higher_is_better: bool = True
    prefers_later: bool = False  # of equally good epochs
    error: str = ""  # the metric that has its standard error, if one is known

    def scores(self, log: Sequence[EpochMetrics]) -> list[float]:
        """Each epoch's metric, with the sign that makes a higher one better."""
        return [epoch[self.metric] if self.higher_is_better else -epoch[self.metric] for epoch in log]

    def best(self, log: Sequence[EpochMetrics], start: EpochMetrics | None = None) -> EpochMetrics:
        """The metrics of the best epoch, or of the `start` unless that is beaten by more than its error."""
        if not log:
            return start or {}
        best = self.peak(log[::-1] if self.prefers_later else log)
        if not start:
            return best
        ours, theirs = self.scores([best, start])
        return best if ours > theirs + start.get(self.error, 0) else start

    def peak(self, log: Sequence[EpochMetrics]) -> EpochMetrics:
        """The metrics of the first epoch with the highest score."""
        scores = self.scores(log)
        return log[scores.index(max(scores))]


BEST_CIDER = Criterion("val_cider", "validation CIDEr-D")
# CIDEr-D, the checker's part of the reward, and control precision, which that reward would else trade away.
BEST_REWARD = Criterion("val_reward", "validation reward")
# On few photos CIDEr-D swings widely, and the loss rises long before the captions stop getting better.
BEST_ACCURACY = Criterion(
    "val_accuracy", "validation token accuracy", prefers_later=True, error="val_accuracy_error"
)
LAST_EPOCH = Criterion("epoch", "epoch")  # where no photo is held out


def validate_tokens(checkpoint: Checkpoint, photos: SplitPhotos) -> EpochMetrics:
    """The percentage of the references' tokens that the model finds likeliest, and their cross-entropy."""
    world = World.current()
    own = world.share(photos.annotated)
    totals = np.zeros(3)
    for start in range(0, len(own), PHOTOS_AT_ONCE):
        log_p, is_likeliest = reference_scores(
            checkpoint, own[start : start + PHOTOS_AT_ONCE], photos.features
        )
        totals += [len(is_likeliest), float(is_likeliest.sum()), -float(log_p.sum())]
    tokens, right, loss = np.sum(world.gather(totals), 0).tolist()
    accuracy = right / tokens
    # A photo's captions are not independent, and so count as one.
    trials = tokens * len(photos.annotated) / sum(len(photo.tokens) for photo in photos.annotated)
    return {
        BEST_ACCURACY.metric: 100 * accuracy,
        BEST_ACCURACY.error: 100 * math.sqrt(accuracy * (1 - accuracy) / trials),
        "val_loss": loss / tokens,
    }


def validate_captions(
    checkpoint: Checkpoint,
    photos: SplitPhotos,
    search: Search,
    match: MatchReward | None = None,
) -> EpochMetrics:
    """The scores of the model's own captions. Each rank captions its share, and all score the whole."""
    world = World.current()
    requests = [[request_of(photo, caption) for caption in photo.examples()] for photo in photos.annotated]
    own = SplitPhotos(list(world.share(photos.annotated)), photos.features)
    parts = world.gather(generate_for_photos(checkpoint, own, world.share(requests), search))
    written = [caption for part in parts for caption in part]
    captions = [caption.words for caption in written]
    references = []
    for photo in photos.annotated:
        peers = photo.among_peers(photo.tokens)
        references += [peers[caption] for caption in photo.examples()]
    produced = checkpoint.controls.inspect(captions)
    metrics = {BEST_CIDER.metric: 100 * float(corpus_cider_d(captions, references).mean())}
    asked = np.array([request.levels for of_photo in requests for request in of_photo])
    is_steered = (asked != OPEN).all(1)
    if (labelled := checkpoint.controls.labelled) and is_steered.any():
        metrics["val_control"] = control_precision((produced.levels == asked)[is_steered][:, labelled])
    if checkpoint.controls.is_english:
        metrics["val_bad_endings"] = 100 * float(produced.bad_endings.mean())
    if match:
        image_ids = [photo.image_id for photo in photos.annotated for _ in photo.examples()]
        logit = metrics["val_logit"] = float(match.logits(image_ids, [each.text for each in written]).mean())
        earned = metrics[BEST_CIDER.metric] + 100 * match.weight * logit
        metrics[BEST_REWARD.metric] = earned + metrics.get("val_control", 0)
    return metrics
