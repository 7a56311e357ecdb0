"""Building or planning what a command asks for, which takes a job for each model that is no stage."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from capsteer.common.errors import UserError
from capsteer.common.io.files import real_path
from capsteer.pipeline import building
from capsteer.pipeline.cache.origins import Origin
from capsteer.pipeline.cache.runner import Step
from capsteer.pipeline.cache.stage import Folders
from capsteer.pipeline.job import Job, JobOptions
from capsteer.pipeline.runs import differences
from capsteer.pipeline.runs.history import Values, history_of
from capsteer.pipeline.runs.jobs import job_for
from capsteer.pipeline.runs.names import NamedRun, check_free, check_name, find_run, save_run
from capsteer.pipeline.stages.compare import COMPARE, Tested, compare_stage
from capsteer.pipeline.stages.models import MODEL_STAGES, PER_MODEL_STAGES, ModelStages, per_model
from capsteer.pipeline.stages.registry import stage_graph
from capsteer.pipeline.stages.report import data_remarks, report_models
from capsteer.pipeline.stages.showcase import SHOWCASE

Walk = Callable[..., dict[str, Step]]  # `building.build` or `building.plan`


@dataclass
class Walked:
    """The steps of a command's jobs, and the labels of the results that it asked for."""

    steps: dict[str, Step] = field(default_factory=dict)
    targets: dict[str, Job] = field(default_factory=dict)  # each with its job
    rows: dict[str, Tested] = field(default_factory=dict)  # of a comparison, by label

    @property
    def folders(self) -> Folders:
        return {label: step.folder for label, step in self.steps.items() if step.folder}

    def add(self, steps: Mapping[str, Step], model: str) -> None:
        """Add one job's steps. Where an earlier job has another result under a label, the model is named."""
        for label, step in steps.items():
            if self.steps.setdefault(label, step).folder != step.folder:
                self.steps[f"{label} for {model}"] = replace(step, label=f"{label} for {model}")


def walk_stage(
    options: JobOptions, stage: str, models: Sequence[str], walk: Walk, force: bool = False
) -> Walked:
    """Build or plan a stage for the named models, or else for the recipe's. "demo" is a stage too."""
    walked = Walked()
    if stage in PER_MODEL_STAGES:
        jobs = {
            model: job_for(options, model)
            for model in dict.fromkeys(models or [options.job.recipe.predict.model])
        }
        own = [per_model(stage, model) for model in jobs if model in MODEL_STAGES]
        if own:
            walked.add(walk(options.job, own, force), "")
        for model, job in jobs.items():
            if model not in MODEL_STAGES:
                walked.add(walk(job, [per_model(stage, model)], force), model)
            walked.targets[per_model(stage, model)] = job
        return walked

    is_report = stage in ("report", "demo")
    if is_report and not set(shown := models or report_models(options.job.recipe)) <= set(MODEL_STAGES):
        return compare(options, shown, walk, force)
    job = building.with_report_of(options.job, models if is_report else ())
    targets = building.targets_of(job, "report" if is_report else stage)
    further = [SHOWCASE] if stage == "demo" and job.recipe.scenes else []
    return Walked(walk(job, [*targets, *further], force), dict.fromkeys(targets, job))


def compare(options: JobOptions, models: Sequence[str], walk: Walk, force: bool = False) -> Walked:
    """Test the models where that is still to do, and report on them together."""
    jobs = {_short_name(model, models): (job_for(options, model), model) for model in models}
    return compare_jobs(jobs, walk, force)


