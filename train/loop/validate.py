"""The figures that choose a checkpoint."""

import numpy as np

from capsteer.evaluate.metrics.cider import corpus_cider_d
from capsteer.evaluate.metrics.control import control_precision
from capsteer.train.checkpoint import Checkpoint
from capsteer.train.data.splits import SplitPhotos
from capsteer.train.inference.generate import Search, generate_for_photos, reference_requests
from capsteer.train.loop.distributed import World

CRITERION = "val_cider"


def validate(checkpoint: Checkpoint, photos: SplitPhotos, search: Search) -> dict[str, float]:
    """A team's members each caption their own photos, and all score the whole."""
    requests, team = list(map(reference_requests, photos.annotated)), World.current()
    own = SplitPhotos(list(team.share(photos.annotated)), photos.features)
    parts = team.gather(generate_for_photos(checkpoint, own, team.share(requests), search))
    captions = [written.words for part in parts for written in part]
    references = [
        [photo.tokens[index] for index in photo.peers(caption)]
        for photo in photos.annotated
        for caption in photo.examples()
    ]
    produced = checkpoint.controls.inspect(captions)
    figures = {CRITERION: 100 * float(corpus_cider_d(captions, references).mean())}
    if checkpoint.controls.signals:
        asked = np.array([request.levels for of_photo in requests for request in of_photo])
        figures["val_control"] = control_precision(produced.levels == asked)
    return figures | {"val_bad_endings": 100 * float(produced.bad_endings.mean())}
