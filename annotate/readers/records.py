"""The record that every reader yields."""

from dataclasses import dataclass

from capsteer.common.errors import UserError
from capsteer.common.settings import Split

MAX_CAPTION_CHARACTERS = 2_000


@dataclass(frozen=True, slots=True)
class Caption:
    image_id: str
    file: str
    text: str
    place: str  # file and line or entry, for messages
    split: Split | None = None

    def __post_init__(self) -> None:
        if not self.image_id:
            raise UserError(f"{self.place}: the caption names no photo. Name one, or delete the caption.")
        check_caption(self.text, self.place)


def check_caption(text: object, place: str) -> str:
    if not isinstance(text, str):
        raise UserError(f"{place}: the caption is {text!r:.40}, which is not text. Write it as a string.")
    if len(text) > MAX_CAPTION_CHARACTERS:
        raise UserError(
            f"{place}: the caption has {len(text):,} characters, and the limit is "
            f"{MAX_CAPTION_CHARACTERS:,}. Shorten it, or look for a quote that is never closed."
        )
    if not text.isascii() and any("\ud800" <= character <= "\udfff" for character in text):
        raise UserError(f"{place}: the caption holds half of a Unicode escape pair. Delete or complete it.")
    return text


def photo_name(written: str) -> str:
    """One spelling for a photo's relative path, whichever system wrote it."""
    return written.strip().replace("\\", "/").removeprefix("./")
