"""What commands print on stdout: a stage's result as plain text or as JSON."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

from capsteer.annotate.chunks.chunker import with_next
from capsteer.annotate.grounding.findings import read_audit, summarise_audit
from capsteer.annotate.grounding.statistics import read_grounding, summarise_grounding
from capsteer.annotate.statistics import read_statistics, summarise
from capsteer.common.console import aligned, say
from capsteer.common.files import read_document
from capsteer.common.parquet import read_table
from capsteer.evaluate.artifacts import (
    AUDIT_PAGE,
    GROUNDING_PAGE,
    PREDICTIONS,
    REPORT,
    SHUFFLED,
    VARIATIONS,
    WARNINGS,
    Metrics,
    is_scored_by_regions,
    read_metrics,
    read_request,
)
from capsteer.evaluate.caveats import PairedTest, caveat_lines, side_by_side
from capsteer.evaluate.metrics.registry import heading, keys_in, keys_with_intervals
from capsteer.evaluate.results import ScoredSystem
from capsteer.pipeline.build import StageResults
from capsteer.pipeline.cache.runner import Step
from capsteer.pipeline.stages.checking import AUDIT
from capsteer.pipeline.stages.models import ADAPT
from capsteer.pipeline.stages.report import COMPARE
from capsteer.pipeline.stages.showcase import SHOWCASE, read_showcase


def print_json(value: object) -> None:
    """Print a command's result as one JSON document."""
    print(json.dumps(value, indent=1))


def print_output(lines: Iterable[object], as_json: bool, document: object) -> None:
    """Print a command's result: as these lines of text, or with --json as that document."""
    if as_json:
        print_json(document)
    else:
        for line in lines:
            print(line)


def print_path(path: Path, as_json: bool, **details: object) -> None:
    """Print the path that a command has written. The details are for JSON alone."""
    print_output([path], as_json, {"path": str(path), **details})


def print_steps(results: StageResults, as_json: bool) -> None:
    """Print a plan."""
    steps = results.steps.values()
    print_output(steps, as_json, [_step_record(step) for step in steps])


def print_result(command: str, results: StageResults, as_json: bool) -> None:
    """Print what a command has built."""
    if results.rows:
        _print_comparison(results, as_json)
    elif as_json:
        print_json(_result_records(command, results))
    else:
        print(*_result_lines(command, results), sep="\n")


def print_systems(systems: Mapping[str, ScoredSystem], as_json: bool, is_comparison: bool = False) -> None:
    """Print a column or a JSON object for each system. A lone one's scores stand without its name.

    A comparison also has a paired test of each two.
    """
    tests = [
        (name, other, key, PairedTest.of(scores - base.scores.per_example[key], base.image_ids))
        for (other, base), (name, system) in combinations(systems.items(), 2)
        for key, scores in system.scores.per_example.items()
        if is_comparison and key in keys_with_intervals()
    ]
    if as_json:
        records = {
            name: {**each.scores.overall, **({"caveats": each.caveats} if each.caveats else {})}
            for name, each in systems.items()
        }
        paired = [{"model": a, "against": b, "metric": key, **test._asdict()} for a, b, key, test in tests]
        # On one line, so that several runs can append to a JSON Lines file.
        print(
            json.dumps({"models": records, "paired": paired} if is_comparison else records.get("", records))
        )
    else:
        columns = [each.scores.overall for each in systems.values()]
        rows = [[heading(key), *(f"{each[key]:.3f}" for each in columns)] for key in columns[-1]]
        print(aligned([["", *systems], *rows] if len(systems) > 1 else rows))
        if tests:
            rows = [[name, other, heading(key), *test.cells()] for name, other, key, test in tests]
            print(f"\n{aligned([['model', 'against', 'metric', 'difference', '95 % interval', 'p'], *rows])}")
    for line in caveat_lines({name: each.caveats for name, each in systems.items()}):
        say(line)


