"""The command that captions a user's own photos."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from capsteer.common.console import say
from capsteer.common.errors import UserError, suggest
from capsteer.extract.boxes import parse_entity
from capsteer.pipeline import building
from capsteer.pipeline.cli.options import AsJson, Data, Device, Overrides, RecipeOption, Strict, Work
from capsteer.pipeline.cli.output import print_json
from capsteer.pipeline.job import DEFAULT_WORK, make_job
from capsteer.pipeline.recipes.loader import DEFAULT_RECIPE, override_features
from capsteer.pipeline.stages.models import MODEL_STAGES


def caption(
    images: Annotated[list[Path], Argument(metavar="IMAGE...", help="Name one or more photos.")],
    model: Annotated[
        str, Option(metavar="DIR|STAGE", help="Use this model folder or training stage, not the recipe's.")
    ] = "",
    length: Annotated[
        int | None, Option(metavar="WORDS", help="Aim at the length level that holds so many words.")
    ] = None,
    tense: Annotated[
        str | None, Option(metavar="LEVEL", help="Aim at this tense: none, be, ing, verb or ed.")
    ] = None,
    level: Annotated[
        list[str] | None, Option(metavar="SIGNAL=LEVEL", help="Aim at a level of a signal of your own.")
    ] = None,
    box: Annotated[
        list[str] | None,
        Option(metavar="X1,Y1,X2,Y2", help="Describe this region next. Join the boxes of one entity with +."),
    ] = None,
    draw: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the photo, with each chunk in its box's colour.")
    ] = None,
    beam: Annotated[int, Option(metavar="N", min=1, max=100, help="Search with N beams.")] = 2,
    strict: Strict = False,
    as_json: AsJson = False,
    recipe: RecipeOption = DEFAULT_RECIPE,
    data: Data = None,
    work: Work = DEFAULT_WORK,
    overrides: Overrides = None,
    device: Device = "auto",
) -> None:
    """Caption new photos, at a chosen length and tense, or by chosen regions."""
    regions = [parse_entity(text, f"--box {text}") for text in box or ()]
    if len(images) > 1 and (box or draw):
        raise UserError(
            f"--box and --draw are for one photo, and {len(images)} were given. Give one at a time."
        )
    from_folder = model not in ("", *MODEL_STAGES)
    if from_folder:
        folder = Path(model).expanduser()
        if not folder.is_dir():
            raise UserError(f"--model {model} is no folder and no stage. {suggest(model, MODEL_STAGES)}")
    else:
        job = make_job(recipe, data, work, overrides)
        folder = building.finished_folder(job, model or job.recipe.predict.model)
    request: dict[str, str | int] = {item.partition("=")[0]: item.partition("=")[2] for item in level or ()}
    request |= {name: value for name, value in (("length", length), ("tense", tense)) if value is not None}

    from capsteer.extract import draw as drawing
    from capsteer.extract.photos import open_photo
    from capsteer.train.checkpoint import ModelCard
    from capsteer.train.inference.captioner import PhotoCaptioner, check_photos

    if draw:
        drawing.check_drawing_path(draw, images[0])
    if from_folder:
        features = override_features(ModelCard.load(folder).features, overrides) if overrides else None
    else:
        features = job.recipe.features  # the same weights as the model's, wherever they are now
    check_photos(images)
    captioner = PhotoCaptioner(folder, device, features)
    results = []
    for image in images:
        result = captioner.caption(image, request, regions, beam, strict)
        results.append(asdict(result))
        if not as_json:
            print(f"{result.image}\t{result.caption}" if len(images) > 1 else result.caption)
        for name in result.asked if strict else request:
            if result.produced[name] != result.asked[name]:
                searched = f"no beam met the {name} '{result.asked[name]}'; " if strict else ""
                say(f"note: {result.image}: {searched}the {name} came out as {result.produced[name]}.")
        for number, chunk in enumerate(result.chunks, 1):
            if not chunk.text:
                say(f"note: {result.image}: region {number} got no word.")
        if draw:
            chunks = [(chunk.text, chunk.boxes) for chunk in result.chunks] or [(result.caption, [])]
            drawing.save_drawing(drawing.draw_caption(open_photo(images[0]), chunks), draw)
    if as_json:
        print_json(results)
