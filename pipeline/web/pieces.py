"""A caption in pieces, so that the page can give a phrase the colour of the region that it names."""

from collections.abc import Mapping

from capsteer.annotate.chunks.chunker import phrase_start
from capsteer.annotate.text.phrases import TERM, places_of, terms
from capsteer.annotate.text.taggers import load_tagger
from capsteer.pipeline.web.schemas import Piece
from capsteer.train.inference.request import PhotoCaption


def pieces_of(result: PhotoCaption, labels: Mapping[int, str]) -> list[Piece]:
    """The caption, cut where its chunks end. A chunk has its letters, but not its case or punctuation.

    `labels` has, by their places, the names of regions that the model was not told.
    """
    letters = [place for place, character in enumerate(result.caption) if character.isalnum()]
    pieces, start, counted = [], 0, 0
    for place, chunk in enumerate(chunk for chunk in result.chunks if chunk.boxes):
        counted = min(len(letters), counted + sum(map(str.isalnum, chunk.text)))
        end = letters[counted - 1] + 1 if counted else 0
        text, name = result.caption[start:end], labels.get(place, chunk.name)
        phrase = _phrase_naming(text, name) if name else ""
        # A name that the search has placed may stand there as another, as a dog's does.
        is_trusted = not name or (place not in labels and "regions" not in result.missed)
        phrase = phrase or (text.lstrip(" ,;:") if is_trusted else "")
        pieces.append(Piece(text=text, boxes=chunk.boxes, name=name, phrase=phrase))
        start = end
    return [*pieces, Piece(text=result.caption[start:])]


def _phrase_naming(text: str, name: str) -> str:
    """The text's last noun phrase that ends in the name, or else in the name's last word."""
    found = list(TERM.finditer(text))
    words = [each[0].casefold() for each in found]
    for wanted in filter(None, (terms(name), terms(name)[-1:])):
        if places := places_of(wanted, words):
            end = places[-1] + len(wanted)
            [tags] = load_tagger("textblob")([words])
            first = min(places[-1], phrase_start(words, tags, places[-1] + 1))
            return text[found[first].start() : found[end - 1].end()]
    return ""
