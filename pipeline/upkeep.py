"""Looking after a work folder: `verify` marks what is damaged, and `gc` removes what a job does not need."""

import errno
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from capsteer.common.console import progress
from capsteer.common.errors import UserError, some_of
from capsteer.common.files import file_digest, real_path, write_document
from capsteer.common.locks import if_idle, in_use, locked
from capsteer.extract.settings import fingerprint
from capsteer.pipeline import build
from capsteer.pipeline.cache import store
from capsteer.pipeline.cache.history import History
from capsteer.pipeline.cache.names import named_runs
from capsteer.pipeline.cache.runner import Step
from capsteer.pipeline.cache.stage import Stage, dependency_order
from capsteer.pipeline.cache.store import FEATURE_CACHE, UNKNOWN, drop_claims, origins_of
from capsteer.pipeline.job import Job
from capsteer.pipeline.stages.features import BOX_FEATURES, can_pool_boxes
from capsteer.pipeline.stages.ground import MATCH, grounding_detector
from capsteer.pipeline.stages.models import MODEL_STAGES, STAGES_WITH_MODELS
from capsteer.pipeline.stages.registry import STAGE_NAMES, stage_graph
from capsteer.train.folders import model_folder

TEMPORARY = re.compile(r"\..+\.[0-9a-f]{8}\.tmp")
CACHE_FILE = re.compile(rf"[0-9a-f]{{20}}\.(h5|parquet)|labels\.json|{TEMPORARY.pattern}")
UNFINISHED = re.compile(r"\.([0-9a-f]{16})\.(partial|replaced)")


def result_folders(work: Path, stages: tuple[str, ...] = STAGE_NAMES) -> list[Path]:
    """The folders of these stages' results, under any settings."""
    return [
        folder
        for stage in stages
        for folder in sorted((work / stage).glob("*"))
        if store.FOLDER_NAME.fullmatch(folder.name) and folder.is_dir()
    ]


def find_damage(work: Path) -> Iterator[Path]:
    """The files that are missing or changed. Their results are marked, so that the next run rebuilds them."""
    digests: dict[tuple[int, ...], str] = {}  # feature stores share their shards, which are read once
    sound: set[tuple[int, ...]] = set()

    def is_as_recorded(path: Path, recorded: str) -> bool:
        try:
            identity = _identity(path)
            digests[identity] = digests.get(identity) or file_digest(path)
        except OSError:
            return False
        if digests[identity] == recorded:
            sound.add(identity)
        return digests[identity] == recorded

    folders = result_folders(work)
    with progress("verifying results", len(folders)) as advance:
        for folder in folders:
            with in_use(folder), _locked_if_writable(folder):
                if manifest := store.read_manifest(folder):
                    files = store.expected_files(folder, manifest).items()
                    bad = [name for name, file in files if not is_as_recorded(folder / name, file["sha256"])]
                    with _unless_read_only():
                        if bad:
                            write_document(folder / store.DAMAGE, {"files": bad})
                        else:
                            (folder / store.DAMAGE).unlink(missing_ok=True)  # it has been restored
                    yield from (folder / name for name in bad)
                elif folder.exists():
                    yield folder / store.MANIFEST
            advance(1)
    for folder in result_folders(work, (FEATURE_CACHE,)):
        with _locked_if_writable(folder):
            yield from _damaged_shards(folder, sound)


