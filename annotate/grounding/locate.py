"""Locating phrases in a photo: each becomes a query to an open-vocabulary detector, which offers boxes.

A photo has R candidates. Their boxes (R, 4) are x1, y1, x2, y2 as shares of the photo, and their features
(R, D + 1) are those of `detectors.owlvit`. A query (D + 1,) is a phrase's unit embedding and a 1, so that a
candidate's features times it are its logit. The constants were chosen on Flickr8k's validation split.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch.nn import functional
from torchvision.ops import nms

from capsteer.annotate.chunks.chunker import count_of, head_of, labels_of
from capsteer.annotate.grounding.naming import BoxNamer
from capsteer.annotate.grounding.settings import GroundSettings
from capsteer.annotate.text.lexicon import word_set
from capsteer.annotate.text.tokenizers import join_words, words
from capsteer.common.boxes import Box, area, intersections, overlaps
from capsteer.common.devices import computing_in, network_dtype, pick_device
from capsteer.common.errors import RequestError
from capsteer.extract.detectors import hub
from capsteer.extract.detectors.owlvit import load_owl
from capsteer.extract.draw import region_labels
from capsteer.extract.opened import Detectors, OpenedPhoto
from capsteer.extract.regions import ClassNames, Regions
from capsteer.extract.settings import FeatureSettings

SIZE_WEIGHT = 0.3  # of a box's log area beside its logit: captions speak of the large things
# How far below the best logit another box of a plural may be, with and without a number.
COUNTED_GAP, UNCOUNTED_GAP = 3.0, 1.0
MOST_BOXES = 10
SAME_THING = 0.7  # the share of the smaller of two boxes inside the other, above which they show one thing
SAME_OBJECT = 0.5  # the intersection over union above which two boxes count as one
FITS = 0.5  # the overlap from which a predicted box speaks for a user's
LABELLED_SCORE = 0.5  # the least score of a user's box whose label names the phrase
UNSEEN = -30.0  # the logit of a user's box that no predicted box fits
BATCH = 128  # texts that are encoded at once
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


class Question(NamedTuple):
    """A phrase to locate."""

    text: str
    head: str  # its noun
    things: int  # how many it names; 0 for a plural without a number
    labels: frozenset[str] = frozenset()  # those of users' boxes that would name it

    @property
    def texts(self) -> tuple[str, str]:
        """The texts whose queries are averaged. With the noun alone, a colour cannot outvote it."""
        return self.text, f"a {self.head}"


def question_of(phrase: str) -> Question:
    """The question that locates a phrase, whether it comes from a caption or from a user."""
    tokens = words(phrase) or [phrase]
    return Question(join_words(tokens), head_of(tokens), count_of(tokens), labels_of(tokens))


def texts_of(questions: Iterable[Question]) -> set[str]:
    """The texts whose queries the questions need."""
    return {text for question in questions for text in question.texts}


class Located(NamedTuple):
    """The boxes of a phrase, as shares of the photo, and the detector's probability for the first."""

    boxes: list[list[float]]
    score: float


@dataclass(frozen=True)
class Candidates:
    """A photo's predicted boxes, and the user's own with their labels if phrases must choose among those."""

    boxes: np.ndarray
    features: np.ndarray
    own_boxes: np.ndarray | None = None
    own_labels: Sequence[str] = ()

    def locate(self, questions: Sequence[Question], queries: Mapping[str, np.ndarray]) -> list[Located]:
        """The answer to each question. `queries` has those of their `texts`."""
        if not questions:
            return []
        asked = np.array([[queries[text] for text in question.texts] for question in questions]).mean(1)
        logits = asked @ self.features.astype(np.float32).T
        if self.own_boxes is None:
            return [_choose(self.boxes, *pair) for pair in zip(logits, questions, strict=True)]
        fits = overlaps(self.own_boxes, self.boxes) >= FITS
        logits = np.where(fits, logits[:, None], UNSEEN).max(2)
        return [self._among_own(self.own_boxes, *pair) for pair in zip(logits, questions, strict=True)]

    def _among_own(self, boxes: np.ndarray, logits: np.ndarray, question: Question) -> Located:
        """If labels name the phrase, the detector only ranks those boxes. Otherwise it chooses among all."""
        named = np.array([label in question.labels for label in self.own_labels], bool)
        if not named.any():
            seen = logits > UNSEEN
            return _choose(boxes[seen], logits[seen], question)
        ranked = np.argsort(-_priorities(boxes[named], logits[named]), kind="stable")
        chosen = boxes[named][ranked[: question.things or MOST_BOXES]]
        return Located(chosen.tolist(), max(LABELLED_SCORE, _probability(logits[named][ranked[0]])))


