"""Objectives, which turn a model and a batch into a loss.

Cross-entropy learns from the references. Reinforcement learning and self-annotated training learn from the
model's own samples. Equations are those of Zhu, Wang and Qu, Self-Annotated Training.

Shapes: N captions, T steps, M tokens, D width, V words.
"""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from capsteer.annotate.text.vocabulary import PAD
from capsteer.train.data.batches import Batch
from capsteer.train.decode.rules import Rules
from capsteer.train.decode.sample import inputs_of, outputs_at, sample, teacher_force, token_log_probabilities
from capsteer.train.models.base import Captioner
from capsteer.train.models.context import Reading, Requests, Rows, send
from capsteer.train.models.layers import FeatureDropout
from capsteer.train.rewards import SampleScorer, SampleScores, advantages, alignment_reward
from capsteer.train.settings import CrossEntropySettings

StepMetrics = dict[str, float | Tensor]  # a tensor may stay on its device until the log is written
TOKENS = "tokens"  # the metric that says how many the loss is a mean of


class Objective(Protocol):
    """A function from a model and a batch to a loss, and to metrics for the log that include TOKENS."""

    def __call__(self, model: Captioner, batch: Batch, epoch: int = 1) -> tuple[Tensor, StepMetrics]: ...


@dataclass(frozen=True)
class CrossEntropy:
    """The cross-entropy of the reference captions (equation 4), averaged over tokens.

    With label smoothing it is the KL divergence from a target that spreads that share over the wrong words.
    """

    settings: CrossEntropySettings
    opens_levels: bool = True  # whether the model may withhold levels, or the batches have chosen which

    def __call__(self, model: Captioner, batch: Batch, epoch: int = 1) -> tuple[Tensor, StepMetrics]:
        memory = model.encode(batch.features, batch.mask)
        requests = model.reference_requests(batch.requests) if self.opens_levels else batch.requests
        context = model.condition(memory, requests)
        context = model.for_references(context, batch.tokens)
        context = replace(context, attention_dropout=self.settings.attention_dropout)
        outputs = teacher_force(model, context, batch.tokens, scheduled_sampling_share(self.settings, epoch))
        real = batch.tokens != PAD
        log_p = model.log_probabilities(outputs_at(outputs, real))
        right = token_log_probabilities(log_p, batch.tokens[real])
        metrics: StepMetrics = {TOKENS: len(right)}
        smoothing = self.settings.label_smoothing
        if not smoothing:
            return -right.mean(), metrics
        on_right = 1 - smoothing
        on_each_wrong = smoothing / (log_p.shape[1] - 1)
        entropy = -on_right * math.log(on_right) - smoothing * math.log(on_each_wrong)
        return -(on_right * right + on_each_wrong * (log_p.sum(1) - right)).mean() - entropy, metrics


def scheduled_sampling_share(settings: CrossEntropySettings, epoch: int) -> float:
    """The share of words read that are the model's own in an epoch. It rises in stairs to a ceiling."""
    rises = (epoch - 1) // settings.scheduled_sampling_every
    return min(rises * settings.scheduled_sampling_rise, settings.scheduled_sampling)


@dataclass(frozen=True)
class Samples:
    """A batch's sampled captions, each drawn at the levels and for the regions of a reference."""

    memory: Rows
    rules: Rules
    tokens: Tensor  # (N, T), on the host
    outputs: Tensor  # (N, T, D)
    scores: SampleScores
    missed: Tensor  # (N,), true where a sample has other levels than were asked for


