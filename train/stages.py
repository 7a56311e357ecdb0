"""The training stages: each gives the loop a model, an objective, a validation and a criterion."""

import math
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from random import Random
from statistics import median
from typing import Any, NamedTuple

import torch

from capsteer.annotate.annotations import FREQUENCIES, AnnotatedPhoto, read_vocabulary
from capsteer.annotate.grounding.checker import Checker
from capsteer.annotate.grounding.statistics import is_model_labelled
from capsteer.annotate.text.ngrams import DocumentFrequencies
from capsteer.common.console import say
from capsteer.common.devices import pick_device, threads_for
from capsteer.common.errors import UserError
from capsteer.common.settings import Outcome
from capsteer.extract.settings import FeatureSettings
from capsteer.extract.store.index import FeatureStore, stored_vectors
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import (
    SplitPhotos,
    add_tags,
    add_texts,
    load_photos,
    log_frequencies,
    photo_digest,
)
from capsteer.train.data.keywords import KeywordSampler, commonest_nouns
from capsteer.train.data.preflight import check_trainable
from capsteer.train.data.rehearsal import Rehearsal
from capsteer.train.decode.search import Search
from capsteer.train.extra_photos import with_pictures, with_uncaptioned
from capsteer.train.model_config import ModelConfig, continued_settings
from capsteer.train.models.context import OPEN
from capsteer.train.objectives import CrossEntropy, Objective, Reinforce, SelfAnnotated
from capsteer.train.rewards import MatchReward, SampleScorer, rewards_for
from capsteer.train.settings import (
    CrossEntropySettings,
    FinetuneSettings,
    LoopSettings,
    ModelSettings,
    PointerSettings,
    PolicySettings,
    SelfAnnotatedSettings,
)
from capsteer.train.starts import freeze, has_levels_of, keep_controls, new_config, take_weights
from capsteer.train.style import Style
from capsteer.train.styling import find_style, in_plain_style
from capsteer.train.trainer import fit
from capsteer.train.validation import (
    BEST_ACCURACY,
    BEST_CIDER,
    BEST_REWARD,
    LAST_EPOCH,
    Criterion,
    EpochMetrics,
    validate_captions,
    validate_tokens,
)

FEWEST_SCORED = 30  # validation photos; the score on fewer picks an epoch, but is no figure to show


class Checking(NamedTuple):
    """What a stage needs if the checker rewards its samples."""

    checker: FeatureSettings
    embeddings: Sequence[Path]  # the stores of all photos' embeddings
    more_features: Path | None = None  # the store of the photos without captions


def train_cross_entropy(
    model: ModelSettings | PointerSettings,
    settings: CrossEntropySettings,
    annotations: Path,
    features: Path,
    out: Path,
    device: str = "auto",
    corpus: Path | None = None,
    epochs_on_all: int | None = None,
    pictures: Sequence[Path] = (),
) -> Outcome:
    """Train a model on the reference captions, and write its folder to `out`.

    The model is new, unless `settings.start` names one. A pretrained captioner learns its capitals and
    punctuation from the captions in `corpus`. With `epochs_on_all`, it learns from all splits for so many
    epochs, and is not validated. `pictures` are the folders of drawn pictures and of their features.
    """
    start = settings.start_folder
    store = FeatureStore(features)
    inherited: dict[str, Any] = {}
    trained = ModelConfig.load(start) if start else None
    if start and trained:
        trained.check_reads(start, store)
        model = continued_settings(model, start)
        # Its data's terms may reach to what is made from it.
        inherited = trained.model_dump(include={"trained_on", "model_labelled", "nouns", "learned_held_out"})
    check_trainable(model, annotations)
    photos, held_out = (load_photos(annotations, split, model, store) for split in ("train", "val"))
    criterion = BEST_ACCURACY if settings.criterion == "accuracy" else BEST_CIDER
    if epochs_on_all is not None:
        further = [*held_out.annotated, *load_photos(annotations, "test", model, store).annotated]
        inherited["learned_held_out"] = [*inherited.get("learned_held_out", ()), *map(photo_digest, further)]
        photos = replace(photos, annotated=photos.annotated + further)
        held_out = replace(photos, annotated=[])
        settings = settings.model_copy(update={"epochs": epochs_on_all, "stop_after": 0, "patience": 0})
        criterion = LAST_EPOCH
    if corpus and model.entry.writes_pieces:
        add_texts([*photos.annotated, *held_out.annotated], corpus)
    config = new_config(model, annotations, store, photos).model_copy(update=inherited)
    torch.manual_seed(settings.seed)
    checkpoint = Checkpoint.untrained(config, pick_device(device))
    if settings.frequency_bias and not model.entry.writes_pieces:
        checkpoint.model.output.bias.data.copy_(log_frequencies(photos.annotated, checkpoint.vocabulary))
    if start:
        take_weights(checkpoint, Checkpoint.load(start, checkpoint.device))
    freeze(checkpoint, settings.frozen)
    is_skilled = trained is not None and trained.model.reads_keywords and has_levels_of(trained, config)
    rehearses = is_skilled and settings.keep_controls and not model.points
    if rehearses:
        keep_controls(checkpoint)
    if model.reads_keywords:
        add_tags(photos.annotated, annotations)
        checkpoint, photos = _for_taking_words(checkpoint, photos, settings, rehearses)
    if pictures:
        photos = with_pictures(photos, checkpoint, *pictures)
    objective = CrossEntropy(settings, opens_levels=not rehearses)
    may_stay = is_skilled and bool(criterion.error)
    return _train(checkpoint, objective, criterion, settings, photos, annotations, held_out, out, may_stay)


