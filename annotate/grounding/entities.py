"""Linking a photo's located phrases into entities, so that captions of the same things share references.

The overlaps were chosen on Flickr8k's validation split.
"""

from collections.abc import Sequence

import numpy as np

from capsteer.annotate.chunks.phrases import count_of, head_of
from capsteer.annotate.grounding.matches import Match
from capsteer.annotate.text.tokenizers import words
from capsteer.common.photos.geometry import hull, overlaps

# The overlap from which two phrases name one thing: with the same noun, and with different ones.
SAME_NOUN, OTHER_NOUN = 0.5, 0.7


def link(matches: Sequence[Match]) -> list[int]:
    """For each of a photo's matches, the place of the one that stands for its entity: the surest.

    Different nouns in one caption are different things, however much they overlap, as a man and his coat do.
    """
    phrases = [words(match.phrase) or [match.phrase] for match in matches]
    heads = list(map(head_of, phrases))
    is_single = [count_of(phrase) == 1 for phrase in phrases]
    hulls = np.reshape([hull(match.boxes) for match in matches], (-1, 4))
    overlap = overlaps(hulls, hulls).tolist()
    members: dict[int, list[int]] = {}  # by the match that stands for them

    def can_join(own: int, first: int) -> bool:
        others = members[first]
        needed = SAME_NOUN if any(heads[other] == heads[own] for other in others) else OTHER_NOUN
        rivals = (other for other in others if matches[other].caption_id == matches[own].caption_id)
        return (
            overlap[own][first] >= needed
            and is_single[own] == is_single[first]
            and all(heads[other] == heads[own] for other in rivals)
        )

    firsts = list(range(len(matches)))
    for own in sorted(firsts, key=lambda place: -matches[place].score):
        fitting = [first for first in members if can_join(own, first)]
        firsts[own] = max(
            fitting, key=lambda first: (heads[first] == heads[own], overlap[own][first]), default=own
        )
        members.setdefault(firsts[own], []).append(own)
    return firsts
