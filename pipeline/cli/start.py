"""The commands that come before a first run: writing or choosing a recipe, and fetching its files."""

import json
import shlex
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from typer import Argument, Option

from capsteer.annotate.corpus.detect_layout import detect_layout, photo_folders
from capsteer.annotate.corpus.photos import photo_files
from capsteer.annotate.readers.registry import reader_for
from capsteer.annotate.settings import CorpusSettings
from capsteer.annotate.stages.corpus import build_corpus
from capsteer.common.console import aligned, say
from capsteer.common.errors import UserError
from capsteer.common.io.files import atomic_path
from capsteer.pipeline.cli.options import AsJson, Data, DryRun, Overrides, RecipeOption, Work
from capsteer.pipeline.cli.output import print_json
from capsteer.pipeline.download import missing_names, obtain
from capsteer.pipeline.job import DEFAULT_WORK, make_job
from capsteer.pipeline.recipes.loader import DEFAULT_RECIPE, built_in_recipes, load_recipe
from capsteer.train.data.preflight import FEW_PHOTOS, small_corpus_advice

FEW_CAPTIONS = 2_000  # below this, most words would be too rare for the vocabulary


def init(
    data: Annotated[Path, Argument(metavar="DIR", help="Name a folder of captions and photos.")],
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="FILE", help="Write this file, not DIR/recipe.toml.")
    ] = None,
    captions: Annotated[str, Option(metavar="NAME", help="Read this caption file, if DIR has several.")] = "",
    as_json: AsJson = False,
    encoding: Annotated[
        str, Option(metavar="NAME", help="Read the caption files in this encoding, such as cp1251.")
    ] = "",
) -> None:
    """Look at a folder, and write a recipe that reads it."""
    out = out or data / "recipe.toml"
    if out.exists():
        raise UserError(f"{out} exists already. Delete it, or choose another name with --out FILE.")
    corpus = detect_layout(data, captions, encoding)
    photos_only = not reader_for(corpus["format"]).has_captions
    if photos_only:
        say("Found photos, and no captions.")
        recipe = 'extends = "photos"\n'
    else:
        recipe = 'extends = "custom"\n' + _sections(corpus, data)
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(out) as temporary:
        temporary.write_text(recipe, encoding="utf-8")
    stage = "features" if photos_only else "evaluate"
    command = ["capsteer", stage, "--recipe", str(out), "--data", str(data)]
    say(f"Next: {shlex.join(command)}")
    if as_json:
        print_json({"path": str(out), "corpus": corpus, "next": command})
    else:
        print(out)


def _sections(corpus: dict[str, Any], data: Path) -> str:
    """The recipe's sections as TOML. The corpus is read once, to prove that they work."""
    with TemporaryDirectory() as scratch:
        outcome = build_corpus(CorpusSettings(**corpus), data, Path(scratch))
        files = list(photo_files(Path(scratch)).values())
    say(
        f"Found {', '.join(corpus['captions'])}: "
        + ", ".join(f"{n:,} {name}" for name, n in outcome.counts.items())
    )
    for reason, count in outcome.skipped.items():
        say(f"Left out: {count:,} {reason}")

    if (photos := int(outcome.counts["train photos"])) < FEW_PHOTOS:
        say(f'note: {small_corpus_advice(photos)} To use it, make the first line extends = "pretrained".')

    sections = {"corpus": corpus}
    if folders := photo_folders(data, files):
        corpus["photo_folders"] = folders
    else:
        say(f"warning: found none of the photos, such as {files[0]}. Training needs them in images/.")
    if outcome.counts["captions"] < FEW_CAPTIONS:
        sections["annotate"] = {"min_count": 1}
    lines = []
    for name, values in sections.items():
        lines += ["", f"[{name}]"]
        # JSON's strings, numbers and lists are also TOML's.
        lines += [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]
    return "\n".join(lines) + "\n"


def recipes(as_json: AsJson = False) -> None:
    """List the built-in recipes."""
    descriptions = {name: load_recipe(name).description for name in built_in_recipes()}
    if as_json:
        print_json([{"name": name, "description": text} for name, text in descriptions.items()])
    else:
        print(aligned(list(descriptions.items())))


def download(
    recipe: RecipeOption = DEFAULT_RECIPE,
    data: Data = None,
    work: Work = DEFAULT_WORK,
    overrides: Overrides = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Download the public files that a recipe needs, and say where to ask for the others."""
    job = make_job(recipe, data, work, overrides)
    settings = job.recipe.download
    show = say if as_json else print
    if not job.data or not (settings.files or settings.by_hand):
        show(f"The recipe '{recipe}' has nothing to download.")
        if as_json:
            print_json({"files": [], "by_hand": []})
        return
    files = []
    for file in settings.files:
        if dry_run:
            state = "would be downloaded" if missing_names(file, job.data) else "present"
        else:
            state = "downloaded" if obtain(file, job.data) else "present"
        paths = [str(job.data / name) for name in file.gives]
        files.append({"paths": paths, "url": file.url, "state": state})
        source = f" from {file.url}" if state == "would be downloaded" else ""
        show(f"{', '.join(paths)}: {state}{source}")
    for advice in settings.by_hand:
        show(f"By hand, into {job.data}: {advice}")
    if as_json:
        print_json({"files": files, "by_hand": settings.by_hand})
