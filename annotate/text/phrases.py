"""Finding a user's word or phrase in a caption: as whole words, in any case, and in singular or plural.

Both are compared as terms, which are runs of letters and digits. So "dog" is in "the dog's bed" and "shirt"
in "a t-shirt", but "cat" is not in "catches".
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from unicodedata import normalize

from capsteer.annotate.text.lexicon import word_set

Terms = tuple[str, ...]

TERM = re.compile(r"[^\W_]+")
# Words that only look like a noun's other number: "as" is no plural of "a", nor "its" of "it".
UNINFLECTED = word_set("a an as is it its his hi has was us i we he she they this these that those the news")


def terms(text: str) -> Terms:
    """The text's runs of letters and digits, in one case."""
    return tuple(TERM.findall(normalize("NFC", text).casefold()))


def places_of(phrase: Terms, text: Sequence[str]) -> list[int]:
    """The places among a text's terms at which the phrase begins."""
    return [
        start
        for start in range(len(text) - len(phrase) + 1)
        if all(is_same_word(term, text[start + offset]) for offset, term in enumerate(phrase))
    ]


def has_phrase(text: str, phrase: str) -> bool:
    """Whether the phrase is in the text. One without a term is in every text."""
    return bool(places_of(terms(phrase), terms(text)))


def is_same_word(first: str, second: str) -> bool:
    """Whether two terms are one word, in the same number or not."""
    return first == second or first in _plurals(second) or second in _plurals(first)


def plural(noun: str) -> str:
    """The usual plural of a noun, which may have several words."""
    from textblob.en.inflect import pluralize

    return pluralize(noun, classical=False)


@lru_cache(maxsize=1 << 16)
def _plurals(term: str) -> frozenset[str]:
    """What the term's plural may be: that of the rules, and the regular ones, as in "persons" and "buses"."""
    if term in UNINFLECTED:
        return frozenset()
    ending = "es" if term.endswith(("s", "x", "z", "ch", "sh", "o")) else "s"
    return frozenset([plural(term), f"{term}s", term + ending]) - UNINFLECTED