@contextmanager
def _unless_read_only() -> Iterator[None]:
    """Skip the rest of the block where it may not write. A read-only folder is checked, but not marked."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise


def _locked_if_writable(folder: Path) -> ExitStack:
    stack = ExitStack()
    with _unless_read_only():
        stack.enter_context(locked(folder))
    return stack


def _damaged_shards(folder: Path, sound: set[tuple[int, ...]]) -> Iterator[Path]:
    from capsteer.extract.store.shards import is_sound

    for table in sorted(folder.glob("*.parquet")):
        shard = table.with_suffix(".h5")
        if not (shard.exists() and is_sound(table, features_too=_identity(shard) not in sound)):
            with _unless_read_only():
                table.unlink()  # a shard without its table counts as not yet extracted
            yield shard


def _identity(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_mtime_ns


@dataclass(frozen=True)
class GcScope:
    """What `gc` may take beyond the results that only this recipe, on this data, has used."""

    other_recipes: bool = False
    unknown_origin: bool = False
    named: bool = False
    models: bool = False


@dataclass(frozen=True)
class Garbage:
    """A file or folder that the job does not need."""

    path: Path
    reason: str
    owner: Path  # the folder whose locks guard it
    foreign: Path | None = None  # a file in it that capsteer did not write
    protection: str = ""  # why it stays all the same, with the option that takes it

    def size(self) -> float:
        """The bytes that it takes. A file with several links is shared out among them."""
        statuses = [file.lstat() for file in store.files_below(self.path)]
        return sum(status.st_size / status.st_nlink for status in statuses)


def find_garbage(job: Job, scope: GcScope) -> Iterator[Garbage]:
    """The results of other settings or inputs, the unfinished ones, and other extractors' features.

    Those that lie beyond `scope` are among them, each with its protection.
    """
    results = result_folders(job.work)
    history = History(job.work)
    needed = {} if scope.models else _needed_by_models(history)
    needed |= {} if scope.named else _needed_by_names(history)
    planned = _planned(job)
    has_features = any(stage.name == "features" and step.state == "cached" for stage, step in planned)

    def protected(garbage: Garbage) -> Garbage:
        protection = needed.get(garbage.path) or _protection(garbage, job, scope, has_features)
        return replace(garbage, protection=protection)

    found = list(map(protected, _unneeded_results(job, planned, results)))
    yield from found
    removable = {garbage.path for garbage in found if not (garbage.protection or garbage.foreign)}
    stores = (folder for folder in results if folder.parent.name == "features" and folder not in removable)
    in_stores = {shard for folder in stores for shard in _shards(folder)}
    for garbage in map(protected, _unneeded_features(job)):
        if not garbage.protection and in_stores & _shards(garbage.path):
            garbage = replace(garbage, protection="a feature store that stays was gathered from it")
        yield garbage


def _shards(folder: Path) -> set[tuple[str, int]]:
    """A folder's shards by name and inode. A store shares both with the cache that it was gathered from."""
    return {(shard.name, shard.lstat().st_ino) for shard in folder.glob("*.h5")}


def _protection(garbage: Garbage, job: Job, scope: GcScope, has_features: bool) -> str:
    """Why the garbage is not this job's to remove, with the option that takes it anyway."""
    if TEMPORARY.fullmatch(garbage.path.name):
        return ""
    origins = origins_of(garbage.owner)
    others = [origin for origin in origins if origin not in (job.origin, UNKNOWN)]
    if others and not scope.other_recipes:
        return f"{others[0]} has used it (--other-recipes takes it)"
    if UNKNOWN in origins and not scope.unknown_origin:
        return "its origin is unknown (--unknown-origin takes it)"
    if garbage.owner.parent.name in STAGES_WITH_MODELS and not scope.models:
        return "it is a trained model (--models takes it)"
    if garbage.owner.parent.name in ("features", FEATURE_CACHE) and not has_features:
        return "the recipe's own features are not up to date, so its photos may be missing"
    return ""


def _needed_by_models(history: History) -> dict[Path, str]:
    """The trained models' inputs and scores, each with its protection."""
    return {
        folder: f"the model {model.parent.name}/{model.name} needs it (--models takes it)"
        for model in history.of_stage(*STAGES_WITH_MODELS)
        for folder in _inputs_and_scores(history, model)
        if folder.parent.name not in STAGES_WITH_MODELS
    }


def _needed_by_names(history: History) -> dict[Path, str]:
    """The results that named runs were built from, and their models' scores, each with its protection."""
    needed: dict[Path, str] = {}
    for run in named_runs(history.work):
        folders = [history.work / name for name in run.needs]
        if run.model:
            folders += _inputs_and_scores(history, history.work / run.model)
        needed |= dict.fromkeys(folders, f"the run '{run.name}' needs it (--named takes it)")
    return needed


def _inputs_and_scores(history: History, model: Path) -> list[Path]:
    return [source for result in (model, *history.tests_of(model)) for source in history.lineage(result)]


def _planned(job: Job) -> list[tuple[Stage, Step]]:
    """The stages that the job can run, each with its state."""
    graph = stage_graph(job)
    # What waits for a stage that cannot run, or never has, would keep every result of its settings.
    idle = set() if can_pool_boxes(job) else {BOX_FEATURES}
    idle |= set() if any(job.work.glob(f"{MATCH}/*")) else {MATCH}
    usable = [label for label in graph if idle.isdisjoint(dependency_order(graph, [label]))]
    return [(graph[label], step) for label, step in build.plan(job, usable).items()]


