import math

import numpy as np
import pytest
import torch

from capsteer.annotate.ngrams import DocumentFrequencies
from capsteer.annotate.signals import Controls, Length
from capsteer.annotate.vocabulary import END, PAD, SPECIAL_WORDS, Vocabulary
from capsteer.train import decoding
from capsteer.train.batches import Batch
from capsteer.train.models.base import Captioner
from capsteer.train.objectives import CrossEntropy, SelfAnnotated, positive_advantages

DOG, CAT, RUNS = 5, 6, 7
VOCABULARY = Vocabulary([*SPECIAL_WORDS, "dog", "cat", "runs"])
SHORT, LONG = 0, 1  # one word, or more


class LevelTable(Captioner):
    """Its logits are one learned row per level, so gradients can be worked out by hand. It starts uniform."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.zeros(2, 8))
        self.rows_read = []

    def encode(self, features, mask):
        return (features,)

    def condition(self, memory, levels):
        self.rows_read.append(levels[:, 0].tolist())
        return (levels[:, 0],)

    def initial_state(self, context):
        return ()

    def step(self, context, state, tokens):
        return self.table[context[0]], state

    def logits(self, outputs):
        return outputs.clone()


def batch_of(levels, references, tokens=()):
    photo = torch.zeros(len(levels), dtype=torch.long)
    features, mask = torch.zeros(1, 1, 1), torch.ones(1, 1)
    return Batch(features, mask, photo, torch.tensor(tokens), torch.tensor(levels)[:, None], [references])


def test_cross_entropy_is_the_mean_over_tokens_with_the_end_and_without_padding():
    model = LevelTable()
    model.table.data[SHORT, DOG] = math.log(9)  # 9/16 for "dog", 1/16 for the others
    loss, _ = CrossEntropy(0)(model, batch_of([SHORT, LONG], [], [[DOG, END, PAD], [CAT, RUNS, END]]))
    assert loss.item() == pytest.approx((math.log(16 / 9) + math.log(16) + 3 * math.log(8)) / 5)


def test_smoothing_is_the_divergence_from_a_target_spread_over_the_wrong_words():
    loss, _ = CrossEntropy(0.2)(LevelTable(), batch_of([SHORT], [], [[DOG, END]]))
    assert loss.item() == pytest.approx(0.8 * math.log(0.8 * 8) + 0.2 * math.log(0.2 / 7 * 8))


def test_advantages_are_against_the_same_photos_mean_and_never_negative():
    rewards, photos = np.array([1.0, 2.0, 6.0, 0.1, 0.1, 0.1, 9.0]), np.array([0, 0, 0, 1, 1, 1, 2])
    assert positive_advantages(rewards, photos).tolist() == [0, 0, 3, 0, 0, 0, 0]


def run_sat(monkeypatch, asked, samples):
    """One SAT step for a photo whose reference is "dog runs", with the samples fixed."""
    columns = iter(torch.tensor(samples).T)
    monkeypatch.setattr(decoding, "_draw", lambda _: next(columns))
    references = [[DOG, RUNS, END]]
    frequencies = DocumentFrequencies.count([references, [[CAT, END]]])
    objective = SelfAnnotated(VOCABULARY, Controls([Length([1])], "textblob"), frequencies, 2, True)
    model = LevelTable()
    loss, figures = objective(model, batch_of(asked, references))
    loss.backward()
    return model, figures


# "dog runs <end>" matches in three of four orders, which needs the end token: 7.5. "cat" earns 0.
# Its advantage is 3.75, and the batch has 5 tokens. Over its three steps, the gradient of -log p is
# 3/8 on every logit, less 1 on each word written.
GOOD, BAD = [DOG, RUNS, END], [CAT, END, PAD]
GRADIENT = [3.75 / 5 * (3 / 8 - (word in GOOD)) for word in range(8)]


def test_a_sample_that_meets_its_level_keeps_its_sampled_distribution(monkeypatch):
    model, figures = run_sat(monkeypatch, [LONG, SHORT], [GOOD, BAD])
    assert model.table.grad[LONG].tolist() == pytest.approx(GRADIENT)
    assert not model.table.grad[SHORT].any()  # the worse sample is not pushed down
    assert model.rows_read == [[LONG, SHORT]]
    assert figures == pytest.approx({"reward": 375, "relabelled": 0, "positive_advantage": 50})


def test_a_sample_that_misses_its_level_is_scored_under_its_own(monkeypatch):
    model, figures = run_sat(monkeypatch, [SHORT, LONG], [GOOD, BAD])
    assert model.table.grad[LONG].tolist() == pytest.approx(GRADIENT)
    assert not model.table.grad[SHORT].any()
    assert model.rows_read == [[SHORT, LONG], [LONG]]
    assert figures["relabelled"] == 100


def test_a_batch_without_advantage_has_a_zero_gradient(monkeypatch):
    model, _ = run_sat(monkeypatch, [LONG, SHORT], [GOOD, GOOD])
    assert not model.table.grad.any()


@pytest.mark.parametrize("bfloat16", [False, True])
def test_sat_trains_every_weight_of_aoanet(model, bfloat16):
    references = [[DOG, RUNS, END]]
    frequencies = DocumentFrequencies.count([references, [[CAT, END]]])
    controls = Controls([Length([1, 2]), Length([3])], "textblob")
    zeros = torch.zeros(30, 2, dtype=torch.long)
    batch = Batch(
        torch.randn(1, 3, 6), torch.ones(1, 3, dtype=torch.bool), zeros[:, 0], zeros, zeros, [references]
    )
    with torch.autocast("cpu", enabled=bfloat16):
        loss, _ = SelfAnnotated(VOCABULARY, controls, frequencies, 5, True)(model, batch)
    loss.backward()
    assert [
        name for name, weight in model.named_parameters() if weight.grad is None or not weight.grad.any()
    ] == []


def test_temperature_applies_to_the_samples_and_to_their_loss(monkeypatch):
    model, drawn_from = LevelTable(), []
    model.table.data[:, DOG] = math.log(3)  # at temperature 1/2: 9 for "dog", 1 for each other word
    columns = iter(torch.tensor([GOOD, BAD]).T)
    monkeypatch.setattr(decoding, "_draw", lambda chances: drawn_from.append(chances) or next(columns))
    references = [[DOG, RUNS, END]]
    frequencies = DocumentFrequencies.count([references, [[CAT, END]]])
    controls = Controls([Length([1])], "textblob")
    objective = SelfAnnotated(VOCABULARY, controls, frequencies, 2, True, temperature=0.5, dropout=False)
    loss, _ = objective(model, batch_of([LONG, SHORT], references))
    assert drawn_from[0][0, DOG].item() == pytest.approx(9 / 12)  # of the four words that may be written
    assert loss.item() == pytest.approx(3.75 / 5 * (math.log(16 / 9) + 2 * math.log(16)))
    assert not model.training
