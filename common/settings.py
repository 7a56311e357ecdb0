"""What every stage takes and returns: its settings, and its outcome."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Precision = Literal["auto", "float32", "bfloat16"]
Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
FEWEST_IN_A_SPLIT = 2  # photos; of fewer, CIDEr-D has no document frequencies


class Settings(BaseModel):
    """The base of all settings classes. They are frozen, and refuse a key that they do not know.

    Modules that define them import nothing heavy, so that cached runs stay quick.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


@dataclass(frozen=True)
class Outcome:
    """What a stage did, and what it left out, by reason. `details` are further fields of its manifest."""

    counts: dict[str, float] = field(default_factory=dict)
    skipped: dict[str, int] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
