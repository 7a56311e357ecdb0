"""How the learning rate and scheduled sampling change. Epochs and steps count from 1."""

import math
from collections.abc import Sequence

from capsteer.train.settings import CrossEntropySettings, LoopSettings


def learning_rate(settings: LoopSettings, scores: Sequence[float], step: int) -> float:
    """The rate at a step of the run, given the validation scores of the epochs before this one."""
    rate = settings.learning_rate * settings.decay ** (len(scores) // settings.decay_every)
    if warmup := settings.warmup_steps:
        rate *= min(step / warmup, math.sqrt(warmup / step))  # Noam's schedule, given by its peak
    return rate * 0.5 ** _plateaus(scores, settings.patience) if settings.patience else rate


def _plateaus(scores: Sequence[float], patience: int) -> int:
    """How often more than `patience` epochs in a row brought no new best."""
    best = -math.inf
    stalled = count = 0
    for score in scores:
        stalled = 0 if score > best else stalled + 1
        best = max(best, score)
        if stalled > patience:
            stalled = 0
            count += 1
    return count


def scheduled_sampling_share(settings: CrossEntropySettings, epoch: int) -> float:
    """The share of words read that are the model's own in an epoch. It rises in stairs to a ceiling."""
    rises = (epoch - 1) // settings.scheduled_sampling_every
    return min(rises * settings.scheduled_sampling_rise, settings.scheduled_sampling)
