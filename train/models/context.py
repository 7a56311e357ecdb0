"""What a captioner is told: the requests, the context made from them, and the tokens that it reads.

B photos, N captions, G seats a photo, S control signals, K regions to describe, T steps, M tokens, D width.
Whatever decides a shape or a loop stays on the host, so that a GPU is never waited for.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from capsteer.annotate.text.vocabulary import NEXT, START

# Every tensor in these has one row per photo, or per caption, so that rows can be picked and reordered.
Rows = tuple[Tensor, ...]


def pick(tensors: Rows, rows: Tensor) -> Rows:
    return tuple(tensor.index_select(0, rows) for tensor in tensors)


def send(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.to(device, non_blocking=True)


def spread(values: Tensor, places: Tensor, *shape: int) -> Tensor:
    """`values` at their flat `places` in a grid of zeros."""
    grid = values.new_zeros(torch.Size(shape).numel(), *values.shape[1:])
    return grid.index_copy(0, places, values).unflatten(0, shape)


class Requests(NamedTuple):
    """What is asked of N captions, on the host."""

    photo: Tensor  # (N,)
    levels: Tensor  # (N, S)
    regions: Tensor  # (N, K), rows of the photo's features in the order to describe them, then zeros

    def pick(self, rows: Tensor) -> "Requests":
        return Requests(*pick(self, rows))


class Reading(NamedTuple):
    """Tokens to read, each with the words and the NEXTs of its caption up to and including it."""

    token: Tensor
    words: Tensor
    pointer: Tensor

    @classmethod
    def start(cls, count: int, device: torch.device) -> "Reading":
        zeros = torch.zeros(count, dtype=torch.long, device=device)
        return cls(zeros + START, zeros, zeros)

    @classmethod
    def at(cls, tokens: Tensor, places: Tensor, device: torch.device) -> "Reading":
        """From rows (N, T) that open with START, at flat `places` (M,)."""
        pointer = (tokens == NEXT).cumsum(1)
        words = torch.arange(tokens.shape[1]) - pointer
        return cls(*(send(grid.flatten()[places], device) for grid in (tokens, words, pointer)))

    def then(self, token: Tensor) -> "Reading":
        moves = token == NEXT
        return Reading(token, self.words + ~moves, self.pointer + moves)

    def pick(self, rows: Tensor) -> "Reading":
        return Reading(*pick(self, rows))


@dataclass(frozen=True)
class Context:
    """What stays fixed while N captions are written.

    A photo's memory is never copied for its captions. Instead each caption has a seat in a grid (B, G),
    where all captions of a photo attend to it in one product.
    """

    memory: Rows  # a row per photo
    seats: int  # G
    seat: Tensor  # (N,)
    photo: Tensor  # (N,)
    control: Tensor  # (N, D)
    regions: Tensor  # (N, K)

    def __len__(self) -> int:
        return len(self.seat)

    @property
    def device(self) -> torch.device:
        return self.seat.device

    def pick(self, rows: Tensor) -> Self:
        """Captions that are picked twice share a seat, and so cannot attend. Use `repeat` for that."""
        seat, photo, control, regions = pick((self.seat, self.photo, self.control, self.regions), rows)
        return replace(self, seat=seat, photo=photo, control=control, regions=regions)

    def repeat(self, times: int) -> Self:
        copies = torch.arange(len(self) * times, device=self.device)
        repeated = self.pick(copies // times)
        return replace(repeated, seats=self.seats * times, seat=repeated.seat * times + copies % times)

    def by_photo(self, values: Tensor) -> Tensor:
        """(B, G, ...) from (N, ...)."""
        return spread(values, self.seat, len(self.memory[0]), self.seats)

    def by_caption(self, grid: Tensor) -> Tensor:
        """(N, ...) from (B, G, ...)."""
        return grid.flatten(0, 1).index_select(0, self.seat)


def assign_seats(photo: Tensor) -> tuple[int, Tensor]:
    """G, and a distinct seat (N,) for each caption."""
    ordered, order = photo.sort(stable=True)
    rank = torch.empty_like(photo)
    rank[order] = torch.arange(len(photo)) - torch.searchsorted(ordered, ordered)
    seats = int(rank.max()) + 1
    return seats, photo * seats + rank
