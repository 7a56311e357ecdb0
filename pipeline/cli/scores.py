"""The command that scores a user's own results file."""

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


def score(
    results: Annotated[Path, Argument(metavar="RESULTS", help="Name a file in COCO's results format.")],
    references: Annotated[
        Path, Option(metavar="FILE", help="Score against this COCO JSON, token file or table.")
    ],
    metrics: Annotated[
        str, Option(metavar="NAMES", help=f"Compute some of {','.join(METRICS)}, not all that can run.")
    ] = "",
    tokenizer: Annotated[
        str, Option(metavar="NAME", help="Tokenise in python, or with the official java tool.")
    ] = "python",
    timeout: Annotated[float, Option(metavar="SECONDS", help="Wait so long for an answer from Java.")] = 300,
    corenlp: Annotated[str, Option(metavar="DIR", help="Give SPICE this folder of CoreNLP 3.6.0.")] = "",
    spice_java: Annotated[str, Option(metavar="FILE", help="Run SPICE with this `java` of a Java 8.")] = "",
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
    if as_json:
        print(json.dumps(scores))  # on one line, so that several runs can append to a JSON Lines file
    else:
        print(aligned([[name, f"{value:.3f}"] for name, value in scores.items()]))
