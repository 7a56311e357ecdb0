"""The training stages: each prepares a model and an objective for the loop."""

from collections import Counter
from pathlib import Path

import numpy as np
import torch

from capsteer.annotate.annotations import (
    FREQUENCIES,
    AnnotatedPhoto,
    read_scheme,
    read_split,
    read_vocabulary,
)
from capsteer.annotate.endings import ends_badly
from capsteer.annotate.ngrams import DocumentFrequencies
from capsteer.annotate.signals import Controls
from capsteer.annotate.taggers import load_tagger
from capsteer.annotate.vocabulary import SPECIAL_WORDS
from capsteer.common.devices import pick_device
from capsteer.common.errors import UserError
from capsteer.common.files import read_document
from capsteer.common.settings import Outcome, Split
from capsteer.evaluate.cider import corpus_cider_d
from capsteer.evaluate.protocols import control_precision
from capsteer.extract.settings import EXTRACTOR
from capsteer.extract.store import FeatureStore
from capsteer.train.checkpoints import Checkpoint, ModelCard
from capsteer.train.generation import Search, generate_like_references
from capsteer.train.loop import CRITERION, Figures, fit
from capsteer.train.objectives import CrossEntropy, Objective, Reinforce, SelfAnnotated
from capsteer.train.rewards import Assessor
from capsteer.train.settings import (
    CrossEntropySettings,
    FinetuneSettings,
    LoopSettings,
    ModelSettings,
    PolicySettings,
    SelfAnnotatedSettings,
)


def train_cross_entropy(
    model: ModelSettings,
    settings: CrossEntropySettings,
    annotations: Path,
    features: Path,
    out: Path,
    device: str = "auto",
) -> Outcome:
    store, scheme = FeatureStore(features), read_scheme(annotations)
    photos = usable_photos(annotations, "train", Controls.from_settings(scheme, model.controls), store)
    levels = Counter(levels for photo in photos for levels in photo.levels)
    card = ModelCard(
        model=model,
        feature_size=store.feature_size,
        features=read_document(features / EXTRACTOR)["settings"],
        annotate=scheme,
        commonest_levels=list(levels.most_common(1)[0][0]),
        words=read_vocabulary(annotations).words,
    )
    if len(card.words) == len(SPECIAL_WORDS):
        raise UserError(f"No training word occurs {scheme.min_count} times. Lower annotate.min_count.")
    if "length" in model.controls and model.max_words <= scheme.length_edges[-1]:
        raise UserError(
            f"model.max_words is {model.max_words}, so no caption can reach the length level above "
            f"{scheme.length_edges[-1]}. Raise it, or change annotate.length_edges."
        )
    torch.manual_seed(settings.seed)
    checkpoint = Checkpoint.untrained(card)
    checkpoint.model.to(pick_device(device))
    return _train(checkpoint, CrossEntropy(settings), settings, photos, annotations, store, out)


def train_on_samples(
    settings: PolicySettings, start: Path, annotations: Path, features: Path, out: Path, device: str = "auto"
) -> Outcome:
    """Reinforcement learning, self-annotated training or fine-tuning, by the kind of `settings`.

    Only the weights are taken from `start`: a new objective gets a new optimiser and schedule.
    """
    checkpoint, store = Checkpoint.load(start, pick_device(device)), FeatureStore(features)
    _check_fits(checkpoint.card, start, annotations, store)
    photos = usable_photos(annotations, "train", checkpoint.controls, store)
    if all(len(photo.tokens) < 2 for photo in photos):
        raise UserError(
            "This stage compares the samples of one photo, one for each of its captions, and every "
            "training photo has a single caption. Add captions, or use --model train-xe."
        )
    assessor = Assessor(
        checkpoint.vocabulary,
        checkpoint.controls,
        DocumentFrequencies.load(annotations / FREQUENCIES),
        settings.reward_length_term,
        settings.reward_references == "own",
    )
    sampling = assessor, checkpoint.card.model.max_words, settings.temperature, settings.dropout
    objective: Objective
    if isinstance(settings, SelfAnnotatedSettings):
        objective = SelfAnnotated(*sampling)
    else:
        objective = Reinforce(
            *sampling, settings.alignment_weight if isinstance(settings, FinetuneSettings) else 0
        )
    return _train(checkpoint, objective, settings, photos, annotations, store, out)


def _check_fits(card: ModelCard, start: Path, annotations: Path, store: FeatureStore) -> None:
    if card.words != read_vocabulary(annotations).words:
        raise UserError(f"{start} has another vocabulary than {annotations}. Train it on these annotations.")
    if (
        "length" in card.model.controls
        and card.annotate.length_edges != read_scheme(annotations).length_edges
    ):
        raise UserError(f"{start} has other length levels than {annotations}. Train it on these annotations.")
    if card.feature_size != store.feature_size:
        raise UserError(
            f"{start} reads {card.feature_size:,} values a region, and {store.folder} has "
            f"{store.feature_size:,}. Train it on these features."
        )


def usable_photos(
    annotations: Path, split: Split, controls: Controls, store: FeatureStore
) -> list[AnnotatedPhoto]:
    """The split's photos, less any that the features stage was told to skip."""
    photos = [photo for photo in read_split(annotations, split, controls) if photo.image_id in store]
    if len(photos) < 2:
        raise UserError(
            f"The {split} split needs at least 2 photos, and has {len(photos)}. Add photos, or assign "
            "some to it with a 'split' column or a split list."
        )
    return photos


def _train(
    checkpoint: Checkpoint,
    objective: Objective,
    settings: LoopSettings,
    photos: list[AnnotatedPhoto],
    annotations: Path,
    store: FeatureStore,
    out: Path,
) -> Outcome:
    limit = checkpoint.card.model.max_words
    too_long = sum(len(tokens) > limit for photo in photos for tokens in photo.tokens)
    photos = [photo for photo in photos if min(map(len, photo.tokens)) <= limit]
    if not photos:
        raise UserError(f"Every training caption has over {limit} words. Raise model.max_words.")
    held_out = usable_photos(annotations, "val", checkpoint.controls, store)

    def validate() -> Figures:
        search = Search(settings.validation_beam, settings.precision)
        captions = generate_like_references(checkpoint, held_out, store, search)
        references = [photo.tokens for photo in held_out for _ in photo.tokens]
        asked = np.array([levels for photo in held_out for levels in photo.levels])
        tags = load_tagger(checkpoint.controls.tagger)(captions)
        return {
            CRITERION: 100 * float(corpus_cider_d(captions, references).mean()),
            "val_control": control_precision(checkpoint.controls.label(captions, tags) == asked),
            "val_bad_endings": 100 * float(np.mean(list(map(ends_badly, captions, tags)))),
        }

    best = fit(checkpoint, objective, settings, photos, store, validate, out)
    return Outcome(
        {"best epoch": best["epoch"], "validation CIDEr-D": round(best[CRITERION], 1)},
        {f"captions over {limit} words": too_long} if too_long else {},
    )
