"""The stages that train, run and score a model. Like all stages, they import their work when they run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import get_args

from capsteer.annotate.annotations import ANNOTATIONS, FREQUENCIES, SCHEME, VOCABULARY
from capsteer.annotate.corpus.records import CAPTIONS
from capsteer.common.settings import Outcome, Settings
from capsteer.evaluate.artifacts import PREDICTIONS, REQUEST, VARIATIONS
from capsteer.evaluate.metrics.scorer import installed_java_metrics
from capsteer.evaluate.protocols import evaluate_predictions
from capsteer.extract.settings import EXTRACTOR
from capsteer.pipeline.cache.stage import Build, Folders, Stage
from capsteer.pipeline.job import Job
from capsteer.pipeline.recipes.schema import Recipe
from capsteer.pipeline.stages.features import BOX_FEATURES, FROM_CORPUS
from capsteer.train.data.preflight import check_trainable
from capsteer.train.settings import MODEL_CARD, WEIGHTS, ModelStage

MODEL_STAGES: tuple[str, ...] = get_args(ModelStage)
PER_MODEL_STAGES = ("predict", "evaluate")


def per_model(stage: str, model: str) -> str:
    return f"{stage} {model}"


def lineage(recipe: Recipe, model: str) -> list[str]:
    """The training stages that lead to a model, and its own."""
    start = getattr(recipe.section(model), "start", None)
    return [*lineage(recipe, start), model] if start else [model]


def _deciding(*sections: Settings) -> set[str]:
    return {name for section in sections for name in type(section).model_fields} - {"save_seconds"}


@dataclass(frozen=True)
class ModelStages:
    """Under the job's own recipe, or under one whose training sections differ from it."""

    job: Job
    recipe: Recipe

    def label(self, model: str) -> str:
        """The stage's name, with whatever sets it apart from the job's own."""
        changes = dict.fromkeys(
            f"{key}={value}"
            for stage in lineage(self.recipe, model)
            for key, value in self.recipe.section(stage)
            if value != getattr(self.job.recipe.section(stage), key)
        )
        return f"{model} [{' '.join(changes)}]" if changes else model

    def of(self, model: str) -> dict[str, Stage]:
        """By label: the stages that train the model, and those that run and score it."""
        first, *later = lineage(self.recipe, model)
        features = self.recipe.features
        pooled = features.boxes == FROM_CORPUS and features.detector != "imported"
        source = BOX_FEATURES if first == "train-pointer" and not pooled else "features"
        label = self.label(model)
        return {
            self.label(first): self._cross_entropy(first, source),
            **{self.label(name): self._on_samples(name, source) for name in later},
            per_model("predict", label): self._predict(label, source),
            per_model("evaluate", label): self._evaluate(per_model("predict", label)),
        }

    def _cross_entropy(self, name: str, features: str) -> Stage:
        model = self.recipe.pointer if name == "train-pointer" else self.recipe.model
        settings = self.recipe.section(name)

        def run(build: Build) -> Outcome:
            from capsteer.train.stages import train_cross_entropy

            inputs = build.inputs["annotate"], build.inputs[features]
            return self._train(partial(train_cross_entropy, model, settings, *inputs, build.out), build)

        reads = {"annotate": [ANNOTATIONS, VOCABULARY, SCHEME], features: [EXTRACTOR]}
        sections = {model.section: model, name: settings}
        checks = {"annotate": partial(check_trainable, model)}
        return Stage(name, 2, run, sections, _deciding(model, settings), reads, checks=checks, resumes=True)

    def _on_samples(self, name: str, features: str) -> Stage:
        settings = self.recipe.section(name)
        start = self.label(settings.start)

        def run(build: Build) -> Outcome:
            from capsteer.train.stages import train_on_samples

            inputs = build.inputs[start], build.inputs["annotate"], build.inputs[features]
            return self._train(partial(train_on_samples, settings, *inputs, build.out), build)

        reads = {"annotate": [ANNOTATIONS, FREQUENCIES], features: [EXTRACTOR], start: [WEIGHTS, MODEL_CARD]}
        return Stage(name, 2, run, {name: settings}, _deciding(settings), reads, resumes=True)

    def _train(self, task: Callable[[str], Outcome], build: Build) -> Outcome:
        from capsteer.train.loop.launch import train_distributed
        from capsteer.train.loop.state import adopt_saved_state

        adopt_saved_state(build.earlier, build.out)
        return train_distributed(task, self.job.device, self.job.devices, build.out)

    def _predict(self, model: str, features: str) -> Stage:
        settings = self.recipe.predict

        def run(build: Build) -> Outcome:
            from capsteer.train.inference.predict import predict_split

            inputs = build.inputs[model], build.inputs["annotate"], build.inputs[features]
            return predict_split(settings, *inputs, build.out, self.job.device)

        reads = {"annotate": [ANNOTATIONS], features: [EXTRACTOR], model: [WEIGHTS, MODEL_CARD]}
        keyed = settings.model_dump().keys() - {"model"}
        return Stage("predict", 2, run, {"predict": settings}, keyed=keyed, reads=reads)

    def _evaluate(self, predict: str) -> Stage:
        settings = self.recipe.evaluate

        def run(build: Build) -> Outcome:
            inputs = build.inputs[predict], build.inputs["corpus"], build.inputs["annotate"]
            return evaluate_predictions(settings, *inputs, build.out)

        def outside(_: Folders) -> dict[str, str]:
            """Installing Java or CoreNLP adds a metric to the default ones."""
            return (
                {} if settings.metrics else {"the Java metrics": " ".join(installed_java_metrics(settings))}
            )

        reads = {"corpus": [CAPTIONS], "annotate": [ANNOTATIONS], predict: [PREDICTIONS, VARIATIONS, REQUEST]}
        return Stage("evaluate", 2, run, {"evaluate": settings}, ["metrics", "tokenizer"], reads, outside)
