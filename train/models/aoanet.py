"""AoANet (Huang et al. 2019), with control levels added to its word embeddings.

B photos, N captions, R regions, D width, H heads.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from capsteer.train.models.base import Captioner, ControlEmbedding, Rows
from capsteer.train.settings import ModelSettings

# The published rates are 0.5, 0.3 and 0.1. They scale together, so that `dropout = 0` turns all of them off.
GATE_DROPOUT_SHARE = 0.6
ATTENTION_DROPOUT_SHARE = 0.2


class Norm(nn.Module):
    """Layer normalisation by the unbiased standard deviation, as published, on PyTorch's fused kernel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))
        self.correction = math.sqrt((width - 1) / width)

    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x.float(), x.shape[-1:], self.weight * self.correction, self.bias, 1e-12)


class Refiner(nn.Module):
    """Self-attention among a photo's regions, gated by attention on attention."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm = Norm(width)
        self.projection = nn.Linear(width, 3 * width)
        self.gate = nn.Sequential(
            nn.Dropout(dropout * GATE_DROPOUT_SHARE), nn.Linear(2 * width, 2 * width), nn.GLU()
        )
        self.dropout = nn.Dropout(dropout * ATTENTION_DROPOUT_SHARE)

    def forward(self, regions: Tensor, mask: Tensor) -> Tensor:
        normed = self.norm(regions)
        query, key, value = self.projection(normed).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(
            query, key, value, mask[:, None, None], self.dropout.p if self.training else 0.0
        )
        return regions + self.dropout(self.gate(torch.cat([attended.transpose(1, 2).flatten(2), normed], -1)))


class AoANet(Captioner):
    def __init__(self, settings: ModelSettings, feature_size: int, words: int, levels: Sequence[int]) -> None:
        super().__init__()
        width, dropout = settings.width, settings.dropout
        self.heads = settings.heads
        self.normalize_features = settings.normalize_features
        self.embed_regions = nn.Sequential(nn.Linear(feature_size, width), nn.ReLU(), nn.Dropout(dropout))
        self.refiners = nn.ModuleList(
            Refiner(width, self.heads, dropout) for _ in range(settings.refiner_layers)
        )
        self.region_norm = Norm(width)
        self.keys_and_values = nn.Linear(width, 2 * width)

        self.embed_words = nn.Sequential(nn.Embedding(words, width), nn.ReLU(), nn.Dropout(dropout))
        self.embed_levels = ControlEmbedding(levels, width)
        self.embed_positions = nn.Embedding(settings.max_words + 1, width) if settings.positions else None
        # An LSTM cell as one matrix over word, photo and state: nn.LSTMCell ignores autocast on the CPU.
        self.lstm = nn.Linear(3 * width, 4 * width)
        self.query = nn.Sequential(Norm(width), nn.Linear(width, width))
        self.gate = nn.Sequential(nn.Linear(2 * width, 2 * width), nn.GLU())
        self.output = nn.Linear(width, words)
        self.dropout = nn.Dropout(dropout)
        self.attention_dropout = nn.Dropout(dropout * ATTENTION_DROPOUT_SHARE)
        for parameter in self.lstm.parameters():
            nn.init.uniform_(parameter, -(width**-0.5), width**-0.5)

    def encode(self, features: Tensor, mask: Tensor) -> Rows:
        features = features.float()
        if self.normalize_features:
            features = functional.layer_norm(features, features.shape[-1:])
        regions = self.embed_regions(features)
        for refiner in self.refiners:
            regions = refiner(regions, mask)
        regions = self.region_norm(regions)
        mean = (regions * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        # Each is (B, H, R, D/H).
        keys, values = self.keys_and_values(regions).unflatten(-1, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        padding = torch.where(mask, 0.0, -math.inf)[:, None]
        return mean, keys * keys.shape[-1] ** -0.5, values, padding

    def condition(self, memory: Rows, levels: Tensor) -> Rows:
        return *memory, self.embed_levels(levels)

    def initial_state(self, context: Rows) -> Rows:
        zeros = torch.zeros_like(context[0])
        return zeros, zeros, zeros, zeros.new_zeros(len(zeros), dtype=torch.long)

    def step(self, context: Rows, state: Rows, tokens: Tensor) -> tuple[Tensor, Rows]:
        mean, keys, values, padding, control = context
        hidden, cell, attended, position = state
        word = self.embed_words(tokens) + control  # equation 3
        if self.embed_positions:
            word = word + self.embed_positions(position)
        gates = self.lstm(torch.cat([word, mean + self.dropout(attended), hidden], -1)).float()
        write, keep, content, read = gates.chunk(4, -1)
        cell = keep.sigmoid() * cell + write.sigmoid() * content.tanh()
        hidden = read.sigmoid() * cell.tanh()

        # With one query a head, broadcasting beats thousands of tiny matrix products.
        query = self.query(hidden).unflatten(-1, (self.heads, 1, -1))
        weights = self.attention_dropout(((query * keys).sum(-1) + padding).softmax(-1)).to(values.dtype)
        glimpse = (weights[..., None] * values).sum(2).flatten(1)
        attended = self.gate(torch.cat([glimpse, hidden], -1))
        return self.dropout(attended), (hidden, cell, attended, position + 1)

    def logits(self, outputs: Tensor) -> Tensor:
        return self.output(outputs)
