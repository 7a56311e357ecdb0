"""Answering the requests for captions and regions. One thread does it all, so nothing here needs a lock."""

import gc
import shlex
from itertools import product
from pathlib import Path

from cachetools import LRUCache

from capsteer.annotate.grounding.locate import RegionFinder, not_found
from capsteer.common.boxes import write_entity
from capsteer.common.errors import RequestError
from capsteer.extract.opened import OpenedPhoto
from capsteer.pipeline.job import JobOptions
from capsteer.pipeline.recipes.loader import as_override
from capsteer.pipeline.runs.jobs import model_feature_settings
from capsteer.pipeline.web.models import Models, OfferedModel
from capsteer.pipeline.web.photo_library import PhotoLibrary
from capsteer.pipeline.web.pieces import pieces_of
from capsteer.pipeline.web.schemas import (
    CaptionAnswer,
    CaptionBody,
    FoundRegion,
    Note,
    PhotoBody,
    RegionsAnswer,
    RegionsBody,
    VariationsAnswer,
    VariationsBody,
)
from capsteer.train.inference.captioner import PhotoCaptioner
from capsteer.train.inference.request import (
    CaptionRequest,
    Miss,
    NamedBoxes,
    PhotoCaption,
    PhotoFailure,
    typed_words,
)

KEPT_MODELS = 2
KEPT_PHOTOS = 16  # with their encodings
MOST_DETECTED = 12
VARIED = ("length", "tense")
FINDING = {
    "weights",
    "precision",
    "name_threshold",
    "naming_weights",
}  # the settings of [ground] that a caption reads


class Steering:
    """The loaded models and the opened photos, of which the most recently used are kept."""

    def __init__(self, options: JobOptions, models: Models, photos: PhotoLibrary) -> None:
        self._options = options
        self._models = models
        self._photos = photos
        self._finder = RegionFinder(options.settings().ground, options.device)
        self._check = options.settings().check
        self._captioners: LRUCache[OfferedModel, PhotoCaptioner] = LRUCache(KEPT_MODELS)
        self._opened: LRUCache[object, OpenedPhoto] = LRUCache(KEPT_PHOTOS)

    def caption(self, body: CaptionBody) -> CaptionAnswer:
        """One caption."""
        photo, captioner, request = self._open(body.photo), self._captioner(body.model), body.request()
        try:
            return self._answer(body, captioner.attempt(photo, request))
        except RequestError as error:
            return CaptionAnswer(notes=[_note(error)], command=self._command(body, request))

    def caption_once(
        self, model_id: str, photo: Path, request: CaptionRequest
    ) -> PhotoCaption | PhotoFailure:
        """One caption as `capsteer caption` writes it, of a photo that is not kept."""
        return next(self._captioner(model_id).caption_all([photo], request))

    def variations(self, body: VariationsBody) -> VariationsAnswer:
        """A caption at every length and tense that the model has, with the request's other levels."""
        photo, captioner = self._open(body.photo), self._captioner(body.model)
        varied = {
            each.name: each.levels for each in captioner.checkpoint.controls.signals if each.name in VARIED
        }
        levels = [body.levels | dict(zip(varied, each, strict=True)) for each in product(*varied.values())]
        try:
            results = captioner.attempt_variations(photo, levels, body.request())
        except RequestError as error:
            return VariationsAnswer(notes=[_note(error)])
        return VariationsAnswer(captions=[self._answer(body, result) for result in results])

    def regions(self, body: RegionsBody) -> RegionsAnswer:
        """What a name finds, or else the regions that are detected."""
        photo = self._open(body.photo)
        try:
            if body.name is None:
                found = self._captioner(body.model).detect(photo)[:MOST_DETECTED]
            else:
                found = self._finder.find(photo, [body.name])
            if missing := not_found(photo.name, found, self._finder.settings):
                raise missing
            if not found:
                raise RequestError(
                    "regions", "The detector is sure of nothing.", "Type a name, or draw a box."
                )
        except RequestError as error:
            return RegionsAnswer(notes=[_note(error)])
        return RegionsAnswer(
            regions=[FoundRegion(name=text, boxes=boxes, score=score) for text, boxes, score in found]
        )

    def _open(self, photo_id: str) -> OpenedPhoto:
        photo = self._photos[photo_id]
        if (key := (photo_id, photo.version)) not in self._opened:
            self._opened[key] = OpenedPhoto(photo.source, photo.name)
        return self._opened[key]

    def _captioner(self, model_id: str) -> PhotoCaptioner:
        model = self._models[model_id]
        if model not in self._captioners:
            if len(self._captioners) == KEPT_MODELS:
                self._captioners.popitem()
                gc.collect()  # which the server otherwise puts off
            self._captioners[model] = PhotoCaptioner(
                model.folder,
                self._options.device,
                model_feature_settings(model.folder, model.overrides),
                finder=self._finder,
                check=self._check,
            )
        return self._captioners[model]

    def _answer(self, body: VariationsBody, result: PhotoCaption) -> CaptionAnswer:
        return CaptionAnswer(
            caption=result.caption,
            pieces=pieces_of(result, body.labels()),
            asked=result.asked,
            produced=result.produced,
            unseen=result.unseen,
            match=result.match,
            doubtful=result.doubtful,
            others=result.others,
            notes=list(map(_note, result.misses)),
            command=self._command(body, result.request),
        )

    def _command(self, body: PhotoBody, request: CaptionRequest) -> str:
        """The shell command that asks the same of that photo and model."""
        model = self._models[body.model]
        parts = ["capsteer", "caption", self._photos[body.photo].argument, "--model", model.argument]
        if words := typed_words(request.words):
            parts += ["--words", words]
        if request.max_chars is not None:
            parts += ["--max-chars", str(request.max_chars)]
        for name, level in request.levels.items():
            parts += ["--tense", str(level)] if name == "tense" else ["--level", f"{name}={level}"]
        for region in request.regions:
            if isinstance(region, str):
                parts += ["--region", region]
            else:
                boxes, name = region if isinstance(region, NamedBoxes) else (region, "")
                parts += ["--box", write_entity(boxes) + (name and f"={name}")]
        words_by_option = {
            "--include": request.include,
            "--avoid": request.avoid,
            "--prefix": filter(None, [request.prefix]),
            "--call": map("=".join, request.call.items()),
        }
        parts += [
            part for option, texts in words_by_option.items() for text in texts for part in (option, text)
        ]
        parts.append("--strict" if request.strict else "--no-strict")
        if request.candidates is not None:
            parts += ["--candidates", str(request.candidates)]
        checking = self._check.model_dump(exclude_defaults=True).items()
        overrides = [*model.overrides, *(as_override(f"check.{name}", value) for name, value in checking)]
        if request.regions:
            changed = self._finder.settings.model_dump(include=FINDING, exclude_defaults=True)
            overrides += [as_override(f"ground.{name}", value) for name, value in changed.items()]
        return shlex.join([*parts, *(part for each in overrides for part in ("--set", each))])


def _note(cause: RequestError | Miss) -> Note:
    return Note(about=cause.about, problem=cause.problem, remedy=cause.remedy)
