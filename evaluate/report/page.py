"""The report stage: report.html, and each of its tables as Markdown, CSV and LaTeX."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from capsteer.annotate.corpus.leaks import leak_caveats
from capsteer.annotate.grounding.findings import leaks, read_audit
from capsteer.annotate.statistics import describe_corrections, read_statistics, split_rows
from capsteer.common.files import write_document
from capsteer.common.settings import Outcome
from capsteer.evaluate.artifacts import REPORT, TABLES, WARNINGS
from capsteer.evaluate.caveats import caveat_lines, side_by_side
from capsteer.evaluate.metrics.registry import HEADLINE_METRICS, MAIN_METRIC, heading
from capsteer.evaluate.report.formats import FORMATS, Table
from capsteer.evaluate.report.gallery import Card, Gallery, audit_section, grounding_section, render
from capsteer.evaluate.report.papers import has_table_3_rewards
from capsteer.evaluate.report.runs import ReportRow
from capsteer.evaluate.report.tables import score_tables

# The title of each curve, by its key in a training stage's log.
CURVES = {
    "val_cider": "Validation CIDEr-D",
    "val_accuracy": "Validation token accuracy",
    "val_control": "Validation control precision",
    "loss": "Cross-entropy loss",
    "reward": "Reward of samples",
    "control_precision": "Control precision of samples",
    "bad_endings": "Bad endings of samples",
}
LINE_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


def write_report(
    title: str,
    models: Sequence[ReportRow],
    gallery: Gallery,
    photos: int,
    manifests: Mapping[str, Mapping[str, Any]],
    out: Path,
    remarks: Sequence[str] = (),
    dataset: str = "",
    differences: Mapping[str, Sequence[str]] | None = None,
) -> Outcome:
    """Write the page and its tables to `out`.

    `photos` is the size of a gallery, and `manifests` are those of the stages behind the models, by label.
    `remarks` are about the data, such as the source of its splits, and `dataset` is its name. A comparison
    has `differences`: each model's value of the settings that differ.
    The gallery is of the first model's corpus.
    """
    statistics = read_statistics(gallery.annotations)
    scores = score_tables(models, statistics, has_table_3_rewards(manifests.values()))
    beside = side_by_side({model.name: model.metrics for model in models})
    caveats = {name: metrics["caveats"] for name, metrics in beside.items()}
    header, *rows = split_rows(statistics)
    corpus = Table(
        "annotations", "Annotations", header, rows, f"The vocabulary has {statistics['vocabulary']:,} words."
    )
    if differences:
        rows = [[key, *values] for key, values in differences.items()]
        note = "A setting is left out where only one of the models has it, or has recorded it."
        header = ["setting", *(model.name for model in models)]
        scores.insert(0, Table("differences", "What differs", header, rows, note))
    examples, worst = _cards(models, gallery, photos, is_comparison=differences is not None)

    tables = [_with_caveats(table, caveats) for table in scores]  # the page has them once, at its top
    tables += [corpus, _captions("examples", examples), _captions("worst", worst)]
    grounding = gallery.grounded and grounding_section(gallery.corpus, gallery.grounded)
    tables += [grounding.table] if grounding else []
    _write_tables(tables, dataset, out / TABLES)
    audit = read_audit(gallery.audited) if gallery.audited else None
    leaked = leak_caveats(leaks(audit)) if audit else []
    warnings = [*caveat_lines(caveats), *(f"warning: by the audit, {line}" for line in leaked)]
    write_document(out / WARNINGS, {"warnings": warnings})

    render(
        "report.html",
        gallery,
        out / REPORT,
        title=title,
        dataset=dataset,
        warnings=warnings,
        grounding=grounding,
        audit=audit and audit_section(audit),
        corrections=describe_corrections(statistics),
        models=models,
        headlines={key: heading(key) for key in HEADLINE_METRICS},
        main_metric=heading(MAIN_METRIC),
        scores=scores,
        unavailable={
            name: why for model in models for name, why in model.first.metrics["unavailable"].items()
        },
        curves=list(_training_curves(models)),
        corpus=corpus,
        statistics=statistics,
        remarks=remarks,
        examples=examples,
        worst=worst,
        manifests=manifests,
    )
    return Outcome({"models": len(models), "tables": len(tables)})


def _with_caveats(table: Table, caveats: Mapping[str, Sequence[str]]) -> Table:
    """The table with the caveats on the models that its rows name. A paper's row has none."""
    columns = [place for place, name in enumerate(table.header) if name in ("model", "against")]
    names = (row[place] for row in table.rows for place in columns)
    return replace(table, caveats={name: caveats.get(name, []) for name in names})


def _cards(
    models: Sequence[ReportRow], gallery: Gallery, photos: int, is_comparison: bool
) -> tuple[dict[str, list[Card]], dict[str, list[Card]]]:
    """The cards of the examples and those of the worst captions, each by the name of a model."""
    in_gallery = [model for model in models if model.references == models[0].references]
    # The last model of each kind is the most trained.
    shown = list({model.first.points: model for model in in_gallery}.values())
    examples = {model.name: gallery.across_levels(model.first, photos) for model in shown}
    alike = {model.name: model.first for model in in_gallery if model.first.points == models[0].first.points}
    if is_comparison and len(alike) > 1:
        examples = {"each model": gallery.across_models(alike, photos)} | examples
    worst = {model.name: gallery.worst(model.first, photos // 2) for model in shown}
    return examples, worst


def _captions(name: str, cards: Mapping[str, Sequence[Card]]) -> Table:
    rows = [
        [model, card.image_id, label, " ".join(words for words, _ in spans), next(iter(card.references), "")]
        for model, of_model in cards.items()
        for card in of_model
        for label, spans in card.lines
    ]
    return Table(name, name, ["model", "photo", "note", "caption", "first reference"], rows)


def _write_tables(tables: Sequence[Table], dataset: str, folder: Path) -> None:
    """Write each table in every format."""
    folder.mkdir(exist_ok=True)
    for table in tables:
        for suffix, write in FORMATS.items():
            (folder / f"{table.name}.{suffix}").write_bytes(write(table).encode(errors="replace"))
        with (folder / f"{table.name}.tex").open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"% Data set: {' '.join(dataset.split())}. The table needs the package booktabs.\n")


def _training_curves(models: Sequence[ReportRow]) -> Iterator[tuple[str, bytes]]:
    """A title and an SVG drawing for each of the `CURVES` that some model logged."""
    for key, title in CURVES.items():
        figure = Figure((4.2, 2.8), layout="constrained")
        axes = figure.subplots()
        for number, model in enumerate(models):
            log = model.first.log
            # A policy loss has no scale.
            if log and key in log[0] and not (key == "loss" and "reward" in log[0]):
                epochs, values = ([entry[name] for entry in log] for name in ("epoch", key))
                colour = LINE_COLOURS[number % len(LINE_COLOURS)]
                axes.plot(epochs, values, ".-", color=colour, label=model.name.replace("$", r"\$"))
        if axes.lines:
            axes.set_xlabel("epoch of the stage")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.spines[["top", "right"]].set_visible(False)
            axes.grid(alpha=0.25)
            axes.legend(frameon=False, fontsize="small")
            drawing = io.BytesIO()
            with rc_context({"svg.hashsalt": "capsteer"}):  # the same results give the same file
                figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
            yield title, drawing.getvalue()
