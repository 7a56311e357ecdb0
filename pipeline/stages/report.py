"""The report, ablation and compare stages, whose rows may each need the recipe changed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from capsteer.annotate.annotations import STATISTICS
from capsteer.annotate.records import CAPTIONS, IMAGES
from capsteer.common.files import value_digest
from capsteer.common.parquet import read_columns
from capsteer.common.settings import Outcome
from capsteer.evaluate.artifacts import LOG, METRICS_FILE, PREDICTIONS, SCORES, VARIATIONS, read_metrics
from capsteer.pipeline.cache import store
from capsteer.pipeline.cache.stage import Build, Folders, Graph, Stage, dependency_order
from capsteer.pipeline.job import Job
from capsteer.pipeline.recipes.schema import Recipe
from capsteer.pipeline.stages import photos
from capsteer.pipeline.stages.checking import finished_audit
from capsteer.pipeline.stages.features import BOX_FEATURES, GROUND
from capsteer.pipeline.stages.models import MODEL_STAGES, ModelStages, per_model, training_stages

COMPARE = "compare"


@dataclass(frozen=True)
class _RowRecipe:
    """A row of a report: its name, its training stage, and the recipe that this is trained under."""

    name: str
    model: str
    recipe: Recipe


@dataclass(frozen=True)
class TestedModel:
    """A model that a job has tested, with the folders of all stages that this took."""

    job: Job
    model: str  # its label in the job's graph
    baseline: str  # and that of its baseline
    folders: Folders
    remarks: Sequence[str]  # on the job's data

    @property
    def trained(self) -> Path:
        return self.job.external_models.get(self.model) or self.folders[self.model]

    @property
    def predicted(self) -> Path:
        return self.folders[per_model("predict", self.model)]

    @property
    def evaluated(self) -> Path:
        return self.folders[per_model("evaluate", self.model)]


def report_nodes(job: Job, graph: Graph) -> Graph:
    """The report stage, and those that its seeds need.

    Its rows are training stages. A report on any other model is a comparison.
    """
    models = [model for model in report_models(job.recipe) if model in MODEL_STAGES]
    return _report_stages(job, "report", [_RowRecipe(model, model, job.recipe) for model in models], graph)


def ablation_nodes(job: Job, graph: Graph) -> Graph:
    """The ablation stage, and those that its rows need."""
    return _report_stages(job, "ablation", _ablation_rows(job.recipe), graph)


def report_models(recipe: Recipe) -> list[str]:
    """The models that a report shows: those named, or else the lineage of `predict.model`."""
    last = recipe.predict.model
    lineage = training_stages(recipe, last) if last in MODEL_STAGES else [last]
    return list(dict.fromkeys(recipe.report.models or lineage))


def _ablation_rows(recipe: Recipe) -> list[_RowRecipe]:
    """The rows of Zhu et al.'s Table 3. Each that samples takes as many steps as SAT and fine-tuning."""
    sat = recipe.train_sat
    steps = {"batch_photos": sat.batch_photos, "samples": sat.samples}
    alone = {"start": sat.start, "epochs": sat.epochs + recipe.finetune.epochs, **steps}
    return [
        *([] if sat.start_folder else [_RowRecipe("XE", sat.start, recipe)]),
        _RowRecipe("RL", "train-rl", recipe.changed("train-rl", **alone)),
        _RowRecipe("RL + fine-tuning", "finetune", recipe.changed("finetune", **alone)),
        _RowRecipe("SAT", "train-sat", recipe.changed("train-sat", **alone)),
        _RowRecipe("SAT + fine-tuning", "finetune", recipe.changed("finetune", start="train-sat", **steps)),
    ]


