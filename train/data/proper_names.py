"""Generated variants of a caption that name a place, a time or a person.

Users ask for such names more than for any other word, and a corpus of captions has hardly any. Without these
variants, the model writes "a Lisbon dog". A variant is only ever learned with its name among the keywords.
"""

from random import Random
from typing import NamedTuple

from capsteer.annotate.chunks.chunker import PEOPLE, count_of, phrase_start
from capsteer.annotate.text.tokenizers import character_span, words

# By their preposition.
PLACES_AND_TIMES = {
    "in": "Amsterdam, Bangkok, Berlin, Boston, Brazil, Buenos Aires, Cairo, California, Cape Town, Chicago, "
    "Cornwall, Dublin, Edinburgh, Ghana, Hanoi, Hong Kong, Hyde Park, India, Istanbul, Italy, Japan, Kraków, "
    "Lagos, London, Los Angeles, Madrid, Marrakesh, Mexico, Montreal, Mumbai, New Zealand, Norway, Ohio, "
    "Paris, Peru, Prague, Queensland, Rome, Seoul, Sydney, Tuscany, Vancouver, Vienna, Yosemite, Zürich, "
    "1987, 1999, 2006, 2014, 2023, February, July, October",
    "at": "Bondi Beach, Christmas, Disneyland, Easter, Heathrow, Lake Tahoe, Oktoberfest, Wimbledon",
    "on": "Broadway, Halloween, Main Street, Sunday, Thanksgiving",
}
MEN = "Ahmed, Ben, Carlos, Chen, Dad, David, Grandpa, Hiroshi, Ivan, Jamal, Luca, Mr Okoye, Oliver, Raj, Tom"
WOMEN = "Aisha, Anna, Chloe, Dr Novak, Emma, Fatima, Grandma, Ingrid, Mei, Mum, Olga, Priya, Sarah, Zoe"
GIVEN_NAMES = {
    **dict.fromkeys(PEOPLE, f"{MEN}, {WOMEN}"),
    **dict.fromkeys(("man", "boy", "guy"), MEN),
    **dict.fromkeys(("woman", "girl", "lady"), WOMEN),
}
PERSON = 0.5  # the probability that a caption which opens with one person gets a name, and no place

Span = tuple[int, int]  # the place of a phrase's first word, and that after its last


class Caption(NamedTuple):
    """A caption as its corpus has it, with its tokens, their tags, and the ends of its chunks."""

    text: str
    tokens: list[str]
    tags: list[str]
    ends: list[int]


def with_proper_name(caption: Caption, random: Random) -> tuple[Caption, Span]:
    """The variant and its name: "A man sits" becomes "Tom sits", or "A man sits in Rome"."""
    text, tokens, tags, ends = caption
    end = next((place + 1 for place, word in enumerate(tokens) if word in PEOPLE), 0)
    is_subject = end and not phrase_start(tokens, tags, end) and count_of(tokens[:end]) == 1
    is_whole = tags[end : end + 1] != ["NN"] and all(each >= end for each in ends)
    if is_subject and is_whole and random.random() < PERSON:
        name = random.choice(GIVEN_NAMES[tokens[end - 1]].split(", "))
        size = len(words(name))
        return Caption(
            name + text[character_span(text, tokens, 0, end)[1] :],
            words(name) + tokens[end:],
            ["NNP"] * size + tags[end:],
            [each - end + size for each in ends],
        ), (0, size)
    phrases = [(word, name) for word, names in PLACES_AND_TIMES.items() for name in names.split(", ")]
    preposition, name = random.choice(phrases)
    longer = [*tokens, preposition, *words(name)]
    tags = [*tags, "IN", *["NNP"] * len(words(name))]
    text = f"{text.rstrip().rstrip(' .!')} {preposition} {name}."
    return Caption(text, longer, tags, ends), (len(tokens) + 1, len(longer))
