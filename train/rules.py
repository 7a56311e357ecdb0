"""What a caption may write next. Sampling and beam search obey the same rules.

N captions, V words.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from capsteer.annotate.vocabulary import END, NEXT, PAD, START, UNKNOWN
from capsteer.train.models.context import Reading

NEVER_WRITTEN = (PAD, START, UNKNOWN)


@dataclass(frozen=True)
class Rules:
    steps: int  # every caption has ended after so many
    fewest: Tensor  # (N,) words
    most: Tensor  # (N,) words
    # (V,), true on words that cannot end a caption. Without it, a caption at its limit is cut at no cost.
    unfinished: Tensor | None = None

    @classmethod
    def open(cls, count: int, max_words: int, device: torch.device) -> Self:
        """Any caption of 1 to `max_words` words."""
        ones = torch.ones(count, dtype=torch.long, device=device)
        return cls(max_words + 1, ones, ones * max_words)

    def pick(self, rows: Tensor) -> Self:
        return replace(self, fewest=self.fewest[rows], most=self.most[rows])

    def block(self, scores: Tensor, reading: Reading) -> None:
        """Change scores (N, V) so that only writable tokens follow."""
        for token in (*NEVER_WRITTEN, NEXT):
            scores[:, token] = -math.inf

    def bound(self, scores: Tensor, reading: Reading) -> None:
        """Change log-probabilities (N, V) so that captions end within their limits."""
        early, full = reading.words < self.fewest, reading.words >= self.most
        if self.unfinished is None:
            end = scores[:, END].masked_fill(full, 0)
        else:
            end = scores[:, END].masked_fill(self.unfinished[reading.token], -math.inf)
            scores.masked_fill_((reading.words == self.most - 1)[:, None] & self.unfinished, -math.inf)
        scores[full] = -math.inf
        scores[:, END] = end.masked_fill(early, -math.inf)
