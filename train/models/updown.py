"""UpDown (Anderson et al. 2018), with control levels added to its word embeddings.

Shapes: B photos, G slots a photo, R regions, A attention width.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from capsteer.train.models import layers
from capsteer.train.models.base import Captioner
from capsteer.train.models.context import Context, Reading, Rows
from capsteer.train.settings import ModelSettings


class UpDown(Captioner):
    """Two LSTMs: the attention LSTM chooses where to look, and the language LSTM writes.

    Its memory is the mean region's part of the attention LSTM's gates, and the regions' keys, values and
    padding. Its state is the hidden and cell states of both LSTMs.
    """

    def __init__(self, settings: ModelSettings, feature_size: int, words: int, levels: Sequence[int]) -> None:
        width = settings.width
        super().__init__(width, words, levels)
        self.embed_regions = layers.RegionEmbedding(settings, feature_size)
        self.embed_mean = layers.RegionEmbedding(settings, feature_size)
        self.embed_words = layers.WordEmbedding(settings, words)

        # The attention LSTM's matrix is cut by how often each part of its input changes.
        self.photo_gates = nn.Linear(width, 4 * width)
        self.word_gates = nn.Linear(width, 4 * width, bias=False)
        self.state_gates = nn.Linear(2 * width, 4 * width, bias=False)
        self.language_gates = nn.Linear(3 * width, 4 * width)
        layers.initialise_lstm(
            width, self.photo_gates, self.word_gates, self.state_gates, self.language_gates
        )

        self.keys = nn.Linear(width, settings.attention_width)
        self.query = nn.Linear(width, settings.attention_width)
        self.score = nn.Linear(settings.attention_width, 1, bias=False)  # softmax would cancel a bias
        self.dropout = nn.Dropout(settings.dropout)

    def encode(self, features: Tensor, mask: Tensor) -> Rows:
        features = features.float()
        regions = self.embed_regions(features)
        mean = self.embed_mean(layers.masked_mean(features, mask))
        return self.photo_gates(mean), self.keys(regions), regions, layers.padding_of(mask)[:, 0]

    def initial_state(self, context: Context) -> Rows:
        return (torch.zeros_like(context.control),) * 4

    def read(self, context: Context, reading: Reading) -> Tensor:
        photo_gates = context.memory[0].index_select(0, context.photo)
        return self.word_gates(self.embed_words(context, reading)) + photo_gates

    def advance(self, context: Context, state: Rows, inputs: Tensor) -> tuple[Tensor, Rows]:
        _, keys, regions, padding = context.memory
        attention, attention_cell, language, language_cell = state
        gates = inputs + self.state_gates(torch.cat([language, attention], -1))
        attention, attention_cell = layers.lstm_cell(gates, attention_cell)

        mixed = (context.by_photo(self.query(attention))[:, :, None] + keys[:, None]).tanh_()  # (B, G, R, A)
        weights = (self.score(mixed).squeeze(-1) + padding).softmax(-1)
        glimpse = context.by_caption(weights @ regions)

        gates = self.language_gates(torch.cat([glimpse, attention, language], -1))
        language, language_cell = layers.lstm_cell(gates, language_cell)
        return self.dropout(language), (attention, attention_cell, language, language_cell)
