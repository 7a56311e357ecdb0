"""Checks a GPU's results against the CPU's, then times the detectors, the captioners and the checker.

python benchmarks/gpu.py [--device cuda:N] [--device cpu --quick]

It needs no network, no data and no detectron2: weights are seeded, and photos and captions are generated.
It exits with 1 if a check fails.
"""

import argparse
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from support import checkout  # noqa: F401

NEEDED = (
    *("torchvision", "pydantic", "textblob", "h5py", "pyarrow", "safetensors", "filelock", "psutil"),
    *("pillow_avif", "pillow_heif", "transformers", "peft", "timm", "cachetools", "scipy"),
)
PHOTOS = 2048


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, whose times mean nothing")
    arguments = parser.parse_args()
    if missing := [name for name in NEEDED if not find_spec(name)]:
        parser.error(f"install {', '.join(missing)} first; without a network, from wheels that you bring")

    from steps import VOCABULARY
    from support import gpu_bulk, gpu_captioners, gpu_extraction, seeded_models
    from support.gpu_meter import Meter
    from transformers.utils import logging

    from capsteer.common.devices import pick_device
    from capsteer.common.errors import UserError
    from capsteer.common.resources import keep_freed_memory

    try:
        device = pick_device(arguments.device)
    except UserError as error:
        parser.error(str(error))
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    logging.disable_progress_bar()
    keep_freed_memory()  # as the stages do
    started, meter = time.monotonic(), Meter(device, arguments.quick)
    with TemporaryDirectory() as scratch:
        smolvlm = seeded_models.write_smolvlm(Path(scratch, "smolvlm"), VOCABULARY.words, meter.quick)
        siglip = seeded_models.write_siglip(Path(scratch, "siglip"), meter.quick)
        photos = gpu_extraction.write_jpegs(Path(scratch, "photos"), 6 if meter.quick else PHOTOS)
        gpu_extraction.run(meter, Path(scratch), photos, smolvlm, siglip)
        gpu_captioners.run(meter, smolvlm)
        gpu_bulk.run(meter, Path(scratch), list(photos.values()), smolvlm, siglip)
    print(f"\n{meter.passed} checks passed and {meter.failed} failed, in {time.monotonic() - started:.0f} s")
    sys.exit(1 if meter.failed else 0)


if __name__ == "__main__":
    main()
