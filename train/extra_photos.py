"""Training photos from outside the corpus: drawn pictures, and photos that have no captions."""

from collections import ChainMap
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

from capsteer.annotate.annotations import AnnotatedPhoto
from capsteer.annotate.records import CAPTIONS
from capsteer.annotate.text.taggers import load_tagger
from capsteer.annotate.text.tokenizers import words
from capsteer.common.parquet import read_columns
from capsteer.extract.store.index import FeatureStore
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.batches import SplitPhotos
from capsteer.train.data.entities import grid_features


def with_pictures(photos: SplitPhotos, checkpoint: Checkpoint, drawn: Path, features: Path) -> SplitPhotos:
    """The photos, and the pictures that the folder `drawn` has captions of. Those have no regions."""
    pictures: dict[str, AnnotatedPhoto] = {}
    for image_id, text in zip(*read_columns(drawn / CAPTIONS, "image_id", "text"), strict=True):
        pictures.setdefault(image_id, AnnotatedPhoto(image_id)).texts.append(text)
    for picture in pictures.values():
        picture.tokens = list(map(words, picture.texts))
        picture.tags = load_tagger(checkpoint.config.annotate.tagger)(picture.tokens)
        picture.levels = list(map(tuple, checkpoint.controls.label(picture.tokens, picture.tags).tolist()))
    return _joined(photos, list(pictures.values()), FeatureStore(features), checkpoint)


def with_uncaptioned(photos: SplitPhotos, checkpoint: Checkpoint, features: Path) -> SplitPhotos:
    """The photos, and those of a feature store.

    Each of those is asked for the levels of some training photo's captions. Its references are empty, so
    CIDEr-D is 0 for all of its samples.
    """
    store = FeatureStore(features)
    others = [
        AnnotatedPhoto(image_id, tokens=[[] for _ in lender.levels], levels=lender.levels)
        for image_id, lender in zip(store, cycle(photos.annotated))
    ]
    return _joined(photos, others, store, checkpoint)


def _joined(
    photos: SplitPhotos, others: list[AnnotatedPhoto], store: FeatureStore, checkpoint: Checkpoint
) -> SplitPhotos:
    points = checkpoint.config.model.points
    features = {each: grid_features(store[each], []) if points else store[each] for each in store}
    own: Any = photos.features
    return replace(photos, annotated=photos.annotated + others, features=ChainMap(features, own))
