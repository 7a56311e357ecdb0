"""Commands that look after a work folder."""

from typing import Annotated

from typer import Exit, Option

from capsteer.common.console import say
from capsteer.common.errors import UserError
from capsteer.common.resources import readable_size
from capsteer.pipeline.cache.gc import collect, find_garbage
from capsteer.pipeline.cache.verify import find_damage, result_folders
from capsteer.pipeline.cli.options import Data, Overrides, RecipeOption, Work
from capsteer.pipeline.job import DEFAULT_WORK, make_job
from capsteer.pipeline.recipes.loader import DEFAULT_RECIPE


def verify(
    recipe: RecipeOption = DEFAULT_RECIPE,
    data: Data = None,
    work: Work = DEFAULT_WORK,
    overrides: Overrides = None,
) -> None:
    """Check every file of the work folder, of any recipe. The next run rebuilds what is damaged."""
    work = work.expanduser()
    if not work.is_dir():
        raise UserError(f"There is no work folder {work}. Name one with --work DIR.")
    if damaged := list(find_damage(work)):
        print(*(f"{path} is missing or damaged" for path in damaged), sep="\n")
        say("Run your stage again: it rebuilds these, and keeps the rest.")
        raise Exit(1)
    print(f"All {len(result_folders(work)):,} results are whole.")


def gc(
    recipe: RecipeOption = DEFAULT_RECIPE,
    data: Data = None,
    work: Work = DEFAULT_WORK,
    overrides: Overrides = None,
    yes: Annotated[bool, Option("--yes/--dry-run", help="Remove them; or only list them.")] = False,
) -> None:
    """List the results that this recipe, with these settings, does not use."""
    job, total = make_job(recipe, data, work, overrides), 0.0
    for garbage, size in [(garbage, garbage.size()) for garbage in find_garbage(job)]:
        if obstacle := collect(garbage, yes):
            print(f"kept {garbage.path}: {obstacle}")
            continue
        print(
            f"{'removed' if yes else 'would remove'} {garbage.path} ({garbage.reason}, {readable_size(size)})"
        )
        total += size
    if yes or not total:
        say(f"Freed about {readable_size(total)}." if total else "There is nothing to remove.")
    else:
        say(f"The recipe '{recipe}' does not use these. Add --yes to free about {readable_size(total)}.")
