"""The recipe's corpus for the page: its photos, its review, and what the corrections will rerun."""

import shlex
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from capsteer.annotate.corpus.sources import find_sources
from capsteer.annotate.corrections.captions import DROPPED_FILE, read_edits
from capsteer.annotate.corrections.review import Review, ReviewedCaption
from capsteer.annotate.corrections.table import CaptionKey, Change, table_files
from capsteer.annotate.readers.registry import reader_for
from capsteer.common.console import announce
from capsteer.common.errors import UserError
from capsteer.common.files import file_state, real_path, value_digest
from capsteer.common.resources import collector_paused
from capsteer.pipeline import build
from capsteer.pipeline.cache.runner import folders_of
from capsteer.pipeline.cache.stage import Folders
from capsteer.pipeline.cache.store import origins_of
from capsteer.pipeline.job import DEFAULT_WORK, Job, JobOptions
from capsteer.pipeline.recipes.loader import as_override
from capsteer.pipeline.stages.checking import latest_audit
from capsteer.pipeline.stages.features import GROUND, corpus_has_boxes
from capsteer.pipeline.stages.models import MODEL_STAGES
from capsteer.pipeline.stages.photos import photo_paths
from capsteer.pipeline.stages.registry import stage_graph
from capsteer.pipeline.stages.text import UNCORRECTED
from capsteer.pipeline.web.photo_library import PhotoLibrary

MOST_STALE = 100  # that an overview lists


@dataclass(frozen=True)
class Overview:
    """What there is to review, and what it can be filtered by."""

    dataset: str
    captions: int
    table: str  # the path of the page's corrections
    signals: dict[str, list[str]]  # the levels of each
    warnings: dict[str, int]  # how many captions have each
    boxes: str  # "markup", "model-labelled" or nothing
    has_matches: bool  # whether an audit has scored any caption
    checked: int
    stale: list[ReviewedCaption]  # the first of the corrections that no longer apply
    stale_count: int
    version: str  # it changes with the caption files


@dataclass(frozen=True)
class Rerun:
    """A stage that would run, or that waits to see whether an earlier one gives a new result."""

    stage: str
    state: str
    reason: str


@dataclass(frozen=True)
class Plan:
    """What the corrections have left to do."""

    pending: int  # captions whose correction has changed since they were loaded
    stages: list[Rerun]
    command: str  # applies them


@dataclass(frozen=True)
class _Sources:
    """What a review was loaded from."""

    states: Mapping[Path, object]  # of the caption files and split lists, which are quick to look at again
    digest: str  # of their content
    audit: Path | None

    @classmethod
    def of(cls, job: Job) -> "_Sources":
        if not (job.data and reader_for(job.recipe.corpus.format).has_captions):
            return cls({}, "", latest_audit(job))
        found = find_sources(job.recipe.corpus, job.data)
        states = {
            path: file_state(path) for path in (*found.captions, *found.lists.values()) if path.is_file()
        }
        return cls(states, value_digest(found.digests(job.digests.of))[:16], latest_audit(job))


