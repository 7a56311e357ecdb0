"""Grounding to look at: its figures, a gallery and the least sure cases, as a page or in the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from capsteer.annotate.corpus.records import CAPTIONS
from capsteer.annotate.grounding.figures import grounding_note, grounding_rows, read_grounding
from capsteer.annotate.grounding.stage import MENTIONS
from capsteer.common.colours import colour_of
from capsteer.common.io.tables import read_columns, read_table
from capsteer.evaluate.artifacts import GROUNDING_PAGE
from capsteer.evaluate.report.formats import Table
from capsteer.evaluate.report.gallery import Card, Gallery, Span, placed
from capsteer.evaluate.report.templates import render

PHOTOS = 6  # of each gallery

Mention = dict[str, Any]  # a row of mentions.parquet


@dataclass(frozen=True)
class GroundingSection:
    """What a page shows of a grounding result."""

    table: Table
    gallery: list[Card]
    least_sure: list[Card]


def grounding_section(corpus: Path, grounded: Path) -> GroundingSection:
    """The section on the result in the folder `grounded`."""
    grounding = read_grounding(grounded)
    header, *rows = grounding_rows(grounding)
    texts = dict(zip(*read_columns(corpus / CAPTIONS, "caption_id", "text"), strict=True))
    mentions = read_table(grounded / MENTIONS)
    mentions = mentions.filter(mentions["has_box"])
    image_ids = mentions["image_id"].unique().to_pylist()
    gallery = [
        _card(mentions.filter(pc.equal(mentions["image_id"], image_id)).to_pylist(), texts)
        for image_id in image_ids[:: max(1, len(image_ids) // PHOTOS)][:PHOTOS]
    ]
    unsure = mentions.take(mentions["score"].to_numpy().argsort(kind="stable")[:PHOTOS]).to_pylist()
    least_sure = [_card([mention], texts, f"score {mention['score']:.3f}") for mention in unsure]
    table = Table("grounding", "Model-labelled regions", header, rows, grounding_note(grounding))
    return GroundingSection(table, gallery, least_sure)


def write_grounding_page(gallery: Gallery, out: Path) -> None:
    """Write the page of the grounding result in `out`, so that it can be checked before any training."""
    render("grounding.html", gallery, out / GROUNDING_PAGE, grounding=grounding_section(gallery.corpus, out))


def _card(mentions: Sequence[Mention], texts: dict[str, str], label: str = "") -> Card:
    """The card of some mentions of one photo, with a line for each of their captions."""
    boxes = {mention["chain"]: mention["boxes"] for mention in mentions}
    colours = {chain: colour_of(number) for number, chain in enumerate(boxes)}
    lines = []
    for number, caption_id in enumerate(dict.fromkeys(mention["caption_id"] for mention in mentions), 1):
        text, done = texts[caption_id], 0
        spans: list[Span] = []
        for mention in mentions:
            if mention["caption_id"] == caption_id and done <= mention["start"] < mention["end"]:
                spans.append((text[done : mention["start"]], ""))
                spans.append((text[mention["start"] : mention["end"]], colours[mention["chain"]]))
                done = mention["end"]
        lines.append((label or str(number), [*spans, (text[done:], "")]))
    drawn = [(colours[chain], placed(box)) for chain, of_chain in boxes.items() for box in of_chain]
    return Card(mentions[0]["image_id"], lines, [], drawn)
