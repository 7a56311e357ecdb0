"""Words and their ids."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from capsteer.annotate.text.tokenizers import join_words

PAD, START, END, UNKNOWN, NEXT = range(5)
SPECIAL_WORDS = ("<pad>", "<start>", "<end>", "<unk>", "<next>")


class Chunked(NamedTuple):
    """A caption's words, and the places of the NEXT tokens among them."""

    words: list[str]
    chunk_ends: list[int]  # the number of words before each NEXT

    def chunks(self) -> list[list[str]]:
        """The words before each NEXT, and lastly those after all of them."""
        return [self.words[start:end] for start, end in pairwise([0, *self.chunk_ends, len(self.words)])]

    @property
    def text(self) -> str:
        """The caption to read."""
        return join_words(self.words)


class Sentence(Chunked):
    """A caption that was written as text, and so has capitals and punctuation that its words lack."""

    text = ""


class Vocabulary:
    """The words that a model knows, each with an id. The special tokens have the first ids."""

    def __init__(self, words: Sequence[str]) -> None:
        """`words` is in id order, the special ones first."""
        self.words = list(words)
        self._ids = {word: index for index, word in enumerate(words)}

    @classmethod
    def from_counts(cls, counts: Mapping[str, int], min_count: int) -> "Vocabulary":
        """The vocabulary of the words seen at least `min_count` times, the commonest first."""
        kept = [word for word, count in counts.items() if count >= min_count]
        return cls([*SPECIAL_WORDS, *sorted(kept, key=lambda word: (-counts[word], word))])

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, tokens: Sequence[str], chunk_ends: Sequence[int] = ()) -> list[int]:
        """Ids, with NEXT after each chunk, closed by the end token."""
        ids = [self._ids.get(token, UNKNOWN) for token in tokens]
        for end in reversed(chunk_ends):
            ids.insert(end, NEXT)
        return [*ids, END]

    def decode(self, ids: Iterable[int]) -> list[str]:
        """The words of the ids, without padding, start, end and NEXT tokens."""
        return [self.words[index] for index in ids if index not in (PAD, START, END, NEXT)]

    def decode_chunks(self, ids: Sequence[int]) -> Chunked:
        """The words of the ids, and the places of their NEXT tokens."""
        places = [place for place, index in enumerate(ids) if index == NEXT]
        return Chunked(self.decode(ids), [place - earlier for earlier, place in enumerate(places)])
