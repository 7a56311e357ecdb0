"""Commands that work on captions and annotations."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, cast, get_args

from typer import Argument, Option

from capsteer.annotate.chunks.chunker import load_chunker, with_next
from capsteer.annotate.corpus.records import clean_caption
from capsteer.annotate.settings import TaggerName
from capsteer.annotate.signals.tense import tense_of
from capsteer.annotate.summary import diff as difference
from capsteer.annotate.text.taggers import load_tagger
from capsteer.annotate.text.tokenizers import words
from capsteer.common.errors import UserError, suggest
from capsteer.common.io.text import decode
from capsteer.pipeline.cli.options import AsJson

TaggerOption = Annotated[str, Option(help="spacy or textblob.")]


def levels(tagger: TaggerOption = "spacy") -> None:
    """Label captions from stdin, one a line: words, tense, caption."""
    for caption, tokens, tags in _tagged_lines(_tagger_name(tagger)):
        print(len(tokens), tense_of(tokens, tags), caption, sep="\t")


def chunks(tagger: TaggerOption = "spacy") -> None:
    """Put NEXT into captions from stdin, one a line: number of NEXTs, tokens with NEXT, caption."""
    name = _tagger_name(tagger)
    for caption, tokens, tags in _tagged_lines(name):
        ends = load_chunker(name)(tokens, tags)
        print(len(ends), " ".join(with_next(tokens, ends)), caption, sep="\t")


def diff(
    old: Annotated[Path, Argument(metavar="OLD", help="A folder that `capsteer annotate` printed.")],
    new: Annotated[Path, Argument(metavar="NEW")],
    examples: Annotated[int, Option(min=0, help="How many to show of each change.")] = 3,
    as_json: AsJson = False,
) -> None:
    """Count the labels that differ between two annotation results."""
    found = difference.compare(old, new, examples)
    print(json.dumps(found, indent=1) if as_json else difference.format_diff(found))


def _tagger_name(written: str) -> TaggerName:
    if written not in get_args(TaggerName):
        raise UserError(f"Unknown tagger '{written}'. {suggest(written, get_args(TaggerName))}")
    return cast(TaggerName, written)


def _tagged_lines(tagger: TaggerName) -> Iterator[tuple[str, list[str], list[str]]]:
    """Every line of stdin, blank ones too, so that output lines match input lines."""
    tag = load_tagger(tagger)
    text = decode(sys.stdin.buffer.read(), "standard input")
    lines = text.removesuffix("\n").split("\n") if text else []
    captions = [clean_caption(line, f"standard input, line {number}") for number, line in enumerate(lines, 1)]
    tokens = [words(caption) for caption in captions]
    return zip(captions, tokens, tag(tokens), strict=True)
