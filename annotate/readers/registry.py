"""Which reader reads a caption file."""

import json
from collections.abc import Iterator
from pathlib import Path

from capsteer.annotate.corpus.records import Caption
from capsteer.annotate.readers import coco, flickr, table
from capsteer.annotate.settings import CorpusFormat
from capsteer.common.io.text import parse_json, read_json, read_text


def read_captions(path: Path, corpus_format: CorpusFormat = "table") -> Iterator[Caption]:
    """`table` also stands for any other format that the content shows."""
    if corpus_format == "coco":
        return coco.coco_captions(read_json(path), path)
    if corpus_format == "karpathy":
        return coco.karpathy_captions(read_json(path), path)
    if corpus_format == "flickr":
        return flickr.flickr_captions(read_text(path), path)
    return recognise(path)[1]


def recognise(path: Path) -> tuple[CorpusFormat, Iterator[Caption]]:
    """A file's format, and its captions."""
    if path.suffix.lower() == ".parquet":
        return "table", table.parquet_captions(path)
    text = read_text(path)
    if flickr.is_token_file(text):
        return "flickr", flickr.flickr_captions(text, path)
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv") or not (
        suffix in (".json", ".jsonl") or text.lstrip().startswith(("{", "["))
    ):
        return "table", table.delimited_captions(text, path)
    if _is_json_lines(text, suffix):
        return "table", table.json_lines_captions(text, path)
    document = parse_json(text, path)
    if coco.is_karpathy(document):
        return "karpathy", coco.karpathy_captions(document, path)
    if coco.is_coco(document):
        return "coco", coco.coco_captions(document, path)
    return "table", table.json_captions(document, path)


def _is_json_lines(text: str, suffix: str) -> bool:
    first, _, rest = text.strip().partition("\n")
    if suffix == ".jsonl" or not rest:
        return suffix == ".jsonl" and not first.startswith("[")
    try:
        return isinstance(json.loads(first), dict)
    except (ValueError, RecursionError):
        return False
