"""Times `annotate` on COCO and on Flickr30k Entities. Linux only; run it with nothing else busy.

    python benchmarks/annotate.py DATA [textblob] [spacy] [entities]

DATA holds coco/karpathy_{val,test}_images.txt and flickr30k_entities/. The captions come with pycocoevalcap.
"""

import os
import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from support.coco_captions import CAPTION_FILES, caption_file


def timed(title: str, *options: object) -> None:
    """Run `capsteer annotate` with the options, and print its wall time and peak memory."""
    command = [str(Path(sys.executable).with_name("capsteer")), "annotate", *map(str, options)]
    started = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    if status:
        sys.exit(f"{title} failed")
    print(
        f"== {title}: {time.perf_counter() - started:.1f} s, peak memory {usage.ru_maxrss / 1e6:.2f} GB",
        flush=True,
    )


def main() -> None:
    data = Path(sys.argv[1])
    runs = sys.argv[2:] or ["textblob", "spacy", "entities"]
    with TemporaryDirectory() as name:
        coco = Path(name)
        for file in CAPTION_FILES:
            (coco / file).write_bytes(caption_file(file))
        for path in (data / "coco").glob("karpathy_*.txt"):
            shutil.copy(path, coco)
        for run in runs:
            work = ("--work", coco / run)
            if run == "entities":
                timed(
                    "Entities, textblob",
                    "--recipe",
                    "flickr30k-entities",
                    "--data",
                    data / "flickr30k_entities",
                    *work,
                )
                continue
            options = ("--recipe", "coco", "--data", coco, *work, "--set", f"annotate.tagger={run}")
            timed(f"COCO, {run}", *options)
            timed(f"COCO, {run}, new length bins", *options, "--set", "annotate.length_edges=[9,14,19]")


if __name__ == "__main__":
    main()
