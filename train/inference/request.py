"""What is asked of a photo's caption, and the result. The command, the Python API and the page share both.

Nothing here needs a model, or imports PyTorch.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unicodedata import normalize

from capsteer.common.boxes import Box
from capsteer.common.errors import RequestError, UserError

Levels = Mapping[str, str | int]  # by signal; a length may be a number of words
Words = int | tuple[int, int] | None  # a number of words, or the fewest and the most
Entity = Sequence[Box]
LOOK_BELOW = 0.8  # the match under which a caption deserves a look
WORD_PARTS = ("include", "avoid", "prefix", "call")
UNMET = {
    "include": "has {}",
    "avoid": "does without {}",
    "prefix": "goes on from {}",
    "call": "has {} once, for its name to stand in",
    "regions": "says {} for its region",
}


class NamedBoxes(NamedTuple):
    """A region's boxes, and what the caption is to call it. A plain pair of the two will do as well."""

    boxes: Entity
    name: str


Region = Entity | NamedBoxes | str  # its boxes, with or without a name, or a name to find it by


@dataclass(frozen=True)
class CaptionRequest:
    """All that is asked of a caption. `PhotoCaptioner.caption` describes the fields."""

    levels: Levels = field(default_factory=dict)
    regions: Sequence[Region] = ()
    beam: int = 2
    strict: bool = True
    words: Words = None
    max_chars: int | None = None
    no_repeats: bool | None = None
    any_order: bool = False
    include: Sequence[str] = ()
    avoid: Sequence[str] = ()
    prefix: str = ""
    call: Mapping[str, str] = field(default_factory=dict)
    candidates: int | None = None

    def __post_init__(self) -> None:
        """Give texts one spelling, and take a single text for a list of one."""
        tidied = {
            "regions": [_as_region(region) for region in self.regions],
            "include": _phrases(self.include),
            "avoid": _phrases(self.avoid),
            "prefix": _tidy(self.prefix),
            "call": {_tidy(noun): _tidy(name) for noun, name in self.call.items()},
        }
        for name, value in tidied.items():
            object.__setattr__(self, name, value)

    @property
    def region_names(self) -> list[str]:
        """The regions that are to be found by name."""
        return [region for region in self.regions if isinstance(region, str)]

    @property
    def has_size(self) -> bool:
        """Whether words or characters are limited."""
        return self.words is not None or self.max_chars is not None

    @property
    def parts(self) -> list[str]:
        """The names of what a caption can meet or miss: signals, "size", "regions" and the WORD_PARTS."""
        others = [part for part in ("regions", *WORD_PARTS) if getattr(self, part)]
        return [*self.levels, *["size"] * self.has_size, *others]


def _tidy(text: str) -> str:
    return " ".join(normalize("NFC", text).split())


def _phrases(texts: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(map(_tidy, [texts] if isinstance(texts, str) else texts)))


def _as_region(region: Any) -> Region:
    if isinstance(region, str):
        return region
    return NamedBoxes(region[0], _tidy(region[1])) if region and isinstance(region[-1], str) else region


def parse_words(text: str, option: str, place: str = "") -> tuple[int, int]:
    """The fewest and the most words, which are written as 15 or as 8-12."""
    match = re.fullmatch(r"\s*([0-9]{1,6})\s*(?:[-–]\s*([0-9]{1,6})\s*)?", text)
    if not match:
        raise UserError(
            f"{place}{option} {text[:60]} is no number and no range. Write {option} 15 or {option} 8-12."
        )
    return int(match[1]), int(match[2] or match[1])


def is_doubted(match: float | None, doubtful: Sequence[str]) -> bool:
    """Whether a caption with this match and these doubtful phrases deserves a look."""
    return bool(doubtful) or (match is not None and match < LOOK_BELOW)


def typed_words(words: Words) -> str | None:
    """What `parse_words` reads as these words, if there are any."""
    return "-".join(map(str, words)) if isinstance(words, tuple) else None if words is None else str(words)


