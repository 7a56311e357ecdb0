"""The stages that turn a data folder's caption files into annotations."""

from capsteer.annotate.annotations import FREQUENCIES, VOCABULARY
from capsteer.annotate.chunks.mentions import BOXES
from capsteer.annotate.corpus.notes import NOTES
from capsteer.annotate.corpus.photos import list_photos
from capsteer.annotate.corpus.records import CAPTIONS, IMAGES
from capsteer.annotate.corpus.sources import find_sources
from capsteer.annotate.readers.registry import reader_for
from capsteer.annotate.stages.corpus import build_corpus
from capsteer.annotate.stages.count import count_corpus
from capsteer.annotate.stages.label import annotate_corpus
from capsteer.annotate.stages.tag import TAGS, tag_corpus
from capsteer.common.io.files import value_digest
from capsteer.common.settings import Outcome
from capsteer.pipeline.cache.stage import Build, Folders, Graph, Stage
from capsteer.pipeline.job import Job


def scenes_nodes(job: Job, _: Graph) -> Graph:
    """The stage that generates a data folder, if the recipe has one."""
    settings = job.recipe.scenes
    if not settings:
        return {}

    def run(build: Build) -> Outcome:
        from capsteer.annotate.sample.corpus import write_sample

        return write_sample(settings, build.out)

    return {"scenes": Stage("scenes", 1, run, {"scenes": settings})}


def corpus_stage(job: Job) -> Stage:
    """The stage that reads the caption files. They count by content, so their names are in no key."""
    settings = job.recipe.corpus

    def outside(inputs: Folders) -> dict[str, str]:
        if not reader_for(settings.format).has_captions:
            return {"photo names": value_digest(list_photos(settings, job.data_folder(inputs)))}
        return find_sources(settings, job.data_folder(inputs)).digests(job.digests.of)

    return Stage(
        "corpus",
        1,
        lambda build: build_corpus(settings, job.data_folder(build.inputs), build.out),
        {"corpus": settings},
        keyed=["format", "encoding", "most_train_photos", "most_val_photos", "most_test_photos"],
        reads=job.data_source(),
        outside=outside,
        quick=True,
    )


def tag_stage(job: Job) -> Stage:
    """The stage that tokenises and tags the captions."""
    return Stage(
        "tag",
        1,
        lambda build: tag_corpus(job.recipe.annotate, build.inputs["corpus"], build.out, job.cluster),
        {"annotate": job.recipe.annotate},
        keyed=["tokenizer", "tagger"],
        reads={"corpus": [CAPTIONS]},
    )


def count_stage(job: Job) -> Stage:
    """The stage that counts the training split's words and n-grams."""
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


def annotate_stage(job: Job) -> Stage:
    """The stage that gives each caption its levels and chunks."""
    settings = job.recipe.annotate

    def run(build: Build) -> Outcome:
        corpus, tagged, counted = (build.inputs[name] for name in ("corpus", "tag", "count"))
        return annotate_corpus(settings, corpus, tagged, counted, build.out, job.cluster)

    boxes = [BOXES] if reader_for(job.recipe.corpus.format).has_boxes else []
    reads = {"corpus": [IMAGES, NOTES, *boxes], "tag": [TAGS], "count": [VOCABULARY, FREQUENCIES]}
    return Stage("annotate", 2, run, {"annotate": settings}, reads=reads)
