"""The table of metrics: what each is called, what it needs, and how it is computed.

A new metric is one function and one row of `METRICS`. The settings, `capsteer score`, every protocol and the
report then know it. By default all metrics that can run do, so a new row that needs nothing changes what the
evaluate stage computes, and that stage's version must be raised.

N examples.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa

from capsteer.annotate.languages import ENGLISH
from capsteer.annotate.text.taggers import Tokens
from capsteer.common.errors import UserError
from capsteer.evaluate.java import JavaTools, UnavailableError, corenlp_jars, find_java, meteor
from capsteer.evaluate.metrics.chair import Mentions, Objects
from capsteer.evaluate.metrics.image_text import ImageText
from capsteer.evaluate.metrics.overlap import Pairs

# How like their references captions are; how true of their photos; whether they meet their levels fluently;
# whether they follow regions; how they vary.
Group = Literal["quality", "truth", "control", "pointing", "diversity"]
OBJECTS, CLIP, SIGLIP = "objects", "clip", "siglip"  # what is known of the photos: classes, or embeddings


@dataclass(frozen=True)
class Examples:
    """The captions to score, each with its photo and its references, in lists of N that run in step."""

    image_ids: Sequence[str]
    candidates: Sequence[Tokens]
    references: Sequence[Sequence[Tokens]]  # equal groups are quickest as one list
    # What the metrics that see need: the captions as written, and each photo's references.
    texts: Sequence[str] = ()
    photo_references: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @cached_property
    def pairs(self) -> Pairs:
        """The examples without repeats, for the metrics that compare a candidate only with its references."""
        return Pairs.of(self.candidates, self.references)


@dataclass(frozen=True)
class Resources:
    """What a metric may need besides the examples."""

    java: JavaTools
    language: str  # of the captions
    sight: "Sight" = field(default_factory=dict)


# Functions that load the `Objects` under OBJECTS, and an `ImageText` under CLIP and under SIGLIP.
Sight = Mapping[str, Callable[[], Any]]


class Score(NamedTuple):
    """What a metric computes, on its published scale. It is stored and shown times 100."""

    overall: float
    per_example: np.ndarray | None = None  # (N,), unless only a whole set of captions has a score

    @classmethod
    def mean(cls, per_example: np.ndarray) -> Self:
        """The score that is the mean of the examples' own."""
        return cls(float(per_example.mean()), per_example)


@dataclass(frozen=True)
class Metric:
    """One row of `METRICS`.

    A row without a setting and a function is measured by the protocols, from what a model was asked for and
    trained on. It always runs there, and `capsteer score` does not have it.
    """

    setting: str = ""  # its name in evaluate.metrics and --metrics; rows that share one run together
    compute: Callable[[Examples, Resources], Score] | None = None
    # Each raises an UnavailableError with the remedy. They start nothing, since cached commands call them.
    needs: Sequence[Callable[[Resources], object]] = ()
    sees: str = ""  # the part of the resources' `sight` without which it is left out
    heading: str = ""  # of its columns, if that is not its key
    group: Group | None = "quality"  # decides the tables that show it; with None it is only stored
    direction: Literal[1, 0, -1] = 1  # 1 if higher is better, -1 if lower is, 0 if neither
    has_interval: bool = False  # and paired tests; both are of the mean over the examples
    limits: tuple[float, float] = (0, 100)  # of its score, beyond which no interval reaches
    met_column: str = ""  # for a share: the column of scores.parquet that marks the examples it counts


def _english(resources: Resources) -> None:
    if resources.language != ENGLISH:
        raise UnavailableError("It knows only English. Use the other metrics.")


def _java(_: Resources) -> None:
    find_java()


def _corenlp(resources: Resources) -> None:
    corenlp_jars(resources.java.corenlp)
    find_java(resources.java.spice_java)


def _bleu(order: int, examples: Examples, _: Resources) -> Score:
    return Score(examples.pairs.bleu[order - 1])


def _meteor(examples: Examples, resources: Resources) -> Score:
    pairs = examples.pairs
    return Score(*meteor(resources.java.meteor, pairs.candidates, pairs.references, pairs.pair_of_example))


def _rouge_l(examples: Examples, _: Resources) -> Score:
    return Score.mean(examples.pairs.rouge_l)


def _cider_d(examples: Examples, _: Resources) -> Score:
    if len(examples.candidates) < 2:
        raise UserError(
            "CIDEr-D weighs words by how rare they are among the scored photos, so one photo always "
            "gets 0. Score at least two photos, or use --metrics bleu,rouge,meteor."
        )
    return Score.mean(examples.pairs.cider_d)


def _spice(examples: Examples, resources: Resources) -> Score:
    pairs = examples.pairs
    return Score.mean(resources.java.spice.score(pairs.candidates, pairs.references)[pairs.pair_of_example])


def _mentions(examples: Examples, resources: Resources) -> Mentions:
    objects: Objects = resources.sight[OBJECTS]()
    return objects.count(examples.image_ids, examples.texts, examples.photo_references)


def _chair_s(examples: Examples, resources: Resources) -> Score:
    return Score.mean(_mentions(examples, resources).absent > 0)


