"""The schema of model.json: the keys that it stores, and the setting that each of them stands for.

The keys are spelt out here, apart from the settings classes, for two reasons. Stored models must still open
after a setting is renamed. And later stages are keyed by the file's bytes, so that a new or reordered setting
must not change what is written for the same model.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from capsteer.common.settings import Settings


@dataclass(frozen=True)
class Section:
    """How one settings object is stored.

    A setting that is not among the `keys` is stored after them, and only when it differs from its default.
    """

    keys: tuple[str, ...]  # those of format version 1, in their order; never change them
    renamed: Mapping[str, str] = field(default_factory=dict)  # a stored key, and its setting's present name

    def write(self, settings: Settings, values: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The JSON object for the settings, or for those `values` of theirs that are worth storing."""
        values = settings.model_dump() if values is None else values
        key_of = {name: key for key, name in self.renamed.items()}
        by_key = {key_of.get(name, name): value for name, value in values.items()}
        changed = [key_of.get(name, name) for name in settings.model_dump(exclude_defaults=True)]
        return {key: by_key[key] for key in (*self.keys, *changed) if key in by_key}

    def read(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """The values of a JSON object, under the names that their settings have."""
        return {self.renamed.get(key, key): value for key, value in stored.items()}


# A model stores those of these keys that its own settings have.
MODEL = Section(
    (
        "controls",
        "width",
        "dropout",
        "feature_dropout",
        "normalize_features",
        "positions",
        "max_words",
        "architecture",
        "heads",
        "refiner_layers",
        "decoder_layers",
        "attention_width",
        "average_pooled",
    )
)
FEATURES = Section(
    (
        "detector",
        "weights",
        "precision",
        "backbone",
        "pixel_statistics",
        "image_size",
        "grid",
        "objects",
        "config",
        "short_side",
        "long_side",
        "proposals",
        "min_regions",
        "max_regions",
        "confidence",
        "source",
        "boxes",
        "max_failed_share",
        "batch_photos",
        "save_seconds",
    )
)
ANNOTATE = Section(("tokenizer", "tagger", "min_count", "length_edges", "extra_signals", "chunks"))
