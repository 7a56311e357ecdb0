"""Rewards: what sampled captions earn, and which levels they really have.

A reward is a function of the samples' texts and their batch, and a sample earns the weighted sum of a list of
them. A new reward is one such function, and one line in `rewards_for`.

Equations are those of Zhu, Wang and Qu, Self-Annotated Training. Shapes: N captions, T steps, S control
signals, D width.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from capsteer.annotate.grounding.checker import Check
from capsteer.annotate.signals.controls import Controls, or_asked
from capsteer.annotate.text.fluency import repeats_trigram
from capsteer.annotate.text.ngrams import DocumentFrequencies
from capsteer.annotate.text.vocabulary import END, PAD, UNKNOWN, Vocabulary
from capsteer.evaluate.metrics.overlap import cider_d
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import Batch
from capsteer.train.data.codec import Codec, WordCodec
from capsteer.train.likelihood import token_scores
from capsteer.train.models.base import Captioner
from capsteer.train.models.context import OPEN
from capsteer.train.settings import PolicySettings


class SampledText(NamedTuple):
    """A sampled caption as a reward reads it, whatever ids its model writes."""

    text: str
    words: list[str]
    has_end: bool  # false if it ran out of steps
    ends_badly: bool  # it stops in mid-phrase
    tokens: Sequence[int] = ()  # the model's own ids, padded alike for a whole batch


# It gives a number for each text, and a higher one is better. Text i answers request i of the batch, so it is
# of the photo `batch.image_ids[batch.requests.photo[i]]`.
Reward = Callable[[Sequence[SampledText], Batch], ArrayLike]


class WeightedReward(NamedTuple):
    """One term of what a sample earns."""

    reward: Reward
    weight: float = 1.0
    logged_as: str = ""  # the name under which the log has its mean before weighting, times 100


def rewards_for(
    settings: PolicySettings,
    checkpoint: Checkpoint,
    frequencies: DocumentFrequencies,
    match: "MatchReward | None" = None,
) -> list[WeightedReward]:
    """The rewards of a training stage. One whose weight is 0 is never computed.

    The checkpoint must still have the weights that the stage starts from.
    """
    cider = CiderReward(
        checkpoint.vocabulary,
        frequencies,
        length_term=settings.reward_length_term,
        own_reference=settings.reward_references == "own",
        codec=checkpoint.model.codec,
    )
    rewards = [
        WeightedReward(cider, logged_as="reward"),
        WeightedReward(fluency_reward, settings.fluency_weight),
    ]
    if match:
        rewards.append(WeightedReward(match, match.weight))
    if settings.anchor_weight:
        start = Checkpoint.untrained(checkpoint.config, checkpoint.device).model.eval()
        start.load_state_dict(checkpoint.model.state_dict())
        rewards.append(WeightedReward(partial(anchor_reward, start), settings.anchor_weight))
    return rewards


@dataclass(frozen=True)
class CiderReward:
    """CIDEr-D against the references, as in the paper.

    It compares ids of the corpus's vocabulary. END is among them, so that it also depends on how a caption
    ends.
    """

    vocabulary: Vocabulary
    frequencies: DocumentFrequencies
    length_term: bool = True  # whether a difference in length is penalised
    own_reference: bool = False  # score a sample against the caption that gave its levels alone
    codec: Codec | None = None  # the model's, if its ids are not the vocabulary's

    def __call__(self, texts: Sequence[SampledText], batch: Batch) -> np.ndarray:
        if not self.own_reference:
            samples = [self._ids(text.words, text.has_end) for text in texts]
            return cider_d(samples, batch.references, self.frequencies, batch.group, self.length_term)
        codec = self.codec or WordCodec(self.vocabulary)
        own = [codec.decode(row).words for row in batch.tokens.tolist()]
        samples = [self._ids(text.words, text.has_end, words) for text, words in zip(texts, own, strict=True)]
        references = [[self._ids(words, True, words)] for words in own]
        return cider_d(samples, references, self.frequencies, length_term=self.length_term)

    def _ids(self, words: Sequence[str], has_end: bool, reference: Sequence[str] = ()) -> list[int]:
        """A caption's ids in the vocabulary.

        A model with a codec of its own can write words that the vocabulary lacks. As UNKNOWN, they would
        match any rare word of a reference. So those of `reference` get new ids, and the others match nothing.
        """
        ids = self.vocabulary.encode(words)
        if not self.codec:
            return ids if has_end else ids[:-1]
        rare = {word: len(self.vocabulary) + reference.index(word) for word in reference}
        return [rare.get(word, PAD) if index == UNKNOWN else index for index, word in zip_longest(ids, words)]


def fluency_reward(texts: Sequence[SampledText], batch: Batch) -> list[int]:
    """Minus one for a bad ending, and minus one for a repeated trigram."""
    return [-(text.ends_badly + repeats_trigram(text.words)) for text in texts]


@dataclass(frozen=True)
class MatchReward:
    """The checker's logit for each text and its photo. Alone, it would reward heaps of nouns."""

    checker: Check
    embeddings: Mapping[str, np.ndarray]  # by image id
    weight: float

    def __call__(self, texts: Sequence[SampledText], batch: Batch) -> np.ndarray:
        image_ids = [batch.image_ids[row] for row in batch.requests.photo.tolist()]
        return self.logits(image_ids, [text.text for text in texts])

    def logits(self, image_ids: Sequence[str], texts: Sequence[str]) -> np.ndarray:
        """The logit of each text for the photo of that id."""
        return self.checker(np.array([self.embeddings[each] for each in image_ids]), texts)


