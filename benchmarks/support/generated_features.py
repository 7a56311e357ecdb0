"""Runs stages on generated photos and features, and measures them. Linux only."""

import io
import multiprocessing
import sys
import time
from collections.abc import Iterable, Sequence
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

import numpy as np
from PIL import Image

from capsteer.extract.detectors import registry
from capsteer.extract.regions import ClassNames, Labels, Regions, Resized
from capsteer.pipeline import api

REGIONS = 36
FEATURES = 2048


class NoiseDetector:
    """A detector that gives random features of the usual size at once, so that only the pipeline is timed."""

    names = ClassNames(["thing"], [])
    batch_photos = 64

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.noise = self.random.random((10_000, FEATURES)).astype(np.float16)

    def resize(self, photo: Image.Image) -> np.ndarray:
        return np.asarray(photo)

    def detect(self, photos: Sequence[Resized]) -> list[Regions]:
        return list(map(self._regions, photos))

    def _regions(self, photo: Resized) -> Regions:
        whole = np.array([0, 0, *photo.size], np.float32)
        boxes = np.tile(whole, (REGIONS, 1)) if photo.boxes is None else photo.boxes
        features = self.noise[self.random.integers(len(self.noise), size=len(boxes))]
        return Regions(photo.size, boxes, features, Labels.none(len(boxes)), Labels.none(len(boxes)))


def write_photos(folder: Path, sizes: Iterable[tuple[str, tuple[int, int]]]) -> None:
    """Write blank JPEGs. Each ends in its name, because equal files would be extracted once."""
    folder.mkdir(parents=True)
    blank: dict[tuple[int, int], io.BytesIO] = {}
    for name, size in sizes:
        if size not in blank:
            Image.new("L", size).save(blank.setdefault(size, io.BytesIO()), "JPEG")
        (folder / name).write_bytes(blank[size].getvalue() + name.encode())


def measure(stage: str, recipe: Path, data: Path, work: Path) -> tuple[float, float]:
    """Run a stage in a new process. Returns its seconds after the imports, and its peak private bytes."""
    context = multiprocessing.get_context("spawn")
    seconds = context.Value("d")
    peak = 0
    process = context.Process(target=_run, args=(stage, recipe, data, work, seconds))
    process.start()
    while process.is_alive():
        peak = max(peak, _private_bytes(process.pid))
        process.join(0.05)
    if process.exitcode:
        sys.exit(f"{stage} failed")
    return seconds.value, peak


def _run(stage: str, recipe: Path, data: Path, work: Path, seconds: Synchronized) -> None:
    if stage != "annotate":
        import torch._dynamo  # noqa: F401  (the first optimiser imports it)

        import capsteer.train.stages  # noqa: F401
    registry.load_detector = lambda *_: NoiseDetector()
    started = time.perf_counter()
    api.run(stage, recipe, data=data, work=work)
    seconds.value = time.perf_counter() - started


def _private_bytes(pid: int | None) -> int:
    """A process's memory without mapped feature files, whose pages the system drops when it needs room."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(1024 * int(line.split()[1]) for line in lines if line.startswith(("RssAnon", "RssShmem")))
