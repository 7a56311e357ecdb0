"""Answering the requests for captions and regions. One thread does it all, so nothing here needs a lock."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from cachetools import LRUCache

from capsteer.annotate.grounding.locate import RegionFinder, not_found
from capsteer.annotate.signals.controls import Controls
from capsteer.common.boxes import write_entity
from capsteer.common.errors import RequestError, UserError, suggest
from capsteer.extract.opened import OpenedPhoto
from capsteer.pipeline.job import JobOptions
from capsteer.pipeline.recipes.loader import as_override
from capsteer.pipeline.runs.jobs import folder_of_model, model_feature_settings
from capsteer.pipeline.runs.listing import list_runs
from capsteer.pipeline.stages.models import STAGES_WITH_MODELS
from capsteer.pipeline.web.photo_library import PhotoLibrary
from capsteer.pipeline.web.schemas import (
    CaptionAnswer,
    CaptionBody,
    FoundRegion,
    Note,
    PhotoBody,
    Piece,
    RegionsAnswer,
    RegionsBody,
    VariationsAnswer,
    VariationsBody,
)
from capsteer.train.folders import STARTER, STARTERS, model_folder
from capsteer.train.inference.captioner import PhotoCaptioner
from capsteer.train.inference.request import CaptionRequest, Miss, NamedBoxes, PhotoCaption
from capsteer.train.model_config import ModelConfig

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


@dataclass(frozen=True)
class ModelDescription:
    """A model, and the controls that it has."""

    id: str
    label: str
    signals: dict[str, list[str]] = field(default_factory=dict)  # the levels of each
    max_words: int = 0
    # Why a control is missing, by "length", "tense" and "regions".
    lacks: dict[str, str] = field(default_factory=dict)
    terms: str = ""  # the data that it was trained on, if it is a published model or comes from one
    takes_words: bool = False  # whether it is trained to use given words and the names of regions
    problem: str = ""  # why it cannot be used at all


@dataclass(frozen=True)
class OfferedModel:
    """A model's folder, with any changes to its detector's settings."""

    label: str
    folder: Path
    argument: str  # for --model
    overrides: tuple[str, ...] = ()


class Models:
    """The models on offer: those of --model, the starter, and the work folder's, to which more may come."""

    def __init__(self, options: JobOptions, named: Sequence[str]) -> None:
        self._work = options.work_folder
        overrides = tuple(each for each in options.overrides if each.strip().startswith("features."))
        self._offered: dict[str, OfferedModel] = {}
        for name in named:
            folder = folder_of_model(options, name)
            ModelConfig.load(folder)  # which refuses a folder that holds no model
            is_starter = name in STARTERS
            self._offered[name] = OfferedModel(
                name, folder, name if is_starter else str(folder), () if is_starter else overrides
            )
        self._offered.setdefault(STARTER, OfferedModel(STARTER, model_folder(STARTER), STARTER))
        self._fixed = dict(self._offered)

    def __getitem__(self, model_id: str) -> OfferedModel:
        """The model of that id, or the first one for an empty id."""
        if model_id and model_id not in self._offered:
            self._look_again()
        if offered := self._offered.get(model_id or next(iter(self._offered))):
            return offered
        raise UserError(f"There is no model '{model_id[:80]}'. {suggest(model_id, self._offered)}")

    def described(self) -> list[ModelDescription]:
        """All models as they are now."""
        self._look_again()
        return [_describe(*each) for each in self._offered.items()]

    def _look_again(self) -> None:
        offered = dict(self._fixed)
        folders = {each.folder for each in offered.values()}
        for origin, runs in (list_runs(self._work) if self._work.is_dir() else {}).items():
            for run in reversed(runs):
                if run.stage in STAGES_WITH_MODELS and not run.state and run.folder not in folders:
                    model_id = run.name or f"{run.stage}/{run.folder.name}"
                    details = [Path(origin.recipe).name, *(f"{k}={v}" for k, v in run.settings.items())]
                    label = f"{run.name or run.stage} ({', '.join(filter(None, details)) or model_id})"
                    offered.setdefault(model_id, OfferedModel(label, run.folder, str(run.folder)))
        self._offered = offered


