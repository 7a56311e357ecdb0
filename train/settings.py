"""Settings of the model, of training and of prediction. The defaults are the papers'."""

from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from capsteer.common.errors import suggest
from capsteer.common.settings import Precision, Settings, Split

if TYPE_CHECKING:
    from capsteer.train.models.registry import CaptionerEntry

ModelStage = Literal["train-xe", "train-rl", "train-sat", "finetune", "train-pointer"]

MODEL_CARD = "model.json"
WEIGHTS = "model.safetensors"
MOST_EPOCHS = 10_000


def _captioners() -> dict[str, "CaptionerEntry"]:
    """The registry. It is imported late, because its entries name the classes of this module."""
    from capsteer.train.models.registry import CAPTIONERS

    return CAPTIONERS


class CaptionerSettings(Settings):
    section: ClassVar[str]  # of a recipe

    controls: list[str] = ["length", "tense"]
    width: int = Field(default=1024, ge=1, le=8192)
    dropout: float = Field(default=0.5, ge=0, lt=1)
    feature_dropout: float = Field(default=0.0, ge=0, lt=1)
    normalize_features: bool = False
    positions: bool = False
    max_words: int = Field(default=20, ge=1, le=200)

    @model_validator(mode="after")
    def _distinct_controls(self) -> Self:
        if len(set(self.controls)) < len(self.controls):
            raise ValueError("Name each of the controls once")
        return self

    @field_validator("architecture", check_fields=False)
    @classmethod
    def _registered(cls, name: str) -> str:
        known = [each for each, entry in _captioners().items() if entry.settings.section == cls.section]
        if name not in known:
            raise ValueError(f"No architecture of [{cls.section}] has that name. {suggest(name, known)}")
        return name

    @property
    def points(self) -> bool:
        """Whether the chosen architecture is steered by a sequence of regions."""
        entry = _captioners().get(getattr(self, "architecture", ""))
        return entry is not None and entry.points


class ModelSettings(CaptionerSettings):
    section = "model"

    architecture: str = "aoanet"  # a name in the registry
    heads: int = Field(default=8, ge=1)
    refiner_layers: int = Field(default=6, ge=0, le=48)
    decoder_layers: int = Field(default=6, ge=1, le=48)
    attention_width: int = Field(default=512, ge=1, le=8192)

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if _captioners()[self.architecture].uses_heads and self.width % self.heads:
            raise ValueError(f"Make width ({self.width}) a multiple of heads ({self.heads})")
        return self


class PointerSettings(CaptionerSettings):
    section = "pointer"

    architecture: str = "pointer"  # a name in the registry
    controls: list[str] = []
    dropout: float = Field(default=0.7, ge=0, lt=1)
    max_words: int = Field(default=80, ge=1, le=200)  # the longest caption of Flickr30k has 78
    average_pooled: bool = False


class LoopSettings(Settings):
    epochs: int = Field(default=30, ge=1, le=MOST_EPOCHS)
    save_seconds: float = Field(default=300, ge=0)
    batch_photos: int = Field(default=10, ge=1)
    learning_rate: float = Field(default=2e-4, gt=0, le=10)
    decay: float = Field(default=0.8, gt=0, le=1)
    decay_every: int = Field(default=3, ge=1)
    warmup_steps: int = Field(default=0, ge=0)
    patience: int = Field(default=0, ge=0)
    adam_beta2: float = Field(default=0.999, gt=0, lt=1)
    adam_epsilon: float = Field(default=1e-8, gt=0)
    clip: float = Field(default=0.1, ge=0)
    validation_beam: int = Field(default=2, ge=1, le=100)
    precision: Precision = "auto"
    seed: int = Field(default=0, ge=0, lt=2**32)


class CrossEntropySettings(LoopSettings):
    frequency_bias: bool = False
    label_smoothing: float = Field(default=0.2, ge=0, lt=1)
    scheduled_sampling: float = Field(default=0.5, ge=0, le=1)
    scheduled_sampling_rise: float = Field(default=0.05, ge=0, le=1)
    scheduled_sampling_every: int = Field(default=5, ge=1)


class PointerTrainingSettings(CrossEntropySettings):
    epochs: int = Field(default=300, ge=1, le=MOST_EPOCHS)
    batch_photos: int = Field(default=20, ge=1)
    learning_rate: float = Field(default=1e-5, gt=0, le=10)
    decay: float = Field(default=1.0, gt=0, le=1)
    clip: float = Field(default=0.0, ge=0)
    validation_beam: int = Field(default=1, ge=1, le=100)
    seed: int = Field(default=333, ge=0, lt=2**32)
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
    scheduled_sampling: float = Field(default=0.0, ge=0, le=1)


class PolicySettings(LoopSettings):
    """Of the objectives that learn from their own samples."""

    epochs: int = Field(default=20, ge=1, le=MOST_EPOCHS)
    learning_rate: float = Field(default=5e-6, gt=0, le=10)
    decay: float = Field(default=1.0, gt=0, le=1)
    samples: int = Field(default=1, ge=1, le=100)
    reward_references: Literal["all", "own"] = "all"
    reward_length_term: bool = True
    temperature: float = Field(default=1.0, ge=0.01, le=10)
    dropout: bool = True


class SelfAnnotatedSettings(PolicySettings):
    start: Literal["train-xe", "train-pointer"] = "train-xe"


class ReinforceSettings(PolicySettings):
    start: Literal["train-xe", "train-pointer"] = "train-xe"
    epochs: int = Field(default=25, ge=1, le=MOST_EPOCHS)


class FinetuneSettings(PolicySettings):
    start: Literal["train-xe", "train-sat", "train-pointer"] = "train-sat"
    epochs: int = Field(default=5, ge=1, le=MOST_EPOCHS)
    alignment_weight: float = Field(default=1.0, ge=0)


class PredictSettings(Settings):
    model: ModelStage = "train-sat"
    split: Split = "test"
    beam: int = Field(default=2, ge=1, le=100)
    strict: bool = False
    precision: Precision = "auto"
