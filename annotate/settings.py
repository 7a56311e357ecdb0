"""Settings of the corpus and annotation stages."""

from itertools import pairwise
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from capsteer.annotate.readers.registry import DEFAULT_FORMAT, READERS
from capsteer.common.errors import UserError, suggest
from capsteer.common.io.text import codec_name
from capsteer.common.settings import Settings

TaggerName = Literal["spacy", "textblob"]
TokenizerName = Literal["ptb", "entities"]
CorpusFormat = str  # a name in the registry of readers


class CorpusSettings(Settings):
    """The `[corpus]` section: where the captions, split lists and photos are, and how to read them."""

    format: CorpusFormat = DEFAULT_FORMAT
    # Names or patterns inside the data folder. Only the content of these files enters a cache key.
    captions: list[str] = Field(
        default=[f"captions.{suffix}" for suffix in ("csv", "tsv", "jsonl", "json", "parquet", "txt")],
        min_length=1,
    )
    train_list: str = ""
    val_list: str = ""
    test_list: str = ""
    splits: list[str] = []  # the first that exists: a folder of the three lists, or Karpathy's JSON
    exclude: str = ""
    photo_folders: list[str] = Field(default=["images", "Images", "."], min_length=1)
    # The encoding of caption files and split lists that are not Unicode, such as cp1251.
    encoding: str = ""
    # Keep at most so many photos of a split, evenly spaced in the caption file's order; 0 keeps all.
    most_train_photos: int = Field(default=0, ge=0)
    most_val_photos: int = Field(default=0, ge=0)
    most_test_photos: int = Field(default=0, ge=0)

    @field_validator("format")
    @classmethod
    def _format_is_registered(cls, name: str) -> str:
        if name not in READERS:
            raise ValueError(f"No reader has that name. {suggest(name, READERS)}")
        return name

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
    # The last length of each level but the open one: <=8, 9, 10, 11, >=12.
    length_edges: list[int] = [8, 9, 10, 11]
    extra_signals: list[str] = []
    chunks: Literal["markup", "pos"] = "markup"

    @field_validator("length_edges")
    @classmethod
    def _edges_rise(cls, edges: list[int]) -> list[int]:
        if not edges or any(low >= high for low, high in pairwise([0, *edges])):
            raise ValueError("Give rising word counts above 0, such as [8,9,10,11] or [9,14,19]")
        return edges
