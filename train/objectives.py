"""Objectives turn a model and a batch into a loss, with figures for the log.

N captions, T steps, D width, V words. Equations are those of Zhu, Wang and Qu, Self-Annotated Training.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from capsteer.annotate.ngrams import DocumentFrequencies
from capsteer.annotate.signals import Controls
from capsteer.annotate.vocabulary import PAD, START, Vocabulary
from capsteer.evaluate.cider import cider_d
from capsteer.train.batches import Batch
from capsteer.train.decoding import sample
from capsteer.train.models.base import Captioner, Rows, pick


class Objective(Protocol):
    def __call__(self, model: Captioner, batch: Batch) -> tuple[Tensor, dict[str, float]]: ...


@dataclass(frozen=True)
class CrossEntropy:
    """Equation 4, averaged over tokens. Smoothing is a KL loss that spreads its mass over the wrong words."""

    smoothing: float

    def __call__(self, model: Captioner, batch: Batch) -> tuple[Tensor, dict[str, float]]:
        memory = pick(model.encode(batch.features, batch.mask), batch.photo)
        real = batch.tokens != PAD
        log_p = model.log_probabilities(_teacher_force(model, memory, batch.levels, batch.tokens)[real])
        right = log_p.gather(1, batch.tokens[real][:, None]).squeeze(1)
        if not self.smoothing:
            return -right.mean(), {}
        on_right, on_each_wrong = 1 - self.smoothing, self.smoothing / (log_p.shape[1] - 1)
        entropy = -on_right * math.log(on_right) - self.smoothing * math.log(on_each_wrong)
        return -(on_right * right + on_each_wrong * (log_p.sum(1) - right)).mean() - entropy, {}


@dataclass(frozen=True)
class SelfAnnotated:
    """Algorithm 1: one sample for each reference's levels, reinforced under the levels it really has."""

    vocabulary: Vocabulary
    controls: Controls
    frequencies: DocumentFrequencies
    max_words: int
    length_term: bool
    temperature: float = 1.0  # of sampling and of the loss alike, or the gradient would favour common words
    dropout: bool = True

    def __call__(self, model: Captioner, batch: Batch) -> tuple[Tensor, dict[str, float]]:
        if not self.dropout:
            model.eval()
        memory = pick(model.encode(batch.features, batch.mask), batch.photo)
        tokens, outputs = sample(
            model, model.condition(memory, batch.levels), self.max_words, self.temperature
        )

        samples = [[token for token in row if token != PAD] for row in tokens.tolist()]
        photo = batch.photo.cpu().numpy()
        reward = cider_d(samples, batch.references, self.frequencies, photo, self.length_term)
        advantage = torch.from_numpy(positive_advantages(reward, photo)).float().to(tokens.device)
        labels = self.controls.label([self.vocabulary.decode(ids) for ids in samples])
        own_levels = torch.from_numpy(labels).to(tokens.device)
        relabelled = (own_levels != batch.levels).any(1)

        # Equation 7. Samples without an advantage have no gradient, so they need no second pass.
        rows = (relabelled & (advantage > 0)).nonzero().squeeze(1)
        if len(rows):
            rescored = _teacher_force(model, pick(memory, rows), own_levels[rows], tokens[rows])
            outputs = outputs.index_copy(0, rows, rescored)

        figures = {
            "reward": 100 * float(reward.mean()),
            "relabelled": 100 * float(relabelled.float().mean()),
            "positive_advantage": 100 * float((advantage > 0).float().mean()),
        }
        return _policy_loss(model, outputs, tokens, advantage, self.temperature), figures


def positive_advantages(reward: np.ndarray, photo: np.ndarray) -> np.ndarray:
    """[r - b]+ of equation 8, where b is the mean reward of the same photo's samples."""
    advantage = reward - np.bincount(photo, reward)[photo] / np.bincount(photo)[photo]
    return np.where(advantage > 1e-9, advantage, 0.0)  # equal rewards differ from their mean by rounding


def _teacher_force(model: Captioner, memory: Rows, levels: Tensor, tokens: Tensor) -> Tensor:
    """The outputs (N, T, D) that predict `tokens`."""
    inputs = functional.pad(tokens[:, :-1], (1, 0), value=START).masked_fill(tokens == PAD, PAD)
    return model(model.condition(memory, levels), inputs)


def _policy_loss(
    model: Captioner, outputs: Tensor, tokens: Tensor, advantage: Tensor, temperature: float
) -> Tensor:
    """Advantage-weighted log-probabilities, over the batch's token count."""
    real = tokens != PAD
    weights = real * advantage[:, None]
    counted = weights != 0
    log_p = model.log_probabilities(outputs[counted], temperature).gather(1, tokens[counted][:, None])
    return -(weights[counted] * log_p.squeeze(1)).sum() / real.sum()
