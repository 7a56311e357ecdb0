"""Keywords: the names of regions and the words to include, as a pretrained captioner reads them.

They stand between the photo's prefix and the caption, as " (about dog | ball; with sunset)". Training draws
them from each reference caption's own phrases, and often leaves them out.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Self

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.annotate.chunks.chunker import count_of, load_chunker, phrase_start
from capsteer.annotate.settings import TaggerName
from capsteer.annotate.signals.controls import NO_LEVEL
from capsteer.annotate.text import lexicon
from capsteer.annotate.text.tokenizers import character_span, join_words
from capsteer.train.data.codec import Codec
from capsteer.train.data.proper_names import Caption, Span, with_proper_name

# Each piece has an owner: the number of the region that it names, counted from 1, or one of these.
INCLUDED, NOBODY = 0, -1
Keywords = tuple[tuple[int, int], ...]  # each piece's id and its owner

# The probabilities with which a reference caption is learned in each way.
PLAIN = 0.3  # with neither regions nor words
WITH_REGIONS = 0.65  # of the others
WITH_NAME = 0.9  # for each of its regions
WITH_PROPER_NAME = 0.15  # as a generated variant
WITH_OTHERS = 0.35  # with words to include beside its regions or its proper name
WHOLE_PHRASE = 0.3  # "brown dog" for a keyword, and not "dog"
WITH_PREPOSITION = 0.3  # "on the beach" for a phrase to include
ALL_OPEN, EACH_OPEN = 0.3, 0.15  # the probabilities with which training leaves levels open
REGION_COUNTS = (1, 2, 2, 2, 3, 100)  # one is drawn, and a caption keeps at most so many of its regions
WORD_COUNTS = (1, 1, 2, 2, 3)
MOST_NOUNS = 300  # that a model keeps of its corpus
CONTENT_TAGS = ("NN", "JJ", "VB")  # their starts
FUNCTION_WORDS = lexicon.DETERMINERS | lexicon.PREPOSITIONS | lexicon.FINITE_BE | lexicon.ALWAYS_VERBS


def encode_keywords(codec: Codec, names: Sequence[str], include: Sequence[str]) -> Keywords:
    """The pieces for the regions' names, of which any may be empty, and for the words to include."""
    groups = {
        "about": [(name, number) for number, name in enumerate(names, 1) if name],
        "with": [(phrase, INCLUDED) for phrase in include],
    }
    parts: list[tuple[str, int]] = []
    for opener, phrases in groups.items():
        for place, (phrase, owner) in enumerate(phrases):
            before = " |" if place else f"; {opener}" if parts else f" ({opener}"
            parts += [(before, NOBODY), (f" {phrase}", owner)]
    parts += [(")", NOBODY)] * bool(parts)
    return tuple((piece, owner) for text, owner in parts for piece in codec.ids_of(text))


def commonest_nouns(photos: Sequence[AnnotatedPhoto], tagger: TaggerName) -> dict[str, int]:
    """The nouns by which the captions name one visible thing, with their counts. Photos need their tags."""
    counts: Counter[str] = Counter()
    for photo in photos:
        for caption, (tokens, tags) in enumerate(zip(photo.tokens, photo.tags, strict=True)):
            ends = photo.chunk_ends[caption] if photo.regions else load_chunker(tagger)(tokens, tags)
            nouns = (tokens[end - 1] for end in ends if tags[end - 1].startswith("NN"))
            counts.update(noun for noun in nouns if noun.isalpha() and count_of([noun]) == 1)
    return dict(counts.most_common(MOST_NOUNS))


