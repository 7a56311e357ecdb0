"""CHAIR (Rohrbach et al. 2018): the classes that a caption names, and that its photo does not have.

Every word is made singular by Pattern's rules, and then looked up in a table of synonyms. With the authors'
table, the quirks of their code are kept, so that scores can be compared with published ones: "bus" becomes
"bu", which they never find, and nor do they find three synonyms that the table has with a stray space or a
capital.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from capsteer.annotate.readers.instances import read_instances
from capsteer.common.download import DownloadError, cached_download
from capsteer.common.errors import UserError, some_of
from capsteer.common.files import value_digest
from capsteer.common.photo_names import NameRule, PhotoNames
from capsteer.common.text import read_text
from capsteer.evaluate.java import UnavailableError

TABLE_ADDRESS = (
    "https://raw.githubusercontent.com/LisaAnne/Hallucination/"
    "6e4d33c4bedf6dfcd24c61bf527f40714717be47/data/synonyms.txt"
)
TABLE_SHA256 = "b685537b36fe21b791c87151b96a991ceb582edff19f3da204dcc7a7905502f2"
TABLE_ROWS = "78ac5b1e244e1096"  # how the digest of its rows begins, however the file was saved
NEVER_FOUND = ("motor bike", "cheesecake", "iphone")

ANIMALS = [
    "bird",
    "cat",
    "dog",
    "horse",
    "sheep",
    "cow",
    "elephant",
    "bear",
    "zebra",
    "giraffe",
    "animal",
    "cub",
]
# Two words that count as another one, or as none. "baby" and "passenger" alone would be persons.
PAIRS = {
    **{f"{age} {animal}": animal for age in ("baby", "adult") for animal in ANIMALS},
    **{f"passenger {vehicle}": vehicle for vehicle in ("jet", "train")},
    **dict.fromkeys(("home plate", "train track", "motor bike"), ""),
    "toilet seat": "toilet",
    "wine glas": "wine glass",
}


@dataclass(frozen=True)
class Synonyms:
    """The class that each word or phrase means."""

    classes: Mapping[str, str]

    @classmethod
    def read(cls, path: Path) -> Self:
        """The table in a file with a class and then its synonyms on each line, between commas."""
        lines = (line.split(",") for line in read_text(path).splitlines())
        rows = [row for line in lines if (row := list(filter(None, map(_plain, line))))]
        if not any(row[1:] for row in rows):
            raise UserError(f"{path} has no synonyms. Write a class on each line, as in: dog, puppy, pug")
        classes = {name: row[0] for row in rows for name in row}
        if value_digest(rows).startswith(TABLE_ROWS):
            return cls({name: meant for name, meant in classes.items() if name not in NEVER_FOUND})
        return cls({" ".join(_singular_words(name)): meant for name, meant in classes.items()} | classes)

    def named_in(self, text: str) -> list[str]:
        """The class of each mention in a text."""
        names = list(self._joined(_singular_words(text)))
        if "toilet" in names:  # its seat is no chair
            names = [name for name in names if name != "seat"]
        return [self.classes[name] for name in names if name in self.classes]

    def _joined(self, words: list[str]) -> Iterator[str]:
        """The words, with each known pair as one."""
        while words:
            pair = " ".join(words[:2])
            name = pair if pair in self.classes else PAIRS.get(pair)
            yield words[0] if name is None else name
            words = words[1 if name is None else 2 :]


class Mentions(NamedTuple):
    """Counts (N,) for each caption."""

    named: np.ndarray  # its mentions of any class
    absent: np.ndarray  # those of a class that the photo lacks
    found: np.ndarray  # the photo's classes that it names
    present: np.ndarray  # all of the photo's classes


@dataclass(frozen=True)
class Objects:
    """The classes of each photo's boxes, and the words for them."""

    synonyms: Synonyms
    classes: Mapping[str, set[str]]  # by image id

    @classmethod
    def read(
        cls,
        boxes: Sequence[Path],
        table: Path | None,
        photos: PhotoNames,
        wanted: Sequence[str],
        rule: NameRule,
    ) -> Self:
        """The wanted photos' objects, from COCO instances files. The default table is the authors'."""
        synonyms = Synonyms.read(table or _published_table())
        classes: dict[str, set[str]] = {}
        for path in boxes:
            names, instances = read_instances(path)
            ids = photos.match(names, path, rule).ids
            classes |= {image_id: set() for image_id in ids.values() if image_id not in classes}
            for instance in instances:
                if (label := _plain(instance.label)) not in synonyms.classes:
                    raise UserError(
                        f"{instance.place}: the table of synonyms lacks the class {label!r}. Name a table "
                        "with a line for it, by evaluate.synonyms (--synonyms in `capsteer score`)."
                    )
                if instance.photo in ids:
                    classes[ids[instance.photo]].add(synonyms.classes[label])
        if missing := [image_id for image_id in dict.fromkeys(wanted) if image_id not in classes]:
            raise UserError(
                f"{some_of(map(str, boxes))} does not list these photos: {some_of(missing)}. "
                "Give the instances file of the split that is scored."
            )
        return cls(synonyms, classes)

    def count(
        self, image_ids: Sequence[str], captions: Sequence[str], references: Mapping[str, Sequence[str]]
    ) -> Mentions:
        """What the captions name. A photo has the classes of its boxes and of its references."""
        named_in = self.synonyms.named_in
        truths = {each: self.classes[each].union(*map(named_in, references[each])) for each in set(image_ids)}
        counts = [
            (len(named), sum(each not in truth for each in named), len(truth.intersection(named)), len(truth))
            for named, truth in zip(map(named_in, captions), map(truths.__getitem__, image_ids), strict=True)
        ]
        return Mentions(*np.array(counts).T)


def _published_table() -> Path:
    try:
        return cached_download(TABLE_ADDRESS, "synonyms.txt", TABLE_SHA256, patient=False)
    except DownloadError as error:
        raise UnavailableError(
            f"CHAIR's table of synonyms cannot be downloaded ({error.cause}). Fetch {TABLE_ADDRESS} "
            "elsewhere, and name it or your own with evaluate.synonyms (--synonyms in `capsteer score`)."
        ) from None


def _plain(name: str) -> str:
    return " ".join(name.lower().replace("_", " ").split()).strip('"')


@lru_cache(100_000)
def _singular_words(text: str) -> list[str]:
    from nltk.tokenize import NLTKWordTokenizer, PunktSentenceTokenizer

    sentences = PunktSentenceTokenizer().tokenize(text.lower())
    return [_singular(word) for sentence in sentences for word in NLTKWordTokenizer().tokenize(sentence)]


@lru_cache(100_000)
def _singular(word: str) -> str:
    from textblob.en.inflect import singularize

    return singularize(word)
