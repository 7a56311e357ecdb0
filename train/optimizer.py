"""The optimiser: one update of a model, by one process or by several, and the learning rate's schedule."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from capsteer.common.devices import autocast
from capsteer.common.resources import adapt_spinning
from capsteer.train.data.batches import Batch
from capsteer.train.distributed import World
from capsteer.train.models.base import Captioner
from capsteer.train.objectives import TOKENS, Objective, StepMetrics
from capsteer.train.settings import LoopSettings


class _Loss(nn.Module):
    """An objective as a module, because DistributedDataParallel must see it as one forward pass."""

    def __init__(self, model: Captioner, objective: Objective) -> None:
        super().__init__()
        self.model = model
        self.objective = objective

    def forward(self, batch: Batch, epoch: int) -> tuple[Tensor, StepMetrics]:
        return self.objective(self.model, batch, epoch)


class Updater:
    """A function that takes one step of Adam on a batch, with gradients averaged over ranks and clipped."""

    def __init__(self, model: Captioner, objective: Objective, settings: LoopSettings) -> None:
        self.model = model
        self.settings = settings
        self.world = World.current()
        betas = 0.9, settings.adam_beta2
        by_gain: dict[float, list[Tensor]] = {}
        for name, weight in model.named_parameters():
            by_gain.setdefault(settings.adapter_gain if "lora_" in name else 1.0, []).append(weight)
        self._gains = list(by_gain)
        groups = [{"params": weights} for weights in by_gain.values()]
        self.optimiser = torch.optim.Adam(
            groups, settings.learning_rate, betas, settings.adam_epsilon, fused=True
        )
        self._loss = self.world.averaging(_Loss(model, objective))

    def __call__(self, batch: Batch, rate: float, epoch: int = 1, counts: bool = True) -> dict[str, Any]:
        """Update the model, and return this rank's part of the step's metrics.

        A rank without photos of its own passes any batch, which then `counts` for nothing. The loss is
        returned as a tensor, so that a GPU is not waited for.
        """
        adapt_spinning(torch.get_num_threads())
        self.model.train()
        with autocast(batch.features.device, self.settings.precision):
            loss, metrics = self._loss(batch, epoch)
        # Losses are means over tokens, and the ranks have different numbers of them.
        tokens = metrics.pop(TOKENS)
        if not counts:
            tokens = 0
        share = tokens / sum(self.world.gather(tokens))
        self.optimiser.zero_grad()
        (loss * (share * self.world.size)).backward()
        if self.settings.clip:
            nn.utils.clip_grad_value_(self.model.parameters(), self.settings.clip)
        for group, gain in zip(self.optimiser.param_groups, self._gains, strict=True):
            group["lr"] = gain * rate
        self.optimiser.step()
        return {name: value * share for name, value in {"loss": loss.detach(), **metrics}.items()}


def learning_rate(settings: LoopSettings, scores: Sequence[float], step: int) -> float:
    """The rate at a step of the run, given each earlier epoch's validation score, higher for better."""
    rate = settings.learning_rate * settings.decay ** (len(scores) // settings.decay_every)
    if warmup := settings.warmup_steps:
        rate *= min(step / warmup, math.sqrt(warmup / step))  # Noam's schedule, given by its peak
    if step > settings.steps > 0:  # a large corpus goes on beyond the budget
        rate *= math.sqrt(settings.steps / step)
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
