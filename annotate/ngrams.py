"""N-gram counts and document frequencies for CIDEr-D, as flat arrays.

An n-gram is a 64-bit hash of its token ids, so that counting and joining are array operations.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from capsteer.common.tables import read_table, write_table

MAX_ORDER = 4
EMPTY_NGRAM = 0  # in every document, so its stored frequency is the number of documents

Ids = Sequence[int]


def combine(hashes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Hashes extended by one integer each, scrambled by the SplitMix64 finaliser."""
    x = hashes + (values.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@dataclass(frozen=True)
class Ngrams:
    """One entry for each distinct n-gram of each row."""

    row: np.ndarray
    order: np.ndarray  # 0 for single words
    key: np.ndarray
    count: np.ndarray


def count_ngrams(captions: Sequence[Ids], rows: np.ndarray | None = None) -> Ngrams:
    """Each caption is a row of its own, unless `rows` pools them."""
    lengths = np.fromiter(map(len, captions), np.int64, len(captions))
    tokens = np.fromiter(chain.from_iterable(captions), np.int64, lengths.sum())
    row_at = np.repeat(np.arange(len(captions)) if rows is None else rows, lengths)
    end_at = np.repeat(lengths.cumsum(), lengths)

    starts, keys = np.arange(len(tokens)), np.full(len(tokens), EMPTY_NGRAM, np.uint64)
    parts = []
    for order in range(MAX_ORDER):
        fits = starts + order < end_at[starts]
        starts = starts[fits]
        keys = combine(keys[fits], tokens[starts + order])
        _, first, count = np.unique(combine(keys, row_at[starts]), return_index=True, return_counts=True)
        parts.append((row_at[starts[first]], np.full(len(first), order), keys[first], count))
    return Ngrams(*(np.concatenate(column) for column in zip(*parts, strict=True)))


@dataclass(frozen=True)
class DocumentFrequencies:
    keys: np.ndarray  # sorted, EMPTY_NGRAM first
    counts: np.ndarray

    @classmethod
    def count(cls, documents: Sequence[Sequence[Ids]]) -> "DocumentFrequencies":
        """A document is the set of captions of one example."""
        rows = np.repeat(np.arange(len(documents)), [len(document) for document in documents])
        keys, counts = np.unique(count_ngrams(list(chain(*documents)), rows).key, return_counts=True)
        return cls(np.insert(keys, 0, EMPTY_NGRAM), np.insert(counts, 0, len(documents)))

    def inverse(self, keys: np.ndarray) -> np.ndarray:
        """ln N - ln max(1, df) of each n-gram."""
        position = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        frequency = np.where(self.keys[position] == keys, self.counts[position], 1)
        return np.log(self.counts[0]) - np.log(frequency)

    def save(self, path: Path) -> None:
        write_table(path, {"ngram": self.keys, "documents": self.counts})

    @classmethod
    def load(cls, path: Path) -> "DocumentFrequencies":
        table = read_table(path)
        return cls(table["ngram"].to_numpy(), table["documents"].to_numpy())
