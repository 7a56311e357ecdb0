"""The stage graph: what each stage reads, and the plain function that does its work.

Those functions are imported when a stage runs, so that a cached run never loads PyTorch.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import get_args

from capsteer.annotate.annotations import ANNOTATIONS, FREQUENCIES, SCHEME, VOCABULARY, annotate_corpus
from capsteer.annotate.corpus import CAPTIONS, IMAGES, build_corpus, find_sources, locate_photos
from capsteer.annotate.settings import AnnotateSettings
from capsteer.annotate.tagging import TAGS, tag_corpus
from capsteer.common.errors import UserError
from capsteer.common.files import value_digest
from capsteer.common.settings import Outcome
from capsteer.evaluate.protocols import PREDICTIONS, REQUEST, evaluate_predictions
from capsteer.extract.settings import EXTRACTOR, EXTRACTOR_VERSION, identity
from capsteer.pipeline.digests import Digests
from capsteer.pipeline.recipe import Recipe
from capsteer.pipeline.runner import Build, Folders, Stage
from capsteer.train.settings import MODEL_CARD, WEIGHTS, ModelStage

MODEL_STAGES: tuple[str, ...] = get_args(ModelStage)
PER_MODEL_STAGES = ("predict", "evaluate")
FEATURE_CACHE = "feature-cache"


def per_model(stage: str, model: str) -> str:
    return f"{stage} {model}"


@dataclass(frozen=True)
class Job:
    """A recipe, and where to carry it out."""

    recipe: Recipe
    data: Path | None
    work: Path
    device: str = "auto"

    def __post_init__(self) -> None:
        if self.recipe.scenes and self.data:
            raise UserError(
                f"This recipe generates its own data, and would ignore {self.data}. Name the recipe for that "
                "folder too, such as --recipe custom (RECIPE=custom with make)."
            )
        if not self.recipe.scenes and not self.data:
            raise UserError("This recipe needs a data folder. Give it with --data DIR (DATA=DIR with make).")
        if self.work.exists() and not self.work.is_dir():
            raise UserError(f"The work folder {self.work} is a file. Choose another with --work DIR.")

    @cached_property
    def digests(self) -> Digests:
        return Digests(self.work / "digests.json")

    def data_folder(self, inputs: Folders) -> Path:
        return self.data or inputs["scenes"]

    def stages(self) -> dict[str, Stage]:
        """The graph, by label."""
        shared = [_scenes(self)] if self.recipe.scenes else []
        shared += [make(self) for make in (_corpus, _tag, _annotate, _features, _train_xe, _train_sat)]
        graph = {stage.name: stage for stage in shared}
        for model in MODEL_STAGES:
            graph[per_model("predict", model)] = _predict(self, model)
            graph[per_model("evaluate", model)] = _evaluate(model)
        return graph


def _scenes(job: Job) -> Stage:
    settings = job.recipe.scenes
    assert settings

    def run(build: Build) -> Outcome:
        from capsteer.annotate.sample.corpus import write_sample

        return write_sample(settings, build.out)

    return Stage("scenes", 1, run, {"scenes": settings})


def _data_source(job: Job) -> dict[str, list[str]]:
    """Generated data is digested like anyone's, so the stages wait for it but key on none of its files."""
    return {"scenes": []} if job.recipe.scenes else {}


def _corpus(job: Job) -> Stage:
    settings = job.recipe.corpus

    def outside(inputs: Folders) -> dict[str, str]:
        sources = find_sources(settings, job.data_folder(inputs))
        lists = {f"{split} list": job.digests.of(path) for split, path in sources.lists.items()}
        return {"captions": value_digest([job.digests.of(path) for path in sources.captions]), **lists}

    return Stage(
        "corpus",
        1,
        lambda build: build_corpus(settings, job.data_folder(build.inputs), build.out),
        {"corpus": settings},
        unkeyed=("captions", "train_list", "val_list", "test_list", "photo_folders"),
        reads=_data_source(job),
        outside=outside,
        quick=True,
    )


