"""Columns of token lists, without a Python string for every word."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

CHUNK = 5_000


def lengths(column: pa.ChunkedArray) -> np.ndarray:
    return pc.list_value_length(column).to_numpy()


def in_parts(table: pa.Table) -> Iterator[pa.RecordBatch]:
    """A few thousand captions at a time. They are copies: a slice would travel with its whole table."""
    return (batch.take(np.arange(len(batch))) for batch in table.combine_chunks().to_batches(CHUNK))


def tokens_and_tags(captions: pa.RecordBatch) -> tuple[list[list[str]], list[list[str]]]:
    return _as_lists(captions["tokens"]), _as_lists(captions["pos"])


def tagged_captions(table: pa.Table) -> Iterator[tuple[list[list[str]], list[list[str]]]]:
    return map(tokens_and_tags, table.select(["tokens", "pos"]).to_batches(CHUNK))


def _as_lists(column: pa.ListArray) -> list[list[str]]:
    encoded = column.flatten().dictionary_encode()
    flat = np.array(encoded.dictionary.to_pylist(), object)[encoded.indices.to_numpy()].tolist()
    offsets = column.offsets.to_numpy()
    return [flat[start:end] for start, end in pairwise((offsets - offsets[0]).tolist())]
