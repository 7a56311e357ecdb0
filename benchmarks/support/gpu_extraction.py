"""The part of gpu.py that checks and times the Visual Genome Faster R-CNN."""

from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torch.utils.flop_counter import FlopCounterMode

from capsteer.extract.detectors import registry
from capsteer.extract.detectors.rcnn.detector import RcnnDetector
from capsteer.extract.detectors.rcnn.visual_genome import ATTRIBUTES, OBJECTS
from capsteer.extract.photos import open_photo
from capsteer.extract.regions import Resized
from capsteer.extract.settings import FeatureSettings
from capsteer.extract.stage.extract import extract_features
from support.gpu_meter import Meter, relative_error
from support.seeded_weights import generated_weights
from support.timing import seconds_of

SIZES = [(640, 480), (640, 427), (480, 640), (640, 480)]  # COCO's commonest
TINY = {"short_side": 96, "long_side": 160, "proposals": 10}
SECONDS_OF_EXTRACTION = 20
MOST_PHOTOS = 2048
GOAL_PHOTOS_A_SECOND = 200


def write_jpegs(folder: Path, count: int) -> dict[str, Path]:
    """Write photos of coloured blotches under fine grain, which decode about as slowly as real ones."""
    folder.mkdir()
    random = np.random.default_rng(0)
    grains = {size: random.integers(0, 24, (size[1], size[0], 3), np.uint8) for size in SIZES}
    for number in range(count):
        size = SIZES[number % len(SIZES)]
        blotches = Image.fromarray(random.integers(0, 232, (12, 16, 3), np.uint8))
        pixels = np.asarray(blotches.resize(size, Image.Resampling.BILINEAR)) + grains[size]
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=92)
    return {path.name: path for path in sorted(folder.iterdir())}


def check(meter: Meter, fast: RcnnDetector, photo: Resized) -> None:
    """Compare the device, in float32 and in the precision that it is timed in, with the CPU in float32."""
    exact = fast.settings.model_copy(update={"precision": "float32"})
    [expected] = RcnnDetector(exact, torch.device("cpu")).pool([photo])
    on_device = RcnnDetector(exact, meter.device)
    proposals = on_device.pool([photo])[0].boxes.cpu()
    # Rounding can tip one suppression, and with it a few of the last proposals.
    found = (expected.boxes[:, None] - proposals).abs().amax(2).amin(1) < 0.1
    meter.check("share of the CPU's proposals found", float(found.float().mean()), least=0.97)

    given = [Resized(photo.pixels.shape[1::-1], photo.pixels, expected.boxes.numpy())]
    error = relative_error(on_device.pool(given)[0].features, expected.features)
    meter.check("relative error of float32 features", error, most=1e-4)
    cosine = torch.cosine_similarity(fast.pool(given)[0].features.cpu(), expected.features).min()
    meter.check(f"cosine of {fast.dtype} features to float32", float(cosine), least=0.999)


def run(meter: Meter, scratch: Path) -> None:
    """Check the detector on the meter's device, then time the network alone and the whole stage."""
    print("\nFaster R-CNN")
    torch.save(generated_weights(), scratch / "seeded.bin")
    for kind, count in (("objects", OBJECTS), ("attributes", ATTRIBUTES)):  # or real names would be fetched
        (scratch / f"{kind}.txt").write_text("".join(f"{kind} {number}\n" for number in range(count)))
    settings = FeatureSettings(
        detector="faster-rcnn-vg",
        engine="torchvision",
        weights=str(scratch / "seeded.bin"),
        **(TINY if meter.quick else {}),
    )
    detector = RcnnDetector(settings, meter.device)
    first = write_jpegs(scratch / "first", len(SIZES))
    photo = open_photo(first["0.jpg"])
    batch = [Resized(photo.size, detector.resize(photo))] * detector.batch_photos
    check(meter, detector, batch[0])

    detect = partial(detector.detect, batch)
    with FlopCounterMode(display=False) as counter:
        proposals = len(detector.pool(batch[:1])[0].boxes)
    operations = counter.get_total_flops()
    seconds = meter.seconds(detect) / len(batch)
    print(
        f"the network alone, {len(batch)} at a time with {proposals} proposals: {1 / seconds:.3g} photos/s, "
        f"{meter.share(operations, seconds, detector.dtype)}"
    )
    meter.profile(detect)

    count = len(SIZES)
    if not meter.quick:
        count = min(MOST_PHOTOS, max(count, int(SECONDS_OF_EXTRACTION / seconds)))
    photos = write_jpegs(scratch / "photos", count)
    with mock.patch.object(registry, "load_detector", return_value=detector):
        extract_features(settings, first, scratch / "warm-up", scratch)  # each shape once
        seconds = seconds_of(
            lambda: extract_features(settings, photos, scratch / "cache", scratch), meter.device
        )
    print(
        f"JPEG to store, {count:,} photos, loading aside: {count / seconds:.3g} photos/s, "
        f"{meter.share(operations * count, seconds, detector.dtype)} "
        f"(goal on an H100: {GOAL_PHOTOS_A_SECOND} photos/s)"
    )