def _tag(job: Job) -> Stage:
    tagger = job.recipe.annotate.tagger
    return Stage(
        "tag",
        1,
        lambda build: tag_corpus(tagger, build.inputs["corpus"], build.out),
        {"annotate": job.recipe.annotate},
        unkeyed=[name for name in AnnotateSettings.model_fields if name != "tagger"],
        reads={"corpus": [CAPTIONS]},
    )


def _annotate(job: Job) -> Stage:
    settings = job.recipe.annotate
    return Stage(
        "annotate",
        1,
        lambda build: annotate_corpus(settings, build.inputs["corpus"], build.inputs["tag"], build.out),
        {"annotate": settings},
        reads={"corpus": [IMAGES], "tag": [TAGS]},
    )


def _features(job: Job) -> Stage:
    settings = job.recipe.features

    def find_photos(inputs: Folders) -> tuple[dict[str, Path], dict[str, str]]:
        photos = dict(
            sorted(locate_photos(job.recipe.corpus, job.data_folder(inputs), inputs["corpus"]).items())
        )
        return photos, job.digests.of_photos(photos)

    def outside(inputs: Folders) -> dict[str, str]:
        photos, digests = find_photos(inputs)
        weights = {
            name: value for name, value in identity(settings, job.digests.of).items() if name in sources
        }
        return {"photos": value_digest([len(photos), digests]), "weights": value_digest(weights)}

    def run(build: Build) -> Outcome:
        from capsteer.extract.features import extract_features

        photos, digests = find_photos(build.inputs)
        cache = job.work / FEATURE_CACHE
        return extract_features(
            settings, photos, cache, build.out, digests=digests, device=job.device, force=build.forced
        )

    sources = ("weights", "backbone")
    reads = {**_data_source(job), "corpus": []}
    return Stage("features", EXTRACTOR_VERSION, run, {"features": settings}, sources, reads, outside)


def _train_xe(job: Job) -> Stage:
    model, settings = job.recipe.model, job.recipe.train_xe

    def run(build: Build) -> Outcome:
        from capsteer.train.stages import train_cross_entropy

        annotations, features = build.inputs["annotate"], build.inputs["features"]
        return train_cross_entropy(model, settings, annotations, features, build.out, job.device)

    reads = {"annotate": [ANNOTATIONS, VOCABULARY, SCHEME], "features": [EXTRACTOR]}
    return Stage("train-xe", 1, run, {"model": model, "train-xe": settings}, reads=reads, resumes=True)


def _train_sat(job: Job) -> Stage:
    settings = job.recipe.train_sat

    def run(build: Build) -> Outcome:
        from capsteer.train.stages import train_self_annotated

        start, annotations, features = (build.inputs[name] for name in ("train-xe", "annotate", "features"))
        return train_self_annotated(settings, start, annotations, features, build.out, job.device)

    reads = {
        "annotate": [ANNOTATIONS, FREQUENCIES],
        "features": [EXTRACTOR],
        "train-xe": [WEIGHTS, MODEL_CARD],
    }
    return Stage("train-sat", 1, run, {"train-sat": settings}, reads=reads, resumes=True)


def _predict(job: Job, model: str) -> Stage:
    settings = job.recipe.predict

    def run(build: Build) -> Outcome:
        from capsteer.train.predict import predict_split

        trained, annotations, features = (build.inputs[name] for name in (model, "annotate", "features"))
        return predict_split(settings, trained, annotations, features, build.out, job.device)

    reads = {"annotate": [ANNOTATIONS], "features": [EXTRACTOR], model: [WEIGHTS, MODEL_CARD]}
    return Stage("predict", 1, run, {"predict": settings}, unkeyed=["model"], reads=reads)


def _evaluate(model: str) -> Stage:
    predict = per_model("predict", model)
    return Stage(
        "evaluate",
        1,
        lambda build: evaluate_predictions(build.inputs[predict], build.inputs["corpus"], build.out),
        reads={"corpus": [CAPTIONS], predict: [PREDICTIONS, REQUEST]},
    )
