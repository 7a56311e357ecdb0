"""Results as plain text."""

from collections.abc import Mapping
from pathlib import Path

from capsteer.common.files import read_document
from capsteer.common.layout import aligned
from capsteer.evaluate.protocols import METRICS_FILE
from capsteer.train.settings import EXAMPLES

SCORE_COLUMNS = ("BLEU-1", "BLEU-4", "ROUGE-L", "CIDEr-D", "control_precision", "bad_endings")


def score_table(evaluations: Mapping[str, Path]) -> str:
    """One row for each model's evaluate folder."""
    metrics = {model: read_document(folder / METRICS_FILE) for model, folder in evaluations.items()}
    first = next(iter(metrics.values()))
    columns = [name for name in SCORE_COLUMNS if name in first]
    suffix = " --strict" if first["strict"] else ""
    rows = [
        [model + suffix, *(f"{scores[name]:.1f}" for name in columns)] for model, scores in metrics.items()
    ]
    title = f"Scores on {first['photos']:,} {first['split']} photos, against all references of each:"
    return title + "\n" + aligned([["model", *(name.replace("_", " ") for name in columns)], *rows])


def example_table(predictions: Path) -> str:
    """The first photo's captions, level by level."""
    photo = read_document(predictions / EXAMPLES)["photos"][0]
    header = [*photo["captions"][0]["asked"], "caption"]
    rows = [[*entry["asked"].values(), entry["caption"]] for entry in photo["captions"]]
    return f"Captions for {photo['image_id']}:\n" + aligned([header, *rows])
