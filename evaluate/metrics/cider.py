"""CIDEr-D over token ids, vectorised. It is both the metric and the training reward."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from capsteer.annotate.text.ngrams import (
    MAX_ORDER,
    DocumentFrequencies,
    Ids,
    Ngrams,
    combine,
    count_ngrams,
    equal_pairs,
)
from capsteer.evaluate.metrics.examples import Examples

SIGMA = 6.0  # of the Gaussian length term, in words


def cider_d(
    candidates: Sequence[Ids],
    references: Sequence[Sequence[Ids]],
    frequencies: DocumentFrequencies,
    groups: np.ndarray | None = None,
    length_term: bool = True,
) -> np.ndarray:
    """Each candidate's score against `references[groups[i]]`, by default against `references[i]`."""
    groups = np.arange(len(candidates)) if groups is None else groups
    sizes = np.array([len(group) for group in references])
    flat_references = list(chain(*references))
    reference_groups = np.repeat(np.arange(len(references)), sizes)

    ours, our_weight, our_norm = _weigh(candidates, frequencies)
    theirs, their_weight, their_norm = _weigh(flat_references, frequencies)
    i, j = equal_pairs(combine(ours.key, groups[ours.row]), combine(theirs.key, reference_groups[theirs.row]))

    similarity = np.minimum(our_weight[i], their_weight[j]) * their_weight[j] / (our_norm[i] * their_norm[j])
    if length_term:
        difference = _lengths(candidates)[ours.row[i]] - _lengths(flat_references)[theirs.row[j]]
        similarity *= np.exp(-(difference**2) / (2 * SIGMA**2))
    return 10 * np.bincount(ours.row[i], similarity, len(candidates)) / (MAX_ORDER * sizes[groups])


def corpus_cider_d(
    candidates: Sequence[Sequence[str]], references: Sequence[Sequence[Sequence[str]]]
) -> np.ndarray:
    """Scores of tokenised captions, with frequencies from these references, one document per example."""
    return cider_of_examples(Examples.of(candidates, references))


def cider_of_examples(examples: Examples) -> np.ndarray:
    """The score of each of the examples, repeats included."""
    return cider_d(*examples.ids, examples.frequencies(), examples.group_of_pair)[examples.pair_of_example]


def _weigh(
    captions: Sequence[Ids], frequencies: DocumentFrequencies
) -> tuple[Ngrams, np.ndarray, np.ndarray]:
    """N-grams, their tf-idf weights, and for each the norm of its caption's vector of that order."""
    ngrams = count_ngrams(captions)
    weight = ngrams.count * frequencies.inverse(ngrams.key)
    vector = ngrams.row * MAX_ORDER + ngrams.order
    norm = np.sqrt(np.bincount(vector, weight**2))[vector]
    return ngrams, weight, np.where(norm > 0, norm, 1.0)


def _lengths(captions: Sequence[Ids]) -> np.ndarray:
    return np.fromiter(map(len, captions), np.int64, len(captions))
