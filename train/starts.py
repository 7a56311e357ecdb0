"""The model that cross-entropy training starts from: a new one, or a trained one fitted to the corpus."""

from collections import Counter
from pathlib import Path

import torch
from torch import Tensor

from capsteer.annotate.annotations import read_scheme, read_vocabulary
from capsteer.annotate.signals.controls import ColumnSignal, Controls
from capsteer.annotate.signals.length import Length
from capsteer.common.errors import UserError, suggest
from capsteer.common.files import read_document
from capsteer.extract.detectors import hub
from capsteer.extract.settings import FeatureSettings
from capsteer.extract.store.files import EXTRACTOR
from capsteer.extract.store.index import FeatureStore
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import SplitPhotos
from capsteer.train.model_config import ModelConfig
from capsteer.train.models.base import build_captioner
from capsteer.train.settings import ModelSettings, PointerSettings

LEVEL_TABLE = "embed_levels.table.weight"


def new_config(
    model: ModelSettings | PointerSettings, annotations: Path, store: FeatureStore, photos: SplitPhotos
) -> ModelConfig:
    """The config of a model that is trained on these annotations and features."""
    features = FeatureSettings(**read_document(store.folder / EXTRACTOR)["settings"])
    levels = Counter(levels for photo in photos.annotated for levels in photo.levels)
    scheme = read_scheme(annotations)
    return ModelConfig(
        model=_with_base(model, features) if model.entry.adapts_base else model,
        feature_size=store.feature_size,
        features=features,
        annotate=scheme,
        commonest_levels=list(levels.most_common(1)[0][0]),
        words=read_vocabulary(annotations).words,
        untrained_levels=[
            f"{signal.name}={name}"
            for place, signal in enumerate(Controls.from_settings(scheme, model.controls).signals)
            if isinstance(signal, ColumnSignal)
            for level, name in enumerate(signal.levels)
            if all(each[place] != level for each in levels)
        ],
    )


def _with_base(
    model: ModelSettings | PointerSettings, features: FeatureSettings
) -> ModelSettings | PointerSettings:
    """The settings with the name of the base model, and the revision of it that is at hand."""
    if not features.detector_entry.gives_vision_tokens or features.boxes:
        raise UserError(
            "The pretrained captioner reads its base model's own vision tokens. Start from the recipe "
            "pretrained, or set features.detector=smolvlm and leave features.boxes empty."
        )
    base = model.base or features.weights_or_default
    if Path(base).is_dir():
        return model.model_copy(update={"base": base, "revision": ""})
    name, _, revision = base.partition("@")
    model = model.model_copy(update={"base": name, "revision": model.revision or revision})
    with hub.loading("model.base", model.pinned_base):
        return model.model_copy(
            update={"revision": hub.model_file(model.pinned_base, hub.CONFIG).parent.name}
        )


def take_weights(checkpoint: Checkpoint, trained: Checkpoint) -> None:
    """Give a new model the weights of a trained one of its architecture.

    Rows that stand for words or levels go by name. Those that only the new model has keep their start.
    """
    own = checkpoint.model.state_dict()
    by_word = _weights_by_word(checkpoint)
    for name, weight in trained.model.state_dict().items():
        if name == LEVEL_TABLE:
            names = _level_names(checkpoint)
            if checkpoint.config.model.reads_keywords:
                names = _with_nearest_lengths(names, trained)
            _copy_rows(own[name], names, weight, _level_names(trained))
        elif name in by_word:
            _copy_rows(own[name], checkpoint.config.words, weight, trained.config.words)
        else:
            own[name].copy_(weight)


def has_levels_of(trained: ModelConfig, new: ModelConfig) -> bool:
    """Whether the trained model knows all that steers the new one. Other lengths go by the nearest."""
    own, needed = (Controls.from_settings(c.annotate, c.model.controls).level_names for c in (trained, new))
    is_same_task = trained.model.takes_regions or not new.model.points
    return is_same_task and all(
        name in own and (name == Length.name or set(levels) <= set(own[name]))
        for name, levels in needed.items()
    )


def keep_controls(checkpoint: Checkpoint) -> None:
    """Train nothing of a pretrained captioner but its adapters, and where it ends a caption."""
    for name, weight in checkpoint.model.named_parameters():
        if not ("lora_" in name or name.startswith("output.")):
            weight.requires_grad_(False)


def freeze(checkpoint: Checkpoint, parts: list[str]) -> None:
    """Keep the weights whose names contain one of the parts from being trained."""
    weights = dict(checkpoint.model.named_parameters())
    frozen = {part: [name for name in weights if part in name] for part in parts}
    for part, names in frozen.items():
        if not names:
            kinds = sorted({word for name in weights for word in name.split(".") if not word.isdigit()})
            raise UserError(f"No weight to freeze has '{part}' in its name. {suggest(part, kinds)}")
        for name in names:
            weights[name].requires_grad_(False)
    if not any(weight.requires_grad for weight in weights.values()):
        raise UserError("Every weight is frozen, so nothing can be trained. Name fewer in `frozen`.")


def _weights_by_word(checkpoint: Checkpoint) -> set[str]:
    """The names of the weights that have a row for each word: those that grow with the vocabulary."""
    config = checkpoint.config
    if checkpoint.model.codec:
        return set()
    levels = [len(signal.levels) for signal in checkpoint.controls.signals]
    with torch.device("meta"):
        larger = build_captioner(config.model, config.feature_size, len(config.words) + 1, levels)
    own = checkpoint.model.state_dict()
    return {name for name, weight in larger.state_dict().items() if weight.shape != own[name].shape}


def _level_names(checkpoint: Checkpoint) -> list[str]:
    return [f"{signal.name}={level}" for signal in checkpoint.controls.signals for level in signal.levels]


def _with_nearest_lengths(names: list[str], trained: Checkpoint) -> list[str]:
    """The levels' names, with each length replaced by the trained model's level for its most words.

    A few captions could not teach those levels anew.
    """
    length = Length(trained.config.annotate.edges)

    def nearest(name: str) -> str:
        words = int(name.removesuffix("+").replace("=", "-").rpartition("-")[2])
        return f"{Length.name}={length.levels[length.level_of_count(words)]}"

    return [nearest(name) if name.startswith(f"{Length.name}=") else name for name in names]


def _copy_rows(target: Tensor, names: list[str], source: Tensor, source_names: list[str]) -> None:
    row_of = {name: row for row, name in enumerate(source_names)}
    shared = [row for row, name in enumerate(names) if name in row_of]
    target[shared] = source[[row_of[names[row]] for row in shared]]