def _chair_i(examples: Examples, resources: Resources) -> Score:
    mentions = _mentions(examples, resources)
    return Score(float(mentions.absent.sum() / max(1, mentions.named.sum())))


def _object_recall(examples: Examples, resources: Resources) -> Score:
    mentions = _mentions(examples, resources)
    return Score.mean(mentions.found / mentions.present.clip(1))


def _clip_score(model: str, examples: Examples, resources: Resources) -> Score:
    return Score.mean(resources.sight[model]().scores(examples.image_ids, examples.texts))


def _ref_clip_score(model: str, examples: Examples, resources: Resources) -> Score:
    judge: ImageText = resources.sight[model]()
    return Score.mean(
        judge.scores_with_references(examples.image_ids, examples.texts, examples.photo_references)
    )


def _retrieval(examples: Examples, resources: Resources) -> Score:
    return Score.mean(resources.sight[SIGLIP]().retrieves(examples.image_ids, examples.texts))


_chair = partial(Metric, "chair", needs=[_english], sees=OBJECTS, group="truth")
_embedded = partial(Metric, group="truth", has_interval=True, limits=(0, 250))

# By the key under which each is stored, in the order of the tables' columns.
METRICS = {
    "BLEU-1": Metric("bleu", partial(_bleu, 1)),
    "BLEU-2": Metric("bleu", partial(_bleu, 2), group=None),
    "BLEU-3": Metric("bleu", partial(_bleu, 3), group=None),
    "BLEU-4": Metric("bleu", partial(_bleu, 4)),
    "METEOR": Metric("meteor", _meteor, needs=[_english, _java]),
    "ROUGE-L": Metric("rouge", _rouge_l),
    "CIDEr-D": Metric("cider", _cider_d, has_interval=True, limits=(0, 1000)),
    "SPICE": Metric("spice", _spice, needs=[_english, _corenlp]),
    "CHAIRs": _chair(_chair_s, direction=-1, has_interval=True),
    "CHAIRi": _chair(_chair_i, direction=-1),
    "object_recall": _chair(_object_recall, heading="object recall", has_interval=True),
    "CLIPScore": _embedded("clipscore", partial(_clip_score, CLIP), sees=CLIP),
    "RefCLIPScore": _embedded("clipscore", partial(_ref_clip_score, CLIP), sees=CLIP),
    "SigLIPScore": _embedded("siglipscore", partial(_clip_score, SIGLIP), sees=SIGLIP),
    "RefSigLIPScore": _embedded("siglipscore", partial(_ref_clip_score, SIGLIP), sees=SIGLIP),
    "self_retrieval": _embedded(
        "retrieval", _retrieval, sees=SIGLIP, heading="self-retrieval", limits=(0, 100)
    ),
    "control_precision": Metric(
        heading="control precision", group="control", has_interval=True, met_column="control_met"
    ),
    "bad_endings": Metric(heading="bad endings", group="control", direction=-1),
    "repeated_trigrams": Metric(heading="repeated trigrams", group="control", direction=-1),
    "next_precision": Metric(heading="NEXT precision", group="pointing"),
    "next_recall": Metric(heading="NEXT recall", group="pointing"),
    "adherence": Metric(group="pointing"),
    "diversity": Metric(group="diversity"),
    "novelty": Metric(group="diversity"),
    "vocabulary": Metric(group="diversity", direction=0),
    "length": Metric(group="diversity", direction=0),
}
MAIN_METRIC = "CIDEr-D"  # ranks the worst captions, and measures a model against the baseline
HEADLINE_METRICS = (MAIN_METRIC, "control_precision", "adherence")  # where there is room for only a few
BASELINE_METRICS = ("BLEU-4", "ROUGE-L", MAIN_METRIC, "control_precision")  # of the nearest training photo


def running_order() -> dict[str, Metric]:
    """The rows that have a setting, as they are computed and stored: the quickest to start first."""
    rows = [(key, metric) for key, metric in METRICS.items() if metric.setting]
    return dict(sorted(rows, key=lambda row: (bool(row[1].sees), bool(row[1].needs))))


def setting_names() -> list[str]:
    """The names that evaluate.metrics and --metrics take."""
    return list(dict.fromkeys(metric.setting for metric in running_order().values()))


def keys_in(*groups: Group) -> list[str]:
    """The keys of these groups' metrics, one group after the other."""
    return [key for group in groups for key, metric in METRICS.items() if metric.group == group]


def keys_with_intervals() -> list[str]:
    """The keys of the metrics that have intervals and paired tests."""
    return [key for key, metric in METRICS.items() if metric.has_interval]


def heading(key: str) -> str:
    """The heading of a metric's column."""
    return METRICS[key].heading or key


def example_scores(key: str, runs: Sequence[pa.Table]) -> np.ndarray | None:
    """A metric's score of each example, averaged over these runs' scores.parquet; None if one lacks it."""
    met_column = METRICS[key].met_column
    column, scale = (met_column, 100) if met_column else (key, 1)
    if any(column not in scores.column_names for scores in runs):
        return None
    return scale * np.mean([scores[column].to_numpy() for scores in runs], 0)
