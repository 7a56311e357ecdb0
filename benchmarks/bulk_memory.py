"""Measures the memory of `capsteer caption` on ever more generated photos, with a tiny seeded model.

python benchmarks/bulk_memory.py [PHOTOS...]

The checker is on. The first number of photos is also captioned by two Dask workers. Linux only.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from steps import VOCABULARY
from support import seeded_models


def caption(scratch: Path, photos: str, name: str, *options: str) -> bytes:
    """Print the seconds and the peak memory of one command with an empty cache, and return its table."""
    command = [Path(sys.executable).with_name("capsteer"), "caption", photos, "-o", f"{name}.csv", *options]
    command += ["--model=./model", f"--set=check.weights={scratch / 'siglip'}", "--no-strict"]
    variables = os.environ | {"CAPSTEER_FEATURE_CACHE": str(scratch / f"cache of {name}")}
    started = time.perf_counter()
    process = subprocess.Popen(command, cwd=scratch, env=variables, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status
    print(
        f"{name}: {time.perf_counter() - started:.0f} s, at most {usage.ru_maxrss / 1024:.0f} MB", flush=True
    )
    return (scratch / f"{name}.csv").read_bytes()


def main(counts: list[int]) -> None:
    random = np.random.default_rng(0)
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        smolvlm = seeded_models.write_smolvlm(scratch / "smolvlm", VOCABULARY.words[:500], tiny=True)
        seeded_models.write_siglip(scratch / "siglip", tiny=True)
        seeded_models.write_starter(scratch / "model", smolvlm)
        for count in counts:
            (scratch / str(count)).mkdir()
            for number in range(count):
                blotches = Image.fromarray(random.integers(0, 256, (3, 4, 3), np.uint8))
                blotches.resize((160, 120)).save(scratch / f"{count}/{number}.jpg")
            table = caption(scratch, str(count), f"{count} photos")
            if count == counts[0]:
                spread = caption(scratch, str(count), f"{count} photos, two workers", "--workers=2")
                rows = zip(table.splitlines(), spread.splitlines(), strict=True)
                print(f"rows that differ: {sum(ours != theirs for ours, theirs in rows)}", flush=True)


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or [1_000, 10_000])
