"""The commands that caption a user's own photos: on the command line, and in a page."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from capsteer.annotate.grounding.settings import CheckSettings, GroundSettings
from capsteer.common.boxes import parse_entity
from capsteer.common.console import progress, say
from capsteer.common.errors import UserError, some_of
from capsteer.common.photo_files import photos_below
from capsteer.common.resources import collector_paused
from capsteer.extract.settings import FeatureSettings
from capsteer.pipeline import build
from capsteer.pipeline.cache.revisions import as_loaded
from capsteer.pipeline.cli.options import OPTION_ORDER, RECIPE_OPTIONS, AnyOrder, AsJson, takes
from capsteer.pipeline.cli.output import print_json, print_output
from capsteer.pipeline.job import JobOptions
from capsteer.pipeline.runs.jobs import folder_of_model, model_feature_settings, model_for_use
from capsteer.pipeline.stages.models import STAGES_WITH_MODELS
from capsteer.train.folders import STARTER
from capsteer.train.inference.caption_table import CaptionTable
from capsteer.train.inference.request import (
    CaptionRequest,
    Levels,
    NamedBoxes,
    PhotoCaption,
    PhotoFailure,
    Region,
    parse_calls,
    parse_words,
)
from capsteer.train.inference.request_table import read_requests
from capsteer.train.inference.sidecars import Sidecars
from capsteer.train.inference.stamps import Stamps

UNSURE_SHOWN = 10

CaptionFile = CaptionTable | Sidecars


@takes(*RECIPE_OPTIONS, "device", "workers", "scheduler")
def caption(
    options: JobOptions,
    context: Context,
    images: Annotated[list[Path], Argument(metavar="IMAGE...", help="Name photos, or folders of them.")],
    model: Annotated[
        str,
        Option(
            "--model",
            metavar="MODEL",
            help="Use starter, a named run, a folder, a hub repository or a training stage.",
        ),
    ] = "",
    length: Annotated[
        int | None, Option(metavar="WORDS", help="Write at the length level that holds so many words.")
    ] = None,
    tense: Annotated[
        str | None, Option(metavar="LEVEL", help="Write in this tense: none, be, ing, verb or ed.")
    ] = None,
    level: Annotated[
        list[str] | None, Option(metavar="SIGNAL=LEVEL", help="Write at a level of a signal of your own.")
    ] = None,
    box: Annotated[
        list[str] | None,
        Option(
            metavar="X1,Y1,X2,Y2[=NAME]",
            help="Describe this region next. Join the boxes of one entity with +.",
        ),
    ] = None,
    draw: Annotated[
        Path | None,
        Option(metavar="FILE", help="Draw the photo, with each box's name, and its chunk in its colour."),
    ] = None,
    beam: Annotated[int, Option(metavar="N", min=1, max=100, help="Search with N beams.")] = 2,
    strict: Annotated[
        bool,
        Option(
            "--strict/--no-strict", help="Fail a photo that misses a level or a word, or give a best effort."
        ),
    ] = True,
    as_json: AsJson = False,
    words: Annotated[
        str | None, Option(metavar="N|N-M", help="Write a whole sentence of exactly N words, or of N to M.")
    ] = None,
    max_chars: Annotated[
        int | None, Option(metavar="N", min=1, help="Write a whole sentence of at most N characters.")
    ] = None,
    no_repeats: Annotated[
        bool | None,
        Option(
            "--no-repeats/--repeats",
            help="Forbid or allow the same three words twice. A size or a pretrained model forbids them.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="FILE", help="Write to this .csv or .jsonl file, or continue it."),
    ] = None,
    sidecar: Annotated[
        bool, Option("--sidecar", help="Write a .txt file beside each photo that has none.")
    ] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing .txt files and FILEs.")] = False,
    region: Annotated[
        list[str] | None, Option(metavar="TEXT", help="Find this thing by name, and describe it next.")
    ] = None,
    any_order: AnyOrder = False,
    exclude: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Leave out the photos that match, as '*-mask.png'.")
    ] = None,
    include: Annotated[
        list[str] | None, Option(metavar="TEXT", help="Use this word or phrase. It may be repeated.")
    ] = None,
    avoid: Annotated[
        list[str] | None, Option(metavar="TEXT", help="Do not use this word or phrase. It may be repeated.")
    ] = None,
    prefix: Annotated[str, Option(metavar="TEXT", help="Begin every caption with this text.")] = "",
    call: Annotated[
        list[str] | None,
        Option(metavar="NOUN=NAME", help="Call this thing by its name where it is seen, as in dog=Rex."),
    ] = None,
    requests: Annotated[
        Path | None, Option(metavar="TABLE", help="Give each photo the words of its row in this table.")
    ] = None,
    candidates: Annotated[
        int | None,
        Option(
            metavar="N", min=0, max=100, help="Give the truest of N captions. 1 only checks; 0 is fastest."
        ),
    ] = None,
) -> None:
    """Caption new photos, with chosen words, size, tense and regions."""
    request = CaptionRequest(
        levels=_levels(level or [], length, tense),
        regions=_regions(box or [], region or [], context.meta[OPTION_ORDER]),
        beam=beam,
        strict=strict,
        words=None if words is None else parse_words(words, "--words"),
        max_chars=max_chars,
        no_repeats=no_repeats,
        any_order=any_order,
        include=include or (),
        avoid=avoid or (),
        prefix=prefix,
        call=parse_calls(call or (), "--call"),
        candidates=candidates,
    )
    photos = _find_photos(images, exclude or ())
    own = read_requests(requests, photos, request) if requests else {}
    if len(photos) > 1 and (box or draw):
        raise UserError(
            f"--box and --draw are for one photo, and {len(photos)} were given. Give one at a time."
        )
    folder = _model_folder(model or model_for_use(options), options)

    with collector_paused():  # it would walk through PyTorch's objects again and again
        from capsteer.extract import draw as drawing
        from capsteer.extract.decode import open_photo
        from capsteer.extract.opened import check_photo
        from capsteer.train.inference.bulk import Captioning
        from capsteer.train.model_config import ModelConfig

    if draw:
        drawing.check_drawing_path(draw, photos[0], overwrite)
    has_regions = any(each.regions for each in (request, *own.values()))
    features, ground, check = _detector_settings(model, folder, options, has_regions)
    if not any(photo.is_file() for photo in photos):  # before time is spent on loading the model
        check_photo(photos[0])

    files: list[CaptionFile] = []
    pending, failures = photos, list[str]()
    if sidecar or out:
        ModelConfig.load(folder)  # which refuses a folder without weights to name
        stamps = Stamps.of(folder, request, words, box, own)
        files += [Sidecars(photos, stamps, overwrite)] if sidecar else []
        files += [CaptionTable(out, stamps, overwrite)] if out else []
        pending, failures = _still_to_caption(photos, files, stamps)

    asked = [own.get(photo, request) for photo in pending] if own else request
    results = Captioning(folder, options.device, features, ground, check).run(pending, asked, options.cluster)
    tally, records = _Tally(), []
    prints = not (as_json or files)
    # Captions that are printed to a terminal are their own sign of progress.
    is_quiet = len(pending) < 2 or (prints and sys.stdout.isatty())
    shown = nullcontext(lambda _: None) if is_quiet else progress("captioning", len(pending))
    with shown as advance, closing(results):
        for photo, result in zip(pending, results, strict=True):
            advance(1)
            if isinstance(result, PhotoFailure):
                failures.append(result.reason)
                continue
            tally.add(result)
            if as_json:
                records.append(result.record())
            for file in files:
                file.add(photo, result)
            if prints:
                shows_name = len(images) > 1 or images[0].is_dir()
                print(f"{result.image}\t{result.caption}" if shows_name else result.caption, flush=True)
            for miss in result.misses:
                say(f"note: {result.image}: {miss.problem}")
            for noun in result.unseen:
                say(
                    f"note: {result.image}: no {noun} is seen, so it has no name. --include {noun!r} insists."
                )
            if draw:
                chunks = [(chunk.text, chunk.boxes) for chunk in result.chunks] or [(result.caption, [])]
                names = [chunk.name for chunk in result.chunks]
                drawing.save_drawing(drawing.draw_caption(open_photo(photo), chunks, names), draw)
    if files:
        say(f"Captioned {tally.written:,} of {len(pending):,} photos.")
    tally.say_which_to_check()
    if as_json and (records or not failures):
        print_json(records)
    if failures:
        heading = [f"{len(failures):,} of the photos got no caption:"] if len(photos) > 1 else []
        raise UserError("\n  ".join([*heading, *failures]))


@takes(*RECIPE_OPTIONS, "device")
def serve(
    options: JobOptions,
    model: Annotated[
        list[str] | None,
        Option("--model", metavar="MODEL", help="Offer this model before the starter. It may be repeated."),
    ] = None,
    port: Annotated[
        int, Option(metavar="N", min=0, max=65535, help="Listen on this port, or with 0 on any free one.")
    ] = 8765,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Listen on this address. There is no login.")
    ] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME[:PORT]", help="Also answer to this name, as of a proxy. It may be repeated."),
    ] = None,
    as_json: AsJson = False,
    captions: Annotated[
        Path | None, Option(metavar="FILE", help="Open this file of `caption -o`, and save edits in it.")
    ] = None,
) -> None:
    """Serve a local page that captions photos, teaches a model your edits, and reviews annotations."""
    from capsteer.pipeline.web.app import run_server

    def on_ready(address: str) -> None:
        say("The page is ready. Ctrl-C ends it.")
        print_output([address], as_json, {"address": address})
        sys.stdout.flush()

    run_server(options, model or (), host, port, allow_host or (), on_ready, captions)


@dataclass
class _Tally:
    """The counts of a command's captions, and the worst of those that deserve a look."""

    written: int = 0
    checked: int = 0
    unsure: int = 0
    worst: list[PhotoCaption] = field(default_factory=list)

    def add(self, result: PhotoCaption) -> None:
        self.written += 1
        self.checked += result.match is not None
        if result.deserves_a_look:
            self.unsure += 1
            self.worst = sorted([*self.worst, result], key=lambda each: each.match or 0)[:UNSURE_SHOWN]

    def say_which_to_check(self) -> None:
        """Count the captions that deserve a look, and name the worst. A lone good caption needs no word."""
        if self.unsure or self.checked > 1:
            say(f"Captions that deserve a look: {self.unsure:,} of {self.checked:,}.")
        for each in self.worst:
            doubts = f", doubtful: {'; '.join(each.doubtful)}" if each.doubtful else ""
            say(f"  {each.image}: match {each.match:.2f}{doubts}")


