"""A model as a folder to hand on: its weights, its description, and a model card for people to read."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

import yaml

from capsteer.annotate.signals.controls import Controls
from capsteer.common.console import filled_columns, say
from capsteer.common.errors import UserError
from capsteer.common.files import atomic_folder, check_new, damaged, file_digest, scratch_beside
from capsteer.common.user_code import CODE, is_pinned
from capsteer.evaluate.artifacts import read_metrics
from capsteer.evaluate.caveats import caveats_of
from capsteer.evaluate.metrics.registry import heading, keys_in
from capsteer.evaluate.report.formats import Table, markdown_text, to_markdown
from capsteer.pipeline.cache import store
from capsteer.pipeline.cache.history import History, history_of
from capsteer.pipeline.cache.revisions import pinned
from capsteer.pipeline.cache.store import Origin
from capsteer.pipeline.recipes.schema import DEFAULT_VALUES
from capsteer.pipeline.runs.listing import value_text
from capsteer.pipeline.stages.models import MODEL_STAGES
from capsteer.train.folders import WEIGHTS
from capsteer.train.migrate import weight_files
from capsteer.train.model_config import ModelConfig

README = "README.md"
SCORES = (*keys_in("quality"), "control_precision", "adherence", "bad_endings", "repeated_trigrams")


def export_model(model: Path, out: Path, overwrite: bool = False) -> None:
    """Write the model to the folder `out`, once it is whole. `overwrite` replaces only files of its names."""
    if not (overwrite and out.is_dir()):
        check_new(out, may_be_empty_folder=True)
    elif store.read_manifest(out):
        raise UserError(f"{out} is a result in a work folder. Export to another folder.")
    elif ((pointer := out / "pointer") / WEIGHTS).is_file() and len(weight_files(pointer)) > 1:
        raise UserError(f"{pointer} needs the weights that this would replace. Export to another folder.")
    history = history_of(model)
    recorded = history.manifests.get(model, {}).get("files", {}).get(WEIGHTS)
    config = ModelConfig.load(model)
    if recorded and recorded["sha256"] != file_digest(model / WEIGHTS):
        raise damaged(model / WEIGHTS)
    config = config.model_copy(update={"features": pinned(config.features, history.work)})
    with _into(out) if overwrite and out.is_dir() else atomic_folder(out) as folder:
        _copy_weights(model, folder)
        config.save(folder)
        text = "\n\n".join(_paragraphs(out.absolute().name, config, history, model))
        (folder / README).write_text(text + "\n", encoding="utf-8", errors="replace")
    for need in _needs(config):
        say(f"note: {need}")


@contextmanager
def _into(folder: Path) -> Iterator[Path]:
    """A temporary folder whose files move into `folder` once the block has written them all."""
    with scratch_beside(folder / WEIGHTS) as scratch:
        yield scratch
        for file in store.files_below(scratch):
            target = folder / file.relative_to(scratch)
            target.parent.mkdir(exist_ok=True)
            file.replace(target)


def _copy_weights(model: Path, folder: Path) -> None:
    from capsteer.train.checkpoint import read_weights, write_weights

    if len(weight_files(model)) > 1:
        write_weights(folder, read_weights(model))
    else:
        shutil.copyfile(model / WEIGHTS, folder / WEIGHTS)


def _paragraphs(name: str, config: ModelConfig, history: History, model: Path) -> Iterator[str]:
    """The model card, in the hub's form: metadata, and then Markdown."""
    header = {
        "library_name": "capsteer",
        "pipeline_tag": "image-to-text",
        "language": config.annotate.language,
        "tags": ["image-captioning", "controllable-captioning"],
    }
    if config.model.base and not Path(config.model.base).is_absolute():
        header["base_model"] = config.model.base
    yield f"---\n{yaml.safe_dump(header, sort_keys=False)}---"
    yield f"# {markdown_text(name)}"
    yield markdown_text(
        f"An image captioner of the architecture {config.model.architecture}, exported by capsteer "
        f"{metadata.version('capsteer')}. It writes up to {config.model.max_words} words, from the "
        f"features of {config.features.detector}."
    )
    yield "## Use"
    yield "MODEL is this folder, or its repository on huggingface.co."
    box = " --box 10,20,200,180" if config.model.takes_regions else ""
    yield f"```sh\ncapsteer caption photo.jpg --model MODEL{box}\n```"
    yield from map(markdown_text, _needs(config))
    signals = Controls.from_settings(config.annotate, config.model.controls).signals
    if rows := [[signal.name, ", ".join(map(str, signal.levels))] for signal in signals]:
        yield "Steer it with `--words`, `--tense` or `--level SIGNAL=LEVEL`."
        yield _table(["signal", "levels"], rows)
    if config.model.reads_keywords:
        yield "It is trained to take words: `--include`, `--call` and the names of regions."
    yield "## Training"
    yield from _training(config, history, model)
    yield "## Scores"
    yield from _scores(history, model)
    yield "## Limits"
    yield (
        "It may name things that a photo does not show, and it repeats the habits and biases of its training "
        "captions. Check a caption before you rely on it. The terms of its training data, and of the "
        "pretrained networks that it reads, may reach to this model."
    )


