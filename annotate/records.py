"""What readers yield: captions, boxes, and notes on what was left out, with the checks of their fields.

Reading a corpus and annotating it share only these records, and the files in which they are stored.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self
from unicodedata import normalize

from capsteer.common.console import say
from capsteer.common.errors import UserError
from capsteer.common.files import read_document, write_document
from capsteer.common.packed_photos import PackedPhoto
from capsteer.common.photo_files import has_photo_suffix
from capsteer.common.photo_names import PhotoNames
from capsteer.common.settings import Split

# The files that the corpus stage writes.
IMAGES = "images.parquet"
CAPTIONS = "captions.parquet"
PACKED = "packed.parquet"  # only if photos lie inside the caption files
LABELS = "labels.parquet"  # only with signal columns
NOTES = "notes.json"

MAX_CAPTION_CHARACTERS = 20_000
EXAMPLES_KEPT = 5  # of what is left out for one reason
NOT_VISUAL = "0"  # the chain of phrases that name nothing in the photo

SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "restval": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}
_SPLITS_IN_PATHS: dict[str, Split] = {**SPLIT_NAMES, "eval": "val"}
_ANY_SPLIT = "|".join(sorted(_SPLITS_IN_PATHS, key=len, reverse=True))
# A word of a file's name, as in Flickr_8k.devImages.txt, captions_val2017.json and flickr8ktest.txt.
SPLIT_WORD = re.compile(rf"(?:(?<![A-Za-z])|(?<=\dk)|(?<=[a-z])(?=[A-Z]))(?i:{_ANY_SPLIT})(?![a-z])")
# A folder must be named for nothing else, since test_tube and train_station may be classes of photos.
_SPLIT_FOLDER = re.compile(
    rf"(?i)(?:(?:images?|imgs?|photos)[-_ ])?({_ANY_SPLIT})[-_ ]?(?:\d+|set|data|images?|imgs?|photos)?"
)

# The special tokens that models and tutorials leave in their captions.
_MARKER_NAMES = r"s|[bes]os|pad|cls|sep|start|end|next|image|(?:start|begin|end)_?of_?\w+"
_MARKER = (
    rf"</?(?:{_MARKER_NAMES})>|\[(?:[bes]os|pad|cls|sep|start|end)\]"
    r"|<[|｜](?!unk)[\w▁]+[|｜]>|\b(?:start|end)seq\b"
)
_TERMINAL_COLOUR = r"\x1b\[[0-9;]*m"  # in captions that were taken from a program's output
_MARKERS = re.compile(rf"(?:(?:{_MARKER}|{_TERMINAL_COLOUR})\s*)+", re.IGNORECASE)


class Mention(NamedTuple):
    """A phrase that names an entity: characters `start` to `end` of its caption."""

    start: int
    end: int
    chain: str  # the entity's id, shared by a photo's captions
    types: tuple[str, ...]


@dataclass(slots=True)
class Caption:
    """One caption of one photo, as a reader found it. Its text is checked and cleaned on construction."""

    image_id: str
    file: str | None  # None if the caption file's own list of photos lacks it
    text: str
    place: str  # file and line or entry, for messages
    split: Split | None = None
    mentions: tuple[Mention, ...] = ()
    packed: PackedPhoto | None = None  # where the photo's bytes are, if the caption file holds them
    imgid: str = ""  # the photo's number in Karpathy's JSON
    left_out: str = ""  # the reason, if the reader has one; the caption then only keeps its number
    labels: tuple[str, ...] = ()  # its cells in the signal columns
    is_generated: bool = False  # whether it is still as `capsteer caption` wrote it

    def __post_init__(self) -> None:
        if not self.image_id:
            raise UserError(f"{self.place}: the caption names no photo. Name one, or delete the caption.")
        if self.file and "\0" in self.file:
            raise UserError(f"{self.place}: the name {self.file[:60]!r} holds a NUL character. Delete it.")
        self.text = clean_caption(self.text, self.place)


@dataclass(frozen=True)
class PhotoBoxes:
    """A photo's boxes, and the size of the photo on which they were drawn."""

    width: float
    height: float
    chains: dict[tuple[float, ...], list[str]]  # the entities that each distinct box belongs to

    @property
    def grounded(self) -> set[str]:
        """The chains of the entities that have a box."""
        return {chain for chains in self.chains.values() for chain in chains}


