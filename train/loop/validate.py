"""Validation: the figures after each epoch, of which CIDEr-D chooses the best weights."""

import numpy as np

from capsteer.evaluate.metrics.cider import corpus_cider_d
from capsteer.evaluate.metrics.control import control_precision
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.splits import SplitPhotos
from capsteer.train.inference.generate import Search, generate_for_photos, reference_requests
from capsteer.train.loop.distributed import World

CRITERION = "val_cider"


def validate(checkpoint: Checkpoint, photos: SplitPhotos, search: Search) -> dict[str, float]:
    """The model's figures on held-out photos. Each rank captions its share, and all score the whole."""
    world = World.current()
    requests = list(map(reference_requests, photos.annotated))
    own = SplitPhotos(list(world.share(photos.annotated)), photos.features)
    parts = world.gather(generate_for_photos(checkpoint, own, world.share(requests), search))
    captions = [written.words for part in parts for written in part]
    references = []
    for photo in photos.annotated:
        peers = photo.among_peers(photo.tokens)
        references += [peers[caption] for caption in photo.examples()]
    produced = checkpoint.controls.inspect(captions)
    figures = {CRITERION: 100 * float(corpus_cider_d(captions, references).mean())}
    if labelled := checkpoint.controls.labelled:
        asked = np.array([request.levels for of_photo in requests for request in of_photo])
        figures["val_control"] = control_precision((produced.levels == asked)[:, labelled])
    if checkpoint.controls.is_english:
        figures["val_bad_endings"] = 100 * float(produced.bad_endings.mean())
    return figures
