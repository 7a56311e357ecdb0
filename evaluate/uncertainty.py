"""How sure a mean score is. Photos are the unit, because a photo's captions are not independent."""

from collections.abc import Sequence

import numpy as np

RESAMPLES = 2_000
SEED = 0


def _by_photo(values: np.ndarray, image_ids: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each photo's sum and count."""
    photo = np.unique(image_ids, return_inverse=True)[1]
    return np.bincount(photo, values), np.bincount(photo)


def bootstrap_interval(values: np.ndarray, image_ids: Sequence[str]) -> list[float]:
    """The 95 % percentile interval of the mean of `values`, over photos drawn with replacement."""
    sums, counts = _by_photo(values, image_ids)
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


def over_seeds(values: Sequence[float]) -> tuple[float, float]:
    """The mean of two or more runs, and half the width of its 95 % interval by Student's t."""
    from scipy.stats import sem, t

    return float(np.mean(values)), float(t.ppf(0.975, len(values) - 1) * sem(values))
