"""Checks of what would stop training. They read only the annotations, so they can precede extraction."""

from pathlib import Path

from capsteer.annotate.annotations import read_scheme
from capsteer.annotate.checks import too_long
from capsteer.annotate.corpus.leaks import COPIES
from capsteer.annotate.grounding.statistics import is_model_labelled
from capsteer.annotate.statistics import read_statistics
from capsteer.common.errors import UserError
from capsteer.common.settings import FEWEST_IN_A_SPLIT
from capsteer.train.settings import FEW_PHOTOS, CaptionerSettings, CrossEntropySettings


def check_trainable(model: CaptionerSettings, annotations: Path) -> None:
    """Refuse annotations with too few photos or words, or with a length level that the model cannot reach."""
    scheme = read_scheme(annotations)
    statistics = read_statistics(annotations)
    for split in ("train", "val"):
        counts = statistics["splits"].get(split)
        check_split_size(split, counts["photos"] if counts else 0, statistics["skipped"].get(COPIES, 0))
    if model.entry.writes_pieces and not scheme.is_english:
        raise UserError(
            f"The pretrained captioner reads and counts English, and annotate.language is {scheme.language}. "
            f"Use the recipe custom, which needs {FEW_PHOTOS:,} training photos."
        )
    if model.points and is_model_labelled(annotations) and not statistics["splits"]["train"]["next_tokens"]:
        raise UserError(
            "No phrase of a training caption got a box. Lower ground.threshold, or check ground.boxes."
        )
    if not statistics["vocabulary"]:
        raise UserError(f"No training word occurs {scheme.min_count} times. Lower annotate.min_count.")
    if "length" in model.controls and model.max_words <= scheme.edges[-1]:
        raise UserError(
            f"{model.section}.max_words is {model.max_words}, so no caption can reach the length level "
            f"above {scheme.edges[-1]}. Raise it, or change annotate.length_edges."
        )


def check_learnable(
    model: CaptionerSettings, settings: CrossEntropySettings, annotations: Path, is_generated: bool = False
) -> None:
    """Refuse training that would run and give a bad model: on too few photos, or without the long captions.

    Generated scenes are learned from few photos.
    """
    photos = read_statistics(annotations)["splits"]["train"]["photos"]
    is_new = not (model.entry.adapts_base or settings.start)
    if is_new and photos < settings.fewest_photos and not is_generated:
        remedy = 'Use the recipe pretrained (extends = "pretrained" in a recipe file), which learns from ten'
        raise UserError(
            f"{photos:,} training photos are too few for a model that starts from nothing. It needs "
            f"{settings.fewest_photos:,} (the setting fewest_photos), or it writes nonsense. "
            f"{remedy if read_scheme(annotations).is_english else 'Add photos'}."
        )
    if excess := too_long(annotations, f"{model.section}.max_words", model.max_words):
        is_fixed = settings.start and not model.entry.adapts_base
        raise UserError(excess + " Also empty `start`, whose model keeps its own limit." * bool(is_fixed))


def check_split_size(split: str, photos: int, copies: int = 0, is_settled: bool = False) -> None:
    """Refuse a split of too few photos to score.

    `copies` were left out of training. A split that `is_settled` is beyond the help of any setting.
    """
    if photos >= FEWEST_IN_A_SPLIT:
        return
    remedy = "Add photos, or assign some to it with a 'split' column or a split list."
    if copies and split == "train":
        remedy = f"Left out: {copies:,} {COPIES}. Add other photos to it."
    elif not (photos or is_settled):
        remedy += " If the data's own splits lack it, " + (
            "--set corpus.split_from=hash divides all photos anew."
            if split == "train"
            else "--set corpus.fill_splits=true gives it a tenth of the training photos."
        )
    raise UserError(f"The {split} split needs at least 2 photos, and has {photos}. {remedy}")
