"""The predict stage: a caption for each reference of a split, at that reference's levels."""

import re
from itertools import accumulate
from pathlib import Path

import pyarrow as pa

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.annotate.tokens import join_words
from capsteer.common.devices import pick_device
from capsteer.common.files import write_document, write_json
from capsteer.common.settings import Outcome
from capsteer.common.tables import write_table
from capsteer.evaluate.protocols import PREDICTIONS, REQUEST
from capsteer.extract.store import FeatureStore
from capsteer.train.batches import Request
from capsteer.train.checkpoints import Checkpoint
from capsteer.train.generation import Search, generate, generate_like_references, steering_examples
from capsteer.train.settings import EXAMPLES, PredictSettings
from capsteer.train.stages import usable_photos

RESULTS = "results.json"
EXAMPLE_PHOTOS = 8


def predict_split(
    settings: PredictSettings, model: Path, annotations: Path, features: Path, out: Path, device: str = "auto"
) -> Outcome:
    checkpoint, store = Checkpoint.load(model, pick_device(device)), FeatureStore(features)
    photos = usable_photos(annotations, settings.split, checkpoint.controls, store)
    search = Search(settings.beam, settings.precision, settings.strict)
    captions = generate_like_references(checkpoint, photos, store, search)

    table = {
        "caption_id": [caption_id for photo in photos for caption_id in photo.caption_ids],
        "image_id": [photo.image_id for photo in photos for _ in photo.caption_ids],
        "levels": pa.array([levels for photo in photos for levels in photo.levels], pa.list_(pa.int64())),
        "tokens": captions,
        "caption": [join_words(tokens) for tokens in captions],
    }
    write_table(out / PREDICTIONS, table)
    scheme = checkpoint.card.annotate.model_dump()
    request = {"split": settings.split, "controls": checkpoint.controls.names, "scheme": scheme}
    write_document(out / REQUEST, request | {"strict": settings.strict})
    write_json(out / RESULTS, _coco_results(photos, captions))
    examples = [_steer(checkpoint, photo, store, search) for photo in photos[:EXAMPLE_PHOTOS]]
    write_document(out / EXAMPLES, {"photos": examples})
    counts: dict[str, float] = {"photos": len(photos), "captions": len(captions)}
    if settings.strict:
        missed = checkpoint.controls.label(captions) != [
            levels for photo in photos for levels in photo.levels
        ]
        for name, count in zip(checkpoint.controls.names, missed.sum(0).tolist(), strict=True):
            counts |= {f"no beam met the {name} of": count} if count else {}
    return Outcome(counts)


def _coco_results(photos: list[AnnotatedPhoto], captions: list[list[str]]) -> list[dict[str, object]]:
    """COCO's tools take one caption a photo, so this is the one asked for by its first reference."""
    numeric = all(re.fullmatch(r"0|[1-9][0-9]{0,14}", photo.image_id) for photo in photos)
    firsts = accumulate((len(photo.caption_ids) for photo in photos), initial=0)
    return [
        {
            "image_id": int(photo.image_id) if numeric else photo.image_id,
            "caption": join_words(captions[first]),
        }
        for photo, first in zip(photos, firsts, strict=False)
    ]


def _steer(
    checkpoint: Checkpoint, photo: AnnotatedPhoto, store: FeatureStore, search: Search
) -> dict[str, object]:
    requests = steering_examples(checkpoint)
    found = generate(checkpoint, [store[photo.image_id]], [list(map(Request, requests))], search)
    captions = [
        {"asked": checkpoint.controls.describe(levels), "caption": join_words(tokens)}
        for levels, tokens in zip(requests, found, strict=True)
    ]
    return {"image_id": photo.image_id, "captions": captions}
