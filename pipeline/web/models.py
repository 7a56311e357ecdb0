"""The models that the page offers, and their controls. None is loaded here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from capsteer.annotate.signals.controls import Controls
from capsteer.common.errors import UserError, suggest
from capsteer.pipeline.job import JobOptions
from capsteer.pipeline.runs.jobs import folder_of_model
from capsteer.pipeline.runs.listing import list_runs
from capsteer.pipeline.stages.models import STAGES_WITH_MODELS
from capsteer.train.folders import STARTER, STARTERS, model_folder
from capsteer.train.model_config import ModelConfig


@dataclass(frozen=True)
class ModelDescription:
    """A model, and the controls that it has."""

    id: str
    label: str
    signals: dict[str, list[str]] = field(default_factory=dict)  # the levels of each
    max_words: int = 0
    # Why a control is missing, by "length", "tense" and "regions".
    lacks: dict[str, str] = field(default_factory=dict)
    terms: str = ""  # the data that it was trained on, if it is a published model or comes from one
    takes_words: bool = False  # whether it is trained to use given words and the names of regions
    problem: str = ""  # why it cannot be used at all


@dataclass(frozen=True)
class OfferedModel:
    """A model's folder, with any changes to its detector's settings."""

    label: str
    folder: Path
    argument: str  # for --model
    overrides: tuple[str, ...] = ()


class Models:
    """The models on offer: those of --model, the starter, and the work folder's, to which more may come."""

    def __init__(self, options: JobOptions, named: Sequence[str]) -> None:
        self._work = options.work_folder
        overrides = tuple(each for each in options.overrides if each.strip().startswith("features."))
        self._offered: dict[str, OfferedModel] = {}
        for name in named:
            folder = folder_of_model(options, name)
            ModelConfig.load(folder)  # which refuses a folder that holds no model
            is_starter = name in STARTERS
            self._offered[name] = OfferedModel(
                name, folder, name if is_starter else str(folder), () if is_starter else overrides
            )
        self._offered.setdefault(STARTER, OfferedModel(STARTER, model_folder(STARTER), STARTER))
        self._fixed = dict(self._offered)

    def __getitem__(self, model_id: str) -> OfferedModel:
        """The model of that id, or the first one for an empty id."""
        if model_id and model_id not in self._offered:
            self._look_again()
        if offered := self._offered.get(model_id or next(iter(self._offered))):
            return offered
        raise UserError(f"There is no model '{model_id[:80]}'. {suggest(model_id, self._offered)}")

    def described(self) -> list[ModelDescription]:
        """All models as they are now."""
        self._look_again()
        return [_describe(*each) for each in self._offered.items()]

    def _look_again(self) -> None:
        offered = dict(self._fixed)
        folders = {each.folder for each in offered.values()}
        for origin, runs in (list_runs(self._work) if self._work.is_dir() else {}).items():
            for run in reversed(runs):
                if run.stage in STAGES_WITH_MODELS and not run.state and run.folder not in folders:
                    model_id = run.name or f"{run.stage}/{run.folder.name}"
                    details = [Path(origin.recipe).name, *(f"{k}={v}" for k, v in run.settings.items())]
                    label = f"{run.name or run.stage} ({', '.join(filter(None, details)) or model_id})"
                    offered.setdefault(model_id, OfferedModel(label, run.folder, str(run.folder)))
        self._offered = offered


def _describe(model_id: str, offered: OfferedModel) -> ModelDescription:
    try:
        config = ModelConfig.load(offered.folder)
        levels = Controls.from_settings(config.annotate, config.model.controls).level_names
    except UserError as error:
        return ModelDescription(model_id, offered.label, problem=str(error))
    lacks = {
        name: f"This model was not trained on {name}." for name in ("length", "tense") if name not in levels
    }
    if not config.model.takes_regions:
        lacks["regions"] = "This model was not trained to point. The starter and pointer models take regions."
    return ModelDescription(
        model_id,
        offered.label,
        levels,
        config.model.max_words,
        lacks,
        config.trained_on,
        config.model.reads_keywords,
    )