def _describe(model_id: str, offered: OfferedModel) -> ModelDescription:
    try:
        config = ModelConfig.load(offered.folder)
        levels = Controls.from_settings(config.annotate, config.model.controls).level_names
    except UserError as error:
        return ModelDescription(model_id, offered.label, problem=str(error))
    lacks = {
        name: f"This model was not trained on {name}." for name in ("length", "tense") if name not in levels
    }
    if not config.model.takes_regions:
        lacks["regions"] = "This model was not trained to point. The starter and pointer models take regions."
    return ModelDescription(
        model_id,
        offered.label,
        levels,
        config.model.max_words,
        lacks,
        config.trained_on,
        config.model.reads_keywords,
    )


class Steering:
    """The loaded models and the opened photos, of which the most recently used are kept."""

    def __init__(self, options: JobOptions, models: Models, photos: PhotoLibrary) -> None:
        self._options = options
        self._models = models
        self._photos = photos
        self._finder = RegionFinder(options.settings().ground, options.device)
        self._check = options.settings().check
        self._captioners: LRUCache[OfferedModel, PhotoCaptioner] = LRUCache(KEPT_MODELS)
        self._opened: LRUCache[str, OpenedPhoto] = LRUCache(KEPT_PHOTOS)

    def caption(self, body: CaptionBody) -> CaptionAnswer:
        """One caption."""
        photo, captioner, request = self._open(body.photo), self._captioner(body.model), body.request()
        try:
            return self._answer(body, captioner.attempt(photo, request))
        except RequestError as error:
            return CaptionAnswer(notes=[_note(error)], command=self._command(body, request))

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
        if photo_id not in self._opened:
            photo = self._photos[photo_id]
            self._opened[photo_id] = OpenedPhoto(photo.source, photo.name)
        return self._opened[photo_id]

    def _captioner(self, model_id: str) -> PhotoCaptioner:
        model = self._models[model_id]
        if model not in self._captioners:
            self._captioners[model] = PhotoCaptioner(
                model.folder,
                self._options.device,
                model_feature_settings(model.folder, model.overrides),
                finder=self._finder,
                check=self._check,
            )
        return self._captioners[model]

    def _answer(self, body: PhotoBody, result: PhotoCaption) -> CaptionAnswer:
        return CaptionAnswer(
            caption=result.caption,
            pieces=pieces_of(result),
            asked=result.asked,
            produced=result.produced,
            unseen=result.unseen,
            match=result.match,
            doubtful=result.doubtful,
            notes=list(map(_note, result.misses)),
            command=self._command(body, result.request),
        )

    def _command(self, body: PhotoBody, request: CaptionRequest) -> str:
        """The shell command that asks the same of that photo and model."""
        model = self._models[body.model]
        parts = ["capsteer", "caption", self._photos[body.photo].argument, "--model", model.argument]
        if request.words is not None:
            words = request.words
            parts += ["--words", str(words) if isinstance(words, int) else f"{words[0]}-{words[1]}"]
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


def pieces_of(result: PhotoCaption) -> list[Piece]:
    """The caption, cut where its chunks end. A chunk has its letters, but not its case or punctuation."""
    letters = [place for place, character in enumerate(result.caption) if character.isalnum()]
    pieces, start, counted = [], 0, 0
    for chunk in result.chunks:
        if chunk.boxes:
            counted = min(len(letters), counted + sum(map(str.isalnum, chunk.text)))
            end = letters[counted - 1] + 1 if counted else 0
            pieces.append(Piece(text=result.caption[start:end], boxes=chunk.boxes, name=chunk.name))
            start = end
    return [*pieces, Piece(text=result.caption[start:])]


def _note(cause: RequestError | Miss) -> Note:
    return Note(about=cause.about, problem=cause.problem, remedy=cause.remedy)
