"""Results as plain text."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from capsteer.annotate.chunks.chunker import with_next
from capsteer.annotate.summary.display import summarise
from capsteer.common.console import aligned, say
from capsteer.common.io.files import read_document
from capsteer.common.io.tables import read_table
from capsteer.evaluate.artifacts import METRICS_FILE, PREDICTIONS, REPORT, REQUEST, SHUFFLED, VARIATIONS

SCORE_COLUMNS = (
    "BLEU-1",
    "BLEU-4",
    "METEOR",
    "ROUGE-L",
    "CIDEr-D",
    "SPICE",
    "control_precision",
    "bad_endings",
)
POINTER_COLUMNS = ("next_precision", "next_recall", "adherence", "diversity")


def result_lines(command: str, folders: Mapping[str, Path], targets: Sequence[str]) -> Iterator[str]:
    """What a stage's command prints, given the folders of all stages that it needed."""

    def of_models(stage: str) -> dict[str, Path]:
        return {
            label.partition(" ")[2]: path for label, path in folders.items() if label.startswith(stage + " ")
        }

    if command == "annotate":
        say(f"\n{summarise(folders[command])}\n")
    if command == "ablation":
        say("\n" + format_scores(of_models("evaluate")) + "\n")
    if command == "demo":
        # The last model of each kind is the most trained.
        shown = {
            read_document(path / REQUEST)["architecture"]: (model, path)
            for model, path in of_models("predict").items()
        }
        yield from (example_table(*last) + "\n" for last in shown.values())
    if command in ("demo", "evaluate"):
        yield format_scores(of_models("evaluate"))
    elif command in ("report", "ablation"):
        yield str(folders[command] / REPORT)
    else:
        yield from (str(folders[target]) for target in targets)
    if command == "demo":
        yield f"\nThe report is {folders['report'] / REPORT}"
        if "scenes" in folders:
            yield f"The scenes and their captions are generated; they are in {folders['scenes']}"


def format_scores(evaluations: Mapping[str, Path]) -> str:
    """One row for each model's evaluate folder, and one table for each protocol."""
    metrics = {model: read_document(folder / METRICS_FILE) for model, folder in evaluations.items()}
    tables = []
    for points, references in (
        (False, "all references of each"),
        (True, "the references of each region sequence"),
    ):
        if chosen := {
            model: scores for model, scores in metrics.items() if ("next_recall" in scores) == points
        }:
            first = next(iter(chosen.values()))
            title = f"Scores on {first['photos']:,} {first['split']} photos, against {references}:"
            tables.append(f"{title}\n{_table(chosen, SCORE_COLUMNS + POINTER_COLUMNS * points)}")
    unavailable = {
        name: reason for scores in metrics.values() for name, reason in scores["unavailable"].items()
    }
    return "\n\n".join(
        [*tables, *(f"{name} is unavailable. {reason}" for name, reason in unavailable.items())]
    )


def _table(metrics: Mapping[str, Mapping[str, Any]], names: Sequence[str]) -> str:
    columns = [name for name in names if any(name in scores for scores in metrics.values())]
    rows = [
        [
            model + " --strict" * scores["strict"],
            *(f"{scores[name]:.1f}" if name in scores else "" for name in columns),
        ]
        for model, scores in metrics.items()
    ]
    return aligned([["model", *(name.replace("_", " ").replace("next", "NEXT") for name in columns)], *rows])


def example_table(model: str, predictions: Path) -> str:
    """The first photo's captions, level by level, or else for each of its examples."""
    main, varied = (
        read_table(predictions / name).slice(0, 100).to_pylist() for name in (PREDICTIONS, VARIATIONS)
    )
    image_id = main[0]["image_id"]
    rows = [
        [r["variation"], r["caption"]]
        for r in varied
        if r["image_id"] == image_id and r["variation"] != SHUFFLED
    ]
    examples = (" ".join(with_next(r["tokens"], r["chunk_ends"])) for r in main if r["image_id"] == image_id)
    return f"Captions for {image_id} from {model}:\n" + aligned(
        rows or [[text] for text in dict.fromkeys(examples)]
    )
