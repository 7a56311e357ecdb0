"""A model as a folder to hand on: its weights, its description, and a model card for people to read."""

import math
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TypeVar

import numpy as np

from capsteer.annotate.records import IMAGES
from capsteer.common.console import progress, say
from capsteer.common.errors import UserError
from capsteer.common.files import atomic_folder, check_new, damaged, file_digest, scratch_beside
from capsteer.common.parquet import read_columns
from capsteer.pipeline.cache import store
from capsteer.pipeline.cache.history import History, history_of
from capsteer.pipeline.cache.revisions import pinned
from capsteer.pipeline.runs.card import needs, own_card, peft_card
from capsteer.pipeline.runs.jobs import model_feature_settings
from capsteer.pipeline.stages.models import ADAPT
from capsteer.train.folders import MODEL_CONFIG, WEIGHTS
from capsteer.train.migrate import weight_files
from capsteer.train.model_config import ModelConfig

README = "README.md"
MOST_PHOTOS = 150  # on which an adapter is fitted

Item = TypeVar("Item")


def export_model(model: Path, out: Path, overwrite: bool = False) -> None:
    """Write the model to the folder `out`, for capsteer to load."""
    config, history = _checked(model, out, overwrite)
    with _writing(out, overwrite) as folder:
        _copy_weights(model, folder)
        config.save(folder)
        _write_card(folder, own_card(out.absolute().name, config, history, model))
    for need in needs(config):
        say(f"note: {need}")


def export_peft(
    model: Path, out: Path, overwrite: bool = False, photos: Sequence[Path] = (), device: str = "auto"
) -> None:
    """Write an adapter to `out` that `peft` loads. It is fitted on `photos`, or else on the training ones."""
    config, history = _checked(model, out, overwrite)
    if not config.model.entry.adapts_base:
        raise UserError(f"{model} adapts no pretrained model, so it has no adapter. Leave --format out.")
    if (out / MODEL_CONFIG).exists():
        raise UserError(f"{out} holds a model for capsteer. Export the adapter to another folder.")
    stored = [] if photos else _training_features(history, model)

    from capsteer.train.inference.captioner import PhotoCaptioner
    from capsteer.train.peft_adapter import write_adapter

    captioner = PhotoCaptioner(model, device, model_feature_settings(model))
    chosen = _spread(photos)
    with progress("reading the photos", len(chosen)) as advance:
        for photo in chosen:
            stored.append(
                captioner.open(photo).regions(captioner.finder.detectors, captioner.features).features
            )
            advance(1)
    with _writing(out, overwrite) as folder:
        code = write_adapter(captioner.checkpoint, stored, folder)
        _write_card(folder, peft_card(out.absolute().name, config, history, model, code))


def _training_features(history: History, model: Path) -> list[np.ndarray]:
    """The features of photos that the model was trained on, from its work folder."""
    from capsteer.extract.store.index import FeatureStore

    sources = {history.manifests[folder]["stage"]: folder for folder in history.lineage(model)}
    if not {"corpus", "features"} <= sources.keys():
        raise UserError(
            f"The adapter is fitted on photos, and the training photos of {model} are not at hand. Give a "
            "few dozen like those that it will caption, with --photos DIR. They need no captions."
        )
    features = FeatureStore(sources["features"])
    splits = zip(*read_columns(sources["corpus"] / IMAGES, "image_id", "split"), strict=True)
    learned = [photo for photo, split in splits if split == "train" or model.parent.name == ADAPT]
    return [features[photo] for photo in _spread(learned) if photo in features]


def _spread(items: Sequence[Item]) -> Sequence[Item]:
    """At most MOST_PHOTOS of the items, evenly spaced."""
    return items[:: max(1, math.ceil(len(items) / MOST_PHOTOS))]


def _checked(model: Path, out: Path, overwrite: bool) -> tuple[ModelConfig, History]:
    """The model's config and history, if it is whole and may be written there."""
    if not (overwrite and out.is_dir()):
        check_new(out, may_be_empty_folder=True)
    elif store.read_manifest(out):
        raise UserError(f"{out} is a result in a work folder. Export to another folder.")
    elif ((pointer := out / "pointer") / WEIGHTS).is_file() and len(weight_files(pointer)) > 1:
        raise UserError(f"{pointer} needs the weights that this would replace. Export to another folder.")
    history = history_of(model)
    recorded = history.manifests.get(model, {}).get("files", {}).get(WEIGHTS)
    config = ModelConfig.load(model)
    if recorded and recorded["sha256"] != file_digest(model / WEIGHTS):
        raise damaged(model / WEIGHTS)
    return config.model_copy(update={"features": pinned(config.features, history.work)}), history


def _writing(out: Path, overwrite: bool) -> AbstractContextManager[Path]:
    """A folder whose files appear in `out` once all are whole. `overwrite` replaces only those."""
    return _into(out) if overwrite and out.is_dir() else atomic_folder(out)


@contextmanager
def _into(folder: Path) -> Iterator[Path]:
    """A temporary folder whose files move into `folder` once the block has written them all."""
    with scratch_beside(folder / WEIGHTS) as scratch:
        yield scratch
        for file in store.files_below(scratch):
            target = folder / file.relative_to(scratch)
            target.parent.mkdir(exist_ok=True)
            file.replace(target)


def _copy_weights(model: Path, folder: Path) -> None:
    from capsteer.train.checkpoint import read_weights, write_weights

    if len(weight_files(model)) > 1:
        write_weights(folder, read_weights(model))
    else:
        shutil.copyfile(model / WEIGHTS, folder / WEIGHTS)


def _write_card(folder: Path, paragraphs: Iterable[str]) -> None:
    (folder / README).write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8", errors="replace")
