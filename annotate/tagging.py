"""The tag stage: tokens and POS tags. It stands alone so that new bins or rules tag nothing again."""

from pathlib import Path

from capsteer.annotate.corpus import CAPTIONS
from capsteer.annotate.settings import TaggerName
from capsteer.annotate.taggers import load_tagger
from capsteer.annotate.tokens import words
from capsteer.common.errors import UserError
from capsteer.common.progress import progress
from capsteer.common.settings import Outcome
from capsteer.common.tables import read_columns, write_table

TAGS = "tags.parquet"
CHUNK = 2_000


def tag_corpus(tagger: TaggerName, corpus: Path, out: Path) -> Outcome:
    caption_ids, image_ids, texts = read_columns(corpus / CAPTIONS, "caption_id", "image_id", "text")
    if not texts:
        raise UserError("This corpus has photos only. Use a recipe that reads captions, such as custom.")
    tag = load_tagger(tagger)
    tokens: list[list[str]] = []
    tags: list[list[str]] = []
    with progress("tagging captions", len(texts)) as advance:
        for start in range(0, len(texts), CHUNK):
            chunk = [words(text) for text in texts[start : start + CHUNK]]
            tokens += chunk
            tags += tag(chunk)
            advance(len(chunk))
    write_table(out / TAGS, {"caption_id": caption_ids, "image_id": image_ids, "tokens": tokens, "pos": tags})
    return Outcome({"words": sum(map(len, tokens))})
