"""Words and their ids."""

from collections.abc import Iterable, Mapping, Sequence

PAD, START, END, UNKNOWN, NEXT = range(5)
SPECIAL_WORDS = ("<pad>", "<start>", "<end>", "<unk>", "<next>")


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        """`words` is in id order, the special ones first."""
        self.words = list(words)
        self._ids = {word: index for index, word in enumerate(words)}

    @classmethod
    def from_counts(cls, counts: Mapping[str, int], min_count: int) -> "Vocabulary":
        kept = [word for word, count in counts.items() if count >= min_count]
        return cls([*SPECIAL_WORDS, *sorted(kept, key=lambda word: (-counts[word], word))])

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, tokens: Sequence[str]) -> list[int]:
        """Ids, closed by the end token."""
        return [*(self._ids.get(token, UNKNOWN) for token in tokens), END]

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self.words[index] for index in ids if index not in (PAD, START, END, NEXT)]
