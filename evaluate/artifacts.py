"""The files that pass from prediction to evaluation and on to the report, and their typed content."""

from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from capsteer.common.files import read_document
from capsteer.common.settings import Split

LOG = "log.jsonl"
PREDICTIONS = "predictions.parquet"
VARIATIONS = "variations.parquet"
REQUEST = "request.json"
RESULTS = "results.json"
METRICS_FILE = "metrics.json"
SCORES = "scores.parquet"
REPORT = "report.html"
GROUNDING_PAGE = "grounding.html"
AUDIT_PAGE = "audit.html"
TABLES = "tables"
WARNINGS = "warnings.json"

SHUFFLED = "shuffled"  # the variation with the regions in another order; the others are named SIGNAL=LEVEL


class PredictionRequest(TypedDict):
    """The content of request.json: what a model was asked to caption, and what steers it."""

    split: Split
    strict: bool
    architecture: str
    controls: list[str]
    scheme: dict[str, Any]  # the annotation settings that the model was trained under
    points: NotRequired[bool]  # see `is_pointing`
    model_labelled: NotRequired[list[str]]  # "training" and "test", where those regions came from a detector
    any_order: NotRequired[bool]  # the model was given each example's regions as a set


class LevelMatrix(TypedDict):
    """For one signal, how often each level was produced, in a row for each level asked for."""

    levels: list[str]
    counts: list[list[int]]


class Metrics(TypedDict):
    """The content of metrics.json. Each score is a further field, under its key in the table of metrics."""

    split: Split
    strict: bool
    photos: int
    predictions: int
    unavailable: dict[str, str]  # the reason and remedy, by metric
    intervals: dict[str, list[float]]
    one_reference: NotRequired[dict[str, float]]
    fixed_levels: NotRequired[dict[str, dict[str, float]]]
    shuffled: NotRequired[dict[str, float]]
    level_matrices: NotRequired[dict[str, LevelMatrix]]
    unlabelled_signals: NotRequired[list[str]]  # those from columns, which control precision leaves out
    model_labelled: NotRequired[list[str]]  # as in the request
    any_order: NotRequired[bool]
    references: NotRequired[str]  # the digest of the examples and references; equal ones allow a paired test
    caveats: NotRequired[list[str]]  # read them with `caveats_of`, since earlier releases stored none


def read_request(predictions: Path) -> PredictionRequest:
    """The request behind a predict folder."""
    return cast(PredictionRequest, read_document(predictions / REQUEST))


def is_pointing(request: PredictionRequest) -> bool:
    """Whether the model is steered by regions. The paper's pointer model leaves the field out."""
    return request.get("points", request["architecture"] == "pointer")


def read_metrics(evaluation: Path) -> Metrics:
    """The metrics in an evaluate or baseline folder. A baseline without training photos has none."""
    return cast(Metrics, read_document(evaluation / METRICS_FILE))


def is_scored_by_regions(metrics: Metrics) -> bool:
    """Whether the scores are a pointer model's, whose references are those of each region sequence."""
    return "next_recall" in metrics
