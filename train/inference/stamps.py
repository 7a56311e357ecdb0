"""Stamps, which say how a stored caption came about: by which model and options, and of which photo.

`common.stamps` has their form.
"""

import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from capsteer.common.errors import UserError
from capsteer.common.files import file_digest, value_digest
from capsteer.common.stamps import BY_A_MODEL, DIGITS, is_generated, is_unedited, text_digest
from capsteer.train.folders import WEIGHTS
from capsteer.train.inference.request import WORD_PARTS, CaptionRequest, PhotoCaption

FORMAT = 2
STAMP = re.compile(r"(?: missed=(?P<missed>[^=]+))? photo=(?P<photo>\w+) text=(?P<text>\w+) format=\d{1,9}")

# Whose a stored caption is. A draft is a model's; "replaced" is a draft in which a person has replaced words
# without reading it.
State = Literal["empty", "draft", "replaced", "edited", "accepted"]


def state_of(caption: str, stamp: str) -> State:
    """A caption's state. In place of a model's stamp, the page writes the state's own name."""
    if not caption.strip():
        return "empty"
    if BY_A_MODEL.match(stamp):
        return "edited" if STAMP.search(stamp) and not is_generated(caption, stamp) else "draft"
    return (
        "replaced" if stamp.startswith("replaced") else "edited" if stamp.startswith("edited") else "accepted"
    )


def check_format(stamp: str, place: str) -> None:
    """Refuse the stamp of a later release."""
    if (found := re.search(r" format=(\d{1,9})$", stamp)) and int(found[1]) > FORMAT:
        raise UserError(f"{place} has format {found[1]}, and this capsteer reads {FORMAT}. Upgrade capsteer.")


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

    @classmethod
    def of(
        cls,
        model: Path,
        request: CaptionRequest,
        words: str | None,
        boxes: list[str] | None = None,
        own: Mapping[Path, CaptionRequest] | None = None,
    ) -> Self:
        """The stamps of a model's folder and a request. `own` has the requests of single photos.

        Stored files are continued only under the same text. So the order here is fixed, --words and --box
        stand as they were typed, and an option that is not given must be None.
        """
        by_name = bool(request.region_names)
        options = {
            "model": file_digest(model / WEIGHTS)[:8],
            **request.levels,
            "words": words,
            "max-chars": request.max_chars,
            "box": None if by_name else boxes,
            "beam": request.beam,
            **({"region": request.regions} if by_name else {}),
            "any-order": request.any_order or None,
            "no-repeats": request.no_repeats,
            **{part: json.dumps(value) for part in WORD_PARTS if (value := getattr(request, part))},
            "requests": bool(own) or None,
            "candidates": request.candidates,
        }
        rows = {photo: _row_values(each) for photo, each in (own or {}).items()}
        return cls(options, request.strict, rows)

    def record(self, photo: Path, result: PhotoCaption) -> dict[str, Any]:
        """The fields of a result's row, with its stamp."""
        return {**result.record(), "options": self.write(photo, result.caption, result.missed)}

    def write(self, photo: Path | str, caption: str, missed: Collection[str] = ()) -> str:
        """A caption's stamp, which claims no level that it has missed. A word may stand for the photo."""
        lacking = f" missed={'+'.join(missed)}" if missed else ""
        digest = self._digest(photo) if isinstance(photo, Path) else photo
        return f"{self._met(missed)}{lacking} photo={digest} text={text_digest(caption)} format={FORMAT}"

    def check(self, stamp: str, place: str, remedy: str) -> None:
        """Refuse the stamp of another model, of other options, or of a later format."""
        check_format(stamp, place)
        if BY_A_MODEL.match(stamp) and not self.is_own(stamp):
            raise UserError(f"{place} has a caption with other options ({_options_in(stamp)}). {remedy}")

    def is_own(self, stamp: str) -> bool:
        """Whether a stamp is of this model and these options."""
        found = STAMP.search(stamp)
        return _options_in(stamp) == self._met(
            found["missed"].split("+") if found and found["missed"] else ()
        )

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


def _options_in(stamp: str) -> str:
    found = STAMP.search(stamp)
    return stamp[: found.start()] if found else stamp.replace(" strict=True", "")


def _row_values(request: CaptionRequest) -> list[object]:
    """All that a row of --requests can change."""
    words = [getattr(request, part) for part in WORD_PARTS]
    return [*words, request.region_names, request.levels, request.words, request.max_chars]
