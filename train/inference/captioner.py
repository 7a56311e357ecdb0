"""Captioning new photos, from a model folder alone."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL.Image import Image

from capsteer.annotate.signals.length import Length
from capsteer.annotate.text.tokenizers import join_words
from capsteer.annotate.text.vocabulary import Chunked
from capsteer.common.devices import pick_device
from capsteer.common.errors import UserError
from capsteer.common.io.files import real_path
from capsteer.extract.boxes import Box
from capsteer.extract.detectors import registry
from capsteer.extract.grounding.settings import GroundSettings
from capsteer.extract.photos import open_photo
from capsteer.extract.regions import Detector
from capsteer.extract.settings import FeatureSettings
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import Request
from capsteer.train.decode.strict import Limits
from capsteer.train.inference.generate import Search, generate
from capsteer.train.inference.photo_inputs import (
    Entity,
    in_likeliest_order,
    model_inputs,
    most_confident_regions,
)
from capsteer.train.inference.questions import RegionFinder, check_names, not_found
from capsteer.train.inference.sizes import Words, fit_characters, parse_limits
from capsteer.train.model_card import ModelCard
from capsteer.train.models.context import OPEN
from capsteer.train.settings import STARTER, STARTER_POINTER, model_folder

MOST_REGIONS = 20
WORDS_A_REGION = 4  # about the mean of Flickr30k Entities
PHOTOS_PER_BATCH = 8

Levels = Mapping[str, str | int]
Region = Entity | str  # its boxes, or a name to find it by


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


class Failure(NamedTuple):
    """A photo that got no caption, and a message that says why."""

    image: str
    reason: str


class OpenedPhoto(NamedTuple):
    """A photo as the model reads it."""

    path: Path
    features: np.ndarray
    regions: Sequence[Entity]


class PhotoCaptioner:
    """A loaded model folder, which captions photos.

    `features` replaces the settings of its detector, for weights that have moved or features that were
    imported. `ground` has the settings by which regions are found by name.
    """

    def __init__(
        self,
        model: Path,
        device: str = "auto",
        features: FeatureSettings | None = None,
        ground: GroundSettings | None = None,
    ) -> None:
        self.folder = model
        self.device = device
        chosen = pick_device(device)
        card = ModelCard.load(model)
        card = card.with_features(features or card.features)
        self.checkpoint = Checkpoint.load(model, chosen, card)
        self.features = card.features
        self.finder = RegionFinder(ground or GroundSettings(), device)

    @cached_property
    def detector(self) -> Detector:
        """The detector, which is loaded when the first photo needs it."""
        return registry.load_detector(self.features, self.device)

    @cached_property
    def _pointing(self) -> "PhotoCaptioner":
        """The captioner that takes this one's requests for regions."""
        folder = pointing_folder(self.folder)
        if folder == self.folder:
            return self
        return PhotoCaptioner(folder, self.device, self.features, self.finder.settings)

    def caption(
        self,
        photo: Path | str,
        levels: Levels | None = None,
        regions: Sequence[Region] = (),
        beam: int = 2,
        strict: bool = False,
        *,
        words: Words = None,
        max_chars: int | None = None,
        no_repeats: bool | None = None,
        any_order: bool = False,
    ) -> PhotoCaption:
        """Caption a photo. `levels` are by signal, such as {"length": 10, "tense": "ing"}.

        `regions` are what a pointer model describes, in order, each a list of boxes or a name such as
        "the dog". With `any_order` they are a set. Without them it takes the detector's most confident ones.
        `words` is a number, or the fewest and the most. `no_repeats` forbids a repeated trigram; it is on for
        a pretrained captioner, and where a size is given.
        """
        check_photos([Path(photo)])
        [result] = self.caption_many(
            [photo],
            levels,
            regions,
            beam,
            strict,
            words=words,
            max_chars=max_chars,
            no_repeats=no_repeats,
            any_order=any_order,
        )
        if isinstance(result, Failure):
            raise UserError(result.reason)
        return result

    def caption_many(
        self,
        photos: Sequence[Path | str],
        levels: Levels | None = None,
        regions: Sequence[Region] = (),
        beam: int = 2,
        strict: bool = False,
        *,
        words: Words = None,
        max_chars: int | None = None,
        no_repeats: bool | None = None,
        any_order: bool = False,
    ) -> Iterator[PhotoCaption | Failure]:
        """Caption photos in batches, as `caption` does. Each gives one result, in order."""
        if regions and self._pointing is not self:
            options: dict[str, Any] = {
                "words": words,
                "max_chars": max_chars,
                "no_repeats": no_repeats,
                "any_order": any_order,
            }
            yield from self._pointing.caption_many(photos, levels, regions, beam, strict, **options)
            return
        levels = levels or {}
        check_names([region for region in regions if isinstance(region, str)])
        if any_order and not regions:
            raise UserError("--any-order orders the regions that you give. Add --box or --region.")
        if words is not None and "length" in levels:
            raise UserError("Both a length level and a number of words are asked for. Give one of them.")
        limits = parse_limits(words, max_chars, self.checkpoint.card.model.max_words)
        request = dict(levels)
        if limits and words is not None:
            middle = (limits.fewest_words + limits.most_words) // 2
            request["length"] = max(middle, min(len(regions), limits.most_words))
        search = self._search(beam, strict, True if limits and no_repeats is None else no_repeats)
        self._request(request, regions, sized=words is not None)  # refuse before the detector is loaded

        for start in range(0, len(photos), PHOTOS_PER_BATCH):
            paths = map(Path, photos[start : start + PHOTOS_PER_BATCH])
            opened = [self._try_to_open(path, request, regions, any_order) for path in paths]
            good = [photo for photo in opened if isinstance(photo, OpenedPhoto)]
            asked = [self._request(request, photo.regions, sized=words is not None) for photo in good]
            results = self._write(good, asked, search, limits, sized=words is not None)
            yield from (next(results) if isinstance(photo, OpenedPhoto) else photo for photo in opened)

    def variations(
        self, photo: Path | str, levels: Iterable[Levels], beam: int = 2, strict: bool = False
    ) -> list[PhotoCaption]:
        """A photo's caption at each of the levels. It is encoded once, and all are searched together."""
        levels = list(levels)
        self._request({}, ())  # refuse before the detector is loaded
        opened = self._open(Path(photo), {}, ())
        asked = [self._request(each, opened.regions) for each in levels]
        written = generate(self.checkpoint, [opened.features], [asked], self._search(beam, strict, None))
        return [self._result(opened, *pair) for pair in zip(asked, written, strict=True)]

    def _search(self, beam: int, strict: bool, no_repeats: bool | None) -> Search:
        if no_repeats is None:
            no_repeats = self.checkpoint.card.model.pretrained
        # A model whose signals read no tags must caption where no tagger is installed.
        return Search(beam, "auto", strict, self.checkpoint.controls.reads_tags, no_repeats)

    def _request(self, levels: Levels, regions: Sequence[Region], sized: bool = False) -> Request:
        """The request for these levels and regions. With `sized`, the length comes from a number of words."""
        if regions and not self.checkpoint.model.points:
            raise UserError(
                f"{self.folder} is not steered by regions. Leave --box and --region out, or use --model "
                "train-pointer or --model starter."
            )
        if not regions and self.checkpoint.model.points and self.checkpoint.card.model.pretrained:
            raise UserError(f"{self.folder} describes the regions that you give. Add --box or --region.")
        return Request(
            _levels(self.checkpoint, levels, len(regions), sized), tuple(range(1, len(regions) + 1))
        )

    def _try_to_open(
        self, path: Path, levels: Levels, regions: Sequence[Region], any_order: bool
    ) -> OpenedPhoto | Failure:
        """The opened photo, or its own fault. A fault of the detector concerns all photos, and is raised."""
        try:
            check_photos([path])
            image = open_photo(path)
        except UserError as error:
            return Failure(str(path), str(error))
        names = [region for region in regions if isinstance(region, str)]
        found = self.finder.find(image, names) if names else []
        if reason := not_found(path, found, self.finder.settings):
            return Failure(str(path), reason)
        boxes = {each.text: each.boxes for each in found}
        entities = [boxes[region] if isinstance(region, str) else region for region in regions]
        return self._open(
            path, levels, in_likeliest_order(entities, image, path) if any_order else entities, image
        )

    def _open(
        self, path: Path, levels: Levels, regions: Sequence[Entity], image: Image | None = None
    ) -> OpenedPhoto:
        image = image or open_photo(path)
        if self.checkpoint.model.points and not regions:
            regions = most_confident_regions(self.detector, image, path, _most_words(self.checkpoint, levels))
        return OpenedPhoto(path, model_inputs(self.checkpoint, self.detector, image, path, regions), regions)

    def _write(
        self,
        photos: Sequence[OpenedPhoto],
        asked: Sequence[Request],
        search: Search,
        limits: Limits | None,
        sized: bool,
    ) -> Iterator[PhotoCaption | Failure]:
        """The photos' captions. Without `sized`, the limits are on characters alone."""
        if not photos:
            return
        first = replace(search, limits=limits and replace(limits, most_characters=math.inf))
        if limits and not sized and search.strict:
            first = search  # the length level holds for as long as the caption fits
        written = generate(self.checkpoint, [p.features for p in photos], [[each] for each in asked], first)
        for photo, request, caption in zip(photos, asked, written, strict=True):
            if limits:
                request, caption = fit_characters(
                    self.checkpoint, photo.features, request, caption, search, limits
                )
            if limits and not limits.met_by(caption):
                reason = (
                    f"{photo.path}: no caption of that size was found. Allow more characters or other words."
                )
                yield Failure(str(photo.path), reason)
            else:
                yield self._result(photo, request, caption)

    def _result(self, photo: OpenedPhoto, asked: Request, written: Chunked) -> PhotoCaption:
        controls = self.checkpoint.controls
        # A caption that ran out of steps may lack NEXTs.
        ends = [*written.chunk_ends, *[len(written.words)] * len(photo.regions)][: len(photo.regions)]
        described = Chunked(written.words, ends).chunks()
        chunks = zip(described, [*photo.regions, []], strict=True) if self.checkpoint.model.points else ()
        return PhotoCaption(
            str(photo.path),
            written.text,
            controls.describe(asked.levels),
            controls.describe(controls.label([written.words])[0].tolist()),
            [Chunk(join_words(words), list(boxes)) for words, boxes in chunks if words or boxes],
        )


def pointing_folder(model: Path) -> Path:
    """The folder of the model that answers when this one is asked for regions. The starter has a second."""
    return model_folder(STARTER_POINTER) if real_path(model) == real_path(model_folder(STARTER)) else model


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


def _levels(checkpoint: Checkpoint, request: Levels, regions: int, sized: bool) -> tuple[int, ...]:
    """The levels to write at: those asked for, and defaults for the rest. It refuses what cannot fit."""
    controls = checkpoint.controls
    card = checkpoint.card
    open_length = {"length": WORDS_A_REGION * regions} if regions and "length" in controls.names else {}
    # A number of words can be asked of a model that no length steers.
    steering = {k: v for k, v in request.items() if not (sized and k == "length" and k not in controls.names)}
    if checkpoint.model.takes_open_levels:
        levels = controls.parse(steering, [OPEN] * len(controls.signals))
    else:
        levels = controls.parse({**open_length, **steering}, card.commonest_levels)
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
