"""Drawings: a photo with its regions' boxes and labels, or with a caption below it."""

import os
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from capsteer.common.boxes import COLOURS, Box, colour_of
from capsteer.common.errors import UserError
from capsteer.common.files import atomic_path
from capsteer.extract.regions import NO_LABEL, ClassNames, Regions

DRAWING_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
SMALLEST_DRAWING = 640  # a smaller photo is enlarged, so that its labels can be read

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


def region_labels(regions: Regions, names: ClassNames) -> list[str]:
    """Each region's attribute and class, as "red bus"; empty where it has neither."""
    attributes = ["" if label == NO_LABEL else names.attributes[label] for label in regions.attributes.ids]
    objects = ["" if label == NO_LABEL else names.objects[label] for label in regions.objects.ids]
    return [f"{attribute} {thing}".strip() for attribute, thing in zip(attributes, objects, strict=True)]


def draw_boxes(photo: Image.Image, boxes: np.ndarray, labels: Sequence[str]) -> Image.Image:
    """A copy of the photo with each box outlined, and its label in the top left corner."""
    drawing, scale, line, font = _canvas(photo)
    pen = ImageDraw.Draw(drawing)
    coloured = list(zip((boxes * scale).tolist(), labels, cycle(COLOURS)))
    for box, _, colour in coloured:
        pen.rectangle(box, outline=colour, width=line)
    for box, label, colour in reversed(coloured):  # so that the first labels lie on top
        if label:
            _label(drawing, box, label, colour, line, font)
    return drawing


def _label(drawing: Image.Image, box: Sequence[float], text: str, colour: str, line: int, font: Font) -> None:
    """Write a label into the top left corner of a box."""
    pen = ImageDraw.Draw(drawing)
    _, _, width, height = pen.textbbox((line, 0), text, font)
    left = max(0, min(box[0], drawing.width - width - line))  # so that the label stays inside
    top = max(0, box[1])
    pen.rectangle((left, top, left + width + line, top + height + line), fill=colour)
    pen.text((left + line, top), text, "black", font)


def draw_caption(
    photo: Image.Image, chunks: Sequence[tuple[str, Sequence[Box]]], names: Sequence[str] = ()
) -> Image.Image:
    """The photo with each chunk's boxes and name, and below it each chunk's words on the same colour."""
    picture, scale, line, font = _canvas(photo)
    pen = ImageDraw.Draw(picture)
    margin = 3 * line
    row_height = 10 * line
    placed = []  # the words are laid out first, because their rows decide the drawing's height
    left = float(margin)
    top = picture.height + margin
    for number, (text, boxes) in enumerate(chunks):
        for box in boxes:
            pen.rectangle([value * scale for value in box], outline=colour_of(number), width=line)
        for word in text.split():
            width = pen.textlength(f" {word} ", font)
            if left + width > picture.width - margin and left > margin:
                left = margin
                top += row_height
            placed.append((word, left, top, width, colour_of(number) if boxes else "white"))
            left += width

    for number, ((_, boxes), name) in enumerate(zip(chunks, names, strict=False)):  # above all outlines
        if boxes and name:
            _label(picture, [value * scale for value in boxes[0]], name, colour_of(number), line, font)

    drawing = Image.new("RGB", (picture.width, top + row_height + margin), "white")
    drawing.paste(picture)
    pen = ImageDraw.Draw(drawing)
    for word, left, top, width, colour in placed:
        pen.rectangle((left, top, left + width, top + row_height - line), fill=colour)
        pen.text((left, top), f" {word}", "black", font)
    return drawing


def _canvas(photo: Image.Image) -> tuple[Image.Image, float, int, Font]:
    """A copy to draw on, its scale, and a line width and font to suit."""
    scale = max(1, SMALLEST_DRAWING / max(photo.size))
    drawing = photo.resize((round(photo.width * scale), round(photo.height * scale)))
    line = max(2, max(drawing.size) // 320)
    return drawing, scale, line, ImageFont.load_default(6 * line + 1)


def check_drawing_path(path: Path, photo: Path, overwrite: bool = False) -> None:
    """Refuse a path whose format cannot be written, the photo's own, and any other that is taken."""
    if path.suffix.lower() not in DRAWING_SUFFIXES:
        raise UserError(f"Cannot draw to {path}. Give a name that ends in .png, .jpg or .webp.")
    if path.exists() and photo.exists() and path.samefile(photo):
        raise UserError(f"{path} is the photo itself. Give the drawing another name.")
    if os.path.lexists(path) and not overwrite:
        raise UserError(f"{path} exists already. Choose another name, or replace it with --overwrite.")


def save_drawing(drawing: Image.Image, path: Path) -> None:
    """Write the drawing in the format that the path's suffix names."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as temporary:
        drawing.save(temporary, Image.registered_extensions()[path.suffix.lower()])
