"""Figures that describe a table of annotations."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from capsteer.annotate.chunks.chunker import boundary_scores, load_chunker
from capsteer.annotate.settings import TaggerName
from capsteer.annotate.text.columns import lengths, tagged_captions
from capsteer.annotate.text.vocabulary import Vocabulary


def describe_split(captions: pa.Table, training: pa.Table, vocabulary: Vocabulary) -> dict[str, Any]:
    """Shares are in %. Diversity and novelty are those of Lindh et al."""
    words, sentences = pc.list_flatten(captions["tokens"]), pc.binary_join(captions["tokens"], " ")
    figures = {
        "photos": _distinct(captions["image_id"]),
        "captions": len(captions),
        "mean_length": len(words) / len(captions),
        "distinct_words": _distinct(words),
        "vocabulary_coverage": _share_in(words, vocabulary.words),
        "diversity": 100 * _distinct(sentences) / len(captions),
    }
    if captions is not training:
        figures["novelty"] = 100 - _share_in(sentences, pc.binary_join(training["tokens"], " "))
    if "chunk_ends" in captions.column_names:
        counts = lengths(captions["chunk_ends"])
        figures |= {"next_tokens": int(counts.sum()), "captions_without_region": int((counts == 0).sum())}
    if "example_id" in captions.column_names:
        figures["examples"] = _distinct(captions["example_id"])
    return figures


def score_chunker(captions: pa.Table, tagger: TaggerName) -> dict[str, float]:
    """The POS chunker against the captions' own markup."""
    chunk = load_chunker(tagger)
    predicted = (ends for tokens, tags in tagged_captions(captions) for ends in map(chunk, tokens, tags))
    return boundary_scores(predicted, captions["chunk_ends"].to_pylist())


def _distinct(values: pa.ChunkedArray) -> int:
    return pc.count_distinct(values).as_py()


def _share_in(values: pa.ChunkedArray, known: Sequence[str] | pa.ChunkedArray) -> float:
    value_set = known if isinstance(known, pa.ChunkedArray) else pa.array(known)
    return 100 * pc.mean(pc.is_in(values, value_set)).as_py()
