"""What a reader of scores must see with them, wherever they are shown: intervals and caveats.

The evaluate stage stores one model's caveats in its metrics. Those that arise between models are added when
the models are shown together. Intervals and tests resample photos, since one photo's captions are not
independent.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from capsteer.evaluate.artifacts import Metrics, is_scored_by_regions
from capsteer.evaluate.metrics.registry import MAIN_METRIC, heading

FEW_PHOTOS = 100  # a score on fewer is never shown without its interval and the baseline
FEWEST_RESAMPLED = 30  # photos; among fewer, the bootstrap gives too narrow an interval
UNCHECKED = (
    "An earlier capsteer stored these scores, with no record of leaks or of the baseline. "
    "`capsteer evaluate` checks the model for both."
)

RESAMPLES = 2_000
SEED = 0


def own_caveats(metrics: Metrics, baseline: Metrics | None = None) -> Iterator[str]:
    """The caveats that follow from a model's metrics, and from those of the nearest training photo."""
    ours, theirs = (each.get(MAIN_METRIC) if each else None for each in (metrics, baseline))
    if isinstance(ours, float) and isinstance(theirs, float) and ours < theirs:
        yield (
            f"{heading(MAIN_METRIC)} is below the {theirs:.1f} of copying a caption from the nearest "
            "training photo. Read its captions beside the photos before you use it."
        )
    if metrics["photos"] < FEW_PHOTOS:
        yield " ".join([f"Only {metrics['photos']} photos were scored.", *_uncertainty(metrics, baseline)])
    if uses := metrics.get("model_labelled", []):
        yield f"The {' and '.join(uses)} regions are model-labelled." + (
            " Scores on such regions cannot be compared with those on regions that people drew."
        ) * ("test" in uses)
    if names := " or ".join(metrics.get("unlabelled_signals", [])):
        yield f"Nothing can label a caption's {names}, so control precision does not measure that."


def _uncertainty(metrics: Metrics, baseline: Metrics | None) -> Iterator[str]:
    """The sentences that give the model's main score and the baseline's, each with its interval."""
    subjects = heading(MAIN_METRIC) + " is", "Copying from the nearest training photo scores"
    for subject, scores in zip(subjects, (metrics, baseline), strict=True):
        if scores and (interval := scores.get("intervals", {}).get(MAIN_METRIC)):
            low, high = interval
            yield f"{subject} {scores.get(MAIN_METRIC):.1f} (95 % interval: {low:.1f} to {high:.1f})."


def caveats_of(metrics: Metrics) -> list[str]:
    """The caveats on one model's scores, whichever release stored them."""
    return metrics["caveats"] if "caveats" in metrics else [*own_caveats(metrics), UNCHECKED]


def side_by_side(models: Mapping[str, Metrics]) -> dict[str, Metrics]:
    """The models' metrics with all their caveats.

    A model gains one if it was scored on other references than the first model of its kind.
    """
    firsts: dict[bool, str] = {}  # by whether it is steered by regions
    shown = {}
    for name, metrics in models.items():
        caveats = list(caveats_of(metrics))
        if "references" in metrics:
            first = firsts.setdefault(is_scored_by_regions(metrics), name)
            if metrics["references"] != models[first]["references"]:
                caveats.append(
                    f"The photos or references are not those of {first}, so the scores cannot be compared. "
                    "To score both on the same, give `capsteer compare` one --recipe and --data."
                )
        shown[name] = metrics | {"caveats": caveats}
    return shown


def caveat_lines(caveats: Mapping[str, Sequence[str]]) -> list[str]:
    """The caveats by model as lines of text: each one once, with its models' names unless it bears on all."""
    models: dict[str, list[str]] = {}
    for name, own in caveats.items():
        for caveat in own:
            models.setdefault(caveat, []).append(name)
    return [
        f"Caveat{'' if len(names) == len(caveats) else ' on ' + ', '.join(names)}: {caveat}"
        for caveat, names in models.items()
    ]


def mean_interval(
    values: np.ndarray, image_ids: Sequence[str], limits: tuple[float, float] = (-math.inf, math.inf)
) -> list[float]:
    """The 95 % interval of the mean of `values`, which cannot lie beyond the limits.

    It is the percentile interval over photos drawn with replacement, or among few photos Student's.
    """
    sums, counts = _by_photo(values, image_ids)
    if 1 < len(sums) < FEWEST_RESAMPLED:
        _, margin = mean_and_margin((sums - counts * values.mean()) / counts.mean())
        return np.clip([values.mean() - margin, values.mean() + margin], *limits).tolist()
    random = np.random.default_rng(SEED)
    draws = (random.integers(len(sums), size=len(sums)) for _ in range(RESAMPLES))
    return np.percentile([sums[drawn].sum() / counts[drawn].sum() for drawn in draws], [2.5, 97.5]).tolist()


def paired_p_value(differences: np.ndarray, image_ids: Sequence[str]) -> float:
    """The two-sided p-value: how often swapping two models on random photos gives as large a difference."""
    sums, _ = _by_photo(differences, image_ids)
    random = np.random.default_rng(SEED)
    swapped = np.array([random.choice([-1, 1], len(sums)) @ sums for _ in range(RESAMPLES)])
    as_large = np.abs(swapped) >= abs(sums.sum()) * (1 - 1e-12)
    return (1 + int(as_large.sum())) / (1 + RESAMPLES)


class PairedTest(NamedTuple):
    """By how much one model's scores exceed another's on the same examples."""

    difference: float
    interval: list[float]
    p: float

    @classmethod
    def of(cls, differences: np.ndarray, image_ids: Sequence[str]) -> Self:
        return cls(
            float(differences.mean()),
            mean_interval(differences, image_ids),
            paired_p_value(differences, image_ids),
        )

    def cells(self) -> list[str]:
        return [f"{self.difference:+.1f}", "{:+.1f} to {:+.1f}".format(*self.interval), f"{self.p:.4f}"]


def mean_and_margin(values: Sequence[float] | np.ndarray) -> tuple[float, float]:
    """The mean of two or more values, and half the width of its 95 % interval by Student's t."""
    from scipy.stats import sem, t

    return float(np.mean(values)), float(t.ppf(0.975, len(values) - 1) * sem(values))


def _by_photo(values: np.ndarray, image_ids: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each photo's sum and count."""
    photo = np.unique(image_ids, return_inverse=True)[1]
    return np.bincount(photo, values), np.bincount(photo)