def _needs(config: ModelConfig) -> Iterator[str]:
    """What another machine needs beyond the folder."""
    for setting in sorted(config.features.deciding() & {"weights", "backbone", "config"}):
        if (path := Path(getattr(config.features, setting))).is_absolute():
            yield f"It needs {path.name}, which is not included. Name it with --set features.{setting}=PATH."
    if not config.features.detector_entry.finds_regions:
        yield "Its features were imported. Name their detector with --set features.detector=NAME."
    for source in (config.model.architecture, *config.annotate.extra_signals):
        if is_pinned(source):
            yield f"It runs {CODE}/{source}.py. Read that file, and allow it with: capsteer trust FILE"
        elif source in config.annotate.extra_signals:
            yield f"It needs the package that provides the signal {source}."


def _training(config: ModelConfig, history: History, model: Path) -> Iterator[str]:
    if config.trained_on:
        yield markdown_text(f"It is or comes from a model that was trained on {config.trained_on}")
    if config.model_labelled:
        yield "Its training regions are model-labelled: a detector located the captions' phrases."
    if not (manifest := history.manifests.get(model)):
        yield "Its folder has no further record of its training."
        return
    lineage = [history.manifests[folder] for folder in history.lineage(model)]
    recipe = manifest.get("recipe", {})
    dataset = recipe.get("report", {}).get("dataset") or Path(Origin.of(manifest).data).name
    dataset = dataset or ("generated scenes" if "scenes" in recipe else "not recorded")
    counts = next((each["counts"] for each in lineage if each["stage"] == "corpus"), {})
    sizes = "".join(f", {count:,} {name}" for name, count in counts.items())
    stages = ", then ".join(each["stage"] for each in lineage if each["stage"] in MODEL_STAGES)
    yield markdown_text(
        f"Data set: {dataset}{sizes}. Stages: {stages}. These settings differ from the defaults:"
    )
    settings = history.settings(model)
    rows = [
        [key, value_text(settings, key)]
        for key, value in settings.items()
        if value != DEFAULT_VALUES.get(key)
    ]
    yield _table(["setting", "value"], [row for row in rows if not Path(row[1]).is_absolute()])


def _scores(history: History, model: Path) -> Iterator[str]:
    rows: list[list[str]] = []
    caveats: dict[str, list[str]] = {}
    for folder in history.evaluations_of(model):
        stored = read_metrics(folder)
        metrics: dict = dict(stored)
        beam = history.settings(folder).get("predict.beam", "?")
        data = Path(Origin.of(history.manifests[folder]).data).name
        task = f"{metrics['photos']:,} {metrics['split']} photos{data and ' of '}{data}, beam {beam}"
        task += ", strict" if metrics["strict"] else ""
        task += ", any order" if metrics.get("any_order") else ""
        scores = [f"{metrics[name]:.1f}" if name in metrics else "" for name in SCORES]
        if [task, *scores] not in rows:  # the latest has the caveats that hold today
            task += f" (earlier evaluation {len(rows)})" if task in caveats else ""
            caveats[task] = caveats_of(stored)
            rows.append([task, *scores])
    if not rows:
        yield "No evaluation is on record."
        return
    header, *cells = filled_columns([["on", *map(heading, SCORES)], *rows])
    yield "All are times 100. Control precision is the share of captions that meet every level asked for."
    yield to_markdown(Table("", "", header, cells, caveats=caveats)).rstrip()


def _table(header: list[str], rows: list[list[str]]) -> str:
    return to_markdown(Table("", "", header, rows)).rstrip()
