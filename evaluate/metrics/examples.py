"""Examples without their repeats.

Each of a photo's captions asks for a prediction, and few of those differ. Scoring every one against all of
the photo's captions would take time and memory that grow with the square of their number.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from capsteer.annotate.text.ngrams import DocumentFrequencies


@dataclass(frozen=True)
class Examples:
    """The distinct pairs of a candidate and a group of references, among N examples."""

    candidates: list[Sequence[str]]  # one for each pair
    groups: list[Sequence[Sequence[str]]]
    group_of_pair: np.ndarray
    pair_of_example: np.ndarray  # (N,)

    @classmethod
    def of(
        cls, candidates: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]]
    ) -> "Examples":
        """The pairs of `candidates[i]` and `references[i]`. Two examples share a group if it is one list."""
        groups = {id(group): group for group in references}
        numbers = {identity: number for number, identity in enumerate(groups)}
        pairs: dict[tuple[tuple[str, ...], int], int] = {}
        pair_of_example = [
            pairs.setdefault((tuple(tokens), numbers[id(group)]), len(pairs))
            for tokens, group in zip(candidates, references, strict=True)
        ]
        return cls(
            [list(tokens) for tokens, _ in pairs],
            list(groups.values()),
            np.array([group for _, group in pairs], int),
            np.array(pair_of_example, int),
        )

    @property
    def references(self) -> list[Sequence[Sequence[str]]]:
        """Each pair's references."""
        return [self.groups[group] for group in self.group_of_pair]

    @cached_property
    def ids(self) -> tuple[list[list[int]], list[list[list[int]]]]:
        """The candidates and the groups, with a number for each distinct token."""
        return number_tokens(self.candidates, self.groups)

    def frequencies(self) -> DocumentFrequencies:
        """The references' document frequencies, with one document for each of the N examples."""
        repeats = np.bincount(self.group_of_pair[self.pair_of_example])
        return DocumentFrequencies.count(self.ids[1], repeats)


def number_tokens(
    candidates: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]]
) -> tuple[list[list[int]], list[list[list[int]]]]:
    """The same captions, with a number for each distinct token."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    number = numbers.__getitem__
    theirs = [[list(map(number, tokens)) for tokens in group] for group in references]
    return [list(map(number, tokens)) for tokens in candidates], theirs
