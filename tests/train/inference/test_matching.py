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

    def odds_of(phrase):
        asked.append(phrase)
        return {"a frisbee": -3}.get(phrase, 6)

    # 0.157 × 15 − 0.205 × 9 + 1.2 = 1.71, where the first has 1.915 − 0.2 × 7.
    assert truest(DRAFTS, LOGITS, odds_of) == (1, pytest.approx(1 / (1 + np.exp(-1.71))), [])
    assert asked == ["a dog", "a frisbee", "a ball"]
    assert truest(DRAFTS[:1], LOGITS[:1], odds_of) == (
        0,
        pytest.approx(1 / (1 + np.exp(-0.515))),
        ["a frisbee"],
    )


def test_the_checker_outweighs_a_small_lead_in_likelihood():
    assert [truest(DRAFTS, np.array([15, logit, 15]), None).place for logit in (16, 17)] == [0, 1]
