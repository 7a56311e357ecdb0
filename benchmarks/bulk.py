"""Times the whole command `capsteer caption` on a folder, beside an earlier release and beside peers.

python benchmarks/bulk.py DATA RELEASE [--llama SERVER MODEL.gguf MMPROJ.gguf]

RELEASE is a checkout of b7f8ec2, whose starter both releases then run, with two beams. The peers write as
many tokens as its captions have on average. Run it with the models downloaded, and nothing else busy.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from support.timing import best_seconds, hardware, multiply_rate

from capsteer.annotate.text.tokenizers import words
from capsteer.evaluate.metrics.overlap import corpus_cider_d
from capsteer.extract.decode import open_photo
from capsteer.extract.detectors.registry import DETECTORS, detect_one, load_detector
from capsteer.extract.settings import FeatureSettings
from capsteer.train.models.vision_language import load_tokenizer

PEERS = Path(__file__).parent / "support/caption_peers.py"
FOLDERS = ("annotate", "common", "evaluate", "extract", "pipeline", "train")
CAPTION = [sys.executable, "-c", "from capsteer.pipeline.cli import main; main()", "caption", "photos"]
# Operations a photo, by hand. The vision half has 12 layers of width 768 on 1,024 patches, and its connector.
VISION = 12 * 1024 * (24 * 768**2 + 4 * 1024 * 768) + 2 * 1024 * 768 * (768 + 576)
# Those of a token in the language half's 30 layers, and in the projection onto its vocabulary.
LAYERS, HEAD, PREFIX_TOKENS = 2 * 30 * 576 * (2 * 576 + 2 * 192 + 3 * 1536), 2 * 576 * 49_280, 80


class Bench:
    """A scratch folder with the photos, in which commands are timed."""

    def __init__(self, coco: Path, split: str, count: int, scratch: Path) -> None:
        listed = json.loads((coco / f"captions_{split}.json").read_text())
        (scratch / "photos").mkdir()
        self.scratch, self.references = scratch, {}
        for image in listed["images"][:count]:
            shutil.copy(coco / "images" / image["file_name"], scratch / "photos")
            texts = [each["caption"] for each in listed["annotations"] if each["image_id"] == image["id"]]
            self.references[f"photos/{image['file_name']}"] = list(map(words, texts))

    def run(self, command: list, **variables: str) -> tuple[float, str]:
        started = time.perf_counter()
        options = {"cwd": self.scratch, "env": os.environ | variables, "text": True}
        done = subprocess.run(list(map(str, command)), capture_output=True, **options)
        assert not done.returncode, done.stderr
        return time.perf_counter() - started, done.stdout

    def caption(self, name: str, *options: object, **variables: str) -> tuple[float, list[str]]:
        seconds, printed = self.run([*CAPTION, *options, "--json"], **variables)
        by_photo = {row["image"]: row["caption"] for row in json.loads(printed)}
        captions = [by_photo[photo] for photo in self.references]
        cider = 100 * corpus_cider_d(list(map(words, captions)), list(self.references.values())).mean()
        print(f"{name}: {seconds:.0f} s, CIDEr-D {cider:.1f}", flush=True)
        return seconds, captions


def time_vision_half(photo: Path) -> float:
    """Print its speed in each precision. Returns the machine's float32 matrix-multiply rate."""
    rate, image = multiply_rate(torch.float32), open_photo(photo)
    codes = torch.ones(4096, 4096, dtype=torch.int8)
    in_8_bits = 2 * 4096**3 / best_seconds(lambda: torch._int_mm(codes, codes.T))
    print(f"{hardware()}: {rate / 1e9:.0f} GFLOP/s in float32, and {in_8_bits / 1e9:.0f} in 8 bits")
    for precision in ("float32", "auto"):
        detector = load_detector(FeatureSettings(detector="smolvlm", precision=precision), "cpu")
        seconds = best_seconds(lambda: detect_one(detector, image), 8)  # noqa: B023
        print(
            f"the vision half, {precision}: {seconds:.2f} s, {VISION / seconds / rate:.0%} of float32's rate"
        )
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("release", type=Path)
    parser.add_argument("--llama", nargs=3, type=Path, default=[])
    parser.add_argument("--split", default="test")
    parser.add_argument("--photos", type=int, default=100)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        bench = Bench(options.data / "coco_small", options.split, options.photos, scratch)
        for name in FOLDERS:
            shutil.copytree(options.release / name, scratch / "release/capsteer" / name)
        (scratch / "release/capsteer/__init__.py").touch()
        model = "--model", options.release.absolute() / "train/starter"
        rate = time_vision_half(next((scratch / "photos").iterdir()))

        old, theirs = bench.caption("b7f8ec2", *model, PYTHONPATH=str(scratch / "release"))
        new, ours = bench.caption("now", *model, CAPSTEER_FEATURE_CACHE="first")
        again, _ = bench.caption(
            "again, another length", *model, "--length=8", CAPSTEER_FEATURE_CACHE="first"
        )
        encode = load_tokenizer(DETECTORS["smolvlm"].default_weights).encode
        tokens = round(np.mean([len(encode(" " + caption).ids) for caption in ours]))
        operations = options.photos * (VISION + PREFIX_TOKENS * LAYERS + 2 * tokens * (LAYERS + HEAD))
        print(
            f"{old / new:.2f} times as fast, at {operations / new / rate:.0%} of float32's rate, where "
            f"b7f8ec2 has {operations / old / rate:.0%}; the second pass takes {again / new:.0%} of the "
            f"first; {sum(map(str.__eq__, ours, theirs))} captions are the same",
            flush=True,
        )

        peer = [sys.executable, PEERS, "photos", tokens]
        print(f"transformers, {tokens} tokens: {bench.run(peer)[0]:.0f} s", flush=True)
        if options.llama:
            # Without this, conda-forge's build runs the vision half without AVX, and takes thrice as long.
            seconds, _ = bench.run([*peer, *map(Path.absolute, options.llama)], MTMD_BACKEND_DEVICE="BLAS")
            print(f"llama.cpp, {tokens} tokens: {seconds:.0f} s", flush=True)

        starter = "--model", "starter"
        bench.caption("the starter, unchecked", *starter, "--candidates=0", CAPSTEER_FEATURE_CACHE="second")
        bench.caption("the starter", *starter, CAPSTEER_FEATURE_CACHE="third")
        bench.caption("again, another length", *starter, "--length=11", CAPSTEER_FEATURE_CACHE="third")


if __name__ == "__main__":
    main()
