"""Settings of the corpus and annotation stages."""

from itertools import pairwise
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from capsteer.common.settings import Settings

TaggerName = Literal["spacy", "textblob"]
TokenizerName = Literal["ptb", "entities"]
CorpusFormat = Literal["table", "flickr", "coco", "karpathy", "entities", "photos"]


class CorpusSettings(Settings):
    format: CorpusFormat = "table"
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

    @model_validator(mode="after")
    def _one_source_of_splits(self) -> Self:
        if self.splits and (self.train_list or self.val_list or self.test_list):
            raise ValueError("Both splits and a split list are set. Empty one, as in --set corpus.splits=")
        return self


class SceneSettings(Settings):
    count: int = Field(default=400, ge=20, le=20_000)
    seed: int = Field(default=0, ge=0, lt=2**32)


class AnnotateSettings(Settings):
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
