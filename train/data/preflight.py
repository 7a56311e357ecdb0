"""Checks of what would stop training. They read only the annotations, so they can precede extraction."""

from pathlib import Path

from capsteer.annotate.annotations import read_scheme
from capsteer.annotate.summary.statistics import read_statistics
from capsteer.common.errors import UserError
from capsteer.train.settings import CaptionerSettings


def check_trainable(model: CaptionerSettings, annotations: Path) -> None:
    """Refuse annotations with too few photos or words, or with a length level that the model cannot reach."""
    scheme = read_scheme(annotations)
    statistics = read_statistics(annotations)
    for split in ("train", "val"):
        figures = statistics["splits"].get(split)
        check_split_size(split, figures["photos"] if figures else 0)
    if not statistics["vocabulary"]:
        raise UserError(f"No training word occurs {scheme.min_count} times. Lower annotate.min_count.")
    if "length" in model.controls and model.max_words <= scheme.length_edges[-1]:
        raise UserError(
            f"{model.section}.max_words is {model.max_words}, so no caption can reach the length level "
            f"above {scheme.length_edges[-1]}. Raise it, or change annotate.length_edges."
        )


def check_split_size(split: str, photos: int) -> None:
    """Refuse a split of fewer than two photos, for which CIDEr-D has no document frequencies."""
    if photos < 2:
        raise UserError(
            f"The {split} split needs at least 2 photos, and has {photos}. Add photos, or assign "
            "some to it with a 'split' column or a split list."
        )
