"""The part of gpu.py that checks and times each detector at its published size."""

from functools import partial
from itertools import islice
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image
from steps import operations as count_operations

from capsteer.common.devices import network_dtype
from capsteer.extract.decode import open_photo
from capsteer.extract.detectors import registry
from capsteer.extract.detectors.rcnn.detector import RcnnDetector
from capsteer.extract.detectors.rcnn.visual_genome import ATTRIBUTES, OBJECTS
from capsteer.extract.regions import Detector, Resized
from capsteer.extract.settings import FeatureSettings
from capsteer.extract.stage import extract_features
from support import seeded_models
from support.gpu_meter import Meter, relative_error
from support.seeded_weights import coco_weights, generated_weights
from support.timing import seconds_of

SIZES = [(640, 480), (640, 427), (480, 640), (640, 480)]  # COCO's commonest
TINY = {"short_side": 96, "long_side": 160, "proposals": 2, "min_regions": 2}
SECONDS_OF_EXTRACTION = 15
GOALS = {"faster-rcnn-vg": " (goal on an H100: 200 photos/s)"}
BOXES = np.float32([[0, 0, 640, 480], [100, 50, 400, 300], [320, 240, 600, 470]])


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


def seeded_detectors(scratch: Path, smolvlm: str, siglip: str, tiny: bool) -> list[FeatureSettings]:
    """The settings of each detector, whose weights are written into `scratch`."""
    torch.save(generated_weights(), scratch / "seeded.bin")
    for kind, count in (("objects", OBJECTS), ("attributes", ATTRIBUTES)):  # or real names would be fetched
        (scratch / f"{kind}.txt").write_text("".join(f"{kind} {number}\n" for number in range(count)))
    (scratch / "coco").mkdir()  # apart from those names
    torch.save(coco_weights(), scratch / "coco/seeded.pth")
    return [
        FeatureSettings(
            detector="faster-rcnn-vg",
            engine="torchvision",
            weights=str(scratch / "seeded.bin"),
            **(TINY if tiny else {}),
        ),
        FeatureSettings(
            detector="faster-rcnn-coco", weights=str(scratch / "coco/seeded.pth"), **(TINY if tiny else {})
        ),
        FeatureSettings(
            detector="detr",
            weights=seeded_models.write_detr(scratch / "detr", tiny),
            backbone=seeded_models.write_resnet(scratch / "resnet", tiny),
            **({"image_size": 64} if tiny else {}),
        ),
        FeatureSettings(detector="smolvlm", weights=smolvlm),
        FeatureSettings(detector="owlvit", weights=seeded_models.write_owlvit(scratch / "owlvit", tiny)),
        FeatureSettings(detector="siglip", weights=siglip),
    ]


def check(meter: Meter, settings: FeatureSettings, fast: Detector, photo: Image.Image) -> None:
    """Compare the device, in float32 and in the precision that it is timed in, with the CPU in float32."""
    exact = settings.model_copy(update={"precision": "float32"})
    on_cpu, on_device = (registry.load_detector(exact, device) for device in ("cpu", str(meter.device)))
    if isinstance(on_cpu, RcnnDetector):
        resized = [Resized(photo.size, fast.resize(photo))]
        expected, proposals = (detector.pool(resized)[0].boxes.cpu() for detector in (on_cpu, on_device))
        # Rounding can tip one suppression, and with it a few of the last proposals.
        found = (expected[:, None] - proposals).abs().amax(2).amin(1) < 0.1
        meter.check("share of the CPU's proposals found", float(found.float().mean()), least=0.97)

    expected, in_float32, rounded = (
        torch.from_numpy(registry.detect_one(detector, photo, BOXES).features).float()
        for detector in (on_cpu, on_device, fast)
    )
    meter.check("relative error of float32 features", relative_error(in_float32, expected), most=1e-4)
    cosine = torch.cosine_similarity(rounded, expected).min()
    meter.check("cosine of the timed features to float32", float(cosine), least=0.999)


def time_detector(meter: Meter, settings: FeatureSettings, photos: dict[str, Path], scratch: Path) -> None:
    """Check one detector on the meter's device, then time its network, and its stage without loading."""
    name = settings.detector
    print(f"\n{name}")
    detector = registry.load_detector(settings, str(meter.device))
    dtype = network_dtype(meter.device, settings.precision)
    photo = open_photo(photos["0.jpg"])
    check(meter, settings, detector, photo)

    batch = [Resized(photo.size, detector.resize(photo))] * detector.batch_photos
    detect = partial(detector.detect, batch)
    operations = count_operations(partial(detector.detect, batch[:1]))
    seconds = meter.seconds(detect) / len(batch)
    print(
        f"{name}, the network alone, {len(batch)} at a time: {1 / seconds:.3g} photos/s, "
        f"{meter.share(operations, seconds, dtype)}"
    )
    meter.profile(detect)

    photos = dict(islice(photos.items(), max(len(SIZES), int(SECONDS_OF_EXTRACTION / seconds))))
    with mock.patch.object(registry, "load_detector", return_value=detector):
        store = scratch / f"store of {name}"
        store.mkdir()
        seconds = seconds_of(lambda: extract_features(settings, photos, store / "cache", store), meter.device)
    print(
        f"{name}, JPEG to store, {len(photos):,} photos: {len(photos) / seconds:.3g} photos/s, "
        f"{meter.share(operations * len(photos), seconds, dtype)}{GOALS.get(name, '')}"
    )


def run(meter: Meter, scratch: Path, photos: dict[str, Path], smolvlm: str, siglip: str) -> None:
    for settings in seeded_detectors(scratch, smolvlm, siglip, meter.quick):
        time_detector(meter, settings, photos, scratch)
