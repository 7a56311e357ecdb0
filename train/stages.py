"""The training stages: each gives the loop a model, an objective, a validation and a criterion."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch

from capsteer.annotate.annotations import FREQUENCIES, read_vocabulary
from capsteer.annotate.grounding.statistics import is_model_labelled
from capsteer.annotate.text.ngrams import DocumentFrequencies
from capsteer.common.devices import pick_device, threads_for
from capsteer.common.errors import UserError
from capsteer.common.settings import Outcome
from capsteer.evaluate.metrics.overlap import corpus_cider_d
from capsteer.evaluate.metrics.steering import control_precision
from capsteer.extract.store.index import FeatureStore
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import (
    SplitPhotos,
    add_texts,
    load_photos,
    log_frequencies,
    request_of,
    with_keywords,
)
from capsteer.train.data.keywords import commonest_nouns
from capsteer.train.data.preflight import check_trainable
from capsteer.train.decode.search import Search, generate_for_photos
from capsteer.train.distributed import World
from capsteer.train.model_config import ModelConfig, continued_settings
from capsteer.train.objectives import CrossEntropy, Objective, Reinforce, SelfAnnotated
from capsteer.train.rewards import SampleScorer, rewards_for
from capsteer.train.settings import (
    CrossEntropySettings,
    FinetuneSettings,
    LoopSettings,
    ModelSettings,
    PointerSettings,
    PolicySettings,
    SelfAnnotatedSettings,
)
from capsteer.train.starts import freeze, new_config, take_weights
from capsteer.train.trainer import Criterion, fit

BEST_CIDER = Criterion("val_cider", "validation CIDEr-D")


def train_cross_entropy(
    model: ModelSettings | PointerSettings,
    settings: CrossEntropySettings,
    annotations: Path,
    features: Path,
    out: Path,
    device: str = "auto",
    corpus: Path | None = None,
) -> Outcome:
    """Train a model on the reference captions, and write its folder to `out`.

    The model is new, unless `settings.start` names one. A pretrained captioner learns its capitals and
    punctuation from the captions in `corpus`.
    """
    start = settings.start_folder
    store = FeatureStore(features)
    inherited = {}
    if start:
        trained = ModelConfig.load(start)
        trained.check_reads(start, store)
        model = continued_settings(model, start)
        # Its data's terms may reach to what is made from it.
        inherited = trained.model_dump(include={"trained_on", "model_labelled", "nouns"})
    check_trainable(model, annotations)
    photos = load_photos(annotations, "train", model, store)
    if corpus and model.entry.writes_pieces:
        add_texts(photos, corpus)
    config = new_config(model, annotations, store, photos).model_copy(update=inherited)
    torch.manual_seed(settings.seed)
    checkpoint = Checkpoint.untrained(config, pick_device(device))
    if settings.frequency_bias and not model.entry.writes_pieces:
        checkpoint.model.output.bias.data.copy_(log_frequencies(photos.annotated, checkpoint.vocabulary))
    if start:
        take_weights(checkpoint, Checkpoint.load(start, checkpoint.device))
    freeze(checkpoint, settings.frozen)
    if model.reads_keywords:
        photos = with_keywords(photos, annotations, checkpoint.codec, model.max_words)
    if model.reads_keywords and model.takes_regions:
        nouns = commonest_nouns(photos.annotated, config.annotate.tagger)
        checkpoint = replace(checkpoint, config=config.model_copy(update={"nouns": config.nouns | nouns}))
    return _train(checkpoint, CrossEntropy(settings), BEST_CIDER, settings, photos, annotations, store, out)


def train_on_samples(
    settings: PolicySettings, start: Path, annotations: Path, features: Path, out: Path, device: str = "auto"
) -> Outcome:
    """Train the model in `start` further on its own samples, and write its folder to `out`.

    The class of `settings` chooses reinforcement learning, self-annotated training or fine-tuning. Only the
    weights are taken from `start`: a new objective gets a new optimiser and schedule.
    """
    config = ModelConfig.load(start).under_name(getattr(settings, "start", ""))
    checkpoint = Checkpoint.load(start, pick_device(device), config)
    store = FeatureStore(features)
    checkpoint.config.check_fits(start, annotations, store)
    if checkpoint.model.codec:  # it writes any word, and its rewards are computed on this corpus's
        words = read_vocabulary(annotations).words
        checkpoint = replace(checkpoint, config=checkpoint.config.model_copy(update={"words": words}))
    photos = load_photos(annotations, "train", checkpoint.config.model, store)
    sizes = [len(group) for photo in photos.annotated for group in photo.reference_groups()]
    samples = max(settings.samples, math.ceil(settings.fewest_samples / median(sizes)))
    if samples == 1 and max(sizes) == 1:
        raise UserError(
            "This stage compares samples, one for each caption of a photo or region sequence, and each of "
            "those has a single caption. Raise the stage's `samples`, as in --set train-sat.samples=5."
        )
    rewards = rewards_for(settings, checkpoint, DocumentFrequencies.load(annotations / FREQUENCIES))
    scorer = SampleScorer(checkpoint.codec, checkpoint.controls, rewards)
    sampling = scorer, checkpoint.config.model.max_words, settings.temperature, settings.dropout, samples
    objective: Objective
    if isinstance(settings, SelfAnnotatedSettings):
        objective = SelfAnnotated(*sampling)
    else:
        alignment = settings.alignment_weight if isinstance(settings, FinetuneSettings) else 0.0
        objective = Reinforce(*sampling, alignment_weight=alignment)
    return _train(checkpoint, objective, BEST_CIDER, settings, photos, annotations, store, out)


def _train(
    checkpoint: Checkpoint,
    objective: Objective,
    criterion: Criterion,
    settings: LoopSettings,
    photos: SplitPhotos,
    annotations: Path,
    store: FeatureStore,
    out: Path,
) -> Outcome:
    """Run the loop on the photos that have a caption within the word limit, and summarise the result."""
    model = checkpoint.config.model
    if model.points and is_model_labelled(annotations):
        checkpoint = replace(checkpoint, config=checkpoint.config.model_copy(update={"model_labelled": True}))
    limit = model.max_words
    too_long = sum(len(tokens) > limit for photo in photos.annotated for tokens in photo.tokens)
    photos = replace(photos, annotated=[p for p in photos.annotated if min(map(len, p.tokens)) <= limit])
    if not photos.annotated:
        raise UserError(f"Every training caption has over {limit} words. Raise {model.section}.max_words.")
    held_out = load_photos(annotations, "val", model, store)
    validation = partial(validate, checkpoint, held_out, Search(settings.validation_beam, settings.precision))
    with threads_for(checkpoint.model):
        best = fit(checkpoint, objective, settings, photos, validation, criterion, out)
    return Outcome(
        {"best epoch": best["epoch"], criterion.title: round(best[criterion.metric], 1)},
        {f"captions over {limit} words": too_long} if too_long else {},
    )


def validate(checkpoint: Checkpoint, photos: SplitPhotos, search: Search) -> dict[str, float]:
    """The model's metrics on held-out photos. Each rank captions its share, and all score the whole."""
    world = World.current()
    requests = [[request_of(photo, caption) for caption in photo.examples()] for photo in photos.annotated]
    own = SplitPhotos(list(world.share(photos.annotated)), photos.features)
    parts = world.gather(generate_for_photos(checkpoint, own, world.share(requests), search))
    captions = [written.words for part in parts for written in part]
    references = []
    for photo in photos.annotated:
        peers = photo.among_peers(photo.tokens)
        references += [peers[caption] for caption in photo.examples()]
    produced = checkpoint.controls.inspect(captions)
    metrics = {BEST_CIDER.metric: 100 * float(corpus_cider_d(captions, references).mean())}
    if labelled := checkpoint.controls.labelled:
        asked = np.array([request.levels for of_photo in requests for request in of_photo])
        metrics["val_control"] = control_precision((produced.levels == asked)[:, labelled])
    if checkpoint.controls.is_english:
        metrics["val_bad_endings"] = 100 * float(produced.bad_endings.mean())
    return metrics
