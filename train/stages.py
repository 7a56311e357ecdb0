"""The training stages: each prepares a model and an objective for the loop."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from capsteer.annotate.annotations import FREQUENCIES, read_scheme, read_vocabulary
from capsteer.annotate.text.ngrams import DocumentFrequencies
from capsteer.common.devices import pick_device, threads_for
from capsteer.common.errors import UserError
from capsteer.common.io.files import read_document
from capsteer.common.settings import Outcome
from capsteer.extract.store.files import EXTRACTOR
from capsteer.extract.store.index import FeatureStore
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import log_frequencies
from capsteer.train.data.preflight import check_trainable
from capsteer.train.data.splits import SplitPhotos, load_photos
from capsteer.train.inference.generate import Search
from capsteer.train.loop.trainer import fit
from capsteer.train.loop.validate import CRITERION, validate
from capsteer.train.model_card import ModelCard
from capsteer.train.objectives.base import Objective
from capsteer.train.objectives.cross_entropy import CrossEntropy
from capsteer.train.objectives.policy import Reinforce, SelfAnnotated
from capsteer.train.objectives.rewards import Assessor
from capsteer.train.settings import (
    CrossEntropySettings,
    FinetuneSettings,
    LoopSettings,
    ModelSettings,
    PointerSettings,
    PolicySettings,
    SelfAnnotatedSettings,
)


def train_cross_entropy(
    model: ModelSettings | PointerSettings,
    settings: CrossEntropySettings,
    annotations: Path,
    features: Path,
    out: Path,
    device: str = "auto",
) -> Outcome:
    """Train a new model on the reference captions, and write its folder to `out`."""
    check_trainable(model, annotations)
    store = FeatureStore(features)
    photos = load_photos(annotations, "train", model, store)
    levels = Counter(levels for photo in photos.annotated for levels in photo.levels)
    card = ModelCard(
        model=model,
        feature_size=store.feature_size,
        features=read_document(features / EXTRACTOR)["settings"],
        annotate=read_scheme(annotations),
        commonest_levels=list(levels.most_common(1)[0][0]),
        words=read_vocabulary(annotations).words,
    )
    torch.manual_seed(settings.seed)
    checkpoint = Checkpoint.untrained(card, pick_device(device))
    if settings.frequency_bias:
        checkpoint.model.output.bias.data.copy_(log_frequencies(photos.annotated, checkpoint.vocabulary))
    return _train(checkpoint, CrossEntropy(settings), settings, photos, annotations, store, out)


def train_on_samples(
    settings: PolicySettings, start: Path, annotations: Path, features: Path, out: Path, device: str = "auto"
) -> Outcome:
    """Train the model in `start` further on its own samples, and write its folder to `out`.

    The class of `settings` chooses reinforcement learning, self-annotated training or fine-tuning. Only the
    weights are taken from `start`: a new objective gets a new optimiser and schedule.
    """
    checkpoint = Checkpoint.load(start, pick_device(device))
    store = FeatureStore(features)
    checkpoint.card.check_fits(start, annotations, store)
    photos = load_photos(annotations, "train", checkpoint.card.model, store)
    groups = (group for photo in photos.annotated for group in photo.reference_groups())
    if settings.samples == 1 and all(len(group) == 1 for group in groups):
        raise UserError(
            "This stage compares samples, one for each caption of a photo or region sequence, and each of "
            "those has a single caption. Raise the stage's `samples`, as in --set train-sat.samples=5."
        )
    assessor = Assessor(
        checkpoint.vocabulary,
        checkpoint.controls,
        DocumentFrequencies.load(annotations / FREQUENCIES),
        settings.reward_length_term,
        settings.reward_references == "own",
    )
    objective = _policy_objective(settings, assessor, checkpoint.card.model.max_words)
    return _train(checkpoint, objective, settings, photos, annotations, store, out)


def _policy_objective(settings: PolicySettings, assessor: Assessor, max_words: int) -> Objective:
    sampling = assessor, max_words, settings.temperature, settings.dropout, settings.samples
    if isinstance(settings, SelfAnnotatedSettings):
        return SelfAnnotated(*sampling)
    if isinstance(settings, FinetuneSettings):
        return Reinforce(*sampling, alignment_weight=settings.alignment_weight)
    return Reinforce(*sampling)


def _train(
    checkpoint: Checkpoint,
    objective: Objective,
    settings: LoopSettings,
    photos: SplitPhotos,
    annotations: Path,
    store: FeatureStore,
    out: Path,
) -> Outcome:
    """Run the loop on the photos that have a caption within the word limit, and summarise the result."""
    model = checkpoint.card.model
    limit = model.max_words
    too_long = sum(len(tokens) > limit for photo in photos.annotated for tokens in photo.tokens)
    photos = replace(photos, annotated=[p for p in photos.annotated if min(map(len, p.tokens)) <= limit])
    if not photos.annotated:
        raise UserError(f"Every training caption has over {limit} words. Raise {model.section}.max_words.")
    held_out = load_photos(annotations, "val", model, store)
    search = Search(settings.validation_beam, settings.precision)
    with threads_for(checkpoint.model):
        best = fit(
            checkpoint, objective, settings, photos, partial(validate, checkpoint, held_out, search), out
        )
    return Outcome(
        {"best epoch": best["epoch"], "validation CIDEr-D": round(best[CRITERION], 1)},
        {f"captions over {limit} words": too_long} if too_long else {},
    )