def _levels(pairs: list[str], length: int | None, tense: str | None) -> Levels:
    """The levels of --level, and then those of --length and --tense."""
    levels: dict[str, str | int] = {pair.partition("=")[0]: pair.partition("=")[2] for pair in pairs}
    return levels | {
        name: level for name, level in (("length", length), ("tense", tense)) if level is not None
    }


def _regions(boxes: list[str], names: list[str], order: list[str]) -> list[Region]:
    """The regions in the order of their options on the command line."""
    by_option: dict[str, Iterator[Region]] = {
        "box": map(_parse_box, boxes),
        "region": iter(names),
    }
    return [next(by_option[name]) for name in order if name in by_option]


def _parse_box(text: str) -> Region:
    corners, has_name, name = text.partition("=")
    boxes = parse_entity(corners, f"--box {text}")
    if has_name and not name.strip():
        raise UserError(f"--box {text} lacks its name. Write one after the =, or leave the = out.")
    return NamedBoxes(boxes, name) if has_name else boxes


def _find_photos(paths: Sequence[Path], exclude: Sequence[str]) -> list[Path]:
    """The paths, with each folder replaced by the photos below it, hidden and excluded ones aside."""
    found = []
    for path in paths:
        photos = sorted(path / name for name in photos_below(path)[0]) if path.is_dir() else [path]
        if not photos:
            raise UserError(f"{path} holds no photo. Check the path.")
        found += photos
    patterns = [pattern for pattern in exclude if pattern.strip("./")]
    kept = [photo for photo in found if not any(map(photo.match, patterns))]
    if not kept:
        raise UserError("--exclude leaves no photo. Check its pattern.")
    return kept


