"""The interface that decoding and the objectives rely on.

B photos, N captions, R regions, F values a region, T steps, M tokens, D width, V words.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn

from capsteer.annotate.text.vocabulary import PAD
from capsteer.train.models.context import Context, Reading, Requests, Rows, assign_seats, send, spread
from capsteer.train.models.layers import ControlEmbedding

# From the previous outputs (N, D) and the tokens (N,) that would be read next, the tokens to read instead.
ScheduledSampler = Callable[[Tensor, Tensor], Tensor]


class Captioner(nn.Module, ABC):
    points = False  # whether it writes NEXT to move on through the regions asked for

    def __init__(self, width: int, words: int, levels: Sequence[int]) -> None:
        super().__init__()
        self.embed_levels = ControlEmbedding(levels, width)
        self.output = nn.Linear(width, words)
        # Every loop over time steps runs inside `with model.time_loop(model)`. Speed-ups may replace it.
        self.time_loop: Callable[[nn.Module], AbstractContextManager[object]] = nullcontext

    @abstractmethod
    def encode(self, features: Tensor, mask: Tensor) -> Rows:
        """The memory of B photos, from features (B, R, F) and a mask (B, R) that is true on real regions."""

    @abstractmethod
    def initial_state(self, context: Context) -> Rows:
        """The state before the start token."""

    @abstractmethod
    def read(self, context: Context, reading: Reading) -> Tensor:
        """The part of a step that needs no state, so that it can be done for all M known tokens at once."""

    @abstractmethod
    def advance(self, context: Context, state: Rows, inputs: Tensor) -> tuple[Tensor, Rows]:
        """The rest of a step: the output (N, D) and the new state."""

    def condition(self, memory: Rows, requests: Requests) -> Context:
        seats, seat = assign_seats(requests.photo)
        seat, photo, levels, regions = (send(tensor, memory[0].device) for tensor in (seat, *requests))
        return Context(memory, seats, seat, photo, self.embed_levels(levels), regions)

    def step(self, context: Context, state: Rows, reading: Reading) -> tuple[Tensor, Rows]:
        return self.advance(context, state, self.read(context, reading))

    def forward(self, context: Context, tokens: Tensor, redraw: ScheduledSampler | None = None) -> Tensor:
        """Teacher forcing: the outputs (N, T, D) after each of the host's tokens (N, T); zeros after PAD."""
        # With the longest caption first, each step needs only the leading rows.
        order = (tokens != PAD).sum(1).argsort(descending=True, stable=True)
        steps, ranks = (tokens[order] != PAD).T.nonzero().T
        live, places, device = (
            steps.bincount().tolist(),
            order[ranks] * tokens.shape[1] + steps,
            context.device,
        )
        reading = Reading.at(tokens, places, device)
        parts = [Reading(*part) for part in zip(*(column.split(live) for column in reading), strict=True)]
        hoisted = () if redraw else self.read(context.pick(send(order[ranks], device)), reading).split(live)

        context = context.pick(send(order, device))
        state = self.initial_state(context)
        outputs: list[Tensor] = []
        with self.time_loop(self):
            for step, (count, part) in enumerate(zip(live, parts, strict=True)):
                if count < len(context):
                    context = context.pick(torch.arange(count, device=device))
                    state = tuple(tensor[:count] for tensor in state)
                if redraw and step:
                    part = part._replace(token=redraw(outputs[-1][:count], part.token))
                output, state = self.advance(
                    context, state, hoisted[step] if hoisted else self.read(context, part)
                )
                outputs.append(output)
        return spread(torch.cat(outputs), send(places, device), *tokens.shape)

    def logits(self, outputs: Tensor) -> Tensor:
        """(..., V) from outputs (..., D). It is deterministic, so it can be repeated for chosen rows."""
        return self.output(outputs)

    def log_probabilities(self, outputs: Tensor) -> Tensor:
        return self.logits(outputs).float().log_softmax(-1)