def _step_record(step: Step) -> dict[str, Any]:
    """A stage's state, ready for JSON. It has a path only if its result exists."""
    path = str(step.folder) if step.manifest else None
    return {"stage": step.label, "state": step.state, "reason": step.reason, "path": path}


def _print_comparison(results: StageResults, as_json: bool) -> None:
    report = results.folders[COMPARE] / REPORT
    evaluations = {label: row.evaluated for label, row in results.rows.items()}
    if as_json:
        [record] = _result_records(COMPARE, results)
        print_json([record | {"report": str(report), "models": _metrics(evaluations)}])
    else:
        say(f"\n{_format_scores(evaluations)}\n")
        print(report)


def _result_records(command: str, results: StageResults) -> list[dict[str, Any]]:
    """What a stage's command prints with `--json`: a record for each target, with what the text shows."""
    steps, folders = results.steps, results.folders
    scored = _metrics(_by_model("evaluate", folders))
    records = []
    for target in results.targets:
        folder = folders[target]
        manifest = steps[target].manifest or {}
        record = _step_record(steps[target]) | {"counts": manifest["counts"], "skipped": manifest["skipped"]}
        if command == "annotate":
            record["statistics"] = read_statistics(folder)
        if command == "ground":
            record |= {"grounding": read_grounding(folder), "model_labelled": True}
        if command == AUDIT:
            record["audit"] = read_audit(folder)
        if command == "evaluate":
            record["metrics"] = scored[target.partition(" ")[2]]
        if command in ("report", "ablation", "demo"):
            record["report"] = str(folder / REPORT)
        if command in ("report", "ablation", "demo", ADAPT):
            record["models"] = scored
        if command == "demo":
            record["examples"] = [_examples(*shown) for shown in _most_trained(folders)]
        if SHOWCASE in folders:
            record["starter"] = read_showcase(folders[SHOWCASE])
        records.append(record)
    return records


def _result_lines(command: str, results: StageResults) -> Iterator[str]:
    """What a stage's command prints as text.

    Summaries beside a path go to stderr, so that a script can use the path.
    """
    folders, targets = results.folders, results.targets
    evaluations = _by_model("evaluate", folders)
    if command == "annotate":
        remarks = results.steps["corpus"].remarks
        say(f"\n{summarise(folders[command], remarks)}\n")
    if command == "ground":
        page = folders[command] / GROUNDING_PAGE
        say(f"\n{summarise_grounding(folders[command])}\n\nThe gallery is {page}\n")
    if command == AUDIT:
        say(f"\n{summarise_audit(folders[command])}\n\nThe gallery is {folders[command] / AUDIT_PAGE}\n")
    if command == "report":
        for line in read_document(folders[command] / WARNINGS)["warnings"]:
            say(line)
    if command in ("ablation", ADAPT):
        say(f"\n{_format_scores(evaluations)}\n")
    if command == ADAPT:
        say("The model for use has learned from these photos too. `caption` with this recipe takes it.")

    if command == "demo":
        yield from (_example_table(*shown) + "\n" for shown in _most_trained(folders))
        yield _format_scores(evaluations)
        yield f"\nThe report is {folders['report'] / REPORT}"
        if "scenes" in folders:
            yield f"The scenes and their captions are generated; they are in {folders['scenes']}"
        if SHOWCASE in folders:
            yield from _showcase_lines(folders[SHOWCASE])
    elif command == "evaluate":
        yield _format_scores({target.partition(" ")[2]: folders[target] for target in targets})
    elif command in ("report", "ablation"):
        yield str(folders[command] / REPORT)
    else:
        yield from (str(folders[target]) for target in targets)


