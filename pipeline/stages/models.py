"""The stages that train, run and score a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import get_args

from capsteer.annotate.annotations import ANNOTATIONS, FREQUENCIES, SCHEME, VOCABULARY
from capsteer.annotate.chunks.mentions import BOXES
from capsteer.annotate.corpus.photo_lookup import photo_files
from capsteer.annotate.records import CAPTIONS
from capsteer.common.errors import UserError
from capsteer.common.files import value_digest, write_document
from capsteer.common.parquet import read_columns
from capsteer.common.photo_names import PhotoNames
from capsteer.common.settings import Outcome
from capsteer.evaluate.artifacts import METRICS_FILE, PREDICTIONS, REQUEST, VARIATIONS, read_metrics
from capsteer.evaluate.metrics.chair import Objects
from capsteer.evaluate.metrics.registry import BASELINE_METRICS, METRICS, OBJECTS, Sight
from capsteer.evaluate.protocols import evaluate_predictions
from capsteer.evaluate.scorer import installed_metrics
from capsteer.extract.store.files import EXTRACTOR, REGIONS
from capsteer.pipeline.cache import store
from capsteer.pipeline.cache.revisions import as_loaded
from capsteer.pipeline.cache.stage import Build, Folders, Graph, Stage, all_settings_but
from capsteer.pipeline.job import Job
from capsteer.pipeline.recipes.schema import Recipe
from capsteer.pipeline.sight import object_files, sight_of_stores
from capsteer.pipeline.stages import photos
from capsteer.pipeline.stages.checking import TRAINING_EMBEDDINGS, checker, more_photo_labels, scoring_models
from capsteer.pipeline.stages.features import BOX_FEATURES, FROM_CORPUS, GROUND, GROUND_FEATURES
from capsteer.pipeline.stages.ground import MARKUP, has_markup
from capsteer.pipeline.stages.pictures import picture_labels
from capsteer.train.data.preflight import check_learnable, check_trainable
from capsteer.train.folders import MODEL_CONFIG, WEIGHTS
from capsteer.train.settings import (
    CrossEntropySettings,
    LoopSettings,
    ModelSettings,
    ModelStage,
    PointerSettings,
    PolicySettings,
)

MODEL_STAGES: tuple[str, ...] = get_args(ModelStage)
PER_MODEL_STAGES = ("predict", "evaluate")
BASELINE = "baseline"
ADAPT = "adapt"  # its model has learned from all splits, so it is for use and cannot be scored
STAGES_WITH_MODELS = (*MODEL_STAGES, ADAPT)


def per_model(stage: str, model: str) -> str:
    """The label of a stage that works on one model, such as "predict train-sat"."""
    return f"{stage} {model}"


def training_stages(recipe: Recipe, model: str) -> list[str]:
    """The training stages that lead to a model, and lastly its own."""
    start = recipe.section(model).start
    return [*training_stages(recipe, start), model] if start in MODEL_STAGES else [model]


def training_nodes(model: str, job: Job, _: Graph) -> Graph:
    """One training stage, under the job's own recipe."""
    return {model: ModelStages(job, job.recipe).train(model)}


def adapt_nodes(job: Job, _: Graph) -> Graph:
    """The stage that repeats train-xe on the photos of all splits."""
    return {ADAPT: ModelStages(job, job.recipe).adapt()}


def predict_nodes(job: Job, _: Graph) -> Graph:
    """A predict stage for each model."""
    stages = ModelStages(job, job.recipe)
    return {per_model("predict", model): stages.predict(model) for model in _all_models(job)}


def evaluate_nodes(job: Job, _: Graph) -> Graph:
    """An evaluate stage for each model."""
    stages = ModelStages(job, job.recipe)
    return {per_model("evaluate", model): stages.evaluate(model) for model in _all_models(job)}


def baseline_nodes(job: Job, _: Graph) -> Graph:
    """The baselines of all models, most of which share one."""
    stages = ModelStages(job, job.recipe)
    return {label: stage for model in _all_models(job) for label, stage in stages.baseline(model).items()}


def _all_models(job: Job) -> list[str]:
    return [*MODEL_STAGES, *job.external_models]


def _picture_reads(settings: CrossEntropySettings) -> dict[str, list[str]]:
    """The labels of any drawn pictures and of their features, with the files that count."""
    drawn, features = picture_labels(settings.drawn_pictures)
    return {drawn: [CAPTIONS], features: [EXTRACTOR]} if settings.drawn_pictures else {}


