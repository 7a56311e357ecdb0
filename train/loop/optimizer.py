"""The optimiser step: one update of a model, by one process or by several."""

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
    """An objective as a module, because DistributedDataParallel must see it as one forward pass."""

    def __init__(self, model: Captioner, objective: Objective) -> None:
        super().__init__()
        self.model = model
        self.objective = objective

    def forward(self, batch: Batch, epoch: int) -> tuple[Tensor, StepFigures]:
        return self.objective(self.model, batch, epoch)


class Updater:
    """A function that takes one step of Adam on a batch, with gradients averaged over ranks and clipped."""

    def __init__(
        self, model: Captioner, objective: Objective, settings: LoopSettings, team: World = SINGLE_PROCESS
    ) -> None:
        self.model = model
        self.settings = settings
        self.world = team
        betas = 0.9, settings.adam_beta2
        self.optimiser = torch.optim.Adam(
            model.parameters(), settings.learning_rate, betas, settings.adam_epsilon, fused=True
        )
        self._loss = self.world.averaging(_Loss(model, objective))

    @property
    def team(self) -> World:
        """The world, under the name of the constructor's parameter."""
        return self.world

    def __call__(self, batch: Batch, rate: float, epoch: int = 1, counts: bool = True) -> dict[str, Any]:
        """Update the model, and return this rank's part of the step's figures.

        A rank without photos of its own passes any batch, which then `counts` for nothing. The loss is
        returned as a tensor, so that a GPU is not waited for.
        """
        adapt_spinning(torch.get_num_threads())
        self.model.train()
        with autocast(batch.features.device, self.settings.precision):
            loss, figures = self._loss(batch, epoch)
        # Losses are means over tokens, and the ranks have different numbers of them.
        tokens = figures.pop(TOKENS)
        if not counts:
            tokens = 0
        share = tokens / sum(self.world.gather(tokens))
        self.optimiser.zero_grad()
        (loss * (share * self.world.size)).backward()
        if self.settings.clip:
            nn.utils.clip_grad_value_(self.model.parameters(), self.settings.clip)
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.step()
        return {name: value * share for name, value in {"loss": loss.detach(), **figures}.items()}
