"""The recipe that `capsteer init` writes: it reads a data folder, and suits its captions and the machine."""

import json
import shutil
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from capsteer.annotate.checks import MOST_WORDS, fitting_limit, over_the_limit
from capsteer.annotate.corpus.leaks import COPIES
from capsteer.annotate.corpus.photo_lookup import find_photos, photo_files
from capsteer.annotate.corpus.splits import HASH
from capsteer.annotate.languages import ENGLISH, guess_language, segment
from capsteer.annotate.layout.candidates import photo_folders
from capsteer.annotate.readers.registry import reader_for
from capsteer.annotate.records import CAPTIONS, IMAGES, PACKED
from capsteer.annotate.settings import AnnotateSettings, CorpusSettings
from capsteer.annotate.signals.length import Length
from capsteer.annotate.stages.corpus import ACCEPTING, GENERATED, SPLIT_SOURCE, build_corpus
from capsteer.common.console import silenced
from capsteer.common.errors import UserError
from capsteer.common.parquet import read_columns
from capsteer.common.photo_files import has_photo_suffix, walk
from capsteer.common.settings import FEWEST_IN_A_SPLIT, SPLITS, Outcome
from capsteer.extract.settings import FeatureSettings
from capsteer.pipeline.recipes.loader import load_recipe
from capsteer.pipeline.stages.models import ADAPT
from capsteer.train.data.preflight import check_split_size
from capsteer.train.settings import FEW_PHOTOS

FEW_CAPTIONS = 2_000  # below this, most words would be too rare for the vocabulary
MANY_PHOTOS = 20_000  # from so many, a GPU trains the papers' models; Flickr30k has 29,000
MEASURED_CAPTIONS = 5_000  # whose words are counted
FEWEST_PHOTOS = 10  # to learn from; a folder with fewer is taken for a sample of a layout
SCARCE_PHOTOS = 300  # among fewer, those that are held out are worth training a second time for
EXAMPLES = 3  # photos that `init` shows with a caption

