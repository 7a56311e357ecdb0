"""Times a request with two unnamed boxes beside a photo's plain first caption, and reports the peak memory.

python benchmarks/pretrained/naming.py DATA

DATA holds coco_small. Each request opens its photo anew, with the models loaded. Keep the machine idle.
"""

import resource
import sys
import time
from pathlib import Path
from statistics import median

from content import read_examples

from capsteer.pipeline.api import load_captioner

PHOTOS = 12


def main(data: Path) -> None:
    captioner = load_captioner("starter", "cpu")
    first, *examples = [each for each in read_examples(data / "coco_small", "test") if len(each.regions) == 2]
    captioner.caption(first.path, regions=[[box] for _, box, _ in first.regions])  # which loads the models
    medians = []
    for has_boxes in (False, True):  # in turn, since a photo's second request would find its prefix kept
        seconds = []
        for example in examples[:PHOTOS]:
            started = time.perf_counter()
            captioner.caption(example.path, regions=[[box] for _, box, _ in example.regions] * has_boxes)
            seconds.append(time.perf_counter() - started)
        medians.append(median(seconds))
    plain, boxes = medians
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(
        f"plain {plain:.2f} s, two unnamed boxes {boxes:.2f} s, ratio {boxes / plain:.2f}, peak {peak:.1f} GB"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
