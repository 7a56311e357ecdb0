"""The commands that list, compare and hand on trained models."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from capsteer.common import user_code
from capsteer.common.console import aligned, filled_columns, say
from capsteer.common.errors import UserError
from capsteer.common.files import expand_home
from capsteer.common.photo_files import photos_below
from capsteer.evaluate.caveats import caveat_lines
from capsteer.evaluate.metrics.registry import HEADLINE_METRICS, heading
from capsteer.pipeline import build
from capsteer.pipeline.cache import names
from capsteer.pipeline.cache.store import UNKNOWN, Origin
from capsteer.pipeline.cli.options import (
    ALL_OPTIONS,
    RECIPE_OPTIONS,
    AsJson,
    BoxFiles,
    DryRun,
    Force,
    MetricNames,
    Models,
    PhotoFolder,
    References,
    SynonymFile,
    existing_work,
    scoring_settings,
    takes,
)
from capsteer.pipeline.cli.output import print_json, print_path, print_result, print_steps, print_systems
from capsteer.pipeline.job import JobOptions
from capsteer.pipeline.runs import comparison
from capsteer.pipeline.runs.jobs import folder_of_model
from capsteer.pipeline.runs.listing import ListedRun, list_runs, short_keys, value_text
from capsteer.pipeline.runs.result_files import compare_files

SCORES = {key: heading(key).removesuffix(" precision") for key in HEADLINE_METRICS}


@takes(*RECIPE_OPTIONS)
def runs(
    options: JobOptions,
    forget: Annotated[
        list[str] | None,
        Option("--forget", metavar="NAME", help="Delete this name, so that gc may take its result."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the trained models and named results, with their differing settings and scores."""
    work = options.work
    folder = existing_work(work).absolute()
    for name in forget or ():
        names.forget(folder, name)
        say(f"Forgot the name {name}.")
    listed = list_runs(folder)
    if as_json:
        print_json([_record(each) for group in listed.values() for each in group])
    elif listed:
        print(*(_table(origin, group, work) for origin, group in listed.items()), sep="\n\n")
    else:
        say(f"{work} has no trained model and no named result.")


def _record(run: ListedRun) -> dict[str, Any]:
    return {
        "name": run.name or None,
        "stage": run.stage,
        "path": str(run.folder),
        "state": run.state or "whole",
        "recipe": run.origin.recipe or None,
        "data": run.origin.data or None,
        "settings": run.settings,
        "validation_cider": run.validation,
        "metrics": run.metrics,
    }


def _table(origin: Origin, group: Sequence[ListedRun], work: Path) -> str:
    """One origin's runs, without the columns that none of them fills."""
    short = short_keys(list(dict.fromkeys(key for run in group for key in run.settings)))
    scores_header = ["best val CIDEr-D", "scored on", *SCORES.values()]
    rows = [["name", "stage", *short.values(), *scores_header, "folder", "state"]]
    inside = expand_home(work).absolute()
    for run in group:
        metrics: dict[str, Any] = dict(run.metrics or {})
        scores = [run.validation, *map(metrics.get, SCORES)]
        validation, *tested = ("" if score is None else f"{score:.1f}" for score in scores)
        settings = (value_text(run.settings, key) for key in short)
        folder = work / run.folder.relative_to(inside) if run.folder.is_relative_to(inside) else run.folder
        cells = [*settings, validation, metrics.get("split", ""), *tested]
        rows.append([run.name or "-", run.stage, *cells, str(folder), run.state])
    title = "Of unknown origin" if origin == UNKNOWN else f"From {origin}"
    caveats = caveat_lines({run.label: run.metrics["caveats"] for run in group if run.metrics})
    return "\n".join([f"{title}:", aligned(filled_columns(rows)), *caveats])