def _model_folder(model: str, options: JobOptions) -> Path:
    """The folder of the model. Whoever lacks a stage's is told of the starter."""
    if model not in STAGES_WITH_MODELS:
        return folder_of_model(options, model)
    job = options.job
    try:
        return build.finished_folder(job, model)
    except UserError as error:
        raise UserError(f"{error} To caption without training, add --model {STARTER}.") from None


def _detector_settings(
    model: str, folder: Path, options: JobOptions, has_regions: bool
) -> tuple[FeatureSettings | None, GroundSettings | None, CheckSettings]:
    """The settings of the model's detector, of those for regions, and of the checker, with those of --set.

    `model` is empty if the recipe has chosen it. Then --set may hold any other setting of the recipe too.
    """
    grounding = [each for each in options.overrides if has_regions and each.strip().startswith("ground.")]
    ground = replace(options, overrides=grounding).settings().ground if has_regions else None
    checking = [each for each in options.overrides if each.strip().startswith("check.")]
    check = replace(options, overrides=checking).settings().check
    if (model or options.job.recipe.predict.model) in STAGES_WITH_MODELS:
        # The model's own weights, wherever they are now.
        return as_loaded(options.job.recipe.features, options.job.work), ground, check
    others = [each for each in options.overrides if each not in grounding + checking]
    changes = [each for each in others if model or each.strip().startswith("features.")]
    return model_feature_settings(folder, changes), ground, check


def _still_to_caption(
    photos: Sequence[Path], files: Sequence[CaptionFile], stamps: Stamps
) -> tuple[list[Path], list[str]]:
    """The photos that some file lacks, and a message for each one that cannot have a file of its own.

    The files are written photo by photo, so a stopped run continues.
    """
    sidecars = [file for file in files if isinstance(file, Sidecars)]
    clashes = {photo: reason for file in sidecars for photo in photos if (reason := file.clash(photo))}
    wanted = [photo for photo in dict.fromkeys(photos) if photo not in clashes]
    pending = [photo for photo in wanted if not all(file.holds(photo) for file in files)]
    if done := len(wanted) - len(pending):
        say(f"{done:,} of the photos have a caption already. --overwrite would write it again.")
    if stamps.edited:
        say(f"These photos have changed, and keep captions that a person edited: {some_of(stamps.edited)}.")
    return pending, list(clashes.values())
