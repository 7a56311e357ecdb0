"""The tense level of a caption: a finite "be" anywhere, or else the form of the first verb.

Taggers learn from newspapers and misread captions ("a dog runs" as a plural, "a dining table" as a verb),
so a tag is only a hint, checked against the word's neighbours.
"""

from collections.abc import Sequence
from functools import lru_cache

TENSES = ("none", "be", "ing", "verb", "ed")  # the order of the paper's Table 2


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


FINITE_BE = _set("am is are was were 'm 're")
BEFORE_CONTRACTED_IS = _set("it he she there here that what who where")
SINGULAR_DETERMINERS = _set("a an one another each every this")
DETERMINERS = SINGULAR_DETERMINERS | _set("the his her its their my your our some two three four several 's")
PREPOSITIONS = _set(
    "about above across after against along alongside among around at atop behind below beneath beside "
    "between by down for from in inside into near next of off on onto out outside over past through to "
    "toward towards under underneath up upon with"
)
PLURAL_SUBJECTS = _set("people men women children they police")
QUANTITIES = _set("few couple dozen hundred lot")
ING_NOUNS = _set("building ceiling clothing evening morning icing frosting awning railing wedding lightning")
ING_COMPOUNDS = {
    "dining": _set("table tables room area"),
    "living": _set("room rooms area space"),
    "parking": _set("lot lots meter meters garage space spot area sign"),
    "cutting": _set("board boards"),
    "swimming": _set("pool trunks"),
    "shopping": _set("cart carts bag bags mall center"),
    "bathing": _set("suit suits"),
}
# Words that end a caption's noun phrase far more often than they are its verb.
USUALLY_NOUNS = _set("top front water park field side back shirt dress bed table board ball rock snow line")


def tense_of(tokens: Sequence[str], tags: Sequence[str]) -> str:
    for previous, word in zip(["", *tokens], tokens, strict=False):
        if word in FINITE_BE or (word == "'s" and previous in BEFORE_CONTRACTED_IS):
            return "be"
    caption = _Caption(tokens, tags)
    return next(filter(None, map(caption.verb_form, range(len(tokens)))), "none")


@lru_cache(maxsize=1 << 16)
def _can_be_verb(word: str) -> bool:
    """Whether the word, less a final s, has an -ing form: "rides" has "riding"."""
    from textblob.en import lexicon

    stems = {word}
    if word.endswith("s") and not word.endswith(("ss", "us")):
        stems = {word[:-1], word.removesuffix("es"), word.removesuffix("ies") + "y"}
    forms = (form for stem in stems for form in (stem, stem.removesuffix("e"), stem + stem[-1:]))
    return any(len(form) > 1 and lexicon.get(form + "ing") for form in forms)


class _Caption:
    def __init__(self, tokens: Sequence[str], tags: Sequence[str]) -> None:
        # One blank at the end stands for both "before the first word" and "after the last".
        self.words, self.tags = [*tokens, ""], [*tags, ""]

    def verb_form(self, i: int) -> str | None:
        word, tag = self.words[i], self.tags[i]
        if (
            word in DETERMINERS
            or word in PREPOSITIONS
            or self.words[i - 1] in DETERMINERS - {"one", "another"}
        ):
            return None
        if word.endswith("ing") and (tag == "VBG" or _has_vowel(word[:-3])):
            return "ing" if self._is_ing_verb(i) else None
        if tag in ("VBN", "VBD") or (word.endswith("ed") and not word.endswith("eed") and len(word) > 4):
            return "ed" if self._is_ed_verb(i) else None
        return "verb" if self._is_present_verb(i) else None

    def _is_ing_verb(self, i: int) -> bool:
        word, following = self.words[i], self.words[i + 1]
        if word.endswith("thing") and not word.endswith(("athing", "oothing")):
            return False
        if word == "during" or following in ING_COMPOUNDS.get(word, ()):
            return False
        if following in DETERMINERS:
            return i > 0 or self.tags[i] == "VBG"
        return word not in ING_NOUNS and not self._modifies_noun(i)

    def _is_ed_verb(self, i: int) -> bool:
        if self.words[i + 1] in PREPOSITIONS or self.words[i + 1] in DETERMINERS:
            return self.words[i - 1] not in PREPOSITIONS
        before_noun = self._is_nominal(i + 1)
        return self.tags[i].startswith("VB") and not before_noun and not self._modifies_noun(i)

    def _is_present_verb(self, i: int) -> bool:
        word, tag, previous = self.words[i], self.tags[i], self.words[i - 1]
        if word in ("has", "have"):
            return True
        if not self._ends_subject(i - 1) or not (tag.startswith(("VB", "MD")) or _can_be_verb(word)):
            return False
        if tag == "MD":
            return self.tags[i + 1].startswith(("VB", "RB"))
        if not tag.startswith(("VB", "NN")) or self.words[i + 1] == "of":
            return False
        if self.words[i + 1] in DETERMINERS - {"'s"}:
            return True
        plural_subject = self.tags[i - 1] == "NNS" or previous in PLURAL_SUBJECTS
        if not word.endswith("s") or word.endswith(("ss", "us")):
            if plural_subject:
                return previous != "sports"
            return tag in ("VB", "VBP") and word not in USUALLY_NOUNS and not self._is_nominal(i + 1)
        # "A dog runs": a plural noun cannot follow "a", but it can follow "two" or nothing.
        opener = self._phrase_start(i - 1)
        if self.words[opener] in SINGULAR_DETERMINERS and self.words[opener + 1] not in QUANTITIES:
            return True
        first_phrase = opener == 0 and self.words[0] == "the"
        return tag == "VBZ" or (not plural_subject and first_phrase and self.words[i + 1] in PREPOSITIONS)

    def _ends_subject(self, i: int) -> bool:
        if self.tags[i].startswith("JJ"):  # "a man in red runs", but not "a red sign"
            return self.words[i - 1] in ("in", "and") and self.tags[i + 1].startswith("VB")
        return self.tags[i].startswith(("NN", "PRP", "RB", "WP", "WDT", "VB")) or self.words[i] in (
            "that",
            "one",
        )

    def _is_nominal(self, i: int) -> bool:
        return self.tags[i].startswith(("NN", "JJ")) and self.words[i] not in PREPOSITIONS

    def _modifies_noun(self, i: int) -> bool:
        """Whether a participle stands as an adjective: "a young smiling girl", "of running water"."""
        previous = self.words[i - 1]
        if self.tags[i - 1].startswith("JJ"):
            colour_as_noun = self.words[self._phrase_start(i - 1) - 1] == "in"
            return not colour_as_noun and (self._is_nominal(i + 1) or not self.tags[i].startswith("VB"))
        return (i == 0 or previous in PREPOSITIONS or previous == "and") and self._is_nominal(i + 1)

    def _phrase_start(self, i: int) -> int:
        """The first word of the noun phrase that holds word `i`."""
        while i > 0 and self.words[i] not in DETERMINERS:
            previous = self.words[i - 1]
            joins_adjectives = previous == "and" and self.tags[i - 2].startswith("JJ")
            if previous in PREPOSITIONS or (previous == "and" and not joins_adjectives):
                break
            i -= 1
        return i


def _has_vowel(letters: str) -> bool:
    return any(vowel in letters for vowel in "aeiouy")
