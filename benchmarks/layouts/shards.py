"""Times the corpus stage and the reading of every photo, from a folder and from tar and Parquet shards.

The photos are generated 64x64 JPEGs with one caption each. `webdataset` and `datasets` write the shards, of
10,000 photos each. Every measurement is a new process with a new work folder, and the files are in the
system's cache. Reading is what `features` does but for the detector: digests, then decoding in threads.
It needs Linux. Run it with nothing else busy.
"""

import argparse
import io
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

SHARD_PHOTOS = 10_000
LAYOUTS = {
    "folder": [],
    "tar": ["corpus.format=webdataset", "corpus.captions=*.tar"],
    "parquet": ["corpus.captions=*.parquet"],
}


def samples(count: int) -> Iterator[tuple[str, bytes, str]]:
    """Each photo's key, JPEG and caption."""
    random = np.random.default_rng(0)
    for number in range(count):
        jpeg = io.BytesIO()
        Image.fromarray(random.integers(0, 256, (16, 16, 3), np.uint8)).resize((64, 64)).save(jpeg, "JPEG")
        yield f"{number:09}", jpeg.getvalue(), f"A generated pattern with the number {number} on it."


def write_layouts(root: Path, count: int) -> None:
    import datasets
    import webdataset

    datasets.disable_progress_bars()
    for folder in ("folder/images", "tar", "parquet"):
        (root / folder).mkdir(parents=True)
    lines = ["image,caption"]
    remaining = samples(count)
    for shard in range(count // SHARD_PHOTOS):
        part = list(islice(remaining, SHARD_PHOTOS))
        with webdataset.TarWriter(str(root / f"tar/{shard:05}.tar")) as writer:
            for key, jpeg, caption in part:
                (root / f"folder/images/{key}.jpg").write_bytes(jpeg)
                lines.append(f"{key}.jpg,{caption}")
                writer.write({"__key__": key, "jpg": jpeg, "txt": caption})
        rows = [{"image": {"bytes": jpeg, "path": f"{key}.jpg"}, "text": text} for key, jpeg, text in part]
        table = datasets.Dataset.from_list(rows).cast_column("image", datasets.Image())
        table.to_parquet(root / f"parquet/{shard:05}.parquet")
    (root / "folder/captions.csv").write_text("\n".join(lines))


def measure(data: Path, work: Path) -> dict[str, float]:
    """The seconds of both steps, and this process's peak memory."""
    from capsteer.common.packed_photos import stored_order
    from capsteer.extract.decode import open_photo
    from capsteer.extract.encoding import prefetch_photos
    from capsteer.pipeline import build
    from capsteer.pipeline.job import JobOptions
    from capsteer.pipeline.stages import photos

    job = JobOptions("custom", data, work, LAYOUTS[data.name]).job
    started = time.perf_counter()
    inputs = {"corpus": build.build(job, ["corpus"])["corpus"].folder}
    built = time.perf_counter()
    photos.digest_of_all(job, inputs)
    found = photos.photo_paths(job, inputs)
    digests = photos.digests(job, found)
    in_order = {photo: found[photo] for photo in sorted(digests, key=lambda p: stored_order(found[p]))}

    def decode(key: str, content: bytes | None) -> Image.Image:
        return open_photo(found[key], content)

    pixels = sum(photo.result().width for _, photo in prefetch_photos(in_order, decode))
    ended = time.perf_counter()
    [peak] = (
        line.split()[1] for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line
    )
    return {"corpus": built - started, "photos": ended - built, "GB": int(peak) / 1e6, "read": pixels // 64}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", type=Path, nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(*arguments.measure)))
        return

    print("photos  layout   corpus  reading  total  of the folder's  peak GB")
    for count in arguments.photos:
        with TemporaryDirectory() as scratch:
            write_layouts(Path(scratch), count)
            time.sleep(3)  # digests of newer files are not remembered, and would be taken twice
            runs: dict[str, list[dict[str, float]]] = {layout: [] for layout in LAYOUTS}
            for turn in range(arguments.rounds):
                for layout in LAYOUTS:
                    folders = f"{scratch}/{layout}", f"{scratch}/work-{layout}-{turn}"
                    command = [sys.executable, __file__, "--measure", *folders]
                    runs[layout].append(
                        json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
                    )
        best = {
            layout: min(found, key=lambda run: run["corpus"] + run["photos"])
            for layout, found in runs.items()
        }
        totals = {layout: run["corpus"] + run["photos"] for layout, run in best.items()}
        for layout, run in best.items():
            assert run["read"] == count
            print(
                f"{count:<7} {layout:8} {run['corpus']:6.1f} {run['photos']:8.1f} {totals[layout]:6.1f} "
                f"{totals[layout] / totals['folder']:16.2f} {max(each['GB'] for each in runs[layout]):8.2f}"
            )


if __name__ == "__main__":
    main()
