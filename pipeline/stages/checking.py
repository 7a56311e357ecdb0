"""The stages that embed a corpus's photos with an image-text model, and the audit."""

from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from capsteer.annotate.corrections.captions import EDITS
from capsteer.annotate.records import CAPTIONS, IMAGES
from capsteer.common.errors import UserError
from capsteer.common.files import expand_home, value_digest
from capsteer.common.packed_photos import Photo
from capsteer.common.parquet import read_columns
from capsteer.common.photo_files import photos_below
from capsteer.common.settings import SPLITS, Outcome
from capsteer.extract.settings import FeatureSettings
from capsteer.extract.store.files import EXTRACTOR
from capsteer.pipeline.cache import store
from capsteer.pipeline.cache.revisions import as_keyed, as_loaded
from capsteer.pipeline.cache.stage import Build, Folders, Graph, Stage
from capsteer.pipeline.job import Job
from capsteer.pipeline.sight import judges
from capsteer.pipeline.stages import photos
from capsteer.pipeline.stages.features import photos_stage
from capsteer.train.settings import PolicySettings

AUDIT, AUDIT_VERSION = "audit", 1
ALL_EMBEDDINGS = "embeddings of all photos"
TRAINING_EMBEDDINGS = "embeddings of the training and validation photos"


def checker(job: Job) -> FeatureSettings:
    """The settings by which the work folder keys the checker's embeddings."""
    return _keyed(job, job.recipe.check.detector)


def scoring_models(job: Job) -> dict[str, FeatureSettings]:
    """The models by which `evaluate` scores, each by the label of the stage that embeds its photos."""
    models = judges(job.recipe.evaluate, job.recipe.check)
    return {f"{kind} embeddings of the scored photos": _keyed(job, each) for kind, each in models.items()}


def more_photo_labels(folder: str) -> tuple[str, str]:
    """The labels of the embeddings and of the features of a folder's photos that have no captions."""
    return f"embeddings of {folder}", f"features of {folder}"


def checking_nodes(job: Job, _: Graph) -> Graph:
    """The audit, and the embeddings that it and other stages read. They share each photo's."""
    graph = {
        ALL_EMBEDDINGS: _embedding_stage(job, checker(job), SPLITS),
        TRAINING_EMBEDDINGS: _embedding_stage(job, checker(job), ("train", "val")),
    }
    for label, settings in scoring_models(job).items():
        graph[label] = _embedding_stage(job, settings, [job.recipe.predict.split])
    for folder in {each.more_photos for _, each in job.recipe if isinstance(each, PolicySettings)} - {""}:
        find, reads = partial(_uncaptioned, job, folder), {**job.data_source(), "corpus": []}
        embeddings, features = more_photo_labels(folder)
        graph[embeddings] = photos_stage(job, checker(job), find, reads)
        graph[features] = photos_stage(job, job.recipe.features, find, reads)
    return graph | {AUDIT: _audit_stage(job)}


def _keyed(job: Job, settings: FeatureSettings) -> FeatureSettings:
    shared = job.recipe.features.model_dump(include={"max_failed_share", "save_seconds"})
    return as_keyed(settings.model_copy(update=shared), job.work)


def _embedding_stage(job: Job, settings: FeatureSettings, splits: Collection[str]) -> Stage:
    def find(inputs: Folders) -> dict[str, Photo]:
        split_of = dict(zip(*read_columns(inputs["corpus"] / IMAGES, "image_id", "split"), strict=True))
        return {
            name: path for name, path in photos.photo_paths(job, inputs).items() if split_of[name] in splits
        }

    return photos_stage(job, settings, find, {**job.data_source(), "corpus": []})


def _uncaptioned(job: Job, name: str, inputs: Folders) -> dict[str, Photo]:
    """A folder's photos, but for those with the bytes of one of the corpus, which may be held out."""
    folder = next(
        (each for each in (job.data_folder(inputs) / name, expand_home(name)) if each.is_dir()), None
    )
    if not folder:
        raise UserError(
            f"more_photos: there is no folder {name}, in the data folder or here. Check its name."
        )
    found = {f"uncaptioned {each}": folder / each for each in sorted(photos_below(folder)[0])}
    known = set(photos.digests(job, photos.photo_paths(job, inputs)).values())
    new: dict[str, Photo] = {
        each: found[each] for each, digest in photos.digests(job, found).items() if digest not in known
    }
    if not new:
        raise UserError(f"more_photos: {folder} holds no photo that the corpus lacks. Name another folder.")
    return new


def _audit_stage(job: Job) -> Stage:
    settings = checker(job)

    def run(build: Build) -> Outcome:
        from capsteer.annotate.grounding.audit import audit_corpus
        from capsteer.annotate.grounding.checker import Checker
        from capsteer.evaluate.report.gallery import write_audit_page

        corpus, embeddings = build.inputs["corpus"], build.inputs[ALL_EMBEDDINGS]
        load = partial(Checker, as_loaded(settings, job.work), job.device)
        outcome = audit_corpus(load, corpus, embeddings, build.out, () if build.forced else _earlier(job))
        write_audit_page(photos.gallery(job, build.inputs), build.out)
        return outcome

    reads = {**job.data_source(), "corpus": [], ALL_EMBEDDINGS: [EXTRACTOR]}
    return Stage(AUDIT, AUDIT_VERSION, run, reads=reads, outside=partial(_audited, job))


def finished_audit(job: Job, inputs: Folders) -> Path | None:
    """An audit of the corpus and its photos as they are now, if the work folder has one. None is built."""
    for folder in _earlier(job):
        if _audited(job, inputs).items() <= (store.read_manifest(folder) or {})["inputs"].items():
            return folder
    return None


def latest_audit(job: Job) -> Path | None:
    """The newest audit that the job's recipe has built or used on its data, even if captions have changed."""
    own = (folder for folder in _earlier(job) if job.origin in store.origins_of(folder))
    return max(own, key=lambda folder: (folder / store.MANIFEST).stat().st_mtime_ns, default=None)


def _audited(job: Job, inputs: Folders) -> dict[str, str]:
    """One digest of the captions and the photos."""
    tables = [
        job.digests.of(path)
        for name in (CAPTIONS, IMAGES, EDITS)
        if (path := inputs["corpus"] / name).exists()
    ]
    return {"the corpus": value_digest([tables, photos.digest_of_all(job, inputs)])}


def _earlier(job: Job) -> Iterator[Path]:
    """The work folder's whole audits by the same version of the stage."""
    for folder in sorted((job.work / AUDIT).glob("[!.]*")):
        manifest = store.read_manifest(folder)
        if (
            manifest
            and manifest["stage_version"] == AUDIT_VERSION
            and not store.damaged_file(folder, manifest)
        ):
            yield folder
