"""The region-pointer captioner (Lindh, Ross and Kelleher 2020). Equation numbers are that paper's.

Shapes: N captions, E entities, K regions to describe, F values a box. A photo's features are (1 + E, F + 5),
from `train.data.entities`: the whole photo, then its entities. Region 0 is the zero region, on which the
pointer rests after the last one asked for.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from capsteer.train.data.entities import GEOMETRY
from capsteer.train.models.base import Captioner
from capsteer.train.models.context import Context, Reading, Rows
from capsteer.train.models.layers import FeatureDropout, lstm_cell
from capsteer.train.settings import PointerSettings

COUNTED_REGIONS = 8  # more regions than this to go look alike


class RegionPointer(Captioner):
    """A two-layer LSTM that sees one region at a time, and writes NEXT to move on to the next.

    Its memory is the first hidden and cell states, made from the whole photo, and each entity's part of the
    gates. Its state is the hidden and cell states of both layers.
    """

    points = True

    def __init__(
        self, settings: PointerSettings, feature_size: int, words: int, levels: Sequence[int]
    ) -> None:
        width = settings.width
        super().__init__(width, words, levels)
        self.settings = settings
        self.feature_dropout = FeatureDropout(settings.feature_dropout)
        self.dropout = nn.Dropout(settings.dropout)
        self.first_hidden = nn.Linear(feature_size, 2 * width)
        self.first_cell = nn.Linear(feature_size, 2 * width)
        self.embed_words = nn.Embedding(words, width)
        if settings.positions:
            self.embed_positions = nn.Embedding(settings.max_words + 1, width)
            self.embed_regions_left = nn.Embedding(COUNTED_REGIONS + 1, width)
        self.alpha = nn.Linear(width, 1)
        # Alpha is a scalar, so it can weigh the two parts of equation 2 after they are projected.
        self.word_gates = nn.Linear(width, 4 * width, bias=False)
        self.region_gates = nn.Linear(feature_size + GEOMETRY, 4 * width, bias=False)
        self.lower_gates = nn.Linear(width, 4 * width)
        self.upper_gates = nn.Linear(2 * width, 4 * width)
        for layer in self.modules():
            if isinstance(layer, nn.Embedding):
                nn.init.uniform_(layer.weight, -1, 1)
            elif isinstance(layer, nn.Linear):
                nn.init.uniform_(layer.weight, -0.1, 0.1)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def encode(self, features: Tensor, mask: Tensor) -> Rows:
        pooled, geometry = features.float().tensor_split([-GEOMETRY], -1)
        if self.settings.normalize_features:
            pooled = functional.layer_norm(pooled, pooled.shape[-1:])
        pooled = self.feature_dropout(pooled)
        if self.settings.average_pooled:
            geometry = torch.zeros_like(geometry)
        entities = self.region_gates(torch.cat([pooled, geometry], -1)[:, 1:])
        whole = pooled[:, 0]
        return self.first_hidden(whole), self.first_cell(whole), functional.pad(entities, (0, 0, 1, 0))

    def initial_state(self, context: Context) -> Rows:
        hidden, cell = (
            first.index_select(0, context.photo).float().chunk(2, 1) for first in context.memory[:2]
        )
        return hidden[0], cell[0], hidden[1], cell[1]

    def read(self, context: Context, reading: Reading) -> Tensor:
        """The word's and the region's parts of the gates. The step that reads NEXT sees the new region."""
        count = (context.regions > 0).sum(1)
        word = self.dropout(self.embed_words(reading.token)) + context.control
        if self.settings.positions:
            word = word + self.embed_positions(reading.words.clamp(max=self.settings.max_words))
            word = word + self.embed_regions_left((count - reading.pointer).clamp(0, COUNTED_REGIONS))

        entities = context.memory[2]
        rows = context.photo[:, None] * entities.shape[1] + context.regions  # (N, K)
        if self.settings.average_pooled:
            total = functional.embedding_bag(rows, entities.flatten(0, 1).float(), mode="sum")
            region = total * ((reading.pointer < count) / count.clamp(min=1))[:, None]
        else:
            row = rows.gather(1, torch.minimum(reading.pointer, count)[:, None]).squeeze(1)
            region = entities.flatten(0, 1).index_select(0, row)
        return torch.cat([self.word_gates(word), region], 1)

    def advance(self, context: Context, state: Rows, inputs: Tensor) -> tuple[Tensor, Rows]:
        lower, lower_cell, upper, upper_cell = state
        word, region = inputs.chunk(2, 1)
        alpha = self.alpha(upper).sigmoid()  # equation 1
        gates = alpha * word + (1 - alpha) * region + self.lower_gates(lower)
        lower, lower_cell = lstm_cell(gates, lower_cell)
        upper, upper_cell = lstm_cell(
            self.upper_gates(torch.cat([self.dropout(lower), upper], 1)), upper_cell
        )
        return upper, (lower, lower_cell, upper, upper_cell)