def _choose(boxes: np.ndarray, logits: np.ndarray, question: Question) -> Located:
    """The best box, and for a plural the next best ones that show other things."""
    if not len(boxes):
        return Located([], 0.0)
    chosen = [int(_priorities(boxes, logits).argmax())]
    least = logits.max() - (COUNTED_GAP if question.things else UNCOUNTED_GAP)
    for row in np.argsort(-logits, kind="stable").tolist():
        if len(chosen) == (question.things or MOST_BOXES) or logits[row] < least:
            break
        smaller = np.minimum(area(boxes[row]), area(boxes[chosen]))
        if (intersections(boxes[[row]], boxes[chosen]) < SAME_THING * smaller).all():
            chosen.append(row)
    return Located(boxes[chosen].tolist(), _probability(logits[chosen[0]]))


def _priorities(boxes: np.ndarray, logits: np.ndarray) -> np.ndarray:
    return logits + SIZE_WEIGHT * np.log(area(boxes) + 1e-4)


def _probability(logit: float) -> float:
    return float(np.exp(-np.logaddexp(0, -logit)))


class QueryEncoder:
    """A function from texts to their queries. A text beyond the model's 16 tokens is cut."""

    def __init__(self, settings: FeatureSettings, device: torch.device) -> None:
        from transformers import AutoTokenizer

        source = settings.weights_or_default
        whole = load_owl(source)
        model = getattr(whole, whole.config.model_type)
        self.text_model = model.text_model.to(device)
        self.projection = model.text_projection.to(device)
        self.device = device
        self.dtype = network_dtype(device, settings.precision)
        self.most_tokens = whole.config.text_config.max_position_embeddings
        with hub.loading("ground.weights", source):
            folder = hub.tokenizer_folder(source)
            self.tokenizer = hub.from_folder(AutoTokenizer, folder, split_special_tokens=True)

    @torch.inference_mode()
    def __call__(self, texts: Iterable[str]) -> dict[str, np.ndarray]:
        queries: dict[str, np.ndarray] = {}
        ordered = sorted(set(texts), key=lambda text: (len(text), text))  # so that little is padded
        for batch in (ordered[start : start + BATCH] for start in range(0, len(ordered), BATCH)):
            inputs = self.tokenizer(
                batch, padding=True, truncation=True, max_length=self.most_tokens, return_tensors="pt"
            ).to(self.device)
            with computing_in(self.device, self.dtype):
                embedded = self.projection(self.text_model(**inputs).pooler_output)
            unit = functional.pad(functional.normalize(embedded.float(), dim=1), (0, 1), value=1)
            queries |= dict(zip(batch, unit.cpu().numpy(), strict=True))
        return queries


class NamedRegion(NamedTuple):
    """What was found for a name: its boxes in pixels, which are none if it is unsure, and the best score."""

    text: str
    boxes: list[Box]
    score: float


def labelled_regions(found: Regions, names: ClassNames, rows: Iterable[int]) -> list[NamedRegion]:
    """Those rows of a detector's regions, each under its label."""
    labels, scores = region_labels(found, names), found.objects.scores
    return [NamedRegion(labels[row], [tuple(found.boxes[row].tolist())], float(scores[row])) for row in rows]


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
    """Finds things in new photos by name, and names for boxes. A model is loaded when first needed."""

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
    def namer(self) -> BoxNamer:
        return BoxNamer(self.settings, self.device)

    @cached_property
    def _everyday_queries(self) -> np.ndarray:
        queries = self._encoder(f"a {noun}" for noun in EVERYDAY)
        return np.array([queries[f"a {noun}"] for noun in EVERYDAY])

    @cached_property
    def _encoder(self) -> QueryEncoder:
        return QueryEncoder(self.settings.detector, pick_device(self.device))


def distinct_rows(boxes: np.ndarray, scores: np.ndarray) -> list[int]:
    """The rows of the boxes that show different things, the surest first."""
    return nms(torch.tensor(boxes).float(), torch.tensor(scores).float(), SAME_OBJECT).tolist()
