"""Finding what a job does not need in its work folder. Only what capsteer wrote there counts."""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from capsteer.common.io.locks import if_idle
from capsteer.extract.stage.fingerprint import fingerprint
from capsteer.pipeline import building
from capsteer.pipeline.cache import store
from capsteer.pipeline.cache.stage import Stage, in_order
from capsteer.pipeline.cache.verify import result_folders
from capsteer.pipeline.job import Job
from capsteer.pipeline.stages.features import BOX_FEATURES, FEATURE_CACHE, can_pool_boxes
from capsteer.pipeline.stages.registry import STAGE_NAMES, stage_graph

TEMPORARY = re.compile(r"\..+\.[0-9a-f]{8}\.tmp")
CACHE_FILE = re.compile(rf"[0-9a-f]{{20}}\.(h5|parquet)|labels\.json|{TEMPORARY.pattern}")
UNFINISHED = re.compile(r"\.([0-9a-f]{16})\.(partial|replaced)")


@dataclass(frozen=True)
class Garbage:
    """A file or folder that the job does not need."""

    path: Path
    reason: str
    owner: Path  # the folder whose locks guard it
    foreign: Path | None = None  # a file in it that capsteer did not write

    def size(self) -> float:
        """The bytes that it takes. A file with several links is shared out among them."""
        statuses = [file.lstat() for file in _files(self.path)]
        return sum(status.st_size / status.st_nlink for status in statuses)


def collect(garbage: Garbage, remove: bool) -> str:
    """Remove the garbage, or only check that this may be done. Returns the obstacle, if there is one."""
    if garbage.foreign:
        return f"capsteer did not write {garbage.foreign}"
    with if_idle(garbage.owner) as idle:
        if not idle:
            return "a running command uses it"
        if remove and garbage.path.is_file():
            garbage.path.unlink()
        elif remove and garbage.path.exists():
            doomed = store.replaced_folder(garbage.owner)
            if garbage.path != doomed:
                shutil.rmtree(doomed, ignore_errors=True)
                garbage.path.rename(doomed)
            shutil.rmtree(doomed)
    return ""


def find_garbage(job: Job) -> Iterator[Garbage]:
    """The results of other settings or inputs, the unfinished ones, and other extractors' features."""
    graph = stage_graph(job)
    usable = [label for label in graph if can_pool_boxes(job) or BOX_FEATURES not in in_order(graph, [label])]
    steps = building.plan(job, usable).values()
    needed = {folder for step in steps for folder in (step.folder, *step.earlier)}
    # A stage that waits for another has no key yet, so its results may all still be current.
    waiting = [graph[step.label] for step in steps if not step.folder]

    for folder in result_folders(job.work):
        manifest = store.read_manifest(folder)
        if folder in needed or folder.is_symlink() or not manifest or not _is_own(folder, manifest):
            continue
        if not any(_may_use(stage, manifest) for stage in waiting):
            own = {folder / name for name in (*manifest["files"], store.MANIFEST, store.DAMAGE)}
            foreign = next((file for file in _files(folder) if file not in own), None)
            yield Garbage(folder, "other settings or inputs", folder, foreign)

    for stage in (*STAGE_NAMES, FEATURE_CACHE):
        resumable = any(each.name == stage and each.resumes for each in waiting)
        for folder in sorted((job.work / stage).glob(".*")):
            match = UNFINISHED.fullmatch(folder.name)
            if not match or not folder.is_dir() or folder.is_symlink():
                continue
            if match[2] == "replaced" or not (resumable or folder in needed):
                yield Garbage(folder, "unfinished", folder.with_name(match[1]))
    yield from _in_feature_cache(job)


def _is_own(folder: Path, manifest: store.Manifest) -> bool:
    return manifest.get("stage") == folder.parent.name and str(manifest.get("key")).startswith(folder.name)


def _may_use(stage: Stage, manifest: store.Manifest) -> bool:
    """Whether a result has the stage's settings, or is a shorter run that the stage could continue."""
    wanted = stage.setting_values()
    stored = manifest["settings"]
    epochs = f"{stage.name}.epochs"
    if stage.resumes and stored.get(epochs, 0) < wanted[epochs]:
        del wanted[epochs]
    return stage.name == manifest["stage"] and all(stored.get(key, own) == own for key, own in wanted.items())


def _in_feature_cache(job: Job) -> Iterator[Garbage]:
    current = fingerprint(job.recipe.features)
    for folder in result_folders(job.work, (FEATURE_CACHE,)):
        if folder.is_symlink():
            continue
        if not current.startswith(folder.name):
            foreign = next((file for file in _files(folder) if not CACHE_FILE.fullmatch(file.name)), None)
            yield Garbage(folder, "another extractor", folder, foreign)
        else:
            leftovers = (file for file in sorted(folder.iterdir()) if TEMPORARY.fullmatch(file.name))
            yield from (Garbage(file, "unfinished", folder) for file in leftovers)


def _files(path: Path) -> list[Path]:
    return [file for file in (path, *sorted(path.rglob("*"))) if file.is_symlink() or file.is_file()]
