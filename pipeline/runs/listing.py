"""The trained models and named results of a work folder, and the settings that tell them apart."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from capsteer.annotate.annotations import ANNOTATIONS
from capsteer.common.errors import UserError
from capsteer.common.files import read_document
from capsteer.evaluate.artifacts import Metrics, read_metrics
from capsteer.evaluate.caveats import caveats_of, side_by_side
from capsteer.extract.settings import FeatureSettings
from capsteer.extract.store.files import EXTRACTOR
from capsteer.pipeline.cache import migrate
from capsteer.pipeline.cache.history import History, SettingValues, history_of
from capsteer.pipeline.cache.names import NamedRun, named_runs
from capsteer.pipeline.cache.revisions import pinned
from capsteer.pipeline.cache.stage import main_settings_first
from capsteer.pipeline.cache.store import Origin
from capsteer.pipeline.recipes.loader import as_override
from capsteer.pipeline.recipes.schema import DEFAULT_VALUES, by_key
from capsteer.pipeline.stages.models import STAGES_WITH_MODELS
from capsteer.train.folders import MODEL_CONFIG

# Training chooses these settings, so only model.json has them.
BASE_MODEL_KEYS = [f"{section}.{key}" for section in ("model", "pointer") for key in ("base", "revision")]
# model.json has these too, but they change no model.
IGNORED_KEYS = ("features.source", "features.batch_photos", "features.save_seconds")
# Digests of a model's inputs, by their name in a table. They tell models apart whose settings are equal.
INPUT_DIGESTS = {"annotations": f"annotate/{ANNOTATIONS}", "features": f"features/{EXTRACTOR}"}


@dataclass
class ListedRun:
    """A model, or a named result of any stage."""

    name: str
    stage: str
    folder: Path
    origin: Origin
    state: str = ""  # "missing" or "damaged", if it is not whole
    settings: SettingValues = field(default_factory=dict)  # those that differ among its origin's runs
    validation: float | None = None  # the CIDEr-D of its best epoch
    metrics: Metrics | None = None  # of the evaluation that its name pins, or else of its latest

    @property
    def label(self) -> str:
        """Its name, or else the end of its folder."""
        return self.name or "/".join(self.folder.parts[-2:])


def list_runs(work: Path) -> dict[Origin, list[ListedRun]]:
    """Every model once for each of its names, the oldest first, and then the other named results."""
    history = History(work)
    runs = named_runs(work)
    named = {work / run.model for run in runs if run.model}
    listed = [
        _listed_model(history, folder, None)
        for folder in history.of_stage(*STAGES_WITH_MODELS)
        if folder not in named
    ]
    for run in runs:
        if run.model:
            listed.append(_listed_model(history, work / run.model, run))
        else:
            state = "" if work / run.result in history.manifests else "missing"
            listed.append(ListedRun(run.name, run.stage, work / run.result, run.origin, state))
    ages = {folder: age for age, folder in enumerate(history.of_stage(*STAGES_WITH_MODELS))}
    by_origin = defaultdict(list)
    for each in sorted(listed, key=lambda each: ages.get(each.folder, len(ages))):
        by_origin[each.origin].append(each)
    for group in by_origin.values():
        keys = differing_keys([each.settings for each in group])
        scored = side_by_side({each.label: each.metrics for each in group if each.metrics})
        for each in group:
            each.metrics = scored.get(each.label)
            each.settings = {key: each.settings[key] for key in keys if key in each.settings}
    return by_origin


def _listed_model(history: History, folder: Path, run: NamedRun | None) -> ListedRun:
    own = history if folder in history.manifests else history_of(folder)
    manifest = own.manifests.get(folder, {})
    origin = run.origin if run else Origin.of(manifest)
    listed = ListedRun(run.name if run else "", manifest.get("stage", "model"), folder, origin)
    listed.validation = manifest.get("counts", {}).get("validation CIDEr-D")
    named = history.work / run.result if run and run.stage == "evaluate" else None
    try:
        listed.settings = model_settings(own, folder)
        if evaluated := named or next(iter(history.evaluations_of(folder)), None):
            metrics = read_metrics(evaluated)
            listed.metrics = metrics | {"caveats": caveats_of(metrics)}  # here, where damage is caught
            tested = history.settings(evaluated).items()
            listed.settings |= {key: value for key, value in tested if key.startswith("predict.")}
    except OSError:
        listed.state = "missing"
    except (UserError, LookupError, TypeError, AttributeError):  # one model must not hide the others
        listed.state = "damaged"
    return listed


def model_settings(history: History, model: Path) -> SettingValues:
    """The settings behind a model, with the digests of the data that it was trained on.

    A model that is no result of the work folder has only the settings in its model.json.
    """
    config = read_document(model / MODEL_CONFIG)
    section = "pointer" if "average_pooled" in config["model"] else "model"
    stored = by_key(
        {"features": config["features"], "annotate": config["annotate"], section: config["model"]}
    )
    values = history.settings(model) or {key: stored[key] for key in stored if key not in IGNORED_KEYS}
    values |= {key: stored[key] for key in BASE_MODEL_KEYS if key in stored}
    features = pinned(FeatureSettings.model_construct(**config["features"]), history.work)
    for setting, source in (("weights", features.weights_or_default), ("backbone", features.backbone)):
        # A revision is a key of its own, because it counts only where two models have recorded one.
        values[f"features.{setting}"], _, revision = source.partition("@")
        values |= {f"features.{setting}_revision": revision[:8]} if revision else {}
    inputs = history.manifests.get(model, {}).get("inputs", {})
    digests = {name: inputs[file][:8] for name, file in INPUT_DIGESTS.items() if file in inputs}
    return migrate.with_added_settings(values, DEFAULT_VALUES) | digests


def differing_keys(rows: Sequence[SettingValues]) -> list[str]:
    """The keys that two of the rows have with different values.

    The digests of inputs are among them only if the settings alone do not tell the rows apart.
    """
    keys = dict.fromkeys(key for row in rows for key in row)
    found = [key for key in keys if len({value_text(row, key) for row in rows if key in row}) > 1]

    def distinct(keys: Collection[str]) -> int:
        return len({tuple(value_text(row, key) for key in keys) for row in rows})

    needs_digests = distinct(keys) > distinct(keys.keys() - INPUT_DIGESTS.keys())
    return main_settings_first(key for key in found if needs_digests or key not in INPUT_DIGESTS)


def short_keys(keys: Sequence[str]) -> dict[str, str]:
    """Each key without its section, unless another key has the same name."""
    names = [key.rpartition(".")[2] for key in keys]
    return {key: name if names.count(name) == 1 else key for key, name in zip(keys, names, strict=True)}


def value_text(row: SettingValues, key: str) -> str:
    """A row's value as --set takes it, or nothing if its model has no such setting."""
    if isinstance(row.get(key), float):
        return str(row[key]).removesuffix(".0")
    return (as_override("", row[key])[1:] or '""') if key in row else ""
