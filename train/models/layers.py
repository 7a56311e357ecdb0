"""Layers that several architectures share. Equations are those of Zhu, Wang and Qu, Self-Annotated Training.

Shapes: B photos, N captions, R regions, S control signals, D width, H heads.
"""

import math
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional

from capsteer.train.models.context import Context, Reading
from capsteer.train.settings import ModelSettings

# The published rates are 0.5, 0.3 and 0.1. They scale together, so that `dropout = 0` turns all of them off.
GATE_DROPOUT_SHARE = 0.6
ATTENTION_DROPOUT_SHARE = 0.2


class ControlEmbedding(nn.Module):
    """The embedding of a caption's levels (equations 1 and 2).

    One table holds the levels of all signals, and a caption's rows are summed.
    """

    offsets: Tensor

    def __init__(self, level_counts: Sequence[int], width: int) -> None:
        super().__init__()
        self.table = nn.Embedding(sum(level_counts), width)
        offsets = torch.tensor([0, *accumulate(level_counts)][:-1], dtype=torch.long)
        self.register_buffer("offsets", offsets, persistent=False)

    def each(self, levels: Tensor) -> Tensor:
        """The embeddings (N, S, D) of levels (N, S), before they are summed."""
        return self.table(levels + self.offsets)

    def forward(self, levels: Tensor) -> Tensor:
        return self.each(levels).sum(1)


class FeatureDropout(nn.Dropout):
    """Dropout on region features.

    It is noise in the photo rather than in the network, so it stays on when samples are drawn without
    dropout.
    """


class RegionEmbedding(nn.Sequential):
    """The projection of each region's features to the model's width."""

    def __init__(self, settings: ModelSettings, feature_size: int) -> None:
        norm = nn.LayerNorm(feature_size, elementwise_affine=False)
        super().__init__(
            norm if settings.normalize_features else nn.Identity(),
            FeatureDropout(settings.feature_dropout),
            nn.Linear(feature_size, settings.width),
            nn.ReLU(),
            nn.Dropout(settings.dropout),
        )


class WordEmbedding(nn.Module):
    """The input of an attention LSTM: a word's embedding plus that of its caption's levels (equation 3)."""

    def __init__(self, settings: ModelSettings, words: int) -> None:
        super().__init__()
        self.words = nn.Sequential(
            nn.Embedding(words, settings.width), nn.ReLU(), nn.Dropout(settings.dropout)
        )
        self.positions = nn.Embedding(settings.max_words + 1, settings.width) if settings.positions else None

    def forward(self, context: Context, reading: Reading) -> Tensor:
        word = self.words(reading.token) + context.control
        return word + self.positions(reading.words) if self.positions else word


class Norm(nn.Module):
    """Layer normalisation by the unbiased standard deviation, as published, on PyTorch's fused kernel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.correction = math.sqrt((width - 1) / width)

    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x.float(), x.shape[-1:], self.weight * self.correction, self.bias, 1e-12)


def lstm_cell(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """The new hidden and cell states of an LSTM, from gates (N, 4D) in the order of nn.LSTMCell.

    That class cannot have a part of its input computed outside the loop, and ignores autocast on the CPU.
    """
    write, keep, content, read = gates.float().chunk(4, -1)
    cell = keep.sigmoid() * cell + write.sigmoid() * content.tanh()
    return read.sigmoid() * cell.tanh(), cell


def initialise_lstm(width: int, *layers: nn.Module) -> None:
    """Initialise the layers that make an LSTM's gates as nn.LSTMCell would."""
    for layer in layers:
        for parameter in layer.parameters():
            nn.init.uniform_(parameter, -(width**-0.5), width**-0.5)


def masked_mean(regions: Tensor, mask: Tensor) -> Tensor:
    """The mean (B, D) of each photo's real regions."""
    return (regions * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


def padding_of(mask: Tensor) -> Tensor:
    """What to add to attention scores (B, H, queries, R), from a mask (B, R) of real regions."""
    return torch.where(mask, 0.0, -math.inf)[:, None, None]


def split_heads(x: Tensor, parts: int, heads: int) -> Tensor:
    """A projection (B, R, parts * D) as (parts, B, H, R, D/H), where the parts may be keys and values."""
    return x.unflatten(-1, (parts, heads, -1)).permute(2, 0, 3, 1, 4)


class Attention(nn.Dropout):
    """Multi-head attention without projections, with dropout on its weights."""

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, padding: Tensor | None) -> Tensor:
        """The attended values (B, queries, D), from queries, keys and values (B, H, rows, D/H)."""
        # On a Zen 4 in bfloat16, scaled_dot_product_attention takes 1.6 to 11 times as long at these sizes.
        scores = (queries @ keys.mT).float() * keys.shape[-1] ** -0.5
        weights = self((scores if padding is None else scores + padding).softmax(-1))
        return (weights @ values).transpose(1, 2).flatten(2)

    def attend_to_photo(
        self, context: Context, queries: Tensor, keys: Tensor, values: Tensor, padding: Tensor
    ) -> Tensor:
        """The attended values for queries (N, ..., D), each from its caption's photo (B, H, R, D/H)."""
        grid = context.by_photo(queries)
        [heads] = split_heads(grid.flatten(1, -2), 1, keys.shape[1])
        return context.by_caption(self.attend(heads, keys, values, padding).reshape(grid.shape))
