"""A job is a recipe with its folders and hardware. A command's options are turned into one here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from capsteer.annotate.corpus.sources import OWN_CORRECTIONS
from capsteer.common.errors import UserError
from capsteer.common.files import expand_home, real_path, value_digest
from capsteer.common.pools import EMBEDDED, Cluster
from capsteer.pipeline.cache.digests import Digests
from capsteer.pipeline.cache.names import find_model, find_run
from capsteer.pipeline.cache.revisions import as_keyed
from capsteer.pipeline.cache.stage import Folders
from capsteer.pipeline.cache.store import Origin
from capsteer.pipeline.recipes.loader import (
    DEFAULT_RECIPE,
    SourcedValues,
    built_in_recipes,
    make_recipe,
    recipe_identity,
    recipe_values,
    stored_values,
)
from capsteer.pipeline.recipes.schema import Recipe
from capsteer.train.folders import MODEL_CONFIG, WEIGHTS

DEFAULT_WORK = Path("work")
OWN_RECIPE = "recipe.toml"  # where `init` writes it: in the data folder, which then need not be named


@dataclass(frozen=True)
class Job:
    """A recipe with its data folder, its work folder, and the hardware to use."""

    recipe: Recipe
    data: Path | None
    work: Path
    device: str = "auto"
    cluster: Cluster = EMBEDDED  # extracts and annotates
    devices: int = 1  # processes that train
    recipe_name: str = ""  # its `recipe_identity`, if it was loaded by name
    # The folders of trained models that the job tests beside those of its own stages, by label.
    external_models: Mapping[str, Path] = field(default_factory=dict, hash=False)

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
    def origin(self) -> Origin:
        """The recipe and data that its results are recorded under. An unnamed recipe goes by its digest."""
        name = self.recipe_name or value_digest(self.recipe.resolved())[:16]
        return Origin(name, str(real_path(self.data)) if self.data else "")

    @property
    def dataset(self) -> str:
        """The data set's name."""
        return self.recipe.report.dataset or (
            Path(self.origin.data).name if self.data else "generated scenes"
        )

    @property
    def own_corrections(self) -> Path:
        """The table of corrections that the page writes: in the data folder, or else in the work folder."""
        return (self.data or self.work) / OWN_CORRECTIONS

    def with_own_corrections(self) -> "Job":
        """The job that applies the page's table, if that exists, beside any that the recipe names."""
        if not self.own_corrections.is_file():
            return self
        name = OWN_CORRECTIONS if self.data else str(self.own_corrections)
        setting = "corrections" if self.recipe.corpus.corrections in ("", name) else "page_corrections"
        return replace(self, recipe=self.recipe.changed("corpus", **{setting: name}))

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

    def model_digests(self, folder: Path, prefix: str) -> dict[str, str]:
        """The digests of a model that counts in a key by content, each file's name after the prefix."""
        return {prefix + name: self.digests.of(folder / name) for name in (WEIGHTS, MODEL_CONFIG)}

    def data_folder(self, inputs: Folders) -> Path:
        """The user's data folder, or else the generated one."""
        return self.data or inputs["scenes"]

    def data_source(self) -> dict[str, list[str]]:
        """What a stage that opens the data folder adds to its `reads`.

        Generated data is digested like anyone's, so a stage waits for it but is keyed by none of its files.
        """
        return {"scenes": []} if self.recipe.scenes else {}


@dataclass(frozen=True)
class JobOptions:
    """A command's options. Where it names no recipe or no data, a run that it names may bring its own."""

    recipe: str = DEFAULT_RECIPE  # a built-in name, a file, or the name of a run
    data: Path | None = None
    work: Path = DEFAULT_WORK
    overrides: Sequence[str] = ()
    device: str = "auto"
    strict: bool = False
    cluster: Cluster = EMBEDDED
    devices: int = 1

    @property
    def names_recipe(self) -> bool:
        """Whether the user has named a recipe, even if that is the default one."""
        return self.recipe is not DEFAULT_RECIPE

    @property
    def work_folder(self) -> Path:
        """The work folder as an absolute path."""
        return expand_home(self.work).absolute()  # Make passes a "~" on unexpanded

    @cached_property
    def job(self) -> Job:
        """The job of the recipe that the options name."""
        return self.job_of(*self.recipe_values())

    def settings(self) -> Recipe:
        """The named recipe with the overrides, for a command that needs no data folder."""
        return self._recipe_of(*self.recipe_values()[:2])

    def recipe_values(self) -> tuple[SourcedValues, Origin, bool]:
        """The named recipe's values, its origin, and whether it is the stored recipe of a run."""
        name = self.recipe
        is_recipe = name in built_in_recipes() or expand_home(name).is_file()
        if not is_recipe and (run := find_run(self.work_folder, name)):
            return stored_values(run.recipe, f"The run {name}"), run.origin, True
        return recipe_values(name), Origin(recipe_identity(name)), False

    def job_of(self, values: SourcedValues, origin: Origin, is_pinned: bool) -> Job:
        """The job of these values and the options' overrides.

        A stored recipe `is_pinned`: it keeps the revisions of the hub's weights that the work folder has
        recorded. Any other takes the weights at hand, and applies the corrections that were made in the page.
        """
        work = self.work_folder
        recipe = self._recipe_of(values, origin)
        recipe = recipe.model_copy(update={"features": as_keyed(recipe.features, work, not is_pinned)})
        data = expand_home(self.data) if self.data else Path(origin.data) if origin.data else None
        if not (data or recipe.scenes) and Path(origin.recipe).name == OWN_RECIPE:
            data = Path(origin.recipe).parent
        job = Job(recipe, data, work, self.device, self.cluster, self.devices, origin.recipe)
        return job if is_pinned else job.with_own_corrections()

    def _recipe_of(self, values: SourcedValues, origin: Origin) -> Recipe:
        overrides = [*self.overrides, *["predict.strict=true"] * self.strict]
        title = f"Recipe {self.recipe if self.names_recipe else origin.recipe}"
        return make_recipe(values, overrides, title, partial(find_model, work=self.work_folder))

    def changed(self, overrides: Sequence[str]) -> "JobOptions":
        """The options with further overrides."""
        return replace(self, overrides=[*self.overrides, *overrides])
