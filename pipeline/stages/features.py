"""The features stage in the graph: what it reads when it extracts, and when it imports.

A file of features or boxes names its photos, and those names are matched to the corpus's. The corpus's names
are recorded in the manifest and not in the key. When they or the rules of matching change, the store is
checked once, and keeps its key if it was matched right.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from capsteer.annotate.chunks.mentions import BOXES
from capsteer.annotate.corpus.photo_lookup import photo_files
from capsteer.annotate.readers.registry import reader_for
from capsteer.annotate.records import IMAGES
from capsteer.common.console import say, silenced
from capsteer.common.errors import UserError
from capsteer.common.files import named_file, value_digest
from capsteer.common.packed_photos import Photo
from capsteer.common.parquet import read_columns
from capsteer.common.photo_names import PhotoNames
from capsteer.common.settings import Outcome
from capsteer.extract.exchange.sources import NUMPY_SUFFIXES, box_file, find_feature_files
from capsteer.extract.given_boxes import GivenBoxes, read_boxes
from capsteer.extract.settings import FeatureSettings, fingerprint, outside_digests, plain_settings
from capsteer.extract.store.files import INDEX
from capsteer.pipeline.cache import migrate, store
from capsteer.pipeline.cache.revisions import as_loaded, record_revisions, revisions_of
from capsteer.pipeline.cache.stage import Build, Folders, Graph, Stage
from capsteer.pipeline.cache.store import FEATURE_CACHE, claim
from capsteer.pipeline.job import Job
from capsteer.pipeline.stages import photos

FROM_CORPUS = "corpus"  # the value of features.boxes that means the corpus's own
GROUND = "ground"  # the stage that locates the captions' phrases, and the value that means its boxes
STAGE_BOXES = (FROM_CORPUS, GROUND)
NAME_RULES_VERSION = "2"  # raised when names that used to match no longer do

BOX_FEATURES = "features of the given boxes"  # the label of the stage that pools those
GROUND_FEATURES = "features of the grounded boxes"


def feature_nodes(job: Job, _: Graph) -> Graph:
    """The recipe's features, and the same detector's features of the corpus's boxes and the grounded ones."""
    settings = job.recipe.features
    of_corpus = extraction_stage(job, settings.model_copy(update={"boxes": FROM_CORPUS}))
    grounded = extraction_stage(job, settings.model_copy(update={"boxes": GROUND}))

    def outside(inputs: Folders) -> dict[str, str]:
        _check_has_detector(job)
        return of_corpus.outside(inputs)

    return {
        "features": extraction_stage(job, settings),
        BOX_FEATURES: replace(of_corpus, outside=outside),
        GROUND_FEATURES: replace(grounded, checks={"corpus": lambda _: _check_has_detector(job)}),
    }


def extraction_stage(job: Job, settings: FeatureSettings) -> Stage:
    """The stage for these settings. The detector's entry says whether it extracts or imports."""
    entry = settings.detector_entry
    fill = _extract if entry.finds_regions else _import
    outside = _extract_inputs if entry.finds_regions else _import_inputs

    def run(build: Build) -> Outcome:
        outcome = fill(job, settings, build)
        naming = _names_digest(job, settings, build.inputs)
        details = {"naming": naming, "name rules": NAME_RULES_VERSION}  # for `_mismatched`
        return replace(outcome, details=outcome.details | details) if naming else outcome

    def outdated(inputs: Folders, folder: Path) -> str:
        if (reason := _mismatched(job, settings, inputs, folder)) or not entry.finds_regions:
            return reason
        return migrate.outdated_features(job.digests, folder, lambda: photos.photo_paths(job, inputs))

    return Stage(
        "features",
        entry.version,
        run,
        {"features": settings},
        keyed=plain_settings(settings) | {"max_failed_share", "names"},
        reads={**job.data_source(), "corpus": [], **({GROUND: []} if settings.boxes == GROUND else {})},
        outside=lambda inputs: outside(job, settings, inputs),
        outdated=outdated,
        remarks=lambda inputs, folder: photos.remarks(job, inputs, folder),
        watches=True,
    )


def photos_stage(
    job: Job,
    settings: FeatureSettings,
    find: Callable[[Folders], Mapping[str, Photo]],
    reads: Mapping[str, Sequence[str]],
) -> Stage:
    """The stage that extracts other photos than all of the corpus: those that `find` gives, by id."""

    def outside(inputs: Folders) -> dict[str, str]:
        found = find(inputs)
        digest = value_digest([list(found), photos.digests(job, found)])
        return {"other photos": digest, **outside_digests(settings, job.digests.of)}

    return Stage(
        "features",
        settings.detector_entry.version,
        lambda build: _extract(job, settings, build, find(build.inputs)),
        {"features": settings},
        keyed=plain_settings(settings) | {"max_failed_share"},
        reads=reads,
        outside=outside,
        watches=True,
    )


def corpus_has_boxes(job: Job) -> bool:
    """Whether the corpus's format ties the captions' phrases to boxes."""
    return reader_for(job.recipe.corpus.format).has_boxes


def can_pool_boxes(job: Job) -> bool:
    """Whether the corpus has boxes, and the job a detector to pool them."""
    return corpus_has_boxes(job) and job.recipe.features.detector_entry.finds_regions


def _check_has_detector(job: Job) -> None:
    if not job.recipe.features.detector_entry.finds_regions:
        raise UserError(
            "The region-pointer model needs photos and a detector, which computes the features of its boxes. "
            "Imported features have neither. Empty features.source, and set features.detector."
        )


