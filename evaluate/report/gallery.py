"""Pages of photos with their captions and boxes. Each is one HTML file, with its photos and styles inside."""

import io
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL.Image import Image

from capsteer.annotate.annotations import ANNOTATIONS
from capsteer.annotate.chunks.mentions import BOXES, MENTIONS
from capsteer.annotate.grounding.findings import Audit, describe_copies, findings, leaks, read_audit
from capsteer.annotate.grounding.statistics import grounding_note, grounding_rows, read_grounding
from capsteer.annotate.records import CAPTIONS
from capsteer.annotate.text.tokenizers import join_words
from capsteer.annotate.text.vocabulary import Chunked
from capsteer.common.boxes import colour_of
from capsteer.common.parquet import read_columns, read_table
from capsteer.evaluate.artifacts import AUDIT_PAGE, GROUNDING_PAGE, SHUFFLED
from capsteer.evaluate.metrics.registry import MAIN_METRIC, heading
from capsteer.evaluate.report.formats import Table
from capsteer.evaluate.report.runs import Run

THUMBNAIL_SIDE = 360
GROUNDING_PHOTOS = 6  # in each of the two galleries on grounding
COPIES_SHOWN = 12  # photos

Record = dict[str, Any]  # a row of a Parquet table
Span = tuple[str, str]  # words, and the colour of their box or ""


@dataclass(frozen=True)
class Card:
    """One photo in a gallery, with a model's captions of it and its references."""

    image_id: str
    lines: list[tuple[str, list[Span]]]  # a label and a caption
    references: list[str]
    # Each has a colour, and its left, top, width and height in % of the photo.
    boxes: list[tuple[str, list[float]]] = field(default_factory=list)


