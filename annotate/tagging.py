"""The tag stage: tokens, POS tags and marked chunks. It stands alone so that new rules tag nothing again."""

from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from capsteer.annotate.corpus import CAPTIONS
from capsteer.annotate.entities_tokens import entities_words
from capsteer.annotate.settings import AnnotateSettings, TokenizerName
from capsteer.annotate.taggers import load_tagger
from capsteer.annotate.tokens import words
from capsteer.common.bulk import collector_paused
from capsteer.common.errors import UserError
from capsteer.common.progress import progress
from capsteer.common.settings import Outcome
from capsteer.common.tables import read_table, write_table

TAGS = "tags.parquet"
CHUNK = 5_000
WORDS, POSITIONS = pa.list_(pa.string()), pa.list_(pa.int32())
TOKENIZERS: dict[TokenizerName, Callable[[str], list[str]]] = {"ptb": words, "entities": entities_words}


@collector_paused()
def tag_corpus(settings: AnnotateSettings, corpus: Path, out: Path) -> Outcome:
    captions = read_table(corpus / CAPTIONS)
    if not len(captions):
        raise UserError("This corpus has photos only. Use a recipe that reads captions, such as custom.")
    tokenize, tag = TOKENIZERS[settings.tokenizer], load_tagger(settings.tagger)
    parts, word_count = [], 0
    with progress("tagging captions", len(captions)) as advance:
        for batch in captions.to_batches(CHUNK):
            tokens = [tokenize(text) for text in batch["text"].to_pylist()]
            columns = {name: batch[name] for name in ("caption_id", "image_id")}
            columns |= {"tokens": pa.array(tokens, WORDS), "pos": pa.array(tag(tokens), WORDS)}
            if "mentions" in batch.schema.names:
                columns |= _marked_chunks(batch, tokens, tokenize)
            parts.append(pa.table(columns))
            word_count += sum(map(len, tokens))
            advance(len(batch))
    write_table(out / TAGS, pa.concat_tables(parts))
    return Outcome({"words": word_count})


def _marked_chunks(
    captions: pa.RecordBatch, tokens: list[list[str]], tokenize: Callable[[str], list[str]]
) -> dict[str, pa.Array]:
    """A chunk ends with each phrase whose entity has a box, repeated ones too."""
    ends, regions = [], []
    for text, mentions, own in zip(
        captions["text"].to_pylist(), captions["mentions"].to_pylist(), tokens, strict=True
    ):
        grounded = [mention for mention in mentions if mention["has_box"]]
        ends.append([min(len(tokenize(text[: mention["end"]])), len(own)) for mention in grounded])
        regions.append([mention["chain"] for mention in grounded])
    return {"chunk_ends": pa.array(ends, POSITIONS), "region_ids": pa.array(regions, WORDS)}
