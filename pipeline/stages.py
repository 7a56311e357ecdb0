"""The stage graph: what each stage reads, and the plain function that does its work.

Those functions are imported when a stage runs, so that a cached run never loads PyTorch.
"""

from typing import get_args

from capsteer.annotate.annotations import ANNOTATIONS, FREQUENCIES, SCHEME, VOCABULARY
from capsteer.annotate.corpus import CAPTIONS, IMAGES, build_corpus
from capsteer.annotate.counting import count_corpus
from capsteer.annotate.labelling import annotate_corpus
from capsteer.annotate.notes import NOTES
from capsteer.annotate.photo_list import build_photo_corpus, list_photos
from capsteer.annotate.sources import find_sources
from capsteer.annotate.tagging import TAGS, tag_corpus
from capsteer.common.files import value_digest
from capsteer.common.settings import Outcome
from capsteer.evaluate.protocols import PREDICTIONS, REQUEST, evaluate_predictions
from capsteer.extract.settings import EXTRACTOR
from capsteer.pipeline.feature_stage import features_stage
from capsteer.pipeline.job import Job
from capsteer.pipeline.runner import Build, Folders, Stage
from capsteer.train.settings import (
    MODEL_CARD,
    WEIGHTS,
    FinetuneSettings,
    ModelStage,
    ReinforceSettings,
    SelfAnnotatedSettings,
)

MODEL_STAGES: tuple[str, ...] = get_args(ModelStage)
PER_MODEL_STAGES = ("predict", "evaluate")


def per_model(stage: str, model: str) -> str:
    return f"{stage} {model}"


def stage_graph(job: Job) -> dict[str, Stage]:
    """The job's stages, by label."""
    shared = [_scenes(job)] if job.recipe.scenes else []
    shared += [make(job) for make in (_corpus, _tag, _count, _annotate, features_stage, _train_xe)]
    recipe = job.recipe
    shared += [
        _train_on_samples(job, "train-rl", recipe.train_rl),
        _train_on_samples(job, "train-sat", recipe.train_sat),
        _train_on_samples(job, "finetune", recipe.finetune),
    ]
    graph = {stage.name: stage for stage in shared}
    for model in MODEL_STAGES:
        graph[per_model("predict", model)] = _predict(job, model)
        graph[per_model("evaluate", model)] = _evaluate(model)
    return graph


def _scenes(job: Job) -> Stage:
    settings = job.recipe.scenes
    assert settings

    def run(build: Build) -> Outcome:
        from capsteer.annotate.sample.corpus import write_sample

        return write_sample(settings, build.out)

    return Stage("scenes", 1, run, {"scenes": settings})


def _corpus(job: Job) -> Stage:
    settings = job.recipe.corpus
    read = build_photo_corpus if settings.format == "photos" else build_corpus

    def outside(inputs: Folders) -> dict[str, str]:
        if settings.format == "photos":
            return {"photo names": value_digest(list_photos(settings, job.data_folder(inputs)))}
        return find_sources(settings, job.data_folder(inputs)).digests(job.digests.of)

    return Stage(
        "corpus",
        1,
        lambda build: read(settings, job.data_folder(build.inputs), build.out),
        {"corpus": settings},
        keyed=["format"],
        reads=job.data_source(),
        outside=outside,
        quick=True,
    )


def _tag(job: Job) -> Stage:
    return Stage(
        "tag",
        1,
        lambda build: tag_corpus(job.recipe.annotate, build.inputs["corpus"], build.out),
        {"annotate": job.recipe.annotate},
        keyed=["tokenizer", "tagger"],
        reads={"corpus": [CAPTIONS]},
    )


def _count(job: Job) -> Stage:
    settings = job.recipe.annotate
    return Stage(
        "count",
        1,
        lambda build: count_corpus(
            settings.min_count, build.inputs["corpus"], build.inputs["tag"], build.out
        ),
        {"annotate": settings},
        keyed=["min_count"],
        reads={"corpus": [IMAGES], "tag": [TAGS]},
    )


def _annotate(job: Job) -> Stage:
    settings = job.recipe.annotate

    def run(build: Build) -> Outcome:
        corpus, tagged, counted = (build.inputs[name] for name in ("corpus", "tag", "count"))
        return annotate_corpus(settings, corpus, tagged, counted, build.out)

    reads = {"corpus": [IMAGES, NOTES], "tag": [TAGS], "count": [VOCABULARY, FREQUENCIES]}
    return Stage("annotate", 2, run, {"annotate": settings}, reads=reads)


def _train_xe(job: Job) -> Stage:
    model, settings = job.recipe.model, job.recipe.train_xe

    def run(build: Build) -> Outcome:
        from capsteer.train.stages import train_cross_entropy

        annotations, features = build.inputs["annotate"], build.inputs["features"]
        return train_cross_entropy(model, settings, annotations, features, build.out, job.device)

    reads = {"annotate": [ANNOTATIONS, VOCABULARY, SCHEME], "features": [EXTRACTOR]}
    return Stage("train-xe", 2, run, {"model": model, "train-xe": settings}, reads=reads, resumes=True)


def _train_on_samples(
    job: Job, name: str, settings: ReinforceSettings | SelfAnnotatedSettings | FinetuneSettings
) -> Stage:
    def run(build: Build) -> Outcome:
        from capsteer.train.stages import train_on_samples

        start, annotations, features = (
            build.inputs[each] for each in (settings.start, "annotate", "features")
        )
        return train_on_samples(settings, start, annotations, features, build.out, job.device)

    reads = {
        "annotate": [ANNOTATIONS, FREQUENCIES],
        "features": [EXTRACTOR],
        settings.start: [WEIGHTS, MODEL_CARD],
    }
    return Stage(name, 2, run, {name: settings}, reads=reads, resumes=True)


def _predict(job: Job, model: str) -> Stage:
    settings = job.recipe.predict

    def run(build: Build) -> Outcome:
        from capsteer.train.predict import predict_split

        trained, annotations, features = (build.inputs[name] for name in (model, "annotate", "features"))
        return predict_split(settings, trained, annotations, features, build.out, job.device)

    reads = {"annotate": [ANNOTATIONS], "features": [EXTRACTOR], model: [WEIGHTS, MODEL_CARD]}
    keyed = settings.model_dump().keys() - {"model"}
    return Stage("predict", 2, run, {"predict": settings}, keyed=keyed, reads=reads)


def _evaluate(model: str) -> Stage:
    predict = per_model("predict", model)
    return Stage(
        "evaluate",
        2,
        lambda build: evaluate_predictions(build.inputs[predict], build.inputs["corpus"], build.out),
        reads={"corpus": [CAPTIONS], predict: [PREDICTIONS, REQUEST]},
    )