@dataclass(frozen=True)
class Gallery:
    """Makes the cards and thumbnails of a corpus's photos."""

    corpus: Path
    annotations: Path
    open_photo: Callable[[str], Image | None]  # by its id; None if it is not at hand
    grounded: Path | None = None  # the result of the ground stage, if the report has a section on it
    audited: Path | None = None  # likewise, that of the audit
    _tables: dict[Path, pa.Table] = field(default_factory=dict, init=False)

    def thumbnail(self, image_id: str) -> bytes:
        """A JPEG, or nothing for a photo that is not at hand."""
        jpeg = io.BytesIO()
        if photo := self.open_photo(image_id):
            photo.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
            photo.save(jpeg, "JPEG", quality=75)
        return jpeg.getvalue()

    def across_levels(self, run: Run, count: int) -> list[Card]:
        """Cards of the split's first photos, with a caption at every level."""
        cards = []
        for image_id in run.predictions["image_id"].unique().to_pylist()[:count]:
            rows = [row for row in _of_photo(run.variations, image_id) if row["variation"] != SHUFFLED]
            rows = rows or _of_photo(run.predictions, image_id)[:1]
            labels = [row.get("variation", "").replace("=", " ", 1) for row in rows]
            cards.append(self._card(run, rows, labels))
        return cards

    def across_models(self, runs: Mapping[str, Run], count: int) -> list[Card]:
        """Cards of the split's first photos, with each model's answer to their first reference."""
        first = next(iter(runs.values()))
        cards = []
        for image_id in first.predictions["image_id"].unique().to_pylist()[:count]:
            rows = [_of_photo(run.predictions, image_id)[0] for run in runs.values()]
            cards.append(self._card(first, rows, list(runs)))
        return cards

    def worst(self, run: Run, count: int) -> list[Card]:
        """Cards of the captions with the lowest score by the main metric, one a photo."""
        if MAIN_METRIC not in run.scores.column_names:
            return []
        scores, image_ids = run.scores[MAIN_METRIC].to_numpy(), run.scores["image_id"].to_pylist()
        lowest: dict[str, int] = {}
        for index in scores.argsort(kind="stable").tolist():
            lowest.setdefault(image_ids[index], index)
        name = heading(MAIN_METRIC)
        return [
            self._card(run, run.predictions.slice(index, 1).to_pylist(), [f"{name} {scores[index]:.1f}"])
            for index in list(lowest.values())[:count]
        ]

    def _card(self, run: Run, rows: Sequence[Record], labels: Sequence[str]) -> Card:
        """The card of predictions that all answer one caption of one photo."""
        image_id = rows[0]["image_id"]
        references = self._read(self.corpus / CAPTIONS, image_id, ["caption_id", "image_id", "text"])
        if not run.points:
            lines = [(label, [(row["caption"], "")]) for label, row in zip(labels, rows, strict=True)]
            return Card(image_id, lines, [row["text"] for row in references])

        grounded = run.grounded if "test" in run.model_labelled else None
        annotations = (grounded or self.annotations) / ANNOTATIONS
        regions = self._read(annotations, image_id, ["caption_id", "image_id", "region_ids"])
        sequences = {row["caption_id"]: row["region_ids"] for row in regions}
        chains = sequences[rows[0]["caption_id"]]
        colours = {chain: colour_of(number) for number, chain in enumerate(dict.fromkeys(chains))}
        lines = [
            (label, _spans(row, [colours[chain] for chain in chains]))
            for label, row in zip(labels, rows, strict=True)
        ]
        peers = [row["text"] for row in references if sequences.get(row["caption_id"]) == chains]
        boxes = self._read((grounded or self.corpus) / BOXES, image_id)[0]
        return Card(image_id, lines, peers, _boxes(boxes, colours))

    def _read(self, path: Path, image_id: str, columns: list[str] | None = None) -> list[Record]:
        """A photo's rows of a Parquet file, which is read only once."""
        if path not in self._tables:
            self._tables[path] = read_table(path, columns)
        return _of_photo(self._tables[path], image_id)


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
        _mentions_card(_of_photo(mentions, image_id), texts)
        for image_id in image_ids[:: max(1, len(image_ids) // GROUNDING_PHOTOS)][:GROUNDING_PHOTOS]
    ]
    unsure = mentions.take(mentions["score"].to_numpy().argsort(kind="stable")[:GROUNDING_PHOTOS]).to_pylist()
    least_sure = [_mentions_card([mention], texts, f"score {mention['score']:.3f}") for mention in unsure]
    table = Table("grounding", "Model-labelled regions", header, rows, grounding_note(grounding))
    return GroundingSection(table, gallery, least_sure)


def write_grounding_page(gallery: Gallery, out: Path) -> None:
    """Write the page of the grounding result in `out`, so that it can be checked before any training."""
    section = grounding_section(gallery.corpus, out)
    render("section.html", gallery, out / GROUNDING_PAGE, name="grounding", section=section)


@dataclass(frozen=True)
class AuditSection:
    """What a page shows of an audit."""

    findings: list[str]
    worst: list[Card]
    copies: list[Card]


def audit_section(audit: Audit) -> AuditSection:
    """The section on these findings. Copies in several splits come first."""
    worst = []
    for each in audit["worst"]:
        lines = {f"{each['match']:.3f}": each["text"], "id": each["caption_id"]}
        worst.append(Card(each["image_id"], [(label, [(text, "")]) for label, text in lines.items()], []))
    groups = {image_id: group for group in (*leaks(audit), *audit["copies"]) for image_id in group}
    copies = [
        Card(image_id, [(group[image_id], [(describe_copies(group), "")])], [])
        for image_id, group in list(groups.items())[:COPIES_SHOWN]
    ]
    return AuditSection(findings(audit), worst, copies)


def write_audit_page(gallery: Gallery, out: Path) -> None:
    """Write the page of the audit in `out`."""
    render("section.html", gallery, out / AUDIT_PAGE, name="audit", section=audit_section(read_audit(out)))


def render(template: str, gallery: Gallery, path: Path, /, **values: object) -> None:
    """Write the page of a template in this folder. Its photos come from the gallery."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"base64": lambda data: b64encode(data).decode()}
    environment.globals["thumbnail"] = cache(gallery.thumbnail)
    page = environment.get_template(template).render(values)
    path.write_text(page, encoding="utf-8", errors="replace")  # a folder's name may be no UTF-8


def _mentions_card(mentions: Sequence[Record], texts: dict[str, str], label: str = "") -> Card:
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
    drawn = [(colours[chain], _placed(box)) for chain, of_chain in boxes.items() for box in of_chain]
    return Card(mentions[0]["image_id"], lines, [], drawn)


def _placed(shares: Sequence[float]) -> list[float]:
    """A box's left, top, width and height in % of the photo, from its corners as shares."""
    x1, y1, x2, y2 = shares
    return [round(100 * value, 1) for value in (x1, y1, x2 - x1, y2 - y1)]


def _of_photo(table: pa.Table, image_id: str) -> list[Record]:
    return table.filter(pc.equal(table["image_id"], image_id)).to_pylist()


def _spans(row: Record, colours: list[str]) -> list[Span]:
    """A predicted caption's chunks, each in the colour of its region."""
    colours = [colours[place] for place in row.get("order", ())] or colours
    chunks = Chunked(row["tokens"], row["chunk_ends"][: len(colours)]).chunks()
    return [
        (join_words(words), colour) for words, colour in zip(chunks, [*colours, ""], strict=False) if words
    ]


def _boxes(photo: Record, colours: dict[str, str]) -> list[tuple[str, list[float]]]:
    """The boxes of those entities of a photo that have a colour."""
    extent = 2 * [photo["width"], photo["height"]]
    return [
        (colours[chain], _placed([value / side for value, side in zip(box, extent, strict=True)]))
        for box, chains in zip(photo["boxes"], photo["chains"], strict=True)
        for chain in chains
        if chain in colours
    ]
