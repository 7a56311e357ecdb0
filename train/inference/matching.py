"""How likely a model's drafts are to be true of their photo, and which of their phrases are doubtful."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from capsteer.annotate.chunks.chunker import noun_phrases
from capsteer.annotate.grounding.checker import Checker
from capsteer.annotate.text.taggers import load_tagger
from capsteer.annotate.text.vocabulary import Chunked
from capsteer.train.decode.search import Draft

PER_LOGIT, PER_LOG_PROBABILITY, BIAS = 0.157, 0.205, 0.739


def matches(checker: Checker, photo: np.ndarray, drafts: Sequence[Draft]) -> np.ndarray:
    """For each draft, the chance that it has no clear mistake."""
    logits = checker(photo, [draft.caption.text for draft in drafts])
    log_probabilities = np.array([draft.log_probability for draft in drafts])
    return expit(PER_LOGIT * logits + PER_LOG_PROBABILITY * log_probabilities + BIAS)


def doubtful_phrases(checker: Checker, photo: np.ndarray, draft: Chunked) -> list[str]:
    """The noun phrases of an English draft that the photo may not show."""
    [tags] = load_tagger("textblob")([draft.words])
    phrases = [phrase.text for phrase in noun_phrases(draft.words, tags, "textblob")]
    return [phrase for phrase, logit in zip(phrases, checker(photo, phrases), strict=True) if logit < 0]
