"""From a trained model to the job that tests it, and from a job's result to a named run.

`--model` may name a training stage, a run, a folder or a repository of the hub. Only a stage belongs to the
recipe at hand; any other model brings the settings that prepare its inputs.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from capsteer.annotate.annotations import read_scheme
from capsteer.common.errors import UserError, suggest
from capsteer.common.files import real_path
from capsteer.extract.settings import FeatureSettings
from capsteer.pipeline import build
from capsteer.pipeline.cache import store
from capsteer.pipeline.cache.history import history_of
from capsteer.pipeline.cache.names import NamedRun, find_model, find_run, run_names, save_run
from capsteer.pipeline.cache.revisions import REVISIONS, as_loaded, pinned
from capsteer.pipeline.cache.stage import Folders
from capsteer.pipeline.cache.store import Origin
from capsteer.pipeline.job import Job, JobOptions
from capsteer.pipeline.recipes.loader import (
    PROGRAM_SETTINGS,
    SourcedValues,
    override_features,
    recipe_identity,
    stored_values,
)
from capsteer.pipeline.stages.models import ADAPT, MODEL_STAGES, PER_MODEL_STAGES, STAGES_WITH_MODELS
from capsteer.train.folders import STARTERS

if TYPE_CHECKING:
    from capsteer.train.model_config import ModelConfig

# The sections and keys of a recipe that have no effect on a model which is already trained.
TRAINING = ("model", "pointer", *MODEL_STAGES, "predict.model", "report.models", "report.seeds")


def folder_of_model(options: JobOptions, model: str) -> Path:
    """The folder of a model, in any of the forms that --model takes. A stage's must be up to date."""
    if model in STAGES_WITH_MODELS:
        return build.finished_folder(options.job, model)
    work = options.work_folder
    if folder := find_model(model, work):
        return folder
    advice = suggest(model, [*STAGES_WITH_MODELS, *STARTERS, *run_names(work)])
    raise UserError(f"--model {model} is no folder and no stage, and no run of {work}. {advice}")


def model_for_use(options: JobOptions) -> str:
    """The recipe's model for new photos: that of `adapt` if it is up to date, or else the tested one."""
    tested = options.job.recipe.predict.model
    is_adapted = tested == "train-xe" and build.plan(options.job, [ADAPT])[ADAPT].state == "cached"
    return ADAPT if is_adapted else tested


def model_feature_settings(model: Path, overrides: Sequence[str] = ()) -> FeatureSettings | None:
    """A model's detector settings, at the revisions of the weights that it was trained on.

    `overrides` change them, as "features.key=value". None means that those in model.json will do.
    """
    work = history_of(model).work
    if not (overrides or (work / REVISIONS).is_file()):
        return None
    from capsteer.train.model_config import ModelConfig

    features = as_loaded(ModelConfig.load(model).features, work)
    return override_features(features, overrides) if overrides else features


def job_for(options: JobOptions, model: str) -> Job:
    """The job whose graph tests this model, under the label `model`.

    A model that recorded its recipe and data is tested with those, unless the options name others. Either
    way it gets the features and the levels that it was trained on, since it can read no others.
    """
    if model in MODEL_STAGES:
        return options.job
    from capsteer.train.model_config import ModelConfig

    folder = folder_of_model(options, model)
    config = ModelConfig.load(folder).under_name(model)
    values, origin = _recipe_for(options, model, folder)
    values = {key: value for key, value in values.items() if not {key, key.partition(".")[0]} & set(TRAINING)}
    as_written = options.job_of(values | {"model.controls": ([], model)}, origin, is_pinned=True)
    job = options.job_of(values | _own_values(config, folder), origin, is_pinned=True)
    # Settings such as length_edges=auto have another key than the levels that they gave.
    same = replace(job, recipe=job.recipe.model_copy(update={"annotate": as_written.recipe.annotate}))
    if same.recipe != job.recipe:
        step = build.plan(same, ["annotate"])["annotate"]
        if step.folder and step.manifest and read_scheme(step.folder) == config.annotate:
            job = same
    return replace(job, external_models={model: folder})


def _recipe_for(options: JobOptions, model: str, folder: Path) -> tuple[SourcedValues, Origin]:
    """The recipe of the run or of the model's manifest, unless there is none or the options name another."""
    manifest = store.read_manifest(folder) or {}
    if run := find_run(options.work_folder, model):
        sections, origin = run.recipe, run.origin
    else:
        sections, origin = manifest.get("recipe", {}), Origin.of(manifest)
    if sections and (not options.names_recipe or recipe_identity(options.recipe) == origin.recipe):
        named = options.recipe_values()[0] if options.names_recipe else {}
        programs = {key: named[key] for key in PROGRAM_SETTINGS if key in named}
        return stored_values(sections, f"The recipe of {model}") | programs, origin
    return options.recipe_values()[:2]


def _own_values(config: "ModelConfig", folder: Path) -> SourcedValues:
    """The settings that prepare a model's inputs."""
    features = pinned(config.features, history_of(folder).work)
    sections = {
        "corpus": {"signal_columns": list(config.annotate.column_levels)},
        "features": features.model_dump(include=features.deciding() | {"source", "pixel_statistics"}),
        "annotate": config.annotate.model_dump(),
        "model": {"controls": []},
        config.model.section: config.model.model_dump(exclude={"base", "revision"}),
        "predict": {"model": "train-pointer" if config.model.points else "train-xe"},
    }
    values = stored_values(sections, str(folder))
    del values["description"]
    return values


def name_result(name: str, job: Job, target: str, folders: Folders) -> None:
    """Save a target's result as a named run, with its recipe and all the folders that it needs."""
    stage, _, tested = target.partition(" ")
    label = tested if stage in PER_MODEL_STAGES else target
    model = job.external_models.get(label) or (folders[label] if label in STAGES_WITH_MODELS else None)

    def stored(folder: Path) -> str:
        for work in (job.work, real_path(job.work)):
            if folder.is_relative_to(work):
                return str(folder.relative_to(work))
        return str(folder)

    recipe = job.recipe
    if model and label != ADAPT:  # so that --recipe NAME tests that model
        recipe = recipe.changed("predict", model=str(model) if job.external_models else label)
    run = NamedRun(
        name=name,
        stage=stage,
        result=stored(folders[target]),
        model=stored(model) if model else "",
        needs=list(map(stored, dict.fromkeys([*folders.values(), *job.external_models.values()]))),
        origin=job.origin,
        recipe=recipe.resolved(),
    )
    save_run(job.work, run)
