"""Measures how many moved captions and halved copies the audit finds, in a spoilt split of coco_small.

python benchmarks/audit/finding.py DATA WORK [--split val]

One caption in twenty is moved to another photo. Every third photo gets a copy of half its size, as a JPEG of
quality 50.
"""

import argparse
import csv
import json
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from PIL import Image

from capsteer import run
from capsteer.annotate.grounding.findings import SUSPECT_BELOW, read_audit
from capsteer.common.parquet import read_table

COPY = "copy of "


def spoil(source: Path, split: str, folder: Path) -> set[tuple[str, str]]:
    """Write the data folder. Returns the photo and the text of each moved caption."""
    content = json.loads((source / f"captions_{split}.json").read_text())
    files = {each["id"]: each["file_name"] for each in content["images"]}
    rows = [(files[each["image_id"]], " ".join(each["caption"].split())) for each in content["annotations"]]
    random, names, moved = Random(0), list(files.values()), set()
    for place in random.sample(range(len(rows)), len(rows) // 20):
        rows[place] = random.choice([name for name in names if name != rows[place][0]]), rows[place][1]
        moved.add(rows[place])
    for name in names:
        (folder / name).symlink_to((source / "images" / name).absolute())
    for name in names[::3]:
        Image.open(folder / name).convert("RGB").reduce(2).save(folder / (COPY + name), quality=50)
        rows.append((COPY + name, "A copy."))
    with (folder / "captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "caption"), *rows])
    return moved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--split", default="test")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        moved = spoil(options.data / "coco_small", options.split, Path(folder))
        result = run("audit", "custom", data=folder, work=options.work)
        copies = {
            frozenset([path.name, path.name.removeprefix(COPY)]) for path in Path(folder).glob(f"{COPY}*")
        }
    rows = read_table(result / "captions.parquet").sort_by("match").to_pylist()
    rows = [row for row in rows if not row["image_id"].startswith(COPY)]
    are_moved = [(row["image_id"], row["text"]) in moved for row in rows]
    suspects = sum(row["match"] < SUSPECT_BELOW for row in rows)
    among_worst = sum(are_moved[: len(rows) // 10])
    print(f"Of {len(moved)} moved captions, the worst tenth of {len(rows)} holds {among_worst}.")
    print(f"The {suspects} suspects hold {sum(are_moved[:suspects])}.")
    found = set(map(frozenset, read_audit(result)["copies"]))
    print(f"Of {len(copies)} copies it finds {len(found & copies)}, and {len(found - copies)} false groups.")


if __name__ == "__main__":
    main()
