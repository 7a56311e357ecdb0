"""Stamps, which say how a stored caption came about: by which model and options, and of which photo.

`common.stamps` has their form.
"""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from capsteer.common.errors import UserError
from capsteer.common.files import file_digest, value_digest
from capsteer.common.stamps import BY_A_MODEL, DIGITS, is_unedited, text_digest

FORMAT = 2
STAMP = re.compile(r"(?: missed=(?P<missed>[^=]+))? photo=(?P<photo>\w+) text=(?P<text>\w+) format=(\d{1,9})")


class Stamps:
    """Writes the stamps of one command, and checks those that it finds.

    `options` are all that decides its captions, the model first. With `strict`, a best effort is not enough.
    `rows` has what is asked of single photos. It goes into their digests, so a new row is a new photo.
    """

    def __init__(
        self, options: Mapping[str, object], strict: bool, rows: Mapping[Path, object] | None = None
    ) -> None:
        self._options = {name: value for name, value in options.items() if value is not None}
        self._strict = strict
        self._rows = rows or {}
        self._digests: dict[Path, str] = {}
        self.edited: dict[Path, None] = {}  # the changed photos whose captions were kept as a person's

    def write(self, photo: Path | str, caption: str, missed: Collection[str] = ()) -> str:
        """A caption's stamp, which claims no level that it has missed. A word may stand for the photo."""
        lacking = f" missed={'+'.join(missed)}" if missed else ""
        digest = self._digest(photo) if isinstance(photo, Path) else photo
        return f"{self._met(missed)}{lacking} photo={digest} text={text_digest(caption)} format={FORMAT}"

    def check(self, stamp: str, place: str, remedy: str) -> None:
        """Refuse the stamp of another model, of other options, or of a later format."""
        found = STAMP.search(stamp)
        if found and int(found[4]) > FORMAT:
            raise UserError(
                f"{place} has format {found[4]}, and this capsteer reads {FORMAT}. Upgrade capsteer."
            )
        options = stamp[: found.start()] if found else stamp.replace(" strict=True", "")
        missed = found["missed"].split("+") if found and found["missed"] else ()
        if BY_A_MODEL.match(stamp) and options != self._met(missed):
            raise UserError(f"{place} has a caption with other options ({options}). {remedy}")

    def keeps(self, photo: Path, caption: str, stamp: str) -> bool:
        """Whether a stored caption is to stay. One that a person may have written always is."""
        if not caption.strip():
            return False
        if not (found := STAMP.search(stamp)):
            return True
        is_current = found["photo"] == self._digest(photo)
        if is_unedited(caption, stamp):
            return is_current and not (self._strict and found["missed"])
        if not is_current:
            self.edited[photo] = None
        return True

    def _met(self, missed: Collection[str]) -> str:
        return " ".join(f"{name}={value}" for name, value in self._options.items() if name not in missed)

    def _digest(self, photo: Path) -> str:
        if photo not in self._digests:
            try:
                digest = file_digest(photo) if photo.is_file() else "none"
            except OSError:  # which is reported when the photo is opened
                return "none"
            row = self._rows.get(photo)
            self._digests[photo] = (value_digest([digest, row]) if row else digest)[:DIGITS]
        return self._digests[photo]
