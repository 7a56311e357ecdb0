"""Choosing the boxes of a phrase among a photo's candidates.

The constants were chosen on Flickr8k's validation split. R candidates, whose boxes (R, 4) are x1, y1, x2, y2
as shares of the photo, and whose features (R, D + 1) are those of `detectors.owlvit`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from capsteer.common.photos.geometry import area, intersections, overlaps

SIZE_WEIGHT = 0.3  # of a box's log area beside its logit: captions speak of the large things
# How far below the best logit another box of a plural may be, with and without a number.
COUNTED_GAP, UNCOUNTED_GAP = 3.0, 1.0
MOST_BOXES = 10
SAME_THING = 0.7  # the share of the smaller of two boxes inside the other, above which they show one thing
FITS = 0.5  # the overlap from which a predicted box speaks for a user's
LABELLED_SCORE = 0.5  # the least score of a user's box whose label names the phrase
UNSEEN = -30.0  # the logit of a user's box that no predicted box fits


class Question(NamedTuple):
    """A phrase to locate."""

    text: str
    head: str  # its noun
    things: int  # how many it names; 0 for a plural without a number
    labels: frozenset[str] = frozenset()  # those of users' boxes that would name it

    @property
    def texts(self) -> tuple[str, str]:
        """The texts whose queries are averaged. With the noun alone, a colour cannot outvote it."""
        return self.text, f"a {self.head}"


class Located(NamedTuple):
    """The boxes of a phrase, as shares of the photo, and the detector's probability for the first."""

    boxes: list[list[float]]
    score: float


@dataclass(frozen=True)
class Candidates:
    """A photo's predicted boxes, and the user's own with their labels if phrases must choose among those."""

    boxes: np.ndarray
    features: np.ndarray
    own_boxes: np.ndarray | None = None
    own_labels: Sequence[str] = ()

    def locate(self, questions: Sequence[Question], queries: Mapping[str, np.ndarray]) -> list[Located]:
        """The answer to each question. `queries` has those of their `texts`."""
        if not questions:
            return []
        asked = np.array([[queries[text] for text in question.texts] for question in questions]).mean(1)
        logits = asked @ self.features.astype(np.float32).T
        if self.own_boxes is None:
            return [_choose(self.boxes, *pair) for pair in zip(logits, questions, strict=True)]
        fits = overlaps(self.own_boxes, self.boxes) >= FITS
        logits = np.where(fits, logits[:, None], UNSEEN).max(2)
        return [self._among_own(self.own_boxes, *pair) for pair in zip(logits, questions, strict=True)]

    def _among_own(self, boxes: np.ndarray, logits: np.ndarray, question: Question) -> Located:
        """If labels name the phrase, the detector only ranks those boxes. Otherwise it judges all."""
        named = np.array([label in question.labels for label in self.own_labels], bool)
        if not named.any():
            seen = logits > UNSEEN
            return _choose(boxes[seen], logits[seen], question)
        ranked = np.argsort(-_priorities(boxes[named], logits[named]), kind="stable")
        chosen = boxes[named][ranked[: question.things or MOST_BOXES]]
        return Located(chosen.tolist(), max(LABELLED_SCORE, _probability(logits[named][ranked[0]])))


def texts_of(questions: Iterable[Question]) -> set[str]:
    """The texts whose queries the questions need."""
    return {text for question in questions for text in question.texts}


def _choose(boxes: np.ndarray, logits: np.ndarray, question: Question) -> Located:
    """The best box, and for a plural the next best ones that show other things."""
    if not len(boxes):
        return Located([], 0.0)
    chosen = [int(_priorities(boxes, logits).argmax())]
    least = logits.max() - (COUNTED_GAP if question.things else UNCOUNTED_GAP)
    for row in np.argsort(-logits, kind="stable").tolist():
        if len(chosen) == (question.things or MOST_BOXES) or logits[row] < least:
            break
        smaller = np.minimum(area(boxes[row]), area(boxes[chosen]))
        if (intersections(boxes[[row]], boxes[chosen]) < SAME_THING * smaller).all():
            chosen.append(row)
    return Located(boxes[chosen].tolist(), _probability(logits[chosen[0]]))


def _priorities(boxes: np.ndarray, logits: np.ndarray) -> np.ndarray:
    return logits + SIZE_WEIGHT * np.log(area(boxes) + 1e-4)


def _probability(logit: float) -> float:
    return float(np.exp(-np.logaddexp(0, -logit)))
