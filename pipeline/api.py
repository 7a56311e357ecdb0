"""capsteer from Python: run a stage, open a feature store, load a captioner.

The names in `__all__` are public. `run` is `build_stage` with plain arguments; the commands call
`build_stage` and `plan_stage` themselves, because they print more than the folder.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from capsteer.common.errors import UserError
from capsteer.common.files import expand_home
from capsteer.common.pools import Cluster
from capsteer.pipeline import build
from capsteer.pipeline.build import StageResults, Walk
from capsteer.pipeline.cache.names import check_free, check_name, find_model, find_run
from capsteer.pipeline.job import DEFAULT_WORK, JobOptions
from capsteer.pipeline.recipes.loader import DEFAULT_RECIPE, as_override
from capsteer.pipeline.runs.comparison import compare
from capsteer.pipeline.runs.jobs import job_for, model_feature_settings, name_result
from capsteer.pipeline.stages.models import ADAPT, MODEL_STAGES, PER_MODEL_STAGES, per_model
from capsteer.pipeline.stages.report import report_models
from capsteer.pipeline.stages.showcase import SHOWCASE
from capsteer.train.folders import model_folder

if TYPE_CHECKING:
    from capsteer.extract.store.dataset import FeatureDataset
    from capsteer.train.inference.captioner import PhotoCaptioner

__all__ = ["UserError", "load_captioner", "open_features", "run"]


def run(
    stage: str,
    recipe: str | Path = DEFAULT_RECIPE,
    *,
    data: str | Path | None = None,
    work: str | Path = DEFAULT_WORK,
    settings: Mapping[str, object] | None = None,
    model: str | Path | None = None,
    force: bool = False,
    device: str = "auto",
    workers: int = 0,
    scheduler: str = "",
    devices: int = 1,
    name: str = "",
) -> Path:
    """Build a stage and whatever it lacks, as `capsteer STAGE` does. Cached results are reused.

    `workers` and `devices` start processes that import your script, so with them call this under
    `if __name__ == "__main__":`.

    Args:
        stage: The stage's name, such as "features", "train-xe" or "evaluate".
        recipe: A built-in recipe, a TOML file, or the name of a run whose recipe to use.
        data: The folder of photos and captions. A recipe that generates its data takes none.
        work: The folder that keeps the results.
        settings: Changes to the recipe, by "section.key".
        model: For "predict", "evaluate" and "report": the training stage, named run or model folder to use
            in place of the recipe's.
        force: Run this stage again even if it is cached. The stages before it are not forced.
        device: "auto", "cpu", "cuda" or "cuda:N".
        workers: The number of local Dask workers that extract and annotate. With 0, this process does.
        scheduler: The address of a Dask cluster that extracts and annotates instead.
        devices: The number of processes that train, each with its own GPU if there are any.
        name: Save the result as a run of this name, which `capsteer gc` keeps.

    Returns:
        The folder of the stage's result.

    Raises:
        UserError: For a mistake in the arguments, the recipe or the data, with the command line's message.

    Example:
        >>> from capsteer import run
        >>> folder = run("train-xe", "custom", data="my-data", settings={"train-xe.epochs": 5}, name="first")
        >>> scores = run("evaluate", model="first") / "metrics.json"
    """
    options = JobOptions(
        recipe if isinstance(recipe, str) else str(recipe),  # str() would hide that it is the default
        Path(data) if data else None,
        Path(work),
        [as_override(key, value) for key, value in (settings or {}).items()],
        device,
        cluster=Cluster(workers, scheduler),
        devices=devices,
    )
    results = build_stage(options, stage, [str(model)] if model else [], force, name)
    [target] = results.targets
    return results.folders[target]


def open_features(folder: str | Path) -> "FeatureDataset":
    """Open a feature store as a memory-mapped PyTorch dataset.

    Args:
        folder: A result of the stage "features", as `run` returns it and `capsteer path features` prints it.

    Returns:
        A dataset that is indexed by number or by photo id. An item has `image_id`, `features` (regions x
        values, float16) and `boxes`. The dataset's `collate` pads items into a batch, and adds a `mask`.

    Raises:
        UserError: If the folder holds no feature store.

    Example:
        >>> from torch.utils.data import DataLoader
        >>> from capsteer import open_features, run
        >>> features = open_features(run("features", "sample"))
        >>> for batch in DataLoader(features, batch_size=32, collate_fn=features.collate):
        ...     print(batch.image_ids[0], batch.features.shape, batch.mask.sum())
    """
    from capsteer.extract.store.dataset import FeatureDataset

    return FeatureDataset(expand_home(folder))


def load_captioner(
    folder: str | Path, device: str = "auto", work: str | Path = DEFAULT_WORK
) -> "PhotoCaptioner":
    """Load a trained model, ready to caption new photos. It needs no recipe and no training data.

    Args:
        folder: A model's folder. As a string, it may also be "starter" for the model that comes with
            capsteer, the name of a run, or a repository on huggingface.co.
        device: "auto", "cpu", "cuda" or "cuda:N".
        work: The work folder in which a run's name is looked up.

    Returns:
        A captioner, whose `caption` takes one photo and whose `caption_many` takes several.

    Raises:
        UserError: If there is no such model, or it is damaged.

    Example:
        >>> from capsteer import load_captioner
        >>> captioner = load_captioner("starter")
        >>> print(captioner.caption("photo.jpg", {"tense": "ing"}, words=10).caption)
        >>> print(captioner.caption("photo.jpg", regions=["the dog", "the ball"]).caption)
    """
    from capsteer.train.inference.captioner import PhotoCaptioner

    named = find_model(folder, expand_home(work)) if isinstance(folder, str) else None
    found = named or model_folder(folder)
    return PhotoCaptioner(found, device, model_feature_settings(found))


def build_stage(
    options: JobOptions, stage: str, models: Sequence[str] = (), force: bool = False, name: str = ""
) -> StageResults:
    """Build a stage for the named models, or else for the recipe's. "demo" counts as a stage.

    With a `name`, the result is saved as a run. A name that is taken is refused before anything is built.
    """
    if name:
        check_name(name)
        if stage in PER_MODEL_STAGES and len(set(models)) > 1:
            raise UserError("--name is for one result, and --model asks for several. Name one at a time.")
        if find_run(options.work_folder, name):
            planned = plan_stage(options, stage, models)
            check_free(options.work_folder, name, planned.folders.get(next(iter(planned.targets))))
    with build.on_rank_zero(options):
        results = _walk_stage(options, stage, models, build.build, force)
        if name:
            [(target, job)] = results.targets.items()
            name_result(name, job, target, results.folders)
    return results


def plan_stage(
    options: JobOptions, stage: str, models: Sequence[str] = (), force: bool = False
) -> StageResults:
    """What `build_stage` would do. Nothing is written."""
    return _walk_stage(options, stage, models, build.plan, force)


def _walk_stage(
    options: JobOptions, stage: str, models: Sequence[str], walk: Walk, force: bool
) -> StageResults:
    if stage in PER_MODEL_STAGES:
        return _walk_per_model(options, stage, models or [options.job.recipe.predict.model], walk, force)
    if stage == ADAPT:
        steps = walk(options.job, [per_model("evaluate", "train-xe"), stage], force)
        return StageResults(steps, {stage: options.job})
    if stage not in ("report", "demo"):
        build.check_stage(options.job, stage)
        return StageResults(walk(options.job, [stage], force), {stage: options.job})
    shown = models or report_models(options.job.recipe)
    if not set(shown) <= set(MODEL_STAGES):
        return compare(options, shown, walk, force)
    job = options.job
    if models:
        job = replace(job, recipe=job.recipe.changed("report", models=list(models)))
    further = [SHOWCASE] if stage == "demo" and job.recipe.scenes else []
    return StageResults(walk(job, ["report", *further], force), {"report": job})


def _walk_per_model(
    options: JobOptions, stage: str, models: Sequence[str], walk: Walk, force: bool
) -> StageResults:
    """The recipe's own training stages share one job, and any other model has a job to itself."""
    results = StageResults()
    jobs = {model: job_for(options, model) for model in dict.fromkeys(models)}
    if own := [per_model(stage, model) for model in jobs if model in MODEL_STAGES]:
        results.add(walk(options.job, own, force), "")
    for model, job in jobs.items():
        if model not in MODEL_STAGES:
            results.add(walk(job, [per_model(stage, model)], force), model)
        results.targets[per_model(stage, model)] = job
    return results
