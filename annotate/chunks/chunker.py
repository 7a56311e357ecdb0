"""Chunk ends for captions without markup: a logistic regression on each word's neighbourhood.

`scripts/fit_chunker.py` fits the weights, on the training split of Flickr30k Entities.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from capsteer.annotate.settings import TaggerName
from capsteer.annotate.text.taggers import Tokens
from capsteer.common.io.files import read_document

NEXT_WORD = "NEXT"  # tokens are lower case, so no word is mistaken for it
Ends = Sequence[int]  # the number of words before each NEXT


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
