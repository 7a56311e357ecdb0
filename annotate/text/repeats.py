"""Repeated phrases, as in "a dog on the beach on the beach"."""

from collections.abc import Sequence


def repeats_trigram(words: Sequence[str]) -> bool:
    """Whether some run of three words occurs twice."""
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    return len(set(trigrams)) < len(trigrams)


def words_that_would_repeat(words: Sequence[str]) -> list[str]:
    """The words that would, if they came next, complete a trigram that the caption already has."""
    trigrams = zip(words, words[1:], words[2:], strict=False)
    return [third for first, second, third in trigrams if [first, second] == list(words[-2:])]
