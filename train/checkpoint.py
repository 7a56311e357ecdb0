"""Checkpoints: a model with its config, and the folder that stores both.

A model folder has everything that is needed to caption a new photo, and nothing that runs code when loaded.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from capsteer.annotate.signals.controls import Controls
from capsteer.annotate.signals.length import Length
from capsteer.annotate.text.vocabulary import Vocabulary
from capsteer.common.errors import is_out_of_memory
from capsteer.common.files import FORMAT_VERSION, DamagedFileError, atomic_path, damaged
from capsteer.train.accelerate import accelerate
from capsteer.train.data.codec import Codec, WordCodec
from capsteer.train.folders import MODEL_CONFIG, WEIGHTS
from capsteer.train.migrate import weight_files
from capsteer.train.model_config import ModelConfig
from capsteer.train.models.base import Captioner, build_captioner


def read_weights(folder: Path) -> dict[str, Any]:
    """All weights of a model folder."""
    return {name: weight for file in weight_files(folder) for name, weight in load_file(file).items()}


def write_weights(folder: Path, weights: dict[str, Any]) -> None:
    """Write the folder's model.safetensors."""
    with atomic_path(folder / WEIGHTS) as temporary:
        temporary.write_bytes(save(weights, {"format_version": str(FORMAT_VERSION)}))


@dataclass(frozen=True)
class Checkpoint:
    """A model, and the config that says how to feed it and how to read its ids."""

    config: ModelConfig
    model: Captioner

    @classmethod
    def untrained(cls, config: ModelConfig, device: torch.device | str = "cpu") -> "Checkpoint":
        """A new model on the device, with its speed-ups.

        Its weights are drawn on the CPU, so that a seed gives the same ones on every device.
        """
        signals = Controls.from_settings(config.annotate, config.model.controls).signals
        levels = [len(signal.levels) for signal in signals]
        model = build_captioner(config.model, config.feature_size, len(config.words), levels)
        for column, signal in enumerate(signals):
            if isinstance(signal, Length):
                model.length_levels = column, signal.spans(config.model.max_words)
        return cls(config, accelerate(model.to(device)))

    @classmethod
    def load(cls, folder: Path, device: torch.device, config: ModelConfig | None = None) -> "Checkpoint":
        """The model of a folder, in evaluation mode. `config` replaces the folder's own."""
        config = config or ModelConfig.load(folder)
        checkpoint = cls.untrained(config, device)
        signals = checkpoint.controls.signals
        if len(config.commonest_levels) != len(signals) or any(
            level not in range(len(signal.levels))
            for level, signal in zip(config.commonest_levels, signals, strict=True)
        ):
            raise damaged(folder / MODEL_CONFIG)
        try:
            checkpoint.model.load_state_dict(read_weights(folder))
        except SafetensorError:
            raise damaged(folder / WEIGHTS) from None
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            raise DamagedFileError(
                f"{folder / WEIGHTS} is damaged, or does not fit the {MODEL_CONFIG} beside it. Copy both "
                "again, or rerun their stage with --force."
            ) from None
        checkpoint.model.eval()
        return checkpoint

    def save(self, folder: Path, weights: dict[str, Any]) -> None:
        """Write a model folder with the given weights, which may be those of an earlier, better epoch."""
        write_weights(folder, weights)
        self.config.save(folder)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.config.words)

    @cached_property
    def codec(self) -> Codec:
        """What turns captions into the model's ids and back."""
        return self.model.codec or WordCodec(self.vocabulary, self.config.annotate.language)

    @cached_property
    def controls(self) -> Controls:
        """The signals that steer the model."""
        return Controls.from_settings(self.config.annotate, self.config.model.controls)

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device
