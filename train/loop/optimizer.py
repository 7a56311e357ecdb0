"""One update of a model, by one process or by a team."""

from typing import Any

import torch
from torch import Tensor, nn

from capsteer.common.devices import autocast
from capsteer.common.threads import adapt_spinning
from capsteer.train.data.batches import Batch
from capsteer.train.loop.distributed import SINGLE_PROCESS, World
from capsteer.train.models.base import Captioner
from capsteer.train.objectives.base import TOKENS, Objective, StepFigures
from capsteer.train.settings import LoopSettings


class _Loss(nn.Module):
    """DistributedDataParallel must see the whole objective as one forward pass."""

    def __init__(self, model: Captioner, objective: Objective) -> None:
        super().__init__()
        self.model, self.objective = model, objective

    def forward(self, batch: Batch, epoch: int) -> tuple[Tensor, StepFigures]:
        return self.objective(self.model, batch, epoch)


class Updater:
    def __init__(
        self, model: Captioner, objective: Objective, settings: LoopSettings, team: World = SINGLE_PROCESS
    ) -> None:
        self.model, self.settings, self.team = model, settings, team
        betas = 0.9, settings.adam_beta2
        self.optimiser = torch.optim.Adam(
            model.parameters(), settings.learning_rate, betas, settings.adam_epsilon, fused=True
        )
        self._loss = team.averaging(_Loss(model, objective))

    def __call__(self, batch: Batch, rate: float, epoch: int = 1, counts: bool = True) -> dict[str, Any]:
        """Update the model, and return this member's part of the step's figures.

        A member without photos of its own passes any batch, which then `counts` for nothing.
        The loss is returned as a tensor, so that a GPU is not waited for.
        """
        adapt_spinning(torch.get_num_threads())
        self.model.train()
        with autocast(batch.features.device, self.settings.precision):
            loss, figures = self._loss(batch, epoch)
        # Losses are means over tokens, and the members have different numbers of them.
        tokens = figures.pop(TOKENS) * counts
        share = tokens / sum(self.team.gather(tokens))
        self.optimiser.zero_grad()
        (loss * (share * self.team.size)).backward()
        if self.settings.clip:
            nn.utils.clip_grad_value_(self.model.parameters(), self.settings.clip)
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.step()
        return {name: value * share for name, value in {"loss": loss.detach(), **figures}.items()}
