"""What every captioner must do."""

import torch

from capsteer.annotate.text.vocabulary import PAD
from capsteer.train.models.layers import ControlEmbedding, Norm

TOKENS = torch.tensor([[1, 5, 7, 6]])


def test_control_embeddings_are_rows_of_one_table_summed():
    embedding = ControlEmbedding([5, 5], 1)
    embedding.table.weight.data = 2.0 ** torch.arange(10)[:, None]
    # In Table 2, length 10 is level 2, and "be + v" is level 6.
    assert embedding(torch.tensor([[2, 1]])).item() == 2**2 + 2**6


def test_norm_uses_the_unbiased_deviation():
    torch.testing.assert_close(Norm(3)(torch.tensor([1.0, 3.0, 5.0])), torch.tensor([-1.0, 0.0, 1.0]))


def test_padding_batch_mates_and_a_shared_photo_change_nothing(model, twelve, context):
    features, mask, requests = twelve
    lengths = torch.arange(12) % 4 + 1
    together = model(context, TOKENS.repeat(12, 1).masked_fill(torch.arange(4) >= lengths[:, None], PAD))
    for row, (photo, length) in enumerate(zip(requests.photo, lengths, strict=True)):
        regions = features[photo][mask[photo]][None]
        memory = model.encode(regions, torch.ones(regions.shape[:2], dtype=torch.bool))
        request = requests.pick(torch.tensor([row]))._replace(photo=torch.tensor([0]))
        alone = model(model.condition(memory, request), TOKENS[:, :length])
        torch.testing.assert_close(together[row, :length], alone[0], atol=1e-4, rtol=1e-4)
        assert not together[row, length:].any()


def test_each_signal_changes_every_step(model, ask):
    memory = model.encode(torch.randn(1, 2, 6), torch.ones(1, 2, dtype=torch.bool))
    outputs = model(model.condition(memory, ask([0] * 3, [[0, 0], [1, 0], [0, 1]])), TOKENS.repeat(3, 1))
    assert ((outputs[1:] - outputs[0]).norm(dim=-1) > 1e-2).all()
