"""Chunk ends and noun phrases for captions without markup, from a logistic regression on nearby words.

`scripts/fit_chunker.py` fits the weights, on the training split of Flickr30k Entities.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from capsteer.annotate.settings import TaggerName
from capsteer.annotate.text import lexicon
from capsteer.annotate.text.taggers import Tokens
from capsteer.annotate.text.tokenizers import join_words
from capsteer.common.files import read_document

NEXT_WORD = "NEXT"  # tokens are lower case, so no word is mistaken for it
Ends = Sequence[int]  # the number of words before each NEXT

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


def weights_file(tagger: TaggerName) -> Path:
    """The file of the weights that were fitted on one tagger's tags."""
    return Path(__file__).with_name(f"{tagger}.json")


def word_features(tokens: Tokens, tags: Tokens) -> Iterator[tuple[str, ...]]:
    """For each word, the facts that bear on whether a chunk ends after it."""
    words = ["", "", *(token.lstrip("'") for token in tokens), "", ""]  # the tokenisers differ on 's
    marks = ["", "", *tags, "", ""]
    opener = ""  # the last preposition or verb: "in the background" seldom has a box
    for i in range(2, len(words) - 2):
        yield (
            "bias",
            f"word {words[i]}",
            f"word-1 {words[i - 1]}",
            f"word+1 {words[i + 1]}",
            f"tag {marks[i]}",
            f"tags+1 {marks[i]} {marks[i + 1]}",
            f"tags+2 {marks[i]} {marks[i + 1]} {marks[i + 2]}",
            f"tags-1+1 {marks[i - 1]} {marks[i]} {marks[i + 1]}",
            f"tags-2 {marks[i - 2]} {marks[i - 1]} {marks[i]}",
            f"word,tag+1 {words[i]} {marks[i + 1]}",
            f"word+1,tag+2 {words[i + 1]} {marks[i + 2]}",
            f"opener,tag {opener} {marks[i]}",
        )
        if marks[i].startswith(("IN", "TO", "VB")):
            opener = words[i]


@cache
def load_chunker(tagger: TaggerName) -> Callable[[Tokens, Tokens], list[int]]:
    """A function from a caption's tokens and tags to its chunk ends."""
    weights = read_document(weights_file(tagger))["weights"]

    def chunk(tokens: Tokens, tags: Tokens) -> list[int]:
        scores = (sum(weights.get(name, 0) for name in features) for features in word_features(tokens, tags))
        return [position for position, score in enumerate(scores, 1) if score > 0]

    return chunk


def with_next(tokens: Tokens, ends: Ends) -> list[str]:
    """The tokens with the word NEXT after each chunk, for reading."""
    marked = list(tokens)
    for end in reversed(ends):
        marked.insert(end, NEXT_WORD)
    return marked


def boundary_scores(predicted: Iterable[Ends], marked: Iterable[Ends]) -> dict[str, float]:
    """Precision, recall and F1 of exact positions, pooled over captions."""
    pairs = [(set(ours), set(theirs)) for ours, theirs in zip(predicted, marked, strict=True)]
    right = sum(len(ours & theirs) for ours, theirs in pairs)
    found = sum(len(ours) for ours, _ in pairs)
    wanted = sum(len(theirs) for _, theirs in pairs)
    return {
        "precision": right / max(1, found),
        "recall": right / max(1, wanted),
        "F1": 2 * right / max(1, found + wanted),
    }


class NounPhrase(NamedTuple):
    """A noun phrase, as the place of its first word and that after its last."""

    start: int
    end: int
    text: str


def noun_phrases(tokens: Tokens, tags: Tokens, tagger: TaggerName) -> list[NounPhrase]:
    """The phrases of a caption that are likely to name something visible.

    A phrase ends where the chunker ends a chunk, since that has learned which nouns have a box ("a dog", but
    not "the air"). It begins where its tags say.
    """
    phrases = []
    earliest = 0
    for end in load_chunker(tagger)(tokens, tags):
        start = phrase_start(tokens, tags, end, earliest)
        phrases.append(NounPhrase(start, end, join_words(tokens[start:end])))
        earliest = end
    return phrases


def phrase_start(tokens: Tokens, tags: Tokens, end: int, earliest: int = 0) -> int:
    """The place of the first word of the noun phrase that ends before the place `end`."""
    start = end - 1
    while start > earliest and tokens[start] not in lexicon.DETERMINERS and _extends(tokens, tags, start):
        start -= 1
    return start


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