def parse_calls(texts: Sequence[str], place: str) -> dict[str, str]:
    """The names by their nouns, each of which is written as dog=Rex."""
    calls: dict[str, str] = {}
    for text in texts:
        noun, _, name = map(str.strip, text.partition("="))
        if not (noun and name):
            raise UserError(f"{place} {text[:60]} lacks its noun or its name. Write them as in dog=Rex.")
        if calls.setdefault(noun, name) != name:
            raise UserError(f"{place} gives '{noun}' two names. Give one, such as 'dogs=Rex and Fido'.")
    return calls


@dataclass(frozen=True)
class Chunk:
    """The words that a pointer model wrote for one region, and the boxes and the name of that region."""

    text: str
    boxes: list[Box]  # none for the words after the last region
    name: str = ""  # the one that was given, or that was chosen from the region's crop


class Miss(NamedTuple):
    """A part of a request that a caption does not meet. Its fields are those of a `RequestError`."""

    about: str
    problem: str
    remedy: str


@dataclass(frozen=True)
class PhotoCaption:
    """A photo's caption, and what it has met and missed of its request."""

    image: str
    caption: str
    asked: dict[str, str]  # the levels that the model aimed at, with its defaults
    produced: dict[str, str]  # the levels that the caption has
    chunks: list[Chunk] = field(default_factory=list)  # from a pointer model
    missed: list[str] = field(default_factory=list)  # among the request's `parts`
    request: CaptionRequest = field(default_factory=CaptionRequest, repr=False, compare=False)
    # For each of the WORD_PARTS and for "regions", the phrases that it has missed.
    missed_phrases: dict[str, list[str]] = field(default_factory=dict, repr=False)
    unseen: list[str] = field(default_factory=list)  # the nouns of `call` that the model does not see
    match: float | None = None  # the chance that it has no clear mistake, if it was checked
    doubtful: list[str] = field(default_factory=list)  # its phrases that the photo may not show
    others: list[str] = field(default_factory=list)  # the candidates that were not chosen, the best first

    @property
    def deserves_a_look(self) -> bool:
        """Whether its match is low, or a phrase is doubtful."""
        return is_doubted(self.match, self.doubtful)

    @property
    def met(self) -> list[str]:
        """The parts of the request that the caption meets."""
        return [part for part in self.request.parts if part not in self.missed]

    @property
    def misses(self) -> list[Miss]:
        """The problem and the remedy for each part that it has missed."""
        return list(map(self._miss, self.missed))

    @property
    def error(self) -> RequestError | None:
        """Why the caption will not do, if it has missed a part of a strict request."""
        if not (self.request.strict and self.missed):
            return None
        problem = f"{self.image}: {' Also, '.join(miss.problem for miss in self.misses)}"
        about, _, remedy = self.misses[0]
        return RequestError(about, problem, remedy, f"{remedy} --no-strict gives a best effort.")

    def record(self) -> dict[str, Any]:
        """The object that `--json` prints, and that a JSON Lines file stores."""
        return {
            "image": self.image,
            "caption": self.caption,
            "asked": self.asked,
            "produced": self.produced,
            "chunks": [{"text": each.text, "boxes": each.boxes, "name": each.name} for each in self.chunks],
            "missed": self.missed,
            "unseen": self.unseen,
            "match": self.match,
            "doubtful": self.doubtful,
            "others": self.others,
        }

    def _miss(self, part: str) -> Miss:
        if phrases := " and ".join(map(repr, self.missed_phrases.get(part, ()))):
            problem = f"no caption was found that {UNMET[part].format(phrases)}."
            return Miss(part, problem, "Ask for other words, or allow a longer caption.")
        if part == "regions":
            empty = ", ".join(str(number) for number, chunk in enumerate(self.chunks, 1) if not chunk.text)
            return Miss(part, f"region {empty} got no word.", "Ask for more words.")
        if part not in self.produced:
            return Miss(part, f"no training caption had the {part} {self.asked[part]}.", "Ask for another.")
        problem = f"the {part} came out as {self.produced[part]}, not {self.asked[part]}."
        if self.request.strict:
            return Miss(part, problem, "Ask for other levels or another size.")
        return Miss(part, problem, "A strict search may meet it.")


class PhotoFailure(NamedTuple):
    """A photo that got no caption, and a message that says why."""

    image: str
    reason: str
