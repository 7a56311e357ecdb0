"""The choice among drafts, with values worked out by hand."""

import numpy as np
import pytest

from capsteer.annotate.text.vocabulary import Chunked
from capsteer.train.decode.search import Draft
from capsteer.train.inference.matching import truest

TEXTS = "a dog with a frisbee", "a dog with a ball", "a cat"
DRAFTS = [Draft(Chunked(text.split(), []), log_p) for text, log_p in zip(TEXTS, (-8, -9, -20), strict=True)]
LOGITS = np.array([15, 15, 15])


def test_a_phrase_that_is_not_seen_loses_to_a_less_likely_draft():
    asked = []

    def odds_of(questions):
        asked.append(questions)
        return [-3 if phrase == "a frisbee" and number < 2 else 6 for number, phrase in questions]

    # 0.157 × 15 − 0.205 × 9 + 1.2 = 1.71, where the first has 1.915 − 0.2 × 7.
    assert truest([(DRAFTS, LOGITS), (DRAFTS[:1], LOGITS[:1]), (DRAFTS, LOGITS)], odds_of) == [
        (1, pytest.approx(1 / (1 + np.exp(-1.71))), []),
        (0, pytest.approx(1 / (1 + np.exp(-0.515))), ["a frisbee"]),
        (0, pytest.approx(1 / (1 + np.exp(-1.915))), []),
    ]
    assert asked == [[(n, phrase) for n in range(3) for phrase in ("a dog", "a frisbee")], [(0, "a ball")]]


def test_the_checker_outweighs_a_small_lead_in_likelihood():
    choices = [(DRAFTS, np.array([15, logit, 15])) for logit in (16, 17)]
    assert [each.place for each in truest(choices, None)] == [0, 1]