@dataclass(frozen=True)
class KeywordSampler:
    """Draws what a user might have asked for, for each caption of a photo that has its texts and tags."""

    codec: Codec
    max_words: int
    counts: Counter[str]  # of the training captions' words

    @classmethod
    def of(cls, codec: Codec, max_words: int, photos: Sequence[AnnotatedPhoto]) -> Self:
        return cls(
            codec, max_words, Counter(word for photo in photos for tokens in photo.tokens for word in tokens)
        )

    def __call__(self, photo: AnnotatedPhoto, seed: int) -> AnnotatedPhoto:
        """The photo with keywords for its captions, each of which keeps only some of its regions."""
        random = Random(seed)
        drawn = replace(photo, texts=[], tokens=[], levels=[], chunk_ends=[], regions=[], keywords=[])
        for number, tokens in enumerate(photo.tokens):
            text = photo.texts[number] if photo.texts else join_words(tokens)
            own = Caption(text, tokens, photo.tags[number], photo.chunk_ends[number] if photo.regions else [])
            caption, kept, keywords = self._draw(own, random)
            drawn.texts.append(caption.text)
            drawn.tokens.append(caption.tokens)
            levels = photo.levels[number]
            drawn.levels.append(levels if caption is own else (NO_LEVEL,) * len(levels))
            drawn.keywords.append(keywords)
            if photo.regions:
                drawn.chunk_ends.append([caption.ends[each] for each in kept])
                drawn.regions.append(tuple(photo.regions[number][each] for each in kept))
        return drawn

    def _draw(self, caption: Caption, random: Random) -> tuple[Caption, list[int], Keywords]:
        """The caption or a variant of it, the places of the regions that it keeps, and its keywords."""
        if random.random() < PLAIN:
            return caption, [], ()
        proper = None
        if random.random() < WITH_PROPER_NAME:
            variant, span = with_proper_name(caption, random)
            caption, proper = (variant, span) if len(variant.tokens) <= self.max_words else (caption, None)
        _, tokens, tags, ends = caption
        kept: list[int] = []
        if random.random() < (WITH_REGIONS / 2 if proper else WITH_REGIONS):
            kept = sorted(random.sample(range(len(ends)), min(len(ends), random.choice(REGION_COUNTS))))
        names = [
            proper if proper and proper[1] == ends[each] else _phrase(tokens, tags, ends[each], random)
            for each in kept
        ]
        include = [proper] if proper and proper not in names else []
        if random.random() < (WITH_OTHERS if kept or proper else 1):
            include += self._to_include(tokens, tags, [*names, *include], random)
        random.shuffle(include)
        named = [_as_typed(caption, span) * (span == proper or random.random() < WITH_NAME) for span in names]
        return (
            caption,
            kept,
            encode_keywords(self.codec, named, [_as_typed(caption, span) for span in include]),
        )

    def _to_include(
        self, tokens: Sequence[str], tags: Sequence[str], names: Sequence[Span], random: Random
    ) -> list[Span]:
        """Phrases that overlap none of the names. Rare words are likelier, as in users' requests."""
        taken = {place for span in names for place in range(*span)}
        spans = []
        for _ in range(random.choice(WORD_COUNTS)):
            free = [
                place
                for place, (word, tag) in enumerate(zip(tokens, tags, strict=True))
                if tag.startswith(CONTENT_TAGS) and word not in FUNCTION_WORDS and place not in taken
            ]
            if not free:
                break
            [last] = random.choices(free, [(self.counts[tokens[place]] or 1) ** -0.5 for place in free])
            span = last, last + 1
            if tags[last].startswith("NN"):
                span = _phrase(tokens, tags, last + 1, random, WITH_PREPOSITION)
            spans.append(span if taken.isdisjoint(range(*span)) else (last, last + 1))
            taken.update(range(*span))
        return spans


def _phrase(
    tokens: Sequence[str], tags: Sequence[str], end: int, random: Random, with_preposition: float = 0.0
) -> Span:
    """The noun that ends there, or at times its phrase: without the determiner, or with a preposition."""
    if random.random() >= WHOLE_PHRASE:
        return end - 1, end
    start = phrase_start(tokens, tags, end)
    if start and tokens[start - 1] in lexicon.PREPOSITIONS and random.random() < with_preposition:
        return start - 1, end
    return min(start + (tokens[start] in lexicon.DETERMINERS), end - 1), end


def _as_typed(caption: Caption, span: Span) -> str:
    """Those words with the capitals of the caption's text, unless they owe theirs to opening it."""
    text = caption.text if span[0] or caption.tags[0] == "NNP" else ""
    typed = text[slice(*character_span(text, caption.tokens, *span))]
    return " ".join(typed.split()) or join_words(caption.tokens[slice(*span)])
