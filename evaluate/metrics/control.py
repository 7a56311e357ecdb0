"""How well captions meet the levels asked of them. N captions, S control signals; shares are in %."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from capsteer.annotate.signals.controls import Signal


def control_precision(met: np.ndarray) -> float:
    """The share of captions that meet every level; `met` is (N, S)."""
    return float(100 * met.all(1).mean())


def control_figures(signals: Sequence[Signal], asked: np.ndarray, produced: np.ndarray) -> dict[str, Any]:
    """Control precision jointly, by signal and by level, and each signal's matrix, from levels (N, S)."""
    met = asked == produced
    by_level = {}
    matrices = {}
    for signal, wanted, got in zip(signals, asked.T, produced.T, strict=True):
        counts = np.zeros((len(signal.levels),) * 2, int)
        np.add.at(counts, (wanted, got), 1)
        rows = enumerate(zip(signal.levels, counts, strict=True))
        by_level[signal.name] = {name: 100 * row[i] / row.sum() for i, (name, row) in rows if row.any()}
        matrices[signal.name] = {"levels": list(signal.levels), "counts": counts.tolist()}
    return {
        "control_precision": control_precision(met),
        "control_precision_by_signal": {
            s.name: 100 * share for s, share in zip(signals, met.mean(0), strict=True)
        },
        "control_precision_by_level": by_level,
        "level_matrices": matrices,
    }
