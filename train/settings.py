"""Settings of the model, of training and of prediction. The defaults are the papers'."""

from pathlib import Path
from typing import ClassVar, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from capsteer.common.errors import suggest
from capsteer.common.settings import Precision, Settings, Split
from capsteer.common.user_code import is_pinned
from capsteer.train import folders
from capsteer.train.models.registry import CAPTIONERS, CaptionerEntry

ModelStage = Literal["train-xe", "train-rl", "train-sat", "finetune", "train-pointer"]

MOST_EPOCHS = 10_000
FEW_PHOTOS = 2_000  # from fewer, a model that starts from nothing writes nonsense


class CaptionerSettings(Settings):
    """The settings that every architecture has."""

    section: ClassVar[str]  # the table of a recipe that holds these settings

    controls: list[str] = ["length", "tense"]  # the signals that steer the model
    width: int = Field(default=1024, ge=1, le=8192)
    dropout: float = Field(default=0.5, ge=0, lt=1)
    feature_dropout: float = Field(default=0.0, ge=0, lt=1)  # on the region features themselves
    normalize_features: bool = False
    positions: bool = False  # whether an LSTM is told how many words it has written
    max_words: int = Field(default=20, ge=1, le=200)

    # For a pretrained captioner, which of all other settings reads only `controls` and `max_words`.
    base: str = ""  # a SmolVLM's repository or folder; empty means the one whose tokens are the features
    revision: str = ""  # of that repository; training records the one that it used
    rank: int = Field(default=8, ge=1, le=256)  # of LoRA
    # It learns to use the words that it is given, and to choose any level or region that it is not given.
    takes_words: bool = False

    @property
    def pinned_base(self) -> str:
        """The base model's name, with @REVISION if it has one."""
        return f"{self.base}@{self.revision}" if self.revision else self.base

    @model_validator(mode="after")
    def _distinct_controls(self) -> Self:
        if len(set(self.controls)) < len(self.controls):
            raise ValueError("Name each of the controls once")
        return self

    @field_validator("architecture", check_fields=False)
    @classmethod
    def _registered(cls, name: str) -> str:
        known = [each for each, entry in CAPTIONERS.items() if entry.points == (cls.section == "pointer")]
        if name not in known and not is_pinned(name):
            raise ValueError(f"No architecture of [{cls.section}] has that name. {suggest(name, known)}")
        return name

    @property
    def entry(self) -> CaptionerEntry:
        """The chosen architecture's entry in the registry. A user's class points if it is in [pointer]."""
        name = getattr(self, "architecture", "")
        return CAPTIONERS.get(name) or CaptionerEntry(name, points=self.section == "pointer")

    @property
    def points(self) -> bool:
        """Whether the chosen architecture is steered by a sequence of regions."""
        return self.entry.points

    @property
    def takes_regions(self) -> bool:
        """Whether it follows a sequence of regions, even if it is trained and tested without one."""
        return self.points or self.entry.may_point

    @property
    def reads_keywords(self) -> bool:
        """Whether it takes words. Only a pretrained captioner can."""
        return self.takes_words and self.entry.adapts_base


class ModelSettings(CaptionerSettings):
    """The [model] table of a recipe: a captioner that attends to all regions of a photo."""

    section = "model"

    architecture: str = "aoanet"  # a name in the registry, or a pinned class
    heads: int = Field(default=8, ge=1)
    refiner_layers: int = Field(default=6, ge=0, le=48)  # of self-attention among regions
    decoder_layers: int = Field(default=6, ge=1, le=48)  # of the Transformer
    attention_width: int = Field(default=512, ge=1, le=8192)  # of UpDown

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.entry.uses_heads and self.width % self.heads:
            raise ValueError(f"Make width ({self.width}) a multiple of heads ({self.heads})")
        return self


