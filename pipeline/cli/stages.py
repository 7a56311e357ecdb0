"""Commands that work on the stage graph."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

from typer import Argument

from capsteer.common.cluster.pools import Cluster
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
from capsteer.pipeline.cli.output import result_lines
from capsteer.pipeline.job import DEFAULT_WORK, make_job
from capsteer.pipeline.recipes.loader import DEFAULT_RECIPE

STAGE_HELP = {
    "corpus": "Read the caption files and split lists.",
    "features": "Extract region features from the photos.",
    "tag": "Tokenise the captions and tag their parts of speech.",
    "count": "Build the vocabulary and CIDEr's document frequencies.",
    "annotate": "Label lengths, tenses and chunks, and print a summary.",
    "train-xe": "Train the captioner with cross-entropy.",
    "train-rl": "Continue it with conventional reinforcement learning, the baseline.",
    "train-sat": "Continue it with self-annotated training.",
    "finetune": "Fine-tune that with the alignment reward.",
    "train-pointer": "Train the region-pointer captioner with cross-entropy.",
    "predict": "Caption the test photos at their references' levels.",
    "evaluate": "Score those captions.",
    "report": "Write one HTML report on the models, and its tables as Markdown, CSV and LaTeX.",
    "ablation": "Train and report the five rows of the SAT paper's Table 3.",
    "demo": "Write the report, then show one photo's captions and the scores.",
}


def stage_command(name: str) -> Callable[..., None]:
    def command(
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
    ) -> None:
        job = building.with_report_of(make_job(recipe, data, work, overrides, device, strict), models or ())
        job = replace(job, cluster=Cluster(workers, scheduler), devices=devices)
        targets = building.targets_of(job, "report" if name == "demo" else name, models or ())
        if dry_run:
            print(*building.plan(job, targets, force).values(), sep="\n")
            return
        with building.on_rank_zero(job):
            steps = building.build(job, targets, force)
        folders = {label: step.folder for label, step in steps.items() if step.folder}
        print(*result_lines(name, folders, targets), sep="\n")

    return command


def path(
    stage: Annotated[str, Argument(metavar="STAGE")],
    recipe: RecipeOption = DEFAULT_RECIPE,
    data: Data = None,
    work: Work = DEFAULT_WORK,
    overrides: Overrides = None,
    models: Models = None,
    device: Device = "auto",
    strict: Strict = False,
) -> None:
    """Print the folder of a stage's result."""
    job = building.with_report_of(make_job(recipe, data, work, overrides, device, strict), models or ())
    print(
        *[building.finished_folder(job, target) for target in building.targets_of(job, stage, models or ())],
        sep="\n",
    )


def status(
    recipe: RecipeOption = DEFAULT_RECIPE,
    data: Data = None,
    work: Work = DEFAULT_WORK,
    overrides: Overrides = None,
    models: Models = None,
    as_json: AsJson = False,
) -> None:
    """Show which stages are cached, and why the others would run."""
    job = make_job(recipe, data, work, overrides)
    steps = building.plan(job, building.targets_of(job, "evaluate", models or ())).values()
    if not as_json:
        print(*steps, sep="\n")
        return
    rows = [
        {
            "stage": s.label,
            "state": s.state,
            "reason": s.reason,
            "path": str(s.folder) if s.manifest else None,
        }
        for s in steps
    ]
    print(json.dumps(rows, indent=1))
