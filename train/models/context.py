"""What a captioner is told: the requests, the context made from them, and the tokens that it reads.

Whatever decides a shape or a loop stays on the host, so that a GPU is never waited for.

Shapes: B photos, N captions, G slots a photo, S control signals, K regions to describe, W pieces of
keywords, T steps, M tokens, D width.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from capsteer.annotate.signals.controls import NO_LEVEL
from capsteer.annotate.text.vocabulary import NEXT, START

OPEN = NO_LEVEL  # the level of a signal that the model may choose

# Every tensor in these has one row per photo, or per caption, so that rows can be picked and reordered.
Rows = tuple[Tensor, ...]


def pick(tensors: Rows, rows: Tensor) -> Rows:
    """The chosen rows of each tensor."""
    return tuple(tensor.index_select(0, rows) for tensor in tensors)


def _pick_if_any(tensor: Tensor | None, rows: Tensor) -> Tensor | None:
    return None if tensor is None else tensor.index_select(0, rows)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """The tensor on a device. The copy is not waited for."""
    return tensor.to(device, non_blocking=True)


def spread(values: Tensor, places: Tensor, *shape: int) -> Tensor:
    """A grid of the given shape, with `values` at their flat `places` and zeros elsewhere."""
    grid = values.new_zeros(torch.Size(shape).numel(), *values.shape[1:])
    return grid.index_copy(0, places, values).unflatten(0, shape)


class Requests(NamedTuple):
    """What is asked of N captions, on the host."""

    photo: Tensor  # (N,), each caption's row among the B photos
    levels: Tensor  # (N, S)
    regions: Tensor  # (N, K), rows of the photo's features in the order to describe them, then zeros
    keywords: Tensor | None = None  # (N, W, 2), each piece's id and its owner, then PAD

    def pick(self, rows: Tensor) -> "Requests":
        photo, levels, regions = pick(self[:3], rows)
        return Requests(photo, levels, regions, _pick_if_any(self.keywords, rows))


class Reading(NamedTuple):
    """The tokens that a model reads, each with how far its caption has come, counting that token."""

    token: Tensor
    words: Tensor  # the words so far
    pointer: Tensor  # the NEXTs so far, which is the place of the current region in its sequence

    @classmethod
    def start(cls, count: int, device: torch.device) -> "Reading":
        """The START token of `count` captions."""
        zeros = torch.zeros(count, dtype=torch.long, device=device)
        return cls(zeros + START, zeros, zeros)

    @classmethod
    def at(
        cls, tokens: Tensor, places: Tensor, device: torch.device, word_counts: Tensor | None = None
    ) -> "Reading":
        """The tokens at the flat `places` (M,) of rows (N, T) that open with START.

        `word_counts` are those of a codec whose ids are pieces of words.
        """
        pointer = (tokens == NEXT).cumsum(1)
        words = (
            torch.arange(tokens.shape[1]) - pointer if word_counts is None else word_counts[tokens].cumsum(1)
        )
        return cls(*(send(grid.flatten()[places], device) for grid in (tokens, words, pointer)))

    def then(self, token: Tensor, word_counts: Tensor | None = None) -> "Reading":
        """The reading of the next step, after each caption has written `token`."""
        moves = token == NEXT
        begun = ~moves if word_counts is None else word_counts[token]
        return Reading(token, self.words + begun, self.pointer + moves)

    def pick(self, rows: Tensor) -> "Reading":
        return Reading(*pick(self, rows))


@dataclass(frozen=True)
class Context:
    """What stays fixed while N captions are written.

    A photo's memory, which is its encoded regions, is never copied for its captions. Instead each caption has
    a slot in a grid (B, G), so that all captions of a photo attend to it in one matrix multiplication.
    """

    memory: Rows  # a row per photo
    slots: int  # G, the slots that each photo has
    slot: Tensor  # (N,), each caption's slot in the flattened grid
    photo: Tensor  # (N,), each caption's row among the B photos
    control: Tensor  # (N, D), the embedding of each caption's levels
    regions: Tensor  # (N, K), as in Requests
    bounds: Tensor | None = None  # (N, 2), the fewest and the most words, for a model that counts down
    keywords: Tensor | None = None  # (N, W, 2), as in Requests, for a model that takes words
    attention_dropout: float = 0.0  # the share of the vision tokens that teacher forcing hides from each step

    def __len__(self) -> int:
        return len(self.slot)

    @property
    def device(self) -> torch.device:
        return self.slot.device

    def pick(self, rows: Tensor) -> Self:
        """The context of the chosen captions.

        A caption that is picked twice has one slot for both copies, which then cannot attend. Use `repeat`
        for that.
        """
        slot, photo, control, regions = pick((self.slot, self.photo, self.control, self.regions), rows)
        bounds, keywords = _pick_if_any(self.bounds, rows), _pick_if_any(self.keywords, rows)
        return replace(
            self, slot=slot, photo=photo, control=control, regions=regions, bounds=bounds, keywords=keywords
        )

    def compact(self) -> Self:
        """The context without the photos and the slots that no caption uses. It waits for its device."""
        photos, photo = self.photo.unique(return_inverse=True)
        slots, slot = assign_slots(photo.cpu())
        return replace(
            self, memory=pick(self.memory, photos), slots=slots, slot=slot.to(self.device), photo=photo
        )

    def repeat(self, times: int) -> Self:
        """The context with each caption repeated in slots of its own, as the beams of a search need."""
        copies = torch.arange(len(self) * times, device=self.device)
        repeated = self.pick(copies // times)
        return replace(repeated, slots=self.slots * times, slot=repeated.slot * times + copies % times)

    def by_photo(self, values: Tensor) -> Tensor:
        """The captions' values (N, ...) in their slots of the grid (B, G, ...)."""
        return spread(values, self.slot, len(self.memory[0]), self.slots)

    def by_caption(self, grid: Tensor) -> Tensor:
        """The captions' values (N, ...) out of the grid (B, G, ...)."""
        return grid.flatten(0, 1).index_select(0, self.slot)


def assign_slots(photo: Tensor) -> tuple[int, Tensor]:
    """The number G of slots that a photo needs, and a distinct slot (N,) for each caption."""
    ordered, order = photo.sort(stable=True)
    rank = torch.empty_like(photo)
    rank[order] = torch.arange(len(photo)) - torch.searchsorted(ordered, ordered)
    slots = int(rank.max()) + 1
    return slots, photo * slots + rank
