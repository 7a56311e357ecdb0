"""A model folder: everything needed to caption a new photo, and nothing that runs code when loaded."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from capsteer.annotate.annotations import read_scheme, read_vocabulary
from capsteer.annotate.settings import AnnotateSettings
from capsteer.annotate.signals.controls import Controls
from capsteer.annotate.text.vocabulary import Vocabulary
from capsteer.common.errors import UserError
from capsteer.common.io.files import FORMAT_VERSION, atomic_path, damaged, read_document, write_document
from capsteer.common.settings import Settings
from capsteer.extract.settings import DEFAULT_BACKBONE, FeatureSettings
from capsteer.extract.store.index import FeatureStore
from capsteer.train.models.aoanet import AoANet
from capsteer.train.models.base import Captioner
from capsteer.train.models.pointer import RegionPointer
from capsteer.train.models.transformer import Transformer
from capsteer.train.models.updown import UpDown
from capsteer.train.settings import MODEL_CARD, WEIGHTS, ModelSettings, PointerSettings

ARCHITECTURES: dict[str, Callable[..., Captioner]] = {
    "aoanet": AoANet,
    "updown": UpDown,
    "transformer": Transformer,
    "pointer": RegionPointer,
}


class ModelCard(Settings):
    """The content of model.json."""

    model: ModelSettings | PointerSettings
    feature_size: int
    features: FeatureSettings
    annotate: AnnotateSettings
    commonest_levels: list[int]  # used for a signal that the user leaves open
    words: list[str]

    @classmethod
    def load(cls, folder: Path) -> "ModelCard":
        for name in (MODEL_CARD, WEIGHTS):
            if not (folder / name).is_file():
                raise UserError(
                    f"{folder} has no {name}. Give the folder that `capsteer path train-sat` prints."
                )
        try:
            card = cls(**read_document(folder / MODEL_CARD))
        except ValidationError:
            raise damaged(folder / MODEL_CARD) from None
        features = card.features
        if features.backbone != DEFAULT_BACKBONE and "pixel_statistics" not in features.model_fields_set:
            # Release 19bd732 trained it, and new photos must be read as its training photos were.
            features = features.model_copy(update={"pixel_statistics": "imagenet"})
        return card.model_copy(update={"features": features})

    def check_fits(self, folder: Path, annotations: Path, store: FeatureStore) -> None:
        """Refuse to train the model in `folder` further on data that means something else to it."""
        remedy = "Train it on these annotations."
        if self.words != read_vocabulary(annotations).words:
            raise UserError(f"{folder} has another vocabulary than {annotations}. {remedy}")
        edges = read_scheme(annotations).length_edges
        if "length" in self.model.controls and self.annotate.length_edges != edges:
            raise UserError(f"{folder} has other length levels than {annotations}. {remedy}")
        if self.feature_size != store.feature_size:
            raise UserError(
                f"{folder} reads {self.feature_size:,} values a region, and {store.folder} has "
                f"{store.feature_size:,}. Train it on these features."
            )


@dataclass(frozen=True)
class Checkpoint:
    card: ModelCard
    model: Captioner

    @classmethod
    def untrained(cls, card: ModelCard) -> "Checkpoint":
        signals = Controls.from_settings(card.annotate, card.model.controls).signals
        levels = [len(signal.levels) for signal in signals]
        return cls(
            card,
            ARCHITECTURES[card.model.architecture](card.model, card.feature_size, len(card.words), levels),
        )

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "Checkpoint":
        checkpoint = cls.untrained(ModelCard.load(folder))
        try:
            checkpoint.model.load_state_dict(load_file(folder / WEIGHTS))
        except (SafetensorError, RuntimeError):
            raise damaged(folder / WEIGHTS) from None
        checkpoint.model.to(device).eval()
        return checkpoint

    def save(self, folder: Path, weights: dict[str, Any]) -> None:
        with atomic_path(folder / WEIGHTS) as temporary:
            temporary.write_bytes(save(weights, {"format_version": str(FORMAT_VERSION)}))
        features = self.card.features.for_storing(set(FeatureSettings.model_fields))
        write_document(folder / MODEL_CARD, self.card.model_dump() | {"features": features})

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.card.words)

    @cached_property
    def controls(self) -> Controls:
        return Controls.from_settings(self.card.annotate, self.card.model.controls)

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device
