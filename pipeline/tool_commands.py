"""Commands that work on a user's own photos and results, and the list of recipes."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from capsteer.common.errors import UserError, suggest
from capsteer.common.layout import aligned
from capsteer.common.progress import say
from capsteer.evaluate.metrics import METRICS
from capsteer.evaluate.results import score_results
from capsteer.pipeline import api
from capsteer.pipeline.options import (
    DEFAULT_WORK,
    AsJson,
    Data,
    Device,
    Overrides,
    RecipeOption,
    Strict,
    Work,
    make_job,
)
from capsteer.pipeline.recipe import DEFAULT_RECIPE, built_in_recipes, load_recipe, override_features
from capsteer.pipeline.stages import MODEL_STAGES


def caption(
    images: Annotated[list[Path], Argument(metavar="IMAGE...")],
    model: Annotated[
        str, Option(metavar="DIR|STAGE", help="A model folder. Default: the recipe's model.")
    ] = "",
    length: Annotated[int | None, Option(help="Words; the model aims at the level that holds them.")] = None,
    tense: Annotated[str | None, Option(help="none, be, ing, verb or ed.")] = None,
    level: Annotated[
        list[str] | None, Option(metavar="SIGNAL=LEVEL", help="For a signal of your own.")
    ] = None,
    beam: Annotated[int, Option(min=1, max=100)] = 2,
    strict: Strict = False,
    as_json: AsJson = False,
    recipe: RecipeOption = DEFAULT_RECIPE,
    data: Data = None,
    work: Work = DEFAULT_WORK,
    overrides: Overrides = None,
    device: Device = "auto",
) -> None:
    """Caption new photos."""
    from_folder = model not in ("", *MODEL_STAGES)
    if from_folder:
        folder = Path(model).expanduser()
        if not folder.is_dir():
            raise UserError(f"--model {model} is no folder and no stage. {suggest(model, MODEL_STAGES)}")
    else:
        job = make_job(recipe, data, work, overrides)
        folder = api.finished_folder(job, model or job.recipe.predict.model)
    request: dict[str, str | int] = {item.partition("=")[0]: item.partition("=")[2] for item in level or ()}
    request |= {name: value for name, value in (("length", length), ("tense", tense)) if value is not None}

    from capsteer.train.captioning import caption_photos
    from capsteer.train.checkpoints import ModelCard

    if from_folder:
        features = override_features(ModelCard.load(folder).features, overrides) if overrides else None
    else:
        features = job.recipe.features  # the same weights as the model's, wherever they are now
    results = []
    for result in caption_photos(folder, images, request, beam, device, features, strict):
        results.append(asdict(result))
        if not as_json:
            print(f"{result.image}\t{result.caption}" if len(images) > 1 else result.caption)
        for name in result.asked if strict else request:
            if result.produced[name] != result.asked[name]:
                searched = f"no beam met the {name} '{result.asked[name]}'; " if strict else ""
                say(f"note: {result.image}: {searched}the {name} came out as {result.produced[name]}.")
    if as_json:
        print(json.dumps(results, indent=1))


def score(
    results: Annotated[Path, Argument(metavar="RESULTS", help="COCO results JSON.")],
    references: Annotated[Path, Option(metavar="FILE", help="COCO captions JSON, a token file or a CSV.")],
    metrics: Annotated[str, Option(help="Separated by commas.")] = ",".join(METRICS),
    as_json: AsJson = False,
) -> None:
    """Score any results file, as the COCO tools do, without Java."""
    scores = score_results(results, references, [name.strip().lower() for name in metrics.split(",")])
    print(
        json.dumps(scores) if as_json else aligned([[name, f"{value:.3f}"] for name, value in scores.items()])
    )


def recipes() -> None:
    """List the built-in recipes."""
    print(aligned([[name, load_recipe(name).description] for name in built_in_recipes()]))
