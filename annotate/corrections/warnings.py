"""What may be wrong with an annotated caption, for a review to filter by."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from capsteer.annotate.signals.controls import Controls
from capsteer.annotate.text.fluency import repeats_trigram
from capsteer.annotate.text.ngrams import lengths, tagged_captions
from capsteer.common.console import progress

BAD_ENDING = "bad ending"
REPEAT = "repeated trigram"
TOO_LONG = "too long to train on"
RARE_WORD = "word outside the vocabulary"
NO_BOX = "phrase without a box"


def find_warnings(
    table: pa.Table, controls: Controls, vocabulary: list[str], max_words: int
) -> dict[str, np.ndarray]:
    """For each warning about text, which of the annotated captions it applies to."""
    endings, repeats = [], []
    with progress("checking captions", len(table)) as advance:
        for tokens, tags in tagged_captions(table):
            endings.append(controls.bad_endings(tokens, tags))
            repeats.append(np.fromiter(map(repeats_trigram, tokens), bool))
            advance(len(tokens))
    counts = lengths(table["tokens"])
    known = pc.is_in(pc.list_flatten(table["tokens"]), pa.array(vocabulary, pa.string())).to_numpy()
    rare = np.zeros(len(table), bool)
    rare[np.repeat(np.arange(len(table)), counts)[~known]] = True
    return {
        BAD_ENDING: np.concatenate(endings),
        REPEAT: np.concatenate(repeats),
        TOO_LONG: counts > max_words,
        RARE_WORD: rare,
    }