@takes(*ALL_OPTIONS)
def compare(
    options: JobOptions,
    runs: Annotated[
        list[str] | None,
        Argument(metavar="MODEL...", help="Name runs, model folders, training stages or files of results."),
    ] = None,
    models: Models = None,
    force: Force = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
    references: References = None,
    metrics: MetricNames = "",
    photos: PhotoFolder = None,
    boxes: BoxFiles = None,
    synonyms: SynonymFile = None,
) -> None:
    """Write one report on models of any recipes and settings, with paired tests.

    Each is tested with the recipe and data that built it, unless --recipe or --data names others. Beside
    other programs' files of results, the scores and the tests are printed instead.
    """
    named = list(dict.fromkeys([*(runs or ()), *(models or ())]))
    if len(named) < 2:
        raise UserError("Name at least two different models to compare. `capsteer runs` lists them.")
    if any(Path(name).is_file() for name in named):
        if dry_run:
            raise UserError("--dry-run plans stages, and files of results need none. Leave it out.")
        settings = scoring_settings(metrics, photos, boxes, synonyms)
        print_systems(
            compare_files(options, named, references, settings, photos), as_json, is_comparison=True
        )
        return
    if references or metrics or photos or boxes or synonyms:
        raise UserError(
            "--references, --metrics, --photos, --boxes and --synonyms are for files of results. Name one, "
            "or choose the models' metrics with --set evaluate.metrics=NAMES."
        )
    if dry_run:
        print_steps(comparison.compare(options, named, build.plan, force), as_json)
        return
    with build.on_rank_zero(options):
        results = comparison.compare(options, named, build.build, force)
    print_result("compare", results, as_json)


@takes(*ALL_OPTIONS)
def sweep(
    options: JobOptions,
    axes: Annotated[
        list[str],
        Argument(metavar="KEY=VALUE,VALUE...", help="Give each setting's values, a list in brackets."),
    ],
    models: Models = None,
    name: Annotated[str, Option("--name", metavar="PREFIX", help="Start each run's name with this.")] = "",
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Train, name and compare a model under every combination of some settings.

    The stages that the combinations share are built once.
    """
    points = comparison.sweep_points(options, axes, models or (), name)
    if dry_run:
        print_steps(comparison.compare_points(points, build.plan), as_json)
        return
    with build.on_rank_zero(options):
        results = comparison.run_sweep(points)
    print_result("sweep", results, as_json)


@takes(*RECIPE_OPTIONS, "device")
def export_model(
    options: JobOptions,
    model: Annotated[str, Argument(metavar="MODEL", help="Name a run, a model folder or a training stage.")],
    out: Annotated[Path, Argument(metavar="DIR", help="Name a new folder.")],
    as_json: AsJson = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the model and its card in DIR.")] = False,
    export_format: Annotated[
        Literal["capsteer", "peft"],
        Option("--format", help="Write it for capsteer, or as an adapter for transformers and peft."),
    ] = "capsteer",
    photos: Annotated[
        Path | None, Option(metavar="DIR", help="Fit the adapter on these photos, not on the training ones.")
    ] = None,
) -> None:
    """Write a model with its model card, to hand on or to upload to huggingface.co."""
    from capsteer.pipeline.runs import export

    folder = folder_of_model(options, model)
    if export_format == "peft":
        found = sorted(photos / name for name in photos_below(photos)[0]) if photos else []
        if photos and not found:
            raise UserError(f"{photos} holds no photo. Check the path.")
        export.export_peft(folder, out, overwrite, found, options.device)
    elif photos:
        raise UserError("--photos are for fitting an adapter. Add --format peft, or leave them out.")
    else:
        export.export_model(folder, out, overwrite)
    print_path(out, as_json)


def trust(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Name files in a model's folder code/.")],
    as_json: AsJson = False,
) -> None:
    """Allow the Python code that comes with a model to run. Read it first."""
    records = [{"path": str(file), "digest": user_code.trust(file)} for file in files]
    if as_json:
        print_json(records)
    else:
        say(f"Models may now run {', '.join(map(str, files))}.")