def _for_taking_words(
    checkpoint: Checkpoint, photos: SplitPhotos, settings: CrossEntropySettings, rehearses: bool
) -> tuple[Checkpoint, SplitPhotos]:
    """The model with its captions' style and nouns, and the photos without that style and with keywords."""
    style = find_style(checkpoint, photos) if settings.style else Style()
    if habits := style.describe():
        say(f"  Like yours, its captions will {'; '.join(habits)}.")
    checkpoint = _with(checkpoint, style=style)
    config, photos = checkpoint.config, in_plain_style(checkpoint, photos)
    if config.model.takes_regions:
        nouns = commonest_nouns(photos.annotated, config.annotate.tagger)
        checkpoint = _with(checkpoint, nouns=config.nouns | nouns)
    keywords = KeywordSampler.of(checkpoint.codec, config.model.max_words, photos.annotated)
    return checkpoint, replace(
        photos, augment=Rehearsal(keywords, checkpoint.controls) if rehearses else keywords
    )


def train_on_samples(
    settings: PolicySettings,
    start: Path,
    annotations: Path,
    features: Path,
    out: Path,
    device: str = "auto",
    checking: Checking | None = None,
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
        checkpoint = _with(checkpoint, words=read_vocabulary(annotations).words)
    photos, held_out = (load_photos(annotations, split, config.model, store) for split in ("train", "val"))
    photos = in_plain_style(checkpoint, photos)  # as its samples are
    sizes = [len(group) for photo in photos.annotated for group in photo.reference_groups()]
    samples = max(settings.samples, math.ceil(settings.fewest_samples / median(sizes)))
    if samples == 1 and max(sizes) == 1:
        raise UserError(
            "This stage compares samples, one for each caption of a photo or region sequence, and each of "
            "those has a single caption. Raise the stage's `samples`, as in --set train-sat.samples=5."
        )
    match = None
    if checking:
        embeddings = dict(ChainMap(*map(stored_vectors, checking.embeddings)))
        match = MatchReward(Checker(checking.checker, device), embeddings, settings.match_weight)
        if checking.more_features:
            photos = with_uncaptioned(photos, checkpoint, checking.more_features)
    if settings.open_share and checkpoint.model.takes_open_levels:
        opened = partial(_with_open_levels, settings.open_share)
        photos = replace(photos, augment=opened)
        held_out = replace(held_out, annotated=list(map(opened, held_out.annotated, count())))
    rewards = rewards_for(settings, checkpoint, DocumentFrequencies.load(annotations / FREQUENCIES), match)
    scorer = SampleScorer(checkpoint.codec, checkpoint.controls, rewards)
    sampling = scorer, checkpoint.config.model.max_words, settings.temperature, settings.dropout, samples
    objective: Objective
    if isinstance(settings, SelfAnnotatedSettings):
        objective = SelfAnnotated(*sampling)
    else:
        alignment = settings.alignment_weight if isinstance(settings, FinetuneSettings) else 0.0
        objective = Reinforce(*sampling, alignment_weight=alignment)
    criterion = BEST_REWARD if match else BEST_CIDER
    return _train(
        checkpoint,
        objective,
        criterion,
        settings,
        photos,
        annotations,
        held_out,
        out,
        settings.keep_start,
        match,
    )


def _with_open_levels(share: float, photo: AnnotatedPhoto, seed: int) -> AnnotatedPhoto:
    """The photo, for a share of the seeds with no level asked of any caption."""
    is_open = Random(seed).random() < share
    return replace(photo, levels=[(OPEN,) * len(each) for each in photo.levels]) if is_open else photo


def _train(
    checkpoint: Checkpoint,
    objective: Objective,
    criterion: Criterion,
    settings: LoopSettings,
    photos: SplitPhotos,
    annotations: Path,
    held_out: SplitPhotos,
    out: Path,
    may_stay: bool = False,
    match: MatchReward | None = None,
) -> Outcome:
    """Run the loop on the photos that have a caption within the word limit, and summarise the result."""
    model = checkpoint.config.model
    if model.points and is_model_labelled(annotations):
        checkpoint = _with(checkpoint, model_labelled=True)
    limit = model.max_words
    too_long = sum(len(tokens) > limit for photo in photos.annotated for tokens in photo.tokens)
    photos = replace(photos, annotated=[p for p in photos.annotated if min(map(len, p.tokens)) <= limit])
    if not photos.annotated:
        raise UserError(f"Every training caption has over {limit} words. Raise {model.section}.max_words.")
    checkpoint.model.expect_photos(len(photos.annotated) + len(held_out.annotated))
    search = Search(settings.validation_beam, settings.precision)
    validation: Callable[[], EpochMetrics] = partial(validate_captions, checkpoint, held_out, search, match)
    if criterion is BEST_ACCURACY:
        validation = partial(validate_tokens, checkpoint, in_plain_style(checkpoint, held_out))
    elif criterion is LAST_EPOCH:
        validation = dict
    with threads_for(checkpoint.model):
        best = fit(checkpoint, objective, settings, photos, validation, criterion, out, may_stay)
    if may_stay and not best["epoch"]:
        say("  No epoch clearly beats the model that it started from, so that model's weights are kept.")
    counts = {"best epoch": best["epoch"]}
    if len(held_out.annotated) >= FEWEST_SCORED:
        counts[criterion.title] = round(best[criterion.metric], 1)
    return Outcome(counts, {f"captions over {limit} words": too_long} if too_long else {})


def _with(checkpoint: Checkpoint, **fields: object) -> Checkpoint:
    """The checkpoint with other values in its config."""
    return replace(checkpoint, config=checkpoint.config.model_copy(update=fields))
