"""Rehearsal: what a model that can be steered already is asked while it learns a small corpus.

With one caption a photo, the photo decides the length, and the model would unlearn to heed it. So at times
a caption is cut short after a phrase, and learned at that length. Keywords give it away, and so are rare.
"""

from dataclasses import dataclass, replace
from random import Random

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.annotate.signals.controls import NO_LEVEL, Controls
from capsteer.annotate.text import lexicon
from capsteer.annotate.text.tokenizers import character_span
from capsteer.train.data.keywords import ALL_OPEN, EACH_OPEN, KeywordSampler

SHORTENED, WITH_KEYWORDS = 0.25, 0.3  # the probabilities for a photo, the second if not the first
FEWEST_WORDS = 3
PHRASE_OPENERS = lexicon.PREPOSITIONS - {"of", "to"} | {"and"}


@dataclass(frozen=True)
class Rehearsal:
    """Draws the form in which a photo's captions are learned, and the levels that are left open."""

    keywords: KeywordSampler
    controls: Controls

    def __call__(self, photo: AnnotatedPhoto, seed: int) -> AnnotatedPhoto:
        random = Random(seed)
        if random.random() < SHORTENED and (shorter := self._shortened(photo, random)):
            return shorter
        if random.random() < WITH_KEYWORDS:
            photo = self.keywords(photo, random.getrandbits(32))
        return replace(photo, levels=[_opened(levels, random) for levels in photo.levels])

    def _shortened(self, photo: AnnotatedPhoto, random: Random) -> AnnotatedPhoto | None:
        """The photo with the beginnings of its captions, if any of them has a phrase to spare."""
        texts, tokens = [], []
        for text, own, tags in zip(photo.texts, photo.tokens, photo.tags, strict=True):
            ends = []
            for count in range(FEWEST_WORDS, min(len(own), self.keywords.max_words)):
                _, end = character_span(text, own, 0, count)
                is_followed = own[count] in PHRASE_OPENERS or text[end:].startswith((",", "."))
                ends += [(count, end)] * (is_followed and tags[count - 1].startswith(("NN", "RB")))
            if ends:
                count, end = random.choice(ends)
                texts.append(text[:end])
                tokens.append(own[:count])
        if not texts:
            return None
        levels = list(map(tuple, self.controls.label(tokens).tolist()))
        return AnnotatedPhoto(photo.image_id, tokens=tokens, levels=levels, texts=texts)


def _opened(levels: tuple[int, ...], random: Random) -> tuple[int, ...]:
    all_open = random.random() < ALL_OPEN
    return tuple(NO_LEVEL if all_open or random.random() < EACH_OPEN else level for level in levels)
