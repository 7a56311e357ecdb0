"""Choosing the truest of a model's drafts, and saying how likely it is to be true.

Three signs count: the checker's logit for the whole draft, the model's own log-probability of it, and the
odds with which its base model sees the least sure phrase. Their weights were fitted on model-labelled
mistakes in the starter's captions of COCO's validation photos. There, neither the checker's logit for a
single phrase nor a detector's score added anything.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from capsteer.annotate.chunks.chunker import noun_phrases
from capsteer.annotate.text.taggers import load_tagger
from capsteer.annotate.text.vocabulary import Chunked
from capsteer.train.decode.search import Draft

PER_LOGIT, PER_LOG_PROBABILITY, PER_ODDS, BIAS = 0.157, 0.205, 0.2, 1.2
SURE_ODDS = 4.0  # a phrase with higher log-odds is no truer
DOUBTFUL_ODDS = 0.0
QUESTIONED = 3  # drafts at most, since each new phrase costs a pass over the photo


class Truest(NamedTuple):
    """The chosen draft's place, the chance that it has no clear mistake, and its doubtful phrases."""

    place: int
    match: float
    doubtful: list[str]


def truest(drafts: Sequence[Draft], logits: np.ndarray, odds_of: Callable[[str], float] | None) -> Truest:
    """The choice among drafts with these logits. `odds_of` gives a phrase's log-odds of being seen."""
    bounds = _bounds(drafts, logits)
    ask = cache(odds_of) if odds_of else None
    found: list[Truest] = []
    for place in ranking(drafts, logits)[:QUESTIONED]:
        if any(each.match >= expit(bounds[place]) for each in found):  # its phrases can only lower it
            break
        odds = {phrase: ask(phrase) for phrase in _phrases(drafts[place].caption)} if ask else {}
        match = expit(bounds[place] + PER_ODDS * (min([SURE_ODDS, *odds.values()]) - SURE_ODDS))
        found.append(Truest(place, float(match), [each for each in odds if odds[each] < DOUBTFUL_ODDS]))
    return max(found, key=lambda each: each.match)


def ranking(drafts: Sequence[Draft], logits: np.ndarray) -> list[int]:
    """The drafts' places, from the one that is likeliest to be true before any phrase is questioned."""
    return np.argsort(-_bounds(drafts, logits), kind="stable").tolist()


def _bounds(drafts: Sequence[Draft], logits: np.ndarray) -> np.ndarray:
    """The log-odds that each draft is true, if all its phrases are seen."""
    log_probabilities = np.array([draft.log_probability for draft in drafts])
    return PER_LOGIT * logits + PER_LOG_PROBABILITY * log_probabilities + BIAS


def _phrases(draft: Chunked) -> list[str]:
    [tags] = load_tagger("textblob")([draft.words])
    return [phrase.text for phrase in noun_phrases(draft.words, tags, "textblob")]
