"""The model card of an export, which tells people how to use the model, and how it was trained and scored."""

from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import yaml

from capsteer.annotate.signals.controls import Controls
from capsteer.common.console import filled_columns
from capsteer.common.user_code import CODE, is_pinned
from capsteer.evaluate.artifacts import read_metrics
from capsteer.evaluate.caveats import caveats_of
from capsteer.evaluate.metrics.registry import heading, keys_in
from capsteer.evaluate.report.formats import Table, markdown_text, to_markdown
from capsteer.pipeline.cache.history import History
from capsteer.pipeline.cache.store import Origin
from capsteer.pipeline.recipes.schema import DEFAULT_VALUES
from capsteer.pipeline.runs.listing import value_text
from capsteer.pipeline.stages.models import ADAPT, STAGES_WITH_MODELS
from capsteer.train.model_config import ModelConfig

SCORES = (*keys_in("quality"), "control_precision", "adherence", "bad_endings", "repeated_trigrams")
GETTING_CAPSTEER = (
    "capsteer is installed from its source repository, with `pip install git+URL` or with `pip install .` in "
    "a copy of it. If you lack the address, ask whoever gave you this model."
)


def own_card(name: str, config: ModelConfig, history: History, model: Path) -> Iterator[str]:
    """The paragraphs of the card of a model for capsteer."""
    # The hub would take a model that names its `base_model` for an adapter that transformers loads.
    yield _metadata(config, library_name="capsteer", tags=["image-captioning", "controllable-captioning"])
    yield f"# {markdown_text(name)}"
    yield markdown_text(
        f"An image captioner of the architecture {config.model.architecture}, exported by capsteer "
        f"{metadata.version('capsteer')}. It writes up to {config.model.max_words} words, from the "
        f"features of {config.features.detector}."
    )
    yield "## Use"
    yield f"MODEL is this folder, or its repository on huggingface.co. {GETTING_CAPSTEER}"
    if config.model.entry.adapts_base:
        yield "Only capsteer loads it. For transformers and `peft`, export it with `--format peft`."
    box = " --box 10,20,200,180" if config.model.takes_regions else ""
    yield f"```sh\ncapsteer caption photo.jpg --model MODEL{box}\n```"
    yield from map(markdown_text, needs(config))
    signals = Controls.from_settings(config.annotate, config.model.controls).signals
    if rows := [[signal.name, ", ".join(map(str, signal.levels))] for signal in signals]:
        yield "Steer it with `--words`, `--tense` or `--level SIGNAL=LEVEL`."
        yield _table(["signal", "levels"], rows)
    if config.model.reads_keywords:
        yield "It is trained to take words: `--include`, `--call` and the names of regions."
    yield from _record(config, history, model)


def peft_card(name: str, config: ModelConfig, history: History, model: Path, code: str) -> Iterator[str]:
    """The paragraphs of the card of an adapter for `peft`, with the `code` that runs it."""
    base = config.model.base
    on_hub = {} if Path(base).is_absolute() else {"base_model": base}
    yield _metadata(config, library_name="peft", tags=["image-captioning", "lora"], **on_hub)
    yield f"# {markdown_text(name)}"
    yield markdown_text(
        f"An adapter that makes {base if on_hub else Path(base).name} caption photos, exported by capsteer "
        f"{metadata.version('capsteer')}."
    )
    yield "## Use"
    yield "After `pip install torch torchvision transformers 'peft>=0.18' pillow`, in this folder:"
    yield f"```python\n{code}\n```"
    yield (
        "The adapter is an activated LoRA: it acts only on the caption, after exactly that prompt. So it "
        "cannot be merged into the base model, and `peft` gives it no beam search."
    )
    if habits := config.style.describe():
        yield markdown_text(
            f"It writes plain sentences. The last lines of the code make them {'; '.join(habits)}."
        )
    yield "## What needs capsteer"
    yield (
        "This adapter takes no requests. Asking for a length, a limit on characters, a tense, words to "
        "include or avoid, or regions to describe needs capsteer, and the model as `capsteer export-model` "
        f"writes it without `--format`. {GETTING_CAPSTEER}"
    )
    yield "The sections below are of that model. The adapter was fitted to its captions, and was not scored."
    yield from _record(config, history, model)


def _metadata(config: ModelConfig, **fields: object) -> str:
    """What the hub reads of a card."""
    header = {**fields, "pipeline_tag": "image-to-text", "language": config.annotate.language}
    return f"---\n{yaml.safe_dump(header, sort_keys=False)}---"


def _record(config: ModelConfig, history: History, model: Path) -> Iterator[str]:
    """The sections that every card ends with."""
    yield "## Training"
    yield from _training(config, history, model)
    yield "## Scores"
    if model.parent.name == ADAPT and (scored := history.lineage(model)[:-1]):
        yield "These are of the same training without the held-out photos, which this model has learned too."
        model = next((folder for folder in scored if folder.parent.name == "train-xe"), model)
    yield from _scores(history, model)
    yield "## Limits"
    yield (
        "It may name things that a photo does not show, and it repeats the habits and biases of its training "
        "captions. Check a caption before you rely on it."
    )
    yield "## Terms"
    if config.trained_on:
        yield markdown_text(f"It is or comes from a model that was trained on {config.trained_on}")
    yield (
        "capsteer is under the MIT licence, and sets no terms on the models that it trains. Those of the "
        "training data, and of the pretrained networks that the model reads, may reach to it. capsteer does "
        "not know the terms of a data set that it is given: ask whoever trained the model."
    )


def needs(config: ModelConfig) -> Iterator[str]:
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
    stages = ", then ".join(each["stage"] for each in lineage if each["stage"] in STAGES_WITH_MODELS)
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
