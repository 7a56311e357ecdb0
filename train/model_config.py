"""A model's config, model.json: all that its folder says about it, apart from the weights.

The stored keys are spelt out here, apart from the settings classes. Later stages are keyed by the file's
bytes, so a new or reordered setting must not change what is written for the same model.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from capsteer.annotate.annotations import read_scheme, read_vocabulary
from capsteer.annotate.settings import AnnotateSettings
from capsteer.common.errors import UserError
from capsteer.common.files import damaged, read_document, write_document
from capsteer.common.settings import Settings
from capsteer.common.user_code import copy_code, is_pinned
from capsteer.extract.settings import FeatureSettings
from capsteer.extract.store.files import EXTRACTOR
from capsteer.extract.store.index import FeatureStore
from capsteer.train import migrate
from capsteer.train.folders import MODEL_CONFIG, STARTER_POINTER, WEIGHTS
from capsteer.train.models.registry import CAPTIONERS
from capsteer.train.settings import CaptionerSettings, ModelSettings, PointerSettings
from capsteer.train.style import Style

# The keys of format version 1, in their order. Never change them.
# A model stores those that its own settings have.
MODEL_KEYS = (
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
FEATURE_KEYS = (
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
ANNOTATE_KEYS = ("tokenizer", "tagger", "min_count", "length_edges", "extra_signals", "chunks")


class ModelConfig(Settings):
    """The content of model.json: how to build a model, and how its photos and captions were prepared."""

    model: ModelSettings | PointerSettings
    feature_size: int = Field(ge=1, le=2**20)  # values a region
    features: FeatureSettings
    annotate: AnnotateSettings
    commonest_levels: list[int]  # used for a signal that the user leaves open
    words: list[str]  # the vocabulary, in the order of its ids
    trained_on: str = ""  # the data behind a published model that it is or comes from, and their terms
    model_labelled: bool = False  # whether it has learned from regions that a detector labelled
    untrained_levels: list[str] = []  # SIGNAL=LEVEL of columns, where no training caption had that level
    # How often its training captions named each thing. Boxes are named by these nouns too.
    nouns: dict[str, int] = {}
    style: Style = Style()  # that of its training captions, which is put on each of its drafts
    # A digest of each validation and test photo that it has learned from, and must not be scored on.
    learned_held_out: list[str] = []

    @classmethod
    def load(cls, folder: Path) -> "ModelConfig":
        """The config of a model folder."""
        for name in (MODEL_CONFIG, WEIGHTS):
            if not (folder / name).is_file():
                raise UserError(
                    f"{folder} has no {name}. Give the folder that `capsteer path train-sat` prints."
                )
        stored = read_document(folder / MODEL_CONFIG)
        try:
            stored = migrate.upgrade(stored)
            fields = {name: stored[name] for name in cls.model_fields}
            return cls.model_validate(fields | {"model": _model_settings(stored["model"], folder)})
        except (ValueError, KeyError, TypeError, AttributeError):  # a refused, missing or misshapen field
            raise damaged(folder / MODEL_CONFIG) from None

    def under_name(self, name: str) -> "ModelConfig":
        """The config of the model that was asked for by this name. `starter-pointer` makes it a pointer."""
        if name != STARTER_POINTER:
            return self
        shared = self.model.model_dump(include=set(CaptionerSettings.model_fields))
        return self.model_copy(update={"model": PointerSettings(architecture="pretrained-pointer", **shared)})

    def save(self, folder: Path) -> None:
        """Write the folder's model.json."""
        features = self.features.for_storing(set(type(self.features).model_fields))
        stored = {
            "model": _section(MODEL_KEYS, self.model, self.model.model_dump()),
            "feature_size": self.feature_size,
            "features": _section(FEATURE_KEYS, self.features, features),
            "annotate": _section(ANNOTATE_KEYS, self.annotate, self.annotate.model_dump()),
            "commonest_levels": self.commonest_levels,
            "words": self.words,
        }
        later = self.model_dump(include=set(migrate.LATER_FIELDS), exclude_defaults=True)
        stored |= {name: later[name] for name in migrate.LATER_FIELDS if name in later}
        copy_code([self.model.architecture, *self.annotate.extra_signals], folder)
        write_document(folder / MODEL_CONFIG, stored)

    def with_features(self, features: FeatureSettings) -> "ModelConfig":
        """The config for new photos, which are read with these features.

        A pretrained captioner's two halves are one model. So both are loaded from the copy that
        `features.weights` names, if that is another, and otherwise at the revision that it was trained on.
        """
        model = self.model
        if model.entry.adapts_base:
            named = features.weights_or_default
            if named.partition("@")[0] != model.base and named != self.features.weights_or_default:
                model = model.model_copy(update={"base": named, "revision": ""})
            features = features.model_copy(update={"weights": model.pinned_base})
        return self.model_copy(update={"model": model, "features": features})

    def check_fits(self, folder: Path, annotations: Path, store: FeatureStore) -> None:
        """Refuse to train the model in `folder` further on data that means something else to it."""
        remedy = "Train it on these annotations first, by naming it in train-xe.start."
        if not self.model.entry.writes_pieces and self.words != read_vocabulary(annotations).words:
            raise UserError(f"{folder} has another vocabulary than {annotations}. {remedy}")
        own, theirs = _levels(self.annotate), _levels(read_scheme(annotations))
        for name in self.model.controls:
            if name in own and own[name] != theirs.get(name):
                raise UserError(f"{folder} has other {name} levels than {annotations}. {remedy}")
        self.check_reads(folder, store)

    def check_reads(self, folder: Path, store: FeatureStore) -> None:
        """Refuse features that the model in `folder` cannot read."""
        extractor = read_document(store.folder / EXTRACTOR)["settings"]
        if self.model.entry.adapts_base and extractor["detector"] != self.features.detector:
            raise UserError(
                f"{folder} reads the features of {self.features.detector}, and {store.folder} has those of "
                f"{extractor['detector']}. Use the recipe pretrained, or flickr8k-pretrained."
            )
        if self.feature_size != store.feature_size:
            raise UserError(
                f"{folder} reads {self.feature_size:,} values a region, and {store.folder} has "
                f"{store.feature_size:,}. Train it on these features."
            )