def _unneeded_results(job: Job, planned: list[tuple[Stage, Step]], results: list[Path]) -> Iterator[Garbage]:
    steps = [step for _, step in planned]
    if not any(step.manifest for step in steps):
        _check_has_results(job, results)
    needed = {folder for step in steps for folder in (step.folder, *step.earlier)}
    needed |= {
        store.private_folder(s.folder) for s in steps if s.folder and store.forced_mark(s.folder).exists()
    }
    named = _models_of_recipe(job)
    # A stage that waits for another has no key yet, so its results may all still be current.
    # Features of the same settings stay until new ones exist, because their photos may only be away.
    waiting = [
        stage
        for stage, step in planned
        if not step.folder or (stage.name == "features" and step.state != "cached")
    ]

    for folder in results:
        manifest = store.read_manifest(folder)
        if folder in needed or real_path(folder) in named or folder.is_symlink():
            continue
        if not manifest or not _is_own(folder, manifest):
            continue
        if not any(_may_use(stage, manifest) for stage in waiting):
            yield Garbage(folder, "other settings or inputs", folder, _foreign_file(folder))

    for stage in (*STAGE_NAMES, FEATURE_CACHE):
        resumable = any(each.name == stage and each.resumes for each in waiting)
        for folder in sorted((job.work / stage).glob(".*")):
            match = UNFINISHED.fullmatch(folder.name)
            if not match or not folder.is_dir() or folder.is_symlink():
                continue
            if match[2] == "replaced" or not (resumable or folder in needed):
                yield Garbage(folder, "unfinished", folder.with_name(match[1]), _foreign_file(folder))


def _models_of_recipe(job: Job) -> set[Path]:
    """The model folders that the recipe starts from or tests, which another recipe may have built."""
    recipe = job.recipe
    starts = filter(None, (recipe.section(stage).start_folder for stage in MODEL_STAGES))
    return set(map(real_path, [*starts, *map(model_folder, [recipe.predict.model, *recipe.report.models])]))


def _check_has_results(job: Job, results: list[Path]) -> None:
    """Refuse a recipe that never ran here. It is most likely the default one, named by mistake."""
    origins = dict.fromkeys(origin for folder in results for origin in origins_of(folder))
    if job.origin not in origins:
        known = [origin for origin in origins if origin != UNKNOWN]
        held = f" It has results of {some_of(known, 3)}." if known else ""
        raise UserError(
            f"{job.work} has no result of {job.origin}, so nothing is removed.{held} Give gc the --recipe, "
            "--data and --set that you work with (RECIPE=, DATA= and SET= with make)."
        )


def _foreign_file(folder: Path) -> Path | None:
    manifest = store.read_manifest(folder)
    return next(iter(store.foreign_files(folder, manifest)), None) if manifest else None


def _is_own(folder: Path, manifest: store.Manifest) -> bool:
    """Whether a result lies where its stage wrote it, and so is no user's copy."""
    return manifest["stage"] == folder.parent.name and manifest["key"].startswith(folder.name)


def _may_use(stage: Stage, manifest: store.Manifest) -> bool:
    """Whether a result has the stage's settings, or is a shorter run that the stage could continue."""
    wanted = stage.setting_values()
    stored = manifest["settings"]
    epochs = f"{stage.name}.epochs"
    if stage.resumes and stored.get(epochs, 0) in range(wanted.get(epochs, 0)):
        del wanted[epochs]
    return stage.name == manifest["stage"] and all(stored.get(key, own) == own for key, own in wanted.items())


def _unneeded_features(job: Job) -> Iterator[Garbage]:
    current = fingerprint(job.recipe.features), fingerprint(grounding_detector(job))
    for folder in result_folders(job.work, (FEATURE_CACHE,)):
        if folder.is_symlink():
            continue
        if not any(each.startswith(folder.name) for each in current):
            foreign = (file for file in store.files_below(folder) if not CACHE_FILE.fullmatch(file.name))
            yield Garbage(folder, "another extractor", folder, next(foreign, None))
        else:
            leftovers = (file for file in sorted(folder.iterdir()) if TEMPORARY.fullmatch(file.name))
            yield from (Garbage(file, "unfinished", folder) for file in leftovers)


def collect(garbage: Garbage, remove: bool) -> str:
    """Remove the garbage, or only check that this may be done. Returns the obstacle, if there is one."""
    if garbage.foreign:
        return f"capsteer did not write {garbage.foreign}"
    if garbage.protection:
        return garbage.protection
    with if_idle(garbage.owner) as idle:
        if not idle:
            return "a running command uses it"
        if remove and garbage.path.is_file():
            garbage.path.unlink()
        elif remove and garbage.path.exists():
            _remove_folder(garbage.path, garbage.owner)
    return ""


def _remove_folder(folder: Path, owner: Path) -> None:
    doomed = store.replaced_folder(owner)
    if folder == owner and not doomed.exists():
        folder = folder.rename(doomed)
    store.delete_folder(folder)
    if not store.private_folder(owner).exists():
        store.forced_mark(owner).unlink(missing_ok=True)
        if not owner.exists():
            drop_claims(owner)
