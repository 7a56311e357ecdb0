"""The commands that build stages, ask what is built, and look after the work folder."""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from capsteer.annotate.grounding.findings import SUSPECTS
from capsteer.common.console import say
from capsteer.common.errors import UserError
from capsteer.common.files import atomic_path, readable_size
from capsteer.pipeline import build
from capsteer.pipeline.api import build_stage, plan_stage
from capsteer.pipeline.cache.names import find_run, forget, named_runs
from capsteer.pipeline.cli.options import (
    ALL_OPTIONS,
    RECIPE_OPTIONS,
    AnyOrder,
    AsJson,
    DryRun,
    Force,
    Models,
    Name,
    existing_work,
    takes,
)
from capsteer.pipeline.cli.output import print_json, print_output, print_result, print_steps
from capsteer.pipeline.job import JobOptions
from capsteer.pipeline.runs.jobs import job_for
from capsteer.pipeline.stages.models import MODEL_STAGES, PER_MODEL_STAGES
from capsteer.pipeline.stages.registry import DECLARATIONS, STAGE_NAMES
from capsteer.pipeline.upkeep import GcScope, collect, find_damage, find_garbage, result_folders

# The demo builds the report, prints more, and ends with the showcase.
DEMO = replace(
    next(stage for stage in DECLARATIONS if stage.name == "report"),
    name="demo",
    summary="Run the whole pipeline on a sample, then caption real photos with the starter.",
    group="Get started",
)


def stage_command(name: str) -> Callable[..., None]:
    """The function behind a stage's command."""

    @takes(*ALL_OPTIONS)
    def command(
        options: JobOptions,
        models: Models = None,
        force: Force = False,
        dry_run: DryRun = False,
        run_name: Name = "",
        as_json: AsJson = False,
        any_order: AnyOrder = False,
        suspects: Annotated[
            Path | None, Option(metavar="FILE", help="Write the suspects to this new .csv of corrections.")
        ] = None,
    ) -> None:
        if suspects and (suspects.exists() or suspects.suffix.lower() != ".csv"):
            raise UserError(
                f"--suspects: {suspects} exists, or is no .csv file. Choose a new name that ends so."
            )
        # Make gives one --model to all its targets, so a stage or this run's name is meant for another.
        if name in MODEL_STAGES and (others := set(models or ()) - {*MODEL_STAGES, run_name}):
            raise UserError(
                f"--model does not choose what {name} starts from. Write --set {name}.start={min(others)}, "
                "or leave it out."
            )
        options = options.changed(["predict.any_order=true"] * any_order)
        if dry_run:
            print_steps(plan_stage(options, name, models or (), force), as_json)
            return
        results = build_stage(options, name, models or (), force, run_name)
        if suspects:
            with atomic_path(suspects) as temporary:
                shutil.copyfile(results.folders[name] / SUSPECTS, temporary)
        print_result(name, results, as_json)

    return command


@takes(*RECIPE_OPTIONS, "device", "strict")
def path(
    options: JobOptions,
    stage: Annotated[str, Argument(metavar="STAGE|NAME", help="Name a stage, such as features, or a run.")],
    models: Models = None,
    as_json: AsJson = False,
) -> None:
    """Print the folder of a stage's result, or of a named run."""
    if stage not in STAGE_NAMES and (run := find_run(options.work_folder, stage)):
        folders = {stage: str(options.work_folder / run.result)}
    elif models and stage not in (*PER_MODEL_STAGES, "report"):  # the result that each model's job has
        folders = {}
        for model in models:
            job = job_for(options, model)
            build.check_stage(job, stage)
            label = stage if model in MODEL_STAGES else f"{stage} for {model}"
            folders[label] = str(build.finished_folder(job, stage))
    else:
        results = plan_stage(options, stage, models or ())
        for target, job in results.targets.items():
            if results.steps[target].state != "cached":
                raise build.missing_result(job, target, results.steps)
        folders = {target: str(results.folders[target]) for target in results.targets}
    records = [{"stage": target, "path": folder} for target, folder in folders.items()]
    print_output(folders.values(), as_json, records)


@takes(*RECIPE_OPTIONS)
def status(options: JobOptions, models: Models = None, as_json: AsJson = False) -> None:
    """Show which stages are cached, and why the others would run."""
    print_steps(plan_stage(options, "evaluate", models or ()), as_json)


@takes(*RECIPE_OPTIONS)
def verify(options: JobOptions, as_json: AsJson = False) -> None:
    """Check every file in the work folder, whichever recipe wrote it.

    The next run rebuilds what is damaged, and keeps the rest.
    """
    work = existing_work(options.work)
    damaged = [str(path) for path in find_damage(work)]
    results = len(result_folders(work))
    lines = [f"{path} is missing or damaged" for path in damaged] or [f"All {results:,} results are whole."]
    print_output(lines, as_json, {"results": results, "damaged": damaged})
    if damaged:
        if os.access(work, os.W_OK):
            say("Run your stage again: it rebuilds these, and keeps the rest.")
        else:
            say("The folder is read-only, so nothing was marked. Restore these, or verify a writable copy.")
        raise Exit(1)


@takes(*RECIPE_OPTIONS)
def gc(
    options: JobOptions,
    yes: Annotated[bool, Option("--yes/--dry-run", help="Remove them, or only list them.")] = False,
    as_json: AsJson = False,
    other_recipes: Annotated[
        bool, Option("--other-recipes", help="Also take what other recipes or data folders have used.")
    ] = False,
    unknown_origin: Annotated[
        bool, Option("--unknown-origin", help="Also take results that do not say which recipe built them.")
    ] = False,
    named: Annotated[bool, Option("--named", help="Also take named runs, and forget their names.")] = False,
    models: Annotated[
        bool, Option("--models", help="Also take trained models, with their inputs and scores.")
    ] = False,
) -> None:
    """List or remove this recipe's results of other settings and inputs.

    Trained models, named runs, other recipes' results and those of unknown origin are kept, unless an option
    takes them.
    """
    job = options.job
    scope = GcScope(other_recipes, unknown_origin, named, models)
    # All sizes are taken first, because removing one link to a file changes the share of the others.
    sizes = {garbage: garbage.size() for garbage in find_garbage(job, scope)}
    show = say if as_json else print
    records = []
    total = 0.0
    for garbage, size in sizes.items():
        if obstacle := collect(garbage, yes):
            action = "kept"
            show(f"kept {garbage.path}: {obstacle}")
        else:
            action = "removed" if yes else "would remove"
            show(f"{action} {garbage.path} ({garbage.reason}, {readable_size(size)})")
            total += size
        reason = obstacle or garbage.reason
        records.append({"path": str(garbage.path), "action": action, "reason": reason, "bytes": round(size)})
    for run in named_runs(job.work) if named and yes else ():
        if not (job.work / run.result).exists():
            forget(job.work, run.name)
    if as_json:
        print_json(records)
    amount = readable_size(total)
    if yes or not total:
        say(f"Freed about {amount}." if total else "There is nothing to remove.")
    else:
        say(f"The recipe '{options.recipe}' does not use these. Add --yes to free about {amount}.")
