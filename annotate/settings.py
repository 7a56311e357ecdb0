"""Settings of the corpus and annotation stages."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from capsteer.annotate.languages import ENGLISH, language_code
from capsteer.common.errors import UserError
from capsteer.common.photo_names import NameRule
from capsteer.common.settings import Settings
from capsteer.common.text import codec_name
from capsteer.common.user_code import is_pinned, load_class

TaggerName = Literal["spacy", "textblob"]
TokenizerName = Literal["ptb", "entities"]
SplitSource = Literal["auto", "lists", "column", "files", "prefix", "folders", "hash"]

# The format of a file that no reader recognises. As a setting, it also stands for any that is recognised.
DEFAULT_FORMAT = "table"
NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}
# The annotations, their export and the corrections table have columns of these names.
RESERVED = frozenset(
    (
        *("caption_id", "image_id", "example_id", "image", "file", "split", "caption", "text", "new_caption"),
        *("drop", "tokens", "pos", "length", "length_level", "tense", "chunks", "chunk_ends", "region_ids"),
        *("region_boxes", "boxes", "id", "raw", "imgid", "sentid"),
    )
)


@dataclass(frozen=True)
class Fields:
    """The user's description of a table. What is left empty is found by its usual name."""

    # A column is a name, a position from 1, or a JMESPath expression on the row.
    image: str = ""
    captions: tuple[str, ...] = ()
    split: str = ""
    query: str = ""  # JMESPath on the whole file, which gives the rows
    keep: str = ""  # JMESPath on a row, which is left out unless this is true
    header: bool = True
    delimiter: str = ""
    reads_splits: bool = True  # false where another source of splits has been chosen
    of_results: bool = False  # whether the captions are a model's, which have other usual names
    beside_results: bool = False  # whether they are references in a file of results
    signals: tuple[str, ...] = ()  # the columns that are control signals
    sidecar_suffix: str = ""  # of the photos' text files that are read
    sidecar_text: str = "auto"  # whether each of their "lines" is a caption, or the "whole" text

    @property
    def are_named(self) -> bool:
        """Whether the user has described the file as a table, whatever other format it resembles."""
        return bool(self.image or self.captions or self.query or not self.header)


class CorpusSettings(Settings):
    """The `[corpus]` section: where the captions, split lists and photos are, and how to read them."""

    format: str = DEFAULT_FORMAT  # a name in the registry of readers, which refuses any other
    # Names or patterns inside the data folder. Only the content of these files enters a cache key.
    captions: list[str] = Field(
        default=[f"captions.{suffix}" for suffix in ("csv", "tsv", "jsonl", "json", "parquet", "txt")],
        min_length=1,
    )
    photo_lists: list[str] = []  # for line-aligned captions: the files that list their photos

    # A table's columns: each a name, a position from 1, or a JMESPath expression. Empty means the usual name.
    image_column: str = ""
    caption_column: list[str] = []
    split_column: str = ""
    header: bool = True
    delimiter: str = ""  # one character, "tab" or "space"; empty means the one that the first line shows
    query: str = ""  # JMESPath that gives the rows of nested JSON
    keep: str = ""  # JMESPath that is true of the rows to keep
    # Of the files beside each photo, or in its sample: the kind that holds the captions, and whether each
    # line is a caption or the whole text is one. By default their content decides.
    sidecar_suffix: Literal["", ".txt", ".caption", ".json"] = ""
    sidecar_text: Literal["auto", "lines", "whole"] = "auto"

    split_from: SplitSource = "auto"  # auto is the first of them that the data has
    fill_splits: bool = False  # whether a split that is missing, or too small by its hash, is filled
    keep_copies: bool = False  # whether training keeps its byte copies of validation and test photos
    train_list: str = ""
    val_list: str = ""
    test_list: str = ""
    splits: list[str] = []  # the first that exists: a folder of the three lists, or Karpathy's JSON
    exclude: str = ""
    corrections: str = ""  # a table of captions to change or drop, and of labels and boxes to change
    page_corrections: str = ""  # the page's table, if it applies beside that one; the job fills this in
    signal_columns: list[str] = []  # columns of the caption file that are control signals
    photo_folders: list[str] = Field(default=["images", "Images", "."], min_length=1)
    # The rules that match names which are not exact: the captions' to files, and the lists' to photos.
    photo_names: NameRule = "auto"
    list_names: NameRule = "auto"
    # The encoding of caption files and split lists that are not Unicode, such as cp1251.
    encoding: str = ""
    # Keep at most so many photos of a split, evenly spaced in the caption file's order; 0 keeps all.
    most_train_photos: int = Field(default=0, ge=0)
    most_val_photos: int = Field(default=0, ge=0)
    most_test_photos: int = Field(default=0, ge=0)

    @property
    def fields(self) -> Fields:
        """What the readers of tables need of these settings."""
        return Fields(
            self.image_column,
            tuple(self.caption_column),
            self.split_column,
            self.query,
            self.keep,
            self.header,
            NAMED_DELIMITERS.get(self.delimiter, self.delimiter),
            reads_splits=self.split_from in ("auto", "column"),
            signals=tuple(self.signal_columns),
            sidecar_suffix=self.sidecar_suffix,
            sidecar_text=self.sidecar_text,
        )

    @field_validator("signal_columns")
    @classmethod
    def _free_signal_names(cls, names: list[str]) -> list[str]:
        for name in names:
            if name.lower() in RESERVED or names.count(name) > 1 or not name or "=" in name:
                raise ValueError(f"A signal cannot be named '{name}'. Rename that column, and give it once")
        return names

    @field_validator("image_column", "split_column", "caption_column", mode="before")
    @classmethod
    def _position_as_text(cls, column: object) -> object:
        if isinstance(column, list):
            return [str(each) if type(each) is int else each for each in column]
        return str(column) if type(column) is int else column

    @field_validator("delimiter")
    @classmethod
    def _delimiter_is_known(cls, written: str) -> str:
        if NAMED_DELIMITERS.get(written, written) not in ("", *"\t ,;|:#~"):
            raise ValueError("Give tab, space, or one of , ; | : # ~")
        return written

    @field_validator("encoding")
    @classmethod
    def _encoding_is_known(cls, name: str) -> str:
        if name:
            try:
                codec_name(name)
            except UserError as error:
                raise ValueError(str(error)) from None
        return name

    @model_validator(mode="after")
    def _one_source_of_splits(self) -> Self:
        if self.splits and (self.train_list or self.val_list or self.test_list):
            raise ValueError("Both splits and a split list are set. Empty one, as in --set corpus.splits=")
        return self


