"""Building or planning a job's stages, by the names that users give them."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from capsteer.common.errors import UserError, plain_failures, suggest
from capsteer.pipeline.cache.revisions import record_revisions
from capsteer.pipeline.cache.runner import Runner, Step, folders_of
from capsteer.pipeline.cache.stage import Folders, Graph
from capsteer.pipeline.job import Job, JobOptions
from capsteer.pipeline.runs.missing import missing_result
from capsteer.pipeline.stages.compare import Tested
from capsteer.pipeline.stages.features import FEATURE_CACHE
from capsteer.pipeline.stages.models import MODEL_STAGES, PER_MODEL_STAGES, per_model
from capsteer.pipeline.stages.registry import stage_graph

Walk = Callable[..., dict[str, Step]]  # `build` or `plan`


@dataclass
class Walked:
    """The steps of a command's jobs, and the labels of the results that it asked for."""

    steps: dict[str, Step] = field(default_factory=dict)
    targets: dict[str, Job] = field(default_factory=dict)  # each with its job
    rows: dict[str, Tested] = field(default_factory=dict)  # of a comparison, by label

    @property
    def folders(self) -> Folders:
        return folders_of(self.steps)

    def add(self, steps: Mapping[str, Step], model: str) -> None:
        """Add one job's steps. Where an earlier job has another result under a label, the model is named."""
        for label, step in steps.items():
            if self.steps.setdefault(label, step).folder != step.folder:
                self.steps[f"{label} for {model}"] = replace(step, label=f"{label} for {model}")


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
    if stage in PER_MODEL_STAGES and not models:
        models = [job.recipe.predict.model]
    _check_models(models)
    if stage in PER_MODEL_STAGES:
        return [per_model(stage, model) for model in dict.fromkeys(models)]
    names = dict.fromkeys(each.name for each in stage_graph(job).values())
    if stage not in names:
        raise UserError(f"This recipe has no stage '{stage}'. {suggest(stage, names)}")
    return [stage]


def build(
    job: Job, targets: Sequence[str], force: bool = False, graph: Graph | None = None
) -> dict[str, Step]:
    """Bring the targets up to date, and return the step of every stage that they needed.

    `graph` stands in for the job's own.
    """
    try:
        with plain_failures():
            return Runner(graph or stage_graph(job), job.work, job.origin).build(targets, force)
    finally:
        job.save_digests()
        if (job.work / FEATURE_CACHE).is_dir():  # also for features of a release that recorded none
            record_revisions(job.recipe.features, job.work)


def on_rank_zero(job: Job | JobOptions) -> AbstractContextManager[None]:
    """A context whose block runs on rank 0 alone under torchrun, while the other ranks help it train."""
    if "RANK" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
        return nullcontext()
    if job.devices > 1:
        raise UserError("torchrun has started the processes already. Leave --devices out.")
    from capsteer.train.loop.launch import under_torchrun

    return under_torchrun(job.device)


def plan(
    job: Job, targets: Sequence[str], force: bool = False, graph: Graph | None = None
) -> dict[str, Step]:
    """What `build` would do. Nothing is written."""
    return Runner(graph or stage_graph(job), job.work).plan(targets, force)


def finished_folder(job: Job, target: str) -> Path:
    """The folder of a result that is up to date."""
    steps = plan(job, [target])
    step = steps[target]
    if step.state != "cached" or not step.folder:
        raise missing_result(job, target, steps)
    return step.folder
