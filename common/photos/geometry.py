"""Areas and overlaps of boxes, in NumPy, for code that must not wait for PyTorch.

Boxes are (N, 4) or (M, 4): x1, y1, x2, y2.
"""

import numpy as np
from numpy.typing import ArrayLike


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def hull(boxes: ArrayLike) -> np.ndarray:
    """The smallest box (4,) that holds all the boxes."""
    corners = np.asarray(boxes)
    return np.concatenate([corners[:, :2].min(0), corners[:, 2:].max(0)])


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The area (N, M) that each box of the first shares with each of the second."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return sides.clip(0).prod(-1)


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The intersection over union (N, M) of each box of the first with each of the second."""
    shared = intersections(first, second)
    return shared / (area(first)[:, None] + area(second) - shared).clip(1e-12)
