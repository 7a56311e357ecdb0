"""The commands that put several models into one report."""

from typing import Annotated

from typer import Argument, Option

from capsteer.common.cluster.pools import Cluster
from capsteer.common.errors import UserError
from capsteer.pipeline import building
from capsteer.pipeline.cli.options import (
    AsJson,
    Data,
    Device,
    Devices,
    DryRun,
    Force,
    Models,
    Overrides,
    RecipeOption,
    Scheduler,
    Strict,
    Work,
    Workers,
)
from capsteer.pipeline.cli.output import print_result, print_steps
from capsteer.pipeline.job import DEFAULT_WORK, JobOptions
from capsteer.pipeline.recipes.loader import DEFAULT_RECIPE
from capsteer.pipeline.runs import comparison
from capsteer.pipeline.runs.sweep import run_sweep, sweep_points


def compare(
    runs: Annotated[
        list[str] | None, Argument(metavar="MODEL...", help="Name runs, model folders or training stages.")
    ] = None,
    recipe: RecipeOption = DEFAULT_RECIPE,
    data: Data = None,
    work: Work = DEFAULT_WORK,
    overrides: Overrides = None,
    models: Models = None,
    device: Device = "auto",
    force: Force = False,
    dry_run: DryRun = False,
    strict: Strict = False,
    workers: Workers = 0,
    scheduler: Scheduler = "",
    devices: Devices = 1,
    as_json: AsJson = False,
) -> None:
    """Write one report on models of any recipes and settings, with paired tests.

    Each is tested with the recipe and data that built it, unless --recipe or --data names others.
    """
    named = list(dict.fromkeys([*(runs or ()), *(models or ())]))
    if len(named) < 2:
        raise UserError("Name at least two different models to compare. `capsteer runs` lists them.")
    options = JobOptions(
        recipe, data, work, overrides or (), device, strict, Cluster(workers, scheduler), devices
    )
    if dry_run:
        print_steps(comparison.compare(options, named, building.plan, force).steps.values(), as_json)
        return
    with building.on_rank_zero(options):
        walked = comparison.compare(options, named, building.build, force)
    print_result("compare", walked, as_json)


def sweep(
    axes: Annotated[
        list[str],
        Argument(metavar="KEY=VALUE,VALUE...", help="Give each setting's values, a list in brackets."),
    ],
    recipe: RecipeOption = DEFAULT_RECIPE,
    data: Data = None,
    work: Work = DEFAULT_WORK,
    overrides: Overrides = None,
    models: Models = None,
    name: Annotated[str, Option("--name", metavar="PREFIX", help="Start each run's name with this.")] = "",
    device: Device = "auto",
    dry_run: DryRun = False,
    strict: Strict = False,
    workers: Workers = 0,
    scheduler: Scheduler = "",
    devices: Devices = 1,
    as_json: AsJson = False,
) -> None:
    """Train, name and compare a model under every combination of some settings.

    The stages that the combinations share are built once.
    """
    options = JobOptions(
        recipe, data, work, overrides or (), device, strict, Cluster(workers, scheduler), devices
    )
    points = sweep_points(options, axes, models or (), name)
    if dry_run:
        print_steps(comparison.compare_jobs(points, building.plan).steps.values(), as_json)
        return
    with building.on_rank_zero(options):
        walked = run_sweep(points)
    print_result("sweep", walked, as_json)
