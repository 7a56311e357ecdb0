from dataclasses import replace
from itertools import product

import pytest
import torch

from capsteer.annotate.text.vocabulary import END, PAD, START
from capsteer.train.decode.beam import FARTHEST, Finalists, beam_search
from capsteer.train.decode.constraints import TextConstraint
from capsteer.train.decode.rules import Rules

WORDS = [5, 6, 7]


class HasSeven(TextConstraint):
    def penalties(self, states):
        return [1e3 * (7 not in state.tokens) for state in states]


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


def test_a_wide_beam_is_exhaustive_within_limits_and_under_a_penalty(model, context):
    rules = replace(up_to(3, context), fewest=torch.full((12,), 2), unfinished=torch.arange(8) == 5)
    allowed = [words for words in all_captions(2, 3) if words[-1] != 5 and 7 in words]
    found = beam_search(model, context, rules, 40, [HasSeven()])
    assert written(found) == exhaustive(model, context, allowed, 4)


def test_the_rest_of_the_batch_does_not_change_a_search(model, context):
    together = written(beam_search(model, context, up_to(6, context), 2))
    alone = [one(context, row) for row in range(12)]
    assert together == [written(beam_search(model, each, up_to(6, each), 2))[0] for each in alone]
    assert len(set(map(tuple, together))) > 1


def test_the_finalists_of_a_wide_beam_are_the_likeliest_that_have_no_fault(model, context):
    finalists = Finalists(4)
    best = beam_search(model, context, up_to(3, context), 40, [HasSeven()], finalists=finalists).tolist()
    for row in range(3):
        scores = {}
        for words in filter(lambda words: 7 in words, all_captions(1, 2, 3)):
            steps = zip(next_word_scores(model, context, row, words), [*words, END][:3], strict=False)
            scores[*words, END] = sum(float(of_step[word]) for of_step, word in steps)
        ranked = sorted(scores, key=scores.get, reverse=True)[:4]
        expected = {words: scores[words] for words in ranked if scores[words] >= scores[ranked[0]] - FARTHEST}
        assert len(expected) > 1 and finalists.beside(row, best[row]) == pytest.approx(expected, abs=1e-4)
