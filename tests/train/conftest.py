import pytest
import torch

from capsteer.train.models.aoanet import AoANet
from capsteer.train.settings import ModelSettings


@pytest.fixture
def model():
    """Three real words (ids 5, 6, 7), two signals, no dropout, and weights large enough to have opinions."""
    torch.manual_seed(0)
    network = AoANet(
        ModelSettings(width=16, heads=2, refiner_layers=2, dropout=0, positions=True), 6, 8, [3, 2]
    )
    with torch.no_grad():
        for layer in (network.lstm, network.gate[0], network.output):
            layer.weight *= 4
    return network.eval()


@pytest.fixture
def context(model):
    """Of twelve captions, each for its own photo."""
    levels = torch.stack([torch.arange(12) % 3, torch.arange(12) % 2], 1)
    return model.condition(model.encode(torch.randn(12, 4, 6), torch.ones(12, 4, dtype=torch.bool)), levels)
