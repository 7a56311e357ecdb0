"""The command that scores a user's own results file."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from capsteer.annotate.languages import ENGLISH, language_code
from capsteer.common.errors import UserError, suggest
from capsteer.common.files import check_new
from capsteer.common.photo_names import NAME_RULES
from capsteer.evaluate.results import (
    PER_PHOTO_FORMATS,
    ScoreOptions,
    score_results,
    write_per_photo,
)
from capsteer.pipeline.cli.options import (
    AsJson,
    BoxFiles,
    Device,
    MetricNames,
    PhotoFolder,
    SynonymFile,
    scoring_settings,
)
from capsteer.pipeline.cli.output import print_systems
from capsteer.pipeline.recipes.loader import override_corpus
from capsteer.pipeline.sight import sight_of_folder


def score(
    results: Annotated[Path, Argument(metavar="RESULTS", help="Name a JSON, JSON Lines or CSV file.")],
    references: Annotated[
        Path | None, Option(metavar="FILE", help="Score against this caption file, not those in RESULTS.")
    ] = None,
    metrics: MetricNames = "",
    tokenizer: Annotated[
        str, Option(metavar="NAME", help="Tokenise in python, or with the official java tool.")
    ] = "python",
    timeout: Annotated[float, Option(metavar="SECONDS", help="Wait so long for an answer from Java.")] = 300,
    corenlp: Annotated[str, Option(metavar="DIR", help="Give SPICE this folder of CoreNLP 3.6.0.")] = "",
    spice_java: Annotated[str, Option(metavar="FILE", help="Run SPICE with this `java`.")] = "",
    as_json: AsJson = False,
    per_photo: Annotated[
        Path | None, Option(metavar="FILE", help="Write each photo's scores to this .csv or .jsonl file.")
    ] = None,
    image_column: Annotated[str, Option(metavar="NAME", help="Take the results' photos from here.")] = "",
    caption_column: Annotated[str, Option(metavar="NAME", help="Take the results' captions from here.")] = "",
    overrides: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Read the references with corpus.KEY.")
    ] = None,
    rule: Annotated[str, Option("--names", metavar="RULE", help="Match the photos' names so.")] = "auto",
    language: Annotated[str, Option(metavar="CODE", help="Find the words of this language.")] = ENGLISH,
    keep: Annotated[
        str, Option(metavar="FILTER", help="Score only the results that this JMESPath filter is true of.")
    ] = "",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file of --per-photo.")] = False,
    photos: PhotoFolder = None,
    boxes: BoxFiles = None,
    synonyms: SynonymFile = None,
    clip: Annotated[
        str, Option(metavar="MODEL", help="Compute CLIPScore with this repository or folder.")
    ] = "",
    siglip: Annotated[
        str, Option(metavar="MODEL", help="Compute SigLIPScore and self-retrieval with this one.")
    ] = "",
    device: Device = "auto",
) -> None:
    """Score any results file, as the COCO tools do."""
    if rule not in NAME_RULES:
        raise UserError(f"--names: there is no rule '{rule}'. {suggest(rule, NAME_RULES)}")
    try:
        language = language_code(language)
    except ValueError as error:
        raise UserError(f"--language {language}: {error}.") from None
    references = references or results
    if per_photo:
        _check_per_photo(per_photo, overwrite, results, references)
    if tokenizer not in ("python", "java") or not 0 < timeout <= 1e6:
        raise UserError("--tokenizer is python or java, and --timeout is a number of seconds above 0.")
    java = {"tokenizer": tokenizer, "java_timeout": timeout, "corenlp": corenlp, "spice_java": spice_java}
    settings = scoring_settings(metrics, photos, boxes, synonyms, clip=clip, siglip=siglip, **java)
    sight = partial(sight_of_folder, settings, photos, rule, device)
    reading = ScoreOptions(
        image_column, caption_column, keep, override_corpus(overrides or ()), rule, language, sight
    )
    systems = score_results(results, references, settings, reading)
    if per_photo:
        write_per_photo(per_photo, systems)
    print_systems(systems, as_json)


def _check_per_photo(path: Path, overwrite: bool, *inputs: Path) -> None:
    """Refuse an unusable --per-photo file before any score is computed."""
    if path.suffix.lower() not in PER_PHOTO_FORMATS:
        raise UserError(f"--per-photo: {path} has no known format. End its name in .csv or .jsonl.")
    if path.resolve() in map(Path.resolve, inputs):
        raise UserError(f"--per-photo: {path} is being scored. Choose another name.")
    if not overwrite:
        check_new(path)
