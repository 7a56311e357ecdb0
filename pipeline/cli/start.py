"""The commands that come before a first run: writing or choosing a recipe, and fetching its files."""

import shlex
import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from typer import Argument, Option

from capsteer.annotate.readers.registry import reader_for
from capsteer.annotate.stages.corpus import SPLIT_SOURCE, reading_remarks
from capsteer.common.console import aligned, progress, say
from capsteer.common.download import fetch
from capsteer.common.errors import UserError, some_of
from capsteer.common.files import atomic_path, require_space
from capsteer.common.locks import locked
from capsteer.pipeline.cli.options import RECIPE_OPTIONS, AsJson, DryRun, takes
from capsteer.pipeline.cli.output import print_json, print_output, print_path
from capsteer.pipeline.fitting import (
    Trial,
    check_trainable,
    fit_corpus,
    is_for_annotation,
    recipe_text,
    training_stage,
)
from capsteer.pipeline.job import OWN_RECIPE, JobOptions
from capsteer.pipeline.recipes.loader import built_in_recipes, load_recipe, override_corpus
from capsteer.pipeline.recipes.schema import PublicFile

SCRATCH = ".downloads"  # the folder, in the data folder, that holds unfinished downloads
CAPTION_SHOWN = 100  # characters of each caption that `init` shows


def init(
    data: Annotated[
        Path, Argument(metavar="DIR", help="Name a folder of captions and photos, or its caption file.")
    ],
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="FILE", help="Write this file, not DIR/recipe.toml.")
    ] = None,
    captions: Annotated[
        str, Option(metavar="NAME", help="Read this caption file or pattern, if DIR has several.")
    ] = "",
    as_json: AsJson = False,
    encoding: Annotated[
        str, Option(metavar="NAME", help="Read the caption files in this encoding, such as cp1251.")
    ] = "",
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="State a corpus.KEY instead of a guess.")
    ] = None,
    no_training: Annotated[
        bool, Option("--no-training", help="Write a recipe even if it can only annotate.")
    ] = False,
) -> None:
    """Look at a folder, and write a recipe that reads it."""
    from capsteer.annotate.layout.detect import detect_layout

    if data.is_file() and not captions:
        data, captions = data.parent, data.name
    out = out or data / OWN_RECIPE
    if out.exists():
        raise UserError(f"{out} exists already. Delete it, or choose another name with --out FILE.")
    corpus = detect_layout(data, captions, encoding, override_corpus(overrides or ()))
    found: dict[str, Any] = {}
    if reader_for(corpus["format"]).has_captions:
        corpus, trial = fit_corpus(corpus, data)
        recipe = recipe_text(corpus, trial)
        found = {
            "counts": trial.outcome.counts,
            "splits": trial.outcome.details[SPLIT_SOURCE],
            "pairs": trial.examples(),
        }
        _show_trial(corpus, trial)
        stage = _next_stage(trial, data, no_training)
    else:
        recipe = 'extends = "photos"\n'
        stage = "features"
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(out) as temporary:
        temporary.write_text(recipe, encoding="utf-8")
    command = ["capsteer", stage, "--recipe", str(out), "--data", str(data)]
    say(f"Next: {shlex.join(command)}")
    print_path(out, as_json, corpus=corpus, next=command, **found)


def _show_trial(corpus: dict[str, Any], trial: Trial) -> None:
    """Print the splits' sizes and a few photos with a caption, by which a wrong guess can be seen."""
    counts = ", ".join(f"{count:,} {name}" for name, count in trial.outcome.counts.items())
    if missing := len(trial.files) - len(trial.places):
        counts += f"; {missing:,} of the photos are missing"
    say(f"Found {some_of(corpus['captions'])}: {counts}")
    for reason, count in trial.outcome.skipped.items():
        say(f"Left out: {count:,} {reason}")
    say("\n".join([*reading_remarks(trial.outcome.details), *trial.remarks]))
    rows = [["", pair["split"], pair["image"], pair["caption"][:CAPTION_SHOWN]] for pair in trial.examples()]
    say(aligned(rows))