@dataclass(frozen=True)
class PolicyGradient:
    """The base of the objectives that draw samples, and weigh their log-probabilities by an advantage."""

    scorer: SampleScorer
    max_words: int
    temperature: float = 1.0  # of sampling and of the loss alike, or the gradient would favour common words
    dropout: bool = True
    samples: int = 1  # for each reference

    def draw(self, model: Captioner, batch: Batch) -> Samples:
        """Sample a caption for each request of the batch, and score it."""
        if not self.dropout:
            for layer in model.modules():
                layer.training = isinstance(layer, FeatureDropout)
        memory = model.encode(batch.features, batch.mask)
        context = model.condition(memory, batch.requests)
        rules = Rules.of(model, context, self.max_words)
        uniforms = batch.random_numbers(rules.steps)
        with nullcontext() if model.samples_with_gradients else torch.no_grad():
            tokens, outputs = sample(model, context, rules, self.temperature, uniforms=uniforms)
        if not model.samples_with_gradients:
            torch.clear_autocast_cache()  # the weights that it holds have no gradient
        tokens = tokens.cpu()  # the one wait for a GPU: rewards and tags are computed on the host
        scores = self.scorer(tokens, batch)
        missed = (scores.levels != batch.requests.levels).any(1)
        return Samples(memory, rules, tokens, outputs, scores, missed)

    def loss(self, model: Captioner, samples: Samples, advantage: Tensor, rows: Tensor) -> Tensor:
        """The chosen rows' negative log-probabilities times their advantage, over the batch's token count."""
        tokens = samples.tokens
        device = samples.outputs.device
        counted = (tokens != PAD) & rows[:, None]
        places = counted.flatten().nonzero().squeeze(1)
        captions = send(places // tokens.shape[1], device)
        logits = model.logits(outputs_at(samples.outputs, counted)).float() / self.temperature
        # Scored as it was sampled, or training collapses: it avoids bad samples by favouring UNKNOWN.
        reading = Reading.at(inputs_of(tokens), places, device, model.word_counts)
        samples.rules.pick(captions).restrict_sampling(logits, reading)
        written = token_log_probabilities(logits.log_softmax(-1), tokens[counted])
        return -(send(advantage, device)[captions] * written).sum() / int((tokens != PAD).sum())

    def metrics(self, samples: Samples, advantage: Tensor, relabelled: float) -> StepMetrics:
        """The step's metrics for the log, in percent apart from the token count.

        `relabelled` is the percentage of all samples that are trained on under other levels than were asked
        for.
        """
        metrics: StepMetrics = {
            TOKENS: int((samples.tokens != PAD).sum()),
            **samples.scores.logged,
            "control_precision": 100 - _percent(samples.missed),
            "relabelled": relabelled,
            "positive_advantage": 100 * (advantage > 0).float().mean(),
            "bad_endings": 100 * float(samples.scores.bad_endings.mean()),
        }
        controls = self.scorer.controls
        if controls.signals and not controls.labelled:  # only columns steer it, which nothing can check
            del metrics["control_precision"]
        return metrics


@dataclass(frozen=True)
class Reinforce(PolicyGradient):
    """REINFORCE on the rewards (equation 6). With an alignment weight, they are those of equation 10."""

    alignment_weight: float = 0.0

    def __call__(self, model: Captioner, batch: Batch, epoch: int = 1) -> tuple[Tensor, StepMetrics]:
        batch = batch.repeat(self.samples)
        device = batch.features.device
        samples = self.draw(model, batch)
        reward = send(samples.scores.reward, device)
        extra: StepMetrics = {}
        if self.alignment_weight:
            asked, produced = (  # an open level is open in both, and so has no distance
                model.embed_levels.each(send(levels.clamp(min=0), device))
                for levels in (batch.requests.levels, samples.scores.levels)
            )
            alignment = alignment_reward(asked, produced)
            reward = reward + self.alignment_weight * alignment
            extra["alignment_reward"] = 100 * alignment.mean()
        advantage = advantages(reward, send(torch.from_numpy(batch.group), device))
        every = torch.ones_like(samples.missed)
        if not model.samples_with_gradients:
            samples = _teacher_forced(model, samples, batch.requests, every)
        loss = self.loss(model, samples, advantage, every)
        return loss, self.metrics(samples, advantage, 0.0) | extra


@dataclass(frozen=True)
class SelfAnnotated(PolicyGradient):
    """Self-annotated training (algorithm 1): better samples are reinforced under their own levels."""

    def __call__(self, model: Captioner, batch: Batch, epoch: int = 1) -> tuple[Tensor, StepMetrics]:
        batch = batch.repeat(self.samples)
        samples = self.draw(model, batch)
        advantage = advantages(samples.scores.reward, torch.from_numpy(batch.group))
        better = advantage > 0  # equation 8

        # Equation 7. Samples without an advantage have no gradient, so they need no second pass.
        relabelled = samples.missed & better
        again = relabelled
        if not model.samples_with_gradients:
            again = better.clone()
            again[advantage.argmax()] = True  # even a batch without an advantage must reach every weight
        if again.any():
            requests = batch.requests._replace(levels=samples.scores.levels)
            samples = _teacher_forced(model, samples, requests, again)
        loss = self.loss(model, samples, advantage, better)
        return loss, self.metrics(samples, advantage, _percent(relabelled))


def _teacher_forced(model: Captioner, samples: Samples, requests: Requests, chosen: Tensor) -> Samples:
    """The samples, with the chosen ones' outputs from teacher forcing under these requests."""
    rows = chosen.nonzero().squeeze(1)
    context = model.condition(samples.memory, requests.pick(rows))
    tokens = samples.tokens[rows]
    steps = int((tokens != PAD).sum(1).max())
    outputs = functional.pad(
        teacher_force(model, context, tokens[:, :steps]), (0, 0, 0, tokens.shape[1] - steps)
    )
    return replace(samples, outputs=samples.outputs.index_copy(0, send(rows, outputs.device), outputs))


def _percent(flags: Tensor) -> float:
    return 100 * float(flags.float().mean())
