"""Asking a job for a stage."""

from collections.abc import Sequence
from pathlib import Path

from capsteer.common.errors import UserError, suggest
from capsteer.pipeline.job import Job
from capsteer.pipeline.runner import Runner, Step
from capsteer.pipeline.stages import MODEL_STAGES, PER_MODEL_STAGES, per_model, stage_graph


def targets_of(job: Job, stage: str, models: Sequence[str] = ()) -> list[str]:
    """The graph's labels for a stage: one for each model, where the stage works on a model."""
    for model in models:
        if model not in MODEL_STAGES:
            raise UserError(f"--model {model}: no such training stage. {suggest(model, MODEL_STAGES)}")
    if stage in PER_MODEL_STAGES:
        return [per_model(stage, model) for model in dict.fromkeys(models or [job.recipe.predict.model])]
    names = dict.fromkeys(each.name for each in stage_graph(job).values())
    if stage not in names:
        raise UserError(f"This recipe has no stage '{stage}'. {suggest(stage, names)}")
    return [stage]


def lineage(job: Job, model: str) -> list[str]:
    """The training stages that lead to a model, and its own."""
    earlier = [name for name in stage_graph(job)[model].reads if name in MODEL_STAGES]
    return [*(stage for name in earlier for stage in lineage(job, name)), model]


def build(job: Job, targets: Sequence[str], force: bool = False) -> dict[str, Step]:
    try:
        return Runner(stage_graph(job), job.work).build(targets, force)
    finally:
        job.digests.save()


def plan(job: Job, targets: Sequence[str], force: bool = False) -> dict[str, Step]:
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