class CorpusReview:
    """The recipe's corpus, which is read when the page first asks for it, and again when it has changed."""

    def __init__(self, options: JobOptions, photos: PhotoLibrary) -> None:
        self._options = options
        self._photos = photos
        self._lock = threading.Lock()  # no correction is written while the stages read the table
        self.has_photos = False
        self._loaded: tuple[Review, _Sources] | None = None
        self._is_loading = False

    @property
    def version(self) -> str:
        """The digest of the caption files that are loaded."""
        return self._loaded[1].digest if self._loaded else ""

    def find_photos(self) -> None:
        """Make the corpus's photos known, without annotating anything."""
        if not self.has_photos:
            job = self._job()
            self._add_photos(job, folders_of(build.build(job, ["corpus"])))

    def current(self, thorough: bool) -> Review | None:
        """The review, unless it must be loaded or is being loaded.

        Only a `thorough` look finds new files, changed sidecars and a new audit.
        """
        if not self._loaded or self._is_loading:
            return None
        review, sources = self._loaded
        if any(file_state(path) != state for path, state in sources.states.items()):
            return None
        return None if thorough and _Sources.of(self._job()) != sources else review

    def load(self, again: bool = False) -> Review:
        """The review. Loading it builds what the annotations lack, and so applies the corrections."""
        if not again and (review := self.current(thorough=True)) is not None:
            return review
        with self._lock:
            self._is_loading = True
            try:
                sources = _Sources.of(job := self._job())
                self._loaded = self._load(job, sources.audit), sources
            finally:
                self._is_loading = False
            return self._loaded[0]

    def overview(self, review: Review) -> Overview:
        """What there is to review now."""
        boxes = "model-labelled" if review.phrases and review.phrases.is_model_labelled else "markup"
        stale = review.stale()
        return Overview(
            self._options.job.dataset,
            len(review),
            str(review.corrections.path),
            review.controls.level_names,
            {name: int(applies.sum()) for name, applies in review.warnings.items()},
            boxes if review.phrases else "",
            review.has_matches,
            review.checked_count(),
            stale[:MOST_STALE],
            len(stale),
            self.version,
        )

    def correct(self, review: Review, key: CaptionKey, before: Change, after: Change) -> None:
        """Write one caption's correction."""
        with self._lock:
            review.correct(key, before, after)

    @collector_paused()  # a collection would hold up a save
    def plan(self) -> Plan:
        """The stages that are out of date, among the annotations and the models that have been trained."""
        review = self.load()
        announce("Looking at what will rerun")
        job = self._job()
        graph = stage_graph(job)
        trained = [stage for stage in MODEL_STAGES if stage in graph and _has_result(job, stage)]
        last = _last_stage(job)
        steps = build.plan(job, [last, *trained], graph=graph).values()
        stages = [Rerun(step.label, step.state, step.reason) for step in steps if step.state != "cached"]
        return Plan(review.pending(), stages, shlex.join(["capsteer", last, *self._arguments(job)]))

    def _job(self) -> Job:
        """The job as it is now, with the page's own table as soon as that exists."""
        options = replace(self._options)  # a copy, because options keep the job that they first gave
        return options.job.with_own_corrections()

    def _arguments(self, job: Job) -> list[str]:
        """The options that give this job on the command line."""
        options = self._options
        arguments = ["--recipe", options.recipe] if options.names_recipe else []
        arguments += ["--data", str(options.data)] if options.data else []
        arguments += ["--work", str(options.work)] if options.work != DEFAULT_WORK else []
        overrides = list(options.overrides)
        stated = replace(options).job.recipe.corpus  # a run's recipe takes no table unasked
        overrides += [
            as_override(f"corpus.{n}", value) for n, value in job.recipe.corpus if getattr(stated, n) != value
        ]
        return [*arguments, *(part for each in overrides for part in ("--set", each))]

    def _load(self, job: Job, audit: Path | None) -> Review:
        folders = folders_of(build.build(job, [_last_stage(job)]))
        if read_edits(folders["corpus"])["dropped"] and not (folders["corpus"] / DROPPED_FILE).exists():
            build.build(job, ["corpus"], force=True)  # an earlier release wrote the same tables without it
        with suppress(UserError):  # captions can be reviewed without their photos
            self._add_photos(job, folders)
        recipe = job.recipe
        table = job.own_corrections
        tables = table_files(recipe.corpus, job.data_folder(folders))
        users = next((path for path in tables if real_path(path) != real_path(table)), None)
        max_words = recipe.tested_model.max_words
        annotations = folders.get(UNCORRECTED, folders["annotate"])
        ground = folders.get(GROUND)
        return Review(folders["corpus"], annotations, table, recipe.corpus, max_words, ground, users, audit)

    def _add_photos(self, job: Job, folders: Folders) -> None:
        announce("Finding the photos")
        self._photos.corpus = {**self._photos.corpus, **photo_paths(job, folders)}
        self.has_photos = True


def _last_stage(job: Job) -> str:
    """The stage whose result is reviewed. Grounding is slow, so it is only kept up, and never started."""
    return GROUND if not corpus_has_boxes(job) and _has_result(job, GROUND) else "annotate"


def _has_result(job: Job, stage: str) -> bool:
    """Whether the job's recipe has ever built or used a result of the stage, on this data."""
    return any(job.origin in origins_of(folder) for folder in Path(job.work, stage).glob("[!.]*"))
