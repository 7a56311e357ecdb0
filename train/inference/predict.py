"""The predict stage, which writes the captions that the test protocols of both papers need."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.annotate.grounding.statistics import is_model_labelled
from capsteer.annotate.signals.controls import or_asked
from capsteer.annotate.text.vocabulary import NEXT, PAD, Chunked
from capsteer.common.devices import autocast, pick_device
from capsteer.common.errors import UserError
from capsteer.common.files import write_document, write_json
from capsteer.common.parquet import write_table
from capsteer.common.photo_names import is_plain_number
from capsteer.common.settings import Outcome, Precision
from capsteer.evaluate.artifacts import PREDICTIONS, REQUEST, RESULTS, SHUFFLED, VARIATIONS
from capsteer.extract.store.index import FeatureStore
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import (
    Request,
    SplitPhotos,
    load_photos,
    make_batch,
    photo_digest,
    request_of,
)
from capsteer.train.data.entities import GEOMETRY
from capsteer.train.decode.sample import teacher_force
from capsteer.train.decode.search import Search, generate_for_photos
from capsteer.train.inference.ordering import likeliest_order
from capsteer.train.model_config import ModelConfig
from capsteer.train.models.context import OPEN
from capsteer.train.settings import PredictSettings

TEACHER_FORCED_PHOTOS = 20
NUMBERS = pa.list_(pa.int64())


class _Query(NamedTuple):
    """One caption to write for a photo, and the part that it plays in evaluation."""

    photo: AnnotatedPhoto
    caption: int  # the reference that it was made from
    request: Request
    variation: str = ""  # SIGNAL=LEVEL or "shuffled"; empty for the reference's own request
    order: Sequence[int] = ()  # if the regions were a set: the place in the reference of each one asked for


def predict_split(
    settings: PredictSettings,
    model: Path,
    annotations: Path,
    features: Path,
    out: Path,
    device: str = "auto",
    name: str = "",
) -> Outcome:
    """Caption a split with the model in the folder `model`, and write the predictions to `out`.

    `name` is that by which the model was asked for.
    """
    checkpoint = Checkpoint.load(model, pick_device(device), ModelConfig.load(model).under_name(name))
    store = FeatureStore(features)
    checkpoint.config.check_reads(model, store)
    photos = load_photos(annotations, settings.split, checkpoint.config.model, store)
    if not set(checkpoint.config.learned_held_out).isdisjoint(map(photo_digest, photos.annotated)):
        raise UserError(
            f"{name or model} has learned from these {settings.split} photos, so its scores on them would "
            "mean nothing. Score train-xe, which has not, or give other photos with --data."
        )
    if settings.open_levels and not checkpoint.model.takes_open_levels:
        raise UserError(f"{model} was not trained to choose its own levels. Unset predict.open_levels.")
    if settings.open_levels:
        for photo in photos.annotated:
            photo.levels = [(OPEN,) * len(levels) for levels in photo.levels]
    varied_photos = max(2, settings.variation_photos or len(photos.annotated))  # CIDEr-D needs two
    by_photo = [
        list(_queries(checkpoint, photo, place < varied_photos and not settings.open_levels))
        for place, photo in enumerate(photos.annotated)
    ]
    if checkpoint.config.model.points and settings.any_order:
        by_photo = [_as_sets(row, photos.features[row[0].photo.image_id]) for row in by_photo]
    search = Search(settings.beam, settings.precision, settings.strict, no_repeats=settings.no_repeats)
    written = generate_for_photos(checkpoint, photos, [[a.request for a in row] for row in by_photo], search)
    answers = list(zip((asked for row in by_photo for asked in row), written, strict=True))
    main = [(asked, caption) for asked, caption in answers if not asked.variation]
    varied = [(asked, caption) for asked, caption in answers if asked.variation]

    table = _table(main)
    if checkpoint.config.model.points:
        table |= _next_agreement(checkpoint, photos, settings.precision)
    if checkpoint.config.model.points and settings.any_order:
        table["order"] = pa.array([asked.order for asked, _ in main], NUMBERS)
    write_table(out / PREDICTIONS, table)
    write_table(out / VARIATIONS, {"variation": _texts([a.variation for a, _ in varied]), **_table(varied)})
    write_json(out / RESULTS, _coco_results(main))
    write_document(out / REQUEST, _request_document(checkpoint, settings, annotations))
    counts: dict[str, float] = {"photos": len(by_photo), "captions": len(main)}
    return Outcome(counts | (_missed_levels(checkpoint, main) if settings.strict else {}))


def _request_document(checkpoint: Checkpoint, settings: PredictSettings, annotations: Path) -> dict[str, Any]:
    """The content of request.json, from which evaluation learns what steers the model."""
    model = checkpoint.config.model
    request = {
        "split": settings.split,
        "strict": settings.strict,
        "architecture": model.architecture,
        "controls": [] if settings.open_levels else checkpoint.controls.names,
        "scheme": checkpoint.config.annotate.stored(),
    }
    # Evaluation is keyed by this file's bytes, and knows the paper's pointer model without the field.
    if model.points and model.architecture != "pointer":
        request["points"] = True
    if model.points and settings.any_order:
        request["any_order"] = True
    uses = {
        "training": checkpoint.config.model_labelled,
        "test": model.points and is_model_labelled(annotations),
    }
    if any(uses.values()):
        request["model_labelled"] = [use for use, is_so in uses.items() if is_so]
    return request


def _queries(checkpoint: Checkpoint, photo: AnnotatedPhoto, varied: bool) -> Iterator[_Query]:
    """The captions to write for a photo.

    There is one for each example. If it is `varied`, there is also one for each level of each signal, with
    the others at their commonest. A model that points always gets each example's regions in another order
    too, since that score is read beside the main one.
    """
    for caption in photo.examples():
        yield _Query(photo, caption, request_of(photo, caption))
    usual = checkpoint.config.commonest_levels
    for position, signal in enumerate(checkpoint.controls.signals if varied else ()):
        for level, name in enumerate(signal.levels):
            request = request_of(photo, 0)._replace(levels=(*usual[:position], level, *usual[position + 1 :]))
            yield _Query(photo, 0, request, f"{signal.name}={name}")
    for caption in photo.examples() if checkpoint.config.model.points else ():
        regions = _another_order(photo.regions[caption], Random(photo.caption_ids[caption]))
        yield _Query(photo, caption, Request(photo.levels[caption], regions), SHUFFLED)


def _as_sets(queries: Sequence[_Query], features: np.ndarray) -> list[_Query]:
    """A photo's queries with their regions in the likeliest order, and the shuffled ones in a random one.

    That may be the reference's own order, as it would be for a model that guesses.
    """
    photo = queries[0].photo
    geometry = features[len(features) - len(photo.entities) :, -GEOMETRY:]
    reordered = []
    for asked in queries:
        regions = photo.regions[asked.caption]
        if asked.variation == SHUFFLED:
            order = Random(photo.caption_ids[asked.caption]).sample(range(len(regions)), len(regions))
        else:
            order = likeliest_order(geometry[[region - 1 for region in regions]])
        request = asked.request._replace(regions=tuple(regions[place] for place in order))
        reordered.append(asked._replace(request=request, order=order))
    return reordered


def _another_order(regions: tuple[int, ...], random: Random) -> tuple[int, ...]:
    """The regions in a random order that differs from the given one, if there is any."""
    shuffled = regions
    while shuffled == regions and len(set(regions)) > 1:
        shuffled = tuple(random.sample(regions, len(regions)))
    return shuffled


def _table(answers: Sequence[tuple[_Query, Chunked]]) -> dict[str, Any]:
    """The columns that predictions.parquet and variations.parquet share."""
    return {
        "caption_id": _texts([asked.photo.caption_ids[asked.caption] for asked, _ in answers]),
        "image_id": _texts([asked.photo.image_id for asked, _ in answers]),
        "levels": pa.array([asked.request.levels for asked, _ in answers], NUMBERS),
        "tokens": pa.array([written.words for _, written in answers], pa.list_(pa.string())),
        "chunk_ends": pa.array([written.chunk_ends for _, written in answers], NUMBERS),
        "caption": _texts([written.text for _, written in answers]),
    }


def _texts(values: list[str]) -> pa.Array:
    return pa.array(values, pa.string())


@torch.no_grad()
def _next_agreement(
    checkpoint: Checkpoint, photos: SplitPhotos, precision: Precision
) -> dict[str, list[int]]:
    """The columns that say how well the model places NEXT under teacher forcing.

    For each example they count the reference's NEXTs, the steps whose likeliest token is NEXT, and the steps
    that are both.
    """
    model = checkpoint.model.eval()
    counts = []
    for start in range(0, len(photos.annotated), TEACHER_FORCED_PHOTOS):
        chosen = photos.annotated[start : start + TEACHER_FORCED_PHOTOS]
        longest = max(len(tokens) for photo in chosen for tokens in photo.tokens)
        batch = make_batch(
            chosen, photos.features, checkpoint.vocabulary, longest, checkpoint.device, model.codec
        )
        with autocast(checkpoint.device, precision):
            context = model.condition(model.encode(batch.features, batch.mask), batch.requests)
            likeliest = model.logits(teacher_force(model, context, batch.tokens)).argmax(-1).cpu()
        wanted = batch.tokens == NEXT
        predicted = (likeliest == NEXT) & (batch.tokens != PAD)
        is_example = np.concatenate([np.isin(range(len(each.tokens)), each.examples()) for each in chosen])
        counts.append(torch.stack([wanted, predicted, wanted & predicted]).sum(2)[:, is_example.tolist()])
    return dict(
        zip(("next_wanted", "next_predicted", "next_agreed"), torch.cat(counts, 1).tolist(), strict=True)
    )


def _missed_levels(checkpoint: Checkpoint, answers: Sequence[tuple[_Query, Chunked]]) -> dict[str, float]:
    """For each signal, how many captions of a strict search still missed their level."""
    produced = checkpoint.controls.label([written.words for _, written in answers])
    wanted = np.array([asked.request.levels for asked, _ in answers])
    missed = ((or_asked(produced, wanted) != wanted) & (wanted != OPEN)).sum(0).tolist()
    return {
        f"no beam met the {name} of": n
        for name, n in zip(checkpoint.controls.names, missed, strict=True)
        if n
    }


def _coco_results(answers: Sequence[tuple[_Query, Chunked]]) -> list[dict[str, object]]:
    """The results in COCO's format. It takes one caption a photo: the one for its first reference."""
    firsts = {asked.photo.image_id: written.text for asked, written in answers if asked.caption == 0}
    numeric = all(map(is_plain_number, firsts))
    return [
        {"image_id": int(image_id) if numeric else image_id, "caption": text}
        for image_id, text in firsts.items()
    ]