@dataclass
class Notes:
    """What was left out, counted by reason and with a few examples, and the warnings that were given.

    They are stored with the result, so that the summary can repeat them when the stage is cached.
    """

    skipped: dict[str, int] = field(default_factory=dict)
    examples: dict[str, list[str]] = field(default_factory=dict)  # by the same reasons
    warnings: list[str] = field(default_factory=list)
    # How the files were read. These go into the manifest, because later stages are keyed by notes.json.
    remarks: list[str] = field(default_factory=list)
    found_split_column: str = ""  # one that is known by its values, and not by its name
    unused_columns: dict[str, None] = field(default_factory=dict)

    def skip(self, reason: str, name: str) -> None:
        """Count one item that is left out, and keep its name if it is among the first."""
        self.skipped[reason] = self.skipped.get(reason, 0) + 1
        examples = self.examples.setdefault(reason, [])
        if len(examples) < EXAMPLES_KEPT and name not in examples:
            examples.append(name)

    def warn(self, message: str) -> None:
        """Print a warning, and keep it for the summary."""
        self.warnings.append(message)
        say(f"warning: {message}")

    def remark(self, message: str) -> None:
        """Keep a remark, unless it is empty or has been made."""
        if message and message not in self.remarks:
            self.remarks.append(message)

    def save(self, folder: Path) -> None:
        stored = {"skipped": self.skipped, "examples": self.examples, "warnings": self.warnings}
        write_document(folder / NOTES, stored)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**read_document(folder / NOTES))


def caption_ids(captions: Iterable[Caption]) -> Iterator[str]:
    """Each caption's id, which is its image id and its number among that photo's captions."""
    numbers: defaultdict[str, Iterator[int]] = defaultdict(count)
    return (f"{caption.image_id}#{next(numbers[caption.image_id])}" for caption in captions)


def names_of(captions: Sequence[Caption]) -> PhotoNames:
    """The resolver of the captions' photos."""
    files = {caption.image_id: caption.file for caption in captions if caption.file}
    return PhotoNames(files, {caption.image_id: caption.imgid for caption in captions if caption.imgid})


def check_caption(text: object, place: str, allowance: int = 1) -> str:
    """The caption unchanged, if it is text of at most `allowance` times the length limit."""
    if not isinstance(text, str):
        raise UserError(f"{place}: the caption is {text!r:.40}, which is not text. Write it as a string.")
    if len(text) > MAX_CAPTION_CHARACTERS * allowance:
        raise UserError(
            f"{place}: the caption has {len(text):,} characters, and the limit is "
            f"{MAX_CAPTION_CHARACTERS:,}. Shorten it, or look for a quote that is never closed."
        )
    return check_unicode(text, place)


def check_unicode(text: str, place: str) -> str:
    """The text unchanged, unless it holds a lone surrogate, which JSON allows and Parquet does not."""
    if not text.isascii() and any("\ud800" <= character <= "\udfff" for character in text):
        raise UserError(f"{place}: the text holds half of a Unicode escape pair. Delete or complete it.")
    return text


def clean_caption(text: object, place: str, allowance: int = 1) -> str:
    """The caption, checked, normalised and without models' markers. Null is empty."""
    return normalised("" if text is None else without_markers(check_caption(text, place, allowance)))


def without_markers(text: str) -> str:
    """The text without tokens such as <s>, [CLS], <|endoftext|> and startseq. Other text is unchanged.

    <unk> and <mask> stay: each stands for a word, and its neighbours would match n-grams that were never
    written. <next> goes, but NEXT is a word.
    """
    parts = _MARKERS.split(text)
    if len(parts) == 1:
        return text
    return " ".join(filter(None, [*(part.rstrip() for part in parts[:-1]), parts[-1]]))


def normalised(text: str) -> str:
    """The text with composed accents, and one space for any run of white space."""
    if not text.isascii():
        text = normalize("NFC", text.replace("\u200b", " ").replace("\ufeff", ""))
    return " ".join(text.split())


def is_photo_or_address(text: str) -> bool:
    """Whether a cell looks like the name of a photo or like a web address."""
    return has_photo_suffix(text) or bool(re.fullmatch(r"https?://\S+", text))


def split_named(written: object, place: str) -> Split | None:
    """The split that a cell names, in any usual spelling, or None if the cell is empty."""
    name = "" if written is None else str(written).strip().lower()
    if name and name not in SPLIT_NAMES:
        raise UserError(f"{place}: unknown split {name[:40]!r}. Use train, val or test.")
    return SPLIT_NAMES.get(name)


def split_of_folders(path: str) -> Split | None:
    """The split that the innermost such folder of a path names, as train/ and val2017/ do."""
    for folder in reversed(path.split("/")):
        if match := _SPLIT_FOLDER.fullmatch(folder):
            return _SPLITS_IN_PATHS[match[1].lower()]
    return None


def split_of_file(path: str) -> Split | None:
    """The one split that a file's name mentions, or else the one that its folders name."""
    folders, _, name = path.rpartition("/")
    named = {_SPLITS_IN_PATHS[word.lower()] for word in SPLIT_WORD.findall(name)}
    return named.pop() if len(named) == 1 else split_of_folders(folders)
