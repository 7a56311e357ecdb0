"""The count stage: the vocabulary and the document frequencies of the training split.

It is a stage of its own, so that new levels count nothing again.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from capsteer.annotate.annotations import FREQUENCIES, VOCABULARY
from capsteer.annotate.corpus.records import IMAGES
from capsteer.annotate.stages.tag import TAGS
from capsteer.annotate.text.columns import lengths
from capsteer.annotate.text.ngrams import DocumentFrequencies
from capsteer.annotate.text.vocabulary import END, SPECIAL_WORDS, UNKNOWN, Vocabulary
from capsteer.common.io.files import write_document
from capsteer.common.io.tables import read_table
from capsteer.common.settings import Outcome


def count_corpus(min_count: int, corpus: Path, tagged: Path, out: Path) -> Outcome:
    """Write the vocabulary of words seen `min_count` times, and the n-grams' frequencies, into `out`."""
    images = read_table(corpus / IMAGES)
    captions = read_table(tagged / TAGS, ["image_id", "tokens"])
    photos = images["image_id"].filter(pc.equal(images["split"], "train"))
    has_words = pc.greater(pc.list_value_length(captions["tokens"]), 0)
    training = captions.filter(pc.and_(pc.is_in(captions["image_id"], photos), has_words))

    words, counts = pc.value_counts(pc.list_flatten(training["tokens"])).flatten()
    vocabulary = Vocabulary.from_counts(
        dict(zip(words.to_pylist(), counts.to_pylist(), strict=True)), min_count
    )
    write_document(out / VOCABULARY, {"words": vocabulary.words})
    _frequencies(training, vocabulary).save(out / FREQUENCIES)
    return Outcome({"vocabulary": len(vocabulary) - len(SPECIAL_WORDS)})


def _frequencies(training: pa.Table, vocabulary: Vocabulary) -> DocumentFrequencies:
    """The n-grams' document frequencies, where a document is a photo's captions with their end tokens."""
    photos = training["image_id"].combine_chunks().dictionary_encode()
    rows = photos.indices.to_numpy()
    order = rows.argsort(kind="stable")
    tokens = training["tokens"].take(order)
    ids = pc.index_in(pc.list_flatten(tokens), pa.array(vocabulary.words)).fill_null(UNKNOWN)
    words = lengths(tokens)
    closed = np.insert(ids.to_numpy(), words.cumsum(), END)
    return DocumentFrequencies.count_flat(closed, words + 1, rows[order], len(photos.dictionary))
