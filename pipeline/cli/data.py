"""The command that fetches a recipe's public files into its data folder."""

from capsteer.pipeline.cli.options import Data, DryRun, Overrides, RecipeOption, Work
from capsteer.pipeline.download import missing_names, obtain
from capsteer.pipeline.job import DEFAULT_WORK, make_job
from capsteer.pipeline.recipes.loader import DEFAULT_RECIPE


def download(
    recipe: RecipeOption = DEFAULT_RECIPE,
    data: Data = None,
    work: Work = DEFAULT_WORK,
    overrides: Overrides = None,
    dry_run: DryRun = False,
) -> None:
    """Download the public files that a recipe needs, and say where to ask for the others."""
    job = make_job(recipe, data, work, overrides)
    settings = job.recipe.download
    if not job.data or not (settings.files or settings.by_hand):
        print(f"The recipe '{recipe}' has nothing to download.")
        return
    for file in settings.files:
        if dry_run:
            state = f"would be downloaded from {file.url}" if missing_names(file, job.data) else "present"
        else:
            state = "downloaded" if obtain(file, job.data) else "present"
        print(f"{', '.join(str(job.data / name) for name in file.gives)}: {state}")
    for advice in settings.by_hand:
        print(f"By hand, into {job.data}: {advice}")
