"""Which captions of two annotation results are the same. Ids cannot say, as a deleted row moves them."""

from collections import defaultdict
from difflib import SequenceMatcher

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

ALIKE = 0.5  # an edited caption shares more than this part of its words with the old one
MOST_CANDIDATES = 20  # of a photo's unpaired captions, that an edited one is compared with


def pair_captions(before: pa.Table, after: pa.Table) -> np.ndarray:
    """For each row of `after`, its row in `before`, or -1.

    A photo's captions with equal words pair up in order. Of the rest, those that are alike count as edited.
    """
    contents = [_contents(table) for table in (before, after)]
    codes = pa.chunked_array([*contents[0].chunks, *contents[1].chunks]).combine_chunks().dictionary_encode()
    old, new = (
        _numbered(part) for part in np.split(codes.indices.to_numpy().astype(np.int64), [len(before)])
    )
    partners = pc.index_in(pa.array(new), pa.array(old)).fill_null(-1).to_numpy().copy()

    unpaired = defaultdict(list)
    left = np.setdiff1d(np.arange(len(before)), partners)
    for row, caption in zip(left.tolist(), _rows(before, left), strict=True):
        unpaired[caption["image_id"]].append((row, caption["tokens"]))
    rows = np.flatnonzero(partners < 0)
    for row, caption in zip(rows, _rows(after, rows), strict=True):
        candidates = unpaired[caption["image_id"]]
        likeness = [
            SequenceMatcher(None, tokens, caption["tokens"]).ratio()
            for _, tokens in candidates[:MOST_CANDIDATES]
        ]
        if max(likeness, default=0) > ALIKE:
            partners[row] = candidates.pop(likeness.index(max(likeness)))[0]
    return partners


def _contents(table: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(table["image_id"], pc.binary_join(table["tokens"], " "), "\0")


def _numbered(codes: np.ndarray) -> np.ndarray:
    """The codes made distinct, each by the number of equal ones before it."""
    order = codes.argsort(kind="stable")
    earlier = np.empty_like(codes)
    earlier[order] = np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
    return codes << 32 | earlier


def _rows(table: pa.Table, rows: np.ndarray) -> list[dict]:
    return table.select(["image_id", "tokens"]).take(rows).to_pylist()
