"""The whole of a new captioner: a recurrent network that starts from the mean of a photo's regions."""

from torch import nn

from capsteer.train.models.base import Captioner
from capsteer.train.models.layers import masked_mean


class Toy(Captioner):
    def __init__(self, settings, feature_size, words, levels):
        super().__init__(settings.width, words, levels)
        self.feature_size = feature_size
        self.embed_photo = nn.Linear(feature_size, settings.width)
        self.embed_words = nn.Embedding(words, settings.width)
        self.recur = nn.Linear(settings.width, settings.width)

    def encode(self, features, mask):
        regions = features[..., : self.feature_size].float()  # less the boxes that a pointing model is given
        return (self.embed_photo(masked_mean(regions, mask)).tanh(),)

    def initial_state(self, context):
        return (context.memory[0][context.photo],)

    def read(self, context, reading):
        return self.embed_words(reading.token) + context.control

    def advance(self, context, state, inputs):
        hidden = (inputs + self.recur(state[0])).tanh()
        return hidden, (hidden,)
