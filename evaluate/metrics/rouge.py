"""ROUGE-L over token ids, as pycocoevalcap has it: precision and recall are maximised separately."""

from collections.abc import Sequence

from capsteer.annotate.text.ngrams import Ids

BETA = 1.2  # the weight of recall


def rouge_l(candidate: Ids, references: Sequence[Ids]) -> float:
    """The F-score of the longest subsequences that a candidate has in common with its references."""
    places: dict[int, int] = {}
    for place, token in enumerate(candidate):
        places[token] = places.get(token, 0) | 1 << place
    common = [_longest_common(places, len(candidate), reference) for reference in references]
    if not any(common):
        return 0.0
    precision = max(common) / len(candidate)
    recall = max(n / len(reference) for n, reference in zip(common, references, strict=True) if n)
    return (1 + BETA**2) * precision * recall / (recall + BETA**2 * precision)


def _longest_common(places: dict[int, int], length: int, reference: Ids) -> int:
    """The longest common subsequence's length. A row of its table is one integer's bits (Hyyrö 2004)."""
    row = everything = (1 << length) - 1
    for token in reference:
        if matches := row & places.get(token, 0):
            row = ((row + matches) | (row - matches)) & everything
    return length - row.bit_count()
