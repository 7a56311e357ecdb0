from itertools import product

import pytest
import torch

from capsteer.annotate.vocabulary import END, PAD, START
from capsteer.train.decoding import beam_search, sample
from capsteer.train.models.base import pick

WORDS = [5, 6, 7]


def next_word_scores(model, context, row, words):
    """Log-probabilities after each prefix of `words`, by teacher forcing."""
    return model.log_probabilities(
        model(pick(context, torch.tensor([row])), torch.tensor([[START, *words]]))
    )[0]


def written(tokens):
    return [[token for token in row if token not in (PAD, END)] for row in tokens.tolist()]


def test_a_beam_of_one_is_greedy(model, context):
    expected = []
    for row in range(12):
        words = []
        while len(words) < 5:
            scores = next_word_scores(model, context, row, words)[-1]
            best = max([*WORDS, END] if words else WORDS, key=lambda word: scores[word])
            if best == END:
                break
            words.append(best)
        expected.append(words)
    assert written(beam_search(model, context, 1, 5)) == expected


def test_a_wide_beam_is_exhaustive_search(model, context):
    def score(row, words):
        scores = next_word_scores(model, context, row, words)
        return sum(scores[step, word] for step, word in enumerate([*words, END][:3]))

    captions = [list(words) for length in (1, 2, 3) for words in product(WORDS, repeat=length)]
    expected = [max(captions, key=lambda words: score(row, words)) for row in range(12)]
    assert written(beam_search(model, context, 40, 3)) == expected
    assert expected != written(beam_search(model, context, 1, 3))


def test_batch_mates_do_not_change_a_search(model, context):
    together = written(beam_search(model, context, 2, 6))
    assert together == [
        written(beam_search(model, pick(context, torch.tensor([r])), 2, 6))[0] for r in range(12)
    ]
    assert len(set(map(len, together))) > 1


def test_samples_follow_the_models_distribution_over_writable_words(model, context):
    tokens, _ = sample(model, pick(context, torch.zeros(20_000, dtype=torch.long)), 0)
    expected = torch.zeros(8)
    expected[[END, *WORDS]] = next_word_scores(model, context, 0, [])[0, [END, *WORDS]].softmax(0)
    shares = torch.bincount(tokens[:, 0], minlength=8) / 20_000
    assert shares.tolist() == pytest.approx(expected.tolist(), abs=0.01)
    assert set(tokens[:, 0].tolist()) <= {END, *WORDS}


def test_sampled_outputs_are_the_teacher_forced_ones_and_padding_follows_the_end(model, context):
    tokens, outputs = sample(model, context, 6)
    inputs = torch.cat([torch.full((12, 1), START), tokens[:, :-1]], 1)
    torch.testing.assert_close(outputs[inputs != PAD], model(context, inputs)[inputs != PAD])
    after_end = (inputs == END).cumsum(1) > 0
    assert after_end.any()
    assert torch.equal(tokens == PAD, after_end)
