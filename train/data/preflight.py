"""Checks of what would stop training. They read only the annotations, so they can precede extraction."""

from pathlib import Path

from capsteer.annotate.annotations import read_scheme
from capsteer.annotate.grounding.figures import is_model_labelled
from capsteer.annotate.summary.statistics import read_statistics
from capsteer.common.console import say
from capsteer.common.errors import UserError
from capsteer.train.settings import CaptionerSettings

FEW_PHOTOS = 2_000


def check_trainable(model: CaptionerSettings, annotations: Path) -> None:
    """Refuse annotations with too few photos or words, or with a length level that the model cannot reach."""
    scheme = read_scheme(annotations)
    statistics = read_statistics(annotations)
    for split in ("train", "val"):
        figures = statistics["splits"].get(split)
        check_split_size(split, figures["photos"] if figures else 0)
    if model.pretrained and not scheme.is_english:
        raise UserError(
            f"The pretrained captioner reads and counts English, and annotate.language is {scheme.language}. "
            "Use the recipe custom."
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


def warn_if_small(model: CaptionerSettings, annotations: Path) -> None:
    """Warn of a corpus from which a new model cannot learn to write, and name the recipe that can."""
    photos = read_statistics(annotations)["splits"]["train"]["photos"]
    if photos < FEW_PHOTOS and not (model.pretrained or model.points):
        say(f"warning: {small_corpus_advice(photos)}")


def small_corpus_advice(photos: int) -> str:
    """What to do about so few training photos."""
    return (
        f"{photos:,} training photos are too few for a model that starts from nothing, which needs a few "
        "thousand. The recipe `pretrained` writes good captions from 200."
    )


def check_split_size(split: str, photos: int) -> None:
    """Refuse a split of fewer than two photos, for which CIDEr-D has no document frequencies."""
    if photos < 2:
        raise UserError(
            f"The {split} split needs at least 2 photos, and has {photos}. Add photos, or assign "
            "some to it with a 'split' column or a split list. "
            + (
                "--set corpus.split_from=hash divides all photos anew, whatever their owner's splits are."
                if split == "train"
                else "--set corpus.fill_splits=true gives an empty split a tenth of the training photos."
            )
        )