def _extract_inputs(job: Job, settings: FeatureSettings, inputs: Folders) -> dict[str, str]:
    """The digests of what an extraction reads: the photos, the detector's files and any given boxes."""
    of_detector = outside_digests(settings, job.digests.of)  # first, so that bad weights are refused at once
    found = {"photos": photos.digest_of_all(job, inputs), **of_detector}
    if settings.boxes:
        found["boxes"] = job.digests.of(_boxes_file(job, settings, inputs))
    if settings.boxes not in ("", *STAGE_BOXES):
        found |= migrate.turned_boxes(job.digests, [_boxes_file(job, settings, inputs)])
    return found


def _extract(
    job: Job, settings: FeatureSettings, build: Build, paths: Mapping[str, Photo] | None = None
) -> Outcome:
    from capsteer.extract.stage import extract_features

    weights = settings.weights_or_default
    say(f"  detector: {settings.detector}" + (f", with the weights {weights}" if weights else ""))
    paths = photos.photo_paths(job, build.inputs) if paths is None else paths
    digests = photos.digests(job, paths)
    job.save_digests()  # before the hours in which this process may be killed
    claim(job.work / FEATURE_CACHE / fingerprint(settings)[:16], job.origin)
    record_revisions(settings, job.work)
    outcome = extract_features(
        settings,
        paths,
        job.work / FEATURE_CACHE,
        build.out,
        boxes=_boxes_to_pool(job, settings, build.inputs),
        digests=digests,
        device=job.device,
        force=build.forced,
        cluster=job.cluster,
        forced_at=build.forced_at,
        loaded=as_loaded(settings, job.work),
    )
    record_revisions(settings, job.work)  # of weights that have only now been downloaded
    return replace(outcome, details=outcome.details | {"revisions": revisions_of(settings, job.work)})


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
    files = photo_files(build.inputs["corpus"])
    return import_features(settings, sources, files, build.out, photos.imgids(job, build.inputs))


def _boxes_to_pool(job: Job, settings: FeatureSettings, inputs: Folders) -> dict[str, GivenBoxes] | None:
    """The boxes that `features.boxes` names, by image id, or None if the detector finds its own."""
    if not settings.boxes:
        return None
    if settings.boxes in STAGE_BOXES:
        columns = read_columns(_boxes_file(job, settings, inputs), "image_id", "boxes", "width", "height")
        return {
            photo: GivenBoxes(boxes, (width, height))
            for photo, boxes, width, height in zip(*columns, strict=True)
        }
    files = photo_files(inputs["corpus"])
    return read_boxes(_boxes_file(job, settings, inputs), files, settings.names, photos.imgids(job, inputs))


def _boxes_file(job: Job, settings: FeatureSettings, inputs: Folders) -> Path:
    """The file that `features.boxes` names: a stage's, or one in the data or current folder."""
    if settings.boxes == GROUND:
        return inputs[GROUND] / BOXES
    if settings.boxes == FROM_CORPUS:
        if not corpus_has_boxes(job):
            raise UserError("features.boxes is 'corpus', but this corpus has no boxes. Name a file of boxes.")
        return inputs["corpus"] / BOXES
    return named_file(job.data_folder(inputs), settings.boxes, "features.boxes")


def _names_digest(job: Job, settings: FeatureSettings, inputs: Folders) -> str:
    """The digest of the corpus's photo names, if a file of features or boxes is matched to them."""
    if settings.detector_entry.finds_regions and settings.boxes in ("", *STAGE_BOXES):
        return ""
    corpus = inputs["corpus"]

    def compute() -> str:
        return value_digest([photo_files(corpus), photos.imgids(job, inputs)])

    return job.digests.remember(f"names of {corpus.name}", job.digests.of(corpus / IMAGES), compute)


def _mismatched(job: Job, settings: FeatureSettings, inputs: Folders, folder: Path) -> str:
    """Why a store must be built again, if its photos have other entries than their names give today."""
    naming = _names_digest(job, settings, inputs)
    manifest = store.read_manifest(folder) or {}
    is_same_naming = manifest.get("naming", "") == naming
    if is_same_naming and (not naming or manifest.get("name rules") == NAME_RULES_VERSION):
        return ""
    has_its_entries = _has_its_boxes if settings.detector_entry.finds_regions else _has_its_records

    def check() -> str:
        try:
            with silenced():
                is_right = has_its_entries(job, settings, inputs, folder) or is_same_naming
        except UserError:  # the stage will run, and say why
            is_right = False
        return "" if is_right else "its names match other photos now"

    stamp = value_digest([naming, NAME_RULES_VERSION, manifest["files"]])
    return job.digests.remember(f"features {folder.name}", stamp, check)


def _has_its_boxes(job: Job, settings: FeatureSettings, inputs: Folders, folder: Path) -> bool:
    """Whether the boxes match by name and not by imgid, and each photo has as many as the file gives."""
    boxes = _boxes_to_pool(job, settings, inputs) or {}
    counts = zip(*read_columns(folder / INDEX, "image_id", "count"), strict=True)
    by_name = read_boxes(_boxes_file(job, settings, inputs), photo_files(inputs["corpus"]), settings.names)
    return boxes == by_name and all(n == 1 + len(boxes.get(photo, GivenBoxes()).boxes) for photo, n in counts)


def _has_its_records(job: Job, settings: FeatureSettings, inputs: Folders, folder: Path) -> bool:
    """Whether the records were and are matched by name and not by imgid, and to the same photos."""
    from capsteer.extract.exchange.importing import match_records

    sources = find_feature_files(settings.source, job.data_folder(inputs))
    names = PhotoNames(photo_files(inputs["corpus"]), photos.imgids(job, inputs))
    match = match_records(settings, sources, names)
    was_by_imgid = (store.read_manifest(folder) or {}).get("names") == "imgid"
    [stored] = read_columns(folder / INDEX, "image_id")
    return not was_by_imgid and match.rule != "imgid" and set(stored) == set(match.ids.values())
