"""Commands that work on the stage graph."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument

from capsteer.annotate.summary import summarise
from capsteer.common.progress import say
from capsteer.pipeline import api
from capsteer.pipeline.display import example_table, score_table
from capsteer.pipeline.options import (
    DEFAULT_WORK,
    AsJson,
    Data,
    Device,
    DryRun,
    Force,
    Models,
    Overrides,
    RecipeOption,
    Strict,
    Work,
    make_job,
)
from capsteer.pipeline.recipe import DEFAULT_RECIPE
from capsteer.pipeline.runner import Step
from capsteer.pipeline.stages import per_model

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
    "predict": "Caption the test photos at their references' levels.",
    "evaluate": "Score those captions.",
    "demo": "Train the recipe's model, then show one photo's captions and the scores.",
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
    ) -> None:
        job = make_job(recipe, data, work, overrides, device, strict)
        final = job.recipe.predict.model
        chosen = list(dict.fromkeys(models or (api.lineage(job, final) if name == "demo" else [final])))
        targets = api.targets_of(job, "evaluate" if name == "demo" else name, chosen)
        if dry_run:
            print(*api.plan(job, targets, force).values(), sep="\n")
            return
        steps = api.build(job, targets, force)
        if name == "annotate" and (folder := steps[name].folder):
            say(f"\n{summarise(folder)}\n")
        if name == "demo":
            print(example_table(_folders(steps, "predict", chosen)[chosen[-1]]), end="\n\n")
        if name in ("demo", "evaluate"):
            print(score_table(_folders(steps, "evaluate", chosen)))
        else:
            print(*(steps[target].folder for target in targets), sep="\n")
        if name == "demo" and "scenes" in steps:
            print(f"\nThe scenes and their captions are generated; they are in {steps['scenes'].folder}")

    return command


def _folders(steps: Mapping[str, Step], stage: str, models: Sequence[str]) -> dict[str, Path]:
    return {model: folder for model in models if (folder := steps[per_model(stage, model)].folder)}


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
    job = make_job(recipe, data, work, overrides, device, strict)
    print(
        *[api.finished_folder(job, target) for target in api.targets_of(job, stage, models or ())], sep="\n"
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
    steps = api.plan(job, api.targets_of(job, "evaluate", models or ())).values()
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