def anchor_reward(start: Captioner, texts: Sequence[SampledText], batch: Batch) -> np.ndarray:
    """Each text's log-probability under the starting model, per token so that saying less gains nothing."""
    tokens = torch.tensor([text.tokens for text in texts])
    log_probabilities, _ = token_scores(start, replace(batch, tokens=tokens))
    return (log_probabilities.sum(1) / (tokens != PAD).sum(1)).numpy()


@dataclass(frozen=True)
class SampleScores:
    """What each sample of a batch has earned, and its levels. All is on the host."""

    reward: Tensor  # (N,), the weighted sum
    levels: Tensor  # (N, S), OPEN where none was asked for
    bad_endings: np.ndarray  # (N,)
    logged: dict[str, float]  # by `logged_as`


@dataclass(frozen=True)
class SampleScorer:
    """A function from a batch's sampled tokens (N, T) to their scores.

    It decodes and tags the samples once, for their levels and for all rewards.
    """

    codec: Codec
    controls: Controls
    rewards: Sequence[WeightedReward]

    def __call__(self, tokens: Tensor, batch: Batch) -> SampleScores:
        rows = tokens.tolist()
        captions = list(map(self.codec.decode, rows))
        levels, bad_endings = self.controls.inspect([caption.words for caption in captions])
        texts = [
            SampledText(caption.text, caption.words, END in row, ends_badly, row)
            for caption, row, ends_badly in zip(captions, rows, bad_endings.tolist(), strict=True)
        ]
        total = np.zeros(len(texts))
        logged = {}
        for reward, weight, logged_as in self.rewards:
            if weight:
                values = np.asarray(reward(texts, batch), dtype=float)
                total += weight * values
                if logged_as:
                    logged[logged_as] = 100 * float(values.mean())
        asked = batch.requests.levels.numpy()
        levels = np.where(asked == OPEN, OPEN, or_asked(levels, asked))
        return SampleScores(torch.from_numpy(total).float(), torch.from_numpy(levels), bad_endings, logged)


def alignment_reward(asked: Tensor, produced: Tensor) -> Tensor:
    """Minus the mean distance between level embeddings (N, S, D), as in equation 9. It has no gradient.

    It reads the model's weights and not the texts, so its objective adds it to the listed rewards.
    """
    _, signals, width = asked.shape
    return -(asked - produced).detach().norm(dim=-1).sum(1) / (max(signals, 1) * width**0.5)


def advantages(reward: Tensor, group: Tensor) -> Tensor:
    """Each reward less the mean of its group, which is its photo or region sequence (equation 6)."""
    # Summing differences keeps equal rewards at exactly zero, which subtracting a rounded mean would not.
    together = group[:, None] == group
    return ((reward[:, None] - reward) * together).sum(1) / together.sum(1)
