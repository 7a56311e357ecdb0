"""The features stage in the graph: what it reads when it extracts, and when it imports."""

from dataclasses import replace
from pathlib import Path

from capsteer.annotate.chunks.mentions import BOXES
from capsteer.annotate.corpus.photos import locate_photos, photo_files, photo_places
from capsteer.annotate.readers.registry import reader_for
from capsteer.common.errors import UserError
from capsteer.common.io.files import value_digest
from capsteer.common.io.tables import read_columns
from capsteer.common.settings import Outcome
from capsteer.extract.boxes import GivenBoxes, read_boxes
from capsteer.extract.exchange.sources import NUMPY_SUFFIXES, box_file, find_feature_files
from capsteer.extract.settings import FeatureSettings
from capsteer.extract.stage.fingerprint import outside_digests, plain_settings
from capsteer.pipeline.cache.stage import Build, Folders, Graph, Stage
from capsteer.pipeline.job import Job

FEATURE_CACHE = "feature-cache"  # the folder, in the work folder, that keeps features by photo
FROM_CORPUS = "corpus"  # the value of features.boxes that means the corpus's own
BOX_FEATURES = "features of the given boxes"  # the label of the stage that pools those


def nodes(job: Job, _: Graph) -> Graph:
    """The recipe's features, and those of the corpus's own boxes."""
    return {"features": features_stage(job), BOX_FEATURES: box_features_stage(job)}


def features_stage(job: Job) -> Stage:
    """The stage that extracts or imports features as the recipe says."""
    return _stage(job, job.recipe.features)


def can_pool_boxes(job: Job) -> bool:
    """Whether the corpus has boxes, and the job a detector to pool them."""
    return _has_boxes(job) and job.recipe.features.detector_entry.finds_regions


def _has_boxes(job: Job) -> bool:
    return reader_for(job.recipe.corpus.format).has_boxes


def box_features_stage(job: Job) -> Stage:
    """The same extractor on the corpus's own boxes, which the pointer model reads."""
    stage = _stage(job, job.recipe.features.model_copy(update={"boxes": FROM_CORPUS}))

    def outside(inputs: Folders) -> dict[str, str]:
        if not can_pool_boxes(job):
            raise UserError(
                "The region-pointer model needs photos, a detector, and captions whose phrases are tied to "
                "boxes (corpus.format=entities). Start from the recipe flickr8k-entities."
            )
        return stage.outside(inputs)

    return replace(stage, outside=outside)


def _stage(job: Job, settings: FeatureSettings) -> Stage:
    """The stage for these settings. The detector's entry says whether it extracts or imports."""
    entry = settings.detector_entry
    run = _extract if entry.finds_regions else _import
    outside = _extract_inputs if entry.finds_regions else _import_inputs
    return Stage(
        "features",
        entry.version,
        lambda build: run(job, settings, build),
        {"features": settings},
        keyed=plain_settings(settings) | {"max_failed_share"},
        reads={**job.data_source(), "corpus": []},
        outside=lambda inputs: outside(job, settings, inputs),
    )


def photo_paths(job: Job, inputs: Folders) -> dict[str, Path]:
    """The paths of the corpus's photos, by id and in the order of the ids."""
    return dict(sorted(locate_photos(job.recipe.corpus, job.data_folder(inputs), inputs["corpus"]).items()))


def _extract_inputs(job: Job, settings: FeatureSettings, inputs: Folders) -> dict[str, str]:
    """The digests of what an extraction reads: the photos, the detector's files and any given boxes."""

    def of_photos() -> str:
        photos = photo_paths(job, inputs)
        return value_digest([list(photos), job.photo_digests.of_files(photos, "checking photos")])

    places = photo_places(job.recipe.corpus, job.data_folder(inputs), inputs["corpus"])
    of_detector = outside_digests(settings, job.digests.of)  # first, so that bad weights are refused at once
    found = {"photos": job.digests.of_set(places, of_photos), **of_detector}
    if settings.boxes:
        found["boxes"] = job.digests.of(_boxes_file(job, settings, inputs))
    return found


def _extract(job: Job, settings: FeatureSettings, build: Build) -> Outcome:
    from capsteer.extract.stage.extract import extract_features

    photos = photo_paths(job, build.inputs)
    digests = job.photo_digests.of_files(photos, "checking photos")
    job.save_digests()  # before the hours in which this process may be killed
    return extract_features(
        settings,
        photos,
        job.work / FEATURE_CACHE,
        build.out,
        boxes=_given_boxes(job, settings, build.inputs),
        digests=digests,
        device=job.device,
        force=build.forced,
        cluster=job.cluster,
    )


def _given_boxes(job: Job, settings: FeatureSettings, inputs: Folders) -> dict[str, GivenBoxes] | None:
    """The boxes that `features.boxes` names, by image id, or None if the detector finds its own."""
    if not settings.boxes:
        return None
    if settings.boxes == FROM_CORPUS:
        columns = read_columns(_boxes_file(job, settings, inputs), "image_id", "boxes", "width", "height")
        return {
            photo: GivenBoxes(boxes, (width, height))
            for photo, boxes, width, height in zip(*columns, strict=True)
        }
    return read_boxes(_boxes_file(job, settings, inputs), photo_files(inputs["corpus"]))


def _boxes_file(job: Job, settings: FeatureSettings, inputs: Folders) -> Path:
    """The file that `features.boxes` names: the corpus's own, or one in the data or current folder."""
    if settings.boxes == FROM_CORPUS:
        if not _has_boxes(job):
            raise UserError("features.boxes is 'corpus', but this corpus has no boxes. Name a file of boxes.")
        return inputs["corpus"] / BOXES
    name = Path(settings.boxes).expanduser()
    data = job.data_folder(inputs)
    for path in (data / name, name):
        if path.is_file():
            return path
    raise UserError(f"features.boxes: {name} is not in {data}, and not here. Check the name.")


def _import_inputs(job: Job, settings: FeatureSettings, inputs: Folders) -> dict[str, str]:
    """The digests of what an import reads: the feature files, and the corpus's names for its photos."""
    sources = find_feature_files(settings.source, job.data_folder(inputs))
    files = [file for path in sources for file in (path, box_file(path)) if file]
    digests = job.digests.of_files({str(file): file for file in files}, "checking feature files")
    # A NumPy file's name is its photo's id; other files' names do not matter.
    named = [[file.name if file.suffix in NUMPY_SUFFIXES else "", digests.get(str(file))] for file in files]
    return {"feature files": value_digest(named), "photo ids": value_digest(photo_files(inputs["corpus"]))}


def _import(job: Job, settings: FeatureSettings, build: Build) -> Outcome:
    from capsteer.extract.exchange.importing import import_features

    sources = find_feature_files(settings.source, job.data_folder(build.inputs))
    return import_features(settings, sources, photo_files(build.inputs["corpus"]), build.out)
