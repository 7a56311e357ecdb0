"""Changing the boxes of a caption's phrases. Other phrases that named the same entity keep theirs."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from capsteer.annotate.chunks.markup import NOT_VISUAL, PhotoBoxes
from capsteer.annotate.corpus.records import Caption
from capsteer.annotate.corrections.table import CaptionKey, Correction, by_caption, merged, phrase_name
from capsteer.common.errors import UserError
from capsteer.common.io.files import value_digest
from capsteer.common.photos.box_text import Box, write_entity
from capsteer.common.photos.names import NameRule, PhotoNames


def phrase_names(phrases: Iterable[str]) -> list[str]:
    """What the table calls each of a caption's phrases. A second "a dog" is "a dog #2"."""
    seen: Counter[str] = Counter()
    names = []
    for name in map(phrase_name, phrases):
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return names


def boxes_digest(corrections: Sequence[Correction]) -> str:
    """What the corrections add to the key of the stage that holds the boxes. It is empty without any."""
    rows = sorted((row.image, row.caption, *each) for row in corrections for each in row.boxes.items())
    return value_digest(rows) if rows else ""


def on_photo(boxes: Sequence[Box], width: float, height: float, place: str) -> list[Box]:
    """The boxes, clipped to a photo of that size. One that lies outside it is refused."""
    clipped = [(max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)) for x1, y1, x2, y2 in boxes]
    if any(x2 <= x1 or y2 <= y1 for x1, y1, x2, y2 in clipped):
        raise UserError(
            f"{place}: a box of {write_entity(boxes)} lies outside the photo's {width:g}x{height:g} pixels. "
            "Correct it."
        )
    return list(dict.fromkeys(clipped))


def chain_for(boxes: Sequence[Box], entities: Mapping[str, Iterable[Sequence[float]]]) -> str:
    """The entity of a photo that has these boxes, to the pixel, or else a new number."""

    def rounded(boxes: Iterable[Sequence[float]]) -> set[tuple[int, ...]]:
        return {tuple(map(round, box)) for box in boxes}

    same = (chain for chain, own in entities.items() if rounded(own) == rounded(boxes))
    return next(same, str(1 + max((int(chain) for chain in entities if chain.isdecimal()), default=0)))


class BoxCorrections:
    """The rows that correct boxes. It notes which of them are used, so that the others can be named."""

    def __init__(self, corrections: Sequence[Correction], photos: PhotoNames, rule: NameRule) -> None:
        self._rows: dict[CaptionKey, dict[str, Correction]] = {}  # by the caption as it reads now, and phrase
        self._unused: dict[tuple[str, str], None] = {}
        wanted = corrections if any(row.boxes for row in corrections) else ()
        for (image_id, text), rows in by_caption(wanted, photos, rule).items():
            if image_id and not (total := merged(rows)).drop:
                by_phrase = {name: row for row in rows for name in row.boxes}
                self._rows.setdefault((image_id, total.new_caption or text), {}).update(by_phrase)
                self._unused |= {(row.place, name): None for name, row in by_phrase.items()}
        self.image_ids = {image_id for (image_id, _), rows in self._rows.items() if rows}

    def of(
        self, image_id: str, text: str, phrases: Iterable[str], width: float, height: float
    ) -> dict[int, list[Box]]:
        """The new boxes of a caption's phrases, by their places. A phrase that loses its boxes has none."""
        rows = self._rows.get((image_id, text), {})
        found = {}
        for place, name in enumerate(phrase_names(phrases) if rows else ()):
            if row := rows.get(name):
                found[place] = on_photo(row.boxes[name], width, height, row.place)
                self._unused.pop((row.place, name), None)
        return found

    def warning(self) -> str:
        """The warning about the rows whose phrase was never asked for, or nothing."""
        listed = "".join(f"\n  {place}: no phrase is {name!r}" for place, name in self._unused)
        return listed and f"These corrections of boxes no longer apply. Update or delete them.{listed}"


def correct_markup(
    captions: Sequence[Caption], photos: Mapping[str, PhotoBoxes], corrections: BoxCorrections
) -> None:
    """Change the captions' marked phrases and the photos' boxes in place."""
    by_photo: dict[str, list[Caption]] = {}
    for caption in captions:
        if caption.image_id in corrections.image_ids:
            by_photo.setdefault(caption.image_id, []).append(caption)
    for image_id, of_photo in by_photo.items():
        photo = photos[image_id]
        chains = {mention.chain for caption in of_photo for mention in caption.mentions} | photo.grounded
        entities = {
            chain: [box for box, owners in photo.chains.items() if chain in owners]
            for chain in sorted(chains)
        }
        for caption in of_photo:
            mentions = list(caption.mentions)
            phrases = [caption.text[mention.start : mention.end] for mention in mentions]
            changed = corrections.of(image_id, caption.text, phrases, photo.width, photo.height)
            for place, boxes in changed.items():
                chain = chain_for(boxes, entities) if boxes else NOT_VISUAL
                if boxes and chain not in entities:
                    entities[chain] = list(boxes)
                    for box in boxes:
                        photo.chains.setdefault(box, []).append(chain)
                mentions[place] = mentions[place]._replace(chain=chain)
            caption.mentions = tuple(mentions)
