"""The interface that decoding and the objectives rely on.

B photos, N captions, R regions, F values a region, S control signals, T steps, D width, V words.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional

from capsteer.annotate.vocabulary import PAD

# Every tensor in these has one row per photo, or per caption, so that rows can be picked and reordered.
Rows = tuple[Tensor, ...]


def pick(tensors: Rows, rows: Tensor) -> Rows:
    return tuple(tensor.index_select(0, rows) for tensor in tensors)


class Captioner(nn.Module, ABC):
    @abstractmethod
    def encode(self, features: Tensor, mask: Tensor) -> Rows:
        """The memory of B photos, from features (B, R, F) and a mask (B, R) that is true on real regions."""

    @abstractmethod
    def condition(self, memory: Rows, levels: Tensor) -> Rows:
        """What stays fixed while N captions are written, from their photos' memory and levels (N, S)."""

    @abstractmethod
    def initial_state(self, context: Rows) -> Rows:
        """The state before the start token."""

    @abstractmethod
    def step(self, context: Rows, state: Rows, tokens: Tensor) -> tuple[Tensor, Rows]:
        """Read one token (N,) of each caption; return the output (N, D) and the new state."""

    @abstractmethod
    def logits(self, outputs: Tensor) -> Tensor:
        """(..., V) from outputs (..., D). It is deterministic, so it can be repeated for chosen rows."""

    def forward(self, context: Rows, tokens: Tensor) -> Tensor:
        """Teacher forcing: the outputs (N, T, D) after each of the tokens (N, T), and zeros after PAD."""
        # With the longest caption first, each step needs only the leading rows.
        order = (tokens != PAD).sum(1).argsort(descending=True, stable=True)
        context = pick(context, order)
        state = self.initial_state(context)
        outputs = []
        for column, live in zip(tokens[order].unbind(1), (tokens != PAD).sum(0).tolist(), strict=True):
            if live < len(context[0]):
                context, state = (tuple(tensor[:live] for tensor in rows) for rows in (context, state))
            output, state = self.step(context, state, column[:live])
            outputs.append(functional.pad(output, (0, 0, 0, len(tokens) - live)))
        return torch.stack(outputs, 1).index_select(0, order.argsort())

    def log_probabilities(self, outputs: Tensor, temperature: float = 1.0) -> Tensor:
        logits = self.logits(outputs).float()
        return (logits if temperature == 1 else logits / temperature).log_softmax(-1)


class ControlEmbedding(nn.Module):
    """Equations 1 and 2: one table holds the levels of all signals, and a caption's rows are summed."""

    offsets: Tensor

    def __init__(self, level_counts: Sequence[int], width: int) -> None:
        super().__init__()
        self.table = nn.Embedding(sum(level_counts), width)
        offsets = torch.tensor([0, *accumulate(level_counts)][:-1], dtype=torch.long)
        self.register_buffer("offsets", offsets, persistent=False)

    def forward(self, levels: Tensor) -> Tensor:
        return self.table(levels + self.offsets).sum(1)
