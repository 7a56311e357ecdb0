"""Choosing the truest of a model's drafts, and saying how likely it is to be true.

Three signs count: the checker's logit for the whole draft, the model's own log-probability of it, and the
odds with which its base model sees the least sure phrase. Their weights were fitted on model-labelled
mistakes in the starter's captions of COCO's validation photos. There, neither the checker's logit for a
single phrase nor a detector's score added anything.
"""

from collections.abc import Callable, Sequence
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
QUESTIONED = 3  # drafts at most, since each new phrase is a question to the base model

Choice = tuple[Sequence[Draft], np.ndarray]  # the drafts of one caption, and the checker's logits of those
# From pairs of a choice's number and a phrase, the log-odds that each phrase is seen.
OddsOf = Callable[[Sequence[tuple[int, str]]], Sequence[float]]


class Truest(NamedTuple):
    """The chosen draft's place, the chance that it has no clear mistake, and its doubtful phrases."""

    place: int
    match: float
    doubtful: list[str]


def truest(choices: Sequence[Choice], odds_of: OddsOf | None) -> list[Truest]:
    """The draft to give of each choice. All choices' best drafts are questioned together, then the next."""
    bounds = [_bounds(*choice) for choice in choices]
    found: list[list[Truest]] = [[] for _ in choices]
    odds: dict[tuple[int, str], float] = {}
    for turn in range(QUESTIONED):
        questioned = {}
        for number, (drafts, logits) in enumerate(choices):
            for place in ranking(drafts, logits)[turn : turn + 1]:
                # A draft's phrases can only lower its match.
                if all(each.match < expit(bounds[number][place]) for each in found[number]):
                    questioned[number, place] = _phrases(drafts[place].caption) if odds_of else []
        asked = [(number, phrase) for (number, _), phrases in questioned.items() for phrase in phrases]
        if odds_of and (new := [each for each in dict.fromkeys(asked) if each not in odds]):
            odds |= dict(zip(new, odds_of(new), strict=True))
        for (number, place), phrases in questioned.items():
            own = {phrase: odds[number, phrase] for phrase in phrases}
            match = expit(bounds[number][place] + PER_ODDS * (min([SURE_ODDS, *own.values()]) - SURE_ODDS))
            doubtful = [phrase for phrase in own if own[phrase] < DOUBTFUL_ODDS]
            found[number].append(Truest(place, float(match), doubtful))
    return [max(own, key=lambda each: each.match) for own in found]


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
