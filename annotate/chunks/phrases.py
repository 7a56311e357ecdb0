"""Noun phrases for captions without markup: what a detector is asked to locate.

A phrase ends where the chunker ends a chunk, since that has learned which nouns have a box ("a dog", but not
"the air"). It begins where its POS tags say.
"""

from typing import NamedTuple

from capsteer.annotate.chunks.chunker import load_chunker
from capsteer.annotate.settings import TaggerName
from capsteer.annotate.signals import lexicon
from capsteer.annotate.text.taggers import Tokens
from capsteer.annotate.text.tokenizers import join_words

SEVERAL = 0  # the count of a plural that has no number
NUMBER_WORDS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
COUNTS = {word: count for count, word in enumerate(NUMBER_WORDS, 2)}
COUNTS |= {str(count): count for count in range(2, 11)} | {"both": 2, "couple": 2, "pair": 2}
ONE_THING = lexicon.word_set(
    "pants jeans shorts trunks trousers overalls glasses sunglasses goggles scissors"
)
# Data sets of boxes have one label for all of these.
PEOPLE = lexicon.word_set(
    "person people man men woman women boy girl child children kid baby toddler guy lady adult teenager teen "
    "couple player rider skier surfer snowboarder skateboarder batter catcher pitcher worker chef someone"
)
MODIFIERS = ("JJ", "NN", "CD", "VBN", "RB")  # the starts of their tags
JOINERS = ("and", "&")


class Phrase(NamedTuple):
    """A noun phrase, as the place of its first word and that after its last."""

    start: int
    end: int
    text: str


def noun_phrases(tokens: Tokens, tags: Tokens, tagger: TaggerName) -> list[Phrase]:
    """The phrases of a caption that are likely to name something visible."""
    phrases = []
    earliest = 0
    for end in load_chunker(tagger)(tokens, tags):
        start = end - 1
        while start > earliest and tokens[start] not in lexicon.DETERMINERS and _extends(tokens, tags, start):
            start -= 1
        phrases.append(Phrase(start, end, join_words(tokens[start:end])))
        earliest = end
    return phrases


def _extends(tokens: Tokens, tags: Tokens, start: int) -> bool:
    """Whether the word before a phrase belongs to it."""
    word, tag = tokens[start - 1], tags[start - 1]
    before = tokens[start - 2] if start > 1 else ""
    if word in JOINERS:  # "a black and white dog"
        return before in lexicon.COLOURS or (start > 1 and tags[start - 2].startswith("JJ"))
    if tag.startswith("VB") and before in lexicon.BEFORE_NOUNS_ONLY:  # "a smiling girl"
        return True
    if lexicon.stems(word) & lexicon.USUALLY_VERBS or word in lexicon.PREPOSITIONS:
        return False
    return word in lexicon.DETERMINERS or word in lexicon.COLOURS or tag.startswith(MODIFIERS)


def head_of(words: Tokens) -> str:
    """The noun that a phrase is about: its last word before any preposition but "of"."""
    attached = lexicon.PREPOSITIONS - {"of"}
    return next((words[i - 1] for i in range(1, len(words) - 1) if words[i] in attached), words[-1])


def count_of(words: Tokens) -> int:
    """How many things a phrase names, or SEVERAL."""
    head = head_of(words)
    is_plural = lexicon.has_final_s(head) or head in lexicon.PLURALS or head == "couple"
    if not is_plural or head in ONE_THING:
        return 1
    return next((COUNTS[word] for word in words[: words.index(head) + 1] if word in COUNTS), SEVERAL)


def labels_of(words: Tokens) -> frozenset[str]:
    """The labels of boxes that name a phrase: its head, also with the words before it, as in "teddy bear"."""
    head = head_of(words)
    end = words.index(head)
    nouns = {head, *lexicon.stems(head)}
    labels = {" ".join([*words[start:end], noun]) for start in range(end + 1) for noun in nouns}
    return frozenset(labels | ({"person"} if nouns & PEOPLE else set()))
