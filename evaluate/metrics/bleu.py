"""Corpus BLEU-1 to BLEU-4 over token ids, vectorised, with pycocoevalcap's smoothing and reference length."""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np

from capsteer.annotate.text.ngrams import MAX_ORDER, Ids, combine, count_ngrams, equal_pairs

TINY, SMALL = 1e-15, 1e-9  # added to numerators and to denominators


def bleu(
    candidates: Sequence[Ids], references: Sequence[Sequence[Ids]], repeats: np.ndarray | None = None
) -> list[float]:
    """BLEU-1 to BLEU-4 of all candidates together, each against its own group of references.

    With `repeats`, each candidate counts so many times.
    """
    repeats = np.ones(len(candidates), int) if repeats is None else repeats
    owners = np.repeat(np.arange(len(references)), [len(group) for group in references])
    ours, theirs = count_ngrams(candidates), count_ngrams(list(chain(*references)))
    i, j = equal_pairs(combine(ours.key, ours.row), combine(theirs.key, owners[theirs.row]))
    allowed = np.zeros_like(ours.count)
    np.maximum.at(allowed, i, theirs.count[j])
    right = np.bincount(ours.order, repeats[ours.row] * np.minimum(ours.count, allowed), MAX_ORDER)
    written = np.bincount(ours.order, repeats[ours.row] * ours.count, MAX_ORDER)

    closest = sum(
        times * min((abs(len(ids) - len(candidate)), len(ids)) for ids in group)[1]
        for candidate, group, times in zip(candidates, references, repeats.tolist(), strict=True)
    )
    ratio = (written[0] + TINY) / (closest + SMALL)
    brevity = math.exp(1 - 1 / ratio) if ratio < 1 else 1.0
    precisions = ((right + TINY) / (written + SMALL)).cumprod()
    return (brevity * precisions ** (1 / np.arange(1, MAX_ORDER + 1))).tolist()