def _showcase_lines(folder: Path) -> Iterator[str]:
    for photo in read_showcase(folder):
        yield f"\nThe starter on scikit-image's {photo['image']} ({photo['credit']}):"
        rows = [
            [f"length={c['length']}", f"tense={c['tense']}", c["caption"], c.get("note", "")]
            for c in photo["captions"]
        ]
        yield aligned(rows)
    yield "\nTry your own: capsteer caption photo.jpg --model starter --words 12"


def _by_model(stage: str, folders: Mapping[str, Path]) -> dict[str, Path]:
    """The folders of a stage that runs once for each model, by the model's label."""
    prefix = f"{stage} "
    return {label.removeprefix(prefix): path for label, path in folders.items() if label.startswith(prefix)}


def _metrics(evaluations: Mapping[str, Path]) -> dict[str, Metrics]:
    """The metrics in these evaluate folders, with all their caveats."""
    return side_by_side({model: read_metrics(folder) for model, folder in evaluations.items()})


def _most_trained(folders: Mapping[str, Path]) -> list[tuple[str, Path]]:
    """The label and the predict folder of the last model of each architecture."""
    predictions = _by_model("predict", folders).items()
    last = {read_request(path)["architecture"]: (model, path) for model, path in predictions}
    return list(last.values())


def _format_scores(evaluations: Mapping[str, Path]) -> str:
    """The scores in these evaluate folders, by model: a table for each protocol and test set."""
    metrics = _metrics(evaluations)
    tables: dict[tuple[bool, str, int], dict[str, Any]] = {}
    for model, scores in metrics.items():
        test = is_scored_by_regions(scores), scores["split"], scores["photos"]
        tables.setdefault(test, {})[model] = scores
    columns = keys_in("quality", "truth", "control")
    parts = [
        _table(rows, "the references of each region sequence", [*columns, *keys_in("pointing"), "diversity"])
        if by_region
        else _table(rows, "all references of each", columns)
        for (by_region, *_), rows in sorted(tables.items(), key=lambda item: item[0][0])
    ]
    if lines := caveat_lines({model: scores["caveats"] for model, scores in metrics.items()}):
        parts.append("\n".join(lines))
    unavailable = {
        name: reason for scores in metrics.values() for name, reason in scores["unavailable"].items()
    }
    parts += [f"{name} is unavailable. {reason}" for name, reason in unavailable.items()]
    return "\n\n".join(parts)


def _table(metrics: Mapping[str, Mapping[str, Any]], references: str, names: Sequence[str]) -> str:
    columns = [name for name in names if any(name in scores for scores in metrics.values())]
    rows = [["model", *map(heading, columns)]]
    for model, scores in metrics.items():
        label = model + " --strict" * scores["strict"] + " --any-order" * scores.get("any_order", False)
        rows.append([label, *(f"{scores[name]:.1f}" if name in scores else "" for name in columns)])
    first = next(iter(metrics.values()))
    return f"Scores on {first['photos']:,} {first['split']} photos, against {references}:\n{aligned(rows)}"


def _example_table(model: str, predictions: Path) -> str:
    """The first photo's captions as text, level by level, or else for each of its region sequences."""
    examples = _examples(model, predictions)
    rows = [list(caption.values()) for caption in examples["captions"]]
    return f"Captions for {examples['image_id']} from {model}:\n{aligned(rows)}"


def _examples(model: str, predictions: Path) -> dict[str, Any]:
    main, varied = (
        read_table(predictions / name).slice(0, 100).to_pylist() for name in (PREDICTIONS, VARIATIONS)
    )
    image_id = main[0]["image_id"]
    captions = [
        {"variation": row["variation"], "caption": row["caption"]}
        for row in varied
        if row["image_id"] == image_id and row["variation"] != SHUFFLED
    ]
    if not captions:
        rows = [row for row in main if row["image_id"] == image_id]
        texts = dict.fromkeys(" ".join(with_next(row["tokens"], row["chunk_ends"])) for row in rows)
        captions = [{"caption": text} for text in texts]
    return {"model": model, "image_id": image_id, "captions": captions}
