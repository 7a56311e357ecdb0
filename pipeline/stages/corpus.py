"""The corpus stage in the graph, and the check that a cached corpus is what its files give today.

Its key holds only settings and the caption files' content. But the names of files and folders may decide
splits, photos may be copies of each other, and the readers may have been corrected. When any of these has
changed, the files are read again once. The result is replaced only if that gives other tables, so a corpus
that was read right keeps its key.
"""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from capsteer.annotate.corpus import leaks
from capsteer.annotate.corpus.photo_lookup import list_photos
from capsteer.annotate.corpus.sources import INIT_ADVICE, FolderFacts, find_sources
from capsteer.annotate.corrections.boxes import boxes_digest
from capsteer.annotate.corrections.captions import edits_digest
from capsteer.annotate.corrections.table import corrections_of
from capsteer.annotate.readers.registry import reader_for
from capsteer.annotate.records import IMAGES, PACKED
from capsteer.annotate.settings import CorpusSettings
from capsteer.annotate.stages.corpus import build_corpus, reading_remarks
from capsteer.annotate.tables.columns import MissingColumnError
from capsteer.common.console import silenced
from capsteer.common.errors import UserError
from capsteer.common.files import value_digest
from capsteer.common.parquet import read_table
from capsteer.common.settings import Outcome
from capsteer.pipeline.cache import store
from capsteer.pipeline.cache.stage import Build, Folders, Stage
from capsteer.pipeline.job import Job

# These name files, which count by their content, or bear only on finding the photos.
UNKEYED = {
    *("captions", "photo_lists", "train_list", "val_list", "test_list", "splits", "exclude", "corrections"),
    *("page_corrections", "photo_folders", "photo_names", "keep_copies"),
}
READERS_VERSION = 3  # raise it when some files are read otherwise, and each cached corpus is checked once


def corpus_stage(job: Job) -> Stage:
    """The stage that reads the caption files."""
    settings = job.recipe.corpus

    def outside(inputs: Folders) -> dict[str, str]:
        data = job.data_folder(inputs)
        if not reader_for(settings.format).has_captions:
            return {"photo names": value_digest(list_photos(settings, data))}
        digests = find_sources(settings, data).digests(job.digests.of)
        corrections = corrections_of(settings, data)
        corrected = {"corrected captions": edits_digest(corrections)}
        if reader_for(settings.format).has_boxes:
            corrected["corrected boxes"] = boxes_digest(corrections)
        return digests | {name: digest for name, digest in corrected.items() if digest}

    def run(build: Build) -> Outcome:
        digest = _folder_digest(job, build.inputs)
        try:
            outcome = build_corpus(settings, job.data_folder(build.inputs), build.out, job.photo_digests.of)
        except MissingColumnError as error:
            raise UserError(f"{error}{INIT_ADVICE}") from None
        return replace(outcome, details=outcome.details | {"surroundings": digest})

    def remarks(inputs: Folders, folder: Path) -> list[str]:
        details = _details(job, inputs, folder)
        return reading_remarks(details) if details else []

    return Stage(
        "corpus",
        1,
        run,
        {"corpus": settings},
        keyed=CorpusSettings.model_fields.keys() - UNKEYED,
        reads=job.data_source(),
        outside=outside,
        quick=True,
        watches=True,
        outdated=partial(_outdated, job),
        remarks=remarks,
    )


def _outdated(job: Job, inputs: Folders, folder: Path) -> str:
    if _copies(job, inputs, leaks.with_copies(folder)) != leaks.left_out(folder):
        return f"the {leaks.COPIES} changed"
    return "" if _details(job, inputs, folder) else "its files read otherwise now"


def _copies(job: Job, inputs: Folders, tables: Path) -> set[str]:
    """The photos in a folder's tables that a new reading would leave out as copies."""
    settings = job.recipe.corpus
    if settings.keep_copies or not reader_for(settings.format).has_captions:
        return set()
    found = leaks.photos_to_compare(settings, job.data_folder(inputs), tables)

    def compute() -> str:
        return json.dumps(leaks.training_copies(found, tables, job.photo_digests.of))

    return set(json.loads(job.digests.of_set(found.places | {"": str(tables / IMAGES)}, compute)))


def _folder_digest(job: Job, inputs: Folders) -> str:
    """The digest of what decides a corpus and is in no key: the folder's layout, and the readers' version."""
    settings = job.recipe.corpus
    if not reader_for(settings.format).has_captions:
        return ""
    data = job.data_folder(inputs)
    facts = FolderFacts.of(settings, data, find_sources(settings, data))
    return value_digest([READERS_VERSION, facts.digest(job.digests.of)])


def _details(job: Job, inputs: Folders, folder: Path) -> dict[str, Any]:
    """The details of how a result was read, or nothing if the data folder gives another result today."""
    manifest = store.read_manifest(folder) or {}
    digest = _folder_digest(job, inputs)
    if manifest.get("surroundings") == digest:
        return dict(manifest)
    stamp = value_digest([digest, manifest.get("files")])
    return json.loads(
        job.digests.remember(f"corpus {folder.name}", stamp, lambda: _reread(job, inputs, folder))
    )


def _reread(job: Job, inputs: Folders, folder: Path) -> str:
    """The details of a new reading as JSON, if that gives the tables in the folder."""
    with TemporaryDirectory() as name, silenced():
        scratch = Path(name)
        try:
            outcome = build_corpus(job.recipe.corpus, job.data_folder(inputs), scratch, job.photo_digests.of)
            is_same = (scratch / PACKED).exists() == (folder / PACKED).exists() and all(
                (folder / table.name).exists() and read_table(table).equals(read_table(folder / table.name))
                for table in scratch.glob("*.parquet")
            )
        except UserError:  # the stage will run, and say why
            return "{}"
    return json.dumps(outcome.details if is_same else {})