@dataclass(frozen=True)
class ModelStages:
    """Makes a model's stages. The recipe is the job's own, or differs from it in its training sections."""

    job: Job
    recipe: Recipe

    def label(self, model: str) -> str:
        """The training stage's name, with the settings that set it apart from the job's own."""
        if model in self.job.external_models:
            return model
        changes = dict.fromkeys(
            f"{key}={value}"
            for stage in training_stages(self.recipe, model)
            for key, value in self.recipe.section(stage)
            if value != getattr(self.job.recipe.section(stage), key)
        )
        return f"{model} [{' '.join(changes)}]" if changes else model

    def of(self, model: str) -> Graph:
        """All stages that train the model, and those that run and score it."""
        graph = {self.label(name): self.train(name) for name in training_stages(self.recipe, model)}
        graph[per_model("predict", self.label(model))] = self.predict(model)
        graph[per_model("evaluate", self.label(model))] = self.evaluate(model)
        return graph | self.baseline(model)

    def train(self, model: str) -> Stage:
        """The stage that trains a model with cross-entropy, or on its own samples."""
        on_samples = isinstance(self.recipe.section(model), PolicySettings)
        return self._on_samples(model) if on_samples else self._cross_entropy(model)

    def adapt(self) -> Stage:
        """The stage that trains as train-xe did up to its best epoch, on the held-out photos too."""
        scored = self._cross_entropy("train-xe")
        captioner, settings = self._captioner("train-xe"), self.recipe.train_xe

        def run(build: Build) -> Outcome:
            from capsteer.train.stages import train_cross_entropy

            inputs = build.inputs["annotate"], build.inputs["features"], build.out
            pictures = [build.inputs[label] for label in _picture_reads(settings)]
            epochs = (store.read_manifest(build.inputs["train-xe"]) or {})["counts"]["best epoch"]
            task = partial(train_cross_entropy, captioner, settings, *inputs, corpus=build.inputs["corpus"])
            return self._run(partial(task, epochs_on_all=epochs, pictures=pictures), build)

        reads = {**scored.reads, "corpus": [CAPTIONS], "train-xe": [WEIGHTS, MODEL_CONFIG]}
        return Stage(ADAPT, 1, run, reads=reads, resumes=True)

    def predict(self, model: str) -> Stage:
        """The stage that captions a split with the model."""
        settings = self.recipe.predict
        trained = self.label(model)
        external = self.job.external_models.get(model)
        annotations, features = reads = self._reads(model, [ANNOTATIONS])

        def run(build: Build) -> Outcome:
            from capsteer.train.inference.predict import predict_split

            inputs = external or build.inputs[trained], build.inputs[annotations], build.inputs[features]
            return predict_split(settings, *inputs, build.out, self.job.device, model)

        def outside(_: Folders) -> dict[str, str]:
            """An external model's digests, named as its stage's would be, so that both share one result."""
            if not external:
                return {}
            stage = (store.read_manifest(external) or {}).get("stage", "model")
            return self.job.model_digests(external, f"{stage}/")

        reads |= {} if external else {trained: [WEIGHTS, MODEL_CONFIG]}
        version = 3 if settings.strict else 2  # only a strict search reads the rule for bad endings
        if settings.variation_photos and self._captioner(model).points:
            version = 4  # the regions of all photos are shuffled
        if settings.no_repeats:
            version = 6  # loops of one or two words are banned too
        return Stage(
            "predict",
            version,
            run,
            {"predict": settings},
            all_settings_but("model", settings),
            reads,
            outside,
            watches=bool(external),
        )

    def evaluate(self, model: str) -> Stage:
        """The stage that scores the model's predictions."""
        settings = self.recipe.evaluate
        predict = per_model("predict", self.label(model))
        annotations, features = self._reads(model, [])
        [baseline] = self.baseline(model)

        def caveats(inputs: Folders) -> list[str]:
            return photos.caveats(self.job, {**inputs, "features": inputs[features]})

        def run(build: Build) -> Outcome:
            inputs = build.inputs[predict], build.inputs["corpus"], build.inputs[annotations]
            nearest = read_metrics(build.inputs[baseline])
            seen = self._sight(build.inputs, build.inputs[predict])
            return evaluate_predictions(settings, *inputs, build.out, nearest, caveats(build.inputs), seen)

        def outside(inputs: Folders) -> dict[str, str]:
            """The caveats, and the Java metrics that can run, which installing Java or CoreNLP adds to."""
            java = {} if settings.metrics else {"the Java metrics": " ".join(installed_metrics(settings))}
            found = java | {"the caveats": value_digest(caveats(inputs))}
            if OBJECTS in settings.sight:
                boxes, table = object_files(settings, self.job.data_folder(inputs))
                found["the objects"] = value_digest([self.job.digests.of(f) for f in (*boxes, table) if f])
            return found

        def incomplete(folder: Path) -> str:
            """The metrics that are installed and failed, perhaps for want of time, memory or a network."""
            unavailable = read_metrics(folder)["unavailable"] if self.recipe.annotate.is_english else {}
            installed = [*installed_metrics(settings), "chair"] if unavailable else []
            failed = [name for name in unavailable if METRICS[name].setting in installed]
            return f"{' and '.join(failed)} failed the last time" if failed else ""

        reads = {
            **self.job.data_source(),
            "corpus": [CAPTIONS],
            annotations: [ANNOTATIONS],
            predict: [PREDICTIONS, VARIATIONS, REQUEST],
            features: [],
            baseline: [METRICS_FILE],
            **{label: [EXTRACTOR] for label in scoring_models(self.job)},
        }
        keyed = ["metrics", "tokenizer"]
        return Stage("evaluate", 6, run, {"evaluate": settings}, keyed, reads, outside, incomplete=incomplete)

    def baseline(self, model: str) -> Graph:
        """The stage that answers the model's requests from the nearest training photo, and scores that."""
        captioner = self._captioner(model)
        annotated, features = self._reads(model, [])
        split = self.recipe.predict.split
        names = [METRICS[key].setting for key in BASELINE_METRICS if METRICS[key].setting]
        scoring = self.recipe.evaluate.model_copy(update={"metrics": names})

        def run(build: Build) -> Outcome:
            from capsteer.train.inference.baseline import predict_nearest

            corpus, annotations = build.inputs["corpus"], build.inputs[annotated]
            predict_nearest(split, captioner, annotations, build.inputs[features], build.out)
            if not (build.out / PREDICTIONS).exists():  # there is no training photo
                write_document(build.out / METRICS_FILE, {})
                return Outcome({})
            return evaluate_predictions(scoring, build.out, corpus, annotations, build.out)

        stage = Stage(
            BASELINE,
            2,
            run,
            {"predict": self.recipe.predict, "evaluate": scoring},
            keyed=["split", "tokenizer"],
            reads={"corpus": [CAPTIONS], annotated: [ANNOTATIONS, SCHEME], features: [EXTRACTOR]},
            outside=lambda _: {"the requests": value_digest([captioner.controls, captioner.points])},
        )
        named = self.recipe.pointer if captioner.points else self.recipe.model
        label = f"{BASELINE} by regions" if captioner.points else BASELINE
        if captioner.controls != named.controls or captioner.entry.reads_grid != named.entry.reads_grid:
            label += f" for {self.label(model)}"
        return {label: stage}

    def _sight(self, inputs: Folders, predictions: Path) -> Sight:
        """What the metrics that see are told of the predicted photos."""
        job, settings, objects = self.job, self.recipe.evaluate, None
        if OBJECTS in settings.sight:
            [wanted] = read_columns(predictions / PREDICTIONS, "image_id")
            files, names = object_files(settings, job.data_folder(inputs)), photo_files(inputs["corpus"])
            objects = partial(Objects.read, *files, PhotoNames(names), wanted, self.recipe.ground.names)
        models = scoring_models(job).items()
        stores = {each.detector: (as_loaded(each, job.work), inputs[label]) for label, each in models}
        return sight_of_stores(objects, stores, job.device)

    def _captioner(self, model: str) -> ModelSettings | PointerSettings:
        """The settings of the captioner that a training stage makes or continues."""
        if model in self.job.external_models:
            from capsteer.train.model_config import ModelConfig

            return ModelConfig.load(self.job.external_models[model]).under_name(model).model
        first = training_stages(self.recipe, model)[0]
        settings = self.recipe.section(first)
        named = self.recipe.pointer if first == "train-pointer" else self.recipe.model
        if not (folder := settings.start_folder):
            return named
        from capsteer.train.model_config import ModelConfig, continued_settings

        is_unchanged = isinstance(settings, PolicySettings)
        return (
            ModelConfig.load(folder).under_name(settings.start).model
            if is_unchanged
            else continued_settings(named, folder)
        )

    def _start_digests(self, settings: LoopSettings, _: Folders) -> dict[str, str]:
        """The digests of the model folder that a stage starts from, which counts by content."""
        folder = settings.start_folder
        return self.job.model_digests(folder, "the start's ") if folder else {}

    def _annotations(self, model: str, training: bool = False) -> str:
        """The label of the annotations that a model is tested or trained on."""
        captioner = self._captioner(model)
        if not captioner.points:
            return "annotate"
        if not has_markup(self.job) or (training and self.recipe.ground.ignore_markup):
            return GROUND
        return MARKUP if captioner.entry.reads_grid else "annotate"

    def _reads(self, model: str, files: list[str], training: bool = False) -> dict[str, list[str]]:
        """The labels of a model's annotations and features, each with the files that decide its result.

        `files` are those of the annotations that any model would read.
        """
        captioner, annotations = self._captioner(model), self._annotations(model, training)
        if not captioner.points:
            return {annotations: files, "features": [EXTRACTOR]}
        if captioner.entry.reads_grid:  # it lays the boxes over the photo's own vision tokens
            return {annotations: [*files, BOXES], "features": [EXTRACTOR]}
        boxes, label = (GROUND, GROUND_FEATURES) if annotations == GROUND else (FROM_CORPUS, BOX_FEATURES)
        features = self.recipe.features
        pooled = features.boxes == boxes and features.detector_entry.finds_regions
        # It reads where the boxes lie, which the extractor's digest of features leaves out.
        return {annotations: files, "features" if pooled else label: [EXTRACTOR, REGIONS]}

    def _cross_entropy(self, name: str) -> Stage:
        captioner = self._captioner(name)
        settings = self.recipe.section(name)
        annotations, features = reads = self._reads(name, [ANNOTATIONS, VOCABULARY, SCHEME], training=True)
        texts = {"corpus": [CAPTIONS]} if captioner.entry.writes_pieces else {}

        learnable = partial(check_learnable, captioner, settings, is_generated=bool(self.recipe.scenes))

        def check(folder: Path) -> None:
            """Refuse before features are extracted. A model that exists already stays usable."""
            check_trainable(captioner, folder)
            if not store.manifests_of_stage(self.job.work, name):
                learnable(folder)

        def run(build: Build) -> Outcome:
            from capsteer.train.stages import train_cross_entropy

            learnable(build.inputs[annotations])
            inputs = build.inputs[annotations], build.inputs[features]
            pictures = [build.inputs[label] for label in _picture_reads(settings)]
            task = partial(train_cross_entropy, captioner, settings, *inputs, build.out, pictures=pictures)
            return self._run(partial(task, corpus=build.inputs["corpus"]) if texts else task, build)

        return Stage(
            name,
            3 if captioner.reads_keywords else 2,  # it takes its captions' style
            run,
            {captioner.section: captioner, name: settings},
            # The base model counts through its features, and a start through its files.
            keyed=all_settings_but("save_seconds", captioner, settings) - {"base", "start", "fewest_photos"},
            reads=reads | texts | _picture_reads(settings),
            outside=partial(self._start_digests, settings),
            checks=dict.fromkeys(("annotate", annotations), check),
            resumes=True,
        )

    def _on_samples(self, name: str) -> Stage:
        settings = self.recipe.section(name)
        folder = settings.start_folder
        earlier = {} if folder else {self.label(settings.start): [WEIGHTS, MODEL_CONFIG]}
        annotations, features = reads = self._reads(name, [ANNOTATIONS, FREQUENCIES], training=True)
        embeddings = [TRAINING_EMBEDDINGS] if settings.match_weight else []
        more_embeddings, more_features = more_photo_labels(settings.more_photos)
        if settings.more_photos:
            if self._captioner(name).points:
                raise UserError(
                    f"{name}.more_photos have no regions, which a pointer model needs. Leave it out."
                )
            embeddings.append(more_embeddings)
            earlier[more_features] = [EXTRACTOR]

        def run(build: Build) -> Outcome:
            from capsteer.train.stages import Checking, train_on_samples

            start = folder or build.inputs[self.label(settings.start)]
            inputs = start, build.inputs[annotations], build.inputs[features]
            task = partial(train_on_samples, settings, *inputs, build.out)
            if stores := [build.inputs[label] for label in embeddings]:
                model = as_loaded(checker(self.job), self.job.work)
                task = partial(task, checking=Checking(model, stores, build.inputs.get(more_features)))
            return self._run(task, build)

        has_unknown_words = self.recipe.annotate.min_count > 1 and self._captioner(name).entry.writes_pieces
        return Stage(
            name,
            4 if has_unknown_words and settings.reward_references == "own" else 3,  # they count there too
            run,
            {name: settings},
            keyed=all_settings_but("save_seconds", settings) - ({"start"} if folder else set()),
            reads=reads | earlier | {label: [EXTRACTOR] for label in embeddings},
            outside=partial(self._start_digests, settings),
            resumes=True,
        )

    def _run(self, task: Callable[[str], Outcome], build: Build) -> Outcome:
        from capsteer.train.distributed import train_distributed
        from capsteer.train.trainer import adopt_saved_state

        adopt_saved_state(build.earlier, build.out)
        outcome = train_distributed(task, self.job.device, self.job.devices, build.out)
        return replace(outcome, details=outcome.details | {"recipe": self.recipe.resolved()})
