"""Mention flags (Wang et al. 2021): telling a captioner which of its keywords it still owes.

A small model that only reads its keywords forgets some, and repeats others. So each attention head has a
learned bias on a keyword's pieces, by whether they are owed now, belong to a later region, or are done.

Shapes: M tokens, W pieces of keywords, H heads. Keywords are (M, W, 2): each piece's id and its owner.
"""

import math

import torch
from torch import Tensor, nn

from capsteer.annotate.text.vocabulary import PAD
from capsteer.train.data.keywords import INCLUDED

FIRST_FOCUS = (1.0, -0.5, -0.5)  # the first bias of every head for each flag
FOCUS_GAIN = 15.0  # Adam moves the biases at so many times the usual rate
OWED_GAIN = 3.0
MOST_OWED = 3  # more pieces than this look alike


class MentionFlags(nn.Module):
    """The biases, and a control of the given width that says how many pieces are owed."""

    first_focus: Tensor

    def __init__(self, depth: int, heads: int, width: int) -> None:
        super().__init__()
        self.focus = nn.Parameter(torch.zeros(depth, heads, len(FIRST_FOCUS)))
        self.owed = nn.Parameter(torch.zeros(MOST_OWED + 1, width))
        self.register_buffer("first_focus", torch.tensor(FIRST_FOCUS), persistent=False)

    def control(self, flags: Tensor) -> Tensor:
        """What is added wherever the levels are, given the flags (M, 3, W)."""
        return OWED_GAIN * self.owed[flags[:, 0].sum(1).long().clamp(max=MOST_OWED)]

    def bias(self, layer: int, flags: Tensor) -> Tensor:
        """What is added to a layer's attention scores (M, H, W) on the keywords."""
        return (self.first_focus + FOCUS_GAIN * self.focus[layer]) @ flags


def turns(keywords: Tensor, pointer: Tensor) -> tuple[Tensor, Tensor]:
    """Which pieces (M, W) are due after so many NEXTs (M,), and which belong to a later region."""
    owners, current = keywords[..., 1], pointer[:, None] + 1
    return (owners == current) | ((owners == INCLUDED) & (keywords[..., 0] != PAD)), owners > current


def flags_of(keywords: Tensor, due: Tensor, later: Tensor, written: Tensor) -> Tensor:
    """The flags (M, 3, W): whether each piece is owed, is for later, or is done."""
    owed = due & ~written
    is_word = (keywords[..., 1] >= INCLUDED) & (keywords[..., 0] != PAD)
    return torch.stack([owed, later, is_word & ~owed & ~later], 1).float()


def padding_bias(keywords: Tensor) -> Tensor:
    """What keeps attention (M, W) off the padding."""
    return torch.where(keywords[..., 0] == PAD, -math.inf, 0.0)
