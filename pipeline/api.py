"""capsteer from Python: run a stage, open a feature store, load a captioner."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from capsteer.common.cluster.pools import Cluster
from capsteer.common.errors import UserError
from capsteer.pipeline import building
from capsteer.pipeline.job import DEFAULT_WORK, make_job
from capsteer.pipeline.recipes.loader import DEFAULT_RECIPE
from capsteer.train.settings import model_folder

if TYPE_CHECKING:
    from capsteer.extract.store.dataset import FeatureDataset
    from capsteer.train.inference.captioner import PhotoCaptioner

__all__ = ["UserError", "load_captioner", "open_features", "run"]


def run(
    stage: str,
    recipe: str | Path = DEFAULT_RECIPE,
    *,
    data: str | Path | None = None,
    work: str | Path = DEFAULT_WORK,
    settings: Mapping[str, object] | None = None,
    model: str | None = None,
    force: bool = False,
    device: str = "auto",
    workers: int = 0,
    scheduler: str = "",
    devices: int = 1,
) -> Path:
    """Build a stage and whatever it lacks, and return its folder. The arguments are the command line's."""
    overrides = [f"{key}={_as_text(value)}" for key, value in (settings or {}).items()]
    models = [model] if model else []
    job = make_job(str(recipe), Path(data) if data else None, Path(work), overrides, device)
    job = replace(building.with_report_of(job, models), cluster=Cluster(workers, scheduler), devices=devices)
    [target] = building.targets_of(job, stage, models)
    with building.on_rank_zero(job):
        folder = building.build(job, [target], force)[target].folder
    assert folder
    return folder


def open_features(folder: str | Path) -> "FeatureDataset":
    """The feature store in a `features` folder, as a memory-mapped PyTorch dataset."""
    from capsteer.extract.store.dataset import FeatureDataset

    return FeatureDataset(Path(folder).expanduser())


def load_captioner(folder: str | Path, device: str = "auto") -> "PhotoCaptioner":
    """The model in a training stage's folder, or "starter", ready to caption new photos."""
    from capsteer.train.inference.captioner import PhotoCaptioner

    return PhotoCaptioner(model_folder(folder), device)


def _as_text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
