"""The schema of a recipe: its sections, and the settings that belong to the pipeline itself."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self, get_args

from pydantic import ConfigDict, Field, model_validator

from capsteer.annotate.grounding.settings import CheckSettings, GroundSettings
from capsteer.annotate.readers.registry import check_format
from capsteer.annotate.settings import RESERVED, AnnotateSettings, CorpusSettings, SceneSettings
from capsteer.common.errors import UserError, suggest
from capsteer.common.files import read_document
from capsteer.common.settings import Settings
from capsteer.evaluate.settings import EvaluateSettings
from capsteer.extract.settings import FeatureSettings
from capsteer.train.folders import MODEL_CONFIG, STARTER, STARTER_IF_IT_FITS, model_folder
from capsteer.train.settings import (
    CrossEntropySettings,
    FinetuneSettings,
    ModelSettings,
    PointerSettings,
    PointerTrainingSettings,
    PredictSettings,
    ReinforceSettings,
    SelfAnnotatedSettings,
)


def section_name(field: str) -> str:
    """A section as recipes write it: train-xe for the field train_xe."""
    return field.replace("_", "-")


class ReportSettings(Settings):
    """Settings of the report and ablation stages."""

    dataset: str = ""  # its name in reports and exports; empty means that of the data folder
    models: list[str] = []  # none means predict.model and those that lead to it
    seeds: list[Annotated[int, Field(ge=0, lt=2**32)]] = Field(default=[], max_length=100)
    photos: int = Field(default=12, ge=1, le=60)


class PublicFile(Settings):
    """A file that `capsteer download` can fetch."""

    url: str = Field(pattern=r"^https?://")
    gives: list[str] = Field(min_length=1)  # its name in the data folder, or what to unpack of it
    unpack: bool = False
    sha256: str = Field(default="", pattern=r"^([0-9a-f]{64})?$")

    @model_validator(mode="after")
    def _stays_in_the_data_folder(self) -> Self:
        if any(
            not Path(name).parts or Path(name).is_absolute() or ".." in Path(name).parts
            for name in self.gives
        ):
            raise ValueError("Make `gives` name paths inside the data folder")
        if len(self.gives) > 1 and not self.unpack:
            raise ValueError("Give a file one name, or set unpack = true")
        return self


class DownloadSettings(Settings):
    """Where a recipe's data comes from."""

    files: list[PublicFile] = []
    by_hand: list[str] = []  # what must be asked for, and where


