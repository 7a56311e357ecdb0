"""What a caption may write next. Sampling and beam search obey the same rules.

N captions, V words.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from capsteer.annotate.text.vocabulary import END, NEXT, PAD, START, UNKNOWN
from capsteer.train.models.context import Context, Reading

NEVER_WRITTEN = (PAD, START, UNKNOWN)
SURPLUS_NEXTS = 5  # they rest on the zero region; without a limit, a caption might never end


@dataclass(frozen=True)
class Rules:
    steps: int  # every caption has ended after so many
    fewest: Tensor  # (N,) words
    most: Tensor  # (N,) words
    regions: Tensor | None = None  # (N,), how many NEXTs a pointer model owes
    # (V,), true on words that cannot end a caption or a chunk. With it the rules are strict: every region
    # gets a word, and a caption at its limit pays for its END instead of being cut.
    unfinished: Tensor | None = None

    @classmethod
    def open(cls, context: Context, max_words: int, points: bool = False) -> Self:
        """Any caption of 1 to `max_words` words. NEXT is no word."""
        ones = torch.ones_like(context.seat)
        if not points:
            return cls(max_words + 1, ones, ones * max_words)
        steps = max_words + context.regions.shape[1] + SURPLUS_NEXTS
        return cls(steps, ones, ones * max_words, (context.regions > 0).sum(1))

    def pick(self, rows: Tensor) -> Self:
        regions = None if self.regions is None else self.regions[rows]
        return replace(self, fewest=self.fewest[rows], most=self.most[rows], regions=regions)

    def block(self, scores: Tensor, reading: Reading) -> None:
        """Change scores (N, V) so that only writable tokens follow, and so that an early end is a NEXT."""
        for token in NEVER_WRITTEN:
            scores[:, token] = -math.inf
        if self.regions is None:
            scores[:, NEXT] = -math.inf
            return
        end, move, owed = scores[:, END].clone(), scores[:, NEXT].clone(), reading.pointer < self.regions
        spent = reading.pointer >= self.regions + SURPLUS_NEXTS
        scores[:, NEXT] = torch.where(owed, move.maximum(end), move).masked_fill(spent, -math.inf)
        scores[:, END] = end.masked_fill(owed, -math.inf)

    def bound(self, scores: Tensor, reading: Reading) -> None:
        """Change blocked log-probabilities (N, V) so that captions end within their limits."""
        owed = torch.zeros_like(self.most) if self.regions is None else self.regions - reading.pointer
        room, closing = self.most - reading.words, scores[:, [END, NEXT]]
        if self.unfinished is None:
            closing[room <= 0] = torch.where(torch.stack([owed <= 0, owed > 0], 1)[room <= 0], 0.0, -math.inf)
        else:
            room = room - (owed - 1).clamp(min=0)  # each later region needs a word
            wordless = (owed > 0) & (room > 0) & ((reading.token == NEXT) | (reading.token == START))
            closing[self.unfinished[reading.token] | wordless] = -math.inf
            scores.masked_fill_((room == 1)[:, None] & self.unfinished, -math.inf)
        closing[reading.words < self.fewest, 0] = -math.inf
        scores[room <= 0] = -math.inf
        scores[:, [END, NEXT]] = closing