def _report_stages(job: Job, name: str, rows: Sequence[_RowRecipe], graph: Graph) -> Graph:
    """The stage that reports on the rows, and the stages that they need beyond `graph`."""
    settings = job.recipe.report
    added: Graph = {}
    # By row, for each seed: the labels of the stages that train, run and score the model.
    runs: dict[str, list[list[str]]] = {row.name: [] for row in rows}
    baselines: dict[str, str] = {}  # the label of each row's
    for row in rows:
        baseline = ModelStages(job, row.recipe).baseline(row.model)
        added |= baseline
        [baselines[row.name]] = baseline
        for seed in dict.fromkeys(settings.seeds) or [None]:
            stages = ModelStages(job, row.recipe if seed is None else _seeded(row, seed))
            added |= stages.of(row.model)
            model = stages.label(row.model)
            runs[row.name].append([model, per_model("predict", model), per_model("evaluate", model)])

    reads: dict[str, list[str]] = {**job.data_source(), "corpus": [CAPTIONS], "annotate": [STATISTICS]}
    for trained, predicted, evaluated in (labels for of_row in runs.values() for labels in of_row):
        reads |= {trained: [LOG], predicted: [PREDICTIONS, VARIATIONS], evaluated: [METRICS_FILE, SCORES]}
    reads |= {label: [METRICS_FILE] for label in baselines.values()}
    # The report quotes every manifest behind it.
    reads = {label: reads.get(label, []) for label in dependency_order(graph | added, list(reads))}

    def run(build: Build) -> Outcome:
        from capsteer.evaluate.report.page import write_report
        from capsteer.evaluate.report.runs import ReportRow, Run

        inputs = build.inputs
        models = [
            ReportRow(
                row,
                [
                    Run(inputs[trained], inputs[predicted], inputs[evaluated], inputs.get(GROUND))
                    for trained, predicted, evaluated in of_row
                ],
                inputs[baselines[row]],
            )
            for row, of_row in runs.items()
        ]
        manifests = {label: store.read_manifest(folder) or {} for label, folder in inputs.items()}
        gallery = photos.gallery(job, inputs, finished_audit(job, inputs))
        shown = models, gallery, settings.photos, manifests
        return write_report(
            job.recipe.description, *shown, build.out, data_remarks(graph, inputs), job.dataset
        )

    def outside(inputs: Folders) -> dict[str, str]:
        return {
            "the results shown": value_digest([[label, folder.name] for label, folder in inputs.items()]),
            "the rows": value_digest([job.recipe.description, list(runs.items())]),
            "the remarks": value_digest(data_remarks(graph, inputs)),
            "the data set's name": value_digest(job.dataset),
            "the photos shown": _shown_photos_digest(job, inputs),
            **_audit_shown(job, inputs),
        }

    return added | {name: Stage(name, 6, run, {"report": settings}, ["photos"], reads, outside)}


def _seeded(row: _RowRecipe, seed: int) -> Recipe:
    """The row's recipe, with this seed in every stage that trains its model."""
    recipe = row.recipe
    for stage in training_stages(recipe, row.model):
        recipe = recipe.changed(stage, seed=seed)
    return recipe


def compare_stage(rows: Mapping[str, TestedModel], differences: Mapping[str, Sequence[str]]) -> Stage:
    """The stage for these rows, by label. `differences` has each row's value of the settings that differ."""
    first = next(iter(rows.values()))
    datasets = ", ".join(dict.fromkeys(row.job.dataset for row in rows.values()))
    folders: dict[Path, str] = {}  # a shared result goes by the first row that has it
    for name, row in rows.items():
        for label, folder in {**row.folders, row.model: row.trained}.items():
            folders.setdefault(folder, f"{label} ({name})")
    manifests = {
        label: manifest for folder, label in folders.items() if (manifest := store.read_manifest(folder))
    }

    def run(build: Build) -> Outcome:
        from capsteer.evaluate.report.page import write_report
        from capsteer.evaluate.report.runs import ReportRow, Run

        models = [
            ReportRow(
                name,
                [Run(row.trained, row.predicted, row.evaluated, row.folders.get(GROUND))],
                row.folders[row.baseline],
                read_metrics(row.evaluated).get("references", ""),
            )
            for name, row in rows.items()
        ]
        gallery = photos.gallery(first.job, first.folders, finished_audit(first.job, first.folders))
        shown = models, gallery, first.job.recipe.report.photos, manifests
        title = f"A comparison of {len(rows)} models" if len(rows) > 1 else first.job.recipe.description
        return write_report(title, *shown, build.out, first.remarks, datasets, differences)

    def outside(_: Folders) -> dict[str, str]:
        shown = [[label, manifest["key"], manifest["files"]] for label, manifest in manifests.items()]
        return {
            "the results shown": value_digest(shown),
            "the rows": value_digest(
                [list(rows), differences, datasets, first.remarks, first.job.recipe.description]
            ),
            "the photos shown": _shown_photos_digest(first.job, first.folders),
            **_audit_shown(first.job, first.folders),
        }

    settings = {"report": first.job.recipe.report}
    return Stage(COMPARE, 2, run, settings, ["photos"], outside=outside)


def data_remarks(graph: Graph, inputs: Folders) -> list[str]:
    """Where the splits come from, how the data was read, and any leak."""
    labels = [label for label in ("corpus", "annotate", "features", BOX_FEATURES) if label in inputs]
    found = (remark for label in labels for remark in graph[label].remarks(inputs, inputs[label]))
    return list(dict.fromkeys(found))


def _audit_shown(job: Job, inputs: Folders) -> dict[str, str]:
    folder = finished_audit(job, inputs)
    return {"the audit": folder.name} if folder else {}


def _shown_photos_digest(job: Job, inputs: Folders) -> str:
    """The digest of the photos that a report may show. Extracted features have it in their key already."""
    if job.recipe.features.detector_entry.finds_regions:
        return ""
    splits = dict(zip(*read_columns(inputs["corpus"] / IMAGES, "image_id", "split"), strict=True))
    paths = photos.photo_paths(job, inputs).items()
    return value_digest(
        photos.digests(job, {name: path for name, path in paths if splits[name] == job.recipe.predict.split})
    )
