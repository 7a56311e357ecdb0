"""The part of gpu.py that checks and times the checker, and the starter's way from JPEG to caption."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from steps import operations as count_operations

from capsteer.annotate.grounding.settings import CheckSettings
from capsteer.common.devices import network_dtype
from capsteer.extract.detectors.siglip import Siglip
from capsteer.extract.photo_cache import FOLDER_VARIABLE
from capsteer.train.inference.captioner import PhotoCaptioner
from capsteer.train.inference.request import CaptionRequest, PhotoCaption
from support import seeded_models
from support.gpu_meter import Meter, relative_error
from support.timing import seconds_of

TEXTS = 512
PHRASES = ["a dog", "two red buses", "the tall man"]
BATCHES = 2  # that are timed, after one that is not
GOAL = " (goal on an H100: 100 photos/s)"


def time_texts(meter: Meter, siglip: str) -> None:
    """Check and time the checker's text half. Its photo half is the detector `siglip`."""
    print("\nchecker")
    load = partial(Siglip, "check.weights", siglip)
    on_cpu, exact = (load(device, "float32") for device in (torch.device("cpu"), meter.device))
    fast = load(meter.device, "auto")
    expected, in_float32, rounded = (torch.tensor(m.embed_texts(PHRASES)) for m in (on_cpu, exact, fast))
    meter.check("relative error of float32 embeddings", relative_error(in_float32, expected), most=1e-4)
    meter.check("cosine of the timed ones to float32", float((rounded * expected).sum(1).min()), least=0.999)
    texts = PHRASES[:1] * (TEXTS if meter.device.type == "cuda" else 8)
    seconds = meter.seconds(embed := partial(fast.embed_texts, texts)) / len(texts)
    operations = count_operations(partial(exact.embed_texts, texts[:1]))
    share = meter.share(operations, seconds, network_dtype(meter.device, "auto"))
    print(f"checker, {len(texts)} texts at a time: {1 / seconds:.3g} texts/s, {share}")
    meter.profile(embed)


def check_questions(meter: Meter, captioner: PhotoCaptioner) -> None:
    """Compare the base model's answers about phrases with the CPU's."""
    models = PhotoCaptioner(captioner.folder, "cpu").checkpoint.model, captioner.checkpoint.model
    photos = np.random.default_rng(0).normal(size=(2, models[0].base.cells, models[0].base.width))
    asked = [(photo, phrase) for photo in photos.astype(np.float16) for phrase in PHRASES]
    expected, odds = (torch.tensor(model.odds_of(asked)) for model in models)
    meter.check("relative error of the odds of phrases", relative_error(odds, expected), most=1e-3)


def time_captions(meter: Meter, captioner: PhotoCaptioner, photos: Sequence[Path], candidates: int) -> None:
    """Time photos that are not cached yet, and then the same ones at another length."""

    def caption(chosen: Sequence[Path], words: int) -> None:
        request = CaptionRequest(strict=False, words=words, candidates=candidates)
        assert all(isinstance(result, PhotoCaption) for result in captioner.caption_all(chosen, request))

    size = min(captioner.batch_photos(CaptionRequest(candidates=candidates)), len(photos) // (1 + BATCHES))
    caption(photos[:size], 10)
    timed = photos[size:][: BATCHES * size]
    first, again = (len(timed) / seconds_of(partial(caption, timed, n), meter.device) for n in (10, 11))
    print(
        f"starter, JPEG to caption, {candidates} candidates, {size} at a time: {first:.3g} photos/s{GOAL}, "
        f"and {again:.3g} from cached features"
    )


def run(meter: Meter, scratch: Path, photos: Sequence[Path], smolvlm: str, siglip: str) -> None:
    time_texts(meter, siglip)
    print("\nstarter")
    os.environ[FOLDER_VARIABLE] = str(scratch / "cached features")
    folder = seeded_models.write_starter(scratch / "starter", smolvlm)
    captioner = PhotoCaptioner(folder, str(meter.device), check=CheckSettings(weights=siglip))
    check_questions(meter, captioner)
    for half, candidates in enumerate((0, 8)):
        time_captions(meter, captioner, photos[half::2], candidates)
