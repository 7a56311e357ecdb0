"""Captions for new photos, from a model folder alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from capsteer.annotate.tokens import join_words
from capsteer.common.devices import pick_device
from capsteer.common.errors import UserError
from capsteer.extract import detectors
from capsteer.extract.photos import open_photo
from capsteer.extract.settings import FeatureSettings
from capsteer.train.batches import Request
from capsteer.train.checkpoints import Checkpoint
from capsteer.train.generation import Search, generate


@dataclass(frozen=True)
class PhotoCaption:
    image: str
    caption: str
    asked: dict[str, str]
    produced: dict[str, str]


def caption_photos(
    model: Path,
    photos: Sequence[Path],
    request: Mapping[str, str | int],
    beam: int = 2,
    device: str = "auto",
    features: FeatureSettings | None = None,
    strict: bool = False,
) -> Iterator[PhotoCaption]:
    """`request` gives levels by signal, such as {"length": 10, "tense": "ing"}.

    `features` replaces the model's own detector, for moved weights or a model of imported features.
    """
    for path in photos:
        if not path.is_file():
            raise UserError(f"{path} is not a file. Give the path of a photo.")
    checkpoint = Checkpoint.load(model, pick_device(device))
    controls, card = checkpoint.controls, checkpoint.card
    levels = controls.parse(request, card.commonest_levels)
    length = request.get("length")
    if isinstance(length, int) and not 1 <= length <= card.model.max_words:
        raise UserError(
            f"This model writes 1 to {card.model.max_words} words. Ask for a length in that range."
        )

    detector = detectors.load_detector(features or card.features, device)
    for path in photos:
        regions = detectors.detect_one(detector, open_photo(path))
        if regions.features.shape[1] != card.feature_size:
            raise UserError(
                f"The detector gives {regions.features.shape[1]:,} values a region, and {model} reads "
                f"{card.feature_size:,}. Use the detector that it was trained on."
            )
        [tokens] = generate(
            checkpoint, [regions.features], [[Request(tuple(levels))]], Search(beam, "auto", strict)
        )
        produced = controls.label([tokens])[0].tolist()
        yield PhotoCaption(
            str(path), join_words(tokens), controls.describe(levels), controls.describe(produced)
        )
