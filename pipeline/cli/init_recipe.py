"""`capsteer init`: a recipe for a folder of data."""

import json
import shlex
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from typer import Argument, Option

from capsteer.annotate.corpus.detect_layout import detect_layout, photo_folders
from capsteer.annotate.corpus.photos import photo_files
from capsteer.annotate.settings import CorpusSettings
from capsteer.annotate.stages.corpus import build_corpus
from capsteer.common.console import say
from capsteer.common.errors import UserError
from capsteer.common.io.files import atomic_path

FEW_CAPTIONS = 2_000  # below this, most words would be too rare for the vocabulary


def init(
    data: Annotated[Path, Argument(metavar="DIR", help="A folder of captions and photos.")],
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="FILE", help="Default: DIR/recipe.toml.")
    ] = None,
    captions: Annotated[str, Option(metavar="NAME", help="The caption file, if DIR has several.")] = "",
) -> None:
    """Look at a folder, and write a recipe that reads it."""
    out = out or data / "recipe.toml"
    if out.exists():
        raise UserError(f"{out} exists already. Delete it, or choose another name with --out FILE.")
    corpus = detect_layout(data, captions)
    photos_only = corpus["format"] == "photos"
    if photos_only:
        say("Found photos, and no captions.")
    recipe = 'extends = "photos"\n' if photos_only else 'extends = "custom"\n' + _sections(corpus, data)
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(out) as temporary:
        temporary.write_text(recipe, encoding="utf-8")
    command = [
        "capsteer",
        "features" if photos_only else "evaluate",
        "--recipe",
        str(out),
        "--data",
        str(data),
    ]
    say(f"Next: {shlex.join(command)}")
    print(out)


def _sections(corpus: dict[str, Any], data: Path) -> str:
    """Reading the corpus once proves that the recipe works."""
    with TemporaryDirectory() as scratch:
        outcome = build_corpus(CorpusSettings(**corpus), data, Path(scratch))
        files = list(photo_files(Path(scratch)).values())
    say(
        f"Found {', '.join(corpus['captions'])}: "
        + ", ".join(f"{n:,} {name}" for name, n in outcome.counts.items())
    )
    for reason, count in outcome.skipped.items():
        say(f"Left out: {count:,} {reason}")

    sections = {"corpus": corpus}
    if folders := photo_folders(data, files):
        corpus["photo_folders"] = folders
    else:
        say(f"warning: found none of the photos, such as {files[0]}. Training needs them in images/.")
    if outcome.counts["captions"] < FEW_CAPTIONS:
        sections["annotate"] = {"min_count": 1}
    # JSON's strings, numbers and lists are also TOML's.
    return "".join(
        f"\n[{name}]\n"
        + "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in values.items())
        for name, values in sections.items()
    )
