"""Columns of token lists, without a Python string for every word."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from capsteer.annotate.tagging import CHUNK


def lengths(column: pa.ChunkedArray) -> np.ndarray:
    return pc.list_value_length(column).to_numpy()


def tagged_captions(table: pa.Table) -> Iterator[tuple[list[list[str]], list[list[str]]]]:
    """Tokens and tags, a few thousand captions at a time."""
    for batch in table.select(["tokens", "pos"]).to_batches(CHUNK):
        yield _as_lists(batch["tokens"]), _as_lists(batch["pos"])


def _as_lists(column: pa.ListArray) -> list[list[str]]:
    encoded = column.flatten().dictionary_encode()
    flat = np.array(encoded.dictionary.to_pylist(), object)[encoded.indices.to_numpy()].tolist()
    offsets = column.offsets.to_numpy()
    return [flat[start:end] for start, end in pairwise((offsets - offsets[0]).tolist())]
