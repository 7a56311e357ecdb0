"""The names under which other people's files know a corpus's photos."""

import re
from collections.abc import Mapping
from unicodedata import normalize
from urllib.parse import unquote

from capsteer.common.errors import UserError, some_of
from capsteer.common.io.suffixes import PHOTO_SUFFIX_PATTERN

_SUFFIX = re.compile(f"{PHOTO_SUFFIX_PATTERN}$")
_NUMBER = re.compile(r"(?:COCO_[a-z]+\d{4}_)?0*([0-9]+)(?:\.0)?")


def stem(name: str) -> str:
    """The name without its folders and a photo's suffix. Other dots stay: a.1.jpg is not a.2.jpg."""
    return _SUFFIX.sub("", name.rpartition("/")[2])


def number(name: str) -> str | None:
    """The integer id in 42, 42.0, 000000000042.jpg and COCO_val2014_000000000042."""
    match = _NUMBER.fullmatch(stem(name))
    return match[1] if match else None


class PhotoNames:
    """A look-up of a corpus's photos by any usual spelling: id, file name, stem or COCO's number."""

    def __init__(self, files: Mapping[str, str]) -> None:
        """`files` gives each photo's file name by image id."""
        self._owners: dict[tuple[int, str], set[str]] = {}
        for image_id, file in files.items():
            for spelling in (*_spellings(image_id), *_spellings(file)[1:]):
                self._owners.setdefault(spelling, set()).add(image_id)

    def find(self, name: str, place: str) -> str | None:
        """The id of the photo that `name` fits most closely, or None. A name that fits two is refused."""
        name = normalize("NFC", name).replace("\\", "/").removeprefix("./")
        # An export writes a slash as %2F.
        for spelling in sorted({*_spellings(name), *_spellings(unquote(name))}):
            owners = self._owners.get(spelling, set())
            if len(owners) > 1:
                raise UserError(
                    f"{place}: '{name}' may be {some_of(sorted(owners))}. Use the whole file name."
                )
            if owners:
                return next(iter(owners))
        return None


def _spellings(name: str) -> list[tuple[int, str]]:
    """A name's spellings with their ranks, from the closest to the loosest.

    The name itself comes twice: rank 0 matches an image id, and rank 1 matches a file name too.
    """
    spellings = (name, name, _SUFFIX.sub("", name), stem(name), number(name))
    return [(rank, spelling) for rank, spelling in enumerate(spellings) if spelling]
