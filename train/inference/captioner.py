"""Captioning new photos, from a model folder alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import torch
from PIL.Image import Image
from torchvision.ops import nms

from capsteer.annotate.signals.length import Length
from capsteer.annotate.text.tokenizers import join_words
from capsteer.common.console import say
from capsteer.common.devices import pick_device
from capsteer.common.errors import UserError
from capsteer.extract.boxes import Box, GivenBoxes
from capsteer.extract.detectors import registry
from capsteer.extract.photos import open_photo
from capsteer.extract.regions import Detector
from capsteer.extract.settings import FeatureSettings
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import Request
from capsteer.train.data.entities import entity_features
from capsteer.train.inference.generate import Search, generate

MOST_REGIONS = 20
# A pointer model that is given no regions takes the detector's most confident boxes.
DETECTED_REGIONS = 3  # at most
SURE_ENOUGH = 0.5  # the least score of such a box
SAME_OBJECT = 0.5  # the intersection over union above which two boxes count as one
WORDS_A_REGION = 4  # about the mean of Flickr30k Entities

Entity = Sequence[Box]
Levels = Mapping[str, str | int]


@dataclass(frozen=True)
class Chunk:
    """The words that a pointer model wrote for one region, and the boxes of that region."""

    text: str
    boxes: list[Box]  # none for the words after the last region


@dataclass(frozen=True)
class PhotoCaption:
    """A photo's caption, with the levels that were asked for and those that it has, by signal."""

    image: str
    caption: str
    asked: dict[str, str]
    produced: dict[str, str]
    chunks: list[Chunk] = field(default_factory=list)  # from a pointer model


class PhotoCaptioner:
    """A loaded model folder, which captions photos.

    `features` replaces the settings of its detector, for weights that have moved or features that were
    imported.
    """

    def __init__(self, model: Path, device: str = "auto", features: FeatureSettings | None = None) -> None:
        self.folder = model
        self.device = device
        self.checkpoint = Checkpoint.load(model, pick_device(device))
        self.features = features or self.checkpoint.card.features

    @cached_property
    def detector(self) -> Detector:
        """The detector, which is loaded when the first photo needs it."""
        return registry.load_detector(self.features, self.device)

    def caption(
        self,
        photo: Path | str,
        levels: Levels | None = None,
        regions: Sequence[Entity] = (),
        beam: int = 2,
        strict: bool = False,
    ) -> PhotoCaption:
        """Caption a photo. `levels` are by signal, such as {"length": 10, "tense": "ing"}.

        `regions` are what a pointer model describes, in order, each a list of boxes. Without them it takes
        the detector's most confident ones.
        """
        checkpoint = self.checkpoint
        controls = checkpoint.controls
        path = Path(photo)
        request = levels or {}
        check_photos([path])
        if regions and not checkpoint.model.points:
            raise UserError(
                f"{self.folder} is not steered by regions. Leave --box out, or use --model train-pointer."
            )
        _levels(checkpoint, request, len(regions))  # refuse before the detector is loaded

        image = open_photo(path)
        if checkpoint.model.points and not regions:
            regions = _most_confident_regions(self.detector, image, path, _most_words(checkpoint, request))
        inputs = _inputs(checkpoint, self.detector, image, path, regions)
        asked = Request(_levels(checkpoint, request, len(regions)), tuple(range(1, len(regions) + 1)))
        # A model whose signals read no tags must caption where no tagger is installed.
        search = Search(beam, "auto", strict, use_tagger=controls.reads_tags)
        [written] = generate(checkpoint, [inputs], [[asked]], search)
        described = written._replace(chunk_ends=written.chunk_ends[: len(regions)]).chunks()
        chunks = zip(described, [*regions, []], strict=True) if checkpoint.model.points else ()
        return PhotoCaption(
            str(path),
            join_words(written.words),
            controls.describe(asked.levels),
            controls.describe(controls.label([written.words])[0].tolist()),
            [Chunk(join_words(words), list(boxes)) for words, boxes in chunks if words or boxes],
        )


def check_photos(paths: Sequence[Path]) -> None:
    """Refuse a path that is no file, before time is spent on loading a model."""
    for path in paths:
        if not path.is_file():
            raise UserError(f"{path} is not a file. Give the path of a photo.")


def _most_words(checkpoint: Checkpoint, request: Levels) -> int:
    """The most words that the request allows."""
    length = request.get("length")
    limit = checkpoint.card.model.max_words
    for signal in checkpoint.controls.signals:
        if isinstance(signal, Length) and isinstance(length, str) and length in signal.levels:
            return [*signal.edges, limit][list(signal.levels).index(length)]
    return length if isinstance(length, int) else limit


def _levels(checkpoint: Checkpoint, request: Levels, regions: int) -> tuple[int, ...]:
    """The levels to write at: those asked for, and defaults for the rest. It refuses what cannot fit."""
    controls = checkpoint.controls
    card = checkpoint.card
    open_length = {"length": WORDS_A_REGION * regions} if regions and "length" in controls.names else {}
    levels = controls.parse({**open_length, **request}, card.commonest_levels)
    most_words = _most_words(checkpoint, request)
    if not 1 <= most_words <= card.model.max_words:
        raise UserError(
            f"This model writes 1 to {card.model.max_words} words. Ask for a length in that range."
        )
    if regions > MOST_REGIONS:
        raise UserError(f"{regions} regions are more than a caption can hold. Give at most {MOST_REGIONS}.")
    if regions > most_words:
        raise UserError(
            f"{regions} regions cannot be described in {most_words} words: each needs at least one, and "
            f"most take about {WORDS_A_REGION}. Ask for more words, or give fewer boxes."
        )
    return tuple(levels)


def _most_confident_regions(detector: Detector, photo: Image, path: Path, most_words: int) -> list[Entity]:
    """The regions for a pointer model that was given none: the detector's best distinct boxes."""
    found = registry.detect_one(detector, photo)
    scores = found.objects.scores
    ranked = nms(torch.tensor(found.boxes).float(), torch.tensor(scores).float(), SAME_OBJECT).tolist()
    rows = [row for row in ranked if scores[row] >= SURE_ENOUGH] or ranked[:1]
    boxes = [tuple(found.boxes[row].tolist()) for row in rows[: min(DETECTED_REGIONS, most_words)]]
    shown = " ".join("--box " + ",".join(f"{value:.0f}" for value in box) for box in boxes)
    say(f"note: {path}: no --box was given, so the detector's most confident boxes are used: {shown}")
    return [[box] for box in boxes]


def _inputs(
    checkpoint: Checkpoint, detector: Detector, photo: Image, path: Path, entities: Sequence[Entity]
) -> np.ndarray:
    """The features that the model reads: the detector's regions, or else the given entities."""
    given = GivenBoxes([box for entity in entities for box in entity])
    found = registry.detect_one(detector, photo, given.on_photo(photo.size, path) if entities else None)
    if found.features.shape[1] != checkpoint.card.feature_size:
        raise UserError(
            f"The detector gives {found.features.shape[1]:,} values a region, and the model reads "
            f"{checkpoint.card.feature_size:,}. Use the detector that it was trained on."
        )
    if not entities:
        return found.features
    rows = [range(*span) for span in pairwise(accumulate(map(len, entities), initial=1))]
    return entity_features(found.features, found.boxes, rows)
