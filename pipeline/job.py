"""A recipe, and where to carry it out."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from capsteer.common.cluster.pools import EMBEDDED, Cluster
from capsteer.common.errors import UserError
from capsteer.pipeline.cache.digests import Digests
from capsteer.pipeline.cache.stage import Folders
from capsteer.pipeline.recipes.loader import load_recipe
from capsteer.pipeline.recipes.schema import Recipe


@dataclass(frozen=True)
class Job:
    """A recipe with its data folder, its work folder, and the hardware to use."""

    recipe: Recipe
    data: Path | None
    work: Path
    device: str = "auto"
    cluster: Cluster = EMBEDDED  # extracts and annotates
    devices: int = 1  # processes that train

    def __post_init__(self) -> None:
        if self.recipe.scenes and self.data:
            raise UserError(
                f"This recipe generates its own data, and would ignore {self.data}. Name the recipe for that "
                "folder too, such as --recipe custom (RECIPE=custom with make)."
            )
        if not self.recipe.scenes and not self.data:
            raise UserError("This recipe needs a data folder. Give it with --data DIR (DATA=DIR with make).")
        if self.work.exists() and not self.work.is_dir():
            raise UserError(f"The work folder {self.work} is a file. Choose another with --work DIR.")

    @cached_property
    def digests(self) -> Digests:
        """Digests of the caption files, the weights and the other inputs."""
        return Digests(self.work / "digests.json")

    @cached_property
    def photo_digests(self) -> Digests:
        """Digests of the photos. They have their own file, so that a cached run need not load them."""
        return Digests(self.work / "photo-digests.json")

    def save_digests(self) -> None:
        """Remember the digests for the next command."""
        self.digests.save()
        self.photo_digests.save()

    def data_folder(self, inputs: Folders) -> Path:
        """The user's data folder, or else the generated one."""
        return self.data or inputs["scenes"]

    def data_source(self) -> dict[str, list[str]]:
        """What a stage that opens the data folder adds to its `reads`.

        Generated data is digested like anyone's, so a stage waits for it but is keyed by none of its files.
        """
        return {"scenes": []} if self.recipe.scenes else {}


DEFAULT_WORK = Path("work")


def make_job(
    recipe: str,
    data: Path | None,
    work: Path,
    overrides: list[str] | None,
    device: str = "auto",
    strict: bool = False,
) -> Job:
    """The job that the command line's options describe."""
    changes = list(overrides or ())
    if strict:
        changes.append("predict.strict=true")
    settings = load_recipe(recipe, changes)
    # Make passes a "~" on unexpanded.
    return Job(settings, data and data.expanduser(), work.expanduser().absolute(), device)
