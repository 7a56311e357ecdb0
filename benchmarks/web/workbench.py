"""Times the list of captions in `capsteer serve`, with the starter. It needs an idle Linux, and chromium.

    python benchmarks/web/workbench.py DATA [opening] [working]

DATA holds coco_small/. The files have 10,000 generated drafts. `working` adds 200 real photos to one,
captions them, and teaches a model, while it saves an edit four times a second. It fails on a missed target.
"""

import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright
from serving import Server, serving

from capsteer.train.inference.caption_table import CaptionTable
from capsteer.train.inference.request import PhotoCaption
from capsteer.train.inference.stamps import Stamps

ROWS, PHOTOS, TAUGHT = 10_000, 200, 12
MOST_TO_OPEN, MOST_TO_SAVE = 2.0, 0.2  # seconds
WARM_PHOTOS, MOST_GROWTH = 25, 0.05  # after so many photos, memory may grow by that share


def write_drafts(path: Path) -> Path:
    """A file as `caption -o` writes it, with seven other candidates a row."""
    table, random = CaptionTable(path, Stamps({"model": "1a2b3c4d", "beam": 2}, strict=True)), Random(0)
    for number in range(ROWS):
        text, *others = (f"A dog is running past {number + each} trees in the park." for each in range(8))
        photo, levels = Path(f"photos/{number:012}.jpg"), {"length": "10", "tense": "be"}
        match = round(random.random(), 3)
        table.add(photo, PhotoCaption(str(photo), text, {}, levels, match=match, others=others))
    return path


def opening(_: Path, scratch: Path) -> Iterator[bool]:
    """Time the command's start, and then a browser until it shows the first rows."""
    started = time.perf_counter()
    with serving("--work", scratch / "work"):
        print(f"== without a file, the command is ready in {time.perf_counter() - started:.2f} s")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name in ("captions.csv", "captions.jsonl"):
            file, page = write_drafts(scratch / name), browser.new_page()
            started = time.perf_counter()
            with serving("--work", scratch / "work", "--captions", file) as server:
                ready = time.perf_counter()
                page.goto(str(server.client.base_url.join("/")))
                page.wait_for_selector(".listed .editor")
                shown = time.perf_counter()
                print(
                    f"== {name}, {file.stat().st_size / 1e6:.1f} MB: the command is ready in "
                    f"{ready - started:.2f} s, and the page shows its rows {shown - ready:.2f} s later"
                )
                yield shown - started < MOST_TO_OPEN
                yield time_edits(server, "idle", iter(range(40, -1, -1)).__next__)


def time_edits(server: Server, title: str, goes_on: Callable[[], object]) -> bool:
    """Edit one draft again and again while something goes on, and say whether every save was quick."""
    [row] = server.ask("captions?limit=1&text=photos/")[0]["captions"]
    times, server.slowest = [], 0
    while goes_on():
        body = {"id": row["id"], "seen": row["caption"], "caption": f"Edit {len(times)}."}
        answer, seconds = server.ask("captions/edit", body)
        assert answer["undo"], answer["refusal"]
        row = answer["row"]
        times.append(seconds)
        time.sleep(0.25)
    server.ask("captions/remove", {"id": row["id"]})  # it has no photo to be taught with
    print(
        f"== {len(times):,} edits, {title}: median {statistics.median(times):.3f} s, at most "
        f"{max(times):.3f} s; the slowest request of any kind took {server.slowest:.3f} s",
        flush=True,
    )
    return server.slowest < MOST_TO_SAVE  # what holds up another request would hold up an edit


def working(data: Path, scratch: Path) -> Iterator[bool]:
    """Time edits during a batch and during training, and follow the server's memory through the batch."""
    photos = sorted((data / "coco_small").rglob("*.jpg"))[:PHOTOS]
    memory: dict[int, float] = {}
    with serving(
        "--work", scratch / "work", "--captions", write_drafts(scratch / "captions.jsonl")
    ) as server:

        def is_captioning() -> bool:
            batch = server.ask("captions/status")[0]["batch"]
            assert not (batch["failed"] or batch["problem"])
            memory.setdefault(batch["done"], server.gigabytes)
            return batch["running"]

        added = [
            server.ask("captions/add", {"photo": server.upload(each)[0]["id"]})[0]["id"] for each in photos
        ]
        started = time.perf_counter()
        server.ask("captions/batch", {"strict": True})
        # Libraries hold Python's lock while they load, so this part is timed by itself.
        yield time_edits(server, "while the models load", lambda: is_captioning() and max(memory) < 1)
        yield time_edits(server, "during a batch", is_captioning)
        print(f"== {(time.perf_counter() - started) / PHOTOS:.1f} s a photo, beside the edits")
        spans = [range(first + 1, first + WARM_PHOTOS + 1) for first in range(0, PHOTOS, WARM_PHOTOS)]
        medians = [statistics.median(memory[n] for n in span if n in memory) for span in spans]
        print(
            f"== GB, the median of each {WARM_PHOTOS} photos: {', '.join(f'{each:.2f}' for each in medians)}"
        )
        yield max(medians[1:]) < medians[1] * (1 + MOST_GROWTH)

        for row in [each for each in server.ask("captions")[0]["captions"] if each["id"] in added[:TAUGHT]]:
            server.ask("captions/edit", {"id": row["id"], "seen": "", "caption": f"Photo: {row['caption']}"})
        server.ask("captions/teach", {})
        yield time_edits(
            server, "during training", lambda: server.ask("captions/status")[0]["teaching"]["running"]
        )
        assert server.ask("captions/status")[0]["teaching"]["model"]


def main() -> None:
    parts, met = {"opening": opening, "working": working}, []
    for name in sys.argv[2:] or parts:
        with TemporaryDirectory() as scratch:
            met += parts[name](Path(sys.argv[1]), Path(scratch))
    if not all(met):
        sys.exit("A target was missed")


if __name__ == "__main__":
    main()
