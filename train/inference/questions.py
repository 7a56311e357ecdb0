"""Phrases as questions to a detector, and the regions of a new photo that are asked for by name."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.special import expit

from capsteer.annotate.chunks.phrases import count_of, head_of, labels_of
from capsteer.annotate.signals.lexicon import word_set
from capsteer.annotate.text.tokenizers import join_words, words
from capsteer.common.errors import RequestError
from capsteer.common.photos.geometry import area, intersections
from capsteer.extract.boxes import Box
from capsteer.extract.draw import region_labels
from capsteer.extract.grounding.locate import SAME_THING, Candidates, Question, texts_of
from capsteer.extract.grounding.settings import GroundSettings
from capsteer.extract.opened import Detectors, OpenedPhoto
from capsteer.extract.regions import ClassNames, Regions
from capsteer.extract.settings import FeatureSettings
from capsteer.train.inference.photo_inputs import distinct_rows

if TYPE_CHECKING:
    from capsteer.extract.grounding.queries import QueryEncoder

MOST_WORDS = 12  # of a name; the detector reads no more
EVERYDAY_THRESHOLD = 0.15  # higher than a name's, since the best of so many nouns is taken
EVERYDAY = sorted(
    word_set(
        "person man woman child dog cat bird horse cow sheep elephant bear fish hat helmet shirt jacket "
        "dress glasses shoe bag umbrella ball frisbee toy kite skateboard surfboard guitar camera phone "
        "laptop book bicycle motorcycle car bus truck train boat airplane bench chair table bed sofa lamp "
        "television cup glass bottle plate bowl spoon fork knife cake pizza sandwich fruit flower plant "
        "tree rock mountain building bridge fence door window sign flag clock"
    )
)


class NamedRegion(NamedTuple):
    """What was found for a name: its boxes in pixels, which are none if it is unsure, and the best score."""

    text: str
    boxes: list[Box]
    score: float


def labelled_regions(found: Regions, names: ClassNames, rows: Iterable[int]) -> list[NamedRegion]:
    """Those rows of a detector's regions, each under its label."""
    labels, scores = region_labels(found, names), found.objects.scores
    return [NamedRegion(labels[row], [tuple(found.boxes[row].tolist())], float(scores[row])) for row in rows]


def question_of(phrase: str) -> Question:
    """The question that locates a phrase, whether it comes from a caption or from a user."""
    tokens = words(phrase) or [phrase]
    return Question(join_words(tokens), head_of(tokens), count_of(tokens), labels_of(tokens))


def check_names(names: Sequence[str]) -> None:
    """Refuse a name that cannot be looked for, before time is spent on loading a model."""
    for name in names:
        if not 1 <= len(words(name)) <= MOST_WORDS:
            raise RequestError(
                "regions",
                f"The region {name[:60]!r} needs 1 to {MOST_WORDS} words.",
                "Name one thing, such as 'red ball'.",
            )


def not_found(photo: str, regions: Sequence[NamedRegion], settings: GroundSettings) -> RequestError | None:
    """The error about those regions that have no box, if there are any."""
    missing = " or ".join(f"{each.text!r} (score {each.score:.3f})" for each in regions if not each.boxes)
    if not missing:
        return None
    return RequestError(
        "regions",
        f"{photo}: the detector does not find {missing}.",
        "If it is in the photo, try other words, or give its box.",
        "If it is in the photo, try other words, give its box, or lower ground.name_threshold, which is "
        f"{settings.name_threshold:g}.",
    )


class RegionFinder:
    """Finds things in new photos by name. Its model is loaded when the first name needs it."""

    def __init__(self, settings: GroundSettings, device: str = "auto") -> None:
        self.settings = settings
        self.device = device
        self.detectors = Detectors(device)

    def find(self, photo: OpenedPhoto, names: Sequence[str]) -> list[NamedRegion]:
        """What each name finds."""
        check_names(names)
        questions = list(map(question_of, names))
        regions = photo.regions(self.detectors, self.settings.detector)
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

    def detect(self, photo: OpenedPhoto, features: FeatureSettings) -> list[NamedRegion]:
        """The distinct regions of a model's own detector if that names objects, or else everyday things."""
        names = self.detectors[features].names
        if not names.objects:
            return self.everyday_things(photo)
        found = photo.regions(self.detectors, features)
        distinct = labelled_regions(found, names, distinct_rows(found.boxes, found.objects.scores))
        return [region for region in distinct if region.text]

    def everyday_things(self, photo: OpenedPhoto) -> list[NamedRegion]:
        """Each box that surely shows one of a list of common things, for a user who has named none."""
        regions = photo.regions(self.detectors, self.settings.detector)
        logits = regions.features.astype(np.float32) @ self._everyday_queries.T
        scores = expit(logits.max(1))
        boxes, nouns = regions.boxes, logits.argmax(1)
        sure: list[int] = []
        for row in distinct_rows(boxes, scores):
            alike = boxes[[other for other in sure if nouns[other] == nouns[row]]]
            shared = intersections(boxes[[row]], alike) / np.minimum(area(boxes[row]), area(alike))
            if scores[row] >= EVERYDAY_THRESHOLD and (shared < SAME_THING).all():  # or else it is a part
                sure.append(row)
        return [
            NamedRegion(EVERYDAY[nouns[row]], [tuple(boxes[row].tolist())], float(scores[row]))
            for row in sure
        ]

    @cached_property
    def _everyday_queries(self) -> np.ndarray:
        queries = self._encoder(f"a {noun}" for noun in EVERYDAY)
        return np.array([queries[f"a {noun}"] for noun in EVERYDAY])

    @cached_property
    def _encoder(self) -> "QueryEncoder":
        from capsteer.common.devices import pick_device
        from capsteer.extract.grounding.queries import QueryEncoder

        return QueryEncoder(self.settings.detector, pick_device(self.device))