class Recipe(Settings):
    """All settings of a pipeline, by section."""

    model_config = ConfigDict(alias_generator=section_name)

    description: str = ""
    scenes: SceneSettings | None = None  # when present, the data is generated
    download: DownloadSettings = DownloadSettings()
    corpus: CorpusSettings = CorpusSettings()
    features: FeatureSettings = FeatureSettings()
    annotate: AnnotateSettings = AnnotateSettings()
    ground: GroundSettings = GroundSettings()
    check: CheckSettings = CheckSettings()
    model: ModelSettings = ModelSettings()
    train_xe: CrossEntropySettings = CrossEntropySettings()
    train_rl: ReinforceSettings = ReinforceSettings()
    train_sat: SelfAnnotatedSettings = SelfAnnotatedSettings()
    finetune: FinetuneSettings = FinetuneSettings()
    pointer: PointerSettings = PointerSettings()
    train_pointer: PointerTrainingSettings = PointerTrainingSettings()
    predict: PredictSettings = PredictSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    report: ReportSettings = ReportSettings()

    def section(self, name: str) -> Any:
        """The settings of one section, such as "train-xe"."""
        return getattr(self, name.replace("-", "_"))

    def resolved(self) -> dict[str, Any]:
        """Every setting by section, as a recipe that extends no other and gives the same keys."""
        sections = self.model_dump(by_alias=True, exclude={"download"}, exclude_none=True)
        for model in self._on_base_model():
            sections[model.section]["base"] = ""  # it follows from features.weights, which it would rewrite
        return sections

    @property
    def tested_model(self) -> ModelSettings | PointerSettings:
        """The settings of the captioner that `predict.model` names."""
        return self.pointer if self.predict.model == "train-pointer" else self.model

    def changed(self, section: str, **settings: Any) -> Self:
        """A copy in which these settings of one section have other values."""
        return self.model_copy(
            update={section.replace("-", "_"): self.section(section).model_copy(update=settings)}
        )

    def _on_base_model(self) -> list[ModelSettings | PointerSettings]:
        """The settings of the captioners that adapt the model whose vision tokens are the features."""
        has_tokens = self.features.detector_entry.gives_vision_tokens
        return [model for model in (self.model, self.pointer) if model.entry.adapts_base and has_tokens]

    @model_validator(mode="after")
    def _format_has_a_reader(self) -> Self:
        try:
            check_format(self.corpus.format)
        except UserError as error:  # as a ValueError, its message gets the recipe's name
            raise ValueError(str(error).removesuffix(".")) from None
        return self

    @model_validator(mode="after")
    def _one_base_model(self) -> Self:
        """Let either a captioner's `base` or `features.weights` name the model whose two halves they are."""
        features = self.features
        for model in self._on_base_model():
            if model.base or model.revision:
                named = model.model_copy(update={"base": model.base or features.weights_or_default})
                values = features.model_dump(exclude_unset=True) | {"weights": named.pinned_base}
                written, features = features.weights, FeatureSettings.model_validate(values)
                if written not in ("", named.base, features.weights):
                    key = f"{model.section}.base"
                    raise ValueError(f"{key} and features.weights name two models. Set only {key}")
        base = {"base": features.weights_or_default, "revision": ""}
        models = {model.section: model.model_copy(update=base) for model in self._on_base_model()}
        self.__dict__.update(models, features=features)  # the recipe is frozen once it is validated
        return self

    @model_validator(mode="after")
    def _starter_if_it_fits(self) -> Self:
        """Make the start "auto" the starter for a captioner of its base model and rank, or else nothing."""
        for name, model in (("train_xe", self.model), ("train_pointer", self.pointer)):
            if (settings := self.section(name)).start == STARTER_IF_IT_FITS:
                fits = model in self._on_base_model() and model.takes_words and _is_like_starter(model)
                self.__dict__[name] = settings.model_copy(update={"start": STARTER if fits else ""})
        return self

    @model_validator(mode="after")
    def _controls_are_annotated(self) -> Self:
        """Refuse a control that no caption is labelled with. In another language, the default is length."""
        known = self.annotate.signal_names
        known += [name for name in self.corpus.signal_columns if name not in self.annotate.column_levels]
        if repeated := [name for name in known if known.count(name) > 1]:
            raise ValueError(f"Two signals are named '{repeated[0]}'. Rename one")
        if reserved := RESERVED & {
            name for name, source in self.annotate.extra_sources.items() if name != source
        }:
            raise ValueError(f"A signal cannot be named '{min(reserved)}'. Give it another `name`")
        language = self.annotate.language
        if not self.annotate.is_english and "controls" not in self.model.model_fields_set:
            self.__dict__.update(model=self.model.model_copy(update={"controls": ["length"]}))
        for model in (self.model, self.pointer):
            for name in model.controls:
                if name == "tense" and name not in known:
                    raise ValueError(
                        f"The rules of tense know only English, and annotate.language is {language}. "
                        f"Set {model.section}.controls=length"
                    )
                if name not in known:
                    advice = suggest(name, known)
                    raise ValueError(f"{model.section}.controls names the unknown signal '{name}'. {advice}")
        return self

    @model_validator(mode="after")
    def _columns_keep_their_meaning(self) -> Self:
        """Under a column's signal, reward a sample against the reference that gave its levels, by default.

        Nothing can label a sample for a column, and all references together would reward one manner for all.
        """
        columns = {*self.corpus.signal_columns, *self.annotate.column_levels}
        if columns & {*self.model.controls, *self.pointer.controls}:
            for name in ("train_rl", "train_sat", "finetune"):
                if "reward_references" not in (settings := self.section(name)).model_fields_set:
                    self.__dict__[name] = settings.model_copy(update={"reward_references": "own"})
        return self


def _is_like_starter(model: ModelSettings | PointerSettings) -> bool:
    own = ModelSettings(**read_document(model_folder(STARTER) / MODEL_CONFIG)["model"])
    return model.rank == own.rank and model.base in (own.base, own.pinned_base)


def _setting_types() -> dict[str, Any]:
    types = {}
    for name, field in Recipe.model_fields.items():
        section = next(iter(get_args(field.annotation)), field.annotation)
        for key, setting in getattr(section, "model_fields", {}).items():
            types[f"{section_name(name)}.{key}"] = setting.annotation
    return types


SETTING_TYPES = _setting_types()  # by "section.key"


def by_key(sections: Mapping[str, Any]) -> dict[str, Any]:
    """The values of a recipe's sections by "section.key"."""
    tables = {name: section for name, section in sections.items() if isinstance(section, dict)}
    return {f"{name}.{key}": value for name, section in tables.items() for key, value in section.items()}


DEFAULT_VALUES = by_key(Recipe(scenes=SceneSettings()).resolved())
