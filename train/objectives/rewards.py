"""Rewards: what sampled captions earn, and which levels they really have.

Equations are those of Zhu, Wang and Qu, Self-Annotated Training. Shapes: N captions, S control signals, D
width.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from capsteer.annotate.signals.controls import Controls
from capsteer.annotate.text.ngrams import DocumentFrequencies
from capsteer.annotate.text.vocabulary import NEXT, PAD, Vocabulary
from capsteer.evaluate.metrics.cider import cider_d
from capsteer.train.data.batches import Batch


@dataclass(frozen=True)
class Assessment:
    """Each sample's CIDEr-D, its levels, and whether it stops in mid-phrase."""

    cider: np.ndarray  # (N,)
    levels: Tensor  # (N, S), on the host
    bad_ending: np.ndarray  # (N,)


@dataclass(frozen=True)
class Assessor:
    """A function from a batch's sampled tokens to their assessment."""

    vocabulary: Vocabulary
    controls: Controls
    frequencies: DocumentFrequencies
    length_term: bool = True  # whether CIDEr-D penalises a difference in length
    own_reference: bool = False  # score a sample against the caption that gave its levels alone

    def __call__(self, tokens: Tensor, batch: Batch) -> Assessment:
        samples = _without_markers(tokens)
        if self.own_reference:
            references = [[ids] for ids in _without_markers(batch.tokens)]
            groups = None
        else:
            references, groups = batch.references, batch.group
        cider = cider_d(samples, references, self.frequencies, groups, self.length_term)
        levels, bad_ending = self.inspect(samples)
        return Assessment(cider, torch.from_numpy(levels), bad_ending)

    def inspect(self, samples: list[list[int]]) -> tuple[np.ndarray, np.ndarray]:
        """The levels (N, S) of captions given as ids, and whether each ends badly."""
        return self.controls.inspect([self.vocabulary.decode(ids) for ids in samples])


def _without_markers(tokens: Tensor) -> list[list[int]]:
    """The rows without PAD and NEXT. END stays, so that the reward also depends on how a caption ends."""
    return [[token for token in row if token not in (PAD, NEXT)] for row in tokens.tolist()]


def alignment_reward(asked: Tensor, produced: Tensor) -> Tensor:
    """Minus the mean distance between level embeddings (N, S, D), as in equation 9. It has no gradient."""
    _, signals, width = asked.shape
    return -(asked - produced).detach().norm(dim=-1).sum(1) / (max(signals, 1) * width**0.5)


def advantages(reward: Tensor, group: Tensor) -> Tensor:
    """Each reward less the mean of its group, which is its photo or region sequence (equation 6)."""
    # Summing differences keeps equal rewards at exactly zero, which subtracting a rounded mean would not.
    together = group[:, None] == group
    return ((reward[:, None] - reward) * together).sum(1) / together.sum(1)
