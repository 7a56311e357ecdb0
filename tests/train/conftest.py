import pytest
import torch

from capsteer.train.checkpoint import ARCHITECTURES
from capsteer.train.models.context import Requests
from capsteer.train.settings import ModelSettings


@pytest.fixture
def build():
    """Three real words (ids 5, 6, 7), two signals, no dropout, and weights large enough to have opinions."""

    def network(architecture, **changes):
        torch.manual_seed(0)
        sizes = {"width": 16, "heads": 2, "refiner_layers": 2, "decoder_layers": 2, "attention_width": 8}
        settings = ModelSettings(**{**sizes, "dropout": 0, "positions": True, **changes})
        made = ARCHITECTURES[architecture](settings, 6, 8, [3, 2])
        with torch.no_grad():
            for name, weight in made.named_parameters():
                if "gate" in name or name.startswith("output"):
                    weight *= 1.5 if architecture == "transformer" else 4
        return made.eval()

    return network


@pytest.fixture(params=["aoanet", "updown", "transformer"])
def model(request, build):
    return build(request.param)


@pytest.fixture
def ask():
    def requests(photo, levels):
        return Requests(torch.as_tensor(photo), torch.as_tensor(levels), torch.zeros(len(photo), 1).long())

    return requests


@pytest.fixture
def twelve(ask):
    """Features, mask and requests of twelve captions, which share five photos unevenly and out of order."""
    generator = torch.Generator().manual_seed(1)
    levels = torch.stack([torch.arange(12) % 3, torch.arange(12) % 2], 1)
    mask = torch.arange(4) < torch.tensor([[4], [1], [3], [4], [2]])
    return (
        2 * torch.randn(5, 4, 6, generator=generator),
        mask,
        ask([3, 0, 1, 0, 2, 4, 0, 1, 3, 0, 2, 2], levels),
    )


@pytest.fixture
def context(model, twelve):
    features, mask, requests = twelve
    return model.condition(model.encode(features, mask), requests)