Sections = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Trial:
    """A trial reading of a data folder, by which a recipe is fitted to it."""

    outcome: Outcome
    files: dict[str, str]  # by image id
    splits: dict[str, str]
    captions: list[tuple[str, str]]  # each with its image id
    places: dict[str, str]  # of the photos that were found
    is_packed: bool
    remarks: list[str]  # on finding the photos

    @property
    def is_hashed(self) -> bool:
        """Whether the splits were made by a hash, and are not the data's own."""
        return self.outcome.details[SPLIT_SOURCE].startswith(HASH)

    @cached_property
    def training(self) -> list[tuple[str, str]]:
        """The training captions, or all if there are none."""
        return [pair for pair in self.captions if self.splits[pair[0]] == "train"] or self.captions

    @cached_property
    def measured(self) -> list[str]:
        """A sample of the training captions, in which language and lengths are measured."""
        return [text for _, text in self.training[:: max(1, len(self.training) // MEASURED_CAPTIONS)]]

    @cached_property
    def language(self) -> str:
        return guess_language(self.measured)

    @cached_property
    def words(self) -> np.ndarray:
        """The lengths of the measured captions."""
        return np.array([len(segment(self.language, text)) for text in self.measured])

    def examples(self) -> list[dict[str, str]]:
        """A few photos with a caption each: from every split, and then from all over the corpus."""
        caption_of = dict(reversed(self.captions))
        ranked = sorted(self.files, key=lambda photo: photo not in self.places)
        firsts = [next((photo for photo in ranked if self.splits[photo] == split), "") for split in SPLITS]
        spread = ranked[:: max(1, len(ranked) // EXAMPLES)]
        shown = list(dict.fromkeys(filter(None, [*firsts, *reversed(spread)])))[:EXAMPLES]
        return [
            {"image": self._shown_as(photo), "split": self.splits[photo], "caption": caption_of[photo]}
            for photo in shown
        ]

    def _shown_as(self, photo: str) -> str:
        place = self.places.get(photo)
        if not place:
            return f"{self.files[photo]} (not found)"
        return f"{place}, {self.files[photo]}" if self.is_packed else place


def fit_corpus(corpus: dict[str, Any], data: Path) -> tuple[dict[str, Any], Trial]:
    """The corpus settings with photo folders and with all three splits, and what they give."""
    with silenced():  # the last reading gives the same warnings
        trial = _read(corpus, data, finds_photos=False)
    if not ("photo_folders" in corpus or trial.is_packed or reader_for(corpus["format"]).reads_folders):
        folders = photo_folders(data, list(trial.files.values()))
        # With a caption file in each split's folder, the usual names also apply inside those.
        inner = [name for name in ("images", "Images") if any(f"/{name}/" in f for f in trial.files.values())]
        if folders:
            corpus = corpus | {
                "photo_folders": list(dict.fromkeys([*folders, *(inner if "." in folders else [])]))
            }
            with silenced():
                trial = _read(corpus, data, finds_photos=False)
    present = Counter(trial.splits.values())
    smallest = min(present[split] for split in SPLITS)
    if trial.is_hashed:
        needs_filling = smallest < FEWEST_IN_A_SPLIT and len(trial.files) >= FEWEST_PHOTOS
    else:
        needs_filling = not smallest and "train" in present
    if needs_filling:
        corpus = {**corpus, "fill_splits": corpus.get("fill_splits", True)}
    return corpus, _read(corpus, data)


def check_trainable(trial: Trial) -> None:
    """Refuse a corpus on which no recipe can train and score a model."""
    missing = [file for photo, file in trial.files.items() if photo not in trial.places]
    if len(missing) > FeatureSettings().max_failed_share * len(trial.files):
        remedy = "Put them into the data folder, or delete their captions"
        if "://" in missing[0]:
            remedy = "capsteer fetches no photos; img2dataset saves them as shards that it reads"
        raise UserError(
            f"{len(missing):,} of {len(trial.files):,} photos are not found, such as {missing[0]}. {remedy}."
        )
    sizes = Counter(trial.splits.values())
    if trial.is_hashed and len(trial.files) < FEWEST_PHOTOS and COPIES not in trial.outcome.skipped:
        remedy = ACCEPTING if GENERATED in trial.outcome.skipped else "Add photos."
        raise UserError(f"Training needs {FEWEST_PHOTOS} captioned photos, not {len(trial.files)}. {remedy}")
    for split in SPLITS:  # an empty validation or test split has been filled already
        check_split_size(
            split, sizes[split], trial.outcome.skipped.get(COPIES, 0), is_settled=split != "train"
        )
    if trial.language != ENGLISH and sizes["train"] < FEW_PHOTOS:
        raise UserError(
            f"The captions seem to be in the language '{trial.language}', and the pretrained captioner knows "
            f"only English. A model that starts from nothing needs {FEW_PHOTOS:,} training photos, and there "
            f"are {sizes['train']:,}. Add photos, or translate the captions."
        )
    if excess := over_the_limit(trial.words, "model.max_words", MOST_WORDS):
        raise UserError(excess)


def is_for_annotation(trial: Trial, data: Path) -> bool:
    """Whether a folder is plainly not meant for training: it has no photos, or only a few."""
    if trial.places:
        return len(trial.files) < FEWEST_PHOTOS and GENERATED not in trial.outcome.skipped
    return not any(map(has_photo_suffix, walk(data)))


def training_stage(trial: Trial) -> str:
    """The stage that gives a model for use. Of few photos, it learns from those that we held out too."""
    return ADAPT if len(trial.files) < SCARCE_PHOTOS and trial.is_hashed else "evaluate"


def recipe_text(corpus: dict[str, Any], trial: Trial) -> str:
    """The recipe as TOML.

    It extends `pretrained`, or with thousands of photos `pretrained-large`, unless a GPU and many more allow
    the papers' settings. Only the papers' models learn another language, and `custom` sizes them for a CPU.
    """
    sections: Sections = {"corpus": corpus, "annotate": {}, "model": {}}
    if trial.outcome.counts["train photos"] >= MANY_PHOTOS and has_gpu():
        lines = ["# The papers' model sizes and schedules, for a GPU."]  # they are the defaults
        sections["annotate"]["tagger"] = "textblob"
        _fit_new_model(sections, trial)
    elif trial.language == ENGLISH:
        is_large = trial.outcome.counts["train photos"] >= FEW_PHOTOS
        lines = ['extends = "pretrained-large"' if is_large else 'extends = "pretrained"']
    else:
        lines = ['extends = "custom"']
        sections |= _small_pointer() if reader_for(corpus["format"]).has_boxes else {}
        _fit_new_model(sections, trial)
    levels = Counter(map(Length(AnnotateSettings().edges).level_of_count, trial.words.tolist()))
    if 2 * max(levels.values()) > len(trial.words):
        sections["annotate"]["length_edges"] = "auto"
    sections = {name: values for name, values in sections.items() if values}
    for name, values in sections.items():
        lines += ["", f"[{name}]"]
        # JSON's strings, numbers and lists are also TOML's.
        lines += [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]
    return "\n".join(lines) + "\n"


def has_gpu() -> bool:
    """Whether PyTorch sees a CUDA device. It is slow to import, so NVIDIA's driver is looked for first."""
    if not shutil.which("nvidia-smi"):
        return False
    import torch

    return torch.cuda.is_available()


def _read(corpus: dict[str, Any], data: Path, finds_photos: bool = True) -> Trial:
    settings = CorpusSettings(**corpus)
    with TemporaryDirectory() as name:
        out = Path(name)
        outcome = build_corpus(settings, data, out)
        found = find_photos(settings, data, out) if finds_photos else None
        return Trial(
            outcome,
            photo_files(out),
            dict(zip(*read_columns(out / IMAGES, "image_id", "split"), strict=True)),
            list(zip(*read_columns(out / CAPTIONS, "image_id", "text"), strict=True)),
            {photo: place for photo, place in found.places.items() if photo not in found.missing}
            if found
            else {},
            (out / PACKED).exists(),
            found.remarks if found else [],
        )


def _small_pointer() -> Sections:
    """The pointer model and its training as they were chosen for two CPU cores."""
    recipe = load_recipe("flickr8k-entities")
    return {
        name: recipe.section(name).model_dump(exclude_unset=True) for name in ("pointer", "train-pointer")
    }


def _fit_new_model(sections: Sections, trial: Trial) -> None:
    """Add what the captions' language, lengths and number call for in a model that starts from nothing."""
    if trial.language != ENGLISH:
        sections["annotate"]["language"] = trial.language
    if len(trial.captions) < FEW_CAPTIONS:
        sections["annotate"]["min_count"] = 1
    if (limit := fitting_limit(trial.words)) > load_recipe("custom").model.max_words:
        sections["model"]["max_words"] = min(MOST_WORDS, limit + 1)
    if median(Counter(photo for photo, _ in trial.training).values()) < 2:  # these stages compare samples
        sections |= {stage: {"fewest_samples": 5} for stage in ("train-sat", "train-rl", "finetune")}
