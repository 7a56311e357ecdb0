"""Arrow columns of token lists, handled without making a Python string for every word."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

CHUNK = 5_000  # captions in one part of a table; nothing to do with the chunks that NEXT closes


def lengths(column: pa.ChunkedArray) -> np.ndarray:
    """The length of each list in a column."""
    return pc.list_value_length(column).to_numpy()


def in_parts(table: pa.Table) -> Iterator[pa.RecordBatch]:
    """The table in parts of a few thousand captions, to be sent to workers.

    They are copies, because a slice would travel with its whole table.
    """
    return (batch.take(np.arange(len(batch))) for batch in table.combine_chunks().to_batches(CHUNK))


def tokens_and_tags(captions: pa.RecordBatch) -> tuple[list[list[str]], list[list[str]]]:
    """The captions' tokens and their tags, as Python lists."""
    return _as_lists(captions["tokens"]), _as_lists(captions["pos"])


def tagged_captions(table: pa.Table) -> Iterator[tuple[list[list[str]], list[list[str]]]]:
    """The tokens and tags of a table, one part at a time, so that few lists are held at once."""
    return map(tokens_and_tags, table.select(["tokens", "pos"]).to_batches(CHUNK))


def _as_lists(column: pa.ListArray) -> list[list[str]]:
    """A column as Python lists, in which equal words are one string."""
    encoded = column.flatten().dictionary_encode()
    flat = np.array(encoded.dictionary.to_pylist(), object)[encoded.indices.to_numpy()].tolist()
    offsets = column.offsets.to_numpy()
    return [flat[start:end] for start, end in pairwise((offsets - offsets[0]).tolist())]
