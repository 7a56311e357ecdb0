"""Boxes as x1, y1, x2, y2 in pixels: their overlap, their text, and the colours in which they are shown.

An array of N or M boxes is (N, 4) or (M, 4).
"""

import math
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from capsteer.common.errors import UserError

Box = tuple[float, float, float, float]

# Okabe and Ito's palette, which colour-blind readers can tell apart. Black text is legible on each.
COLOURS = ("#E69F00", "#56B4E9", "#009E73", "#F0E442", "#D55E00", "#CC79A7")


def area(boxes: np.ndarray) -> np.ndarray:
    """The area (N,) of each box. That of an empty or inverted one is 0."""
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


def grid_cover(shares: np.ndarray, side: int) -> np.ndarray:
    """How much (boxes, cells) of each cell of a square grid, row by row, the boxes (boxes, 4) cover.

    They are given as shares of the grid's width and height.
    """
    left, top, right, bottom = (side * shares.T[..., None] - np.arange(side)).clip(0, 1)
    return ((bottom - top)[:, :, None] * (right - left)[:, None]).reshape(len(shares), side * side)


def parse_box(corners: Sequence[str], place: str) -> Box:
    """The box that four numbers give as text. `place` says where they stand, for messages."""
    if len(corners) != 4:
        raise UserError(f"{place}: a box has four numbers. Write X1,Y1,X2,Y2.")
    x1, y1, x2, y2 = (parse_pixels(text, place) for text in corners)
    if x2 <= x1 or y2 <= y1:
        raise UserError(
            f"{place}: the box {x1:g},{y1:g},{x2:g},{y2:g} is empty. Give the top left and bottom right "
            "corners, not a width and height."
        )
    return x1, y1, x2, y2


def parse_entity(text: str, place: str) -> list[Box]:
    """The boxes of one entity, which are written joined by +, as in 0,0,10,10+20,0,30,10."""
    return [parse_box(part.split(","), place) for part in re.split(r"(?<![eE])\+", text)]


def write_entity(boxes: Sequence[Sequence[float]]) -> str:
    """The text that `parse_entity` reads as these boxes."""
    return "+".join(",".join(f"{value:.10g}" for value in box) for box in boxes)


def parse_pixels(text: str, place: str) -> float:
    """A finite number, written with a decimal point or a decimal comma."""
    if re.fullmatch(r"-?[1-9]\d?,\d{3}", text):
        raise UserError(f"{place}: {text} may be thousands or a fraction. Write it without a comma.")
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise UserError(f"{place}: {text[:40]!r} is not a number. Write pixels, such as 12.5.")
    return value


def colour_of(number: int) -> str:
    """The colour of a caption's chunk with that number. The palette repeats."""
    return COLOURS[number % len(COLOURS)]
