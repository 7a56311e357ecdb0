"""Phrases as questions to a detector, and the regions of a new photo that are asked for by name."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL.Image import Image

from capsteer.annotate.chunks.phrases import count_of, head_of, labels_of
from capsteer.annotate.text.tokenizers import join_words, words
from capsteer.common.errors import UserError
from capsteer.extract.boxes import Box
from capsteer.extract.detectors import registry
from capsteer.extract.grounding.locate import Candidates, Question, texts_of
from capsteer.extract.grounding.settings import GroundSettings
from capsteer.extract.regions import Detector

if TYPE_CHECKING:
    from capsteer.extract.grounding.queries import QueryEncoder

MOST_WORDS = 12  # of a name; the detector reads no more


class NamedRegion(NamedTuple):
    """What was found for a name: its boxes in pixels, which are none if it is unsure, and the best score."""

    text: str
    boxes: list[Box]
    score: float


def question_of(phrase: str) -> Question:
    """The question that locates a phrase, whether it comes from a caption or from a user."""
    tokens = words(phrase) or [phrase]
    return Question(join_words(tokens), head_of(tokens), count_of(tokens), labels_of(tokens))


def check_names(names: Sequence[str]) -> None:
    """Refuse a name that cannot be looked for, before time is spent on loading a model."""
    for name in names:
        if not 1 <= len(words(name)) <= MOST_WORDS:
            raise UserError(
                f"The region {name[:60]!r} needs 1 to {MOST_WORDS} words. Name one thing, such as 'red ball'."
            )


def not_found(photo: object, regions: Sequence[NamedRegion], settings: GroundSettings) -> str:
    """The message about those regions that have no box, or nothing."""
    missing = " or ".join(f"{each.text!r} (score {each.score:.3f})" for each in regions if not each.boxes)
    return missing and (
        f"{photo}: the detector does not find {missing}. If it is in the photo, try other words, give its "
        f"box, or lower ground.name_threshold, which is {settings.name_threshold:g}."
    )


class RegionFinder:
    """Finds things in new photos by name. Its model is loaded when the first name needs it."""

    def __init__(self, settings: GroundSettings, device: str = "auto") -> None:
        self.settings = settings
        self.device = device

    def find(self, photo: Image, names: Sequence[str]) -> list[NamedRegion]:
        """What each name finds. The photo is encoded once for all of them."""
        check_names(names)
        questions = list(map(question_of, names))
        regions = registry.detect_one(self._detector, photo)
        extent = np.tile(photo.size, 2)
        candidates = Candidates(regions.boxes / extent, regions.features)
        found = []
        for name, (shares, score) in zip(
            names, candidates.locate(questions, self._encoder(texts_of(questions))), strict=True
        ):
            is_sure = score >= self.settings.name_threshold
            boxes = [tuple((extent * box).round(1).tolist()) for box in shares] if is_sure else []
            found.append(NamedRegion(name, boxes, score))
        return found

    @cached_property
    def _detector(self) -> Detector:
        return registry.load_detector(self.settings.detector, self.device)

    @cached_property
    def _encoder(self) -> "QueryEncoder":
        from capsteer.common.devices import pick_device
        from capsteer.extract.grounding.queries import QueryEncoder

        return QueryEncoder(self.settings.detector, pick_device(self.device))