class SceneSettings(Settings):
    """The `[scenes]` section: the size and the seed of the generated sample corpus."""

    count: int = Field(default=400, ge=20, le=20_000)
    seed: int = Field(default=0, ge=0, lt=2**32)


class AnnotateSettings(Settings):
    """The `[annotate]` section: how captions become tokens, tags, levels and chunks.

    Every model stores these fields in its model.json, so a change to them is a change to that format.
    """

    tokenizer: TokenizerName = "ptb"
    tagger: TaggerName = "spacy"
    min_count: int = Field(default=5, ge=1)
    # The last length of each level but the open one: <=8, 9, 10, 11, >=12. With "auto", the annotate stage
    # chooses levels of about equal size, and stores their edges.
    length_edges: list[int] | Literal["auto"] = [8, 9, 10, 11]
    extra_signals: list[str] = []  # entry points, or pinned classes
    chunks: Literal["markup", "pos"] = "markup"
    language: str = ENGLISH  # the captions' ISO 639 code; only English has tags, tenses and chunks
    # The levels of the corpus's signal columns and of the extra signals, by name. The annotate stage finds
    # and stores them, so that a model is never read with other levels than it was trained on.
    column_levels: dict[str, list[str]] = {}
    signal_levels: dict[str, list[str]] = {}

    @property
    def is_english(self) -> bool:
        return self.language == ENGLISH

    @property
    def edges(self) -> list[int]:
        """The edges of the length levels, in settings that an annotation result or a model has stored."""
        if self.length_edges == "auto":
            raise UserError("annotate.length_edges=auto needs a corpus. Give the edges, such as 8,9,10,11.")
        return self.length_edges

    @property
    def signal_names(self) -> list[str]:
        """The signals with which captions are labelled."""
        return ["length", *(["tense"] if self.is_english else []), *self.extra_sources, *self.column_levels]

    @property
    def extra_sources(self) -> dict[str, str]:
        """Each of the extra signals, by the name that it steers under. A class says its own."""
        return {
            checked_signal(load_class(source), source).name if is_pinned(source) else source: source
            for source in self.extra_signals
        }

    def stored(self) -> dict[str, Any]:
        """The values for scheme.json. Later stages are keyed by its bytes, so newer defaults are left out."""
        newer = {"language", "column_levels", "signal_levels"}
        return self.model_dump(exclude=newer - self.model_dump(exclude_defaults=True).keys())

    @field_validator("language")
    @classmethod
    def _language_is_a_code(cls, written: str) -> str:
        return language_code(written)

    @model_validator(mode="after")
    def _english_rules_need_english(self) -> Self:
        if not self.is_english and (self.chunks == "pos" or self.tokenizer == "entities"):
            raise ValueError(
                f"The chunker and the entities tokenizer know only English, and the language is "
                f"{self.language}. Leave annotate.chunks and annotate.tokenizer at their defaults"
            )
        return self

    @field_validator("length_edges")
    @classmethod
    def _edges_rise(cls, edges: list[int] | Literal["auto"]) -> list[int] | Literal["auto"]:
        if edges == "auto":
            return edges
        if not edges or any(low >= high for low, high in pairwise([0, *edges])):
            raise ValueError("Give rising word counts above 0, such as [8,9,10,11] or [9,14,19], or auto")
        return edges


def checked_signal(signal_class: Any, source: str) -> Any:
    """An instance of a user's class, if it has what a signal needs. `source` names it in a message."""
    signal = signal_class()
    name, levels = getattr(signal, "name", None), getattr(signal, "levels", None)
    if not (isinstance(name, str) and name and callable(getattr(signal, "level", None))):
        raise UserError(f"The signal {source} needs a `name`, `levels` and a method `level(tokens, tags)`.")
    if levels is None or isinstance(levels, str) or not 0 < len(levels) == len(set(levels)):
        raise UserError(f"The signal {source} has the levels {levels!r:.60}. Give a list of distinct names.")
    return signal
