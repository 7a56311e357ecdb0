"""What every stage takes and returns."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, ConfigDict

Precision = Literal["auto", "float32", "bfloat16"]
Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


class Settings(BaseModel):
    """Base of all settings. Modules that define them import nothing heavy, so cached runs stay quick."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


@dataclass(frozen=True)
class Outcome:
    """What a stage did, and what it left out, by reason. `details` are further fields of its manifest."""

    counts: dict[str, float] = field(default_factory=dict)
    skipped: dict[str, int] = field(default_factory=dict)
    details: dict[str, str] = field(default_factory=dict)
