"""Commands that work on a user's own results, and the list of recipes."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from capsteer.common.console import aligned
from capsteer.common.errors import UserError, suggest
from capsteer.evaluate.metrics.scorer import METRICS
from capsteer.evaluate.results import score_results
from capsteer.evaluate.settings import EvaluateSettings
from capsteer.pipeline.cli.options import AsJson
from capsteer.pipeline.recipes.loader import built_in_recipes, load_recipe


def score(
    results: Annotated[Path, Argument(metavar="RESULTS", help="COCO results JSON.")],
    references: Annotated[Path, Option(metavar="FILE", help="COCO captions JSON, a token file or a CSV.")],
    metrics: Annotated[str, Option(help=f"Some of {','.join(METRICS)}. Default: all that can run.")] = "",
    tokenizer: Annotated[str, Option(help="python, or java for the official one.")] = "python",
    timeout: Annotated[float, Option(help="Seconds to wait for an answer from Java.")] = 300,
    corenlp: Annotated[str, Option(metavar="DIR", help="CoreNLP 3.6.0, for SPICE.")] = "",
    spice_java: Annotated[str, Option(metavar="FILE", help="The `java` of a Java 8, for SPICE.")] = "",
    as_json: AsJson = False,
) -> None:
    """Score any results file, as the COCO tools do."""
    names = [name.strip().lower() for name in metrics.split(",") if name.strip()]
    for name in names:
        if name not in METRICS:
            raise UserError(f"--metrics: there is no metric '{name}'. {suggest(name, METRICS)}")
    if tokenizer not in ("python", "java") or not 0 < timeout <= 1e6:
        raise UserError("--tokenizer is python or java, and --timeout is a number of seconds above 0.")
    options = {"tokenizer": tokenizer, "java_timeout": timeout, "corenlp": corenlp, "spice_java": spice_java}
    scores = score_results(
        results, references, EvaluateSettings.model_validate({"metrics": names, **options})
    )
    print(
        json.dumps(scores) if as_json else aligned([[name, f"{value:.3f}"] for name, value in scores.items()])
    )


def recipes() -> None:
    """List the built-in recipes."""
    print(aligned([[name, load_recipe(name).description] for name in built_in_recipes()]))
