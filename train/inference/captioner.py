"""Captioning new photos, from a model folder alone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from capsteer.annotate.grounding.locate import NamedRegion, RegionFinder
from capsteer.annotate.grounding.settings import CheckSettings, GroundSettings
from capsteer.common.console import announce
from capsteer.common.devices import batch_size, pick_device
from capsteer.common.errors import RequestError, UserError
from capsteer.extract.embeddings import Embeddings
from capsteer.extract.opened import OpenedPhoto, check_photo, open_together
from capsteer.extract.regions import Detector
from capsteer.extract.settings import FeatureSettings
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.decode.search import captions_per_batch, style_wording
from capsteer.train.inference.photo_inputs import (
    boxes_on_photo,
    in_likeliest_order,
    model_inputs,
    most_confident_regions,
    with_boxes,
    with_names,
)
from capsteer.train.inference.phrasing import wording_of
from capsteer.train.inference.request import (
    CaptionRequest,
    Levels,
    NamedBoxes,
    PhotoCaption,
    PhotoFailure,
    Region,
    Words,
)
from capsteer.train.inference.resolve import ResolvedRequest, candidates_of
from capsteer.train.inference.writer import Inputs, Writer
from capsteer.train.model_config import ModelConfig

CPU_PHOTOS = 32  # in a batch, whose captions are saved together

AnyPhoto = Path | str | OpenedPhoto


class PhotoCaptioner:
    """A loaded model folder, which captions photos. `load_captioner` makes one.

    Args:
        model: The model's folder.
        device: Where it runs, such as "cpu" or "cuda".
        features: Other settings for its detector, for weights that have moved or features that were imported.
        ground: The settings by which regions are found by name, and boxes are named.
        finder: Takes the place of `ground`. Captioners that are given the same one share its detectors.
        check: The settings of the model that checks captions against their photos.
    """

    def __init__(
        self,
        model: Path,
        device: str = "auto",
        features: FeatureSettings | None = None,
        ground: GroundSettings | None = None,
        finder: RegionFinder | None = None,
        check: CheckSettings | None = None,
    ) -> None:
        announce("Loading the model")
        self.folder = model
        self.device = device
        chosen = pick_device(device)
        config = ModelConfig.load(model)
        config = config.with_features(features or config.features)
        self.checkpoint = Checkpoint.load(model, chosen, config)
        self.features = config.features
        self.finder = finder or RegionFinder(ground or GroundSettings(), device)
        self._check = (check or CheckSettings()).detector
        self._writer = Writer(self.checkpoint, self._check, device)

    @property
    def detector(self) -> Detector:
        """The detector, which is loaded when the first photo needs it."""
        return self.finder.detectors[self.features]

    def open(self, photo: AnyPhoto) -> OpenedPhoto:
        """Open a photo, so that it is encoded only once. Every method takes the result in place of a path.

        Args:
            photo: The path of an image file.

        Example:
            >>> photo = captioner.open("photo.jpg")
            >>> short, long = captioner.caption(photo, words=6), captioner.caption(photo, words=15)
        """
        if isinstance(photo, OpenedPhoto):
            return photo
        check_photo(Path(photo))
        return OpenedPhoto(Path(photo))

    def detect(self, photo: AnyPhoto) -> list[NamedRegion]:
        """Find distinct regions to choose from, the surest first. Each has a `text`, `boxes` and a `score`.

        Args:
            photo: A path, or an opened photo.

        Example:
            >>> surest = captioner.detect("photo.jpg")[0]
            >>> captioner.caption("photo.jpg", regions=[surest.boxes]).caption
        """
        return self.finder.detect(self.open(photo), self.features)

    def caption(
        self,
        photo: AnyPhoto,
        levels: Levels | None = None,
        regions: Sequence[Region] = (),
        beam: int = 2,
        strict: bool = True,
        *,
        words: Words = None,
        max_chars: int | None = None,
        no_repeats: bool | None = None,
        any_order: bool = False,
        include: Sequence[str] = (),
        avoid: Sequence[str] = (),
        prefix: str = "",
        call: Mapping[str, str] | None = None,
        candidates: int | None = None,
    ) -> PhotoCaption:
        """Caption one photo.

        Args:
            photo: A path, or an opened photo.
            levels: The level of each signal, such as {"length": 10, "tense": "ing"}.
            regions: What to describe, in order. Each is a list of (x1, y1, x2, y2) boxes in pixels, a pair
                of such a list and its name, or a name to find, such as "the dog". Without any, the paper's
                pointer model takes the detector's surest boxes.
            beam: The width of the search.
            strict: Whether a missed level or word is an error. If not, the result says what it has `missed`.
            words: A number of words, or a pair of the fewest and the most.
            max_chars: The most characters.
            no_repeats: Whether the same three words may not come twice, nor fewer twice in a row. By default
                that holds for a pretrained captioner, and where a size is given.
            any_order: Whether the regions are a set, to be described in their likeliest order.
            include: Words or phrases that the caption must have, in any case and number.
            avoid: Those that it must not have.
            prefix: The text with which it begins.
            call: Names by their nouns, such as {"dog": "Rex"}, for those that the photo shows.
            candidates: Of so many captions that meet the request, the truest is given, with its `match` and
                `doubtful` phrases. 0 does without the checker. By default it is 8 for a model that takes
                words, as the starter does, and else 0.

        Raises:
            UserError: If the photo cannot be read, or the request cannot be met.

        Example:
            >>> result = captioner.caption("photo.jpg", {"tense": "ing"}, words=(8, 12))
            >>> print(result.caption, result.met)
        """
        request = CaptionRequest(levels or {}, regions, beam, strict, words, max_chars, no_repeats, any_order)
        request = replace(
            request, include=include, avoid=avoid, prefix=prefix, call=call or {}, candidates=candidates
        )
        return _checked(self.attempt(photo, request))

    def caption_many(
        self,
        photos: Sequence[AnyPhoto],
        levels: Levels | None = None,
        regions: Sequence[Region] = (),
        beam: int = 2,
        strict: bool = True,
        *,
        words: Words = None,
        max_chars: int | None = None,
        no_repeats: bool | None = None,
        any_order: bool = False,
        include: Sequence[str] = (),
        avoid: Sequence[str] = (),
        prefix: str = "",
        call: Mapping[str, str] | None = None,
        candidates: int | None = None,
    ) -> Iterator[PhotoCaption | PhotoFailure]:
        """Caption photos in batches. Each gives a result in turn, or its `image` and a `reason` if it fails.

        Args:
            photos: Paths, or opened photos.
            levels, regions, beam, strict, words, max_chars, no_repeats, any_order: As for `caption`.
            include, avoid, prefix, call, candidates: Likewise.

        Example:
            >>> for result in captioner.caption_many(["a.jpg", "b.jpg"], max_chars=80):
            ...     print(result.image, getattr(result, "reason", None) or result.caption)
        """
        request = CaptionRequest(levels or {}, regions, beam, strict, words, max_chars, no_repeats, any_order)
        request = replace(
            request, include=include, avoid=avoid, prefix=prefix, call=call or {}, candidates=candidates
        )
        return self.caption_all(photos, request)

    def variations(
        self,
        photo: AnyPhoto,
        levels: Iterable[Levels],
        beam: int = 2,
        strict: bool = True,
        regions: Sequence[Region] = (),
    ) -> list[PhotoCaption]:
        """Caption one photo at several levels. It is encoded once, and all are searched together.

        Args:
            photo: A path, or an opened photo.
            levels: The levels of each caption.
            beam, strict, regions: As for `caption`.

        Example:
            >>> running, runs = captioner.variations("photo.jpg", [{"tense": "ing"}, {"tense": "verb"}])
        """
        request = CaptionRequest(regions=regions, beam=beam, strict=strict)
        return list(map(_checked, self.attempt_variations(photo, levels, request)))

    def caption_all(
        self, photos: Sequence[AnyPhoto], request: CaptionRequest | Sequence[CaptionRequest]
    ) -> Iterator[PhotoCaption | PhotoFailure]:
        """Do what `caption_many` does, for a request object.

        Args:
            photos: Paths, or opened photos.
            request: What is asked of all captions, or a request for each photo.

        Example:
            >>> results = list(captioner.caption_all(["a.jpg", "b.jpg"], CaptionRequest(words=8)))
        """
        for result, photo in zip(self._attempt_all(photos, request), photos, strict=True):
            outcome = (result.error or result) if isinstance(result, PhotoCaption) else result
            yield PhotoFailure(_name(photo), str(outcome)) if isinstance(outcome, UserError) else outcome

    def attempt(self, photo: AnyPhoto, request: CaptionRequest) -> PhotoCaption:
        """Give the closest caption that the search finds. A missed level is no error, even if it is strict.

        Args:
            photo: A path, or an opened photo.
            request: What is asked of the caption.

        Example:
            >>> result = captioner.attempt("photo.jpg", CaptionRequest({"tense": "ed"}))
            >>> print(result.caption, [miss.problem for miss in result.misses])
        """
        [result] = self._attempt_all([self.open(photo)], request)
        return _raised(result)

    def attempt_variations(
        self, photo: AnyPhoto, levels: Iterable[Levels], request: CaptionRequest
    ) -> list[PhotoCaption]:
        """Give the closest caption at each of the levels, as `attempt` would.

        Args:
            photo: A path, or an opened photo.
            levels: The levels of each caption. They replace the request's own.
            request: All else that is asked.

        Example:
            >>> tenses = [{"tense": "ing"}, {"tense": "ed"}]
            >>> results = captioner.attempt_variations("photo.jpg", tenses, CaptionRequest(beam=3))
        """
        shared = self._resolve(replace(request, levels={}))
        varied = [self._resolve(replace(request, levels=each)) for each in levels]
        opened = self.open(photo)
        inputs = self._inputs(opened, with_boxes(opened, request, self.finder, self.checkpoint), shared)
        return list(
            map(_raised, self._writer.write([inputs._replace(resolved=resolved) for resolved in varied]))
        )

    def batch_photos(self, request: CaptionRequest | Sequence[CaptionRequest]) -> int:
        """How many photos `caption_all` takes at a time, which follows from the device and the beams.

        Args:
            request: As for `caption_all`.

        Example:
            >>> captioner.batch_photos(CaptionRequest(beam=2, candidates=0))
        """
        requests = [request] if isinstance(request, CaptionRequest) else request
        beams = (max(each.beam, candidates_of(each, self.checkpoint)) for each in requests)
        most = batch_size(self.checkpoint.device, CPU_PHOTOS, megabytes=10, most=256)
        return min(most, captions_per_batch(self.checkpoint, max(1, max(beams, default=1))))

    def _resolve(self, request: CaptionRequest) -> ResolvedRequest:
        return ResolvedRequest(request, self.checkpoint, self.folder)

    def _attempt_all(
        self, photos: Sequence[AnyPhoto], request: CaptionRequest | Sequence[CaptionRequest]
    ) -> Iterator[PhotoCaption | UserError]:
        """Each photo's closest caption, or its own fault. A fault that concerns all photos is raised."""
        requests: Sequence[CaptionRequest | ResolvedRequest] = (
            [self._resolve(request)] * len(photos) if isinstance(request, CaptionRequest) else request
        )
        pairs, size = zip(photos, requests, strict=True), self.batch_photos(request)
        while batch := list(islice(pairs, size)):
            read = self._read(batch)
            results = iter(self._writer.write([photo for photo in read if isinstance(photo, Inputs)]))
            yield from (next(results) if isinstance(photo, Inputs) else photo for photo in read)

    def _read(
        self, batch: Sequence[tuple[AnyPhoto, CaptionRequest | ResolvedRequest]]
    ) -> list[Inputs | UserError]:
        """Each photo's inputs, or its own fault. A detector's concerns all photos, and is raised."""
        asked = [(photo, self._try_to_resolve(request, photo)) for photo, request in batch]
        wanted = [
            (Path(photo), self._extractors(resolved))
            for photo, resolved in asked
            if not isinstance(photo, OpenedPhoto) and not isinstance(resolved, UserError)
        ]
        opened = open_together(wanted, self.finder.detectors)
        return [
            resolved
            if isinstance(resolved, UserError)
            else self._try_to_read(photo if isinstance(photo, OpenedPhoto) else next(opened), resolved)
            for photo, resolved in asked
        ]

    def _try_to_resolve(
        self, request: CaptionRequest | ResolvedRequest, photo: AnyPhoto
    ) -> ResolvedRequest | UserError:
        try:
            return self._resolve(request) if isinstance(request, CaptionRequest) else request
        except UserError as error:
            return UserError(f"{_name(photo)}: {error}")

    def _extractors(self, resolved: ResolvedRequest) -> list[FeatureSettings]:
        """The extractors whose own regions of a photo the request needs. A pointer's are pooled later."""
        request, needed = resolved.request, []
        if resolved.candidates:
            _ = self._writer.checker  # loaded before its extractor, so that a failure has its own message
            needed.append(self._check)
        if request.region_names:
            needed.append(self.finder.settings.detector)
        if self.checkpoint.config.model.entry.reads_grid or not self.checkpoint.config.model.points:
            needed.append(self.features)
        return needed

    def _try_to_read(self, photo: OpenedPhoto | UserError, resolved: ResolvedRequest) -> Inputs | UserError:
        if isinstance(photo, UserError):
            return photo
        try:
            regions = with_boxes(photo, resolved.request, self.finder, self.checkpoint)
        except RequestError as error:
            return error
        try:
            boxes_on_photo([region.boxes for region in regions], photo)
        except UserError as error:
            return error
        return self._inputs(photo, regions, resolved)

    def _inputs(self, photo: OpenedPhoto, regions: Sequence[NamedBoxes], resolved: ResolvedRequest) -> Inputs:
        config, request, detectors = self.checkpoint.config, resolved.request, self.finder.detectors
        if request.any_order:
            regions = in_likeliest_order(regions, photo)
        if config.model.points and not (regions or config.model.entry.reads_grid):
            found = photo.regions(detectors, self.features)
            regions = most_confident_regions(found, photo.name, resolved.most_words)
        features = model_inputs(config, detectors, photo, [region.boxes for region in regions])
        if config.model.reads_keywords and not all(region.name for region in regions):
            regions = with_names(regions, photo, request, self.finder.namer, config)
        sees = partial(self.checkpoint.model.sees, features)
        styled = style_wording(self.checkpoint, features)
        wording = wording_of(
            request, [region.name for region in regions], self.checkpoint.codec, sees, styled
        )
        embedding = self._embedding(photo) if resolved.candidates else None
        return Inputs(photo.name, features, regions, wording, resolved, embedding)

    def _embedding(self, photo: OpenedPhoto) -> np.ndarray:
        """The checker's embedding of the photo."""
        _ = self._writer.checker  # loaded first, so that a failure has its own message
        return Embeddings.of([photo.regions(self.finder.detectors, self._check).features]).vectors[0]


def _name(photo: AnyPhoto) -> str:
    return photo.name if isinstance(photo, OpenedPhoto) else str(Path(photo))


def _raised(result: PhotoCaption | UserError) -> PhotoCaption:
    if isinstance(result, UserError):
        raise result
    return result


def _checked(result: PhotoCaption) -> PhotoCaption:
    if error := result.error:
        raise error
    return result