def _next_stage(trial: Trial, data: Path, no_training: bool) -> str:
    """The last stage that can run. Stop if the folder is meant for training, and no model can come of it."""
    try:
        check_trainable(trial)
    except UserError as error:
        if not (no_training or is_for_annotation(trial, data)):
            raise UserError(f"{error} For a recipe that only annotates, add --no-training.") from None
        say(f"The recipe can annotate these captions, but cannot train a model. {error}")
        return "annotate"
    return "annotate" if no_training else training_stage(trial)


def recipes(as_json: AsJson = False) -> None:
    """List the built-in recipes."""
    descriptions = {name: load_recipe(name).description for name in built_in_recipes()}
    records = [{"name": name, "description": text} for name, text in descriptions.items()]
    print_output([aligned(list(descriptions.items()))], as_json, records)


@takes(*RECIPE_OPTIONS)
def download(options: JobOptions, dry_run: DryRun = False, as_json: AsJson = False) -> None:
    """Download the public files that a recipe needs, and say where to ask for the others."""
    job = options.job
    settings = job.recipe.download
    show = say if as_json else print
    if not job.data or not (settings.files or settings.by_hand):
        show(f"The recipe '{options.recipe}' has nothing to download.")
        if as_json:
            print_json({"files": [], "by_hand": []})
        return
    files = []
    for file in settings.files:
        if dry_run:
            state = "would be downloaded" if _missing_names(file, job.data) else "present"
        else:
            state = "downloaded" if _obtain(file, job.data) else "present"
        paths = [str(job.data / name) for name in file.gives]
        files.append({"paths": paths, "url": file.url, "state": state})
        source = f" from {file.url}" if state == "would be downloaded" else ""
        show(f"{', '.join(paths)}: {state}{source}")
    for advice in settings.by_hand:
        show(f"By hand, into {job.data}: {advice}")
    if as_json:
        print_json({"files": files, "by_hand": settings.by_hand})


def _missing_names(file: PublicFile, data: Path) -> list[str]:
    """The names that the file should give, and that the data folder lacks."""
    return [name for name in file.gives if not (data / name).exists()]


def _obtain(file: PublicFile, data: Path) -> bool:
    """Download and unpack what the data folder lacks of a file, and return whether it lacked anything.

    A name appears only when it is whole, and nothing is overwritten.
    """
    scratch = data / SCRATCH / "files"
    with locked(scratch):
        if not (lacking := _missing_names(file, data)):
            return False
        say(f"downloading {file.url}")
        scratch.mkdir(exist_ok=True)
        fetched = fetch(file.url, scratch, file.sha256)
        unpacked = scratch / "unpacked"
        shutil.rmtree(unpacked, ignore_errors=True)
        try:
            if file.unpack:
                _unpack(fetched, lacking, unpacked, file.url)
            elif file.url.endswith(".zip"):
                _unpack(fetched, [], unpacked, file.url)
        except (zipfile.BadZipFile, zlib.error, EOFError):
            fetched.unlink()
            raise UserError(f"{file.url} gave a damaged archive. Run the command again.") from None
        for name in lacking:
            (data / name).parent.mkdir(parents=True, exist_ok=True)
            (unpacked / name if file.unpack else fetched).rename(data / name)
        fetched.unlink(missing_ok=True)
        shutil.rmtree(unpacked, ignore_errors=True)
    return True


def _unpack(path: Path, names: list[str], out: Path, url: str) -> None:
    """Unpack the named files and folders. With no names, the archive is only checked."""
    with zipfile.ZipFile(path) as archive:
        if not names and archive.testzip():
            raise zipfile.BadZipFile
        members = []
        for name in names:
            found = [each for each in archive.infolist() if PurePosixPath(each.filename).is_relative_to(name)]
            if not found:
                raise UserError(f"{url} holds no {name}. Correct download.files in the recipe.")
            members += found
        require_space(path.parent, sum(member.file_size for member in members), f"Unpacking {url}")
        with progress("unpacking", len(members)) as advance:
            for member in members:
                archive.extract(member, out)  # it checks the CRC, and writes nowhere outside `out`
                advance(1)