class PointerSettings(CaptionerSettings):
    """The [pointer] table of a recipe: a captioner that describes given regions in a given order."""

    section = "pointer"

    architecture: str = "pointer"  # a name in the registry, or a pinned class
    controls: list[str] = []
    dropout: float = Field(default=0.7, ge=0, lt=1)
    max_words: int = Field(default=80, ge=1, le=200)  # the longest caption of Flickr30k has 78
    average_pooled: bool = False  # the paper's ablation, which sees the mean of all regions asked for


class LoopSettings(Settings):
    """The settings of the training loop, which every training stage has."""

    # A stage's `start` is the model that it trains further: "starter", a model folder, or one of these.
    start_stages: ClassVar[tuple[str, ...]] = ("",)

    epochs: int = Field(default=30, ge=1, le=MOST_EPOCHS)
    # A budget, which ends the run with the epoch that uses it up, but not with the first; 0 sets none.
    steps: int = Field(default=0, ge=0)
    stop_after: int = Field(default=0, ge=0)  # epochs without a new best end the run; 0 turns it off
    # The model is the moving average of the weights over about so many steps; 0 turns it off.
    average_steps: int = Field(default=0, ge=0)
    save_seconds: float = Field(default=300, ge=0)
    batch_photos: int = Field(default=10, ge=1)
    learning_rate: float = Field(default=2e-4, gt=0, le=10)
    decay: float = Field(default=0.8, gt=0, le=1)
    decay_every: int = Field(default=3, ge=1)
    epoch_photos: int = Field(default=0, ge=0)  # an epoch takes so many photos, drawn anew; 0 means all
    warmup_steps: int = Field(default=0, ge=0)  # of Noam's schedule; 0 turns it off
    # The epochs without a new best after which the rate is halved; 0 turns it off.
    patience: int = Field(default=0, ge=0)
    adapter_gain: float = Field(default=1.0, gt=0, le=100)  # LoRA adapters learn at so many times the rate
    adam_beta2: float = Field(default=0.999, gt=0, lt=1)
    adam_epsilon: float = Field(default=1e-8, gt=0)
    clip: float = Field(default=0.1, ge=0)  # the largest magnitude of a gradient's element; 0 turns it off
    validation_beam: int = Field(default=2, ge=1, le=100)
    precision: Precision = "auto"
    seed: int = Field(default=0, ge=0, lt=2**32)

    @field_validator("start", check_fields=False)
    @classmethod
    def _names_a_model(cls, name: str) -> str:
        if name in (*cls.start_stages, *folders.STARTERS):
            return name
        if name and name not in get_args(ModelStage) and folders.model_folder(name).is_dir():
            return str(folders.model_folder(name).absolute())
        choices = ", ".join([*filter(None, cls.start_stages), *folders.STARTERS])
        raise ValueError(f"Give a run's name, a model folder, or one of: {choices}")

    @property
    def start_folder(self) -> Path | None:
        """The folder of the model to start from, unless that is new or the result of a stage."""
        start = getattr(self, "start", "")
        return None if start in self.start_stages else folders.model_folder(start)


class CrossEntropySettings(LoopSettings):
    """The [train-xe] table of a recipe: training on the reference captions."""

    start_stages = ("", folders.STARTER_IF_IT_FITS)  # a recipe replaces the latter

    start: str = ""  # empty means a new model
    fewest_photos: int = Field(default=FEW_PHOTOS, ge=0)  # on which a model may start from nothing
    frozen: list[str] = []  # weights whose names contain one of these, such as lora_A, are not trained
    # What picks the best epoch: CIDEr-D, or the share of the references' tokens that are predicted.
    criterion: Literal["cider", "accuracy"] = "cider"
    # The share of a photo's vision tokens that each step of a pretrained captioner is kept from attending to.
    attention_dropout: float = Field(default=0.0, ge=0, lt=1)
    # If `start` takes words and has all the signals, its controls stay as they are, and are only rehearsed.
    keep_controls: bool = False
    style: bool = True  # whether a model that takes words gets the captions' trigger word, case and names
    # So many generated charts, screens, signs and drawings join a pretrained captioner's training photos.
    drawn_pictures: int = Field(default=0, ge=0, le=10_000)
    frequency_bias: bool = False  # start the output bias at the tokens' log-frequencies
    label_smoothing: float = Field(default=0.2, ge=0, lt=1)
    scheduled_sampling: float = Field(default=0.5, ge=0, le=1)
    scheduled_sampling_rise: float = Field(default=0.05, ge=0, le=1)
    scheduled_sampling_every: int = Field(default=5, ge=1)


