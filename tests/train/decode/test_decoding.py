from dataclasses import replace
from itertools import product

import pytest
import torch

from capsteer.annotate.text.vocabulary import END, PAD, START
from capsteer.train.decode.beam import beam_search
from capsteer.train.decode.rules import Rules
from capsteer.train.decode.sample import inputs_of, sample, teacher_force

WORDS = [5, 6, 7]


def one(context, row):
    return context.pick(torch.tensor([row]))


def up_to(words, context):
    return Rules.open(context, words)


@torch.no_grad()
def next_word_scores(model, context, row, words):
    """Log-probabilities after each prefix of `words`, by teacher forcing."""
    return model.log_probabilities(model(one(context, row), torch.tensor([[START, *words]])))[0]


def exhaustive(model, context, captions, steps):
    def score(row, words):
        scores = next_word_scores(model, context, row, words)
        return sum(scores[step, word] for step, word in enumerate([*words, END][:steps]))

    return [max(captions, key=lambda words: score(row, words)) for row in range(len(context))]


def all_captions(*lengths):
    return [list(words) for length in lengths for words in product(WORDS, repeat=length)]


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
    assert written(beam_search(model, context, up_to(5, context), 1)) == expected


def test_a_wide_beam_is_exhaustive_search(model, context):
    expected = exhaustive(model, context, all_captions(1, 2, 3), 3)  # a full caption ends at no cost
    assert written(beam_search(model, context, up_to(3, context), 40)) == expected
    assert expected != written(beam_search(model, context, up_to(3, context), 1))


def test_a_wide_beam_is_exhaustive_within_limits_and_a_judges_verdict(model, context):
    rules = replace(up_to(3, context), fewest=torch.full((12,), 2), unfinished=torch.arange(8) == 5)
    allowed = [words for words in all_captions(2, 3) if words[-1] != 5 and 7 in words]
    found = beam_search(model, context, rules, 40, lambda _, rows: [1e3 * (7 not in row) for row in rows])
    assert written(found) == exhaustive(model, context, allowed, 4)


def test_batch_mates_do_not_change_a_search(model, context):
    together = written(beam_search(model, context, up_to(6, context), 2))
    alone = [one(context, row) for row in range(12)]
    assert together == [written(beam_search(model, each, up_to(6, each), 2))[0] for each in alone]
    assert len(set(map(tuple, together))) > 1


def test_samples_follow_the_models_distribution_over_writable_words(model, twelve):
    features, mask, requests = twelve
    many = model.condition(model.encode(features[:1], mask[:1]), requests.pick(torch.ones(20_000).long()))
    with torch.no_grad():
        tokens, _ = sample(model, many, up_to(0, many))
    expected = torch.zeros(8)
    expected[[END, *WORDS]] = next_word_scores(model, many, 0, [])[0, [END, *WORDS]].softmax(0)
    shares = torch.bincount(tokens[:, 0], minlength=8) / 20_000
    assert shares.tolist() == pytest.approx(expected.tolist(), abs=0.01)
    assert set(tokens[:, 0].tolist()) <= {END, *WORDS}


def test_step_by_step_outputs_are_the_teacher_forced_ones_and_padding_follows_the_end(model, context):
    tokens, outputs = sample(model, context, up_to(6, context), temperature=3)
    torch.testing.assert_close(outputs, teacher_force(model, context, tokens))
    after_end = (tokens.roll(1, 1)[:, 1:] == END).cumsum(1) > 0
    assert after_end.any()
    assert torch.equal(tokens[:, 1:] == PAD, after_end)


def test_skipping_ended_captions_changes_no_sample(model, context):
    results = []
    for skip_ended in (True, False):
        torch.manual_seed(0)
        tokens, outputs = sample(model, context, up_to(6, context), 3, skip_ended)
        results.append((tokens, outputs[tokens != PAD]))
    assert (results[0][0] == PAD).any()
    torch.testing.assert_close(*results)


TOKENS = torch.tensor([[5, 6, 7, END], [7, END, PAD, PAD], [6, 6, END, PAD]]).repeat(4, 1)


def test_the_stepwise_path_of_scheduled_sampling_equals_the_hoisted_one(model, context):
    torch.testing.assert_close(
        teacher_force(model, context, TOKENS, 1e-12), teacher_force(model, context, TOKENS)
    )


def test_scheduled_sampling_reads_the_models_own_words_at_the_given_share(model, twelve):
    features, mask, requests = twelve
    model.output.bias.data[7] = 100  # it always draws this word
    many = model.condition(model.encode(features, mask), requests.pick(torch.zeros(2000).long()))
    tokens = torch.tensor([[5, END]]).repeat(2000, 1)
    with torch.no_grad():
        outputs = teacher_force(model, many, tokens, 0.25)
        kept, redrawn = (model(one(many, 0), inputs_of(torch.tensor([[word, END]]))) for word in (5, 7))
    is_kept, is_redrawn = ((outputs - each).abs().amax((1, 2)) < 1e-4 for each in (kept, redrawn))
    assert (is_kept ^ is_redrawn).all()
    assert is_redrawn.float().mean() == pytest.approx(0.25, abs=0.03)