def compare_jobs(jobs: Mapping[str, tuple[Job, str]], walk: Walk, force: bool = False) -> Walked:
    """The comparison of one model of each job, by the name of its row. `force` is for the report alone."""
    walked = Walked()
    tested = {}
    if any(job.recipe.report.seeds for job, _ in jobs.values()):
        raise UserError(
            "report.seeds is for a report on one recipe's stages. Empty it with --set report.seeds=, and "
            "compare seeds with `capsteer sweep train-xe.seed=0,1,2`."
        )
    for name, (job, model) in jobs.items():
        baseline = ModelStages(job, job.recipe).baseline(model)
        graph = stage_graph(job) | baseline
        steps = walk(job, [per_model("evaluate", model), *baseline], graph=graph)
        walked.add(steps, name)
        if all(step.manifest for step in steps.values()):
            folders = Walked(steps).folders
            tested[name] = Tested(job, model, next(iter(baseline)), folders, data_remarks(graph, folders))

    job = next(iter(jobs.values()))[0]
    walked.targets[COMPARE] = job
    if len(tested) < len(jobs):
        walked.steps[COMPARE] = Step(COMPARE, "waits", "runs when every model is evaluated")
        return walked
    settings = {name: _settings(row) for name, row in tested.items()}
    walked.rows = dict(zip(differences.labels(settings), tested.values(), strict=True))
    keys = differences.differing(list(settings.values()))
    table = {key: [differences.value_text(row, key) for row in settings.values()] for key in keys}
    walked.steps |= walk(job, [COMPARE], force, graph={COMPARE: compare_stage(walked.rows, table)})
    return walked


def build_stage(
    options: JobOptions, stage: str, models: Sequence[str] = (), force: bool = False, name: str = ""
) -> Walked:
    """Build a stage, and pin its result if it is given a name. A name that cannot be had is refused first."""
    if name:
        check_name(name)
        if stage in PER_MODEL_STAGES and len(set(models)) > 1:
            raise UserError("--name is for one result, and --model asks for several. Name one at a time.")
        if find_run(options.work_folder, name):
            planned = walk_stage(options, stage, models, building.plan)
            check_free(options.work_folder, name, planned.folders.get(next(iter(planned.targets))))
    with building.on_rank_zero(options):
        walked = walk_stage(options, stage, models, building.build, force)
        if name:
            [(target, job)] = walked.targets.items()
            pin(name, job, target, walked.folders)
    return walked


def pin(name: str, job: Job, target: str, folders: Folders) -> None:
    """Pin a target's result under a name, with all the folders that it needs."""
    stage, _, tested = target.partition(" ")
    label = tested if stage in PER_MODEL_STAGES else target
    model = job.given_models.get(label) or (folders[label] if label in MODEL_STAGES else None)

    def stored(folder: Path) -> str:
        for work in (job.work, real_path(job.work)):
            if folder.is_relative_to(work):
                return str(folder.relative_to(work))
        return str(folder)

    recipe = (
        job.recipe.changed("predict", model=str(model) if job.given_models else label)
        if model
        else job.recipe
    )
    run = NamedRun(
        name=name,
        stage=stage,
        result=stored(folders[target]),
        model=stored(model) if model else "",
        needs=list(map(stored, dict.fromkeys([*folders.values(), *job.given_models.values()]))),
        origin=job.origin,
        recipe=recipe.resolved(),
    )
    save_run(job.work, run)


def _short_name(model: str, models: Sequence[str]) -> str:
    """A folder by its last two parts, such as train-xe/0123456789abcdef, unless that is ambiguous."""
    names = {each: "/".join(Path(each).parts[-2:]) or each for each in models}
    return names[model] if list(names.values()).count(names[model]) == 1 else model


def _settings(row: Tested) -> Values:
    """All that decides a row's scores. The plainest come first, since a label shows only a few."""
    history = history_of(row.trained)
    manifest = history.manifests.get(row.trained, {})
    named = {
        "data": row.job.dataset,
        "recipe": Path(Origin.of(manifest).recipe).stem,
        "stage": manifest.get("stage"),
    }
    graph = stage_graph(row.job)
    testing = (graph[per_model(stage, row.model)].setting_values() for stage in PER_MODEL_STAGES)
    settings = {key: value for key, value in named.items() if value} | differences.described(
        history, row.trained
    )
    return settings | {key: value for values in testing for key, value in values.items()}
