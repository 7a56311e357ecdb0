"""Every stage's declaration, and the graph that they make for a job.

A declaration gives the stage its command and its help, and makes its folder known to `gc` and `verify`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from capsteer.pipeline.cache.stage import Graph, Stage
from capsteer.pipeline.job import Job
from capsteer.pipeline.stages import (
    checking,
    corpus,
    features,
    ground,
    models,
    pictures,
    report,
    showcase,
    text,
)
from capsteer.pipeline.stages.report import COMPARE

# The parameters of a command that can affect its stage, or a stage before it. Its help offers no others.
ANNOTATING = ("workers", "scheduler")
EXTRACTING = (*ANNOTATING, "device")
AUDITING = (*EXTRACTING, "suspects")
TRAINING = (*EXTRACTING, "devices")
SEARCHING = (*TRAINING, "strict", "any_order")
PREDICTING = (*SEARCHING, "models")

DATA, TRAIN, EVALUATE = "Prepare data", "Train", "Evaluate"


@dataclass(frozen=True)
class Declaration:
    """A kind of stage. A job's graph may hold several of one kind, such as a `predict` for each model."""

    name: str  # of its command, and of its folder in the work folder
    nodes: Callable[[Job, Graph], Graph]  # its stages by label, given the graph of those declared before it
    summary: str = ""  # the help of its command; without one it has no command
    group: str = ""  # the heading that `capsteer --help` lists it under
    uses: tuple[str, ...] = ()


def _single(make: Callable[[Job], Stage]) -> Callable[[Job, Graph], Graph]:
    """The `nodes` of a stage that a job has once, and whose label is its name."""

    def nodes(job: Job, _: Graph) -> Graph:
        stage = make(job)
        return {stage.name: stage}

    return nodes


def _training(name: str, summary: str) -> Declaration:
    return Declaration(name, partial(models.training_nodes, name), summary, TRAIN, TRAINING)


DECLARATIONS = [
    Declaration("scenes", text.scenes_nodes),
    Declaration("corpus", _single(corpus.corpus_stage), "Read the caption files and split lists.", DATA),
    Declaration(
        "features", features.feature_nodes, "Extract region features from the photos.", DATA, EXTRACTING
    ),
    Declaration(
        "tag",
        _single(text.tag_stage),
        "Tokenise the captions, and tag their parts of speech.",
        DATA,
        ANNOTATING,
    ),
    Declaration(
        "count",
        _single(text.count_stage),
        "Build the vocabulary and CIDEr's document frequencies.",
        DATA,
        ANNOTATING,
    ),
    Declaration(
        "annotate",
        text.annotate_nodes,
        "Label lengths, tenses and chunks, and print a summary.",
        DATA,
        ANNOTATING,
    ),
    Declaration(ground.MATCH, ground.match_nodes),
    Declaration(
        "ground",
        _single(ground.ground_stage),
        "Locate the captions' phrases in their photos, and print a summary.",
        DATA,
        EXTRACTING,
    ),
    Declaration(ground.MARKUP, ground.markup_nodes),
    Declaration(
        checking.AUDIT,
        checking.checking_nodes,
        "Find captions that do not match their photo, blank photos, and copies.",
        DATA,
        AUDITING,
    ),
    Declaration(pictures.PICTURES, pictures.picture_nodes),
    _training("train-xe", "Train the captioner with cross-entropy."),
    _training("train-rl", "Continue a captioner with conventional reinforcement learning, as a baseline."),
    _training("train-sat", "Continue a captioner with self-annotated training (SAT)."),
    _training("finetune", "Fine-tune a captioner with the alignment reward."),
    _training("train-pointer", "Train the region-pointer captioner with cross-entropy."),
    Declaration(
        models.ADAPT,
        models.adapt_nodes,
        "Train and score a captioner, and then train the one for use on all your photos.",
        TRAIN,
        SEARCHING,
    ),
    Declaration(
        "predict",
        models.predict_nodes,
        "Caption the test photos at the levels of their references.",
        EVALUATE,
        PREDICTING,
    ),
    Declaration(
        "evaluate",
        models.evaluate_nodes,
        "Score a model's captions of the test photos.",
        EVALUATE,
        PREDICTING,
    ),
    Declaration(models.BASELINE, models.baseline_nodes),
    Declaration(
        "report",
        report.report_nodes,
        "Write an HTML report on the models, and its tables as Markdown, CSV and LaTeX.",
        EVALUATE,
        PREDICTING,
    ),
    Declaration(
        "ablation",
        report.ablation_nodes,
        "Train and report the five kinds of training that the SAT paper's Table 3 compares.",
        EVALUATE,
        SEARCHING,
    ),
    Declaration(showcase.SHOWCASE, showcase.nodes),
]
# A comparison joins several jobs, and so is in no job's graph.
STAGE_NAMES = (*(declaration.name for declaration in DECLARATIONS), COMPARE)


def stage_graph(job: Job) -> Graph:
    """The job's stages, by label."""
    graph: Graph = {}
    for declaration in DECLARATIONS:
        graph |= declaration.nodes(job, graph)
    return graph
