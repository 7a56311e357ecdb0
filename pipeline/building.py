"""Building or planning a job's stages, by the names that users give them."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from capsteer.common.errors import UserError, suggest
from capsteer.pipeline.cache.runner import Runner, Step
from capsteer.pipeline.job import Job
from capsteer.pipeline.stages.models import MODEL_STAGES, PER_MODEL_STAGES, per_model
from capsteer.pipeline.stages.registry import stage_graph


def with_report_of(job: Job, models: Sequence[str]) -> Job:
    """The same job, whose report shows these models if any are named."""
    _check_models(models)
    return replace(job, recipe=job.recipe.changed("report", models=list(models))) if models else job


def _check_models(models: Sequence[str]) -> None:
    for model in models:
        if model not in MODEL_STAGES:
            raise UserError(f"--model {model}: no such training stage. {suggest(model, MODEL_STAGES)}")


def targets_of(job: Job, stage: str, models: Sequence[str] = ()) -> list[str]:
    """The graph's labels for a stage: one for each model, where the stage works on a model."""
    _check_models(models)
    if stage in PER_MODEL_STAGES:
        return [per_model(stage, model) for model in dict.fromkeys(models or [job.recipe.predict.model])]
    names = dict.fromkeys(each.name for each in stage_graph(job).values())
    if stage not in names:
        raise UserError(f"This recipe has no stage '{stage}'. {suggest(stage, names)}")
    return [stage]


def build(job: Job, targets: Sequence[str], force: bool = False) -> dict[str, Step]:
    """Bring the targets up to date, and return the step of every stage that they needed."""
    try:
        return Runner(stage_graph(job), job.work).build(targets, force)
    finally:
        job.save_digests()


def on_rank_zero(job: Job) -> AbstractContextManager[None]:
    """A context whose block runs on rank 0 alone under torchrun, while the other ranks help it train."""
    if "RANK" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
        return nullcontext()
    if job.devices > 1:
        raise UserError("torchrun has started the processes already. Leave --devices out.")
    from capsteer.train.loop.launch import under_torchrun

    return under_torchrun(job.device)


def plan(job: Job, targets: Sequence[str], force: bool = False) -> dict[str, Step]:
    """What `build` would do. Nothing is written."""
    return Runner(stage_graph(job), job.work).plan(targets, force)


def finished_folder(job: Job, target: str) -> Path:
    """The folder of a result that is up to date."""
    step = plan(job, [target])[target]
    if step.state != "cached" or not step.folder:
        raise UserError(
            f"{job.work} has no up-to-date result of {target}. "
            f"Run `capsteer {target.replace(' ', ' --model ')}` with the same options first."
        )
    return step.folder