class PointerTrainingSettings(CrossEntropySettings):
    """The [train-pointer] table of a recipe: the same training, with the pointer paper's defaults."""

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
    """The settings of the stages that learn from the model's own samples."""

    epochs: int = Field(default=20, ge=1, le=MOST_EPOCHS)
    learning_rate: float = Field(default=5e-6, gt=0, le=10)
    decay: float = Field(default=1.0, gt=0, le=1)
    samples: int = Field(default=1, ge=1, le=100)  # for each reference caption
    # More are drawn for each caption where the median photo would otherwise have fewer than this.
    fewest_samples: int = Field(default=1, ge=1, le=100)
    reward_references: Literal["all", "own"] = "all"
    reward_length_term: bool = True
    temperature: float = Field(default=1.0, ge=0.01, le=10)
    dropout: bool = True  # whether samples are drawn with dropout
    # Taken off a sample's reward for a bad ending, and again for a repeated trigram. 1 is 100 of CIDEr-D.
    fluency_weight: float = Field(default=0.0, ge=0)
    match_weight: float = Field(default=0.0, ge=0)  # of the checker's logit for a sample and its photo
    anchor_weight: float = Field(default=0.0, ge=0)  # of a sample's log-probability per token under `start`
    # A folder of photos without captions, which the checker alone rewards. The corpus's are passed over.
    more_photos: str = ""
    # The share of photos for whose samples no level is asked, if the model can choose its own.
    open_share: float = Field(default=0.0, ge=0, le=1)
    keep_start: bool = False  # whether `start` stays the result, unless an epoch validates better

    @model_validator(mode="after")
    def _more_photos_have_a_reward(self) -> Self:
        if self.more_photos and not self.match_weight:
            raise ValueError(
                "Only the checker can reward captions of more_photos. Set match_weight, as to 0.1"
            )
        return self


class SelfAnnotatedSettings(PolicySettings):
    """The [train-sat] table of a recipe: self-annotated training."""

    start_stages = ("train-xe", "train-pointer")

    start: str = "train-xe"


class ReinforceSettings(PolicySettings):
    """The [train-rl] table of a recipe: plain reinforcement learning on CIDEr-D."""

    start_stages = ("train-xe", "train-pointer")

    start: str = "train-xe"
    epochs: int = Field(default=25, ge=1, le=MOST_EPOCHS)


class FinetuneSettings(PolicySettings):
    """The [finetune] table of a recipe: reinforcement learning that also rewards meeting the levels."""

    start_stages = ("train-xe", "train-sat", "train-pointer")

    start: str = "train-sat"
    epochs: int = Field(default=5, ge=1, le=MOST_EPOCHS)
    alignment_weight: float = Field(default=1.0, ge=0)


class PredictSettings(Settings):
    """The [predict] table of a recipe: which model captions which split, and how it searches."""

    model: str = "train-sat"  # a training stage, or anything else that --model takes
    split: Split = "test"
    beam: int = Field(default=2, ge=1, le=100)
    strict: bool = False
    no_repeats: bool = False  # never write the same three words twice
    open_levels: bool = False  # ask a pretrained captioner for no level, so that it chooses them
    any_order: bool = False  # give a pointer model each example's regions as a set
    variation_photos: int = Field(default=0, ge=0)  # so many are also captioned at every level; 0 means all
    precision: Precision = "auto"
