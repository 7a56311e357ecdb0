"""The figures that choose a checkpoint."""

import numpy as np

from capsteer.annotate.endings import ends_badly
from capsteer.annotate.taggers import load_tagger
from capsteer.evaluate.cider import corpus_cider_d
from capsteer.evaluate.control import control_precision
from capsteer.train.checkpoints import Checkpoint
from capsteer.train.generation import Search, generate_for_photos, reference_requests
from capsteer.train.splits import Photos

CRITERION = "val_cider"


def validate(checkpoint: Checkpoint, photos: Photos, search: Search) -> dict[str, float]:
    requests = list(map(reference_requests, photos.annotated))
    captions = [written.words for written in generate_for_photos(checkpoint, photos, requests, search)]
    references = [
        [photo.tokens[index] for index in photo.peers(caption)]
        for photo in photos.annotated
        for caption in photo.examples()
    ]
    tags = load_tagger(checkpoint.controls.tagger)(captions)
    figures = {CRITERION: 100 * float(corpus_cider_d(captions, references).mean())}
    if checkpoint.controls.signals:
        asked = np.array([request.levels for of_photo in requests for request in of_photo])
        figures["val_control"] = control_precision(checkpoint.controls.label(captions, tags) == asked)
    return figures | {"val_bad_endings": 100 * float(np.mean(list(map(ends_badly, captions, tags))))}
