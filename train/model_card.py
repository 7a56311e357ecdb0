"""The model card: all that a model folder says about its model, apart from the weights."""

from pathlib import Path
from typing import Any

from capsteer.annotate.annotations import read_scheme, read_vocabulary
from capsteer.annotate.settings import AnnotateSettings
from capsteer.common.errors import UserError
from capsteer.common.io.files import damaged, read_document, write_document
from capsteer.common.settings import Settings
from capsteer.extract.settings import DEFAULT_BACKBONE, FeatureSettings
from capsteer.extract.store.index import FeatureStore
from capsteer.train import model_json
from capsteer.train.models.registry import CAPTIONERS
from capsteer.train.settings import MODEL_CARD, WEIGHTS, ModelSettings, PointerSettings


class ModelCard(Settings):
    """The content of model.json: how to build a model, and how its photos and captions were prepared."""

    model: ModelSettings | PointerSettings
    feature_size: int  # values a region
    features: FeatureSettings
    annotate: AnnotateSettings
    commonest_levels: list[int]  # used for a signal that the user leaves open
    words: list[str]  # the vocabulary, in the order of its ids

    @classmethod
    def load(cls, folder: Path) -> "ModelCard":
        """The card of a model folder."""
        for name in (MODEL_CARD, WEIGHTS):
            if not (folder / name).is_file():
                raise UserError(
                    f"{folder} has no {name}. Give the folder that `capsteer path train-sat` prints."
                )
        stored = read_document(folder / MODEL_CARD)
        try:
            return cls(
                model=_model_settings(model_json.MODEL.read(stored["model"]), folder),
                feature_size=stored["feature_size"],
                features=_feature_settings(model_json.FEATURES.read(stored["features"])),
                annotate=AnnotateSettings(**model_json.ANNOTATE.read(stored["annotate"])),
                commonest_levels=stored["commonest_levels"],
                words=stored["words"],
            )
        except (ValueError, KeyError, TypeError, AttributeError):  # a refused, missing or misshapen field
            raise damaged(folder / MODEL_CARD) from None

    def save(self, folder: Path) -> None:
        """Write the folder's model.json."""
        features = self.features.for_storing(set(type(self.features).model_fields))
        stored = {
            "model": model_json.MODEL.write(self.model),
            "feature_size": self.feature_size,
            "features": model_json.FEATURES.write(self.features, features),
            "annotate": model_json.ANNOTATE.write(self.annotate),
            "commonest_levels": self.commonest_levels,
            "words": self.words,
        }
        write_document(folder / MODEL_CARD, stored)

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


def _model_settings(values: dict[str, Any], folder: Path) -> ModelSettings | PointerSettings:
    name = values["architecture"]
    if name not in CAPTIONERS:
        raise UserError(
            f"{folder} holds a model of the architecture '{name}', which this capsteer lacks. "
            "Use the capsteer that trained it, or add the architecture to train/models/registry.py."
        )
    return CAPTIONERS[name].settings(**values)


def _feature_settings(values: dict[str, Any]) -> FeatureSettings:
    features = FeatureSettings(**values)
    if features.backbone != DEFAULT_BACKBONE and "pixel_statistics" not in features.model_fields_set:
        # Release 19bd732 trained it, and new photos must be read as its training photos were.
        return features.model_copy(update={"pixel_statistics": "imagenet"})
    return features
