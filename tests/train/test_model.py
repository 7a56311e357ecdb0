import torch

from capsteer.train.models.aoanet import Norm
from capsteer.train.models.base import ControlEmbedding, pick

TOKENS = torch.tensor([[1, 5, 7, 6]])


def test_control_embeddings_are_rows_of_one_table_summed():
    embedding = ControlEmbedding([5, 5], 1)
    embedding.table.weight.data = 2.0 ** torch.arange(10)[:, None]
    # In Table 2, length 10 is level 2, and "be + v" is level 6.
    assert embedding(torch.tensor([[2, 1]])).item() == 2**2 + 2**6


def test_norm_uses_the_unbiased_deviation():
    torch.testing.assert_close(Norm(3)(torch.tensor([1.0, 3.0, 5.0])), torch.tensor([-1.0, 0.0, 1.0]))


def test_the_recurrent_cell_is_pytorchs_lstm(model, context):
    cell = torch.nn.LSTMCell(32, 16)
    cell.weight_ih.data, cell.weight_hh.data = model.lstm.weight.data.split([32, 16], 1)
    cell.bias_ih.data, cell.bias_hh.data = model.lstm.bias.data, torch.zeros(64)
    state, tokens = (*torch.randn(3, 12, 16), torch.full((12,), 2)), torch.full((12,), 5)
    mean, control = context[0], context[-1]
    word = model.embed_words(tokens) + control + model.embed_positions.weight[2]  # equation 3
    expected = cell(torch.cat([word, mean + state[2]], 1), state[:2])
    torch.testing.assert_close(model.step(context, state, tokens)[1][:2], expected)


def test_padding_and_batch_mates_change_nothing(model):
    features, levels = torch.randn(2, 5, 6), torch.tensor([[2, 1], [0, 0]])
    mask = torch.arange(5) < torch.tensor([[3], [5]])
    together = model(model.condition(model.encode(features, mask), levels), TOKENS.repeat(2, 1))
    alone = model(model.condition(model.encode(features[:1, :3], mask[:1, :3]), levels[:1]), TOKENS)
    torch.testing.assert_close(together[:1], alone)


def test_each_signal_changes_every_step(model):
    memory = pick(
        model.encode(torch.randn(1, 2, 6), torch.ones(1, 2, dtype=torch.bool)), torch.tensor([0] * 3)
    )
    outputs = model(model.condition(memory, torch.tensor([[0, 0], [1, 0], [0, 1]])), TOKENS.repeat(3, 1))
    assert ((outputs[1:] - outputs[0]).norm(dim=-1) > 1e-2).all()
