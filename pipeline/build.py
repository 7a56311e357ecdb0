"""Building or planning the stages of one job, and explaining a result that is missing.

A command may take several jobs, one for each model that it tests. `api.build_stage` starts there.
"""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from capsteer.common.errors import UserError, plain_failures, some_of, suggest
from capsteer.pipeline.cache import migrate
from capsteer.pipeline.cache.history import History, SettingValues
from capsteer.pipeline.cache.runner import Runner, Step, folders_of
from capsteer.pipeline.cache.stage import Folders, Graph, dependency_order, main_settings_first
from capsteer.pipeline.cache.store import UNKNOWN, Origin
from capsteer.pipeline.job import Job, JobOptions
from capsteer.pipeline.recipes.loader import as_override
from capsteer.pipeline.recipes.schema import DEFAULT_VALUES
from capsteer.pipeline.stages.models import MODEL_STAGES
from capsteer.pipeline.stages.registry import stage_graph
from capsteer.pipeline.stages.report import TestedModel

MOST_SETTINGS = 4  # that a message offers to set

Walk = Callable[..., dict[str, Step]]  # a walk of the stage graph: `build` or `plan`


@dataclass
class StageResults:
    """The steps of a command's jobs, and the labels of the results that it asked for."""

    steps: dict[str, Step] = field(default_factory=dict)
    targets: dict[str, Job] = field(default_factory=dict)  # each with its job
    rows: dict[str, TestedModel] = field(default_factory=dict)  # of a comparison, by label

    @property
    def folders(self) -> Folders:
        return folders_of(self.steps)

    def add(self, steps: Mapping[str, Step], model: str) -> None:
        """Add one job's steps. Where an earlier job has another result under a label, the model is named."""
        for label, step in steps.items():
            if self.steps.setdefault(label, step).folder != step.folder:
                self.steps[f"{label} for {model}"] = replace(step, label=f"{label} for {model}")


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
        migrate.record_missing_revisions(job.recipe.features, job.work)


def plan(
    job: Job, targets: Sequence[str], force: bool = False, graph: Graph | None = None
) -> dict[str, Step]:
    """What `build` would do. Nothing is written."""
    return Runner(graph or stage_graph(job), job.work).plan(targets, force)


def on_rank_zero(options: JobOptions) -> AbstractContextManager[None]:
    """A context whose block runs on rank 0 alone under torchrun, while the other ranks help it train."""
    if "RANK" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
        return nullcontext()
    if options.devices > 1:
        raise UserError("torchrun has started the processes already. Leave --devices out.")
    from capsteer.train.distributed import under_torchrun

    return under_torchrun(options.device)


def check_stage(job: Job, stage: str) -> None:
    """Refuse the name of a stage that the job does not have."""
    names = dict.fromkeys(each.name for each in stage_graph(job).values())
    if stage not in names:
        raise UserError(f"This recipe has no stage '{stage}'. {suggest(stage, names)}")


def finished_folder(job: Job, target: str) -> Path:
    """The folder of a result that is up to date."""
    steps = plan(job, [target])
    step = steps[target]
    if step.state != "cached" or not step.folder:
        raise missing_result(job, target, steps)
    return step.folder


def missing_result(job: Job, target: str, steps: Mapping[str, Step]) -> UserError:
    """The error for a target that the plan `steps` does not find cached."""
    stage, _, model = target.partition(" ")
    command = shlex.join(["capsteer", stage, *(["--model", model] if model else [])])
    return UserError(
        f"{job.work} has no up-to-date result of {target}. Run `{command}` with the same options first. "
        f"{_nearest_result(job, target, steps)}".rstrip()
    )


def _nearest_result(job: Job, target: str, steps: Mapping[str, Step]) -> str:
    """How the nearest result of that stage differs, if there is any."""
    graph = stage_graph(job)
    if target not in graph:
        return ""
    stages = [graph[label] for label in dependency_order(graph, [target])]
    wanted = {key: value for stage in stages for key, value in stage.setting_values().items()}
    history = History(job.work)

    def differences(folder: Path) -> SettingValues:
        own = history.settings(folder)
        sections = {key.partition(".")[0] for key in own}
        later = [key for key in wanted.keys() & DEFAULT_VALUES.keys() if key.partition(".")[0] in sections]
        own = {key: DEFAULT_VALUES[key] for key in sorted(later)} | own  # its release may have lacked them
        return {key: own[key] for key in main_settings_first(own) if wanted.get(key, own[key]) != own[key]}

    def is_of_this_model(folder: Path) -> bool:
        trained = [name for each in history.lineage(folder) if (name := each.parent.name) in MODEL_STAGES]
        return trained[-1:] == [stage.name for stage in stages if stage.name in MODEL_STAGES][-1:]

    results = list(filter(is_of_this_model, reversed(history.of_stage(graph[target].name))))
    if not results:
        return ""
    nearest = min(results, key=lambda folder: len(differences(folder)))
    origin = Origin.of(history.manifests[nearest])
    changes = differences(nearest)
    parts = [f"is from {origin}"] if origin not in (job.origin, UNKNOWN) else []
    if changes:
        pairs = (f"{as_override(key, value)} (here {wanted[key]})" for key, value in changes.items())
        parts.append(f"has {some_of(pairs, MOST_SETTINGS)}")
    if not parts:
        cause = next(step for step in steps.values() if step.state == "would run")
        return f"Since {nearest} was built, {cause.label} must run again: {cause.reason}. "
    options = shlex.join(part for item in changes.items() for part in ("--set", as_override(*item)))
    remedy = f"To use it, add {options}. " if len(parts) == 1 and 0 < len(changes) <= MOST_SETTINGS else ""
    return f"The nearest one, {nearest}, {' and '.join(parts)}. {remedy}"
