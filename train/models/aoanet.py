"""AoANet (Huang et al. 2019), with control levels added to its word embeddings."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from capsteer.train.models import layers
from capsteer.train.models.base import Captioner
from capsteer.train.models.context import Context, Reading, Rows
from capsteer.train.models.layers import ATTENTION_DROPOUT_SHARE, GATE_DROPOUT_SHARE, Attention, Norm
from capsteer.train.settings import ModelSettings


class Refiner(nn.Module):
    """Self-attention among a photo's regions, gated by attention on attention."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm = Norm(width)
        self.projection = nn.Linear(width, 3 * width)
        self.attention = Attention(dropout * ATTENTION_DROPOUT_SHARE)
        self.gate = nn.Sequential(
            nn.Dropout(dropout * GATE_DROPOUT_SHARE), nn.Linear(2 * width, 2 * width), nn.GLU()
        )
        self.dropout = nn.Dropout(dropout * ATTENTION_DROPOUT_SHARE)

    def forward(self, regions: Tensor, padding: Tensor) -> Tensor:
        normed = self.norm(regions)
        queries, keys, values = layers.split_heads(self.projection(normed), 3, self.heads)
        attended = self.attention.attend(queries, keys, values, padding)
        return regions + self.dropout(self.gate(torch.cat([attended, normed], -1)))


class AoANet(Captioner):
    """An LSTM that attends to refined regions, and gates what it sees by attention on attention.

    Its memory is the regions' mean, keys, values and padding. Its state is the LSTM's hidden and cell states,
    and the previous step's gated result.
    """

    def __init__(self, settings: ModelSettings, feature_size: int, words: int, levels: Sequence[int]) -> None:
        width = settings.width
        dropout = settings.dropout
        super().__init__(width, words, levels)
        self.heads = settings.heads
        self.embed_regions = layers.RegionEmbedding(settings, feature_size)
        self.refiners = nn.ModuleList(
            Refiner(width, self.heads, dropout) for _ in range(settings.refiner_layers)
        )
        self.region_norm = Norm(width)
        self.keys_and_values = nn.Linear(width, 2 * width)

        self.embed_words = layers.WordEmbedding(settings, words)
        self.word_gates = nn.Linear(width, 4 * width)
        self.state_gates = nn.Linear(2 * width, 4 * width, bias=False)
        layers.initialise_lstm(width, self.word_gates, self.state_gates)
        self.query = nn.Sequential(Norm(width), nn.Linear(width, width))
        self.attention = Attention(dropout * ATTENTION_DROPOUT_SHARE)
        self.gate = nn.Sequential(nn.Linear(2 * width, 2 * width), nn.GLU())
        self.dropout = nn.Dropout(dropout)

    def encode(self, features: Tensor, mask: Tensor) -> Rows:
        regions = self.embed_regions(features.float())
        padding = layers.padding_of(mask)
        for refiner in self.refiners:
            regions = refiner(regions, padding)
        regions = self.region_norm(regions)
        keys, values = layers.split_heads(self.keys_and_values(regions), 2, self.heads).contiguous()
        return layers.masked_mean(regions, mask), keys, values, padding

    def initial_state(self, context: Context) -> Rows:
        zeros = torch.zeros_like(context.control)
        return zeros, zeros, zeros

    def read(self, context: Context, reading: Reading) -> Tensor:
        return self.word_gates(self.embed_words(context, reading))

    def advance(self, context: Context, state: Rows, inputs: Tensor) -> tuple[Tensor, Rows]:
        mean, keys, values, padding = context.memory
        hidden, cell, attended = state
        photo = mean.index_select(0, context.photo) + self.dropout(attended)
        hidden, cell = layers.lstm_cell(inputs + self.state_gates(torch.cat([photo, hidden], -1)), cell)
        glimpse = self.attention.attend_to_photo(context, self.query(hidden), keys, values, padding)
        attended = self.gate(torch.cat([glimpse, hidden], -1))
        return self.dropout(attended), (hidden, cell, attended)
