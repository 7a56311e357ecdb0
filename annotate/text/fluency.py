"""Two faults of a caption: stopping in mid-phrase ("a dog with a"), and repeating a phrase."""

import re
from collections.abc import Sequence
from itertools import product

from capsteer.annotate.text import lexicon as known
from capsteer.annotate.text.taggers import Tokens

ARTICLES = known.word_set("a an the its their his")
# Prepositions that mostly end a caption as adverbs ("two dogs play outside") are left out.
UNFINISHED = ARTICLES | known.word_set(
    "and or but while as that who whose which very is are am was were has have at atop beside between during "
    "for from in into next of onto to toward towards upon with against among amongst wearing under through "
    "across near without like each"
)
# These prepositions end a caption only as the particle of certain verbs, as in "a boy looks on".
MOTION = "walk|runn?|ran|pass|go|driv|rid|fl[yi]|swimm?|float|rac|sail|roll|mov"
PARTICLE_OF = {
    particle: re.compile(f"(?:{stems})(?:e|e?s|ed|ing)?")
    for particle, stems in {
        "on": "look|watch|go|hold|hang|cheer",
        "by": f"{MOTION}|stand|close|passer",
        "along": f"{MOTION}|follow",
        "over": "bend|bent|lean|fall|toppl|tipp?|roll|flipp?|hunch|all",
    }.items()
}
WEARS = known.word_set("with has have having put puts putting")  # as in "a man with a hat on"


def ends_badly(tokens: Tokens, tags: Tokens) -> bool:
    """True after a word that needs another, and after an article that is followed by adjectives alone."""
    if not tokens or tokens[-1] in UNFINISHED:
        return True
    if tokens[-1] in PARTICLE_OF:
        return not _is_particle(tokens[-1], tokens[:-1])
    for word, tag in zip(reversed(tokens), reversed(tags), strict=True):
        if word in ARTICLES:
            return True
        describes = word in known.COLOURS or word == "and" or tag.startswith("JJ")
        if not describes or word in known.USUALLY_NOUNS or word == "other":
            break
    return False


def _is_particle(word: str, before: Tokens) -> bool:
    """Whether a last word such as "on" completes what comes before it, and so needs no object."""
    if not before:
        return False
    previous = before[-1]
    if PARTICLE_OF[word].fullmatch(previous):
        return True
    is_thing = previous not in UNFINISHED and (not previous.endswith("ing") or previous in known.ING_NOUNS)
    openers = [each for each in before if each in WEARS or each in known.PREPOSITIONS]
    return word == "on" and is_thing and bool(openers) and openers[-1] in WEARS


def repeats_trigram(words: Sequence[str]) -> bool:
    """Whether some run of three words occurs twice."""
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    return len(set(trigrams)) < len(trigrams)


def words_that_would_loop(words: Sequence[str]) -> list[str]:
    """The words that would, if they came next, say the last one or two again, at once or after "and"."""
    looping = []
    for size, gap in product((1, 2), ([], ["and"])):
        run = list(words[-(2 * size - 1 + len(gap)) :])
        if run[size:] == gap + run[: size - 1] and len(run) >= size:
            looping.append(run[size - 1])
    return looping


def words_that_would_repeat(words: Sequence[str]) -> list[str]:
    """The words that would, if they came next, complete a trigram that the caption already has."""
    trigrams = zip(words, words[1:], words[2:], strict=False)
    return [third for first, second, third in trigrams if [first, second] == list(words[-2:])]
