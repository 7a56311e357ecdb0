"""One split of a corpus, as a given model sees it."""

from dataclasses import dataclass
from pathlib import Path

from capsteer.annotate.annotations import AnnotatedPhoto, read_scheme, read_split
from capsteer.annotate.corpus.records import CAPTIONS
from capsteer.annotate.signals.controls import Controls
from capsteer.common.io.tables import read_columns
from capsteer.common.settings import Split
from capsteer.extract.store.index import FeatureStore
from capsteer.train.data.batches import Features
from capsteer.train.data.entities import EntityStore, GridEntityStore
from capsteer.train.data.preflight import check_split_size
from capsteer.train.settings import CaptionerSettings


@dataclass(frozen=True)
class SplitPhotos:
    """The annotated photos of a split, and the source of their features."""

    annotated: list[AnnotatedPhoto]
    features: Features


def load_photos(
    annotations: Path, split: Split, model: CaptionerSettings, store: FeatureStore
) -> SplitPhotos:
    """The split's photos with the model's signals, less any that the features stage skipped."""
    controls = Controls.from_settings(read_scheme(annotations), model.controls)
    annotated = read_split(annotations, split, controls, regions=model.points)
    photos = [photo for photo in annotated if photo.image_id in store]
    check_split_size(split, len(photos))
    if model.points and model.pretrained:
        return SplitPhotos(photos, GridEntityStore(store, photos, annotations))
    return SplitPhotos(photos, EntityStore(store, photos) if model.points else store)


def add_texts(photos: SplitPhotos, corpus: Path) -> None:
    """Give the photos their captions as the corpus has them, with capitals and punctuation."""
    texts = dict(zip(*read_columns(corpus / CAPTIONS, "caption_id", "text"), strict=True))
    for photo in photos.annotated:
        photo.texts = [texts[caption_id] for caption_id in photo.caption_ids]