def continued_settings(
    recipe: ModelSettings | PointerSettings, folder: Path
) -> ModelSettings | PointerSettings:
    """The settings with which the model in a folder is trained further on reference captions.

    They are its own. Only the pretrained captioner takes the recipe's controls and word limit, which decide
    the shape of none of its weights but the levels'. It can also learn to point, and to take words.
    """
    own = ModelConfig.load(folder).model
    takes_words = {"takes_words": own.takes_words or recipe.takes_words}
    if own.entry.adapts_base and recipe.entry.adapts_base and recipe.points:
        return recipe.model_copy(update=own.model_dump(include={"base", "revision", "rank"}) | takes_words)
    if own.section != recipe.section:
        stage = "train-pointer" if own.points else "train-xe"
        raise UserError(f"{folder} holds a model of [{own.section}]. Name it in {stage}.start instead.")
    if not own.entry.adapts_base:
        return own
    return own.model_copy(update={"controls": recipe.controls, "max_words": recipe.max_words} | takes_words)


def _section(keys: Sequence[str], settings: Settings, values: Mapping[str, Any]) -> dict[str, Any]:
    """The settings' `values` to store: those of the keys, and then any other that is not its default."""
    changed = settings.model_dump(exclude_defaults=True)
    return {key: values[key] for key in (*keys, *changed) if key in values}


def _levels(scheme: AnnotateSettings) -> dict[str, Any]:
    """What defines the levels of each signal whose levels can change."""
    return {"length": scheme.length_edges, **scheme.column_levels, **scheme.signal_levels}


def _model_settings(values: dict[str, Any], folder: Path) -> ModelSettings | PointerSettings:
    name = values["architecture"]
    if is_pinned(name):  # only the pointer's settings have this key
        return (PointerSettings if "average_pooled" in values else ModelSettings)(**values)
    if name not in CAPTIONERS:
        raise UserError(
            f"{folder} holds a model of the architecture '{name}', which this capsteer lacks. "
            "Use the capsteer that trained it, or add the architecture to train/models/registry.py."
        )
    entry = CAPTIONERS[name]
    return (entry.settings or (PointerSettings if entry.points else ModelSettings))(**values)
